// Index arithmetic without the divide instruction's long sequence.
#pragma once

#include "core/sizes.h"

#include <type_traits>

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
template <typename Integer>
struct ExactDivisor {
    using Unsigned = std::make_unsigned_t<Integer>;

    Integer value;
    Unsigned reciprocal;

    ExactDivisor() = default;
    explicit ExactDivisor(Integer divisor)
        : value(divisor), reciprocal(~Unsigned() / Unsigned(divisor)) {}
};

using WideDivisor = ExactDivisor<int64_t>;

template <typename Integer>
__device__ __forceinline__ Division<Integer> divide(decltype(+Integer()) dividend,
                                                    ExactDivisor<Integer> divisor) {
    Integer estimate;
    if constexpr (sizeof(Integer) == 8)
        estimate = Integer(__umul64hi(uint64_t(dividend), divisor.reciprocal));
    else
        estimate = Integer(__umulhi(uint32_t(dividend), divisor.reciprocal));
    const Integer rest = dividend - estimate * divisor.value;
    const bool is_short = rest >= divisor.value;
    return {estimate + is_short, is_short ? rest - divisor.value : rest};
}

} // namespace vo
