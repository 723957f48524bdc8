// arg_reduce: shapes that reach every variant; ties, NaN, infinities and signed zeros.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/arg_reduce/arg_reduce.h"

#include <math.h>

static const char *const modes[] = {"max", "min"};

// ---- Sweep

static const char *const indices[] = {"i64", "i32", "f32"};

static void check_shapes(const char *const *shapes, int count) {
    for (int i = 0; i < 2 * count; i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("arg_reduce %s mode=%s index=%s", shapes[i / 2],
                                          modes[i % 2], indices[i % 3])});
}

static void arg_reduce_along_rows(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "inner=1 outer=1000 reduced=1",   "inner=1 outer=3001 reduced=2",
        "inner=1 outer=2000 reduced=19",  "inner=1 outer=515 reduced=64",
        "inner=1 outer=101 reduced=167",  "inner=1 outer=70 reduced=1000 align=1",
        "inner=1 outer=33 reduced=1917",  "inner=1 outer=150 reduced=6625",
        "inner=1 outer=3 reduced=32768",  "inner=1 outer=5 reduced=70001 align=1",
        "inner=1 outer=1 reduced=262144", "inner=1 outer=1 reduced=3000017",
    };
    check_shapes(shapes, VO_COUNT(shapes));
}

static void arg_reduce_along_a_strided_axis(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "outer=3 reduced=1 inner=100",    "outer=500 reduced=5 inner=2",
        "outer=40 reduced=301 inner=3",   "outer=2 reduced=70001 inner=3",
        "outer=1 reduced=70000 inner=8",  "outer=7 reduced=150 inner=33",
        "outer=2 reduced=1000 inner=64",  "outer=2 reduced=19 inner=1917 align=1",
        "outer=1 reduced=7 inner=16867",  "outer=2 reduced=19 inner=2048",
        "outer=1 reduced=150 inner=4096", "outer=1 reduced=2 inner=300001",
        "outer=1 reduced=2051 inner=167",
    };
    check_shapes(shapes, VO_COUNT(shapes));
}

// ---- Corners

static void sentinels_are_no_answer(void **state) {
    (void)state;
    for (int mode = 0; mode < VO_COUNT(modes); mode++) {
        const double worst = mode == VISOPS_ARG_MAX ? -INFINITY : INFINITY;
        check_in_float_dtypes(&(kernel_case){
            .line = format("arg_reduce outer=1 reduced=2 inner=1 mode=%s", modes[mode]),
            VALUES(ARG_INPUT, worst, worst),
            VALUES(ARG_OUTPUT, 0)});
        check_in_float_dtypes(&(kernel_case){
            .line = format("arg_reduce outer=1 reduced=4 inner=1 mode=%s", modes[mode]),
            VALUES(ARG_INPUT, 2, NAN, 9, NAN),
            VALUES(ARG_OUTPUT, 1)});
        check_in_float_dtypes(&(kernel_case){
            .line = format("arg_reduce outer=1 reduced=4 inner=2 mode=%s", modes[mode]),
            VALUES(ARG_INPUT, worst, 2, worst, NAN, worst, 9, worst, NAN),
            VALUES(ARG_OUTPUT, 0, 1)});
    }
}

// A slice is `ground` everywhere but at two places. All are for mode=max, and are negated for min.
typedef struct scene {
    double ground, earlier, later;
} scene;

#define TINY 0x1p-133 // subnormal in bf16 and f32; f16 takes one of its own

static const scene scenes[] = {
    {-INFINITY, -INFINITY, -INFINITY},
    {-INFINITY, -65280, -65280},
    {INFINITY, NAN, -NAN},
    {INFINITY, -NAN, NAN},
    {1, INFINITY, NAN},
    {-1, -NAN, INFINITY},
    {-1, INFINITY, INFINITY},
    {NAN, 1, INFINITY},
    {-1, -0.0, 0.0},
    {-1, 0.0, -0.0},
    {-0.0, 0.0, 0.0},
    {-TINY, 0, TINY},
    {-3, -2, -2},
    {1, 1, 1.0078125},
};

// The first, the last, or anywhere.
static int64_t draw_place(vo_random *random, int64_t count) {
    const int kind = draw(random, 0, 3);
    return kind < 2 ? kind * (count - 1) : vo_random_below(random, count);
}

// Slices take the scenes in turn, from `first` on.
static void set_scenes(vo_fixture *fixture, const void *first) {
    const visops_arg_reduce_desc *d = arg_desc_of(&fixture->problem);
    vo_random random = {(uint64_t) * (const int *)first};
    for (int64_t slice = 0; slice < d->outer * d->inner; slice++) {
        const scene *s = &scenes[(*(const int *)first + slice) % VO_COUNT(scenes)];
        const int64_t a = draw_place(&random, d->reduced), b = draw_place(&random, d->reduced);
        const int64_t start = slice / d->inner * d->reduced * d->inner + slice % d->inner;
        for (int64_t k = 0; k < d->reduced; k++) {
            double x = k == vo_min(a, b) ? s->earlier : k == vo_max(a, b) ? s->later : s->ground;
            if (d->dtype == VISOPS_F16 && fabs(x) == TINY)
                x = copysign(0x1p-24, x);
            vo_store(d->dtype, fixture->host[ARG_INPUT].data, start + k * d->inner,
                     d->mode == VISOPS_ARG_MAX ? x : -x);
        }
    }
}

