// combine and gather: rows that repeat, and indices that cannot be trusted.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "kernels/ops/combine/combine.h"

#include <math.h>

// ---- Corners

static void rows_move_at_every_alignment(void **state) {
    const char *line = strcmp(*state, "gather") ? "combine" : "gather table=5 add=after";
    static const int widths[] = {33, 34, 36, 40};
    for (int i = 0; i < VO_COUNT(widths); i++)
        for (int align = 4; align <= 16; align *= 2)
            check_in_float_dtypes(
                &(kernel_case){.line = format("%s rows=40 c=%d align=%d pitched=%d", line,
                                              widths[i], align, i == 2)});
}

static void keep_three_rows(vo_fixture *fixture, const void *name) {
    fixture->host[operand_named(fixture, name)].shape[0] = 3;
}

static void an_operand_with_fewer_rows_repeats(void **state) {
    const bool gathers = !strcmp(*state, "gather");
    for (int pitched = 0; pitched < 2; pitched++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("%s rows=12 c=%d pitched=%d",
                           gathers ? "gather table=5 add=after" : "combine", 24 + pitched, pitched),
            .arrange = keep_three_rows,
            .detail = gathers ? "addend" : "other"});
}

static void only_the_input_is_activated(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "combine rows=1 c=4 act=relu op=multiply",
                                         VALUES(COMBINE_INPUT, 2, -2, -INFINITY, NAN),
                                         VALUES(COMBINE_OTHER, -3, 5, 7, 0),
                                         VALUES(COMBINE_OUTPUT, -6, 0, 0, NAN)});
}

static void the_sigmoid_and_quick_gelu_have_their_values(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "combine dtype=f32 rows=1 c=7 act=sigmoid",
                                 VALUES(COMBINE_INPUT, 0, 1e-30, 1, -2, INFINITY, -INFINITY, NAN),
                                 VALUES(COMBINE_OTHER, 0, 0, 0, 0, 0, 0, 0),
                                 VALUES(COMBINE_OUTPUT, 0.5, 0.5, 0.7310586, 0.1192029, 1, 0, NAN),
                                 .tolerance = 1e-6});
    check_kernels(
        &(kernel_case){.line = "combine dtype=f32 rows=1 c=6 act=quick_gelu",
                       VALUES(COMBINE_INPUT, 0, 1, -2, INFINITY, -INFINITY, NAN),
                       VALUES(COMBINE_OTHER, 0, 0, 0, 0, 0, 0),
                       VALUES(COMBINE_OUTPUT, 0, 0.8457958, -0.06434138, INFINITY, 0, NAN),
                       .tolerance = 1e-6});
}

static void an_index_outside_the_table_gives_zeros(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "gather rows=5 table=2 c=1",
                                         VALUES(GATHER_TABLE, NAN, 7),
                                         VALUES(GATHER_INDEX, -1, 2, INT32_MAX, INT32_MIN, 1),
                                         VALUES(GATHER_OUTPUT, 0, 0, 0, 0, 7)});
    check_kernels(&(kernel_case){.line = "gather dtype=f32 rows=2 table=0 c=1 add=after",
                                 VALUES(GATHER_ADDEND, 3, 4),
                                 VALUES(GATHER_OUTPUT, 3, 4)});
}

// ---- Typed calls

