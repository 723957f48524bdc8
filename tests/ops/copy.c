// copy: views of every kind, and values that a conversion could change.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/copy/copy.h"

#include <math.h>
#include <stdlib.h>

// ---- Corners

// The fixture gives an operand one pitch, so these tests lay out their own buffers.
typedef struct view {
    int64_t start, strides[VISOPS_MAX_RANK];
} view;

typedef struct view_case {
    int rank;
    int64_t shape[VISOPS_MAX_RANK];
    view input, output;
} view_case;

enum { MARGIN = 64 }; // bytes after a view, which must stay as they are

static visops_tensor tensor_of(const view_case *c, const view *v, visops_dtype dtype) {
    return strided(visops_dense(NULL, dtype, c->rank, c->shape), c->rank, v->strides);
}

static int64_t offset_of(const view_case *c, const view *v, int64_t element) {
    int64_t offset = v->start;
    for (int axis = c->rank - 1; axis >= 0; element /= c->shape[axis--])
        offset += element % c->shape[axis] * v->strides[axis];
    return offset;
}

// The values are small integers, which every type holds, and the gaps hold NaN.
static void check_views(const view_case *c, visops_dtype from, visops_dtype to, int scale) {
    const vo_device_ops *ops = test_context->device.ops;
    visops_tensor tensors[] = {tensor_of(c, &c->input, from), tensor_of(c, &c->output, to)};
    char *host[2], *placed[2];
    int64_t bytes[2];
    for (int i = 0; i < 2; i++) {
        const int64_t start = (i ? c->output : c->input).start * vo_dtypes[tensors[i].dtype].size;
        bytes[i] = start + vo_tensor_span(&tensors[i]) + (i ? MARGIN : 0);
        host[i] = memset(malloc((size_t)bytes[i]), 0xff, (size_t)bytes[i]);
        assert_ok(ops->allocate(bytes[i], (void **)&placed[i]));
        tensors[i].data = placed[i] + start;
    }
    for (int64_t i = 0, end = vo_tensor_elements(tensors); i < end; i++) {
        const int64_t source = offset_of(c, &c->input, i);
        const int value = (int)(vo_mix((uint64_t)source) % 255) + 1;
        vo_store(from, host[COPY_INPUT], source, value);
        vo_store(to, host[COPY_OUTPUT], offset_of(c, &c->output, i), scale * value);
    }
    assert_ok(ops->copy(placed[COPY_INPUT], host[COPY_INPUT], bytes[COPY_INPUT], NULL));

    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = (const visops_tensor *const[]){&tensors[COPY_INPUT], &tensors[COPY_OUTPUT]};
    args.tensor_count = 2;
    visops_plan *deduced;
    assert_ok(visops_select_for(test_context, format("copy scale=%d", scale), args.tensors, 2, NULL,
                                &deduced));
    visops_plan **plans = plan_all(visops_plan_choice(deduced)->problem);
    char *got = malloc((size_t)bytes[COPY_OUTPUT]);
    for (visops_plan **plan = plans; *plan; plan++) {
        assert_ok(ops->fill(placed[COPY_OUTPUT], 0xff, bytes[COPY_OUTPUT]));
        assert_ok(visops_run(*plan, &args));
        assert_ok(ops->copy(got, placed[COPY_OUTPUT], bytes[COPY_OUTPUT], NULL));
        if (memcmp(got, host[COPY_OUTPUT], (size_t)bytes[COPY_OUTPUT]) != 0)
            fail_msg("%s: %s", deduced->problem_text, (*plan)->sku.fields.configuration);
    }
    free(got);
    release_all(plans);
    visops_plan_release(deduced);
    for (int i = 0; i < 2; i++) {
        free(host[i]);
        ops->release(placed[i]);
    }
}

