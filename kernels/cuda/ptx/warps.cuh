// What warp specialisation needs: named barriers, an elected lane, and moving registers between
// warpgroups.
#pragma once

#include "kernels/cuda/ptx/arch.cuh"

namespace vo {

// A block has so many named barriers, of which __syncthreads takes number 0.
constexpr int kBarriers = 16;

// These two are for whole warps that have not diverged. `threads` counts the callers of both.
__device__ __forceinline__ void bar_sync(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void bar_arrive(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// True in one lane, always the same. Unlike a test of the lane's number, it tells the compiler so.
__device__ __forceinline__ bool elect_one() {
    uint32_t elected = 0;
    if constexpr (kArch >= 90)
        asm volatile("{ .reg .pred one; elect.sync _|one, ~0; selp.u32 %0, 1, 0, one; }"
                     : "=r"(elected));
    return elected;
}

// For a whole warpgroup of sm_90a.
template <int kRegisters>
__device__ __forceinline__ void setmaxnreg_dec() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void setmaxnreg_inc() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

} // namespace vo
