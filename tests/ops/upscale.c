// conv_transpose2x2 and mask_upscale, at sizes around those of runs, tiles, chunks and blocks.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/upscale/upscale.h"

#include <math.h>
#include <stdlib.h>

// ---- Sweep

static void check_with_tf32(const char *op, const char *keys) {
    check_in_both_layouts(op, STRINGS(format("math=tf32 %s", keys)), (kernel_case){0});
}

static void conv_transpose2x2_in_every_dtype_and_layout(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=128 h=6 w=16 out=64",
        "n=5 c=72 h=14 w=14 out=40 act=relu",
        "n=3 c=19 h=7 w=9 out=5 act=gelu",
        "n=2 c=136 h=4 w=5 out=104 act=silu",
        "n=1 c=24 h=2 w=301 out=8 act=gelu_tanh align=1",
        "n=1 c=1000 h=40 w=30 out=24", // more than a block's shared memory holds
        "n=3 c=8 h=120 w=100 out=8",   // several tiles for each block
        "n=3 c=37 h=24 w=50 out=1 act=silu",
        "n=2 c=9 h=21 w=31 out=4",
        "n=2 c=0 h=3 w=3 out=3 act=gelu",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_with_tf32("conv_transpose2x2", shapes[i]);
    if (on_cuda()) // deep enough for every split of K
        check_line("conv_transpose2x2 dtype=bf16 layout=nhwc n=2 c=520 h=5 w=16 out=96");
}

// Each operand has a pitch of its own. Gaps count the least steps that keep a pixel's alignment.
static void conv_transpose2x2_of_channel_slices(void **state) {
    (void)state;
    static const struct {
        const char *shape;
        int input_gap, output_gap;
    } cases[] = {
        {"n=2 c=128 h=3 w=16 out=64", 16, 8}, // whole cache lines, and boxes for TMA
        {"n=2 c=520 h=2 w=32 out=128 act=gelu", 1, 3},
        {"n=2 c=64 h=3 w=16 out=96 act=relu", VO_NO_GAP, 4},
        {"n=2 c=64 h=3 w=16 out=32 align=256", 1, VO_NO_GAP},
        {"n=3 c=72 h=7 w=14 out=40 align=256", 2, 1},
        {"n=3 c=19 h=7 w=9 out=5 act=silu", 1, 2},
        {"n=2 c=134 h=4 w=5 out=106", 3, 1}, // pixels that start on 4 or 8 bytes
        {"n=1 c=136 h=1 w=9 out=21", 1, 3},
        {"n=1 c=24 h=2 w=301 out=16 act=gelu_tanh align=1", 1, 1},
        {"n=5 c=40 h=3 w=1 out=24", 5, 2},
        {"n=2 c=0 h=3 w=3 out=3 act=gelu", 0, 1},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("conv_transpose2x2 layout=nhwc pitched=1 math=tf32 %s", cases[i].shape),
            .gaps = {[CONV_INPUT] = cases[i].input_gap, [CONV_OUTPUT] = cases[i].output_gap}});
    if (on_cuda()) // several tiles for each block
        check_line("conv_transpose2x2 dtype=f16 layout=nhwc pitched=1 n=3 c=8 h=120 w=112 out=64");
}

static void mask_upscale_in_every_dtype_and_layout(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=256 h=3 w=8",
        "n=2 c=256 h=4 w=10 masks=4 skips=1",
        "n=3 c=256 h=3 w=5 skips=1 eps=0.5",
        "n=3 c=256 h=2 w=3 masks=19",
        "n=2 c=256 h=1 w=7 masks=3 skips=1 align=1",
        "n=2 c=8 h=5 w=7",
        "n=1 c=40 h=2 w=301 skips=1",
        "n=2 c=72 h=6 w=6 masks=5 skips=1",
        "n=3 c=160 h=3 w=5 masks=6",
        "n=2 c=288 h=5 w=3 skips=1",
        "n=1 c=1048 h=1 w=3",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_with_tf32("mask_upscale", shapes[i]);
}

