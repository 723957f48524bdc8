// The cp.async of sm_80: a thread's copies from global to shared memory, which pass through no
// register and which it waits for in groups.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"

namespace vo {

// Of 4 or 16 bytes. A source that does not exist is not read, and gives zeros.
template <int kBytes>
__device__ __forceinline__ void cp_async(uint32_t to, const void *from, bool exists = true) {
    static_assert(kBytes == 4 || kBytes == 16);
    if constexpr (kArch >= 80 && kBytes == 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(exists ? 4 : 0)
                     : "memory");
    else if constexpr (kArch >= 80)
        asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
                     "cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(to),
                     "l"(from), "r"(int(exists))
                     : "memory");
}

// Of 16 bytes.
__device__ __forceinline__ void cp_async(uint32_t to, const void *from, L2Policy policy) {
    if constexpr (kArch >= 80)
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to),
                     "l"(from), "l"(policy.bits)
                     : "memory");
}

// The same, with zeros for a source that does not exist. With kPrefetches, L2 takes in all the 256
// aligned bytes around it.
template <bool kPrefetches>
__device__ __forceinline__ void cp_async(uint32_t to, const void *from, bool exists,
                                         L2Policy policy) {
#define VO_CP_ASYNC(prefetch)                                                                      \
    asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"                               \
                 "cp.async.cg.shared.global.L2::cache_hint" prefetch                               \
                 " [%0], [%1], 16, absent, %3; }" ::"r"(to),                                       \
                 "l"(from), "r"(int(exists)), "l"(policy.bits)                                     \
                 : "memory")
    if constexpr (kArch >= 80 && kPrefetches)
        VO_CP_ASYNC(".L2::256B");
    else if constexpr (kArch >= 80)
        VO_CP_ASYNC("");
#undef VO_CP_ASYNC
}

// Of 4 or 8 bytes. It takes no branch.
template <int kBytes>
__device__ __forceinline__ void cp_async_if(bool wanted, uint32_t to, const void *from) {
    if constexpr (kArch >= 80)
        asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0;\n"
                     "@wanted cp.async.ca.shared.global [%1], [%2], %3; }" ::"r"(int(wanted)),
                     "r"(to), "l"(from), "n"(kBytes)
                     : "memory");
}

// Earlier GPUs make this copy at once, as all do for words of 2 bytes.
template <typename Word>
__device__ __forceinline__ void cp_async_word(Word *to, const Word *from) {
    if constexpr (kArch >= 80 && sizeof(Word) == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                     "l"(from)
                     : "memory");
    else if constexpr (kArch >= 80 && sizeof(Word) >= 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)),
                     "l"(from), "n"(sizeof(Word))
                     : "memory");
    else
        *to = *from;
}

__device__ __forceinline__ void cp_async_commit_group() {
    if constexpr (kArch >= 80)
        asm volatile("cp.async.commit_group;" ::: "memory");
}

// For all groups but the latest `kPending`.
template <int kPending>
__device__ __forceinline__ void cp_async_wait_group() {
    if constexpr (kArch >= 80)
        asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

} // namespace vo
