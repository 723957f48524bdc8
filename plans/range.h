// The sizes that a plan takes from each call: its counts, and the extents that have a range.
#pragma once

#include "kernels/operator.h"

enum { VO_MAX_LIVE = 8 };

// One number of a descriptor, and the axis that shows it.
typedef struct vo_live_size {
    const vo_field *field;
    const vo_field *follower; // a field that has the same range, and no axis of its own
    int entry;
    int operand, axis;
    int64_t least, most;
    bool has_steps;      // for a count
    int64_t times, over; // the axis has the size times this fraction
} vo_live_size;

// It goes with a problem, which has the largest sizes.
typedef struct vo_range {
    int count;
    bool has_extents; // so no prepared kernel serves all its sizes
    vo_live_size sizes[VO_MAX_LIVE];
} vo_range;

// A count is a size of which a kernel takes any value up to the one that it was prepared for.
static inline bool vo_is_count(const vo_live_size *size) {
    return size->field->flags & VO_LIVE && !size->entry;
}

// Of a settled problem that has no range: its counts, from 0.
vo_range vo_counts_of(const vo_problem *problem);
// Settles both ends. They may differ only in sizes that a call's tensors show.
visops_status vo_range_settle(vo_problem *least, vo_problem *most, vo_range *range);
// Whether it says more than its problem does.
bool vo_is_bounded(const vo_range *range);

int64_t vo_size_in(const vo_problem *problem, const vo_live_size *size);
void vo_set_size(vo_problem *problem, const vo_live_size *size, int64_t value);
// With a value for each of the range's sizes.
vo_problem vo_problem_at(const vo_problem *largest, const vo_range *range, const int64_t *values);
// Such as "h", or "size[1]".
void vo_print_size_name(const vo_live_size *size, vo_text *text);

// As vo_field_parse, for a value such as "64..2160x224", which gives each record one end.
visops_status vo_parse_range(const vo_field *field, const char *value, void *least, void *most);
// As vo_fields_print, with the ranges.
void vo_print_ranges(const vo_problem *problem, const vo_range *range, unsigned omitted,
                     vo_text *text);