static void the_first_nan_or_the_first_of_equals_wins(void **state) {
    const char *shape = *state;
    const vo_line line = parse(format("arg_reduce dtype=f32 %s", shape));
    const int64_t slices = arg_desc_of(&line.problem)->outer * arg_desc_of(&line.problem)->inner;
    for (int mode = 0; mode < VO_COUNT(modes); mode++)
        for (int first = 0; first < VO_COUNT(scenes); first += (int)slices)
            check_in_float_dtypes(
                &(kernel_case){.line = format("arg_reduce mode=%s %s", modes[mode], shape),
                               .arrange = set_scenes,
                               .detail = &first,
                               .sparse = slices < VO_COUNT(scenes)});
}

// The extremes of rounded noise are rare enough to come late, and common enough to tie.
static void round_to_integers(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[ARG_INPUT];
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++)
        vo_store(x->dtype, x->data, i, rint(vo_load(x->dtype, x->data, i)));
}

static void the_lowest_index_wins_heavy_ties(void **state) {
    for (int mode = 0; mode < VO_COUNT(modes); mode++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("arg_reduce mode=%s %s", modes[mode], (const char *)*state),
            .arrange = round_to_integers,
            .sparse = true});
}

static void put_the_best_last(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[ARG_INPUT];
    vo_store(x->dtype, x->data, vo_tensor_elements(x) - 1, 100);
}

static void an_f32_index_is_exact_up_to_its_limit(void **state) {
    (void)state;
    check_kernels(
        &(kernel_case){.line = "arg_reduce dtype=bf16 outer=1 reduced=16777216 inner=1 index=f32",
                       VALUES(ARG_OUTPUT, 16777215),
                       .arrange = put_the_best_last,
                       .sparse = true});
}

static void there_may_be_no_slices(void **state) {
    (void)state;
    check_line("arg_reduce dtype=f32 outer=0 reduced=3 inner=3");
    check_line("arg_reduce dtype=f32 outer=3 reduced=3 inner=0");
}

// ---- Typed calls

static void arg_reduce_writes_the_index_type(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 9, 5, 2, 5, 0};
    _Alignas(16) int64_t y[2] = {0};
    visops_plan *plan;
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
    visops_plan_release(plan);
}

// ---- Record

static void draw_arg_reduce(vo_random *random, vo_text *line) {
    const int inner = put(line, "inner", draw(random, 0, 1) ? 1 : draw_width(random, 2000));
    const int outer = put(line, "outer", draw_size(random, 50));
    put(line, "reduced", draw_rest(random, 100000, outer * inner));
}

static const char *const tied_shapes[] = {
    "outer=500 reduced=2 inner=1",
    "outer=500 reduced=19 inner=1",
    "outer=140 reduced=256 inner=1",
    "outer=56 reduced=1917 inner=1",
    "outer=14 reduced=9001 inner=1",
    "outer=2 reduced=100003 inner=1",
    "outer=20 reduced=301 inner=3",
    "outer=2 reduced=9001 inner=7",
    "outer=2 reduced=19 inner=1024",
    "outer=2 reduced=150 inner=167",
    NULL,
};

const test_record arg_reduce_record = {
    .specimens =
        {
            "arg_reduce dtype=f32 outer=700 reduced=19 inner=1",
            "arg_reduce dtype=f16 outer=37 reduced=6625 inner=1 mode=min index=i32",
            "arg_reduce dtype=bf16 outer=2 reduced=200003 inner=1",
            "arg_reduce dtype=f16 outer=3 reduced=19 inner=4096 index=f32",
            "arg_reduce dtype=f32 outer=2 reduced=150 inner=167 mode=min",
            "arg_reduce dtype=f32 outer=2 reduced=20001 inner=3",
        },
    .draw_numbers = draw_arg_reduce,
    .random_lines = 80,
    .mutants = {{"arg_reduce outer=2 reduced=19 inner=65536", {{"input", 1}}}},
    .typed = {TEST(arg_reduce_writes_the_index_type)},
    .corners =
        {
            TEST(sentinels_are_no_answer),
            TEST(an_f32_index_is_exact_up_to_its_limit),
            TEST_ON(the_first_nan_or_the_first_of_equals_wins, tied_shapes),
            TEST_ON(the_lowest_index_wins_heavy_ties, tied_shapes),
            TEST(there_may_be_no_slices),
        },
    .sweep =
        {
            TEST(arg_reduce_along_rows),
            TEST(arg_reduce_along_a_strided_axis),
        },
    .extents = {{"arg_reduce dtype=%s outer=%d reduced=%d inner=%d", 3, .least = 1}},
    .large =
        {
            {"arg_reduce dtype=f16 reduced=19 inner=1 index=i32 outer" GROWS, 1001, 113000, 0},
            {"arg_reduce dtype=f16 reduced=6625 inner=1 outer" GROWS, 11, 29500, 0},
            {"arg_reduce dtype=f16 outer=1 reduced=19 index=i32 inner" GROWS, 1001, 113000, 0},
            {"arg_reduce dtype=bf16 outer=1 inner=1 reduced" GROWS, 1001, 2146000,
             ON_THE_CPU | DEFAULT_ONLY | BEST_IS_LAST},
        },
    .defaults =
        {
            {"arg_reduce dtype=f16 outer=100 reduced=1203 inner=1", "rows", "lanes:256"},
            {"arg_reduce dtype=f16 outer=2000 reduced=21 inner=1", "rows", "lanes:16"},
            {"arg_reduce dtype=bf16 outer=2 reduced=28316 inner=1", "cluster", "blocks:8"},
            {"arg_reduce dtype=f16 outer=1 reduced=55 inner=2206", "columns", "lanes:32"},
            {"arg_reduce dtype=f32 outer=1 reduced=21 inner=5491", "elements", "batch:24"},
            {"arg_reduce dtype=f32 outer=8 reduced=21 inner=263169", "elements", "streams:0"},
        },
};
