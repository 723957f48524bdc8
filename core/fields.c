#include "core/fields.h"

#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>

static const void *address_in(const void *record, const vo_field *field) {
    return (const char *)record + field->offset;
}

static int extent_count(const vo_field *field) {
    return (int)(field->size / sizeof(int64_t));
}

int64_t vo_field_integer(const vo_field *field, const void *record) {
    const void *address = address_in(record, field);
    return field->size == sizeof(int32_t) ? *(const int32_t *)address : *(const int64_t *)address;
}

void vo_field_set_integer(const vo_field *field, void *record, int64_t value) {
    void *address = (char *)record + field->offset;
    if (field->size == sizeof(int32_t))
        *(int32_t *)address = (int32_t)value;
    else
        *(int64_t *)address = value;
}

int vo_field_entry_count(const vo_field *field, const void *record) {
    if (field->kind == VO_FIELD_LIST)
        return (int)((const vo_list *)address_in(record, field))->count;
    return field->kind == VO_FIELD_EXTENTS ? extent_count(field) : field->kind == VO_FIELD_INTEGER;
}

int64_t vo_field_entry(const vo_field *field, const void *record, int entry) {
    return field->kind == VO_FIELD_INTEGER ? vo_field_integer(field, record)
                                           : ((const int64_t *)address_in(record, field))[entry];
}

void vo_field_set_entry(const vo_field *field, void *record, int entry, int64_t value) {
    if (field->kind == VO_FIELD_INTEGER)
        vo_field_set_integer(field, record, value);
    else
        ((int64_t *)((char *)record + field->offset))[entry] = value;
}

static bool allows_integer(const vo_field *field, int64_t value) {
    if (field->kind == VO_FIELD_FLAG)
        return value == 0 || value == 1;
    if (field->kind == VO_FIELD_DTYPE)
        return value >= 0 && value < VO_DTYPE_COUNT && field->allowed >> value & 1;
    return value >= field->low && value <= field->high &&
           !(field->flags & VO_POWER_OF_TWO && value & (value - 1));
}

static bool allows_integers(const vo_field *field, const int64_t *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!allows_integer(field, values[i]))
            return false;
    return true;
}

static bool has_allowed_count(const vo_list *list) {
    return list->count >= 1 && list->count <= VO_COUNT(list->values);
}

// The pairs up to the last one that is not zeros.
static int size_count(const vo_field *field, const int64_t *numbers) {
    int count = extent_count(field);
    while (count && !numbers[count - 1])
        count--;
    return (count + 1) / 2;
}

static bool is_real(const vo_field *field) {
    return field->kind == VO_FIELD_REAL || field->kind == VO_FIELD_POSITIVE;
}

static int real_count(const vo_field *field) {
    return (int)(field->size / sizeof(double));
}

static bool holds_allowed_value(const vo_field *field, const void *record) {
    if (field->kind == VO_FIELD_REAL) {
        for (int i = 0; i < real_count(field); i++)
            if (isnan(((const double *)address_in(record, field))[i]))
                return false;
        return true;
    }
    if (field->kind == VO_FIELD_SIZES) {
        const int64_t *numbers = address_in(record, field);
        return allows_integers(field, numbers, 2 * (int64_t)size_count(field, numbers));
    }
    if (field->kind == VO_FIELD_POSITIVE) {
        const double value = *(const double *)address_in(record, field);
        return isfinite(value) && !signbit(value) && (value > 0 || field->flags & VO_OR_ZERO);
    }
    if (field->kind == VO_FIELD_LIST) {
        const vo_list *list = address_in(record, field);
        return has_allowed_count(list) && allows_integers(field, list->values, list->count);
    }
    if (field->kind == VO_FIELD_EXTENTS)
        return allows_integers(field, address_in(record, field), extent_count(field));
    return allows_integer(field, vo_field_integer(field, record));
}

// The word for a value of a choice or a dtype; NULL if there is none.
static const char *word_for(const vo_field *field, int64_t value) {
    if (field->kind == VO_FIELD_DTYPE)
        return visops_dtype_name((visops_dtype)value);
    return field->kind == VO_FIELD_CHOICE && allows_integer(field, value) ? field->names[value]
                                                                          : NULL;
}

static int64_t last_word(const vo_field *field) {
    return field->kind == VO_FIELD_DTYPE ? VO_DTYPE_COUNT - 1 : field->high;
}

