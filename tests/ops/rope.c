// rope: its pairings, its norm, its parts and its tables.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "kernels/ops/rope/rope.h"

#include <math.h>

static const char *const pairings[] = {"halves", "quarters", "adjacent"};

// ---- Sweep

static void every_pairing_at_ragged_widths(void **state) {
    (void)state;
    for (int width = 4; width <= 140; width += 4)
        for (int i = 0; i < VO_COUNT(pairings); i++)
            check_in_float_dtypes(&(kernel_case){
                .line = format("rope rows=3 heads=2 width=%d pairing=%s norm=%d",
                               width + 2 * (i != 1 && width % 3), pairings[i], width / 4 % 2),
                .gaps = {1, [ROPE_OUTPUT] = 2}});
}

// Teams of one lane to a whole warp, some with fewer heads than they could take.
static void every_pairing_in_whole_packs(void **state) {
    (void)state;
    static const int widths[] = {8, 16, 48, 64, 72, 80, 96, 128, 256};
    for (int k = 0; k < VO_COUNT(widths); k++)
        for (int i = 0; i < 2 * VO_COUNT(pairings); i++)
            check_in_float_dtypes(&(kernel_case){
                .line =
                    format("rope rows=11 heads=%d width=%d pairing=%s norm=%d %s", 1 + (i + k) % 7,
                           widths[k], pairings[i / 2], i % 2, k % 2 ? "weight_dtype=f32" : ""),
                .absent = k % 3 ? 0 : 1U << ROPE_GAMMA,
                .gaps = {1, [ROPE_OUTPUT] = 2}});
}

// With one head in a part, an even number and an odd one.
static void parts_in_every_pairing(void **state) {
    (void)state;
    static const int widths[] = {12, 16, 64, 72, 256};
    for (int k = 0; k < VO_COUNT(widths); k++)
        for (int i = 0; i < 2 * VO_COUNT(pairings); i++)
            check_in_float_dtypes(&(kernel_case){
                .line =
                    format("rope rows=11 heads=%d width=%d parts=3 turned=%d pairing=%s norm=%d %s",
                           3 * (1 + (i + k) % 4), widths[k], 1 + (i / 2 + k) % 3, pairings[i / 2],
                           i % 2, k % 2 ? "weight_dtype=f32" : ""),
                .absent = (i + k) % 5 ? 0 : 1U << ROPE_GAMMA,
                .gaps = {1, [ROPE_OUTPUT] = 2}});
}

// ---- Corners

static void shorten_tables(vo_fixture *fixture, const void *detail) {
    (void)detail;
    fixture->host[ROPE_COS].shape[0] = 3;
    fixture->host[ROPE_SIN].shape[0] = 4;
}

static void tables_repeat_and_lie_at_any_address(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++)
        check_in_float_dtypes(
            &(kernel_case){.line = "rope rows=12 heads=3 width=32",
                           .arrange = shorten_tables,
                           .shifts = {[ROPE_COS] = -(i % 2), [ROPE_SIN] = -(i / 2)}});
}

// Only the second pair turns, by a quarter.
static void each_pairing_turns_its_own_elements(void **state) {
    (void)state;
    static const double turned[][8] = {
        {1, -6, 3, 4, 5, 2, 7, 8}, {1, -4, 3, 2, 5, 6, 7, 8}, {1, 2, -4, 3, 5, 6, 7, 8}};
    for (int i = 0; i < VO_COUNT(pairings); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("rope rows=1 heads=1 width=8 pairing=%s", pairings[i]),
                           VALUES(ROPE_INPUT, 1, 2, 3, 4, 5, 6, 7, 8),
                           VALUES(ROPE_COS, 1, 0, 1, 1),
                           VALUES(ROPE_SIN, 0, 1, 0, 0),
                           .values[ROPE_OUTPUT] = turned[i],
                           .counts[ROPE_OUTPUT] = 8});
}

static void each_turned_part_has_its_gamma(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "rope rows=1 heads=3 width=2 parts=3 turned=2 norm=1 eps=0",
                       VALUES(ROPE_INPUT, 4, 4, 2, 2, 8, -8),
                       VALUES(ROPE_COS, 0),
                       VALUES(ROPE_SIN, 1),
                       VALUES(ROPE_GAMMA, 2, 3, 4, 5),
                       VALUES(ROPE_OUTPUT, -3, 2, -5, 4, 1, -1),
                       .tolerance = 1e-6});
}

// ---- Extremes

static void the_norm_holds_at_any_magnitude(void **state) {
    (void)state;
    const char *line = "rope dtype=f32 rows=5 heads=2 width=72 norm=1 eps=0";
    assert_within(3e-7, line, CHANGES(TIMES("input", 1e30)));
    assert_within(3e-7, line, CHANGES(TIMES("input", 1e-30)));
    assert_within(3e-7, line, CHANGES(ONE("input", 80, INFINITY)));
    assert_within(3e-7, line, CHANGES(ONE("input", 230, 1e30)));
}

