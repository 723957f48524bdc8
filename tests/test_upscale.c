// The corners of conv_transpose2x2 and mask_upscale, in every kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/upscale/upscale.h"

#include <math.h>

static const char *const problems[] = {
    "mask_upscale n=3 c=256 h=3 w=6 skips=1",
    "mask_upscale layout=nhwc n=3 c=256 h=3 w=5 skips=1 masks=4",
    "mask_upscale n=3 c=40 h=3 w=5 skips=1 masks=3",
};

static void fill(const visops_tensor *tensor, double mean, double deviation) {
    vo_random random = {(uint64_t)vo_tensor_elements(tensor)};
    for (int64_t i = 0; tensor->data && i < vo_tensor_elements(tensor); i++)
        vo_store(tensor->dtype, tensor->data, i, mean + deviation * vo_random_normal(&random));
}

// As in a trained model: every term counts, and each step's results are of the order of 1.
static void draw_dense_weights(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const double c = (double)mask_desc_of(&fixture->problem)->c;
    fill(&fixture->host[MASK_CONV1_WEIGHT], 0, sqrt(1 / c));
    fill(&fixture->host[MASK_CONV2_WEIGHT], 0, sqrt(4 / c));
    fill(&fixture->host[MASK_HYPER], 0, sqrt(8 / c));
}

// The guarantee allows for the worst sum of roundings, which with dense weights exceeds a result.
static double roundings_of_a_result(const vo_expected *expected, visops_dtype dtype) {
    return (dtype == VISOPS_F32 ? 64 : 8) * vo_dtypes[dtype].roundoff * (1 + fabs(expected->value));
}

static double roundings_of_tf32(const vo_expected *expected, visops_dtype dtype) {
    (void)dtype;
    return 2 * roundings_of_a_result(expected, VISOPS_F16);
}

static void dense_weights_lose_a_few_roundings(void **state) {
    kernel_case c = {
        .line = *state, .arrange = draw_dense_weights, .allowance = roundings_of_a_result};
    check_in_float_dtypes(&c);
    c.line = format("%s dtype=f32 math=tf32", c.line);
    c.allowance = roundings_of_tf32;
    check_kernels(&c);
}

static void all_images_may_share_either_skip(void **state) {
    for (unsigned skips = 1; skips < 4; skips++)
        check_in_float_dtypes(
            &(kernel_case){.line = *state, .shared = skips << MASK_SKIP1, .sparse = true});
}

static void add_a_large_mean(vo_fixture *fixture, const void *detail) {
    draw_dense_weights(fixture, detail);
    fill(&fixture->host[MASK_CONV1_BIAS], 1000, 1);
}

// Sums near 1,000 are exact to 2^-14. A variance from the mean square would be off by 2^-4.
static double roundings_of_the_mean(const vo_expected *expected, visops_dtype dtype) {
    return 0x1p-9 * (1 + fabs(expected->value)) + roundings_of_a_result(expected, dtype);
}

static void a_large_mean_does_not_cancel(void **state) {
    check_in_float_dtypes(&(kernel_case){
        .line = *state, .arrange = add_a_large_mean, .allowance = roundings_of_the_mean});
}

static void spoil_the_first_and_last(vo_fixture *fixture, const void *operand) {
    const visops_tensor *x = &fixture->host[*(const int *)operand];
    vo_store(x->dtype, x->data, 0, NAN);
    vo_store(x->dtype, x->data, vo_tensor_elements(x) - 1, NAN);
}

// Tiles are padded with pixels, channels and masks, none of which may carry a NaN elsewhere.
static void nan_spoils_only_what_depends_on_it(void **state) {
    const vo_problem problem = parse(format("%s dtype=f32", (const char *)*state)).problem;
    for (int operand = 0; operand < vo_operand_count(problem.op) - 1; operand++)
        if (vo_operand_role(&problem, operand) != VISOPS_UNUSED)
            check_in_float_dtypes(&(kernel_case){.line = *state,
                                                 .arrange = spoil_the_first_and_last,
                                                 .detail = &operand,
                                                 .sparse = true});
}

