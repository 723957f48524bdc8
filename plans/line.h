// Problem lines: the one text form of a problem. docs/tuning.md has the grammar.
#pragma once

#include "kernels/common/operator.h"

enum { VO_MAX_LINE = 4096, VO_MAX_LABEL = 256, VO_MAX_KEY = 512 };

typedef struct vo_line {
    char label[VO_MAX_LABEL];
    vo_problem problem; // without an operator if the line is blank
    visops_preference preference;
} vo_line;

extern const vo_operator *const vo_operators[]; // NULL ends the list
extern const visops_preference vo_default_preference;
extern const vo_field vo_preference_fields[]; // those that a line can set
extern const char *const vo_math_names[VISOPS_MATH_TF32 + 1];

// The line's keys override `preference`.
visops_status vo_line_parse(const char *text, const visops_preference *preference, vo_line *line);

void vo_print_problem(const vo_problem *problem, const visops_preference *preference,
                      char canonical[VO_MAX_KEY]);
// The canonical line without the preference and the fields that cannot affect speed.
void vo_print_key(const vo_problem *problem, char key[VO_MAX_KEY]);
