// Ties, NaN, infinities and signed zeros in every arg_reduce kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/arg_reduce/arg_reduce.h"

#include <math.h>

static const char *const modes[] = {"max", "min"};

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

int test_arg_reduce(void) {
    static const char *const shapes[] = {
        "outer=500 reduced=2 inner=1",   "outer=500 reduced=19 inner=1",
        "outer=140 reduced=256 inner=1", "outer=56 reduced=1917 inner=1",
        "outer=14 reduced=9001 inner=1", "outer=2 reduced=100003 inner=1",
        "outer=20 reduced=301 inner=3",  "outer=2 reduced=9001 inner=7",
        "outer=2 reduced=19 inner=1024", "outer=2 reduced=150 inner=167",
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(sentinels_are_no_answer),
        cmocka_unit_test(an_f32_index_is_exact_up_to_its_limit),
    };
    const struct CMUnitTest each[] = {
        cmocka_unit_test(the_first_nan_or_the_first_of_equals_wins),
        cmocka_unit_test(the_lowest_index_wins_heavy_ties),
    };
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (int i = 0; i < VO_COUNT(shapes); i++)
        failures += run_tests_on(each, VO_COUNT(each), shapes[i], shapes[i]);
    return failures;
}
