// rgb_encode and rgb_decode, to the bit: every factor and value, the round trip, and pitched
// frames.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/rgb/rgb.h"

#include <math.h>
#include <stdlib.h>

static const char *const encodings[] = {"unit", "symmetric"};

// ---- Sweep

// Encodings take turns; the corners have every value in both.
static void by_every_factor(void **state) {
    const char *op = *state;
    static const char *const shapes[] = {
        "factor=1 n=1 h=1 w=1",           "factor=1 n=3 h=16 w=224",  "factor=1 n=1 h=101 w=167",
        "factor=1 n=2 h=3 w=1917",        "factor=1 n=90 h=7 w=2",    "factor=2 n=2 h=8 w=640",
        "factor=2 n=3 h=34 w=10",         "factor=2 n=1 h=2 w=20002", "factor=3 n=2 h=6 w=1917",
        "factor=3 n=2 h=33 w=48 align=1", "factor=4 n=1 h=8 w=3840",  "factor=4 n=5 h=12 w=28",
        "factor=5 n=2 h=10 w=835",        "factor=5 n=7 h=5 w=5",     "factor=16 n=2 h=32 w=272",
        "factor=256 n=1 h=256 w=512",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("%s %s encoding=%s", op, shapes[i], encodings[i % 2])});
}

// ---- Corners

enum { GAP = 0xa5 };

static const char *const outs[] = {"f32", "u8"};

// In each, every byte meets every channel.
static const char *const byte_frames[] = {"n=1 h=1 w=768", "n=1 h=2 w=384 factor=2",
                                          "n=1 h=3 w=258 factor=3", "n=1 h=4 w=192 factor=4",
                                          "n=1 h=16 w=48 factor=16"};

static void put_every_byte(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *frame = &fixture->host[RGB_INPUT];
    for (int64_t i = 0; i < vo_tensor_elements(frame); i++)
        ((uint8_t *)frame->data)[i] = (uint8_t)i;
}

static void copy_views(vo_fixture *fixture, const void *views) {
    memcpy(fixture->host[RGB_INPUT].data, views, (size_t)vo_tensor_bytes(fixture->host));
}

static void write_every_byte(const vo_fixture *fixture, void *output) {
    for (int64_t i = 0; i < vo_tensor_elements(&fixture->host[RGB_OUTPUT]); i++)
        ((uint8_t *)output)[i] = (uint8_t)i;
}

// Every encoder gives the reference's views, and every decoder turns those back into the bytes.
static void check_round_trip(const char *keys) {
    const char *line = format("rgb_encode %s", keys);
    check_kernels(&(kernel_case){.line = line, .arrange = put_every_byte});
    const vo_problem problem = parse(line).problem;
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &problem, 0, &fixture));
    put_every_byte(&fixture, NULL);
    void *views = reference_bits(&fixture);
    check_kernels(&(kernel_case){.line = format("rgb_decode out=u8 %s", keys),
                                 .arrange = copy_views,
                                 .detail = views,
                                 .oracle = write_every_byte});
    free(views);
    vo_fixture_destroy(&fixture);
}

static void every_byte_makes_the_round_trip(void **state) {
    (void)state;
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++)
        for (int i = 0; i < 2 * VO_COUNT(byte_frames); i++)
            check_round_trip(format("dtype=%s encoding=%s %s", vo_dtypes[dtype].name,
                                    encodings[i % 2], byte_frames[i / 2]));
}

// Around each point where the result passes from one byte to the next, in either encoding.
static float near_a_tie(uint32_t index) {
    const float level = (float)(index % 256) + 0.5F;
    const float x = index / 256 % 2 ? level / 255 : level / 127.5F - 1;
    return x == 0 ? 0 : vo_bits_float(vo_float_bits(x) + index / 512 - 8);
}

// In f32 the patterns are upper halves, and values next to ties follow them.
static void put_every_pattern(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[RGB_INPUT];
    assert_true(vo_tensor_elements(x) >= 65536 + 8192);
    for (uint32_t i = 0; i < vo_tensor_elements(x); i++) {
        if (x->dtype == VISOPS_F32)
            ((float *)x->data)[i] = i < 65536 ? vo_bits_float(i << 16) : near_a_tie(i - 65536);
        else
            ((uint16_t *)x->data)[i] = (uint16_t)i;
    }
}

static void every_16_bit_pattern_decodes_exactly(void **state) {
    (void)state;
    static const char *const frames[] = {"h=48 w=512", "h=48 w=512 factor=2", "h=51 w=483 factor=3",
                                         "h=48 w=512 factor=16"};
    for (int i = 0; i < 4 * VO_COUNT(frames); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("rgb_decode n=1 %s encoding=%s out=%s", frames[i / 4],
                                          encodings[i % 2], outs[i / 2 % 2]),
                           .arrange = put_every_pattern,
                           .sparse = i >= 4});
}