// Only here does a block take several tiles, and `staged` several batches.
static void mask_upscale_of_many_pixels(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_with_tf32("mask_upscale", "n=13 c=256 h=62 w=60 masks=3 skips=1");
    check_with_tf32("mask_upscale", "n=7 c=256 h=63 w=65");
}

// ---- Corners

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

static const char *const narrow_dtypes[] = {"f16", "bf16"};

static void copy_values(const vo_fixture *from, vo_fixture *to) {
    for (int operand = 0; operand < last_operand(to); operand++) {
        const visops_tensor *source = &from->host[operand], *target = &to->host[operand];
        for (int64_t i = 0; target->data && i < vo_tensor_elements(target); i++)
            vo_store(target->dtype, target->data, i, vo_load(source->dtype, source->data, i));
        if (target->data)
            assert_ok(vo_fixture_write(to, operand, target->data));
    }
}

static void narrow_weights_give_the_bits_of_their_values_in_f32(void **state) {
    for (int i = 0; i < VO_COUNT(narrow_dtypes); i++) {
        const char *line = format("%s dtype=f32", (const char *)*state);
        test_call wide, narrow;
        open_call(test_context, line, &wide);
        open_call(test_context, format("%s weight_dtype=%s", line, narrow_dtypes[i]), &narrow);
        copy_values(&narrow.fixture, &wide.fixture);
        void *expected = run_and_download(wide.plan, &wide.fixture, &wide.bound);
        void *got = run_and_download(narrow.plan, &narrow.fixture, &narrow.bound);
        assert_memory_equal(got, expected, output_bytes(&wide.fixture));
        free(expected);
        free(got);
        close_call(&wide);
        close_call(&narrow);
    }
}

static uint64_t packed_size_of(const char *line) {
    visops_plan *plan;
    assert_ok(visops_select(test_context, line, NULL, &plan));
    const uint64_t size = visops_plan_packed_size(plan);
    visops_plan_release(plan);
    return size;
}

static void the_cpu_packs_narrow_weights_in_half_the_size(void **state) {
    if (on_cuda())
        skip();
    const char *line = *state;
    const uint64_t half = packed_size_of(format("%s dtype=f32", line)) / 2;
    for (int i = 0; i < VO_COUNT(narrow_dtypes); i++) {
        const char *dtype = narrow_dtypes[i];
        assert_in_range(packed_size_of(format("%s dtype=%s", line, dtype)), half, half + VO_KIB);
        assert_in_range(packed_size_of(format("%s dtype=f32 weight_dtype=%s", line, dtype)), half,
                        half + VO_KIB);
    }
}

