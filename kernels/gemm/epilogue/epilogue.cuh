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
    //
    // Unrolled, the boxes' code would overflow the instruction cache. As registers cannot be
    // indexed, the loop shifts the accumulator.
    __device__ __forceinline__ void finish(Accumulator<kN> &d, int row, int column,
                                           uint32_t buffer) const {
        constexpr int kBoxValues = kBoxColumns / 2, kRest = kN % kBoxColumns;
        const auto steps = Steps::of(p_, limits_, buffer);
        Place at = {row, column, row < p_.m ? min(column + kN, p_.n) : 0};
#pragma unroll 1
        for (int box = 0; box < kN / kBoxColumns && at.column < at.end;
             box++, at.column += kBoxColumns) {
            steps(first_columns<kBoxColumns>(d), at);
#pragma unroll
            for (int i = kBoxValues; i < kN / 2; i++)
                d.values[i - kBoxValues] = d.values[i];
        }
        if constexpr (kRest > 0) {
            if (at.column < at.end)
                steps(first_columns<kRest>(d), at);
        }
    }

  private:
    const Problem &p_;
    Limits<T> limits_;
    Bias<T, kN> bias_;
};

} // namespace vo::gemm
