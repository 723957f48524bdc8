#include "tests/records.h"

#include <stdio.h>
#include <stdlib.h>

#define ADDRESS(name, weights) &name##_record,

// In the order of vo_operators.
static const test_record *const records[] = {VO_FOR_EACH_OPERATOR(ADDRESS)};

// Not by an assertion, as suites also read records to make up their lists of tests.
static _Noreturn void lacks(const char *name, const char *what) {
    fprintf(stderr, "the test record of %s lacks %s; see tests/records.h\n", name, what);
    exit(EXIT_FAILURE);
}

// Every kind of case starts with a text, and an empty case has none.
#define HAS_CASE(list, index) (*(const char *const *)&record->list[index] != NULL)
#define REQUIRE(holds, what) ((holds) ? (void)0 : lacks(name, what))
#define OPTIONAL_LIST(list) REQUIRE(!HAS_CASE(list, MAX_CASES - 1), "room for more " #list)
#define REQUIRED_LIST(list) (REQUIRE(HAS_CASE(list, 0), #list), OPTIONAL_LIST(list))

static const test_record *checked(const test_record *record, const char *name) {
    REQUIRE(record->draw_numbers, "draw_numbers");
    REQUIRE(record->random_lines, "random_lines");
    REQUIRED_LIST(specimens);
    REQUIRED_LIST(mutants);
    REQUIRED_LIST(typed);
    REQUIRED_LIST(corners);
    OPTIONAL_LIST(sweep);
    OPTIONAL_LIST(extremes);
    OPTIONAL_LIST(extents);
    OPTIONAL_LIST(large);
    OPTIONAL_LIST(cohorts);
    OPTIONAL_LIST(races);
    OPTIONAL_LIST(defaults);
    OPTIONAL_LIST(sm_75_defaults);
    OPTIONAL_LIST(other_gpus);
    OPTIONAL_LIST(green);
    OPTIONAL_LIST(tma_stores);
    return record;
}

const test_record *record_named(const char *name) {
    for (int i = 0; i < VO_COUNT(records); i++)
        if (!strcmp(vo_operators[i]->name, name))
            return checked(records[i], name);
    lacks(name, "an entry in kernels/ops/list.h");
}

const test_record *record_of(const vo_operator *op) {
    return record_named(op->name);
}

int run_record_tests(const record_test *tests, const vo_operator *op) {
    enum { MAX_RUNS = 256 };
    static struct CMUnitTest runs[MAX_RUNS];
    static char names[MAX_RUNS][256];
    const char *const itself[] = {op->name, NULL};
    size_t count = 0;
    for (const record_test *t = tests; t->name; t++) {
        for (const char *const *s = t->subjects ? t->subjects : itself; *s; s++, count++) {
            if (count == MAX_RUNS)
                lacks(op->name, "room for more subjects");
            snprintf(names[count], sizeof *names, "%s: %s", t->name, *s);
            runs[count] = (struct CMUnitTest){names[count], t->run, .initial_state = (void *)*s};
        }
    }
    return count ? _cmocka_run_group_tests(op->name, runs, count, NULL, NULL) : 0;
}

void check_in_both_layouts(const char *op, const char *const *shapes, kernel_case c) {
    for (int i = 0; shapes[i / 2]; i++) {
        c.line = format("%s layout=%s %s", op, layouts[i % 2], shapes[i / 2]);
        check_in_float_dtypes(&c);
    }
}