// Pixel i of the input is i + 1, and the taps are 1, 10, 100 and 1000.
static void check_pitches(int64_t w, int64_t input_pitch, int64_t output_pitch) {
    const vo_device_ops *ops = test_context->device.ops;
    const char *line =
        format("conv_transpose2x2 dtype=f32 layout=nhwc pitched=1 n=1 c=1 h=1 out=1 w=%" PRId64, w);
    visops_plan **plans = plan_all(line);
    visops_tensor t[VO_MAX_OPERANDS];
    vo_conv_transpose2x2.describe(&plans[0]->problem.desc, t);
    vo_set_pitch(&t[CONV_INPUT], VO_PIXELS, input_pitch);
    vo_set_pitch(&t[CONV_OUTPUT], VO_PIXELS, output_pitch);
    for (int i = 0; i <= CONV_OUTPUT; i++)
        assert_ok(ops->allocate(vo_tensor_span(&t[i]), &t[i].data));
    const float taps[] = {1, 10, 100, 1000};
    assert_ok(ops->copy(t[CONV_WEIGHT].data, taps, sizeof taps, NULL));
    for (int64_t x = 0; x < w; x++)
        assert_ok(ops->copy((float *)t[CONV_INPUT].data + x * input_pitch, &(float){(float)x + 1},
                            sizeof(float), NULL));

    visops_args args = VISOPS_ARGS_INIT;
    args.tensors =
        (const visops_tensor *[]){&t[CONV_INPUT], &t[CONV_WEIGHT], NULL, &t[CONV_OUTPUT]};
    args.tensor_count = CONV_OUTPUT + 1;
    float *output = t[CONV_OUTPUT].data;
    for (int i = 0; plans[i]; i++) {
        if (!is_first_of_its_variant(plans, i))
            continue;
        for (int64_t pixel = 0; pixel < 4 * w; pixel++)
            assert_ok(ops->fill(output + pixel * output_pitch, 0xff, sizeof(float)));
        args.workspace_size = visops_plan_workspace_size(plans[i]);
        assert_ok(ops->allocate((int64_t)args.workspace_size, &args.workspace));
        assert_ok(visops_run(plans[i], &args));
        for (int64_t pixel = 0; pixel < 4 * w; pixel++) {
            const int64_t x = pixel / 2 % w, tap = pixel / (2 * w) * 2 + pixel % 2;
            float got;
            assert_ok(ops->copy(&got, output + pixel * output_pitch, sizeof got, NULL));
            assert_true(got == (float)(x + 1) * taps[tap]);
        }
        ops->release(args.workspace);
    }
    for (int i = 0; i <= CONV_OUTPUT; i++)
        ops->release(t[i].data);
    release_all(plans);
}

// The slab kernels keep any other pitch's bytes in 32 bits.
static void floats_may_have_the_widest_pitch(void **state) {
    (void)state;
    check_pitches(5, 3, 2);
    if (!on_cuda() || test_context->device.memory_bytes < 40 * VO_KIB * VO_MIB)
        return;
    check_pitches(5, VO_MAX_PITCH, 1);
    check_pitches(1, 1, VO_MAX_PITCH);
}

// ---- Extremes

static void huge_factors_may_meet_tiny_ones(void **state) {
    (void)state;
    const char *line = "conv_transpose2x2 dtype=f32 n=1 c=512 h=8 w=16 out=24";
    assert_within(8e-7, line,
                  CHANGES(TIMES("input", 1e30), TIMES("weight", 1e-36), ALL("bias", 0)));
    assert_within(8e-7, line,
                  CHANGES(TIMES("input", 1e-36), TIMES("weight", 1e36), ALL("bias", 0)));
}

static void an_infinite_weight_gives_infinities(void **state) {
    (void)state;
    assert_within(5e-7, "conv_transpose2x2 dtype=f32 n=1 c=64 h=8 w=16 out=24",
                  CHANGES(ONE("weight", 100, INFINITY)));
}

static void a_fused_norm_takes_a_constant_pixel(void **state) {
    (void)state;
    assert_within(4e-7, "mask_upscale dtype=f32 n=1 c=256 h=4 w=8",
                  CHANGES(ALL("input", 0), ALL("conv1_bias", 123.456)));
}

// PyTorch, which rounds each step to f16, is 0.4% off.
static void a_fused_gelu_keeps_its_tail(void **state) {
    (void)state;
    const char *line = "mask_upscale dtype=f16 n=1 c=256 h=4 w=8";
    assert_within(4e-3, line, CHANGES(PLUS("conv2_bias", -5)));
    assert_within(0, line, CHANGES(ALL("conv2_bias", -INFINITY)));
}

// ---- Typed calls

