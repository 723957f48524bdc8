// The operators' typed entry points, as an engine calls them.
#include "tests/support.h"

#include "visops/visops.h"

#include <math.h>

static char workspace[1 << 21];
static visops_plan *plan;

// The initialiser gives the size.
#define ARGS(op, OP, ...)                                                                          \
    ((visops_##op##_args){.struct_size =                                                           \
                              ((visops_##op##_args)VISOPS_##OP##_ARGS_INIT).struct_size,           \
                          .workspace = workspace,                                                  \
                          .workspace_size = sizeof workspace,                                      \
                          __VA_ARGS__})

static int release_plan(void **state) {
    (void)state;
    visops_plan_release(plan);
    plan = NULL;
    return 0;
}

static visops_tensor vector(const void *data, int64_t count) {
    return visops_vector(data, VISOPS_F32, count);
}

static visops_tensor box(const void *data, int64_t outer, int64_t middle, int64_t inner) {
    return visops_dense(data, VISOPS_F32, 3, (const int64_t[]){outer, middle, inner});
}

static void assert_floats(const float *got, const float *wanted, int count) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(got[i] - wanted[i]) <= 1e-4F))
            fail_msg("element %d is %.9g, expected %.9g", i, got[i], wanted[i]);
}

#define ASSERT_FLOATS(got, ...)                                                                    \
    assert_floats(got, (const float[VO_COUNT(got)]){__VA_ARGS__}, VO_COUNT(got))

static void group_norm_packs_the_weights_that_it_is_given(void **state) {
    (void)state;
    static const float wanted[4][4] = {
        {-1, 1, 1, -1}, {-2, 2, 3, -3}, {9, 11, 21, 19}, {8, 12, 23, 17}};
    _Alignas(16) float x[] = {0, 4, 9, 3}, y[4] = {0}, g[] = {2, 3}, b[] = {10, 20};
    visops_group_norm_desc desc = VISOPS_GROUP_NORM_DESC_INIT;
    desc.n = desc.h = 1;
    desc.c = desc.w = desc.groups = 2;
    assert_ok(visops_group_norm_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "group_norm dtype=f32 n=1 c=2 h=1 w=2 groups=2");
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    const visops_tensor gamma = vector(g, 2), beta = vector(b, 2);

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
}

static void layer_norm2d_runs_in_place(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 4, 9, 3}, g[] = {2, 3};
    visops_layer_norm2d_desc desc = VISOPS_LAYER_NORM2D_DESC_INIT;
    desc.n = desc.h = 1;
    desc.c = desc.w = 2;
    desc.layout = VISOPS_NHWC;
    desc.act = VISOPS_ACT_RELU;
    assert_ok(visops_layer_norm2d_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_sku(plan)->epilogue, "relu");
    visops_tensor image = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 2, 1, 2);
    visops_tensor gamma = vector(g, 1);
    visops_layer_norm2d_args args =
        ARGS(layer_norm2d, LAYER_NORM2D, .input = &image, .gamma = &gamma, .output = &image);
    assert_invalid(visops_layer_norm2d_can_implement(plan, &args), "input has strides");
    image = visops_image(x, VISOPS_F32, VISOPS_NHWC, 1, 2, 1, 2);
    assert_invalid(visops_layer_norm2d_run(plan, &args), "gamma has shape [1], expected [2]");
    // An optional operand is left out by NULL for its tensor, not for its data.
    gamma = vector(NULL, 2);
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
}

static void gelu_takes_its_count_from_the_input(void **state) {
    (void)state;
    _Alignas(16) float x[] = {-3, 1, -1, 7};
    visops_gelu_desc desc = VISOPS_GELU_DESC_INIT;
    desc.count = 4;
    desc.form = 2;
    assert_invalid(visops_gelu_select(test_context, &desc, NULL, &plan), "form=2: must be one of");
    desc.form = VISOPS_ACT_GELU_TANH;
    desc.reserved = 1 << 24;
    assert_invalid(visops_gelu_select(test_context, &desc, NULL, &plan), "reserved must be 0");
    desc.reserved = 0;
    assert_ok(visops_gelu_select(test_context, &desc, NULL, &plan));
    const visops_tensor two = vector(x, 2), five = vector(x, 5);
    assert_invalid(
        visops_gelu_can_implement(plan, &ARGS(gelu, GELU, .input = &five, .output = &five)),
        "the plan is for count from 0 to 4");
    assert_ok(visops_gelu_run(plan, &ARGS(gelu, GELU, .input = &two, .output = &two)));
    ASSERT_FLOATS(x, -0.0036374F, 0.841192F, -1, 7);
}