void vo_field_print_allowed(const vo_field *field, vo_text *text) {
    if (field->kind == VO_FIELD_EXTENTS)
        vo_append(text, "%d numbers joined by x, each ", extent_count(field));
    if (field->kind == VO_FIELD_LIST)
        vo_append(text, "1 to %d numbers joined by '%s', each ", VISOPS_MAX_RANK, field->separator);
    if (field->kind == VO_FIELD_SIZES)
        vo_append(text, "auto, or up to %d sizes such as 3x4 joined by ',', each side ",
                  extent_count(field) / 2);
    switch (field->kind) {
    case VO_FIELD_SIZES:
    case VO_FIELD_EXTENTS:
    case VO_FIELD_LIST:
    case VO_FIELD_INTEGER:
        vo_append(text, "%s from %" PRId64 " to %" PRId64,
                  field->flags & VO_POWER_OF_TWO ? "a power of two" : "an integer", field->low,
                  field->high);
        break;
    case VO_FIELD_FLAG:
        vo_append(text, "0 or 1");
        break;
    case VO_FIELD_REAL:
        if (real_count(field) > 1)
            vo_append(text, "a number, or %d joined by ','", real_count(field));
        else
            vo_append(text, "a number");
        break;
    case VO_FIELD_POSITIVE:
        vo_append(text, "a finite number %s", field->flags & VO_OR_ZERO ? "from 0" : "above 0");
        break;
    case VO_FIELD_CHOICE:
    case VO_FIELD_DTYPE:
        for (int64_t value = 0, listed = 0; value <= last_word(field); value++)
            if (allows_integer(field, value))
                vo_append(text, "%s%s", listed++ ? ", " : "one of ", word_for(field, value));
    }
}

static void print_list(const vo_field *field, const vo_list *list, vo_text *text) {
    for (int i = 0; i < list->count; i++)
        vo_append(text, "%s%" PRId64, i ? field->separator : "", list->values[i]);
}

static void print_reals(const vo_field *field, const double *values, vo_text *text) {
    const bool is_one =
        field->flags & VO_PRINTS_ONE && !memcmp(values, values + 1, field->size - sizeof *values);
    for (int i = 0; i < (is_one ? 1 : real_count(field)); i++) {
        vo_append(text, "%s", i ? "," : "");
        vo_append_real(text, values[i]);
    }
}

static void print_sizes(const vo_field *field, const int64_t *numbers, vo_text *text) {
    const int64_t count = size_count(field, numbers);
    if (!count)
        vo_append(text, "auto");
    for (int64_t i = 0; i < count; i++)
        vo_append(text, "%s%" PRId64 "x%" PRId64, i ? "," : "", numbers[2 * i], numbers[2 * i + 1]);
}

void vo_field_print(const vo_field *field, const void *record, vo_text *text) {
    if (is_real(field))
        print_reals(field, address_in(record, field), text);
    else if (field->kind == VO_FIELD_SIZES)
        print_sizes(field, address_in(record, field), text);
    else if (field->kind == VO_FIELD_EXTENTS)
        vo_append_extents(text, address_in(record, field), extent_count(field));
    else if (field->kind == VO_FIELD_LIST)
        print_list(field, address_in(record, field), text);
    else if (word_for(field, vo_field_integer(field, record)))
        vo_append(text, "%s", word_for(field, vo_field_integer(field, record)));
    else
        vo_append(text, "%" PRId64, vo_field_integer(field, record));
}

static visops_status refuse(const vo_field *field, const char *value) {
    char allowed[256];
    vo_text text = VO_TEXT(allowed);
    vo_field_print_allowed(field, &text);
    return vo_invalid("%s=%s: must be %s", field->name, value, allowed);
}

static bool parse_word(const vo_field *field, const char *word, int64_t *value) {
    const bool is_dtype = field->kind == VO_FIELD_DTYPE;
    if (is_dtype && !strncmp(word, "torch.", strlen("torch.")))
        word += strlen("torch.");
    for (*value = 0; *value <= last_word(field); ++*value)
        if (allows_integer(field, *value) &&
            (!strcmp(word, word_for(field, *value)) ||
             (is_dtype && !strcmp(word, vo_dtypes[*value].torch_name))))
            return true;
    return false;
}

static bool parse_scalar(const vo_field *field, const char *word, int64_t *value) {
    if (field->kind == VO_FIELD_CHOICE || field->kind == VO_FIELD_DTYPE)
        return parse_word(field, word, value);
    if (field->kind == VO_FIELD_FLAG && (!strcmp(word, "true") || !strcmp(word, "false"))) {
        *value = word[0] == 't';
        return true;
    }
    return vo_parse_integer(word, value) && allows_integer(field, *value);
}