static void decoding_clamps_as_its_encoding_says(void **state) {
    (void)state;
#define DECODE(keys, ...)                                                                          \
    check_in_float_dtypes(&(kernel_case){.line = "rgb_decode n=2 h=1 w=1 " keys,                   \
                                         VALUES(RGB_INPUT, NAN, -INFINITY, 2, -0.5, 0, 0.5),       \
                                         VALUES(RGB_OUTPUT, __VA_ARGS__)})
    DECODE("encoding=unit", NAN, -INFINITY, 510, -127.5, 0, 127.5);
    DECODE("encoding=unit out=u8", 0, 0, 255, 0, 0, 128);
    DECODE("encoding=symmetric", 0, 0, 255, 64, 128, 191);
    DECODE("encoding=symmetric out=u8", 0, 0, 255, 64, 128, 191);
}

// One operand between guard bands, on the device and as it must be after a run.
typedef struct buffer {
    char *memory, *wanted;
    int64_t bytes;
} buffer;

// Spreads dense values over the tensor's strides, and points the tensor at the device's memory.
static buffer lay_out(visops_tensor *tensor, const char *dense, bool pitched) {
    const int64_t size = vo_dtypes[tensor->dtype].size;
    buffer b = {.bytes = vo_tensor_span(tensor) + 2 * VO_GUARD_BYTES};
    b.wanted = memset(malloc((size_t)b.bytes), GAP, (size_t)b.bytes);
    const int64_t h = tensor->shape[1], rows = pitched ? tensor->shape[0] * h : 1;
    const int64_t row_bytes = vo_tensor_bytes(tensor) / rows;
    for (int64_t row = 0; row < rows; row++)
        memcpy(b.wanted + VO_GUARD_BYTES +
                   (row / h * tensor->strides[0] + row % h * tensor->strides[1]) * size,
               dense + row * row_bytes, (size_t)row_bytes);
    assert_ok(test_context->device.ops->allocate(b.bytes, (void **)&b.memory));
    tensor->data = b.memory + VO_GUARD_BYTES;
    return b;
}

static void check_pitched_run(const visops_plan *plan, vo_bound_args *bound, const buffer *input,
                              const buffer *output) {
    const vo_device_ops *ops = test_context->device.ops;
    char *got = malloc((size_t)output->bytes);
    bound->args.workspace_size = visops_plan_workspace_size(plan);
    assert_ok(ops->allocate((int64_t)bound->args.workspace_size, &bound->args.workspace));
    assert_ok(ops->copy(input->memory, input->wanted, input->bytes, NULL));
    assert_ok(ops->fill(output->memory, GAP, output->bytes));
    assert_ok(visops_run(plan, &bound->args));
    assert_ok(ops->copy(got, output->memory, output->bytes, NULL));
    ops->release(bound->args.workspace);
    const int64_t *pitches = bound->tensors[plan->problem.op == &vo_rgb_decode].strides;
    for (int64_t i = 0; i < output->bytes; i++)
        if (got[i] != output->wanted[i])
            fail_msg("%s\n%s\nwith pitches of %d and %d, byte %d of the output is wrong",
                     plan->problem_text, plan->sku.text, (int)pitches[1], (int)pitches[0],
                     (int)(i - VO_GUARD_BYTES));
    free(got);
}

static void check_pitches(const char *line) {
    // After each row and each image, in elements; -1 rounds a row up to 64.
    static const int gaps[][2] = {{1, 0}, {0, 7}, {16, 32}, {4, 4}, {-1, 0}, {1001, 3}};
    visops_plan **plans = plan_all(line);
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &plans[0]->problem, 1, &fixture));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    char *dense[] = {fixture.host[RGB_INPUT].data, reference_bits(&fixture)};
    const int framed = fixture.problem.op == &vo_rgb_decode;
    for (int i = 0; i < VO_COUNT(gaps); i++) {
        vo_bound_args bound;
        vo_fixture_bind(&fixture, 0, NULL, &bound);
        int64_t *pitches = bound.tensors[framed].strides;
        pitches[1] = gaps[i][0] < 0 ? vo_round_up(pitches[1], 64) : pitches[1] + gaps[i][0];
        pitches[0] = bound.tensors[framed].shape[1] * pitches[1] + gaps[i][1];
        buffer buffers[2];
        for (int k = 0; k < 2; k++)
            buffers[k] = lay_out(&bound.tensors[k], dense[k], k == framed);
        for (visops_plan **plan = plans; *plan; plan++)
            check_pitched_run(*plan, &bound, &buffers[RGB_INPUT], &buffers[RGB_OUTPUT]);
        for (int k = 0; k < 2; k++) {
            test_context->device.ops->release(buffers[k].memory);
            free(buffers[k].wanted);
        }
    }
    free(dense[RGB_OUTPUT]);
    vo_fixture_destroy(&fixture);
    release_all(plans);
}