static void conv_transpose2x2_spreads_each_pixel(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, -2}, w[] = {1, 2, 3, 4}, b[] = {5}, y[8] = {0};
    visops_plan *plan;
    visops_conv_transpose2x2_desc desc = VISOPS_CONV_TRANSPOSE2X2_DESC_INIT;
    desc.n = desc.c = desc.h = desc.out = 1;
    desc.w = 2;
    desc.act = VISOPS_ACT_RELU;
    assert_ok(visops_conv_transpose2x2_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 4);
    const visops_tensor stored[] = {f32_vector(b, 1),
                                    visops_dense(w, VISOPS_F32, 4, (const int64_t[]){1, 1, 2, 2})};
    visops_checkpoint checkpoint = VISOPS_CHECKPOINT_INIT;
    checkpoint.names = (const char *[]){"up.bias", "up.weight"};
    checkpoint.tensors = stored;
    checkpoint.count = 2;
    visops_conv_transpose2x2_args args =
        ARGS(conv_transpose2x2, CONV_TRANSPOSE2X2, .input = &input, .output = &output);
    assert_invalid(visops_conv_transpose2x2_can_implement(plan, &args), "weight is missing");
    assert_ok(visops_conv_transpose2x2_bind(plan, &checkpoint, "up", &args));
    assert_ok(visops_conv_transpose2x2_run(plan, &args));
    ASSERT_FLOATS(y, 6, 7, 3, 1, 8, 9, 0, 0);

    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    args.bias = NULL;
    assert_ok(visops_conv_transpose2x2_pack(plan, &args, memory, sizeof memory, &packed));
    args.weight = NULL;
    args.packed = &packed;
    assert_ok(visops_conv_transpose2x2_run(plan, &args));
    ASSERT_FLOATS(y, 1, 2, 0, 0, 3, 4, 0, 0);
    visops_plan_release(plan);
}

// From the first two of three channels, into the last of three.
static void conv_transpose2x2_writes_into_a_concatenation(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, NAN, 3, -1, NAN}, y[24];
    // 1, 2, 3, 4 and 8, 16, 32, 64; then 0.5
    _Alignas(16)
        const uint16_t w[] = {0x3f80, 0x4000, 0x4040, 0x4080, 0x4100, 0x4180, 0x4200, 0x4280};
    _Alignas(16) const uint16_t b[] = {0x3f00};
    for (int i = 0; i < VO_COUNT(y); i++)
        y[i] = 7;
    visops_plan *plan;
    visops_conv_transpose2x2_desc desc = VISOPS_CONV_TRANSPOSE2X2_DESC_INIT;
    desc.n = desc.h = desc.out = desc.pitched = 1;
    desc.c = desc.w = 2;
    desc.align = 4;
    desc.weight_dtype = VISOPS_BF16;
    assert_invalid(visops_conv_transpose2x2_select(test_context, &desc, NULL, &plan),
                   "pitched=1 needs layout=nhwc");
    desc.layout = VISOPS_NHWC;
    assert_ok(visops_conv_transpose2x2_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NHWC, 1, 3, 1, 2);
    visops_tensor output = visops_image(y + 2, VISOPS_F32, VISOPS_NHWC, 1, 3, 2, 4);
    input.shape[1] = 2;
    output.shape[1] = 1;
    const visops_tensor weight = visops_dense(w, VISOPS_BF16, 4, (const int64_t[]){2, 1, 2, 2});
    const visops_tensor bias = visops_vector(b, VISOPS_BF16, 1);
    assert_ok(visops_conv_transpose2x2_run(plan, &ARGS(conv_transpose2x2, CONV_TRANSPOSE2X2,
                                                       .input = &input, .weight = &weight,
                                                       .bias = &bias, .output = &output)));
    ASSERT_FLOATS(y, 7, 7, 17.5F, 7, 7, 34.5F, 7, 7, -4.5F, 7, 7, -9.5F, 7, 7, 67.5F, 7, 7, 132.5F,
                  7, 7, -22.5F, 7, 7, -51.5F);
    visops_plan_release(plan);
}

