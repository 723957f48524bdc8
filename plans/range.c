#include "plans/range.h"

#include <inttypes.h>
#include <string.h>

int64_t vo_size_in(const vo_problem *problem, const vo_live_size *size) {
    return vo_field_entry(size->field, &problem->desc, size->entry);
}

void vo_set_size(vo_problem *problem, const vo_live_size *size, int64_t value) {
    vo_field_set_entry(size->field, &problem->desc, size->entry, value);
    if (size->follower)
        vo_field_set_entry(size->follower, &problem->desc, size->entry, value);
}

vo_problem vo_problem_at(const vo_problem *largest, const vo_range *range, const int64_t *values) {
    vo_problem problem = *largest;
    for (int i = 0; i < range->count; i++)
        vo_set_size(&problem, &range->sizes[i], values[i]);
    return problem;
}

void vo_print_size_name(const vo_live_size *size, vo_text *text) {
    vo_append(text, "%s", size->field->name);
    if (size->field->kind != VO_FIELD_INTEGER)
        vo_append(text, "[%d]", size->entry);
}

static bool has_range(const vo_live_size *size) {
    return size->least || !vo_is_count(size);
}

bool vo_is_bounded(const vo_range *range) {
    for (int i = 0; i < range->count; i++)
        if (has_range(&range->sizes[i]))
            return true;
    return false;
}

vo_range vo_counts_of(const vo_problem *problem) {
    vo_range range = {0};
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    for (const vo_field *field = problem->op->fields; field->name; field++) {
        if (!(field->flags & VO_LIVE))
            continue;
        const int64_t most = vo_field_entry(field, &problem->desc, 0);
        // The axis may hold several entries for each one counted, such as the views of a frame.
        const int64_t extent = tensors[field->live_operand].shape[field->live_axis];
        range.sizes[range.count++] = (vo_live_size){.field = field,
                                                    .operand = field->live_operand,
                                                    .axis = field->live_axis,
                                                    .most = most,
                                                    .has_steps = !(field->flags & VO_NO_STEPS),
                                                    .times = most ? extent / most : 1,
                                                    .over = 1};
    }
    return range;
}

static visops_status refuse_range(const vo_live_size *size, const char *why, const char *operand) {
    char name[64];
    vo_text text = VO_TEXT(name);
    vo_print_size_name(size, &text);
    return vo_invalid("%s=%" PRId64 "..%" PRId64 ": %s%s", name, size->least, size->most, why,
                      operand);
}

// The operands with one size changed.
typedef struct sample {
    int64_t value;
    vo_problem problem;
    visops_tensor tensors[VO_MAX_OPERANDS];
} sample;

static void take_sample(const vo_problem *most, const vo_live_size *size, int64_t value,
                        sample *s) {
    s->value = value;
    s->problem = *most;
    vo_set_size(&s->problem, size, value);
    most->op->describe(&s->problem.desc, s->tensors);
}

// Tries the axis, and leaves it in `size`. The first sample is the largest.
static bool is_proportional(const sample *samples, int count, vo_live_size *size) {
    const int64_t extent = samples[0].tensors[size->operand].shape[size->axis];
    if (!extent || (extent % size->most && size->most % extent))
        return false;
    size->times = vo_max(extent / size->most, 1);
    size->over = vo_max(size->most / extent, 1);
    for (const sample *s = samples + 1; s < samples + count; s++)
        if (s->tensors[size->operand].shape[size->axis] * size->over != s->value * size->times)
            return false;
    return true;
}

// An operator only says which tensors a descriptor has, so this looks for an axis that grows with
// the size. One below the largest shows an axis that rounds, such as the bytes of a row of bits.
static visops_status find_axis(const vo_problem *most, vo_live_size *size) {
    const vo_operator *op = most->op;
    if (size->least < 0)
        return refuse_range(size, "it cannot have a range, as it is no size", "");
    sample samples[3];
    take_sample(most, size, size->most, &samples[0]);
    take_sample(most, size, size->least, &samples[1]);
    take_sample(most, size, size->most - 1, &samples[2]);
    const int count = 2 + (vo_problem_settle(&samples[2].problem) == VISOPS_OK);
    for (int i = 0; i < vo_operand_count(op); i++) {
        const visops_tensor *large = &samples[0].tensors[i], *small = &samples[1].tensors[i];
        if (vo_operand_role(most, i) != vo_operand_role(&samples[1].problem, i))
            return refuse_range(size, "only a part of the range has ", op->operands[i].name);
        if (op->operands[i].role == VISOPS_WEIGHT &&
            memcmp(large->shape, small->shape, (size_t)large->rank * sizeof *large->shape) != 0)
            return refuse_range(size, "it cannot have a range, as it is a size of ",
                                op->operands[i].name);
    }
    for (size->operand = 0; size->operand < vo_operand_count(op); size->operand++)
        for (size->axis = 0; size->axis < samples[0].tensors[size->operand].rank; size->axis++)
            if (is_proportional(samples, count, size))
                return VISOPS_OK;
    return refuse_range(size, "it cannot have a range, as no tensor of a call shows it", "");
}

static bool are_equal(const vo_field *a, const vo_problem *in_a, const vo_field *b,
                      const vo_problem *in_b) {
    return !memcmp((const char *)&in_a->desc + a->offset, (const char *)&in_b->desc + b->offset,
                   a->size);
}

static bool keeps_to_leader(const vo_field *field, const vo_problem *least,
                            const vo_problem *most) {
    if (!field->follows || field->flags & (VO_LIVE | VO_VARIES_ALONE))
        return false;
    const vo_field *leader = vo_field_find(most->op->fields, field->follows);
    return are_equal(field, least, leader, least) && are_equal(field, most, leader, most);
}

