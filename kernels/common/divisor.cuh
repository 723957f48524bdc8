// Index arithmetic without the divide instruction's long sequence.
#pragma once

#include "core/sizes.h"

namespace vo {

// Division by a multiplication. Exact while dividend * divisor < 2^31.
struct Divisor {
    int value;
    uint32_t reciprocal;

    Divisor() = default;
    __host__ __device__ explicit Divisor(int divisor)
        : value(divisor), reciprocal(0x80000000U / uint32_t(divisor) + 1) {}
};

template <typename Integer>
struct Division {
    Integer quotient, remainder;
};

__device__ __forceinline__ Division<int> divide(int dividend, Divisor divisor) {
    const int quotient = int(__umulhi(2 * uint32_t(dividend), divisor.reciprocal));
    return {quotient, dividend - quotient * divisor.value};
}

// The same for any dividend that is not negative.
struct WideDivisor {
    int64_t value;
    uint64_t reciprocal;

    WideDivisor() = default;
    explicit WideDivisor(int64_t divisor)
        : value(divisor), reciprocal(UINT64_MAX / uint64_t(divisor)) {}
};

__device__ __forceinline__ Division<int64_t> divide(int64_t dividend, WideDivisor divisor) {
    const int64_t estimate = int64_t(__umul64hi(uint64_t(dividend), divisor.reciprocal));
    const int64_t rest = dividend - estimate * divisor.value;
    const bool is_short = rest >= divisor.value;
    return {estimate + is_short, is_short ? rest - divisor.value : rest};
}

} // namespace vo