// Two channels normalise to -1 and 1, and GELU passes what is far from 0 or clears it.
static void mask_upscale_takes_only_the_operands_that_are_switched_on(void **state) {
    (void)state;
    _Alignas(16) float x[8] = {0}, w1[64] = {0}, b1[] = {1, 3}, g[] = {8, 8}, b[] = {0, 2};
    _Alignas(16) float w2[] = {9, 9, 9, 9, 1, 2, 3, 4}, b2[] = {1}, h[] = {-2}, y[16] = {0};
    visops_plan *plan;
    visops_mask_upscale_desc desc = VISOPS_MASK_UPSCALE_DESC_INIT;
    desc.n = desc.h = desc.w = desc.masks = 1;
    desc.c = 12;
    assert_invalid(visops_mask_upscale_select(test_context, &desc, NULL, &plan),
                   "c=12 is not a multiple of 8");
    desc.c = 8;
    desc.eps = 0;
    assert_ok(visops_mask_upscale_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 8, 1, 1);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 4, 4);
    const visops_tensor hyper = visops_dense(h, VISOPS_F32, 3, (const int64_t[]){1, 1, 1});
    const visops_tensor t[] = {visops_dense(w1, VISOPS_F32, 4, (const int64_t[]){8, 2, 2, 2}),
                               f32_vector(b1, 2),
                               f32_vector(g, 2),
                               f32_vector(b, 2),
                               visops_dense(w2, VISOPS_F32, 4, (const int64_t[]){2, 1, 2, 2}),
                               f32_vector(b2, 1)};
    const visops_mask_upscale_args weights =
        ARGS(mask_upscale, MASK_UPSCALE, .conv1_weight = &t[0], .conv1_bias = &t[1],
             .ln_gamma = &t[2], .ln_beta = &t[3], .conv2_weight = &t[4], .conv2_bias = &t[5]);
    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_mask_upscale_pack(plan, &weights, memory, sizeof memory, &packed));

    visops_mask_upscale_args args =
        ARGS(mask_upscale, MASK_UPSCALE, .packed = &packed, .input = &input, .output = &output);
    assert_invalid(visops_mask_upscale_can_implement(plan, &args), "hyper is missing");
    args.hyper = &hyper;
    args.skip0 = &output;
    assert_invalid(visops_mask_upscale_run(plan, &args),
                   "skip0 is given, but the plan has skips=0");
    args.skip0 = NULL;
    assert_ok(visops_mask_upscale_run(plan, &args));
    ASSERT_FLOATS(y, -22, -42, -22, -42, -62, -82, -62, -82, -22, -42, -22, -42, -62, -82, -62,
                  -82);
    visops_plan_release(plan);
}

// ---- Records

static void draw_upscaled_images(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 3));
    put(line, "h", draw_size(random, 7));
    put(line, "w", draw_width(random, 24));
}

static void draw_conv_transpose2x2(vo_random *random, vo_text *line) {
    draw_upscaled_images(random, line);
    put(line, "c", draw_width(random, 300));
    put(line, "out", draw_width(random, 80));
}

static const char *const convolutions[] = {
    "conv_transpose2x2 n=3 c=19 h=3 w=5 out=35 act=relu",
    "conv_transpose2x2 layout=nhwc n=3 c=72 h=3 w=5 out=40",
    "conv_transpose2x2 layout=nhwc pitched=1 n=2 c=21 h=5 w=15 out=100",
    NULL,
};

