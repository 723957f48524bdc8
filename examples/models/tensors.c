#include "tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void *doubled(const void *array, int64_t count, size_t size) {
    void *larger = take(2 * count + 1, size);
    return count ? memcpy(larger, array, (size_t)count * size) : larger;
}

void add_tensor(tensor_list *list, const char *name, visops_tensor tensor) {
    if (!(list->count & (list->count - 1))) {
        list->names = doubled(list->names, list->count, sizeof(char *));
        list->tensors = doubled(list->tensors, list->count, sizeof tensor);
    }
    list->names[list->count] = name;
    list->tensors[list->count++] = tensor;
}

void *add_table(tensor_list *list, const char *name, visops_dtype dtype, int32_t rank,
                const int64_t *shape) {
    visops_tensor table = visops_dense(NULL, dtype, rank, shape);
    table.data = take(elements_of(&table), visops_dtype_size(dtype));
    add_tensor(list, name, table);
    return table.data;
}

// The last of that name, so that a model's table stands in place of a file's.
visops_tensor *find_tensor(const tensor_list *list, const char *name) {
    for (int64_t i = list->count; i-- > 0;)
        if (!strcmp(list->names[i], name))
            return &list->tensors[i];
    return NULL;
}

int64_t elements_of(const visops_tensor *tensor) {
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    return elements;
}

uint64_t bytes_of(const visops_tensor *tensor) {
    return (uint64_t)elements_of(tensor) * visops_dtype_size(tensor->dtype);
}

int64_t integer_at(const visops_tensor *tensor, int64_t index) {
    union {
        int32_t narrow;
        int64_t wide;
    } value;
    const uint64_t size = visops_dtype_size(tensor->dtype);
    memcpy(&value, (const char *)tensor->data + (uint64_t)index * size, size);
    return tensor->dtype == VISOPS_I32 ? value.narrow : value.wide;
}

static double widened_f16(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                             : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                            : ldexp(fraction, -24);
    return bits >> 15 ? -magnitude : magnitude;
}

double real_at(const visops_tensor *tensor, int64_t index) {
    const char *data = tensor->data;
    union {
        double wide;
        float single;
        uint16_t halves[2]; // bf16 is the upper half of f32
    } value = {0};
    if (tensor->dtype == VISOPS_F64) {
        memcpy(&value, data + 8 * index, 8);
        return value.wide;
    }
    if (tensor->dtype == VISOPS_F32)
        memcpy(&value, data + 4 * index, 4);
    else
        memcpy(&value.halves[1], data + 2 * index, 2);
    return tensor->dtype == VISOPS_F16 ? widened_f16(value.halves[1]) : value.single;
}

bool holds_reals(const visops_tensor *tensor) {
    return tensor->dtype >= VISOPS_F32 && tensor->dtype <= VISOPS_F64;
}

const char *shape_of(const visops_tensor *tensor) {
    const char *extents = "";
    for (int axis = 0; axis < tensor->rank; axis++)
        extents = text("%s%s%" PRId64, extents, axis ? ", " : "", tensor->shape[axis]);
    return text("[%s]", extents);
}
