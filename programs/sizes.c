#include "programs/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static const char *skip_blanks(const char *text) {
    return text + strspn(text, " \t");
}

bool vo_take(const char **text, const char *word) {
    *text = skip_blanks(*text);
    const bool is_next = !strncmp(*text, word, strlen(word));
    *text += is_next ? strlen(word) : 0;
    return is_next;
}

visops_status vo_expect_end(const char *text) {
    text = skip_blanks(text);
    return *text ? vo_invalid("cannot read '%.64s'", text) : VISOPS_OK;
}

static size_t name_length(const char *text) {
    return strspn(text, LETTERS) ? strspn(text, LETTERS DIGITS) : 0;
}

static int find_size(const vo_sizes *sizes, const char *name, size_t length) {
    for (int i = 0; i < sizes->count; i++)
        if (!strncmp(sizes->sizes[i].name, name, length) && !sizes->sizes[i].name[length])
            return i;
    return -1;
}

bool vo_names_live_size(const vo_sizes *sizes, const char *text) {
    for (; *(text += strcspn(text, LETTERS)); text += name_length(text)) {
        const int size = find_size(sizes, text, name_length(text));
        if (size >= 0 && sizes->sizes[size].is_live)
            return true;
    }
    return false;
}

// Every partial result stays within the limit, so that sums cannot overflow.
static visops_status check_limit(bool has_overflowed, int64_t value) {
    return has_overflowed || llabs(value) > VO_MAX_TENSOR_BYTES
               ? vo_invalid("a size is above the limit of 2^48")
               : VISOPS_OK;
}

static visops_status take_factor(const char **text, vo_point point, int64_t *value) {
    const char *start = skip_blanks(*text);
    const size_t length = name_length(start);
    if (strspn(start, DIGITS)) {
        *value = strtoll(start, (char **)text, 10);
        return check_limit(false, *value);
    }
    if (!length)
        return vo_invalid("expected a number or a size at '%.64s'", start);
    const int size = find_size(point.sizes, start, length);
    if (size < 0)
        return vo_invalid("there is no size '%.*s'", (int)length, start);
    *value = point.values[size];
    *text = start + length;
    return VISOPS_OK;
}

static visops_status take_product(const char **text, vo_point point, int64_t *value) {
    VO_TRY(take_factor(text, point, value));
    for (bool divides; (divides = vo_take(text, "/")) || vo_take(text, "*");) {
        int64_t factor;
        VO_TRY(take_factor(text, point, &factor));
        if (divides && !factor)
            return vo_invalid("a size is divided by 0");
        const bool has_overflowed = !divides && __builtin_mul_overflow(*value, factor, value);
        *value /= divides ? factor : 1;
        VO_TRY(check_limit(has_overflowed, *value));
    }
    return VISOPS_OK;
}

visops_status vo_take_expression(const char **text, vo_point point, int64_t *value) {
    *value = 0;
    bool is_negative = vo_take(text, "-");
    do {
        int64_t term;
        VO_TRY(take_product(text, point, &term));
        *value += is_negative ? -term : term;
        VO_TRY(check_limit(false, *value));
    } while ((is_negative = vo_take(text, "-")) || vo_take(text, "+"));
    return VISOPS_OK;
}

visops_status vo_read_list(const char *text, vo_point point, int64_t *numbers, int32_t *count) {
    *count = 0;
    if (!*skip_blanks(text))
        return VISOPS_OK;
    do {
        if (*count == VISOPS_MAX_RANK)
            return vo_invalid("a tensor has at most %d axes", VISOPS_MAX_RANK);
        VO_TRY(vo_take_expression(&text, point, &numbers[(*count)++]));
    } while (vo_take(&text, ","));
    return vo_expect_end(text);
}

static visops_status follow(const char *formula, vo_point point, int64_t *value) {
    VO_TRY(vo_take_expression(&formula, point, value));
    VO_TRY(vo_expect_end(formula));
    return *value < 0 ? vo_invalid("it comes to %" PRId64, *value) : VISOPS_OK;
}

static visops_status read_range(vo_sizes *sizes, const char *text, vo_size *size) {
    const vo_point none = {&(const vo_sizes){0}, NULL};
    VO_TRY(vo_take_expression(&text, none, &size->least));
    if (!vo_take(&text, ".."))
        return vo_expect_end(text);
    VO_TRY(follow(text, none, &size->most));
    if (size->least < 0 || size->least > size->most)
        return vo_invalid("a range starts at 0 or more, and has its least size first");
    const int64_t odd = (size->least + size->most) / 2 | 1;
    const int64_t points[VO_PROBES] = {size->most,      size->least, size->most - 1,
                                       size->least + 1, odd,         odd - 1};
    for (int probe = 0; probe < VO_PROBES; probe++)
        sizes->probes[probe][sizes->count] = vo_clamp(points[probe], size->least, size->most);
    return VISOPS_OK;
}

static visops_status read_formula(vo_sizes *sizes, const char *text, vo_size *size) {
    for (int probe = 0; probe < VO_PROBES; probe++)
        VO_TRY(follow(text, vo_probe(sizes, probe), &sizes->probes[probe][sizes->count]));
    size->formula = strdup(text);
    return size->formula ? VISOPS_OK : vo_out_of_memory();
}

visops_status vo_add_size(vo_sizes *sizes, const char *text) {
    const char *name = skip_blanks(text);
    const size_t length = name_length(name);
    text = name + length;
    if (!length || !vo_take(&text, "="))
        return vo_invalid("expected 'name = least..most' or 'name = expression'");
    if (length >= VO_MAX_SIZE_NAME)
        return vo_invalid("its name is longer than %d bytes", VO_MAX_SIZE_NAME - 1);
    if (find_size(sizes, name, length) >= 0)
        return vo_invalid("there is a size of that name already");
    if (sizes->count == VO_MAX_SIZES)
        return vo_invalid("a program has at most %d sizes", VO_MAX_SIZES);
    vo_size *size = &sizes->sizes[sizes->count];
    *size = (vo_size){.port = -1};
    memcpy(size->name, name, length);
    VO_TRY((strstr(text, "..") ? read_range : read_formula)(sizes, text, size));
    size->is_live = size->least < size->most || vo_names_live_size(sizes, text);
    sizes->count++;
    return VISOPS_OK;
}

void vo_show_sizes(vo_sizes *sizes, const char *shape, int port) {
    for (int axis = 0; *shape; axis++) {
        const char *name = skip_blanks(shape), *rest = skip_blanks(name + name_length(name));
        const int found = find_size(sizes, name, name_length(name));
        if (found >= 0 && (!*rest || *rest == ',') && sizes->sizes[found].port < 0) {
            sizes->sizes[found].port = port;
            sizes->sizes[found].axis = axis;
        }
        shape += strcspn(shape, ",");
        shape += *shape == ',';
    }
}

visops_status vo_complete_sizes(const vo_sizes *sizes, int64_t *values) {
    for (int i = 0; i < sizes->count; i++) {
        const vo_size *size = &sizes->sizes[i];
        if (size->formula && follow(size->formula, (vo_point){sizes, values}, &values[i]))
            return vo_invalid("the size %s: %s", size->name, visops_last_error());
        if (!size->formula && (values[i] < size->least || values[i] > size->most))
            return vo_invalid("%s is %" PRId64 ", but the program is for %" PRId64 " to %" PRId64,
                              size->name, values[i], size->least, size->most);
    }
    return VISOPS_OK;
}

void vo_free_sizes(vo_sizes *sizes) {
    for (int i = 0; i < sizes->count; i++)
        free(sizes->sizes[i].formula);
}