static void resize_nearest2x_repeats_pixels(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2}, y[8] = {0};
    visops_resize_nearest2x_desc desc = VISOPS_RESIZE_NEAREST2X_DESC_INIT;
    desc.n = desc.c = desc.h = 1;
    desc.w = 2;
    assert_ok(visops_resize_nearest2x_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    const visops_resize_nearest2x_args args =
        ARGS(resize_nearest2x, RESIZE_NEAREST2X, .input = &input, .output = &output);
    assert_invalid(visops_resize_nearest2x_can_implement(plan, &args),
                   "output has shape [1, 1, 1, 2], expected [1, 1, 2, 4]");
    output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 4);
    assert_ok(visops_resize_nearest2x_run(plan, &args));
    ASSERT_FLOATS(y, 1, 1, 2, 2, 1, 1, 2, 2);
}

static void reverse_reads_its_lists_up_to_their_counts(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 3, 4, 5, 6}, y[6] = {0};
    visops_reverse_desc desc = VISOPS_REVERSE_DESC_INIT;
    memset(desc.shape, 0xee, sizeof desc.shape);
    memset(desc.axes, 0xee, sizeof desc.axes);
    desc.shape[0] = 2;
    desc.shape[1] = 3;
    desc.axes[0] = -1;
    static const int64_t bad_counts[] = {0, -1, 9, INT64_C(1) << 32 | 1};
    for (int i = 0; i < 2 * VO_COUNT(bad_counts); i++) {
        desc.rank = i % 2 ? 2 : bad_counts[i / 2];
        desc.axis_count = i % 2 ? bad_counts[i / 2] : 1;
        assert_invalid(visops_reverse_select(test_context, &desc, NULL, &plan),
                       format("%s=%lld: must be from 1 to 8", i % 2 ? "axis_count" : "rank",
                              (long long)bad_counts[i / 2]));
    }
    desc.axis_count = 1;
    assert_ok(visops_reverse_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, "reverse dtype=f32 shape=2x3 axes=1");
    const visops_tensor input = visops_matrix(x, VISOPS_F32, 2, 3);
    const visops_tensor output = visops_matrix(y, VISOPS_F32, 2, 3);
    assert_invalid(visops_reverse_can_implement(
                       plan, &ARGS(reverse, REVERSE, .input = &input, .output = &input)),
                   "overlaps input");
    assert_ok(
        visops_reverse_run(plan, &ARGS(reverse, REVERSE, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 3, 2, 1, 6, 5, 4);
}

static void arg_reduce_writes_the_index_type(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 9, 5, 2, 5, 0};
    _Alignas(16) int64_t y[2] = {0};
    visops_arg_reduce_desc desc = VISOPS_ARG_REDUCE_DESC_INIT;
    desc.outer = 1;
    desc.inner = 2;
    assert_invalid(visops_arg_reduce_select(test_context, &desc, NULL, &plan), "reduced=0");
    desc.reduced = 3;
    assert_ok(visops_arg_reduce_select(test_context, &desc, NULL, &plan));
    assert_int_equal(visops_plan_sku(plan)->auxiliary_dtype, VISOPS_I64);
    const visops_tensor input = visops_dense(x, VISOPS_F32, 3, (const int64_t[]){1, 3, 2});
    visops_tensor output = visops_matrix(y, VISOPS_I32, 1, 2);
    const visops_arg_reduce_args args =
        ARGS(arg_reduce, ARG_REDUCE, .input = &input, .output = &output);
    assert_invalid(visops_arg_reduce_can_implement(plan, &args), "has dtype i32, expected i64");
    output.dtype = VISOPS_I64;
    assert_ok(visops_arg_reduce_run(plan, &args));
    assert_true(y[0] == 1 && y[1] == 0);
}

