// attention and window_attention: ragged tiles, masks, segments, windows and free strides.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/attention/attention.h"

#include <float.h>
#include <math.h>

// ---- Sweep

static void ragged_tokens_and_widths(void **state) {
    (void)state;
    static const int tokens[] = {1, 7, 65, 197}, widths[] = {1, 16, 56, 72, 130};
    for (int i = 0; i < VO_COUNT(tokens); i++)
        for (int k = 0; k < VO_COUNT(widths); k++)
            check_in_float_dtypes(&(kernel_case){
                .line = format("attention heads=2 queries=%d keys=%d width=%d bias=%d", tokens[i],
                               tokens[(i + k) % VO_COUNT(tokens)], widths[k], k % 2),
                .gaps = {1, 2, 3, 0, 1, 2},
                .sparse = true});
}

// Each is padded to another width on the tensor cores.
static void widths_of_whole_packs(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    static const int widths[] = {8, 24, 56, 72, 96, 120, 160, 200, 512};
    for (int i = 0; i < VO_COUNT(widths); i++) {
        check_in_float_dtypes(
            &(kernel_case){.line = format("attention batch=2 heads=3 queries=197 keys=%d width=%d",
                                          420 + i, widths[i]),
                           .gaps = {1, 2, 3, [ATTENTION_OUTPUT] = 2}});
        check_in_float_dtypes(&(kernel_case){
            .line = format("attention heads=5 queries=150 keys=%d width=%d", 7 + 9 * i, widths[i]),
            .gaps = {2, 1, 1, [ATTENTION_OUTPUT] = 3}});
    }
}

// The last splits are short or empty.
static void keys_in_every_count_of_splits(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_line("attention dtype=bf16 heads=5 queries=7 keys=6500 width=16");
    check_line("attention dtype=f16 heads=1 queries=3 keys=4000 width=80");
    check_line("attention dtype=bf16 heads=1 queries=2 keys=5500 width=128");
    check_line("attention dtype=f16 heads=1 queries=2 keys=3000 width=136");
    check_line("attention dtype=bf16 heads=1 queries=2 keys=2000 width=256");
    check_line("attention dtype=f16 heads=1 queries=2 keys=1000 width=512");
    check_line("attention dtype=f32 heads=1 queries=5 keys=1000 width=36");
}

static void blocks_take_many_tasks(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_line("attention dtype=bf16 batch=70 heads=6 queries=70 keys=140 width=64");
    check_line("attention dtype=bf16 heads=1 queries=9000 width=8 segments=700");
    check_line("attention dtype=bf16 heads=2 queries=700 width=72 segments=3");
    check_line("attention dtype=bf16 heads=1 queries=300 width=136 segments=3");
    check_line("attention dtype=f16 heads=16 queries=2000 width=80 segments=33");
    check_line("window_attention dtype=bf16 n=12 h=9 w=33 heads=4 width=64 relative=1");
}

static void windows_of_segment_anything(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_line("window_attention dtype=bf16 n=3 h=36 w=22 heads=9 width=64 window=14 edge=fill "
               "relative=1");
    check_line("window_attention dtype=f16 n=1 h=20 w=35 heads=2 width=80 window=13x16 relative=1");
    check_line("window_attention dtype=f16 n=2 h=20 w=17 heads=2 width=72 window=14 edge=fill");
    check_line("window_attention dtype=f32 n=1 h=9 w=7 heads=2 width=132 window=6 edge=fill");
    check_line("attention dtype=bf16 batch=3 queries=300 keys=197 heads=2 width=80");
}

static void whole_grids_with_a_relative_bias(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    static const int sizes[][3] = {{64, 64, 64}, {1, 1, 8}, {7, 50, 80}, {63, 3, 72}, {3, 70, 96}};
    for (int i = 0; i < VO_COUNT(sizes); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("window_attention n=1 h=%d w=%d heads=1 width=%d relative=1",
                           sizes[i][0], sizes[i][1], sizes[i][2]),
            .gaps = {1, 2, 3, [WINDOW_OUTPUT] = 1}});
}

