// Integer arithmetic on sizes, checked where a caller's numbers can overflow it.
#pragma once

#include "core/error.h"
#include "visops/tensor.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __CUDACC__
#define VO_INLINE static __host__ __device__ __forceinline__
#else
#define VO_INLINE static inline __attribute__((always_inline))
#endif

#define VO_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define VO_KIB INT64_C(1024)
#define VO_MIB (1024 * VO_KIB)
// No tensor is larger, so sums and small multiples of sizes cannot overflow.
#define VO_MAX_TENSOR_BYTES (INT64_C(1) << 48)

VO_INLINE int64_t vo_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

VO_INLINE int64_t vo_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

VO_INLINE int64_t vo_clamp(int64_t value, int64_t low, int64_t high) {
    return vo_max(low, vo_min(value, high));
}

VO_INLINE int64_t vo_ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

VO_INLINE int64_t vo_round_up(int64_t value, int64_t multiple) {
    return vo_ceil_div(value, multiple) * multiple;
}

// The least power of two that is at least `value`.
VO_INLINE int64_t vo_power_of_two(int64_t value) {
    int64_t power = 1;
    while (power < value)
        power *= 2;
    return power;
}

// `alignment` is a power of two.
VO_INLINE void *vo_align_up(void *pointer, uintptr_t alignment) {
    return pointer ? (char *)pointer + (-(uintptr_t)pointer & (alignment - 1)) : pointer;
}

VO_BEGIN_C
// Whether the tensor stays within VO_MAX_TENSOR_BYTES, with empty axes counted as 1.
bool vo_tensor_fits(const visops_tensor *tensor);
int64_t vo_tensor_elements(const visops_tensor *tensor);
int64_t vo_tensor_bytes(const visops_tensor *tensor);
// The bytes from the first element to the end of the last, gaps included. It must not be empty.
int64_t vo_tensor_span(const visops_tensor *tensor);
// The logical position of the element at `offset` in a dense tensor's memory.
void vo_tensor_position(const visops_tensor *tensor, int64_t offset, int64_t *position);

// Copies a caller's struct over `defaults`, so fields that the caller's release lacked keep them.
// `least` is the struct's size in its first release.
visops_status vo_import_struct(const char *name, const void *given, size_t least, void *defaults,
                               size_t size);
VO_END_C

#define VO_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))