static void pitched_frames_keep_their_gaps(void **state) {
    static const char *const frames[] = {
        "dtype=f32 n=3 h=5 w=1",
        "dtype=f16 n=2 h=9 w=224",
        "dtype=f32 n=2 h=3 w=1917 encoding=symmetric",
        "dtype=bf16 n=4 h=1 w=167",
        "dtype=f32 n=2 h=6 w=640 factor=2",
        "dtype=f16 n=3 h=6 w=501 factor=3",
        "dtype=bf16 n=1 h=8 w=256 factor=4 encoding=symmetric",
        "dtype=f32 n=2 h=16 w=48 factor=16",
    };
    for (int i = 0; i < VO_COUNT(frames); i++)
        check_pitches(format("%s %s", (const char *)*state, frames[i]));
}

// ---- Typed calls

static void rgb_encode_takes_any_pitch_that_keeps_rows_apart(void **state) {
    (void)state;
    _Alignas(16) uint8_t x[16] = {0, 51, 102, 9, 153, 204, 255, 255, 0, 0, 9, 0, 255, 0};
    _Alignas(16) float y[12] = {0};
    visops_plan *plan;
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
    visops_plan_release(plan);
}

static void rgb_decode_counts_whole_frames_and_minds_its_pitch(void **state) {
    (void)state;
    struct {
        _Alignas(16) uint8_t y[16];
        float x[12];
    } arena = {{0}, {0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 1}};
    visops_plan *plan;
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
    visops_plan_release(plan);
}

// ---- Records

static void draw_rgb(vo_random *random, vo_text *line) {
    const int factor = put(line, "factor", draw_size(random, 20));
    const int n = put(line, "n", draw_size(random, 4));
    const int h = put(line, "h", factor * draw_size(random, 12));
    put(line, "w", factor * draw_rest(random, 20000, n * h * factor));
}

const test_record rgb_encode_record = {
    .specimens =
        {
            "rgb_encode dtype=f32 n=3 h=6 w=21 factor=3",
            "rgb_encode dtype=f16 n=2 h=64 w=640 encoding=symmetric",
            "rgb_encode dtype=bf16 n=2 h=32 w=512 factor=4",
            "rgb_encode dtype=f32 n=2 h=32 w=256 factor=16",
        },
    .draw_numbers = draw_rgb,
    .random_lines = 40,
    .mutants = {{"rgb_encode n=1 h=1080 w=1920 factor=4", {{"input", 2}}}},
    .typed = {TEST(rgb_encode_takes_any_pitch_that_keeps_rows_apart)},
    .corners =
        {
            TEST(every_byte_makes_the_round_trip),
            TEST(pitched_frames_keep_their_gaps),
        },
    .sweep = {TEST(by_every_factor)},
    .extents = {{"rgb_encode dtype=%s n=%d h=%d w=%d", 3, .least = 0}},
    .large =
        {
            {"rgb_encode dtype=f16 h=5 w=224 n" GROWS, 3, 213100, 0},
            {"rgb_encode dtype=f16 n=1 w=3840 factor=2 h" GROWS, 6, 31100, 0},
        },
    .sm_75_defaults = {"rgb_encode dtype=f16 n=1 h=3000 w=1"},
};

static const char *const decoders[] = {"rgb_decode out=f32", "rgb_decode out=u8", NULL};

const test_record rgb_decode_record = {
    .specimens =
        {
            "rgb_decode dtype=f32 n=3 h=6 w=21 factor=3",
            "rgb_decode dtype=f16 n=2 h=64 w=640 out=u8 encoding=symmetric",
            "rgb_decode dtype=bf16 n=2 h=32 w=512 factor=2",
            "rgb_decode dtype=f32 n=2 h=32 w=256 factor=16 out=u8",
        },
    .draw_numbers = draw_rgb,
    .random_lines = 80,
    .mutants = {{"rgb_decode n=1 h=540 w=960 factor=2", {{"input", 3}}}},
    .typed = {TEST(rgb_decode_counts_whole_frames_and_minds_its_pitch)},
    .corners =
        {
            TEST(every_16_bit_pattern_decodes_exactly),
            TEST(decoding_clamps_as_its_encoding_says),
            TEST_ON(pitched_frames_keep_their_gaps, decoders),
        },
    .sweep = {TEST_ON(by_every_factor, decoders)},
    .extents =
        {
            {"rgb_decode dtype=%s n=%d h=%d w=%d", 3, .least = 0},
            {"rgb_decode dtype=%s out=u8 n=%d h=%d w=%d", 3, .least = 0},
        },
    .large =
        {
            {"rgb_decode dtype=f16 out=u8 h=6 w=1917 factor=3 n" GROWS, 1, 62300, 0},
            {"rgb_decode dtype=f16 n=1 w=3840 h" GROWS, 3, 62200, 0},
        },
    .sm_75_defaults =
        {
            "rgb_decode dtype=f32 n=16 h=62 w=31 factor=31",
            "rgb_decode dtype=f32 n=1 h=3000 w=3 factor=3",
        },
};