static void a_model_s_views_move_between_all_types(void **state) {
    (void)state;
    static const view_case cases[] = {
        // Patches of images of 30x45, 28x42 and 32x48, to rows with a pitch.
        {6,
         {2, 2, 3, 3, 14, 14},
         {0, {4050, 630, 14, 1350, 45, 1}},
         {0, {3552, 1776, 592, 196, 14, 1}}},
        {6,
         {2, 2, 3, 3, 14, 14},
         {0, {3528, 588, 14, 1176, 42, 1}},
         {0, {3552, 1776, 592, 196, 14, 1}}},
        {6,
         {2, 2, 3, 3, 16, 16},
         {0, {4608, 768, 16, 1536, 48, 1}},
         {0, {4608, 2304, 768, 256, 16, 1}}},
        // A class token into each sequence, and out again.
        {3, {5, 1, 768}, {0, {0, 768, 1}}, {0, {2304, 768, 1}}},
        {2, {5, 768}, {768, {2304, 1}}, {0, {768, 1}}},
        // Aligned rows that end within a pack, and one such row.
        {2, {9, 587}, {0, {600, 1}}, {8, {592, 1}}},
        {1, {40003}, {0, {1}}, {0, {1}}},
        // Transposes, of single elements and of heads.
        {3, {37, 41, 1}, {0, {1, 37, 1}}, {0, {41, 1, 1}}},
        {3, {7, 5, 24}, {0, {120, 24, 1}}, {0, {24, 168, 1}}},
        // Rows that are wider than the input's pitch.
        {2, {50, 20}, {2, {4, 1}}, {4, {20, 1}}},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        for (visops_dtype from = VISOPS_F32; from <= VISOPS_BF16; from++)
            for (visops_dtype to = VISOPS_F32; to <= VISOPS_BF16; to++)
                check_views(&cases[i], from, to, 1);
}

// The outer axes lie in any order, and some have gaps. `unit` divides the start and each gap.
static view draw_view(const view_case *c, vo_random *random, int unit, bool broadcasts) {
    int order[VISOPS_MAX_RANK] = {0};
    const bool is_permuted = !draw(random, 0, 2);
    for (int i = 0; i < c->rank - 1; i++) {
        const int other = is_permuted ? draw(random, 0, i) : i;
        order[i] = order[other];
        order[other] = i;
    }
    view v = {.start = (int64_t)unit * draw(random, 0, 3)};
    v.strides[c->rank - 1] = 1;
    int64_t span = c->shape[c->rank - 1];
    for (int i = c->rank - 2; i >= 0; i--) {
        if (broadcasts && !draw(random, 0, 5))
            continue;
        v.strides[order[i]] = draw(random, 0, 1) ? span : vo_round_up(span + 1, unit);
        span = v.strides[order[i]] * c->shape[order[i]];
    }
    return v;
}

static void random_views_of_every_rank_move(void **state) {
    (void)state;
    vo_random random = {1};
    for (int round = 0; round < 160; round++) {
        view_case c = {.rank = 1 + round % VISOPS_MAX_RANK};
        for (int axis = c.rank - 1, room = 70000; axis >= 0; room /= (int)c.shape[axis--])
            c.shape[axis] = axis == c.rank - 1 ? draw_width(&random, 100)
                                               : draw(&random, 1, (int)vo_min(room, 60 / c.rank));
        const int unit = 1 << draw(&random, 0, 3);
        c.input = draw_view(&c, &random, unit, true);
        c.output = draw_view(&c, &random, unit, false);
        const visops_dtype from = draw(&random, VISOPS_F32, VISOPS_BF16);
        const visops_dtype to = draw(&random, VISOPS_F32, VISOPS_BF16);
        check_views(&c, from, to, draw(&random, 0, 1) ? 1 : -2);
    }
}

// Every other element has all the bits of its exponent set, and every third is -0.
static void put_fragile_values(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[COPY_INPUT];
    const vo_dtype_info *type = &vo_dtypes[x->dtype];
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++) {
        const uint64_t bits = i % 3 ? vo_mix((uint64_t)i) | (i % 2 ? type->exponent_bits : 0)
                                    : UINT64_C(1) << (8 * type->size - 1);
        memcpy((char *)x->data + i * type->size, &bits, (size_t)type->size); // little-endian
    }
}

static void same_bits(const vo_fixture *fixture, void *output) {
    memcpy(output, fixture->host[COPY_INPUT].data, (size_t)vo_tensor_bytes(fixture->host));
}

static void a_plain_copy_keeps_every_bit(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){
        .line = "copy shape=3x1001", .arrange = put_fragile_values, .oracle = same_bits});
}

// The first is a NaN that rounding as an integer would carry into the sign.
static void put_roundings(vo_fixture *fixture, const void *detail) {
    (void)detail;
    static const uint32_t bits[] = {0x7fffffff, 0x7f800001, 0x3f808000, 0x3f818000, 0x3f808001};
    memcpy(fixture->host[COPY_INPUT].data, bits, sizeof bits);
}

