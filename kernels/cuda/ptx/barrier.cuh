// A barrier for some of a block's warps.
#pragma once

namespace vo {

// A block has so many, of which __syncthreads takes number 0.
constexpr int kBarriers = 16;

// For whole warps that have not diverged, with `threads` among them.
__device__ __forceinline__ void bar_sync(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

} // namespace vo
