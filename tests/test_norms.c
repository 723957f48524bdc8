// The corners of group_norm and layer_norm2d, in every kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/norm/norm.h"

#include <math.h>

// From sets that a few threads hold to sets that many blocks share, in every form.
static const char *const problems[] = {
    "group_norm n=9 c=12 h=3 w=5 groups=4",
    "group_norm n=2 c=12 h=32 w=32 groups=2",
    "group_norm n=1 c=6 h=101 w=167 groups=2",
    "group_norm n=1 c=2 h=1024 w=1100 groups=1",
    "group_norm layout=nhwc n=9 c=12 h=3 w=5 groups=4",
    "group_norm layout=nhwc n=2 c=40 h=24 w=24 groups=4",
    "group_norm layout=nhwc n=1 c=6 h=301 w=467 groups=2",
    "layer_norm2d n=2 c=37 h=7 w=9",
    "layer_norm2d n=1 c=768 h=8 w=8",
    "layer_norm2d n=1 c=20000 h=1 w=3",
    "layer_norm2d layout=nhwc n=2 c=96 h=7 w=9",
    "layer_norm2d layout=nhwc n=1 c=20000 h=1 w=3",
};
enum { SMALL_SET = 1 << 16 };

// Each has one set of %d elements, or two that are interleaved.
static const struct {
    const char *pattern;
    bool interleaved;
} smallest[] = {
    {"group_norm n=1 c=1 h=1 w=%d groups=1", false},
    {"group_norm n=1 c=%d h=1 w=1 groups=1", false},
    {"group_norm layout=nhwc n=1 c=2 h=1 w=%d groups=2", true},
    {"layer_norm2d layout=nhwc n=1 c=%d h=1 w=1", false},
    {"layer_norm2d n=1 c=%d h=1 w=2", true},
};

#define NO_WEIGHTS (1U << NORM_GAMMA | 1U << NORM_BETA)

static void check_one_set(const char *dtype, int count, const double *input, const double *output,
                          double tolerance) {
    for (int i = 0; i < VO_COUNT(smallest); i++) {
        const int copies = 1 + smallest[i].interleaved;
        double x[8], y[8];
        for (int k = 0; k < count * copies; k++) {
            x[k] = input[k / copies];
            y[k] = output[k / copies];
        }
        const int64_t total = (int64_t)count * copies;
        check_kernels(&(kernel_case){
            .line = format("%s dtype=%s eps=1e-5", format(smallest[i].pattern, count), dtype),
            .values = {[NORM_INPUT] = x, [NORM_OUTPUT] = y},
            .counts = {[NORM_INPUT] = total, [NORM_OUTPUT] = total},
            .tolerance = tolerance,
            .absent = NO_WEIGHTS});
    }
}

static void the_variance_of_four_large_numbers_does_not_cancel(void **state) {
    (void)state;
    check_one_set("f32", 4, (const double[]){10000, 10001, 10002, 10003},
                  (const double[]){-1.341635, -0.447212, 0.447212, 1.341635}, 2e-6);
}

static void squares_do_not_overflow_in_16_bits(void **state) {
    (void)state;
    check_one_set("f16", 2, (const double[]){-300, 300}, (const double[]){-1, 1}, 0);
    check_one_set("f16", 4, (const double[]){65504, -65504, 65504, -65504},
                  (const double[]){1, -1, 1, -1}, 0);
}

// The scale holds the mean, so this is a few of the mean's last places in f32. The guarantee allows
// for the worst sum of roundings, which would let much of a cancellation through.
static double a_few_roundings(const vo_expected *expected, visops_dtype dtype) {
    return 4 * 0x1p-24 * expected->scale +
           vo_dtypes[dtype].roundoff * (fabs(expected->value) + vo_dtypes[dtype].smallest_normal);
}

static double some_roundings(const vo_expected *expected, visops_dtype dtype) {
    return 32 * 0x1p-24 * expected->scale + a_few_roundings(expected, dtype);
}

static void add_a_large_mean(vo_fixture *fixture, const void *detail) {
    (void)detail;
    static const double means[] = {[VISOPS_F32] = 10000, [VISOPS_F16] = -1000, [VISOPS_BF16] = 200};
    const visops_tensor *x = &fixture->host[NORM_INPUT];
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++)
        vo_store(x->dtype, x->data, i, means[x->dtype] + vo_load(x->dtype, x->data, i));
}

static void a_large_mean_does_not_cancel(void **state) {
    check_in_float_dtypes(
        &(kernel_case){.line = *state, .arrange = add_a_large_mean, .allowance = a_few_roundings});
}

// A kernel that measures from a set's first element has its own cancellation here.
static void an_outlier_may_come_first(void **state) {
    check_kernels(&(kernel_case){.line = format("%s dtype=f32", (const char *)*state),
                                 VALUES(NORM_INPUT, 10000),
                                 .allowance = some_roundings});
}