static void narrowing_rounds_to_even_and_keeps_nan(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "copy dtype=bf16 from=f32 shape=64",
                                 .arrange = put_roundings,
                                 VALUES(COPY_OUTPUT, NAN, NAN, 1, 1 + 0x1p-6, 1 + 0x1p-7)});
    check_kernels(&(kernel_case){.line = "copy dtype=f16 from=f32 shape=4 scale=0.5 shift=-1",
                                 VALUES(COPY_INPUT, 1e5, 1e6, -INFINITY, 3),
                                 VALUES(COPY_OUTPUT, 49984, INFINITY, -INFINITY, 0.5)});
}

// ---- Typed calls

static void copy_takes_any_sizes_of_its_range(void **state) {
    (void)state;
    float x[] = {1, 2, 3}, y[] = {7, 7, 7, 7, 7, 7, 7, 7};
    visops_copy_desc most = VISOPS_COPY_DESC_INIT;
    most.rank = 2;
    most.shape[0] = most.shape[1] = 9;
    most.align = 1;
    most.scale = 1e39;
    most.shift = 1;
    visops_plan *plan;
    assert_invalid(visops_copy_select(test_context, &most, NULL, &plan),
                   "scale=1e+39: must be finite in f32");
    most.scale = 10;
    visops_copy_desc least = most;
    least.shape[1] = 2;
    assert_ok(visops_copy_select_range(test_context, &least, &most, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "copy dtype=f32 align=1 shape=9x2..9 scale=10 shift=1");
    const visops_tensor input = strided(visops_matrix(x, VISOPS_F32, 2, 3), SHAPE(0, 1));
    visops_tensor output = strided(visops_matrix(y, VISOPS_F32, 2, 3), SHAPE(2, 1));
    const visops_copy_args args = ARGS(copy, COPY, .input = &input, .output = &output);
    assert_invalid(visops_copy_can_implement(plan, &args), "overlap or interleave with itself");
    output.strides[0] = 4;
    assert_invalid(visops_copy_run(plan, &ARGS(copy, COPY, .input = &output, .output = &output)),
                   "overlaps input");
    assert_ok(visops_copy_run(plan, &args));
    ASSERT_FLOATS(y, 11, 21, 31, 7, 11, 21, 31, 7);
    visops_plan_release(plan);
}

static void the_input_alone_gives_copy_its_keys(void **state) {
    (void)state;
    const visops_tensor input = strided(visops_matrix(NULL, VISOPS_F16, 3, 16), SHAPE(20, 1));
    visops_plan *plan;
    assert_ok(visops_select_for(test_context, "copy dtype=f32",
                                (const visops_tensor *const[]){&input}, 1, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "copy dtype=f32 align=8 shape=3x16 from=f16");
    visops_plan_release(plan);
}

// ---- Record

static void draw_copy(vo_random *random, vo_text *line) {
    const int rank = draw(random, 1, VISOPS_MAX_RANK);
    int others = 1;
    vo_append(line, " shape=");
    for (int axis = 0; axis < rank - 1; axis++) {
        const int extent = draw_size(random, (int)vo_min(2000 / others, 40));
        vo_append(line, "%dx", extent);
        others *= extent;
    }
    vo_append(line, "%d", draw_rest(random, 20000, others));
    if (draw(random, 0, 1))
        vo_append(line, " scale=-0.3 shift=%d", draw(random, 0, 1));
}

const test_record copy_record = {
    .specimens = {"copy dtype=f32 shape=5x3x12 scale=0.3 shift=-2",
                  "copy dtype=bf16 shape=3x4x5x3x14x14 from=f32",
                  "copy dtype=f32 shape=301x264 from=f16", "copy dtype=f16 shape=4003"},
    .draw_numbers = draw_copy,
    .random_lines = 60,
    .mutants = {{"copy shape=257x768 from=f32 scale=0.3 shift=1", {{"input", 1}}}},
    .typed = {TEST(copy_takes_any_sizes_of_its_range), TEST(the_input_alone_gives_copy_its_keys)},
    .corners = {TEST(a_model_s_views_move_between_all_types), TEST(random_views_of_every_rank_move),
                TEST(a_plain_copy_keeps_every_bit), TEST(narrowing_rounds_to_even_and_keeps_nan)},
    .extents = {{"copy dtype=%s from=f32 shape=%dx%dx%d", .extents = 3}},
    .large = {{"copy dtype=bf16 from=f16 align=1 shape" GROWS "x1001", 7, 306800, 0}},
    .races = {"copy dtype=f16 from=f32 shape=9001x11"},
};
