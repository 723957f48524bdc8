// A warp's epilogue in 16 bits, for 16 rows by N columns. The accumulator starts from the bias, and
// ends in a chain of steps.
#pragma once

#include "kernels/gemm/epilogue/bias.cuh"
#include "kernels/gemm/epilogue/store.cuh"

namespace vo::gemm {

// Those of a Gemm.
template <typename T, bool kUsesTma>
struct LinearSteps {
    using Element = T;

    __device__ __forceinline__ static auto of(const Problem &p, Limits<T> limits, uint32_t buffer) {
        return chain(Activate{p.epilogue.act}, Round<T>(), Clip<T>{p.epilogue.clip, limits},
                     Store<kUsesTma>{p, buffer});
    }
};

template <typename Steps, int kN>
class Epilogue {
    using T = typename Steps::Element;

  public:
    __device__ Epilogue(const Problem &p, Limits<T> limits) : p_(p), limits_(limits) {}

    // Well before `begin`. Of those that split K, only the first takes the bias.
    __device__ __forceinline__ void prefetch(int column, bool takes_bias = true) {
        bias_.load(takes_bias ? p_.epilogue.bias : nullptr, column, p_.n);
    }

    // Tells whether the main loop must add to the accumulator. If not, it is left as it was.
    __device__ __forceinline__ bool begin(Accumulator<kN> &d) const {
        if (p_.epilogue.bias)
            bias_.spread(d);
        return p_.epilogue.bias;
    }

    // `buffer` is kBoxBytes of shared memory for the warp. A box is stored while the next is
    // computed, as a multiprocessor stores only 32 bytes a cycle.
    template <int kFirst = 0>
    __device__ __forceinline__ void finish(Accumulator<kN> &d, int row, int column,
                                           uint32_t buffer) const {
        constexpr int kCount = kN - kFirst < kBoxColumns ? kN - kFirst : kBoxColumns;
        const Place at = {row, column + kFirst, min(column + kN, p_.n)};
        if (row >= p_.m || at.column >= at.end)
            return;
        Steps::of(p_, limits_, buffer)(columns_of<kFirst, kCount>(d), at);
        if constexpr (kFirst + kCount < kN)
            finish<kFirst + kCount>(d, row, column, buffer);
    }

  private:
    const Problem &p_;
    Limits<T> limits_;
    Bias<T, kN> bias_;
};

} // namespace vo::gemm
