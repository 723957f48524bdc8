// Seeded random numbers (SplitMix64), the same on every machine.
#pragma once

#include "core/sizes.h"

typedef struct vo_random {
    uint64_t state;
} vo_random;

// Spreads every bit of `bits` over the result.
VO_INLINE uint64_t vo_mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

VO_INLINE uint64_t vo_random_bits(vo_random *random) {
    return vo_mix(random->state += 0x9e3779b97f4a7c15);
}

VO_INLINE int64_t vo_random_below(vo_random *random, int64_t limit) {
    return (int64_t)(vo_random_bits(random) % (uint64_t)limit);
}

// In [0, 1).
VO_INLINE double vo_random_uniform(vo_random *random) {
    return (double)(int64_t)(vo_random_bits(random) >> 11) * 0x1p-53;
}

// Nearly normal, with variance 1: a sum of four uniform numbers.
VO_INLINE double vo_random_normal(vo_random *random) {
    const uint64_t bits = vo_random_bits(random);
    const uint64_t sum =
        (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((double)(int64_t)sum - 2 * 65535.0) * (1.7320508075688772 / 65536);
}
