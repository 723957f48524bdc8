// group_norm and layer_norm2d: shapes that reach every variant, and statistics that could cancel.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/activation.h"
#include "kernels/ops/norm/norm.h"

#include <math.h>

// ---- Sweep

// Activations take turns; the corners have each of them in each variant.
static void check_shapes(const char *start, const char *const *shapes, int count) {
    for (int i = 0; i < count; i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("%s %s act=%s", start, shapes[i],
                                          vo_activation_names[i % VO_COUNT(vo_activation_names)])});
}

static void group_norm_in_planes(void **state) {
    (void)state;
    static const char *const shapes[] = {
        // Many tiny groups.
        "n=300 c=32 h=1 w=1 groups=8",
        "n=67 c=32 h=2 w=2 groups=32",
        "n=23 c=15 h=3 w=5 groups=5 align=1",
        "n=9 c=64 h=7 w=7 groups=32",
        "n=5 c=32 h=8 w=16 groups=8",
        "n=2 c=8200 h=1 w=3 groups=4",
        // From 10 KB to 1 MB.
        "n=2 c=40 h=16 w=16 groups=4",
        "n=2 c=9 h=37 w=41 groups=3 align=1",
        "n=1 c=80 h=32 w=32 groups=2",
        "n=2 c=6 h=101 w=167 groups=2",
        "n=1 c=20 h=128 w=128 groups=2",
        "n=1 c=9 h=45 w=1917 groups=3 align=1",
        // More groups than a GPU holds at once.
        "n=20 c=32 h=48 w=48 groups=16",
        // More than a cluster holds.
        "n=1 c=4 h=1024 w=1024 groups=2",
        "n=1 c=3 h=419 w=1917 groups=1",
    };
    check_shapes("group_norm", shapes, VO_COUNT(shapes));
}

static void group_norm_with_channels_last(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=300 c=16 h=2 w=2 groups=4",       "n=2 c=32 h=9 w=11 groups=32",
        "n=3 c=96 h=13 w=7 groups=32",       "n=2 c=320 h=12 w=12 groups=32",
        "n=2 c=960 h=8 w=7 groups=32",       "n=2 c=128 h=16 w=16 groups=32 align=1",
        "n=2 c=64 h=17 w=19 groups=1",       "n=3 c=21 h=23 w=29 groups=7",
        "n=2 c=35 h=5 w=3 groups=1 align=1", "n=2 c=2 h=1 w=2 groups=2",
        "n=2 c=8200 h=2 w=3 groups=4",       "n=1 c=8193 h=3 w=3 groups=2731",
        "n=1 c=16384 h=1 w=3 groups=16384",  "n=1 c=20011 h=2 w=1 groups=1",
        "n=2 c=3 h=101 w=167 groups=3",      "n=1 c=30 h=9 w=1917 groups=3",
        "n=150 c=64 h=8 w=8 groups=8",       "n=1 c=512 h=48 w=48 groups=32",
        "n=1 c=8 h=512 w=640 groups=2",
    };
    check_shapes("group_norm layout=nhwc", shapes, VO_COUNT(shapes));
}

static void check_layer_norm2d(const char *start) {
    static const char *const shapes[] = {
        "n=2 c=1 h=5 w=7",
        "n=3 c=2 h=16 w=16",
        "n=1 c=3 h=101 w=167",
        "n=1 c=7 h=3 w=1917 align=1",
        "n=2 c=16 h=24 w=40",
        "n=300 c=24 h=1 w=3",
        "n=2 c=33 h=13 w=11",
        "n=2 c=64 h=16 w=16",
        "n=3 c=96 h=14 w=14 align=1",
        "n=1 c=256 h=16 w=16",
        "n=2 c=257 h=7 w=7",
        "n=1 c=768 h=8 w=8",
        "n=2 c=1023 h=3 w=5",
        "n=1 c=2048 h=4 w=8",
        "n=2 c=4099 h=1 w=5",
        "n=1 c=16384 h=2 w=4",
        "n=1 c=70000 h=1 w=3",
        "n=2 c=70000 h=1 w=1",
        "n=4 c=96 h=56 w=56",
    };
    check_shapes(start, shapes, VO_COUNT(shapes));
}

