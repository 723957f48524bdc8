// The multistage main loop on mma.sync. All threads copy and multiply. A stage holds one k-block as
// in the wgmma kernel, and each step's fragments are read during the step before, so that one
// barrier for each k-block delays no product.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/gemm/scheduler.cuh"
#include "kernels/gemm/split.cuh"

namespace vo::gemm {

constexpr int kWarpColumns = 64;

// A block's tile, of which a warp takes kWarpM rows by 64 columns.
template <int kTileM, int kTileN, int kWarpM>
struct BlockShape {
    static constexpr int kM = kTileM, kN = kTileN, kRowBlocks = kWarpM / kWarpRows;
    static constexpr int kWarpsAcross = kN / kWarpColumns;
    static constexpr int kThreads = kM / kWarpM * kWarpsAcross * kWarp;
    // Where it can, it stays within the 99 KiB of sm_86, sm_89 and sm_120.
    static constexpr int kStageBytes = (kM + kN) * kSwizzleBytes;
    static constexpr int kStages = kStageBytes <= 24 * 1024 ? 4 : 3, kBytes = kStages * kStageBytes;

    __device__ static int warp_row() { return threadIdx.x / kWarp / kWarpsAcross * kWarpM; }
    __device__ static int warp_column() {
        return threadIdx.x / kWarp % kWarpsAcross * kWarpColumns;
    }
};

// The copies run ahead into the block's next tile, so they go on during the epilogue.
template <typename Math, typename Shape, typename Loader>
class MmaMainloop {
  public:
    using Result = Accumulator<kWarpColumns>[Shape::kRowBlocks];

    __device__ __forceinline__ MmaMainloop(const Scheduler &s, Loader loader, uint32_t memory)
        : s_(s), loader_(loader), memory_(memory), stage_(memory),
          free_(memory + (kStages - 1) * Shape::kStageBytes) {
        loader_.move_to(s.at(number_));
#pragma unroll 1
        for (int i = 0; i < kStages - 1; i++) {
            loader_.load(ahead_, memory + i * Shape::kStageBytes);
            commit();
        }
    }

    // Before the first tile.
    __device__ __forceinline__ void wait_for_first() const {
        wait_for(0);
    }

    // Adds the next tile's product to `d`.
    __device__ __forceinline__ void operator()(Result &d) {
        Fragments fragments[2];
        fragments[0].read(stage_, 0);
#pragma unroll 1
        for (int k_block = 1; k_block <= s_.k_blocks; k_block++) {
            Result batch = {};
#pragma unroll
            for (int step = 0; step < kSteps; step++) {
                if (step == kSteps - 1) {
                    commit();
                    free_ = stage_;
                    stage_ = stage_ == memory_ + (kStages - 1) * Shape::kStageBytes
                                 ? memory_
                                 : stage_ + Shape::kStageBytes;
                    wait_for(k_block < s_.k_blocks ? k_block : 0);
                }
                fragments[(step + 1) % 2].read(stage_, (step + 1) % kSteps);
                if (step < kSteps - 1)
                    loader_.template load<kSteps - 1>(ahead_, free_, step);
                fragments[step % 2].multiply(kParts<Math> == 1 ? d : batch);
            }
#pragma unroll
            for (int i = 0; i < Shape::kRowBlocks * (kParts<Math> - 1); i++)
                add_batch(d[i], batch[i]);
        }
    }

    // Between tiles, the block may use this stage, and must then pass a barrier.
    __device__ uint32_t free_stage() const {
        return free_;
    }

  private:
    static constexpr int kSteps = kSwizzleBytes / kStepBytes, kStages = Shape::kStages;

    // Past the last tile, it stays beyond K, where nothing is read.
    __device__ __forceinline__ void commit() {
        cp_async_commit_group();
        if (__builtin_expect(++ahead_ == s_.k_blocks, 0) && (number_ += gridDim.x) < s_.count) {
            ahead_ = 0;
            loader_.move_to(s_.at(number_));
        }
    }

    __device__ __forceinline__ void wait_for(int k_block) const {
        cp_async_wait_group<kStages - 2>();
        loader_.finish(k_block, stage_);
        __syncthreads();
    }

    // A warp's words of one step.
    struct Fragments {
        Operand<1> a[Shape::kRowBlocks];
        Fragment b[kWarpColumns / 16];

        __device__ __forceinline__ void read(uint32_t stage, int step) {
            const auto rows_at = [=](int row) {
                return stage + (fragment_offset() ^ step * kStepBytes) + row * kSwizzleBytes;
            };
#pragma unroll
            for (int i = 0; i < Shape::kRowBlocks; i++)
                a[i].steps[0] = ldmatrix(rows_at(Shape::warp_row()) + i * 16 * kSwizzleBytes);
            const uint32_t columns = stage + (columns_offset() ^ step * kStepBytes) +
                                     (Shape::kM + Shape::warp_column()) * kSwizzleBytes;
#pragma unroll
            for (int j = 0; j < kWarpColumns / 16; j++)
                b[j] = ldmatrix(columns + j * 16 * kSwizzleBytes);
        }

        __device__ __forceinline__ void multiply(Result &d) const {
            SplitOperand<Math, 1> rows[Shape::kRowBlocks];
#pragma unroll
            for (int i = 0; i < Shape::kRowBlocks; i++)
                rows[i] = SplitOperand<Math, 1>(a[i]);
#pragma unroll
            for (int j = 0; j < kWarpColumns / 8; j++) {
                const auto b0 = parts_of<Math, true>(b[j / 2][j % 2 * 2]),
                           b1 = parts_of<Math, true>(b[j / 2][j % 2 * 2 + 1]);
                for_each_term<Math, 1>([&](auto math, int, int a_part, int b_part) {
#pragma unroll
                    for (int i = 0; i < Shape::kRowBlocks; i++)
                        mma_sync<decltype(math)>(&d[i].values[4 * j],
                                                 rows[i].parts[a_part].steps[0], b0[b_part],
                                                 b1[b_part]);
                });
            }
        }
    };

    // As fragment_offset, but the two words of each 8 columns land in neighbouring registers.
    __device__ static int columns_offset() {
        const int lane = threadIdx.x % kWarp;
        return swizzled(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    }

    const Scheduler &s_;
    Loader loader_;
    uint32_t memory_, stage_, free_;
    int number_ = blockIdx.x, ahead_ = 0; // the tile and the k-block to load next
};

} // namespace vo::gemm
