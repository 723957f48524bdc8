// The product of a warp's 16 rows in registers and weights in shared memory, on mma.sync or wgmma.
#pragma once

#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/gemm/split.cuh"

namespace vo {

// Weights lie in core matrices, as [step][part][8 columns][4 words of K][column][word]. These are
// the bytes of one part of one step.
template <int kN>
constexpr int kPartBytes = kN *kStepBytes;

// In both engines, `multiply` adds to the accumulator, or with kFresh replaces it. `meanwhile` is
// other work, which may overlap with the product. The weights have kStored parts.
struct Mma {
    static constexpr int kCapability = 80;

    template <typename Math, bool kFresh, int kStored, int kSteps, int kN, typename Work>
    __device__ static void multiply(Accumulator<kN> &d, SplitOperand<Math, kSteps> a,
                                    uint32_t weights, Work meanwhile) {
        meanwhile();
        if (kFresh)
            d = {};
        const uint32_t own = weights + threadIdx.x % 32 * 16;
        for_each_term<Math, kSteps>([&](auto math, int step, int a_part, int b_part) {
            const uint32_t start = own + (step * kStored + b_part % kStored) * kPartBytes<kN>;
#pragma unroll
            for (int i = 0; i < kN / 16; i++) {
                Fragment b = ldmatrix(start + i * kPartBytes<16>);
#pragma unroll
                for (uint32_t &word : b.values)
                    word = kStored < kParts<Math> ? parts_of<Math, true>(word)[b_part] : word;
                mma_sync<decltype(math)>(&d.values[8 * i], a.parts[a_part].steps[step], b[0], b[1]);
                mma_sync<decltype(math)>(&d.values[8 * i + 4], a.parts[a_part].steps[step], b[2],
                                         b[3]);
            }
        });
    }
};

struct Wgmma {
    static constexpr int kCapability = 90;

    template <typename Math, bool kFresh, int kStored, int kSteps, int kN, typename Work>
    __device__ static void multiply(Accumulator<kN> &d, SplitOperand<Math, kSteps> a,
                                    uint32_t weights, Work meanwhile) {
        static_assert(kStored == kParts<Math>);
        const auto b = MatrixDescriptor::unswizzled(weights, kPartBytes<4>, kPartBytes<8>);
#pragma unroll
        for (int i = 0; i < kSteps * kParts<Math>; i++)
            fence_registers(a.parts[i / kSteps].steps[i % kSteps]);
        if (!kFresh)
            fence_registers(d.values);
        wgmma_fence();
        bool accumulates = !kFresh;
        for_each_term<Math, kSteps>([&](auto math, int step, int a_part, int b_part) {
            wgmma<decltype(math)>(d.values, a.parts[a_part].steps[step],
                                  b + (step * kStored + b_part) * kPartBytes<kN>, accumulates);
            accumulates = true;
        });
        wgmma_commit_group();
        meanwhile();
        wgmma_wait_group<0>();
        fence_registers(d.values);
    }
};

// For a whole warp: adds a batch that is the split product of `a`, computing again without parts
// what has overflowed. weight(word, lane, column) gives the other factor of that word of that lane
// of a quad.
template <int kN, int kSteps, typename Weight>
__device__ __forceinline__ void add_mended(Accumulator<kN> &total, Accumulator<kN> batch,
                                           const Operand<kSteps> &a, Weight weight) {
    if (__builtin_expect(__any_sync(~0U, !is_surely_finite(batch)), 0)) {
        Accumulator<kN> plain; // in local memory
#pragma unroll 1
        for (int slot = 0; slot < kN / 4; slot++) {
            float of_row[2] = {};
#pragma unroll 1
            for (int lane = 0; lane < 4; lane++) {
#pragma unroll
                for (int i = 0; i < 4 * kSteps; i++)
                    of_row[i % 2] =
                        fmaf(__uint_as_float(__shfl_sync(~0U, a.at(i % 2, i / 2), lane, 4)),
                             weight(i / 2, lane, plain.column_of(slot)), of_row[i % 2]);
            }
            plain.at(0, slot) = of_row[0], plain.at(1, slot) = of_row[1];
        }
#pragma unroll
        for (int i = 0; i < kN / 2; i++) {
            if (!isfinite(batch.values[i])) {
                total.values[i] += plain.values[i];
                batch.values[i] = 0;
            }
        }
    }
    add_batch(total, batch);
}

// In f32, each call is one batch.
template <typename Engine, typename Math, int kStored, int kSteps, int kN, typename Work>
__device__ __forceinline__ void add_product(Accumulator<kN> &total, const Operand<kSteps> &a,
                                            const SplitOperand<Math, kSteps> &split,
                                            uint32_t weights, Work meanwhile) {
    if constexpr (kParts<Math> == 1) {
        Engine::template multiply<Math, false, kStored>(total, split, weights, meanwhile);
    } else {
        Accumulator<kN> batch;
        Engine::template multiply<Math, true, kStored>(batch, split, weights, meanwhile);
        add_mended(total, batch, a, [&](int word, int lane, int column) {
            const uint32_t high = weights + word / 2 * kStored * kPartBytes<kN> +
                                  column / 8 * kPartBytes<8> + word % 2 * kPartBytes<4> +
                                  column % 8 * 16 + lane * 4;
            const uint32_t first = *in_shared<const uint32_t>(high);
            return kStored == 1
                       ? __uint_as_float(first)
                       : recover<Math>(first, *in_shared<const uint32_t>(high + kPartBytes<kN>));
        });
    }
}

} // namespace vo