static const vo_field *follower_of(const vo_field *leader, const vo_problem *least,
                                   const vo_problem *most) {
    for (const vo_field *field = leader + 1; field->name; field++)
        if (keeps_to_leader(field, least, most) && !strcmp(field->follows, leader->name))
            return field;
    return NULL;
}

// Whether the axis that shows `size` also grows with another.
static bool shares_axis(const vo_problem *most, const vo_live_size *size,
                        const vo_live_size *other) {
    sample ends[2];
    take_sample(most, other, other->least, &ends[0]);
    take_sample(most, other, other->most, &ends[1]);
    return (other->operand == size->operand && other->axis == size->axis) ||
           ends[0].tensors[size->operand].shape[size->axis] !=
               ends[1].tensors[size->operand].shape[size->axis];
}

static visops_status add_extents(const vo_field *field, const vo_problem *least,
                                 const vo_problem *most, vo_range *range) {
    const int entries = vo_field_entry_count(field, &most->desc);
    if (!entries || entries != vo_field_entry_count(field, &least->desc))
        return vo_invalid("the ends of the range differ in %s, and may only in sizes", field->name);
    for (int entry = 0; entry < entries; entry++) {
        vo_live_size size = {
            .field = field, .follower = follower_of(field, least, most), .entry = entry};
        size.least = vo_size_in(least, &size);
        size.most = vo_size_in(most, &size);
        if (size.least > size.most)
            return refuse_range(&size, "a range must have its least size first", "");
        if (vo_is_count(&size) || size.least == size.most)
            continue;
        if (range->count == VO_MAX_LIVE)
            return refuse_range(&size, "too many sizes vary", "");
        VO_TRY(find_axis(most, &size));
        for (const vo_live_size *other = range->sizes; other < range->sizes + range->count; other++)
            if (shares_axis(most, &size, other))
                return refuse_range(&size, "a call's tensors show only its product with ",
                                    other->field->name);
        range->sizes[range->count++] = size;
        range->has_extents = true;
    }
    return VISOPS_OK;
}

visops_status vo_range_settle(vo_problem *least, vo_problem *most, vo_range *range) {
    VO_TRY(vo_problem_settle(most));
    VO_TRY(vo_problem_settle(least));
    *range = vo_counts_of(most);
    for (int i = 0; i < range->count; i++)
        range->sizes[i].least = vo_size_in(least, &range->sizes[i]);
    for (const vo_field *field = most->op->fields; field->name; field++)
        if (!are_equal(field, least, field, most) && !keeps_to_leader(field, least, most))
            VO_TRY(add_extents(field, least, most, range));
    return VISOPS_OK;
}

static const char *separator_of(const vo_field *field) {
    return field->separator ? field->separator : "x";
}

visops_status vo_parse_range(const vo_field *field, const char *value, void *least, void *most) {
    if (field->kind != VO_FIELD_INTEGER && field->kind != VO_FIELD_EXTENTS &&
        field->kind != VO_FIELD_LIST)
        return vo_invalid("%s=%.64s: it cannot have a range", field->name, value);
    char ends[2][256];
    if (strlen(value) >= sizeof *ends)
        return vo_invalid("%s=%.64s...: it is too long", field->name, value);
    vo_text low = VO_TEXT(ends[0]), high = VO_TEXT(ends[1]);
    for (const char *word = value;; word++) {
        const int length = (int)strcspn(word, separator_of(field));
        const char *dots = memmem(word, (size_t)length, "..", 2), *last = dots ? dots + 2 : word;
        if (dots && (dots == word || last == word + length))
            return vo_invalid("%s=%.64s: a range needs both ends, as in 64..2160", field->name,
                              value);
        if (!dots && word == value && field->flags & VO_LIVE)
            vo_append(&low, "0");
        else
            vo_append(&low, "%.*s", dots ? (int)(dots - word) : length, word);
        vo_append(&high, "%.*s", (int)(word + length - last), last);
        if (!*(word += length))
            break;
        vo_append(&low, "%c", *word);
        vo_append(&high, "%c", *word);
    }
    VO_TRY(vo_field_parse(field, ends[0], least));
    return vo_field_parse(field, ends[1], most);
}

// A negative `entry` stands for any.
static const vo_live_size *range_of(const vo_range *range, const vo_field *field, int entry) {
    for (const vo_live_size *size = range->sizes; size < range->sizes + range->count; size++)
        if (size->field == field && (entry < 0 || size->entry == entry) && has_range(size))
            return size;
    return NULL;
}

static void print_entries(const vo_problem *problem, const vo_range *range, const vo_field *field,
                          vo_text *text) {
    for (int entry = 0; entry < vo_field_entry_count(field, &problem->desc); entry++) {
        const vo_live_size *size = range_of(range, field, entry);
        vo_append(text, "%s", entry ? separator_of(field) : "");
        if (size)
            vo_append(text, "%" PRId64 "..", size->least);
        vo_append(text, "%" PRId64, vo_field_entry(field, &problem->desc, entry));
    }
}

void vo_print_ranges(const vo_problem *problem, const vo_range *range, unsigned omitted,
                     vo_text *text) {
    const vo_operator *op = problem->op;
    for (const vo_field *field = op->fields; field->name; field++) {
        if (range_of(range, field, -1)) {
            vo_append(text, " %s=", field->name);
            print_entries(problem, range, field, text);
        } else if (!(field->flags & omitted) &&
                   !vo_field_is_implied(op->fields, op->defaults, &problem->desc, field)) {
            vo_append(text, " %s=", field->name);
            vo_field_print(field, &problem->desc, text);
        }
    }
}