static void layer_norm2d_in_planes(void **state) {
    (void)state;
    check_layer_norm2d("layer_norm2d");
}

static void layer_norm2d_with_channels_last(void **state) {
    (void)state;
    check_layer_norm2d("layer_norm2d layout=nhwc");
}

// Each shape has gaps in both tensors, then in either alone.
static void check_channel_slices(const char *op, const char *const *shapes, int count) {
    static const int gaps[][2] = {{3, 3}, {VO_NO_GAP, 9}, {16, VO_NO_GAP}};
    for (int i = 0; i < count; i++)
        for (int k = 0; k < VO_COUNT(gaps); k++)
            check_in_float_dtypes(&(kernel_case){
                .line = format("%s layout=nhwc pitched=1 %s act=%s", op, shapes[i],
                               vo_activation_names[i % VO_COUNT(vo_activation_names)]),
                .gaps = {[NORM_INPUT] = gaps[k][0], [NORM_OUTPUT] = gaps[k][1]},
                .sparse = k > 0});
}

static void group_norm_of_channel_slices(void **state) {
    static const char *const shapes[] = {
        // Pixels of whole packs: narrow, in bands, wide, and in several strips.
        "n=3 c=8 h=37 w=41 groups=2",
        "n=2 c=320 h=12 w=13 groups=32",
        "n=2 c=960 h=8 w=7 groups=32",
        "n=2 c=8200 h=2 w=3 groups=4",
        "n=150 c=64 h=8 w=8 groups=8",
        // Gaps within packs.
        "n=2 c=1 h=23 w=29 groups=1",
        "n=2 c=3 h=101 w=167 groups=3",
        "n=3 c=21 h=23 w=29 groups=7",
        "n=2 c=2 h=1 w=3 groups=2",
        "n=2 c=20 h=45 w=47 groups=5",
        "n=2 c=128 h=16 w=16 groups=32 align=1",
        // Single pixels, whose groups are rows.
        "n=300 c=32 h=1 w=1 groups=4",
        "n=67 c=15 h=1 w=1 groups=5",
        "n=5 c=2400 h=1 w=1 groups=300",
        "n=3 c=10002 h=1 w=1 groups=2",
        "n=70 c=1 h=1 w=1 groups=1",
    };
    check_channel_slices(*state, shapes, VO_COUNT(shapes));
}

// More images than a GPU has teams for, each with more pixels than a team holds at once.
static void group_norm_of_many_large_slices(void **state) {
    (void)state;
    check_line("group_norm dtype=f32 layout=nhwc n=140 c=256 h=20 w=20 groups=32 pitched=1");
    check_line("group_norm dtype=f16 layout=nhwc n=140 c=40 h=71 w=73 groups=4 pitched=1");
}

static void layer_norm2d_of_channel_slices(void **state) {
    static const char *const shapes[] = {
        "n=2 c=1 h=5 w=7",     "n=1 c=3 h=101 w=167", "n=2 c=6 h=9 w=11",
        "n=2 c=20 h=13 w=11",  "n=3 c=96 h=14 w=14",  "n=3 c=96 h=7 w=7 align=1",
        "n=1 c=768 h=8 w=9",   "n=2 c=4099 h=1 w=5",  "n=1 c=16384 h=2 w=2",
        "n=1 c=70000 h=1 w=3",
    };
    check_channel_slices(*state, shapes, VO_COUNT(shapes));
}

// ---- Corners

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

#define WEIGHTS (1U << NORM_GAMMA | 1U << NORM_BETA)

