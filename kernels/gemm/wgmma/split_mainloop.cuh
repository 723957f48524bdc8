// The main loop of a consumer warp in f32. While one k-block is in the tensor cores, the next is
// read, clipped and split in registers. B comes split, with two rows for each column.
#pragma once

#include "kernels/gemm/split_weights.cuh"
#include "kernels/gemm/wgmma/mainloops.cuh"

namespace vo::gemm {

constexpr int kBlockFloats = kSwizzleBytes / sizeof(float);

// The k-blocks of a batch. PairedTf32's own error exceeds what a second one truncates.
template <typename Math>
constexpr int kBatchBlocks = std::is_same_v<Math, PairedTf32> ? 2 : 1;

template <typename Math, int kN>
class SplitMainloop {
  public:
    using Element = float;
    using Result = Accumulator<kN>[1];
    static constexpr int kRowsOfColumn = 2;
    static constexpr bool kHasSlack = false, kNormalises = false;

    __device__ SplitMainloop(const Problem &p, int warp, Limits<float> limits)
        : source_(p, warp, limits) {}

    __device__ __forceinline__ void operator()(Result &d, Consumer &consumer, int k_block, int end,
                                               Handover) const {
        Accumulator<kN> batch, &total = d[0];
        Block even, odd;
        prepare(even, consumer, k_block);
#pragma unroll 1
        for (; k_block + 1 < end; k_block += 2) {
            start(batch, even, false);
            prepare(odd, consumer, k_block + 1);
            if constexpr (kBatchBlocks<Math> == 2) {
                start(batch, odd, true);
                wgmma_wait_group<2>();
                consumer.release(even.stage);
            } else {
                finish(total, batch, consumer, even);
                start(batch, odd, false);
            }
            if (k_block + 2 < end)
                prepare(even, consumer, k_block + 2);
            finish(total, batch, consumer, odd);
        }
        if (k_block < end) {
            start(batch, even, false);
            finish(total, batch, consumer, even);
        }
    }

  private:
    struct Block {
        Consumer::Stage stage;
        SplitOperand<Math, kBlockSteps> a;
    };

    __device__ __forceinline__ void prepare(Block &block, Consumer &consumer, int k_block) const {
        block.stage = consumer.wait();
        Operand<kBlockSteps> a;
#pragma unroll
        for (int step = 0; step < kBlockSteps; step++)
            a.steps[step] = source_.read(block.stage, step);
        if (source_.varies) {
            const auto held = source_.limits_of(k_block);
            clip_words(a, [&](int word) { return held.of_word(word); });
        } else if (source_.p.a_clip.low.data) {
            clip_words(a, [&](int) { return source_.uniform; });
        }
        block.a = SplitOperand<Math, kBlockSteps>(a);
    }

    // A group for each term, the small ones first.
    __device__ __forceinline__ void start(Accumulator<kN> &batch, Block &block,
                                          bool accumulates) const {
        constexpr int kPartBytes = kPartRows * kSwizzleBytes;
        const auto b = MatrixDescriptor::swizzled(block.stage.address + source_.b, 2 * kPartBytes);
        for_each_term<Math, 1>([&](auto math, int, int a_part, int b_part) {
            wgmma_group<decltype(math)>(batch.values, block.a.parts[a_part].steps,
                                        b + b_part * kPartBytes, accumulates);
            accumulates = true;
        });
    }

    __device__ __forceinline__ void finish(Accumulator<kN> &total, Accumulator<kN> &batch,
                                           const Consumer &consumer, const Block &last) const {
        wgmma_wait_group<0>();
        fence_registers(batch.values);
        consumer.release(last.stage);
        add_batch(total, batch);
    }

    RegisterSource<float> source_;
};

} // namespace vo::gemm