// These go past both norm and product, far beyond where a polynomial follows GELU.
static void put_extremes_in_the_last_bias(vo_fixture *fixture, const void *detail) {
    static const double extremes[] = {-60000, 6000, -100, 100, -9, 9, -5, 5};
    draw_dense_weights(fixture, detail);
    const visops_tensor *bias = &fixture->host[MASK_CONV2_BIAS];
    for (int64_t i = 0; i < bias->shape[0]; i++)
        vo_store(bias->dtype, bias->data, i, extremes[i % VO_COUNT(extremes)]);
}

static void gelu_ends_at_zero_and_at_its_argument(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "mask_upscale n=1 c=256 h=2 w=4",
                                         .arrange = put_extremes_in_the_last_bias,
                                         .allowance = roundings_of_a_result});
}

static void put_minus_infinity_in_the_last_skip(vo_fixture *fixture, const void *detail) {
    draw_dense_weights(fixture, detail);
    const visops_tensor *skip = &fixture->host[MASK_SKIP0];
    for (int64_t i = 0; i < vo_tensor_elements(skip); i += 7)
        vo_store(skip->dtype, skip->data, i, -INFINITY);
}

static void minus_infinity_in_a_skip_gives_a_feature_of_zero(void **state) {
    check_in_float_dtypes(&(kernel_case){.line = *state,
                                         .arrange = put_minus_infinity_in_the_last_skip,
                                         .allowance = roundings_of_a_result});
}

static void a_skip_has_one_image_or_all(void **state) {
    (void)state;
    visops_plan **plans = plan_all("mask_upscale dtype=f32 n=3 c=8 h=1 w=1 skips=1");
    vo_fixture fixture;
    vo_bound_args bound;
    assert_ok(vo_fixture_create(&test_context->device, &plans[0]->problem, 1, &fixture));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    vo_fixture_bind(&fixture, 0, NULL, &bound);
    bound.tensors[MASK_SKIP0].shape[0] = 2;
    assert_invalid(visops_can_implement(plans[0], &bound.args), "skip0 has shape [2, 1, 4, 4]");
    vo_fixture_destroy(&fixture);
    release_all(plans);
}

static void no_batch_needs_more_than_8_mib_of_workspace(void **state) {
    (void)state;
    for (int n = 1; n <= 1 << 16; n <<= 8) {
        visops_plan **plans =
            plan_all(format("mask_upscale dtype=f32 math=tf32 n=%d c=256 h=64 w=64", n));
        for (visops_plan **plan = plans; *plan; plan++)
            if (strcmp((*plan)->sku.fields.variant, "staged") != 0)
                assert_in_range(visops_plan_workspace_size(*plan), 1, 8 * VO_MIB);
        release_all(plans);
    }
}

static void nor_does_any_count_of_threads(void **state) {
    (void)state;
    if (on_cuda())
        skip();
    visops_context *usual = test_context;
    for (int threads = 16; threads <= 256; threads *= 4) {
        visops_context_options options = test_options;
        options.threads = threads;
        assert_ok(visops_context_create(&options, &test_context));
        no_batch_needs_more_than_8_mib_of_workspace(NULL);
        check_sparsely("mask_upscale dtype=f32 n=2 c=256 h=3 w=70 masks=2");
        visops_context_release(test_context);
    }
    test_context = usual;
}

int test_upscale(void) {
    static const char *const convolutions[] = {
        "conv_transpose2x2 n=3 c=19 h=3 w=5 out=35 act=relu",
        "conv_transpose2x2 layout=nhwc n=3 c=72 h=3 w=5 out=40",
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(gelu_ends_at_zero_and_at_its_argument),
        cmocka_unit_test(a_skip_has_one_image_or_all),
        cmocka_unit_test(no_batch_needs_more_than_8_mib_of_workspace),
        cmocka_unit_test(nor_does_any_count_of_threads),
    };
    const struct CMUnitTest each[] = {
        cmocka_unit_test(nan_spoils_only_what_depends_on_it),
        cmocka_unit_test(dense_weights_lose_a_few_roundings),
        cmocka_unit_test(all_images_may_share_either_skip),
        cmocka_unit_test(a_large_mean_does_not_cancel),
        cmocka_unit_test(minus_infinity_in_a_skip_gives_a_feature_of_zero),
    };
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (int i = 0; i < VO_COUNT(problems); i++)
        failures += run_tests_on(each, VO_COUNT(each), problems[i], problems[i]);
    for (int i = 0; i < VO_COUNT(convolutions); i++)
        failures += run_tests_on(each, 1, convolutions[i], convolutions[i]);
    return failures;
}