static void combine_adds_positions_to_each_sequence(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 3, 4, 5, 6}, y[] = {10, 20, 30, 40};
    visops_plan *plan;
    visops_combine_desc desc = VISOPS_COMBINE_DESC_INIT;
    desc.rows = 6;
    desc.c = 1;
    assert_ok(visops_combine_select(test_context, &desc, NULL, &plan));
    const visops_tensor tokens = f32_box(x, 2, 3, 1);
    const struct {
        visops_tensor other;
        const char *words;
    } cases[] = {
        {f32_box(y, 1, 4, 1), "other has 4 rows, expected a divisor of 6"},
        {f32_box(y, 1, 0, 1), "other has 0 rows"},
        {f32_box(y, 2, 1, 1), "other has shape [2, 1, 1], which does not repeat to fill [2, 3, 1]"},
        {visops_matrix(y, VISOPS_F32, 2, 1), "other has shape [2, 1], which does not repeat"},
        {f32_box(x, 1, 3, 1), "overlaps other"}};
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(visops_combine_run(plan, &ARGS(combine, COMBINE, .input = &tokens,
                                                      .other = &cases[i].other, .output = &tokens)),
                       cases[i].words);
    const visops_tensor spaced = strided(visops_matrix(x, VISOPS_F32, 3, 1), SHAPE(2, 1)),
                        shift = f32_vector(y, 1);
    assert_invalid(visops_combine_run(plan, &ARGS(combine, COMBINE, .input = &spaced,
                                                  .other = &shift, .output = &spaced)),
                   "pitched=1 takes them");
    const visops_tensor positions = f32_box(y, 1, 3, 1);
    assert_ok(visops_combine_run(
        plan, &ARGS(combine, COMBINE, .input = &tokens, .other = &positions, .output = &tokens)));
    ASSERT_FLOATS(x, 11, 22, 33, 14, 25, 36);
    visops_plan_release(plan);
}

static void gather_takes_indices_of_64_bits(void **state) {
    (void)state;
    _Alignas(16) float rows[] = {1, 2, 3, 4}, out[6];
    int64_t indices[] = {1, (INT64_C(1) << 32) + 1, 0};
    visops_plan *plan;
    visops_gather_desc desc = VISOPS_GATHER_DESC_INIT;
    desc.rows = 8;
    desc.table = desc.c = 2;
    assert_ok(visops_gather_select(test_context, &desc, NULL, &plan));
    const visops_tensor table = visops_matrix(rows, VISOPS_F32, 2, 2),
                        index = visops_matrix(indices, VISOPS_I64, 1, 3),
                        output = f32_box(out, 1, 3, 2);
    assert_ok(visops_gather_run(
        plan, &ARGS(gather, GATHER, .table = &table, .index = &index, .output = &output)));
    ASSERT_FLOATS(out, 3, 4, 0, 0, 1, 2);
    visops_plan_release(plan);
}

// ---- Records

static void draw_combine(vo_random *random, vo_text *line) {
    put(line, "c", draw_rest(random, 20000, put(line, "rows", draw_size(random, 300))));
}

static void draw_gather(vo_random *random, vo_text *line) {
    draw_combine(random, line);
    put(line, "table", draw_size(random, 20));
}

const test_record combine_record = {
    .specimens = {"combine dtype=f32 rows=5 c=12",
                  "combine dtype=bf16 rows=301 c=264 op=multiply act=silu pitched=1"},
    .draw_numbers = draw_combine,
    .random_lines = 40,
    .mutants = {{"combine rows=257 c=768 act=gelu", {{"input", 1}, {"other", 0}}}},
    .typed = {TEST(combine_adds_positions_to_each_sequence)},
    .corners = {TEST(rows_move_at_every_alignment), TEST(an_operand_with_fewer_rows_repeats),
                TEST(only_the_input_is_activated),
                TEST(the_sigmoid_and_quick_gelu_have_their_values)},
    .extents = {{"combine dtype=%s rows=%d c=%d", .extents = 2},
                {"combine dtype=%s rows=%d c=%d pitched=1", .extents = 2}},
    .large = {{"combine dtype=bf16 c=1000 rows" GROWS, 7, 306800, 0}},
    .races = {"combine dtype=f16 rows=9001 c=11 pitched=1"},
};

const test_record gather_record = {
    .specimens = {"gather dtype=f32 rows=5 table=7 c=12 add=after",
                  "gather dtype=f16 rows=301 table=40 c=264 pitched=1"},
    .draw_numbers = draw_gather,
    .random_lines = 30,
    .mutants = {{"gather rows=257 table=50 c=768 add=after", {{"table", 1}, {"addend", WHOLE}}}},
    .typed = {TEST(gather_takes_indices_of_64_bits)},
    .corners = {TEST(rows_move_at_every_alignment), TEST(an_operand_with_fewer_rows_repeats),
                TEST(an_index_outside_the_table_gives_zeros)},
    .extents = {{"gather dtype=%s rows=%d table=%d c=%d", .extents = 3}},
    .large = {{"gather dtype=f16 table=5 c=1000 rows" GROWS, 7, 306800, 0}},
};
