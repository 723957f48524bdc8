// Attention on wgmma, in 16 bits. It is persistent and warp specialised: a producer fills rings of
// tiles, and one to four consumer warpgroups share each task's keys. The tensor cores limit wide
// heads; at a width of 64, the exponentials take just as long.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/ops/attention/cuda/wgmma/consumer.cuh"
#include "kernels/ops/attention/cuda/wgmma/producer.cuh"

namespace vo::attention {

template <typename Role>
__device__ __forceinline__ void take_tasks(const Work &work, Role role) {
    await_turn();
#pragma unroll 1
    for (int number = blockIdx.x; number < work.tasks.count(); number += gridDim.x) {
        const Task task = work.tasks.at(work.call, number);
        if (!task.is_empty())
            role.take(task);
    }
}

template <typename T, typename Shape>
__global__ void __launch_bounds__((1 + Shape::kMostGroups) * kWarpgroup, 1)
    wgmma_attention(const __grid_constant__ WgmmaArguments a) {
    // The warpgroups share the registers that the block starts with.
    constexpr int kGroups = Shape::kMostGroups, kShare = 512 / (1 + kGroups) / 8 * 8;
    constexpr int kOfProducer = kGroups == 2 ? 40 : 32;
    const int warp = kept(threadIdx.x / kWarp);
    if (threadIdx.x == 0) {
        for (const CUtensorMap *map : {&a.q, &a.k, &a.v})
            prefetch_tensormap(*map);
    } else if (warp == 1) {
        Rings<Shape>(a).init(4 * a.groups);
    }
    __syncthreads();
    if (warp < 4) {
        setmaxnreg_dec<kOfProducer>();
        if (warp == 0)
            take_tasks(a.work, Producer<Shape>(a));
    } else {
        setmaxnreg_inc<kShare + (kShare - kOfProducer) / kGroups>();
        take_tasks(a.work, Consumer<T, Shape>(a, warp - 4));
    }
}

} // namespace vo::attention