static void rgb_encode_takes_any_pitch_that_keeps_rows_apart(void **state) {
    (void)state;
    _Alignas(16) uint8_t x[16] = {0, 51, 102, 9, 153, 204, 255, 255, 0, 0, 9, 0, 255, 0};
    _Alignas(16) float y[12] = {0};
    visops_rgb_encode_desc desc = VISOPS_RGB_ENCODE_DESC_INIT;
    desc.n = desc.h = 2;
    desc.w = 1;
    assert_ok(visops_rgb_encode_select(test_context, &desc, NULL, &plan));
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 2, 3, 2, 1);
    visops_tensor input;
    const visops_rgb_encode_args args =
        ARGS(rgb_encode, RGB_ENCODE, .input = &input, .output = &output);
    static const struct {
        int axis;
        int64_t stride;
        const char *words;
    } cases[] = {
        {1, 2, "input has a row pitch of 2 elements, expected at least 3"},
        {1, -4, "a row pitch of -4 elements"},
        {1, INT64_MAX, "takes it past the limit"},
        {0, 6, "input has an image pitch of 6 elements, expected at least 7"},
        {0, 0, "an image pitch of 0 elements"},
        {0, INT64_MAX, "takes it past the limit"},
        {3, 2, "input has strides [3, 2] within a row, expected [3, 1]"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++) {
        input = visops_frames(x, VISOPS_U8, 2, 2, 1, 4);
        input.strides[cases[i].axis] = cases[i].stride;
        assert_invalid(visops_rgb_encode_can_implement(plan, &args), cases[i].words);
    }
    // The last row of an image needs no gap after it.
    input = visops_frames(x, VISOPS_U8, 2, 2, 1, 4);
    input.strides[0] = 7;
    assert_ok(visops_rgb_encode_run(plan, &args));
    ASSERT_FLOATS(y, 0, 0.6F, 0.2F, 0.8F, 0.4F, 1, 1, 0, 0, 1, 0, 0);
}

static void rgb_decode_counts_whole_frames_and_minds_its_pitch(void **state) {
    (void)state;
    struct {
        _Alignas(16) uint8_t y[16];
        float x[12];
    } arena = {{0}, {0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 1}};
    visops_rgb_decode_desc desc = VISOPS_RGB_DECODE_DESC_INIT;
    desc.n = 3;
    desc.h = desc.w = desc.factor = 2;
    desc.out = VISOPS_U8;
    assert_ok(visops_rgb_decode_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_image(arena.x, VISOPS_F32, VISOPS_NCHW, 5, 3, 1, 1);
    visops_tensor output = visops_frames(arena.y, VISOPS_U8, 1, 2, 2, 11);
    const visops_rgb_decode_args args =
        ARGS(rgb_decode, RGB_DECODE, .input = &input, .output = &output);
    assert_invalid(visops_rgb_decode_run(plan, &args), "5 along axis 0, expected a multiple of 4");
    input.shape[0] = 13;
    assert_invalid(visops_rgb_decode_run(plan, &args),
                   "input has 13 along axis 0, but the plan is for n from 0 to 3, with 4 for each");
    input.shape[0] = 4;
    assert_invalid(visops_rgb_decode_can_implement(plan, &args), "output (17 bytes at");
    output.strides[1] = 10;
    assert_ok(visops_rgb_decode_run(plan, &args));
    static const uint8_t wanted[] = {0, 0, 255, 0, 255, 0, 0, 0, 0, 0, 255, 0, 0, 255, 255, 255};
    assert_memory_equal(arena.y, wanted, sizeof wanted);
}

static void conv_transpose2x2_spreads_each_pixel(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, -2}, w[] = {1, 2, 3, 4}, b[] = {5}, y[8] = {0};
    visops_conv_transpose2x2_desc desc = VISOPS_CONV_TRANSPOSE2X2_DESC_INIT;
    desc.n = desc.c = desc.h = desc.out = 1;
    desc.w = 2;
    desc.act = VISOPS_ACT_RELU;
    assert_ok(visops_conv_transpose2x2_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 4);
    const visops_tensor stored[] = {vector(b, 1),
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
}

// Two channels normalise to -1 and 1, and GELU passes what is far from 0 or clears it.
static void mask_upscale_takes_only_the_operands_that_are_switched_on(void **state) {
    (void)state;
    _Alignas(16) float x[8] = {0}, w1[64] = {0}, b1[] = {1, 3}, g[] = {8, 8}, b[] = {0, 2};
    _Alignas(16) float w2[] = {9, 9, 9, 9, 1, 2, 3, 4}, b2[] = {1}, h[] = {-2}, y[16] = {0};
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
                               vector(b1, 2),
                               vector(g, 2),
                               vector(b, 2),
                               visops_dense(w2, VISOPS_F32, 4, (const int64_t[]){2, 1, 2, 2}),
                               vector(b2, 1)};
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
}

