// What the lanes of a warp do together. Every lane must call these.
#pragma once

namespace vo {

constexpr int kWarp = 32;

// The sum over this lane and those below it.
__device__ __forceinline__ int warp_running_sum(int value) {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2)
        if (const int below = __shfl_up_sync(~0U, value, distance); threadIdx.x % kWarp >= distance)
            value += below;
    return value;
}

// The next number from a counter that warps share.
__device__ __forceinline__ int take_turn(int *counter) {
    return __shfl_sync(~0U, threadIdx.x % kWarp == 0 ? atomicAdd(counter, 1) : 0, 0);
}

} // namespace vo
