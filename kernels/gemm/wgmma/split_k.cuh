// The reduction of split-K, within a block and across its cluster, in a fixed order.
#pragma once

#include "kernels/cuda/accumulator.cuh"
#include "kernels/gemm/wgmma/stages.cuh"

namespace vo::gemm {

// The splits take turns to own a warp's rows.
__device__ __forceinline__ int owner_of_rows(const Scheduler &s, int warp) {
    const int blocks = s.cluster.k, turn = warp >> (__ffs(blocks) - 1);
    return (warp & (blocks - 1)) * s.pipelines + (turn & (s.pipelines - 1));
}

// For all consumer warps of a cluster with one tile. The owner of a warp's rows gets the others'
// partial sums through its block's stages.
template <int kN>
__device__ __forceinline__ void reduce_split_k(Accumulator<kN> &d, const Scheduler &s, int own,
                                               int warp) {
    constexpr int kPacks = kN / 8;
    using Four = Pack<float, 4>;
    const int blocks = s.cluster.k;
    const int block = warp & (blocks - 1), turn = warp >> (__ffs(blocks) - 1);
    const int owner = owner_of_rows(s, warp);
    Four *partials = in_shared<Four>(Stages::memory()) + turn * s.splits() * kPacks * kWarp +
                     threadIdx.x % kWarp;
    const auto synchronise = [&](auto arrive_in_cluster) {
        if (blocks == 1)
            return bar_sync(kSplitK, kConsumerWarps * kWarp);
        arrive_in_cluster();
        cluster_wait();
    };
    synchronise([] { cluster_arrive_relaxed(); }); // all stages are free
    if (own != owner) {
        auto *there = static_cast<Four *>(
            __cluster_map_shared_rank(partials, blocks == 1 ? blockIdx.x : block));
#pragma unroll
        for (int i = 0; i < kPacks; i++)
            store(there + (own * kPacks + i) * kWarp,
                  Four{d.values[4 * i], d.values[4 * i + 1], d.values[4 * i + 2],
                       d.values[4 * i + 3]});
    }
    synchronise([] { cluster_arrive(); });
    if (own != owner)
        return;
#pragma unroll 1
    for (int split = 0; split < s.splits(); split++) {
        if (split == owner)
            continue;
#pragma unroll
        for (int i = 0; i < kPacks; i++) {
            const Four theirs = load(partials + (split * kPacks + i) * kWarp);
#pragma unroll
            for (int j = 0; j < 4; j++)
                d.values[4 * i + j] += theirs[j];
        }
    }
}

// The same for two splits in one block. Each gets the sums of one half of the columns, at the start
// of its accumulator.
template <int kN>
__device__ __forceinline__ void reduce_halves(Accumulator<kN> &d, int own, int warp) {
    constexpr int kHalf = kN / 4, kPacks = kHalf / 4;
    using Four = Pack<float, 4>;
    Four *partials =
        in_shared<Four>(Stages::memory()) + 2 * warp * kPacks * kWarp + threadIdx.x % kWarp;
    bar_sync(kSplitK, kConsumerWarps * kWarp); // all stages are free
#pragma unroll
    for (int i = 0; i < kPacks; i++) {
        Four given;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            float &low = d.values[4 * i + j], high = d.values[kHalf + 4 * i + j];
            given[j] = own ? low : high;
            low = own ? high : low;
        }
        store(partials + (own * kPacks + i) * kWarp, given);
    }
    bar_sync(kSplitK, kConsumerWarps * kWarp);
#pragma unroll
    for (int i = 0; i < kPacks; i++) {
        const Four theirs = load(partials + ((1 - own) * kPacks + i) * kWarp);
#pragma unroll
        for (int j = 0; j < 4; j++)
            d.values[4 * i + j] += theirs[j];
    }
}

} // namespace vo::gemm
