// Looking at large results where they lie, so that checking a candidate needs no large copy.
#pragma once

#include "arch/device.h"
#include "core/random.h"

// `count` elements of `size` bytes each, with a gap after every `row` of them if `gap` is not 0.
typedef struct vo_elements {
    const void *data;
    int64_t count;
    int size;
    int64_t row, gap;
} vo_elements;

typedef struct vo_census {
    uint64_t hash;
    uint64_t poisoned;   // elements whose every byte is the poison
    uint64_t not_finite; // elements with all the exponent's bits
} vo_census;

VO_INLINE uint64_t vo_element_bits(vo_elements elements, int64_t index) {
    index += elements.gap ? index / elements.row * elements.gap : 0;
    switch (elements.size) {
    case 1:
        return ((const uint8_t *)elements.data)[index];
    case 2:
        return ((const uint16_t *)elements.data)[index];
    case 4:
        return ((const uint32_t *)elements.data)[index];
    default:
        return ((const uint64_t *)elements.data)[index];
    }
}

// Censuses of any split of the elements add up to that of the whole.
VO_INLINE void vo_census_count(vo_census *census, vo_elements elements, int64_t index, int poison,
                               uint64_t exponent_bits) {
    const uint64_t bits = vo_element_bits(elements, index);
    census->hash += vo_mix(bits + 0x9e3779b97f4a7c15 * (uint64_t)index);
    census->poisoned += bits == (0x0101010101010101 * (uint64_t)poison) >> (64 - 8 * elements.size);
    census->not_finite += exponent_bits && (bits & exponent_bits) == exponent_bits;
}

VO_BEGIN_C
visops_status vo_take_census(const vo_device *device, vo_elements elements, int poison,
                             uint64_t exponent_bits, vo_census *census);
// `picks` is on the host. Each holds an element's index, and gets that element's bits.
visops_status vo_pick(const vo_device *device, vo_elements elements, uint64_t *picks,
                      int64_t count);

visops_status vo_take_census_cuda(vo_elements elements, int poison, uint64_t exponent_bits,
                                  vo_census *census);
visops_status vo_pick_cuda(vo_elements elements, uint64_t *picks, int64_t count);
VO_END_C