// How many numbers there were; 0 if one is bad or there are too many.
static int parse_numbers(const vo_field *field, char *words, const char *separator, int64_t *values,
                         int capacity) {
    int count = 0;
    for (const char *word; (word = strsep(&words, separator)); count++)
        if (count == capacity || !parse_scalar(field, word, &values[count]))
            return 0;
    return count;
}

static bool parse_extents(const vo_field *field, char *words, int64_t *extents) {
    const int count = parse_numbers(field, words, "x", extents, extent_count(field));
    for (int i = 1; count == 1 && i < extent_count(field); i++)
        extents[i] = extents[0];
    return count == 1 || count == extent_count(field);
}

static bool parse_list(const vo_field *field, char *words, vo_list *list) {
    list->count =
        parse_numbers(field, words, field->separator, list->values, VO_COUNT(list->values));
    return list->count > 0;
}

static bool parse_reals(const vo_field *field, char *words, double *values) {
    int count = 0;
    for (const char *word; (word = strsep(&words, ",")); count++)
        if (count == real_count(field) || !vo_parse_real(word, &values[count]))
            return false;
    for (int i = 1; count == 1 && i < real_count(field); i++)
        values[i] = values[0];
    return count == 1 || count == real_count(field);
}

static bool parse_sizes(const vo_field *field, char *words, int64_t *numbers) {
    memset(numbers, 0, field->size);
    if (!strcmp(words, "auto"))
        return true;
    int count = 0;
    for (char *size; (size = strsep(&words, ",")); count += 2)
        if (count == extent_count(field) ||
            parse_numbers(field, size, "x", numbers + count, 2) != 2)
            return false;
    return true;
}

static bool parse(const vo_field *field, char *value, void *record) {
    void *address = (char *)record + field->offset;
    if (is_real(field))
        return parse_reals(field, value, address) && holds_allowed_value(field, record);
    if (field->kind == VO_FIELD_SIZES)
        return parse_sizes(field, value, address);
    if (field->kind == VO_FIELD_EXTENTS)
        return parse_extents(field, value, address);
    if (field->kind == VO_FIELD_LIST)
        return parse_list(field, value, address);
    int64_t integer;
    if (!parse_scalar(field, value, &integer))
        return false;
    vo_field_set_integer(field, record, integer);
    return true;
}

visops_status vo_field_parse(const vo_field *field, char *value, void *record) {
    char given[64] = "";
    strncat(given, value, sizeof given - strlen(given) - 1);
    return parse(field, value, record) ? VISOPS_OK : refuse(field, given);
}

const vo_field *vo_field_find(const vo_field *table, const char *name) {
    for (; table->name; table++)
        if (!strcmp(table->name, name))
            return table;
    return NULL;
}

static bool holds(const vo_field *field, const void *record, const void *value) {
    return !memcmp(address_in(record, field), value, field->size);
}

visops_status vo_fields_settle(const vo_field *table, const void *defaults, void *record) {
    for (const vo_field *field = table; field->name; field++) {
        if (field->follows && holds(field, record, address_in(defaults, field)))
            memcpy((char *)record + field->offset,
                   address_in(record, vo_field_find(table, field->follows)), field->size);
        const vo_list *list = address_in(record, field);
        if (field->kind == VO_FIELD_LIST && !has_allowed_count(list))
            return vo_invalid("%s=%" PRId64 ": must be from 1 to %d, and count the entries of %s",
                              field->count_name, list->count, VISOPS_MAX_RANK, field->name);
        if (!holds_allowed_value(field, record)) {
            char value[128];
            vo_text text = VO_TEXT(value);
            vo_field_print(field, record, &text);
            return refuse(field, value);
        }
    }
    return VISOPS_OK;
}

bool vo_field_is_implied(const vo_field *table, const void *defaults, const void *record,
                         const vo_field *field) {
    const void *usual = field->follows ? address_in(record, vo_field_find(table, field->follows))
                                       : address_in(defaults, field);
    return !(field->flags & VO_REQUIRED) && holds(field, record, usual);
}

void vo_fields_print(const vo_field *table, const void *defaults, const void *record,
                     unsigned omitted, vo_text *text) {
    for (const vo_field *field = table; field->name; field++) {
        if (field->flags & omitted || vo_field_is_implied(table, defaults, record, field))
            continue;
        vo_append(text, " %s=", field->name);
        vo_field_print(field, record, text);
    }
}