static void the_last_parts_never_meet_the_tables(void **state) {
    (void)state;
    for (int norm = 0; norm < 2; norm++) {
        const char *line =
            format("rope dtype=f32 rows=5 heads=6 width=64 parts=3 turned=2 norm=%d", norm);
        assert_within(3e-7, line, CHANGES(ALL("cos", NAN), ALL("sin", NAN)));
        assert_within(3e-7, line, CHANGES(ONE("input", 5 * 64 + 3, INFINITY)));
    }
}

// ---- Typed calls

static void rope_turns_a_slice_of_a_batch_in_place(void **state) {
    (void)state;
    // [batch, tokens, q k, width], and tables for the tokens.
    float fused[] = {1, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0, 0, 7, 8, 0, 0}, c[] = {1, 0}, s[] = {0, 1};
    visops_plan *plan;
    visops_rope_desc desc = VISOPS_ROPE_DESC_INIT;
    desc.heads = desc.align = 1;
    desc.rows = 4;
    desc.width = 2;
    desc.pairing = VISOPS_PAIR_QUARTERS;
    assert_invalid(visops_rope_select(test_context, &desc, NULL, &plan),
                   "width=2: must be a multiple of 4 with pairing=quarters");
    desc.pairing = VISOPS_PAIR_HALVES;
    assert_ok(visops_rope_select(test_context, &desc, NULL, &plan));
    visops_tensor q = visops_dense(fused, VISOPS_F32, 4, (const int64_t[]){2, 2, 2, 2});
    q.shape[2] = 1;
    const visops_tensor cos = visops_matrix(c, VISOPS_F32, 2, 1),
                        sin = visops_matrix(s, VISOPS_F32, 2, 1),
                        wide = visops_matrix(s, VISOPS_F32, 1, 2);
    assert_invalid(visops_rope_run(plan, &ARGS(rope, ROPE, .input = &q, .cos = &cos, .sin = &wide,
                                               .output = &q)),
                   "sin has shape [1, 2], expected [1, 1]");
    assert_ok(visops_rope_run(
        plan, &ARGS(rope, ROPE, .input = &q, .cos = &cos, .sin = &sin, .output = &q)));
    ASSERT_FLOATS(fused, 1, 2, 0, 0, -4, 3, 0, 0, 5, 6, 0, 0, -8, 7, 0, 0);
    visops_plan_release(plan);
}

static void parts_must_fit_the_heads(void **state) {
    (void)state;
    visops_plan *plan;
    visops_rope_desc desc = VISOPS_ROPE_DESC_INIT;
    desc.rows = desc.heads = desc.width = 4;
    desc.parts = 3;
    assert_invalid(visops_rope_select(test_context, &desc, NULL, &plan),
                   "parts=3: must divide heads=4");
    desc.parts = 2;
    desc.turned = 3;
    assert_invalid(visops_rope_select(test_context, &desc, NULL, &plan),
                   "turned=3: must be at most parts=2");
}

// ---- Record

static void draw_rope(vo_random *random, vo_text *line) {
    put(line, "rows", draw_size(random, 200));
    const int parts = put(line, "parts", draw(random, 0, 1) ? 1 : draw(random, 2, 4));
    put(line, "turned", draw(random, 1, parts));
    put(line, "heads", parts * draw_size(random, 5));
    put(line, "width", 4 * draw_size(random, 40));
    draw_eps(random, line);
}

const test_record rope_record = {
    .specimens =
        {"rope dtype=f32 rows=5 heads=2 width=8 norm=1",
         "rope dtype=bf16 rows=301 heads=3 width=80 pairing=quarters norm=1 weight_dtype=f32",
         "rope dtype=f16 rows=9 heads=5 width=80 norm=1", "rope dtype=bf16 rows=9 heads=5 width=64",
         "rope dtype=bf16 rows=5 heads=9 width=64 parts=3 turned=2 pairing=quarters norm=1",
         "rope dtype=f16 rows=5 heads=4 width=32 parts=2 turned=1"},
    .draw_numbers = draw_rope,
    .random_lines = 30,
    .mutants = {{"rope rows=257 heads=12 width=64 norm=1",
                 {{"input", 2}, {"sin", 1}, {"gamma", 0}}},
                {"rope rows=257 heads=36 width=64 parts=3 turned=2 norm=1",
                 {{"input", 1}, {"sin", 1}, {"gamma", 0}}}},
    .typed = {TEST(rope_turns_a_slice_of_a_batch_in_place), TEST(parts_must_fit_the_heads)},
    .corners = {TEST(each_pairing_turns_its_own_elements),
                TEST(tables_repeat_and_lie_at_any_address), TEST(each_turned_part_has_its_gamma)},
    .sweep = {TEST(every_pairing_at_ragged_widths), TEST(every_pairing_in_whole_packs),
              TEST(parts_in_every_pairing)},
    .extremes = {TEST(the_norm_holds_at_any_magnitude), TEST(the_last_parts_never_meet_the_tables)},
    .extents = {{"rope dtype=%s rows=%d heads=%d width=6 norm=1", .extents = 2}},
    .large = {{"rope dtype=bf16 heads=25 width=40 rows" GROWS, 7, 306800, 0}},
    .cohorts = {"rope dtype=f32 rows=30 heads=2 width=14 norm=1"},
    .races = {"rope dtype=f16 rows=9001 heads=1 width=10"},
};
