// Problem lines: the one text form of a problem. docs/plans.md has the grammar.
#pragma once

#include "db/db.h"
#include "plans/range.h"

#include <stdio.h>

enum { VO_MAX_LINE = 4096, VO_MAX_LINE_WITH_COMMENT = 65536, VO_MAX_LABEL = 256, VO_MAX_KEY = 512 };
enum { VO_MAX_KEYS = 64 }; // in a line, so that a mask has a bit for each

typedef struct vo_line {
    char label[VO_MAX_LABEL];
    vo_problem problem; // at its largest sizes; without an operator if the line is blank
    vo_range range;
    visops_preference preference;
} vo_line;

// What a line says of its operator's fields, with a bit for each.
typedef struct vo_keys {
    uint64_t given, ranged;
    vo_problem least; // only the ranged fields are set
} vo_keys;

extern const vo_operator *const vo_operators[]; // NULL ends the list
extern const vo_operator *vo_test_operator;     // one more that lines may name
extern const visops_preference vo_default_preference;
extern const vo_field vo_preference_fields[]; // those that a line can set
extern const char *const vo_math_names[VISOPS_MATH_SPLIT + 1];

// The line's keys override `preference`.
visops_status vo_line_parse(const char *text, const visops_preference *preference, vo_line *line);
// Its two steps, between which the keys that the line leaves out may be filled in.
visops_status vo_line_parse_keys(const char *text, const visops_preference *preference,
                                 vo_line *line, vo_keys *keys);
visops_status vo_line_settle(vo_line *line, const vo_keys *keys);
visops_status vo_require_keys(const vo_operator *op, uint64_t given);
// Reads up to an LF, a CR or both. A failure means that the rest of the file is not worth reading.
visops_status vo_line_read(FILE *file, char text[VO_MAX_LINE_WITH_COMMENT + 1]);
// The line for one of another's steps.
vo_line vo_line_at(const vo_line *line, const int64_t *sizes);
// The line that a stored problem was tuned for.
visops_status vo_line_of_stored(const vo_db_problem *stored, vo_line *line);
visops_math vo_math_named(const char *name);

void vo_print_problem(const vo_problem *problem, const visops_preference *preference,
                      char canonical[VO_MAX_KEY]);
// As vo_print_problem, with the ranges.
void vo_print_canonical(const vo_line *line, char canonical[VO_MAX_KEY]);
// The canonical line without the preference and the fields that cannot affect speed.
void vo_print_key(const vo_problem *problem, char key[VO_MAX_KEY]);
// Equal for lines that one tuning serves exactly.
uint64_t vo_tuning_hash(const vo_problem *problem, const visops_preference *preference);
// Equal for lines that have the same steps too.
uint64_t vo_line_hash(const vo_line *line);

// A comment that says how often a step was called. Its number has a fixed width, so that a
// recording can raise it in place.
#define VO_CALLS_MARK "#calls "
enum { VO_CALLS_DIGITS = 15 };
void vo_print_calls(const vo_line *step, int64_t calls, vo_text *text);
// Whether it is such a comment, in any spacing.
bool vo_parse_calls(const char *text, vo_line *step, int64_t *calls);
