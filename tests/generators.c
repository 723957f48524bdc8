#include "tests/generators.h"

#include "core/dtype.h"
#include "tests/records.h"

int put(vo_text *line, const char *key, int value) {
    vo_append(line, " %s=%d", key, value);
    return value;
}

void put_pair(vo_text *line, const char *key, const int *pair) {
    vo_append(line, " %s=%dx%d", key, pair[0], pair[1]);
}

int draw_width(vo_random *random, int most) {
    static const int multiples[] = {1, 1, 4, 8};
    const int size = draw_size(random, most);
    return (int)vo_round_up(size, ONE_OF(random, multiples));
}

int draw_rest(vo_random *random, int elements, int other_extents) {
    const int room = draw(random, 0, 15) ? elements : 16 * elements;
    return draw_width(random, 1 + room / other_extents);
}

void draw_eps(vo_random *random, vo_text *line) {
    static const char *const epsilons[] = {"1e-12", "1e-5", "0.5"};
    vo_append(line, " eps=%s", ONE_OF(random, epsilons));
}

static const char *draw_dtype(vo_random *random, unsigned allowed) {
    for (;;) {
        const int dtype = draw(random, 0, VO_DTYPE_COUNT - 1);
        if (allowed >> dtype & 1)
            return vo_dtypes[dtype].name;
    }
}

// Not every value of these goes with the other options: pitches need NHWC, for one.
static bool is_conditional(const vo_field *field) {
    static const char *const names[] = {"sum",         "pitched",    "weight_dtype", "gain",
                                        "gate",        "order",      "matrix",       "range",
                                        "patch_order", "input_clip", "norm",         "sandwich"};
    for (int i = 0; i < VO_COUNT(names); i++)
        if (!strcmp(field->name, names[i]))
            return true;
    return false;
}

static void draw_option(const vo_field *field, vo_random *random, vo_text *line) {
    if (field->kind == VO_FIELD_DTYPE)
        vo_append(line, " %s=%s", field->name, draw_dtype(random, field->allowed));
    else if (field->kind == VO_FIELD_CHOICE)
        vo_append(line, " %s=%s", field->name,
                  field->names[draw(random, (int)field->low, (int)field->high)]);
    else if (field->kind == VO_FIELD_FLAG)
        put(line, field->name, draw(random, 0, 1));
}

static void draw_if_allowed(const vo_field *field, vo_random *random, vo_text *line) {
    const vo_text before = *line;
    vo_line parsed;
    draw_option(field, random, line);
    if (vo_line_parse(line->data, &vo_default_preference, &parsed) != VISOPS_OK) {
        *line = before;
        line->data[line->length] = '\0';
    }
}

const char *random_line(const vo_operator *op, vo_random *random) {
    char buffer[VO_MAX_KEY];
    vo_text line = VO_TEXT(buffer);
    vo_append(&line, "%s", op->name);
    for (const vo_field *field = op->fields; field->name; field++)
        if (!is_conditional(field))
            draw_option(field, random, &line);
    record_of(op)->draw_numbers(random, &line);
    const int alignment = draw(random, 0, 5);
    put(&line, "align", alignment < 2 ? 1 : alignment < 5 ? 16 : 2 << draw(random, 0, 7));
    if (!draw(random, 0, 2))
        vo_append(&line, " math=tf32 deterministic=0");
    for (const vo_field *field = op->fields; field->name; field++)
        if (is_conditional(field))
            draw_if_allowed(field, random, &line);
    return format("%s", buffer);
}
