// Problems that together reach every variant, for the tests that treat all operators alike.
#pragma once

#include "tests/cases.h"

// The operator's specimen at `index`, or NULL past its last. The first is small.
const char *specimen(const vo_operator *op, int index);
// The variant's plan for the largest specimen that it takes; there must be one.
visops_plan *plan_for_variant(const vo_operator *op, const vo_variant *variant);

// Runs each test once for each operator, which is the test's state and ends its name.
int run_for_each_operator(const struct CMUnitTest *tests, int count);