static void windows_at_every_edge(void **state) {
    (void)state;
    static const char *const windows[] = {"0", "1", "4", "3x0", "5x7", "12x14", "40x2"};
    for (int i = 0; i < VO_COUNT(windows); i++)
        for (int options = 0; options < 4; options++)
            check_in_float_dtypes(&(kernel_case){
                .line = format("window_attention n=2 h=10 w=9 heads=%d width=%d window=%s edge=%s "
                               "relative=%d",
                               on_cuda() ? 3 : 1, on_cuda() ? 24 : 20, windows[i],
                               options % 2 ? "fill" : "cut", options / 2),
                .gaps = {1, 2, 3, [WINDOW_OUTPUT] = 1},
                .sparse = true});
}

// ---- Corners

static void scores_of_1e4_pick_one_value(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "attention queries=2 keys=3 heads=1 width=1",
                                         VALUES(ATTENTION_Q, 128, -128),
                                         VALUES(ATTENTION_K, 96, 64, -80),
                                         VALUES(ATTENTION_V, 3, 5, -7),
                                         VALUES(ATTENTION_OUTPUT, 3, -7)});
}

// Query i scores 2e4 on key i, and at most 1e4 on the others.
static void pair_queries_with_keys(vo_fixture *fixture, const void *detail) {
    (void)detail;
    for (const visops_tensor *t = &fixture->host[ATTENTION_Q]; t <= &fixture->host[ATTENTION_K];
         t++)
        for (int64_t i = 0; i < vo_tensor_elements(t); i++) {
            const int64_t token = i / 32, column = i % 32;
            vo_store(t->dtype, t->data, i,
                     column == token % 16 || column == 16 + token / 16 ? 100 : 0);
        }
}

static void copy_values(const vo_fixture *fixture, void *output) {
    memcpy(output, fixture->host[ATTENTION_V].data, output_bytes(fixture));
}

static void large_scores_give_the_bits_of_one_value(void **state) {
    (void)state;
    static const char *const dtypes[] = {"f16", "bf16"};
    for (int i = 0; i < 4; i++)
        check_kernels(
            &(kernel_case){.line = format("attention dtype=%s queries=%d heads=1 width=32 scale=1",
                                          dtypes[i % 2], i < 2 ? 250 : 40),
                           .arrange = pair_queries_with_keys,
                           .oracle = copy_values});
}

static void a_query_without_a_key_gives_zeros(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "attention queries=2 keys=2 heads=1 width=1 bias=1",
                       VALUES(ATTENTION_V, 3, 5),
                       VALUES(ATTENTION_BIAS, -INFINITY, -INFINITY, -INFINITY, 0),
                       VALUES(ATTENTION_OUTPUT, 0, 5)});
    check_in_float_dtypes(&(kernel_case){.line = "attention queries=2 keys=0 heads=1 width=1",
                                         VALUES(ATTENTION_OUTPUT, 0, 0)});
}

static void mask_the_first_keys(vo_fixture *fixture, const void *mask) {
    const visops_tensor *bias = &fixture->host[ATTENTION_BIAS];
    for (int64_t i = 0; i < vo_tensor_elements(bias); i++)
        vo_store(bias->dtype, bias->data, i, i % bias->shape[3] < 200 ? *(const double *)mask : 0);
}

static double four_digits(const vo_expected *expected, visops_dtype dtype) {
    (void)expected, (void)dtype;
    return 1e-4;
}

// Transformers masks by the least finite number.
static void whole_blocks_of_keys_may_be_masked(void **state) {
    (void)state;
    static const double masks[] = {-INFINITY, -FLT_MAX};
    for (int i = 0; i < VO_COUNT(masks); i++)
        check_kernels(
            &(kernel_case){.line = "attention dtype=f32 queries=19 keys=203 heads=2 width=8 bias=1",
                           .arrange = mask_the_first_keys,
                           .detail = &masks[i],
                           .allowance = four_digits});
}

