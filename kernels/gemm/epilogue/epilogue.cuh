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

    __device__ static bool can_be_straight(const Problem &p) { return !p.epilogue.clip.low.data; }

    // Calls `function` with the steps before the store, in a form that has no branch.
    template <typename Function>
    __device__ __forceinline__ static void with_straight(const Problem &p, Function function) {
        with_activation<Precision::k16Bits>(p.epilogue.act, [&](auto activate) {
            function(chain(EachValue<decltype(activate)>{activate}, Round<T>()));
        });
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

    // wgmma could ignore the accumulator in place of these zeros. But ptxas would then keep the
    // last tile's values alive, and leave its epilogue too few registers to overlap its
    // instructions.
    __device__ __forceinline__ void begin(Accumulator<kN> &d) const {
        if (p_.epilogue.bias)
            bias_.spread(d);
        else
            d = {};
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
            steps(columns_of<kBoxColumns>(d), at);
#pragma unroll
            for (int i = kBoxValues; i < kN / 2; i++)
                d.values[i - kBoxValues] = d.values[i];
        }
        if constexpr (kRest > 0) {
            if (at.column < at.end)
                steps(columns_of<kRest>(d), at);
        }
    }

    // For a warp that takes many tiles, whose accumulators lie `row_step` apart. `buffer` holds one
    // of them. Alone on its scheduler, such a warp pays for every latency. So where TMA stores the
    // whole tile, the code is straight, and the boxes of an accumulator share one fence.
    template <int kSlices>
    __device__ __forceinline__ void finish(Accumulator<kN> (&d)[kSlices], int row, int row_step,
                                           int column, uint32_t buffer) const {
        if (!(p_.output.has_map && column + kN <= p_.n && Steps::can_be_straight(p_))) {
#pragma unroll 1
            for (int slice = 0; slice < kSlices; slice++) {
                finish(d[0], row + slice * row_step, column, buffer);
#pragma unroll
                for (int later = 1; later < kSlices; later++)
                    d[later - 1] = d[later];
            }
            return;
        }
        Steps::with_straight(p_, [&](auto steps) {
#pragma unroll
            for (int slice = 0; slice < kSlices; slice++)
                finish_straight(steps, d[slice], {row + slice * row_step, column, column + kN},
                                buffer);
        });
    }

  private:
    template <typename Straight>
    __device__ __forceinline__ void finish_straight(Straight steps, const Accumulator<kN> &d,
                                                    Place at, uint32_t buffer) const {
        constexpr int kBoxes = kN / kBoxColumns;
        RoundedBox boxes[kBoxes];
#pragma unroll
        for (int i = 0; i < kBoxes; i++)
            boxes[i] = steps(columns_of<kBoxColumns>(d, i * kBoxColumns),
                             Place{at.row, at.column + i * kBoxColumns, at.end});
        tma_store_wait_read();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kBoxes; i++)
            stage_box(boxes[i], buffer + i * kBoxBytes);
        store_by_tma<kBoxes>(p_.output, at, buffer);
    }

    const Problem &p_;
    Limits<T> limits_;
    Bias<T, kN> bias_;
};

} // namespace vo::gemm
