// What plain pointers cannot say: addresses in shared memory, and requests to the memory system.
#pragma once

#include <cstdint>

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

// From sm_90 on, for each thread that wrote shared memory which a bulk copy will read. A barrier
// must follow.
__device__ __forceinline__ void fence_proxy_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

} // namespace vo