static void mask_every_third_query(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *bias = &fixture->host[ATTENTION_BIAS];
    for (int64_t i = 0; i < vo_tensor_elements(bias); i++)
        if (i / bias->shape[3] % 3 == 0 || i % bias->shape[3] < 200)
            vo_store(bias->dtype, bias->data, i, -INFINITY);
}

static void whole_queries_and_splits_may_be_masked(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "attention queries=19 keys=270 heads=2 width=8 bias=1",
                       .arrange = mask_every_third_query});
}

static void share_bias_among_heads(vo_fixture *fixture, const void *detail) {
    (void)detail;
    visops_tensor *bias = &fixture->host[ATTENTION_BIAS];
    *bias = visops_dense(bias->data, bias->dtype,
                         SHAPE(bias->shape[0], 1, bias->shape[2], bias->shape[3]));
}

static void any_input_may_serve_the_whole_batch(void **state) {
    (void)state;
    static const int inputs[] = {ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_BIAS};
    for (int i = 0; i < VO_COUNT(inputs); i++)
        check_kernels(&(kernel_case){
            .line = "attention dtype=f16 batch=9 queries=5 keys=6 heads=2 width=8 bias=1",
            .live_line = "attention dtype=f16 batch=3 queries=5 keys=6 heads=2 width=8 bias=1",
            .arrange = i % 2 ? share_bias_among_heads : NULL,
            .shared = 1U << inputs[i],
            .sparse = true});
}

static void shared_inputs_reach_the_kernels_without_a_bias(void **state) {
    (void)state;
    for (int operand = ATTENTION_Q; operand <= ATTENTION_V; operand++)
        check_kernels(&(kernel_case){
            .line = "attention dtype=bf16 batch=9 queries=70 keys=100 heads=2 width=8",
            .live_line = "attention dtype=bf16 batch=3 queries=70 keys=100 heads=2 width=8",
            .shared = 1U << operand});
}

// With a q of zeros, each token gets the mean of its segment's values.
#define SEGMENTS(count)                                                                            \
    .line = "attention dtype=f32 queries=6 heads=1 width=1 segments=" #count,                      \
    VALUES(ATTENTION_Q, 0, 0, 0, 0, 0, 0), .tolerance = 1e-6
#define ONE_TO_SIX VALUES(ATTENTION_V, 1, 2, 3, 4, 5, 6)

static void starts_are_clamped(void **state) {
    (void)state;
    const kernel_case cases[] = {
        {SEGMENTS(2), ONE_TO_SIX, VALUES(ATTENTION_STARTS, 1, 3, 5),
         VALUES(ATTENTION_OUTPUT, 0, 2.5, 2.5, 4.5, 4.5, 0)},
        {SEGMENTS(3), ONE_TO_SIX, VALUES(ATTENTION_STARTS, INT32_MIN, 4, 2, INT32_MAX),
         VALUES(ATTENTION_OUTPUT, 2.5, 2.5, 2.5, 2.5, 5.5, 5.5)},
        {SEGMENTS(2), ONE_TO_SIX, VALUES(ATTENTION_STARTS, 9, 3, 0),
         VALUES(ATTENTION_OUTPUT, 0, 0, 0, 0, 0, 0)},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        check_kernels(&cases[i]);
}

static void nan_stays_within_its_segment(void **state) {
    (void)state;
    check_kernels(&(kernel_case){SEGMENTS(3), VALUES(ATTENTION_STARTS, 0, 2, 4, 6),
                                 VALUES(ATTENTION_K, NAN, 1),
                                 VALUES(ATTENTION_V, 1, 2, 3, 4, NAN, 6),
                                 VALUES(ATTENTION_OUTPUT, NAN, NAN, 3.5, 3.5, NAN, NAN)});
}

// More starts than a warp has lanes, of which some fall, and NaN in one token of the second
// segment.
static void spoil_segments(vo_fixture *fixture, const void *last) {
    int32_t *starts = fixture->host[ATTENTION_STARTS].data;
    for (int i = 0; i < 70; i++)
        starts[i] = i < 2 ? 9 + 150 * i : i % 7 ? 170 + 2 * i : -i;
    starts[70] = *(const int32_t *)last;
    for (const visops_tensor *t = &fixture->host[ATTENTION_K]; t <= &fixture->host[ATTENTION_V];
         t++)
        vo_store(t->dtype, t->data, 159 * t->shape[2] * t->shape[3], NAN);
}

static void tiles_keep_segments_apart(void **state) {
    (void)state;
    static const int32_t lasts[] = {INT32_MAX, 320};
    for (int i = 0; i < VO_COUNT(lasts); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = "attention queries=600 heads=2 width=16 segments=70",
                           .arrange = spoil_segments,
                           .detail = &lasts[i]});
}