static void check_one_set(const char *op, const char *dtype, int count, const double *input,
                          const double *output, double tolerance) {
    for (int i = 0; i < VO_COUNT(smallest); i++) {
        if (!strstr(smallest[i].pattern, op))
            continue;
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
            .absent = WEIGHTS});
    }
}

static void the_variance_of_four_large_numbers_does_not_cancel(void **state) {
    check_one_set(*state, "f32", 4, (const double[]){10000, 10001, 10002, 10003},
                  (const double[]){-1.341635, -0.447212, 0.447212, 1.341635}, 2e-6);
}

static void squares_do_not_overflow_in_16_bits(void **state) {
    check_one_set(*state, "f16", 2, (const double[]){-300, 300}, (const double[]){-1, 1}, 0);
    check_one_set(*state, "f16", 4, (const double[]){65504, -65504, 65504, -65504},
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
    for (int at = 0; at < 4; at++) {
        double input[] = {1, 1, 1, 1};
        input[at] = INFINITY;
        check_one_set(*state, "f32", 4, input, (const double[]){NAN, NAN, NAN, NAN}, 0);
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

// The output's own rounding would hide that of the weights, so beta cancels all but their last
// bits.
static void f32_weights_are_not_rounded(void **state) {
    static const char *const shapes[] = {"n=1 c=2 h=1 w=1", "n=1 c=8 h=1 w=1", "n=1 c=2056 h=1 w=1",
                                         "n=1 c=8 h=4 w=40", "layout=nhwc n=1 c=8 h=4 w=40"};
    static double x[2056], y[2056], gamma[2056], beta[2056];
    const char *op = strcmp(*state, "group_norm") ? "layer_norm2d" : "group_norm groups=1";
    for (int i = 0; i < VO_COUNT(shapes); i++) {
        for (visops_dtype dtype = VISOPS_F16; dtype <= VISOPS_BF16; dtype++) {
            const char *line = format("%s dtype=%s weight_dtype=f32 eps=0 %s", op,
                                      visops_dtype_name(dtype), shapes[i]);
            const vo_problem problem = parse(line).problem;
            const visops_layer_norm2d_desc *d = (const void *)&problem.desc;
            const int64_t count = d->c * d->h * d->w;
            for (int64_t k = 0; k < count; k++) {
                const int64_t channel = d->layout == VISOPS_NHWC ? k % d->c : k / (d->h * d->w);
                x[k] = channel % 2 ? 1 : -1;
                y[k] = 0x3p-12;
                gamma[channel] = x[k] * (1 + 0x1p-12);
                beta[channel] = -1 + 0x2p-12;
            }
            check_kernels(&(kernel_case){.line = line,
                                         .values = {x, gamma, beta, y},
                                         .counts = {count, d->c, d->c, count},
                                         .tolerance = 1e-5});
        }
    }
}

// ---- Extremes

static void squares_may_overflow(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "layer_norm2d dtype=f32 n=1 c=4 h=1 w=1",
                                 VALUES(0, 1e20, 0, 0, 0),
                                 VALUES(3, 1.7320508, -0.5773503, -0.5773503, -0.5773503),
                                 .absent = 1 << 1 | 1 << 2,
                                 .tolerance = 1e-6});
}

static void silu_keeps_its_tail(void **state) {
    (void)state;
    assert_within(1e-3, "group_norm dtype=f16 n=1 c=32 h=16 w=16 groups=4 act=silu",
                  CHANGES(ALL("gamma", 0.25), ALL("beta", -9)));
}

static void gelu_keeps_its_tail(void **state) {
    (void)state;
    assert_within(1e-3, "layer_norm2d dtype=f16 n=1 c=32 h=16 w=16 act=gelu_tanh",
                  CHANGES(ALL("gamma", 0.05), ALL("beta", -3.5)));
}

// ---- Typed calls

static void group_norm_packs_the_weights_that_it_is_given(void **state) {
    (void)state;
    static const float wanted[4][4] = {
        {-1, 1, 1, -1}, {-2, 2, 3, -3}, {9, 11, 21, 19}, {8, 12, 23, 17}};
    _Alignas(16) float x[] = {0, 4, 9, 3}, y[4] = {0}, g[] = {2, 3}, b[] = {10, 20};
    visops_plan *plan;
    visops_group_norm_desc desc = VISOPS_GROUP_NORM_DESC_INIT;
    desc.n = desc.h = 1;
    desc.c = desc.w = desc.groups = 2;
    assert_ok(visops_group_norm_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "group_norm dtype=f32 n=1 c=2 h=1 w=2 groups=2");
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    const visops_tensor gamma = f32_vector(g, 2), beta = f32_vector(b, 2);

    // One handle and one memory throughout, so that what an earlier round packed must be forgotten.
    char memory[1024];
    visops_packed packed = VISOPS_PACKED_INIT;
    for (int given = 3; given >= 0; given--) {
        visops_group_norm_args args =
            ARGS(group_norm, GROUP_NORM, .input = &input, .gamma = given & 1 ? &gamma : NULL,
                 .beta = given & 2 ? &beta : NULL, .output = &output);
        assert_ok(visops_group_norm_run(plan, &args));
        assert_floats(y, wanted[given], 4);
        memset(y, 0, sizeof y);
        assert_ok(visops_group_norm_pack(plan, &args, memory, sizeof memory, &packed));
        args.packed = &packed;
        args.gamma = NULL;
        args.beta = &beta;
        assert_invalid(visops_group_norm_can_implement(plan, &args),
                       "beta is given as a tensor and packed too");
        args.beta = NULL;
        assert_ok(visops_group_norm_run(plan, &args));
        assert_floats(y, wanted[given], 4);
    }
    visops_plan_release(plan);
}

static void layer_norm2d_runs_in_place(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 4, 9, 3}, g[] = {2, 3};
    visops_plan *plan;
    visops_layer_norm2d_desc desc = VISOPS_LAYER_NORM2D_DESC_INIT;
    desc.n = desc.h = 1;
    desc.c = desc.w = 2;
    desc.layout = VISOPS_NHWC;
    desc.act = VISOPS_ACT_RELU;
    assert_ok(visops_layer_norm2d_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_sku(plan)->epilogue, "relu");
    visops_tensor image = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    visops_tensor gamma = f32_vector(g, 1);
    visops_layer_norm2d_args args =
        ARGS(layer_norm2d, LAYER_NORM2D, .input = &image, .gamma = &gamma, .output = &image);
    assert_invalid(visops_layer_norm2d_can_implement(plan, &args), "input has strides");
    image = visops_image(x, VISOPS_F32, VISOPS_NHWC, 1, 2, 1, 2);
    assert_invalid(visops_layer_norm2d_run(plan, &args), "gamma has shape [1], expected [2]");
    // An optional operand is left out by NULL for its tensor, not for its data.
    gamma = f32_vector(NULL, 2);
    assert_invalid(visops_layer_norm2d_run(plan, &args), "gamma has no data");
    gamma.data = g;

    char memory[1024];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_layer_norm2d_pack(plan, &args, memory, sizeof memory, &packed));
    args.gamma = NULL;
    args.packed = &packed;
    assert_ok(visops_layer_norm2d_run(plan, &args));
    ASSERT_FLOATS(x, 0, 3, 2, 0);
    assert_invalid(visops_group_norm_run(plan, &ARGS(group_norm, GROUP_NORM, .input = &image)),
                   "the plan is for layer_norm2d, not group_norm");
    visops_plan_release(plan);
}

