// The linear layer's corners, in every kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/linear/linear.h"

#include <math.h>

// A partial sum of 4097 that is kept in bf16 becomes 4096, and the result 0.
static void partial_sums_stay_in_f32(void **state) {
    (void)state;
    enum { IN = 8192, SIDE = 16 };
    static double input[SIDE * IN], weight[SIDE * IN];
    for (int i = 0; i < SIDE * IN; i++) {
        input[i] = 1;
        weight[i] = i % IN < 4095 ? 1 : i % IN == 4095 ? 2 : -1;
    }
    for (int64_t side = 1; side <= SIDE; side *= SIDE)
        check_kernels(&(kernel_case){
            .line = format("linear dtype=bf16 rows=%d in=%d out=%d", (int)side, IN, (int)side),
            .values = {input, weight, input},
            .counts = {side * IN, side * IN, side * side}});
}

static void any_row_count_up_to_the_maximum(void **state) {
    (void)state;
    static const int rows[] = {0, 1, 17, 33, 299};
    static const char *const shapes[] = {"dtype=f32 in=200 out=72", "dtype=bf16 in=2056 out=64"};
    for (int i = 0; i < 2 * VO_COUNT(rows); i++)
        check_kernels(
            &(kernel_case){.line = format("linear %s rows=300", shapes[i % 2]),
                           .live_line = format("linear %s rows=%d", shapes[i % 2], rows[i / 2])});
}

static void every_width(void **state) {
    (void)state;
    for (int size = 1; size <= 67; size++)
        check_line(format("linear dtype=%s rows=%d in=%d out=%d", size % 2 ? "f16" : "f32",
                          size % 14 + 1, size, 68 - size));
}

static void any_one_extent_beyond_a_grid(void **state) {
    (void)state;
    check_line("linear dtype=f32 rows=65536 in=1 out=1");
    check_line("linear dtype=f32 rows=1 in=65536 out=1");
    check_line("linear dtype=f32 rows=1 in=1 out=65536");
}

static void an_empty_sum_is_zero(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "linear dtype=f16 rows=2 in=0 out=2",
                                 VALUES(LINEAR_OUTPUT, 0, 0, 0, 0)});
    check_line("linear dtype=f32 rows=2 in=3 out=0");
}

static void nan_and_infinity_stay_in_their_row(void **state) {
    (void)state;
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++)
        check_kernels(&(kernel_case){
            .line = format("linear dtype=%s rows=3 in=2 out=2", vo_dtypes[dtype].name),
            VALUES(LINEAR_INPUT, NAN, 1, INFINITY, 1, 2, 1),
            VALUES(LINEAR_WEIGHT, 1, 1, -1, 1),
            VALUES(LINEAR_OUTPUT, NAN, NAN, INFINITY, -INFINITY, 3, -1)});
}

// With in=1 the result is one exact product, so it shows each kernel's own conversions.
static void results_round_to_nearest_even(void **state) {
    (void)state;
    enum { COUNT = 1 << 16 };
    static double weight[COUNT], wanted[COUNT];
    for (visops_dtype dtype = VISOPS_F16; dtype <= VISOPS_BF16; dtype++) {
        for (int bits = 0; bits < COUNT; bits++) {
            uint16_t half = (uint16_t)bits;
            const double value = vo_load(dtype, &half, 0);
            weight[bits] = fabs(value) < 4e4 && fabs(value) > 1e-30 ? value : 0;
            vo_store(dtype, &half, 0, 1.5 * weight[bits]);
            wanted[bits] = vo_load(dtype, &half, 0);
        }
        check_kernels(&(kernel_case){
            .line = format("linear dtype=%s rows=1 in=1 out=%d", vo_dtypes[dtype].name, COUNT),
            .values = {(const double[]){1.5}, weight, wanted},
            .counts = {1, COUNT, COUNT}});
    }
}

static void tf32_needs_asking_for(void **state) {
    (void)state;
    const bool has_tf32 = test_context->device.compute_capability >= 80;
    for (int asked = 0; asked < 2; asked++) {
        visops_plan *plan;
        assert_ok(visops_select(
            test_context,
            format("linear dtype=f32 rows=512 in=512 out=512 math=%s", vo_math_names[asked]), NULL,
            &plan));
        assert_int_equal(visops_plan_precision_guarantee(plan)->math, asked && has_tf32);
        visops_plan_release(plan);
    }
}

// Here cuBLASLt first suggests algorithms that do not serve every use of a plan.
static void cublaslt_is_the_default_for_few_rows(void **state) {
    (void)state;
    if (test_context->info.kind != VISOPS_DEVICE_CUDA)
        skip();
    for (int rows = 1; rows <= 64; rows *= 2) {
        visops_plan *plan;
        assert_ok(visops_select(
            test_context, format("linear dtype=f32 rows=%d in=4096 out=4096", rows), NULL, &plan));
        assert_int_equal(visops_plan_sku(plan)->backend, VISOPS_BACKEND_CUBLASLT);
        visops_plan_release(plan);
    }
}

static void a_damaged_cublaslt_configuration_is_declined(void **state) {
    (void)state;
    if (test_context->info.kind != VISOPS_DEVICE_CUDA)
        skip();
    visops_plan *plan;
    assert_ok(
        visops_select(test_context, "linear dtype=bf16 rows=512 in=512 out=512", NULL, &plan));
    assert_int_equal(visops_plan_sku(plan)->backend, VISOPS_BACKEND_CUBLASLT);
    const vo_request request = {&plan->problem, &test_context->device, &vo_default_preference};
    vo_candidate candidate = {plan->kernel.variant, plan->kernel.config};
    vo_kernel kernel;
    candidate.config.values[0]--;
    assert_status(vo_prepare(&request, &candidate, &kernel), VISOPS_UNSUPPORTED, "is for cuBLASLt");
    for (int knob = 1; knob <= 4; knob++) {
        candidate.config = plan->kernel.config;
        candidate.config.values[knob] = 1 << 20;
        assert_status(vo_prepare(&request, &candidate, &kernel), VISOPS_UNSUPPORTED, "");
    }
    visops_plan_release(plan);
}

int test_linear(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partial_sums_stay_in_f32),
        cmocka_unit_test(any_row_count_up_to_the_maximum),
        cmocka_unit_test(every_width),
        cmocka_unit_test(any_one_extent_beyond_a_grid),
        cmocka_unit_test(an_empty_sum_is_zero),
        cmocka_unit_test(nan_and_infinity_stay_in_their_row),
        cmocka_unit_test(results_round_to_nearest_even),
        cmocka_unit_test(tf32_needs_asking_for),
        cmocka_unit_test(cublaslt_is_the_default_for_few_rows),
        cmocka_unit_test(a_damaged_cublaslt_configuration_is_declined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
