// The GEMM of sm_90a, over a loader, a main loop and an epilogue. It is persistent and warp
// specialised: producer warps keep the pipeline full, and two consumer warpgroups multiply one tile
// after another. The tensor cores limit it, and with few tiles the latency of its start and end.
#pragma once

#include "kernels/gemm/wgmma/schedules.cuh"
#include "kernels/gemm/wgmma/sources.cuh"

namespace vo::gemm {

constexpr int kThreads = (kProducerWarps + kConsumerWarps) * kWarp;
constexpr int kProducerRegisters = 24, kConsumerRegisters = 240;
// From here on, the next kernel may start only with the last loads. Its blocks would else crowd
// onto the few idle multiprocessors, and stay there.
constexpr int kManyRows = 1024;

struct Arguments {
    Sources sources;
    Stages stages;
    Problem problem;
};

template <typename Loader>
__device__ __forceinline__ void produce(const Arguments &arguments, int index, Side side) {
    const Scheduler &s = arguments.problem.scheduler;
    const Pipeline pipeline = arguments.stages.pipeline(index);
    Loader loader(arguments.sources, arguments.problem, side);
    const int first = s.first_k_block(s.split_of(index)),
              end = s.first_k_block(s.split_of(index) + 1);
    if (!elect_one())
        return;
    Pipeline::Cursor cursor = {};
    Tile tile = s.at(blockIdx.y);
    loader.move_to(tile, first);
    if (side == A || !arguments.problem.weights_are_settled)
        await_previous_kernel();
    if (side == A && arguments.problem.m < kManyRows)
        admit_next_kernel();
    for (int number = blockIdx.y; number < s.count;) {
#pragma unroll 1
        for (int k_block = first; k_block < end; k_block++, pipeline.advance(cursor)) {
            pipeline.producer_acquire(cursor);
            loader.load(tile, k_block, pipeline.address(cursor), pipeline.full(cursor));
        }
        tile = s.at(number += gridDim.y);
        loader.move_to(tile, first);
    }
    if (side == A)
        admit_next_kernel();
    // A block must stay while its neighbours may still arrive on its mbarriers.
    if (s.cluster.multicast() > 1)
        for (int i = 0; i < pipeline.stages; i++, pipeline.advance(cursor))
            pipeline.producer_acquire(cursor);
}

// The grid is [block of a cluster, cluster].
template <typename Loader, typename Schedule>
__global__ void __launch_bounds__(kThreads, 1)
    wgmma_gemm(const __grid_constant__ Arguments arguments) {
    const Scheduler &s = arguments.problem.scheduler;
    const int warp = kept(threadIdx.x / kWarp);
    if (warp == kProducerWarps - 1) {
        arguments.stages.init(s, Schedule::warps_of_stage(s));
    } else if (warp >= kProducerWarps) {
        Loader::prefetch_first(arguments.sources, arguments.problem,
                               threadIdx.x - kProducerWarps * kWarp, kConsumerWarps * kWarp);
    } else if (threadIdx.x == 0) {
        Loader::prefetch_maps(arguments.sources);
        if (arguments.problem.output.has_map)
            prefetch_tensormap(arguments.problem.output.map);
    }
    if (s.cluster.multicast() > 1) {
        cluster_arrive_relaxed();
        cluster_wait();
    } else {
        __syncthreads();
    }
    if (warp < kProducerWarps) {
        setmaxnreg_dec<kProducerRegisters>();
        if (warp / kSides < s.pipelines)
            produce<Loader>(arguments, warp / kSides, Side(warp % kSides));
    } else {
        setmaxnreg_inc<kConsumerRegisters>();
        Schedule::consume(arguments.problem, arguments.stages, warp - kProducerWarps);
        tma_store_wait_read();
    }
}

struct WgmmaKernel {
    void (*function)(Arguments);
    int buffer_boxes; // of each consumer warp's epilogue
};

template <typename Loader, typename Schedule>
constexpr WgmmaKernel wgmma_kernel = {wgmma_gemm<Loader, Schedule>, Schedule::kBufferBoxes};

WgmmaKernel implicit_kernel_for(const Tiling &t, const GemmShape &shape);

} // namespace vo::gemm