// The first two of three channels are normalised into the last two of four, and then in place.
static void group_norm_takes_channel_slices(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 9, NAN, 4, 3, NAN}, y[] = {7, 7, 7, 7, 7, 7, 7, 7};
    visops_plan *plan;
    visops_group_norm_desc desc = VISOPS_GROUP_NORM_DESC_INIT;
    desc.n = desc.h = desc.pitched = desc.align = 1;
    desc.c = desc.w = desc.groups = 2;
    desc.eps = 0;
    assert_invalid(visops_group_norm_select(test_context, &desc, NULL, &plan),
                   "pitched=1 needs layout=nhwc");
    desc.layout = VISOPS_NHWC;
    assert_ok(visops_group_norm_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NHWC, 1, 3, 1, 2);
    visops_tensor output = visops_image(y + 2, VISOPS_F32, VISOPS_NHWC, 1, 4, 1, 2);
    input.shape[1] = output.shape[1] = 2;
    assert_ok(visops_group_norm_run(
        plan, &ARGS(group_norm, GROUP_NORM, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 7, 7, -1, 1, 7, 7, 1, -1);
    x[2] = x[5] = 7;
    assert_ok(visops_group_norm_run(
        plan, &ARGS(group_norm, GROUP_NORM, .input = &input, .output = &input)));
    ASSERT_FLOATS(x, -1, 1, 7, 1, -1, 7);
    visops_plan_release(plan);
}

// One half of each f16 pixel is normalised into the other.
static void layer_norm2d_takes_f32_weights_and_halves_of_one_image(void **state) {
    (void)state;
    static const float before[] = {0, 4, 7, 7, 9, 3, 7, 7};
    _Alignas(16) float g[] = {2, 3}, b[] = {10, 20}, after[VO_COUNT(before)];
    _Alignas(16) uint16_t halves[VO_COUNT(before)];
    for (int i = 0; i < VO_COUNT(before); i++)
        vo_store(VISOPS_F16, halves, i, before[i]);
    visops_plan *plan;
    visops_layer_norm2d_desc desc = VISOPS_LAYER_NORM2D_DESC_INIT;
    desc.dtype = VISOPS_F16;
    desc.weight_dtype = VISOPS_F32;
    desc.layout = VISOPS_NHWC;
    desc.align = 4;
    desc.n = desc.h = desc.pitched = 1;
    desc.c = desc.w = 2;
    assert_ok(visops_layer_norm2d_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_image(halves, VISOPS_F16, VISOPS_NHWC, 1, 4, 1, 2);
    input.shape[1] = 2;
    visops_tensor output = input;
    output.data = halves + 2;
    const visops_tensor gamma = f32_vector(g, 2), beta = f32_vector(b, 2);
    assert_ok(
        visops_layer_norm2d_run(plan, &ARGS(layer_norm2d, LAYER_NORM2D, .input = &input,
                                            .gamma = &gamma, .beta = &beta, .output = &output)));
    for (int i = 0; i < VO_COUNT(after); i++)
        after[i] = (float)vo_load(VISOPS_F16, halves, i);
    ASSERT_FLOATS(after, 0, 4, 8, 23, 9, 3, 12, 17);
    visops_plan_release(plan);
}

// ---- Records

static void draw_norm(vo_random *random, vo_text *line, int channels) {
    const int n = put(line, "n", draw_size(random, 6)), h = put(line, "h", draw_size(random, 30));
    put(line, "w", draw_rest(random, 60000, n * put(line, "c", channels) * h));
    draw_eps(random, line);
}

static void draw_group_norm(vo_random *random, vo_text *line) {
    const int groups = put(line, "groups", draw_size(random, 40));
    draw_norm(random, line, groups * draw_size(random, 40));
}

// From sets that a few threads hold to sets that many blocks share, in every form.
static const char *const group_norms[] = {
    "group_norm n=9 c=12 h=3 w=5 groups=4",
    "group_norm n=2 c=12 h=32 w=32 groups=2",
    "group_norm n=1 c=6 h=101 w=167 groups=2",
    "group_norm n=1 c=2 h=1024 w=1100 groups=1",
    "group_norm layout=nhwc n=9 c=12 h=3 w=5 groups=4",
    "group_norm layout=nhwc n=2 c=40 h=24 w=24 groups=4",
    "group_norm layout=nhwc n=1 c=6 h=301 w=467 groups=2",
    "group_norm layout=nhwc n=2 c=40 h=24 w=24 groups=4 pitched=1",
    "group_norm layout=nhwc n=3 c=6 h=31 w=47 groups=2 pitched=1",
    NULL,
};

const test_record group_norm_record = {
    .specimens =
        {
            "group_norm dtype=f32 n=19 c=24 h=3 w=3 groups=12",
            "group_norm dtype=f16 n=2 c=40 h=32 w=32 groups=4 act=silu",
            "group_norm dtype=bf16 n=2 c=6 h=101 w=167 groups=2",
            "group_norm dtype=f32 n=2 c=2 h=300 w=301 groups=1",
            "group_norm dtype=f32 layout=nhwc n=19 c=15 h=3 w=5 groups=5",
            "group_norm dtype=f16 layout=nhwc n=2 c=240 h=24 w=24 groups=8 act=relu",
            "group_norm dtype=f32 n=1 c=4 h=40 w=52 groups=1 act=silu",
            "group_norm dtype=f32 layout=nhwc n=1 c=16 h=20 w=24 groups=2",
            "group_norm dtype=bf16 n=3 c=12 h=20 w=20 groups=4 weight_dtype=f32",
            "group_norm dtype=f16 layout=nhwc n=2 c=64 h=20 w=24 groups=8 pitched=1 "
            "weight_dtype=f32",
            "group_norm dtype=f32 layout=nhwc n=2 c=256 h=9 w=11 groups=32 act=silu pitched=1",
            "group_norm dtype=bf16 layout=nhwc n=3 c=21 h=9 w=7 groups=7 pitched=1 "
            "weight_dtype=f16",
            "group_norm dtype=f16 layout=nhwc n=37 c=48 h=1 w=1 groups=3 pitched=1",
            "group_norm dtype=f32 layout=nhwc n=9 c=2202 h=1 w=1 groups=2 pitched=1 "
            "weight_dtype=f16",
        },
    .draw_numbers = draw_group_norm,
    .random_lines = 80,
    .mutants = {{"group_norm n=1 c=320 h=64 w=64 groups=32 act=silu",
                 {{"beta", WHOLE}, {"input", 3}}}},
    .typed =
        {
            TEST(group_norm_packs_the_weights_that_it_is_given),
            TEST(group_norm_takes_channel_slices),
        },
    .corners =
        {
            TEST(the_variance_of_four_large_numbers_does_not_cancel),
            TEST(squares_do_not_overflow_in_16_bits),
            TEST(an_infinity_anywhere_in_a_pack_gives_nan),
            TEST(f32_weights_are_not_rounded),
            TEST(an_empty_problem_may_have_any_number_of_groups),
            TEST_ON(a_large_mean_does_not_cancel, group_norms),
            TEST_ON(an_outlier_may_come_first, group_norms),
            TEST_ON(a_constant_set_gives_beta, group_norms),
            TEST_ON(nan_and_infinity_spoil_their_own_set_only, group_norms),
            TEST_ON(every_activation_keeps_nan_and_ends_at_zero, group_norms),
        },
    .sweep =
        {
            TEST(group_norm_in_planes),
            TEST(group_norm_with_channels_last),
            TEST(group_norm_of_channel_slices),
            TEST(group_norm_of_many_large_slices),
        },
    .extremes = {TEST(silu_keeps_its_tail)},
    .extents =
        {
            {"group_norm dtype=%s groups=1 n=%d c=%d h=%d w=%d", 4, .least = 0},
            {"group_norm dtype=%s groups=1 layout=nhwc n=%d c=%d h=%d w=%d", 4, .least = 0},
            {"group_norm dtype=%s groups=1 layout=nhwc pitched=1 n=%d c=%d h=%d w=%d", 4,
             .least = 0},
            {"group_norm dtype=%1$s n=%2$d c=%3$d groups=%3$d h=1 w=%4$d", 3, .least = 1},
            {"group_norm dtype=%1$s layout=nhwc n=%2$d c=%3$d groups=%3$d h=1 w=%4$d", 3,
             .least = 1},
        },
    .large =
        {
            {"group_norm dtype=f16 c=6 h=25 w=31 groups=3 n" GROWS, 3, 154000, 0},
            {"group_norm dtype=f16 layout=nhwc c=60 h=32 w=32 groups=6 n" GROWS, 1, 35000, 0},
            {"group_norm dtype=bf16 n=1 c=3 w=1917 groups=1 h" GROWS, 3, 124500, DEFAULT_ONLY},
            {"group_norm dtype=bf16 layout=nhwc n=1 c=30 w=167 groups=3 h" GROWS, 3, 143000,
             DEFAULT_ONLY},
        },
    .cohorts =
        {
            "group_norm dtype=f32 layout=nhwc n=2 c=6 h=10 w=11 groups=2",
            "group_norm dtype=f32 n=1 c=4 h=16 w=16 groups=4",
            "group_norm dtype=f32 n=1 c=3 h=19 w=19 groups=1",
        },
    .races =
        {
            "group_norm dtype=f32 n=2000 c=6 h=3 w=3 groups=2",
            "group_norm dtype=f16 n=3 c=6 h=111 w=111 groups=2",
            "group_norm dtype=f32 layout=nhwc n=8 c=15 h=51 w=51 groups=5",
            "group_norm dtype=f32 layout=nhwc n=2 c=4097 h=3 w=5 groups=17",
            "group_norm dtype=f16 layout=nhwc n=4 c=6 h=111 w=111 groups=2 pitched=1",
            "group_norm dtype=f32 layout=nhwc n=20000 c=6 h=1 w=1 groups=2 pitched=1",
        },
    .defaults =
        {
            {"group_norm dtype=bf16 layout=nhwc n=256 c=96 h=20 w=20 groups=96", "cluster",
             "blocks:1,"},
            {"group_norm dtype=f32 layout=nhwc n=14 c=960 h=40 w=40 groups=960", "cluster",
             "blocks:4,"},
        },
    .sm_75_defaults = {"group_norm dtype=f16 layout=nhwc n=2 c=320 h=64 w=64 groups=32 align=1"},
    .green =
        {
            {"group_norm dtype=f32 n=2 c=8 h=512 w=512 groups=2", "grid"},
            {"group_norm dtype=bf16 layout=nhwc n=1 c=512 h=64 w=64 groups=32", "grid"},
        },
};

static void draw_layer_norm2d(vo_random *random, vo_text *line) {
    draw_norm(random, line, draw_width(random, 1500));
}

static const char *const layer_norms[] = {
    "layer_norm2d layout=nhwc n=2 c=96 h=7 w=9",
    "layer_norm2d layout=nhwc n=1 c=20000 h=1 w=3",
    "layer_norm2d layout=nhwc n=2 c=44 h=7 w=9 pitched=1",
    "layer_norm2d n=2 c=37 h=7 w=9",
    "layer_norm2d n=1 c=768 h=8 w=8",
    "layer_norm2d n=1 c=20000 h=1 w=3",
    NULL,
};

const test_record layer_norm2d_record = {
    .specimens =
        {
            "layer_norm2d dtype=f32 n=3 c=19 h=7 w=9",
            "layer_norm2d dtype=bf16 n=2 c=96 h=24 w=28 act=gelu",
            "layer_norm2d dtype=f32 n=2 c=2051 h=4 w=5",
            "layer_norm2d dtype=f16 layout=nhwc n=3 c=96 h=19 w=23",
            "layer_norm2d dtype=f32 layout=nhwc n=2 c=4099 h=3 w=3",
            "layer_norm2d dtype=f32 layout=nhwc n=2 c=70000 h=1 w=1",
            "layer_norm2d dtype=f32 layout=nhwc n=2 c=44 h=3 w=5",
            "layer_norm2d dtype=f16 n=2 c=1030 h=4 w=6 weight_dtype=f32",
            "layer_norm2d dtype=bf16 layout=nhwc n=3 c=96 h=9 w=11 pitched=1 weight_dtype=f32",
            "layer_norm2d dtype=f16 layout=nhwc n=2 c=2051 h=3 w=3 pitched=1 weight_dtype=f32",
            "layer_norm2d dtype=f32 layout=nhwc n=2 c=22 h=7 w=5 pitched=1 weight_dtype=bf16",
        },
    .draw_numbers = draw_layer_norm2d,
    .random_lines = 60,
    .mutants = {{"layer_norm2d n=1 c=256 h=64 w=64", {{"beta", WHOLE}, {"input", 1}}}},
    .typed =
        {
            TEST(layer_norm2d_runs_in_place),
            TEST(layer_norm2d_takes_f32_weights_and_halves_of_one_image),
        },
    .corners =
        {
            TEST(the_variance_of_four_large_numbers_does_not_cancel),
            TEST(squares_do_not_overflow_in_16_bits),
            TEST(an_infinity_anywhere_in_a_pack_gives_nan),
            TEST(f32_weights_are_not_rounded),
            TEST_ON(a_large_mean_does_not_cancel, layer_norms),
            TEST_ON(an_outlier_may_come_first, layer_norms),
            TEST_ON(a_constant_set_gives_beta, layer_norms),
            TEST_ON(nan_and_infinity_spoil_their_own_set_only, layer_norms),
            TEST_ON(every_activation_keeps_nan_and_ends_at_zero, layer_norms),
        },
    .sweep =
        {
            TEST(layer_norm2d_in_planes),
            TEST(layer_norm2d_with_channels_last),
            TEST(layer_norm2d_of_channel_slices),
        },
    .extremes =
        {
            TEST(squares_may_overflow),
            TEST(gelu_keeps_its_tail),
        },
    .extents =
        {
            {"layer_norm2d dtype=%s n=%d c=%d h=%d w=%d", 4, .least = 0},
            {"layer_norm2d dtype=%s layout=nhwc n=%d c=%d h=%d w=%d", 4, .least = 0},
            {"layer_norm2d dtype=%s layout=nhwc pitched=1 n=%d c=%d h=%d w=%d", 4, .least = 0},
        },
    .large =
        {
            {"layer_norm2d dtype=f16 n=1 c=96 w=168 h" GROWS, 3, 44400, 0},
            {"layer_norm2d dtype=bf16 layout=nhwc c=96 h=5 w=7 n" GROWS, 3, 213100, 0},
        },
    .cohorts = {"layer_norm2d dtype=f32 n=2 c=7 h=9 w=11"},
    .races =
        {
            "layer_norm2d dtype=f32 n=200 c=19 h=7 w=7",
            "layer_norm2d dtype=f32 n=2 c=40 h=51 w=51",
            "layer_norm2d dtype=f32 n=1 c=1025 h=1 w=301",
            "layer_norm2d dtype=f16 layout=nhwc n=1 c=19 h=101 w=101",
            "layer_norm2d dtype=f16 layout=nhwc n=1 c=7 h=101 w=151 pitched=1",
        },
    .defaults = {{"layer_norm2d dtype=bf16 n=32 c=4 h=200 w=304", "columns",
                  "threads:128,across:64"}},
    .sm_75_defaults =
        {
            "layer_norm2d dtype=f16 n=8 c=288 h=16 w=16",
            "layer_norm2d dtype=f16 n=8 c=1152 h=16 w=16",
        },
};
