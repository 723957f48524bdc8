#include "plans/position.h"

#include "core/hash.h"

#include <math.h>

typedef struct placing {
    vo_position position;
    int axes;
} placing;

// Sizes beyond the last axis belong to the family.
static void add_number(placing *p, const vo_field *field, int64_t value) {
    if (field->flags & VO_NOT_A_SIZE || p->axes == VO_POSITION_AXES) {
        p->position.family = vo_hash_integer(p->position.family, value);
        return;
    }
    const int16_t at = (int16_t)(VO_OCTAVE * log2f((float)value + 1));
    p->position.at[p->axes++] = at;
    p->position.total += at;
}

static void add_field(placing *p, const vo_field *field, const void *address) {
    const int64_t *numbers = address;
    uint64_t *family = &p->position.family;
    switch (field->kind) {
    case VO_FIELD_INTEGER:
        add_number(p, field, field->size == sizeof(int32_t) ? *(const int32_t *)address : *numbers);
        break;
    case VO_FIELD_EXTENTS:
        for (size_t i = 0; i < field->size / sizeof *numbers; i++)
            add_number(p, field, numbers[i]);
        break;
    case VO_FIELD_LIST:
        *family = vo_hash_integer(*family, ((const vo_list *)address)->count);
        for (int i = 0; i < ((const vo_list *)address)->count; i++)
            add_number(p, field, numbers[i]);
        break;
    case VO_FIELD_FLAG:
    case VO_FIELD_CHOICE:
    case VO_FIELD_DTYPE:
        *family = vo_hash_integer(*family, *(const int32_t *)address);
        break;
    case VO_FIELD_SIZES: // they follow other sizes closely
    case VO_FIELD_REAL:
    case VO_FIELD_POSITIVE: // such as a scale, which changes no tensor
        break;
    }
}

vo_position vo_position_of(const vo_problem *problem) {
    placing p = {.position.family = vo_hash_text(VO_HASH_START, problem->op->name)};
    for (const vo_field *field = problem->op->fields; field->name; field++)
        if (!(field->flags & VO_NOT_IN_KEY))
            add_field(&p, field, (const char *)&problem->desc + field->offset);
    return p.position;
}
