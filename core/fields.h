// Field tables: one description of a struct drives parsing, checking, printing and help.
#pragma once

#include "core/text.h"

typedef enum vo_field_kind {
    VO_FIELD_INTEGER, // int32_t or int64_t, from `low` to `high`
    VO_FIELD_EXTENTS, // an array of int64_t, each from `low` to `high`; one number fills it
    VO_FIELD_LIST,    // a vo_list of numbers from `low` to `high`, joined by `separator`
    VO_FIELD_SIZES,   // an array of int64_t pairs, each from `low` to `high`, and then zeros
    VO_FIELD_FLAG,    // int32_t, 0 or 1
    VO_FIELD_CHOICE,  // int32_t, a position from `low` to `high` in `names`
    VO_FIELD_DTYPE,   // visops_dtype, one of the bits in `allowed`
    VO_FIELD_REAL,    // doubles other than NaN, joined by commas; one number fills an array
    VO_FIELD_POSITIVE // double, finite and above 0
} vo_field_kind;

enum {
    VO_REQUIRED = 1,       // a line must give it
    VO_NOT_IN_KEY = 2,     // cannot affect speed
    VO_POWER_OF_TWO = 4,   // for an integer
    VO_LIVE = 8,           // a maximum; each call takes it from a tensor's extent
    VO_OR_ZERO = 16,       // for a positive number
    VO_NOT_A_SIZE = 32,    // a number in which a problem must equal one that it borrows from
    VO_NO_STEPS = 64,      // for a live count that no choice of kernel depends on
    VO_VARIES_ALONE = 128, // it follows another field's range, but not its size in each call
    VO_PRINTS_ONE = 256    // for real numbers, where all are equal
};

// A descriptor spells it out as two members. Where it is live, that is its first number.
typedef struct vo_list {
    int64_t values[VISOPS_MAX_RANK];
    int64_t count; // 1 or more
} vo_list;

typedef struct vo_field {
    const char *name; // NULL ends a table
    size_t offset, size;
    vo_field_kind kind;
    unsigned flags;
    int64_t low, high;
    const char *const *names;
    unsigned allowed;
    const char *separator;
    const char *count_name; // the member that holds a list's count
    const char *follows;    // an earlier field whose value replaces this one's default
    int live_operand, live_axis;
    const char *help;
} vo_field;

#define VO_FIELD(type, member, field_kind)                                                         \
    .name = #member, .offset = offsetof(type, member), .size = sizeof(((type *)0)->member),        \
    .kind = (field_kind)
#define VO_LIST_FIELD(type, member, count)                                                         \
    .name = #member, .offset = offsetof(type, member), .size = sizeof(vo_list),                    \
    .kind = VO_FIELD_LIST, .count_name = #count

VO_BEGIN_C
const vo_field *vo_field_find(const vo_field *table, const char *name);
int64_t vo_field_integer(const vo_field *field, const void *record);
void vo_field_set_integer(const vo_field *field, void *record, int64_t value);
// How many integers it holds: 0 for a field of another kind than INTEGER, EXTENTS or LIST.
int vo_field_entry_count(const vo_field *field, const void *record);
int64_t vo_field_entry(const vo_field *field, const void *record, int entry);
void vo_field_set_entry(const vo_field *field, void *record, int entry, int64_t value);
// `value` is in lower case, and is taken apart.
visops_status vo_field_parse(const vo_field *field, char *value, void *record);
void vo_field_print(const vo_field *field, const void *record, vo_text *text);
void vo_field_print_allowed(const vo_field *field, vo_text *text);

// Settles the fields that follow others, and checks every value.
visops_status vo_fields_settle(const vo_field *table, const void *defaults, void *record);
// Whether a line may leave it out.
bool vo_field_is_implied(const vo_field *table, const void *defaults, const void *record,
                         const vo_field *field);
// Appends " key=value" for each field that is not implied, and has no flag among `omitted`.
void vo_fields_print(const vo_field *table, const void *defaults, const void *record,
                     unsigned omitted, vo_text *text);
VO_END_C
