// The tensor memory accelerator (TMA) of sm_90, which copies between global and shared memory for
// one thread: plain bytes, or a box of a tensor with up to five dimensions. A load reports its
// bytes to an mbarrier, and stores are waited for in groups. All is in multiples of 16 bytes.
#pragma once

#include "kernels/cuda/ptx/mbarrier.cuh"

#include <cuda.h>

// For sm_120, a copy to the cluster's memory compiles to a system call. Toolkits that know that GPU
// also know the other form.
#if __CUDA_ARCH__ >= 1000
#define VO_TO_OWN_BLOCK ".shared::cta.global.mbarrier::complete_tx::bytes"
#else
#define VO_TO_OWN_BLOCK ".shared::cluster.global.mbarrier::complete_tx::bytes"
#endif

// The coordinates are operands 0 to 4, and the tensor map is number 5.
#define VO_TMA_IN(rank, coordinates, before, after, ...)                                           \
    if constexpr (kArch >= 90 && kRank == rank)                                                    \
    asm volatile("cp.async.bulk.tensor." #rank "d" before "[%5, {" coordinates "}]" after ";"      \
                 :                                                                                 \
                 : "r"(at[0]), "r"(at[1 % rank]), "r"(at[2 % rank]), "r"(at[3 % rank]),            \
                   "r"(at[4 % rank]), "l"(&map), __VA_ARGS__                                       \
                 : "memory")
#define VO_TMA(...)                                                                                \
    static_assert(kRank >= 2 && kRank <= 5);                                                       \
    VO_TMA_IN(2, "%0, %1", __VA_ARGS__);                                                           \
    VO_TMA_IN(3, "%0, %1, %2", __VA_ARGS__);                                                       \
    VO_TMA_IN(4, "%0, %1, %2, %3", __VA_ARGS__);                                                   \
    VO_TMA_IN(5, "%0, %1, %2, %3, %4", __VA_ARGS__)

namespace vo {

__device__ __forceinline__ void tma_load(uint32_t to, const void *from, int bytes, Mbarrier full) {
    if constexpr (kArch >= 90)
        asm volatile("cp.async.bulk" VO_TO_OWN_BLOCK " [%0], [%1], %2, [%3];" ::"r"(to),
                     "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(full.address)
                     : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t to, const void *from, int bytes, Mbarrier full,
                                         L2Policy policy) {
    if constexpr (kArch >= 90)
        asm volatile(
            "cp.async.bulk" VO_TO_OWN_BLOCK ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to),
            "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(full.address), "l"(policy.bits)
            : "memory");
}

__device__ __forceinline__ void tma_store(void *to, uint32_t from, int bytes, L2Policy policy) {
    if constexpr (kArch >= 90)
        asm volatile(
            "cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, %3;" ::"l"(
                __cvta_generic_to_global(to)),
            "r"(from), "r"(bytes), "l"(policy.bits)
            : "memory");
}

// A map is among the kernel's __grid_constant__ arguments. Coordinates are of the box's first
// element, innermost first. What lies outside the tensor loads as zeros, and is not stored.
__device__ __forceinline__ void prefetch_tensormap(const CUtensorMap &map) {
    if constexpr (kArch >= 90)
        asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

template <int kRank>
__device__ __forceinline__ void tma_load(uint32_t box, const CUtensorMap &map,
                                         const int (&at)[kRank], Mbarrier full) {
    VO_TMA(VO_TO_OWN_BLOCK " [%6], ", ", [%7]", "r"(box), "r"(full.address));
}

// To the same box and mbarrier in each block of the cluster that has a bit in `blocks`.
template <int kRank>
__device__ __forceinline__ void tma_load_multicast(uint32_t box, const CUtensorMap &map,
                                                   const int (&at)[kRank], Mbarrier full,
                                                   uint16_t blocks) {
    VO_TMA(".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ",
           ", [%7], %8", "r"(box), "r"(full.address), "h"(blocks));
}

// In im2col mode, a box is a column of pixels from the one at [channel, x, y, image] on, each moved
// by the offsets. With bits in `blocks`, it is a multicast.
__device__ __forceinline__ void tma_load_im2col(uint32_t box, const CUtensorMap &map,
                                                const int (&at)[4], uint16_t x_offset,
                                                uint16_t y_offset, Mbarrier full, uint16_t blocks) {
#define VO_IM2COL(multicast, mask)                                                                 \
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"                           \
                 ".mbarrier::complete_tx::bytes" multicast                                         \
                 " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}" mask ";" ::"r"(box),              \
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(full.address),     \
                 "h"(x_offset), "h"(y_offset), "h"(blocks)                                         \
                 : "memory")
    if constexpr (kArch >= 90) {
        if (blocks)
            VO_IM2COL(".multicast::cluster", ", %9");
        else
            VO_IM2COL("", "");
    }
#undef VO_IM2COL
}

template <int kRank>
__device__ __forceinline__ void tma_store(const CUtensorMap &map, const int (&at)[kRank],
                                          uint32_t box) {
    VO_TMA(".global.shared::cta.bulk_group ", ", [%6]", "r"(box));
}

__device__ __forceinline__ void tma_store_commit_group() {
    if constexpr (kArch >= 90)
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until this thread's committed stores have read their shared memory.
__device__ __forceinline__ void tma_store_wait_read() {
    if constexpr (kArch >= 90)
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

} // namespace vo

#undef VO_TMA
#undef VO_TMA_IN
#undef VO_TO_OWN_BLOCK