static void fill_with(vo_fixture *fixture, const void *value) {
    const visops_tensor *x = &fixture->host[NORM_INPUT];
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++)
        vo_store(x->dtype, x->data, i, *(const double *)value);
}

// Sums of 3 are exact, but a variance that rounds below zero would give NaN.
static void a_constant_set_gives_beta(void **state) {
    check_kernels(&(kernel_case){.line = format("%s dtype=f16", (const char *)*state),
                                 .arrange = fill_with,
                                 .detail = &(const double){3},
                                 .allowance = a_few_roundings,
                                 .sparse = true});
    check_kernels(&(kernel_case){.line = format("%s dtype=f32 eps=1e-60", (const char *)*state),
                                 .arrange = fill_with,
                                 .detail = &(const double){0},
                                 .sparse = true});
}

static void spoil_the_first_and_last(vo_fixture *fixture, const void *detail) {
    const double *ends = detail;
    const visops_tensor *x = &fixture->host[NORM_INPUT];
    vo_store(x->dtype, x->data, 0, ends[0]);
    vo_store(x->dtype, x->data, vo_tensor_elements(x) - 1, ends[1]);
}

// An infinity that is merged last leaves the mean infinite, and only the variance NaN.
static void nan_and_infinity_spoil_their_own_set_only(void **state) {
    static const double ends[][2] = {{INFINITY, NAN}, {1, INFINITY}, {1, -INFINITY}};
    static int turn;
    for (int i = 0; i < VO_COUNT(ends); i++)
        check_kernels(&(kernel_case){
            .line = format("%s dtype=bf16 act=%s", (const char *)*state,
                           vo_activation_names[turn++ % VO_COUNT(vo_activation_names)]),
            .arrange = spoil_the_first_and_last,
            .detail = ends[i],
            .sparse = i > 0});
}

static void an_infinity_anywhere_in_a_pack_gives_nan(void **state) {
    (void)state;
    for (int at = 0; at < 4; at++) {
        double input[] = {1, 1, 1, 1};
        input[at] = INFINITY;
        check_one_set("f32", 4, input, (const double[]){NAN, NAN, NAN, NAN}, 0);
    }
}

static void an_empty_problem_may_have_any_number_of_groups(void **state) {
    (void)state;
    release_all(plan_all("group_norm dtype=f16 n=2147483648 c=0 h=1 w=1 groups=2147483648"));
}

// beta carries these past the statistics, into the activation.
static void put_extremes_in_beta(vo_fixture *fixture, const void *detail) {
    (void)detail;
    static const double extremes[] = {-INFINITY, NAN, INFINITY, -60000, 60000, -100};
    const visops_tensor *beta = &fixture->host[NORM_BETA];
    for (int64_t i = 0; i < beta->shape[0]; i += 2)
        vo_store(beta->dtype, beta->data, i, extremes[i / 2 % VO_COUNT(extremes)]);
}

// An infinite scale would excuse any finite value.
static double nothing_at_infinity(const vo_expected *expected, visops_dtype dtype) {
    (void)dtype;
    return isinf(expected->scale) ? 0 : INFINITY;
}

static void every_activation_keeps_nan_and_ends_at_zero(void **state) {
    const vo_problem problem = parse(format("%s dtype=f32", (const char *)*state)).problem;
    const norm_shape shape = vo_norm_shape(&problem, NULL);
    const bool is_large = shape.width * shape.pixels > SMALL_SET;
    for (int act = is_large && !on_cuda() ? VISOPS_ACT_GELU_TANH : 0;
         act < VO_COUNT(vo_activation_names); act++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("%s act=%s", (const char *)*state, vo_activation_names[act]),
            .arrange = put_extremes_in_beta,
            .allowance = nothing_at_infinity,
            .sparse = true});
}

int test_norms(void) {
    const struct CMUnitTest once[] = {
        cmocka_unit_test(the_variance_of_four_large_numbers_does_not_cancel),
        cmocka_unit_test(squares_do_not_overflow_in_16_bits),
        cmocka_unit_test(an_infinity_anywhere_in_a_pack_gives_nan),
        cmocka_unit_test(an_empty_problem_may_have_any_number_of_groups),
    };
    const struct CMUnitTest each[] = {
        cmocka_unit_test(a_large_mean_does_not_cancel),
        cmocka_unit_test(an_outlier_may_come_first),
        cmocka_unit_test(a_constant_set_gives_beta),
        cmocka_unit_test(nan_and_infinity_spoil_their_own_set_only),
        cmocka_unit_test(every_activation_keeps_nan_and_ends_at_zero),
    };
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (int i = 0; i < VO_COUNT(problems); i++)
        failures += run_tests_on(each, VO_COUNT(each), problems[i], problems[i]);
    return failures;
}