// With z at 1/2 and n at 0, each step halves the state.
static void gru_carries_its_state_in_one_buffer(void **state) {
    (void)state;
    _Alignas(16) float x[2] = {0}, w[3] = {0}, h[] = {8}, y[2] = {0};
    visops_gru_desc desc = VISOPS_GRU_DESC_INIT;
    desc.batch = 4;
    desc.seq = 9;
    desc.input = desc.hidden = 1;
    assert_ok(visops_gru_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "gru dtype=f32 batch=4 seq=9 input=1 hidden=1");
    const visops_tensor input = box(x, 1, 2, 1), output = box(y, 1, 2, 1),
                        carried = box(h, 1, 1, 1);
    const visops_tensor w_ih = vector(w, 3), w_hh = box(w, 1, 3, 1);
    visops_gru_args args = ARGS(gru, GRU, .input = &input, .w_ih = &w_ih, .w_hh = &w_hh,
                                .h0 = &carried, .output = &output);
    assert_invalid(visops_gru_can_implement(plan, &args), "hn is missing");
    args.hn = &carried;
    assert_ok(visops_gru_run(plan, &args));
    ASSERT_FLOATS(y, 4, 2);

    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_gru_pack(plan, &args, memory, sizeof memory, &packed));
    args.w_ih = args.w_hh = NULL;
    args.packed = &packed;
    assert_ok(visops_gru_run(plan, &args));
    ASSERT_FLOATS(y, 1, 0.5F);
    ASSERT_FLOATS(h, 0.5F);
}

// Forwards the state sums the inputs, and backwards it also doubles and gains 1 at each step.
static void rnn_walks_back_from_the_last_real_step(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 50}, wi[] = {1, 1}, wh[] = {1, 2}, b[] = {0, 1};
    _Alignas(16) float y[] = {9, 9, 9, 9, 9, 9}, h[2] = {0};
    _Alignas(16) int32_t steps[] = {2};
    visops_rnn_desc desc = VISOPS_RNN_DESC_INIT;
    desc.batch = desc.input = desc.hidden = desc.bidirectional = 1;
    desc.seq = 3;
    desc.act = VISOPS_RNN_RELU;
    assert_ok(visops_rnn_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_sku(plan)->epilogue, "relu");
    const visops_tensor input = box(x, 1, 3, 1), output = box(y, 1, 3, 2), hn = box(h, 2, 1, 1);
    const visops_tensor w_ih = vector(wi, 2), w_hh = box(wh, 2, 1, 1);
    const visops_tensor bias = visops_matrix(b, VISOPS_F32, 2, 1);
    const visops_tensor lengths = visops_vector(steps, VISOPS_I32, desc.batch);
    static char memory[1 << 16];
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_rnn_pack(plan, &ARGS(rnn, RNN, .w_ih = &w_ih, .w_hh = &w_hh, .b_hh = &bias),
                              memory, sizeof memory, &packed));
    const visops_rnn_args args = ARGS(rnn, RNN, .packed = &packed, .input = &input,
                                      .lengths = &lengths, .output = &output, .hn = &hn);
    assert_ok(visops_rnn_can_implement(plan, &args));
    assert_ok(visops_rnn_run(plan, &args));
    ASSERT_FLOATS(y, 1, 8, 3, 3, 0, 0);
    ASSERT_FLOATS(h, 3, 8);
    assert_invalid(visops_gru_run(plan, &ARGS(gru, GRU, .input = &input)),
                   "the plan is for rnn, not gru");
}

