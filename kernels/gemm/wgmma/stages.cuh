// The pipeline of the wgmma kernel. A stage holds one k-block: the tile's rows of A, then its rows
// of B. A producer warp for each fills it, and the consumer warps of all blocks that share its
// loads release it.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/gemm/epilogue/store.cuh"

namespace vo::gemm {

constexpr int kProducerWarps = 4, kConsumerWarps = 8;
constexpr int kMostStages = 16; // of a block

enum Side { A, B, kSides };

// The consumers' named barriers.
enum NamedBarrier { kNoBarrier, kSplitK, kFirstsTurn, kSecondsTurn };

// Orders the main loops of the two consumer warpgroups.
struct Handover {
    static constexpr int kNever = -1;

    int waits_at = kNever; // a k-block
    NamedBarrier from = kNoBarrier, to = kNoBarrier;

    __device__ __forceinline__ void before(int k_block) const {
        if (k_block == waits_at)
            bar_sync(from, kConsumerWarps * kWarp);
    }

    // Once the tile's last product has been started.
    __device__ __forceinline__ void after_last() const {
        if (to)
            bar_arrive(to, kConsumerWarps * kWarp);
    }
};

struct Stages : StageLayout {
    __device__ static uint32_t memory() {
        extern __shared__ __align__(1024) uint4 stage_memory[];
        return shared_address(stage_memory);
    }

    // The epilogue's buffers follow the block's pipelines.
    __device__ uint32_t buffer_of(const Scheduler &s, int consumer_warp, int boxes = 1) const {
        return kept(memory() + s.pipelines * count * bytes + consumer_warp * boxes * kBoxBytes);
    }

    // For a whole warp.
    __device__ Pipeline pipeline(int index) const {
        __shared__ Pipeline::Barriers barriers[kMostStages];
        return {kept(shared_address(barriers + index * count)),
                kept(memory() + index * count * bytes), int(kept(count)), int(kept(bytes))};
    }

    // For one warp, before a barrier of all blocks that share their loads.
    __device__ void init(const Scheduler &s, int consumer_warps) const {
        const Pipeline all = pipeline(0);
        if (const int stage = threadIdx.x % kWarp; stage < s.pipelines * count)
            all.init(stage, kSides, consumer_warps * s.cluster.multicast());
    }
};

// A consumer warp's side. It has a lane to tell each block that fills its stages.
class Consumer {
  public:
    struct Stage {
        uint32_t address;
        Mbarrier empty;
    };

    __device__ Consumer(const Stages &stages, const Scheduler &s, int pipeline)
        : pipeline_(stages.pipeline(pipeline)) {
        const int blocks = s.cluster.multicast(), lane = threadIdx.x % kWarp;
        const uint32_t empty = pipeline_.empty({}).address;
        first_empty_ =
            kept_by_lane(lane < blocks ? mapa(blocks == 1 ? blockIdx.x : lane, empty) : 0);
    }

    __device__ __forceinline__ Stage wait() {
        const Stage full = {pipeline_.consumer_wait(cursor_),
                            {first_empty_ + cursor_.stage * uint32_t(sizeof(Pipeline::Barriers))}};
        pipeline_.advance(cursor_);
        return full;
    }

    // Until the next `wait` would return at once.
    __device__ void peek() const { pipeline_.consumer_wait(cursor_); }

    // Past stages that are another consumer's.
    __device__ void skip(int count) {
        const int stage = cursor_.stage + count;
        cursor_ = {stage % pipeline_.stages, cursor_.phase ^ stage / pipeline_.stages % 2};
    }

    __device__ __forceinline__ void release(Stage stage) const {
        if (first_empty_)
            stage.empty.arrive_in_cluster();
    }

  private:
    Pipeline pipeline_;
    Pipeline::Cursor cursor_ = {};
    uint32_t first_empty_;
};

} // namespace vo::gemm