const test_record conv_transpose2x2_record = {
    .specimens =
        {
            "conv_transpose2x2 dtype=f32 n=3 c=19 h=3 w=6 out=5 act=relu",
            "conv_transpose2x2 dtype=f32 math=tf32 layout=nhwc n=2 c=72 h=4 w=5 out=40",
            "conv_transpose2x2 dtype=f16 n=2 c=21 h=6 w=28 out=3",
            "conv_transpose2x2 dtype=bf16 layout=nhwc n=2 c=136 h=5 w=7 out=24",
            "conv_transpose2x2 dtype=f16 layout=nhwc pitched=1 n=1 c=72 h=2 w=16 out=64",
            "conv_transpose2x2 dtype=f32 layout=nhwc pitched=1 n=2 c=21 h=3 w=5 out=19",
            "conv_transpose2x2 dtype=f32 weight_dtype=bf16 n=2 c=21 h=3 w=5 out=19",
        },
    .draw_numbers = draw_conv_transpose2x2,
    .random_lines = 40,
    .mutants = {{"conv_transpose2x2 layout=nhwc n=1 c=768 h=32 w=32 out=384",
                 {{"bias", WHOLE}, {"input", 1}}}},
    .typed =
        {
            TEST(conv_transpose2x2_spreads_each_pixel),
            TEST(conv_transpose2x2_writes_into_a_concatenation),
        },
    .corners =
        {
            TEST(floats_may_have_the_widest_pitch),
            TEST_ON(nan_spoils_only_what_depends_on_it, convolutions),
            TEST_ON(narrow_weights_give_the_bits_of_their_values_in_f32, convolutions),
            TEST_ON(the_cpu_packs_narrow_weights_in_half_the_size, convolutions),
        },
    .sweep =
        {
            TEST(conv_transpose2x2_in_every_dtype_and_layout),
            TEST(conv_transpose2x2_of_channel_slices),
        },
    .extremes =
        {
            TEST(huge_factors_may_meet_tiny_ones),
            TEST(an_infinite_weight_gives_infinities),
        },
    .extents =
        {
            {"conv_transpose2x2 dtype=%s n=%d h=%d w=%d out=%d c=8", 4, .least = 0,
             .reach = LONG_ON_CUDA},
            {"conv_transpose2x2 dtype=%s layout=nhwc n=%d h=%d w=%d c=%d out=8", 4, .least = 0,
             .reach = LONG_ON_CUDA},
        },
    .large =
        {
            {"conv_transpose2x2 dtype=f16 c=16 h=5 w=7 out=24 n" GROWS, 3, 213100, 0},
            {"conv_transpose2x2 dtype=bf16 layout=nhwc c=96 h=5 w=7 out=8 n" GROWS, 3, 213100, 0},
            {"conv_transpose2x2 dtype=f16 n=1 c=8 w=1000 out=24 h" GROWS, 3, 7500, 0},
        },
    .races =
        {
            "conv_transpose2x2 dtype=f32 layout=nhwc pitched=1 n=1 c=5 h=2 w=3 out=101",
            "conv_transpose2x2 dtype=bf16 layout=nhwc pitched=1 n=3 c=19 h=9 w=37 out=3 act=relu",
        },
    .defaults = {{"conv_transpose2x2 dtype=bf16 layout=nhwc n=21 c=128 h=65 w=65 out=21",
                  "pingpong", ""},
                 {"conv_transpose2x2 dtype=f16 layout=nhwc pitched=1 n=4 c=64 h=256 w=256 out=32",
                  "wgmma", ""}},
    .tma_stores = {"gemm", "pingpong"},
};

static void draw_mask_upscale(vo_random *random, vo_text *line) {
    draw_upscaled_images(random, line);
    put(line, "c", draw(random, 0, 1) ? 256 : 8 * draw_size(random, 40));
    put(line, "masks", draw_size(random, 10) - 1);
    draw_eps(random, line);
}

// No problem takes the quarter with TF32 and three or four warpgroups, for lack of registers.
static int count_unreachable(const vo_variant *variant, int configurations) {
    return strstr(variant->name, "mma") ? configurations / 4 : 0;
}

static const char *const upscalings[] = {
    "mask_upscale n=3 c=256 h=3 w=6 skips=1",
    "mask_upscale layout=nhwc n=3 c=256 h=3 w=5 skips=1 masks=4",
    "mask_upscale n=3 c=40 h=3 w=5 skips=1 masks=3",
    NULL,
};