static void nms_keeps_as_many_as_keep_holds(void **state) {
    (void)state;
    float corners[] = {0, 0, 4, 4, /**/ 0, 0, 4, 3, /**/ 5, 5, 6, 6}, values[] = {1, 3, 2};
    int32_t kept[3] = {0}, number = 0;
    visops_nms_desc desc = VISOPS_NMS_DESC_INIT;
    desc.boxes = 8;
    assert_ok(visops_nms_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, "nms dtype=f32 boxes=8");
    const visops_tensor boxes = visops_matrix(corners, VISOPS_F32, 3, 4),
                        scores = vector(values, 3);
    const visops_tensor count = visops_vector(&number, VISOPS_I32, 1);
    visops_tensor keep = visops_vector(kept, VISOPS_I32, 3);
    visops_nms_args args =
        ARGS(nms, NMS, .boxes = &boxes, .scores = &scores, .keep = &keep, .count = &count);
    assert_ok(visops_nms_run(plan, &args));
    assert_memory_equal(kept, ((const int32_t[]){1, 2, -1}), sizeof kept);
    assert_int_equal(number, 2);
    keep.shape[0] = 1;
    assert_ok(visops_nms_run(plan, &args));
    assert_int_equal(number, 1);
    args.classes = &keep;
    assert_invalid(visops_nms_can_implement(plan, &args),
                   "classes is given, but the plan has classes=0");
}

static void roi_align_backward_takes_the_forward_descriptor(void **state) {
    (void)state;
    _Alignas(16) float g[] = {8}, row[] = {0, 0, 0.25F, 1, 1.25F}, x[4] = {0};
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = desc.c = desc.rois = desc.pooled[0] = desc.pooled[1] = 1;
    desc.h = desc.w = 2;
    assert_ok(visops_roi_align_backward_select(test_context, &desc, NULL, &plan));
    const visops_tensor pooled = visops_image(g, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 1);
    const visops_tensor map = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    const visops_tensor rois = visops_matrix(row, VISOPS_F32, 1, 5);
    const visops_roi_align_backward_args args =
        ARGS(roi_align_backward, ROI_ALIGN_BACKWARD, .grad_output = &pooled, .rois = &rois,
             .grad_input = &map);
    assert_ok(visops_roi_align_backward_can_implement(plan, &args));
    assert_ok(visops_roi_align_backward_run(plan, &args));
    ASSERT_FLOATS(x, 1, 1, 3, 3);
}

static void roi_align_fpn_takes_just_its_levels(void **state) {
    (void)state;
    _Alignas(16) float fine[] = {1, 1, 1, 1}, coarse[] = {2}, y[2] = {0};
    _Alignas(16) float rows[] = {0, 0, 0, 2, 2, /**/ 0, 0, 0, 1, 1};
    visops_roi_align_fpn_desc desc = VISOPS_ROI_ALIGN_FPN_DESC_INIT;
    desc.n = desc.c = desc.pooled[0] = desc.pooled[1] = desc.canonical_level = 1;
    desc.h = desc.w = desc.rois = desc.levels = 2;
    desc.canonical_size = 2;
    assert_ok(visops_roi_align_fpn_select(test_context, &desc, NULL, &plan));
    const visops_tensor first = visops_image(fine, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    const visops_tensor second = visops_image(coarse, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 1);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 2, 1, 1, 1);
    const visops_tensor rois = visops_matrix(rows, VISOPS_F32, 2, 5);
    visops_roi_align_fpn_args args = ARGS(roi_align_fpn, ROI_ALIGN_FPN, .levels = {&first, &second},
                                          .rois = &rois, .output = &output);
    assert_ok(visops_roi_align_fpn_run(plan, &args));
    ASSERT_FLOATS(y, 2, 1);
    args.levels[2] = &second;
    assert_invalid(visops_roi_align_fpn_can_implement(plan, &args),
                   "level2 is given, but the plan has levels=2");
    args.levels[1] = args.levels[2] = NULL;
    assert_invalid(visops_roi_align_fpn_run(plan, &args), "level1 is missing");
}