static void segments_cross_tasks_and_panels(void **state) {
    (void)state;
    check_line("attention dtype=f32 queries=333 heads=2 width=8 segments=5 bias=1");
    check_sparsely("attention dtype=bf16 queries=100 heads=1 width=24 segments=170");
}

// With a q of zeros, each token gets the mean of its window's values.
static void the_last_windows_are_cut_or_filled(void **state) {
    (void)state;
    check_kernels(
        &(kernel_case){.line = "window_attention dtype=f32 n=1 h=1 w=3 heads=1 width=1 window=2",
                       VALUES(ATTENTION_Q, 0, 0, 0),
                       VALUES(ATTENTION_V, 1, 3, 8),
                       VALUES(WINDOW_OUTPUT, 2, 2, 8)});
    check_kernels(&(kernel_case){
        .line = "window_attention dtype=f32 n=1 h=1 w=3 heads=1 width=1 window=2 edge=fill",
        VALUES(ATTENTION_Q, 0, 0, 0),
        VALUES(ATTENTION_V, 1, 3, 8),
        VALUES(WINDOW_PAD_V, 4),
        VALUES(WINDOW_OUTPUT, 3, 3, 5)});
}

// ---- Extremes

static void far_from_1(void **state) {
    (void)state;
    const char *line = "attention dtype=f32 queries=20 keys=150 heads=1 width=16";
    assert_within(2e-6, line, CHANGES(TIMES("q", 1e-20), TIMES("k", 1e20), TIMES("v", 1e30)));
    assert_within(2e-6, line, CHANGES(TIMES("v", 1e-30)));
    assert_within(2e-6, line, CHANGES(PLUS("v", 1e4)));
    assert_within(2e-6, line, CHANGES(ONE("q", 35, NAN)));
    assert_within(2e-6, line, CHANGES(ONE("v", 35, INFINITY)));
    assert_within(4e-6, "attention dtype=f32 queries=20 keys=40 heads=1 width=200",
                  CHANGES(TIMES("v", 1e30)));
}

static void windows_far_from_1(void **state) {
    (void)state;
    const char *line =
        "window_attention dtype=f32 n=1 h=9 w=11 heads=2 width=16 window=7 relative=1";
    assert_within(2e-6, line, CHANGES(TIMES("v", 1e30)));
    assert_within(2e-6, line, CHANGES(TIMES("q", 1e-36), TIMES("k", 1e36), TIMES("rel_w", 1e36)));
}

// ---- Typed calls

static visops_plan *select_two_heads(void) {
    visops_plan *plan;
    visops_attention_desc desc = VISOPS_ATTENTION_DESC_INIT;
    desc.align = 1;
    desc.queries = desc.heads = 2;
    desc.width = 1;
    assert_ok(visops_attention_select(test_context, &desc, NULL, &plan));
    return plan;
}

static void attention_takes_a_fused_projection_and_any_order_of_axes(void **state) {
    (void)state;
    // [tokens, heads, q k v], into [heads, tokens].
    float fused[] = {100, 1, 10, 100, -1, 20, -100, -1, 30, -100, 1, 40}, out[4];
    visops_plan *plan = select_two_heads();
    visops_tensor qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = strided(visops_dense(fused + i, VISOPS_F32, SHAPE(1, 2, 2, 1)), SHAPE(0, 6, 3));
    const visops_tensor output =
        strided(visops_dense(out, VISOPS_F32, SHAPE(1, 2, 2, 1)), SHAPE(0, 1, 2));
    assert_ok(visops_attention_run(plan, &ARGS(attention, ATTENTION, .q = qkv, .k = qkv + 1,
                                               .v = qkv + 2, .output = &output)));
    ASSERT_FLOATS(out, 10, 30, 40, 20);
    visops_plan_release(plan);
}

