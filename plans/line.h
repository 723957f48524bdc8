// Problem lines: the one text form of a problem. docs/plans.md has the grammar.
#pragma once

#include "db/db.h"
#include "kernels/operator.h"

#include <stdio.h>

enum { VO_MAX_LINE = 4096, VO_MAX_LINE_WITH_COMMENT = 65536, VO_MAX_LABEL = 256, VO_MAX_KEY = 512 };
enum { VO_MAX_KEYS = 64 }; // in a line, so that a mask has a bit for each

typedef struct vo_line {
    char label[VO_MAX_LABEL];
    vo_problem problem; // without an operator if the line is blank
    visops_preference preference;
} vo_line;

extern const vo_operator *const vo_operators[]; // NULL ends the list
extern const vo_operator *vo_test_operator;     // one more that lines may name
extern const visops_preference vo_default_preference;
extern const vo_field vo_preference_fields[]; // those that a line can set
extern const char *const vo_math_names[VISOPS_MATH_SPLIT + 1];

// The line's keys override `preference`.
visops_status vo_line_parse(const char *text, const visops_preference *preference, vo_line *line);
// Its first step, which leaves the problem unsettled. `given` gets a bit for each of the operator's
// fields that the line sets.
visops_status vo_line_parse_keys(const char *text, const visops_preference *preference,
                                 vo_line *line, uint64_t *given);
visops_status vo_require_keys(const vo_operator *op, uint64_t given);
// Reads up to an LF, a CR or both. A failure means that the rest of the file is not worth reading.
visops_status vo_line_read(FILE *file, char text[VO_MAX_LINE_WITH_COMMENT + 1]);
// The line that a stored problem was tuned for.
visops_status vo_line_of_stored(const vo_db_problem *stored, vo_line *line);
visops_math vo_math_named(const char *name);

void vo_print_problem(const vo_problem *problem, const visops_preference *preference,
                      char canonical[VO_MAX_KEY]);
// The canonical line without the preference and the fields that cannot affect speed.
void vo_print_key(const vo_problem *problem, char key[VO_MAX_KEY]);
// Equal for lines that one tuning serves exactly.
uint64_t vo_tuning_hash(const vo_problem *problem, const visops_preference *preference);
