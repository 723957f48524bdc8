#include "core/sizes.h"

#include <inttypes.h>
#include <string.h>

bool vo_tensor_fits(const visops_tensor *tensor) {
    int64_t bytes = (int64_t)visops_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(bytes, vo_max(tensor->shape[axis], 1), &bytes))
            return false;
    return bytes <= VO_MAX_TENSOR_BYTES;
}

int64_t vo_tensor_elements(const visops_tensor *tensor) {
    int64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    return elements;
}

int64_t vo_tensor_bytes(const visops_tensor *tensor) {
    return vo_tensor_elements(tensor) * (int64_t)visops_dtype_size(tensor->dtype);
}

int64_t vo_tensor_span(const visops_tensor *tensor) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    return (last + 1) * (int64_t)visops_dtype_size(tensor->dtype);
}

void vo_tensor_position(const visops_tensor *tensor, int64_t offset, int64_t *position) {
    for (int axis = 0; axis < tensor->rank; axis++)
        position[axis] = offset / tensor->strides[axis] % tensor->shape[axis];
}

visops_status vo_import_struct(const char *name, const void *given, size_t least, void *defaults,
                               size_t size) {
    if (!given)
        return vo_invalid("%s is NULL", name);
    const uint64_t given_size = *(const uint64_t *)given;
    if (given_size < least || given_size % sizeof(uint64_t))
        return vo_invalid("%s has struct_size %" PRIu64 ", expected %zu: set it up with its _INIT "
                          "macro",
                          name, given_size, size);
    if (given_size > size)
        return vo_invalid("%s has struct_size %" PRIu64 ", but visops " VISOPS_VERSION
                          " knows %zu bytes: it is not set up, or is from a later release",
                          name, given_size, size);
    memcpy((uint64_t *)defaults + 1, (const uint64_t *)given + 1, given_size - sizeof(uint64_t));
    return VISOPS_OK;
}