static void resize_bilinear_takes_its_size_from_the_descriptor(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 4}, y[4] = {0};
    visops_resize_bilinear_desc desc = VISOPS_RESIZE_BILINEAR_DESC_INIT;
    desc.n = desc.c = desc.h = desc.size[0] = 1;
    desc.w = 2;
    desc.size[1] = 4;
    assert_ok(visops_resize_bilinear_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 4);
    assert_ok(visops_resize_bilinear_run(
        plan, &ARGS(resize_bilinear, RESIZE_BILINEAR, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 0, 1, 3, 4);
}

static void preprocess_has_a_canvas_of_its_size_unless_told(void **state) {
    (void)state;
    _Alignas(16) uint8_t frame[] = {0, 51, 255, 9, /**/ 102, 51, 255};
    _Alignas(16) float y[3] = {0};
    visops_preprocess_desc desc = VISOPS_PREPROCESS_DESC_INIT;
    desc.n = desc.w = desc.size[0] = desc.size[1] = 1;
    desc.h = 2;
    desc.std[2] = 0.5;
    assert_ok(visops_preprocess_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "preprocess dtype=f32 n=1 h=2 w=1 size=1x1 std=1,1,0.5");
    const visops_tensor input = visops_frames(frame, VISOPS_U8, 1, 2, 1, 4);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 3, 1, 1);
    assert_ok(visops_preprocess_run(
        plan, &ARGS(preprocess, PREPROCESS, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 0.2F, 0.2F, 2);
}

static void mask_postprocess_names_its_statistics(void **state) {
    (void)state;
    _Alignas(16) float x[] = {-4, 4};
    _Alignas(16) uint8_t bits[1] = {0};
    int32_t numbers[VISOPS_MASK_STATS] = {0};
    visops_mask_postprocess_desc desc = VISOPS_MASK_POSTPROCESS_DESC_INIT;
    desc.n = desc.h = desc.size[0] = 1;
    desc.w = 2;
    desc.size[1] = 4;
    desc.out = VISOPS_MASK_BITS;
    assert_ok(visops_mask_postprocess_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = box(x, 1, 1, 2),
                        masks = visops_dense(bits, VISOPS_U8, 3, (const int64_t[]){1, 1, 1});
    const visops_tensor stats = visops_matrix(numbers, VISOPS_I32, 1, VISOPS_MASK_STATS);
    assert_ok(
        visops_mask_postprocess_run(plan, &ARGS(mask_postprocess, MASK_POSTPROCESS, .input = &input,
                                                .masks = &masks, .stats = &stats)));
    assert_int_equal(bits[0], 0x30);
    assert_int_equal(numbers[VISOPS_MASK_X1], 2);
    assert_int_equal(numbers[VISOPS_MASK_X2], 3);
}

#define TEST(name) cmocka_unit_test_teardown(name, release_plan)

int test_typed(void) {
    const struct CMUnitTest tests[] = {
        TEST(group_norm_packs_the_weights_that_it_is_given),
        TEST(layer_norm2d_runs_in_place),
        TEST(gelu_takes_its_count_from_the_input),
        TEST(resize_nearest2x_repeats_pixels),
        TEST(reverse_reads_its_lists_up_to_their_counts),
        TEST(arg_reduce_writes_the_index_type),
        TEST(rgb_encode_takes_any_pitch_that_keeps_rows_apart),
        TEST(rgb_decode_counts_whole_frames_and_minds_its_pitch),
        TEST(conv_transpose2x2_spreads_each_pixel),
        TEST(mask_upscale_takes_only_the_operands_that_are_switched_on),
        TEST(gru_carries_its_state_in_one_buffer),
        TEST(rnn_walks_back_from_the_last_real_step),
        TEST(nms_keeps_as_many_as_keep_holds),
        TEST(roi_align_backward_takes_the_forward_descriptor),
        TEST(roi_align_fpn_takes_just_its_levels),
        TEST(resize_bilinear_takes_its_size_from_the_descriptor),
        TEST(preprocess_has_a_canvas_of_its_size_unless_told),
        TEST(mask_postprocess_names_its_statistics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
