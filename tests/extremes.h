// For the tests in a record's `extremes`.
#pragma once

#include "tests/cases.h"

// Each element becomes x * times + plus; with `only`, the element at that index - 1 alone.
typedef struct change {
    const char *operand;
    double times, plus;
    int64_t only;
} change;

#define CHANGES(...) ((const change[]){__VA_ARGS__, {NULL, 0, 0, 0}})
#define TIMES(operand, factor) ((change){operand, factor, 0, 0})
#define PLUS(operand, term) ((change){operand, 1, term, 0})
#define ALL(operand, value) ((change){operand, 0, value, 0})
#define ONE(operand, index, value) ((change){operand, 0, value, (index) + 1})

// After the changes, each variant's first output is within `limit` of the reference, in the 2-norm.
void assert_within(double limit, const char *line, const change *changes);
// The same for the plan that `select` gives.
void assert_default_within(double limit, const char *line, const change *changes);
