// Random plans for many sizes, and their calls.
#pragma once

#include "tests/cases.h"

// Gives each number a range around its value, wherever the operator allows one.
vo_line widen(const char *text, bool with_extents, int most_factor, vo_random *random);
// With every order of magnitude equally likely. The least sizes stand in for invalid ones.
vo_line draw_call(const vo_line *wide, vo_random *random);
// The pin may be NULL.
visops_plan *select_line(const vo_line *line, const char *pin);