static void attention_names_what_does_not_match(void **state) {
    (void)state;
    float in[8], out[8];
    visops_plan *plan = select_two_heads();
    const visops_tensor x = visops_dense(in, VISOPS_F32, SHAPE(1, 2, 2, 1)),
                        y = visops_dense(out, VISOPS_F32, SHAPE(1, 2, 2, 1));
    const struct {
        visops_tensor k, output;
        const char *words;
    } cases[] = {
        {visops_dense(in, VISOPS_F32, SHAPE(1, 2, 3, 1)), y,
         "k has shape [1, 2, 3, 1], expected [1, 2, 2, 1]"},
        {visops_dense(in, VISOPS_F32, SHAPE(1, 2, 2, 2)), y, "k has shape [1, 2, 2, 2]"},
        {visops_dense(in, VISOPS_F32, SHAPE(2, 2, 2, 1)), y,
         "k has 2 along axis 0, but the plan is for batch from 0 to 1"},
        {strided(x, SHAPE(4, -2)), y, "k has a stride of -2 along axis 1, which is negative"},
        {x, strided(y, SHAPE(4, 1, 1)), "output has strides that make it overlap"},
        {x, strided(y, SHAPE(4, 0, 1)), "output has strides that make it overlap"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(visops_attention_can_implement(plan, &ARGS(attention, ATTENTION, .q = &x,
                                                                  .k = &cases[i].k, .v = &x,
                                                                  .output = &cases[i].output)),
                       cases[i].words);
    visops_plan_release(plan);
    static const char *const lines[][2] = {
        {"batch=2 segments=3", "segments needs a batch of 1, not 2"},
        {"keys=5 segments=3", "as many keys as queries, not 5 and 4"},
        {"scale=1e39", "must be a normal number of f32"}};
    for (int i = 0; i < VO_COUNT(lines); i++)
        assert_invalid(
            visops_select(test_context,
                          format("attention dtype=f32 queries=4 heads=1 width=1 %s", lines[i][0]),
                          NULL, &plan),
            lines[i][1]);
}

static void keys_have_the_range_of_queries_but_a_size_of_their_own(void **state) {
    (void)state;
    float zeros[3] = {0}, values[] = {1, 2, 6}, out[1];
    visops_plan *plan;
    assert_ok(visops_select(
        test_context, "attention dtype=f32 align=1 queries=1..9 heads=1 width=1", NULL, &plan));
    const visops_tensor q = visops_dense(zeros, VISOPS_F32, SHAPE(1, 1, 1, 1)),
                        k = visops_dense(zeros, VISOPS_F32, SHAPE(1, 3, 1, 1)),
                        v = visops_dense(values, VISOPS_F32, SHAPE(1, 3, 1, 1)),
                        output = visops_dense(out, VISOPS_F32, SHAPE(1, 1, 1, 1));
    assert_ok(visops_attention_run(
        plan, &ARGS(attention, ATTENTION, .q = &q, .k = &k, .v = &v, .output = &output)));
    ASSERT_FLOATS(out, 3);
    visops_plan_release(plan);
}

static void window_attention_finds_its_tables_by_name(void **state) {
    (void)state;
    // Along x, a query prefers the key to its right, and then its own.
    float q[] = {1, 1}, k[] = {0, 0}, v[] = {3, 5}, down[] = {7}, across[] = {200, 100, 0}, out[2];
    visops_plan *plan;
    visops_window_attention_desc desc = VISOPS_WINDOW_ATTENTION_DESC_INIT;
    desc.align = 1;
    desc.n = desc.h = desc.heads = desc.width = desc.relative = 1;
    desc.w = 2;
    desc.scale = 1e-9;
    assert_ok(visops_window_attention_select(test_context, &desc, NULL, &plan));
    visops_tensor grids[4];
    for (int i = 0; i < 4; i++)
        grids[i] = visops_dense((float *[]){q, k, v, out}[i], VISOPS_F32, SHAPE(1, 1, 2, 1, 1));
    visops_window_attention_args args = ARGS(window_attention, WINDOW_ATTENTION, .q = grids,
                                             .k = grids + 1, .v = grids + 2, .output = grids + 3);
    visops_tensor tables[] = {visops_matrix(down, VISOPS_F32, 1, 1),
                              visops_matrix(across, VISOPS_F32, 2, 1)};
    visops_checkpoint checkpoint = VISOPS_CHECKPOINT_INIT;
    checkpoint.names = STRINGS("attn.rel_pos_h", "attn.rel_pos_w");
    checkpoint.tensors = tables;
    checkpoint.count = 2;
    assert_invalid(visops_window_attention_bind(plan, &checkpoint, "attn", &args),
                   "attn.rel_pos_w");
    tables[1].shape[0] = 3;
    assert_ok(visops_window_attention_bind(plan, &checkpoint, "attn", &args));
    assert_ok(visops_window_attention_run(plan, &args));
    ASSERT_FLOATS(out, 5, 5);
    visops_plan_release(plan);
}

// ---- Records

static void draw_heads(vo_random *random, vo_text *line) {
    put(line, "heads", draw_size(random, 3));
    put(line, "width", draw_width(random, 40));
    if (!draw(random, 0, 3))
        vo_append(line, " scale=0.3");
}

static void draw_attention(vo_random *random, vo_text *line) {
    draw_heads(random, line);
    put(line, "queries", draw_size(random, 120));
    if (!draw(random, 0, 3)) {
        put(line, "segments", draw_size(random, 9));
        return;
    }
    put(line, "batch", draw_size(random, 3));
    put(line, "keys", draw_size(random, 150));
}

static void draw_window_attention(vo_random *random, vo_text *line) {
    draw_heads(random, line);
    put(line, "n", draw_size(random, 2));
    put(line, "h", draw_size(random, 12));
    put(line, "w", draw_size(random, 12));
    const int rows = draw(random, 0, 9);
    put_pair(line, "window", (const int[]){rows, draw(random, 0, 9)});
}

// wgmma has 14 tiles for sequences, each with six counts of splits.
static int count_unreachable(const vo_variant *variant, int configurations) {
    return strcmp(variant->name, "wgmma") == 0 ? configurations - 14 * 6 : 0;
}

// They split no keys, and have two of wgmma's tiles.
static int count_unreachable_in_windows(const vo_variant *variant, int configurations) {
    if (strcmp(variant->name, "mma") == 0)
        return configurations - configurations / 6;
    return strcmp(variant->name, "wgmma") == 0 ? configurations - 2 : 0;
}

const test_record attention_record = {
    .specimens = {"attention dtype=f32 batch=2 queries=5 keys=7 heads=2 width=8 bias=1",
                  "attention dtype=bf16 batch=2 queries=110 keys=37 heads=3 width=12",
                  "attention dtype=f16 queries=20 keys=120 heads=2 width=8",
                  "attention dtype=f32 queries=5 keys=18 heads=1 width=136",
                  "attention dtype=bf16 queries=3 keys=517 heads=3 width=16"},
    .draw_numbers = draw_attention,
    .random_lines = 30,
    .mutants = {{"attention queries=197 heads=3 width=64 bias=1",
                 {{"k", 1}, {"k", 3}, {"v", 1}, {"bias", WHOLE}}}},
    .typed = {TEST(attention_takes_a_fused_projection_and_any_order_of_axes),
              TEST(attention_names_what_does_not_match),
              TEST(keys_have_the_range_of_queries_but_a_size_of_their_own)},
    .corners = {TEST(scores_of_1e4_pick_one_value), TEST(a_query_without_a_key_gives_zeros),
                TEST(whole_blocks_of_keys_may_be_masked), TEST(any_input_may_serve_the_whole_batch),
                TEST(starts_are_clamped), TEST(nan_stays_within_its_segment),
                TEST(segments_cross_tasks_and_panels), TEST(tiles_keep_segments_apart),
                TEST(large_scores_give_the_bits_of_one_value),
                TEST(whole_queries_and_splits_may_be_masked),
                TEST(shared_inputs_reach_the_kernels_without_a_bias)},
    .sweep = {TEST(ragged_tokens_and_widths), TEST(widths_of_whole_packs),
              TEST(keys_in_every_count_of_splits), TEST(blocks_take_many_tasks)},
    .count_unreachable = count_unreachable,
    .extremes = {TEST(far_from_1)},
    .extents = {{"attention dtype=%s batch=%d queries=%d keys=%d heads=%d width=3", 4,
                 .reach = LONG_ON_CUDA}},
    .large = {{"attention dtype=bf16 queries=3 keys=2 heads=3 width=40 batch" GROWS, 7, 852500, 0}},
    .cohorts = {"attention dtype=f32 queries=30 heads=2 width=13"},
    .defaults = {{"attention dtype=bf16 batch=128 queries=197 heads=12 width=64", "wgmma",
                  "queries:256,keys:64"},
                 {"attention dtype=bf16 batch=64 queries=7 keys=4096 heads=8 width=16", "mma",
                  "heads:4,stages:4"}},
    .other_gpus = {{"attention dtype=bf16 queries=300 heads=2 width=128", "mma"},
                   {"attention dtype=f32 queries=300 heads=2 width=128", "mma"},
                   {"attention dtype=f16 queries=300 heads=1 width=512", "wide"},
                   {"attention dtype=f16 queries=300 keys=128 heads=8 width=64", "stream"}},
};

const test_record window_attention_record = {
    .specimens =
        {"window_attention dtype=f32 n=2 h=3 w=5 heads=2 width=8 window=2x3 edge=fill relative=1",
         "window_attention dtype=f16 n=1 h=9 w=11 heads=2 width=12 window=8",
         "window_attention dtype=bf16 n=1 h=3 w=5 heads=1 width=8 relative=1",
         "window_attention dtype=f16 n=1 h=2 w=17 heads=1 width=8 relative=1",
         "window_attention dtype=bf16 n=1 h=2 w=3 heads=1 width=136 window=2"},
    .draw_numbers = draw_window_attention,
    .random_lines = 30,
    .mutants =
        {{"window_attention n=1 h=20 w=20 heads=2 width=64 window=14 edge=fill relative=1",
          {{"k", 4}, {"v", 2}, {"pad_k", WHOLE}, {"pad_v", WHOLE}, {"rel_h", 0}, {"rel_w", 1}}}},
    .typed = {TEST(window_attention_finds_its_tables_by_name)},
    .corners = {TEST(the_last_windows_are_cut_or_filled)},
    .sweep = {TEST(windows_at_every_edge), TEST(whole_grids_with_a_relative_bias),
              TEST(windows_of_segment_anything)},
    .count_unreachable = count_unreachable_in_windows,
    .extremes = {TEST(windows_far_from_1)},
    .large = {{"window_attention dtype=f16 h=3 w=2 heads=3 width=40 window=2 relative=1 n" GROWS, 7,
               426200, 0}},
    .extents =
        {{"window_attention dtype=%s n=%d h=%d w=%d heads=%d width=3 window=2 edge=fill relative=1",
          4, .reach = LONG_ON_CUDA}},
    .cohorts = {"window_attention dtype=f32 n=1 h=5 w=6 heads=2 width=13 window=4"},
    .other_gpus = {{"window_attention dtype=bf16 n=1 h=64 w=64 heads=1 width=128 relative=1",
                    "mma"},
                   {"window_attention dtype=f16 n=1 h=16 w=16 heads=4 width=16 window=4 relative=1",
                    "mma"}},
};
