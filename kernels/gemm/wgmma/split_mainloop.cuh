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

    __device__ SplitMainloop(const Problem &p, int warp, Limits<float> limits)
        : p_(p), a_(kept_by_lane(warp * kWarpRows * kSwizzleBytes + fragment_offset())),
          b_(kept(p.scheduler.tile_m * kSwizzleBytes)), limits_(limits),
          varies_(kept(varies_by_column(p.a_clip) || limits.spoil_padding())) {}

    __device__ __forceinline__ void operator()(Result &d, bool, Consumer &consumer, int k_block,
                                               int end, Handover) const {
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
            a.steps[step] = ldmatrix(block.stage.address + a_ ^ step * kStepBytes);
        if (varies_) {
            const auto held =
                Limits<float>::at(p_.a_clip, k_block * kBlockFloats + threadIdx.x % kWarp, p_.k);
            clip_words(a, [&](int word) { return held.of_word(word); });
        } else if (p_.a_clip.low.data) {
            clip_words(a, [&](int) { return limits_; });
        }
        block.a = SplitOperand<Math, kBlockSteps>(a);
    }

    // A group for each term, the small ones first.
    __device__ __forceinline__ void start(Accumulator<kN> &batch, Block &block,
                                          bool accumulates) const {
        constexpr int kPartBytes = kPartRows * kSwizzleBytes;
        const auto b = MatrixDescriptor::swizzled(block.stage.address + b_, 2 * kPartBytes);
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

    const Problem &p_;
    uint32_t a_, b_; // in a stage
    Limits<float> limits_;
    bool varies_;
};

} // namespace vo::gemm
