// What plain pointers cannot say: addresses in shared memory, prefetches and cache policies.
#pragma once

#include "kernels/cuda/ptx/arch.cuh"

namespace vo {

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

template <typename T>
__device__ __forceinline__ T *in_shared(uint32_t address) {
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

__device__ __forceinline__ void prefetch_to_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Of 16 aligned bytes, by TMA.
__device__ __forceinline__ void prefetch_pack_to_l2(const void *pack) {
    if constexpr (kArch >= 90)
        asm volatile(
            "cp.async.bulk.prefetch.L2.global [%0], 16;" ::"l"(__cvta_generic_to_global(pack)));
}

// From sm_80 on.
struct L2Policy {
    uint64_t bits;

    // For data that will not be read again.
    __device__ static L2Policy evict_first() {
        L2Policy policy = {};
        if constexpr (kArch >= 80)
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy.bits));
        return policy;
    }

    __device__ static L2Policy evict_normal() {
        L2Policy policy = {};
        if constexpr (kArch >= 80)
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy.bits));
        return policy;
    }
};

// For each thread that wrote shared memory which TMA or wgmma will read. A barrier must follow.
__device__ __forceinline__ void fence_proxy_async() {
    if constexpr (kArch >= 90)
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

} // namespace vo
