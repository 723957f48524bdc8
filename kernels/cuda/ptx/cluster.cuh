// The thread block clusters of sm_90: their barrier, and distributed shared memory.
#pragma once

#include "kernels/cuda/ptx/mbarrier.cuh"

namespace vo {

// Each thread of the cluster that has not exited arrives, and later waits.
__device__ __forceinline__ void cluster_arrive() {
    if constexpr (kArch >= 90)
        asm volatile("barrier.cluster.arrive;" ::: "memory");
}

// Without releasing the thread's stores.
__device__ __forceinline__ void cluster_arrive_relaxed() {
    if constexpr (kArch >= 90)
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
    if constexpr (kArch >= 90)
        asm volatile("barrier.cluster.wait;" ::: "memory");
}

// The same address in another block of the cluster.
__device__ __forceinline__ uint32_t mapa(int block, uint32_t address) {
    if constexpr (kArch >= 90)
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
}

// Stores a word in the mbarrier's block, which counts its 4 bytes. Both addresses are from `mapa`.
__device__ __forceinline__ void st_async(uint32_t address, uint32_t word, Mbarrier mbarrier) {
    if constexpr (kArch >= 90)
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                address),
            "r"(word), "r"(mbarrier.address)
            : "memory");
}

} // namespace vo
