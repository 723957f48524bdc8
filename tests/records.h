// All that the tests know of one operator. A file in tests/ops/ defines NAME_record for each NAME
// in kernels/ops/list.h, and the shared suites go through them.
#pragma once

#include "tests/cases.h"

#include "kernels/ops/list.h"

#include <inttypes.h>

// A test runs once for each subject, or else once for the operator's name. That text is its state.
typedef struct record_test {
    const char *name;
    void (*run)(void **state);
    const char *const *subjects; // NULL ends the list
} record_test;

// What a wrong kernel leaves out: the last index of an axis, or the whole operand.
typedef struct omission {
    const char *operand;
    int axis;
} omission;
enum { WHOLE = -1 };

typedef struct mutant_case {
    const char *line; // at a real size; without a dtype, it runs in f16 and bf16
    omission omissions[7];
} mutant_case;

typedef struct extent_case {
    const char *pattern; // takes the dtype, then the extents
    int extents;
    int least;      // of every extent
    bool resamples; // its taps may take as much workspace as the input has bytes
    enum { ANY_EXTENT, LONG_ON_CUDA, LEAST_ONLY } reach; // the last two for costly operators
} extent_case;

enum {
    ON_THE_CPU = 1,   // which takes seconds, and so runs the others only if VISOPS_TESTS_ALL is set
    DEFAULT_ONLY = 2, // other variants may leave one thread with all the work
    BEST_IS_LAST = 4  // for arg_reduce, whose last index is then its axis's last
};

// A small problem, repeated along one axis to more than 2^31 elements.
typedef struct large_case {
    const char *pattern; // has GROWS after that axis's key
    int64_t small, repeats;
    int flags;
} large_case;
#define GROWS "=%" PRId64

typedef struct default_case {
    const char *line, *variant;
    const char *knobs; // a part of the configuration's text
} default_case;

typedef struct variant_case {
    const char *line, *variants;
} variant_case;

enum { MAX_CASES = 48 }; // with the empty one that ends each list

// Each comment names the suites that read the member.
typedef struct test_record {
    // Most suites: lines that reach every variant. The first is small, and one gives the CPU
    // several tasks.
    const char *specimens[MAX_CASES];
    // random, variants, launches: appends the keys that are numbers; the field table gives the rest
    void (*draw_numbers)(vo_random *random, vo_text *line);
    int random_lines;               // variants
    mutant_case mutants[MAX_CASES]; // mutants: its biases, and the axes of its sums
    record_test typed[MAX_CASES];   // typed: calls of visops_NAME_*; see typed.h
    record_test corners[MAX_CASES]; // the suite that has the operator's name

    // The rest is optional.
    // variants: cases that, with the specimens and random lines, reach every configuration
    record_test sweep[MAX_CASES];
    // variants: how many of the variant's configurations no problem takes
    int (*count_unreachable)(const vo_variant *variant, int configurations);
    bool in_all_configurations;      // variants: the random lines run them all, on CUDA too
    record_test extremes[MAX_CASES]; // extremes; see extremes.h
    extent_case extents[MAX_CASES];  // extents
    large_case large[MAX_CASES];     // large
    const char *cohorts[MAX_CASES];  // references: for its `cohort`, with 700 outputs or more
    const char *races[MAX_CASES];    // races: rows that end within a vector, next to another task's

    // For CUDA.
    default_case defaults[MAX_CASES];      // defaults: another likely kernel measured much slower
    const char *sm_75_defaults[MAX_CASES]; // extents: not `direct`, with 64 KiB of shared memory
    variant_case other_gpus[MAX_CASES];    // other_gpus: a variant that takes the line on each GPU
    variant_case green[MAX_CASES];         // places: for green contexts; its cooperative variants
    const char *tma_stores[MAX_CASES];     // launches: variants whose stores initcheck cannot see
} test_record;

#define STRINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
// clang-format off
#define TEST_ON(function, subjects) {#function, function, subjects}
// clang-format on
#define TEST(function) TEST_ON(function, NULL)

#define DECLARE_RECORD(name, weights) extern const test_record name##_record;
VO_FOR_EACH_OPERATOR(DECLARE_RECORD)
#undef DECLARE_RECORD

// These end the process, and say why, if the record lacks a required member.
const test_record *record_of(const vo_operator *op);
const test_record *record_named(const char *name);

// Runs one of a record's lists, and gives the failures.
int run_record_tests(const record_test *tests, const vo_operator *op);

static const char *const layouts[] = {"nchw", "nhwc"};
// As check_in_float_dtypes, for each of the shapes, which NULL ends, in each of those.
void check_in_both_layouts(const char *op, const char *const *shapes, kernel_case c);