const test_record mask_upscale_record = {
    .specimens =
        {
            "mask_upscale dtype=f32 n=2 c=16 h=2 w=3 skips=1 masks=2",
            "mask_upscale dtype=f32 math=tf32 layout=nhwc n=2 c=256 h=1 w=3",
            "mask_upscale dtype=bf16 n=2 c=256 h=1 w=2 skips=1 masks=4",
            "mask_upscale dtype=f32 weight_dtype=f16 layout=nhwc n=2 c=256 h=2 w=2 masks=2",
        },
    .draw_numbers = draw_mask_upscale,
    .random_lines = 20,
    .mutants =
        {
            {"mask_upscale n=1 c=256 h=64 w=64",
             {{"conv1_bias", WHOLE},
              {"ln_beta", WHOLE},
              {"conv2_bias", WHOLE},
              {"input", 1},
              {"conv2_weight", 0}}},
            {"mask_upscale layout=nhwc n=1 c=256 h=64 w=64 masks=4",
             {{"conv1_bias", WHOLE},
              {"ln_beta", WHOLE},
              {"conv2_bias", WHOLE},
              {"input", 1},
              {"conv2_weight", 0},
              {"hyper", 2}}},
        },
    .typed = {TEST(mask_upscale_takes_only_the_operands_that_are_switched_on)},
    .corners =
        {
            TEST(gelu_ends_at_zero_and_at_its_argument),
            TEST(a_skip_has_one_image_or_all),
            TEST(no_batch_needs_more_than_8_mib_of_workspace),
            TEST(nor_does_any_count_of_threads),
            TEST_ON(nan_spoils_only_what_depends_on_it, upscalings),
            TEST_ON(dense_weights_lose_a_few_roundings, upscalings),
            TEST_ON(all_images_may_share_either_skip, upscalings),
            TEST_ON(narrow_weights_give_the_bits_of_their_values_in_f32, upscalings),
            TEST_ON(the_cpu_packs_narrow_weights_in_half_the_size, upscalings),
            TEST_ON(a_large_mean_does_not_cancel, upscalings),
            TEST_ON(minus_infinity_in_a_skip_gives_a_feature_of_zero, upscalings),
        },
    .sweep =
        {
            TEST(mask_upscale_in_every_dtype_and_layout),
            TEST(mask_upscale_of_many_pixels),
        },
    .extremes =
        {
            TEST(a_fused_norm_takes_a_constant_pixel),
            TEST(a_fused_gelu_keeps_its_tail),
        },
    .extents =
        {
            {"mask_upscale dtype=%s n=%d h=%d w=%d masks=%d c=8", 4, .least = 0,
             .reach = LONG_ON_CUDA},
            {"mask_upscale dtype=%s layout=nhwc n=%d h=%d w=%d masks=%d c=256", 4, .least = 0,
             .reach = LONG_ON_CUDA},
        },
    .large =
        {
            {"mask_upscale dtype=bf16 c=256 h=3 w=5 skips=1 n" GROWS, 3, 93300, 0},
            {"mask_upscale dtype=f16 layout=nhwc c=256 h=3 w=5 masks=4 n" GROWS, 3, 186500, 0},
        },
    .cohorts =
        {
            "mask_upscale dtype=f32 n=2 c=16 h=3 w=5",
            "mask_upscale dtype=f32 layout=nhwc n=2 c=16 h=3 w=5",
            "mask_upscale dtype=f32 layout=nhwc n=2 c=16 h=3 w=5 masks=3",
        },
    .other_gpus =
        {
            {"mask_upscale n=4 c=256 h=32 w=32 dtype=f32", "mma"},
            {"mask_upscale n=4 c=256 h=32 w=32 dtype=f32 masks=4", "mma"},
            {"mask_upscale n=4 c=256 h=32 w=32 dtype=f16", "mma"},
            {"mask_upscale n=4 c=256 h=32 w=32 dtype=bf16 layout=nhwc masks=4", "mma"},
        },
    .count_unreachable = count_unreachable,
};
