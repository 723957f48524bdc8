// A thread's copies from global to shared memory, which pass through no register and which it
// awaits in groups. Those to a 32-bit address need sm_80: code for earlier GPUs must not reach
// them.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"

#if __CUDA_ARCH__ >= 800
#define VO_FROM_SM80(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define VO_FROM_SM80(...)
#endif

namespace vo {

// Of 4 or 8 bytes. It takes no branch.
template <int kBytes>
__device__ __forceinline__ void cp_async_if([[maybe_unused]] bool wanted,
                                            [[maybe_unused]] uint32_t to,
                                            [[maybe_unused]] const void *from) {
    VO_FROM_SM80("{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0;\n"
                 "@wanted cp.async.ca.shared.global [%1], [%2], %3; }" ::"r"(int(wanted)),
                 "r"(to), "l"(from), "n"(kBytes));
}

// Earlier GPUs make this one at once, as all do for words of 2 bytes.
template <typename Word>
__device__ __forceinline__ void cp_async_word(Word *to, const Word *from) {
#if __CUDA_ARCH__ >= 800
    [[maybe_unused]] const auto address = shared_address(to);
    if constexpr (sizeof(Word) == 16)
        VO_FROM_SM80("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
    else if constexpr (sizeof(Word) >= 4)
        VO_FROM_SM80("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from),
                     "n"(sizeof(Word)));
    else
#endif
        *to = *from;
}

// Of 4 or 16 bytes. A source that does not exist gives zeros.
template <int kBytes>
__device__ __forceinline__ void cp_async([[maybe_unused]] uint32_t to,
                                         [[maybe_unused]] const void *from,
                                         [[maybe_unused]] bool exists = true) {
    static_assert(kBytes == 4 || kBytes == 16);
    if constexpr (kBytes == 4) {
        VO_FROM_SM80("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(exists ? 4 : 0));
    } else {
        VO_FROM_SM80("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
                     "cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(to),
                     "l"(from), "r"(int(exists)));
    }
}

__device__ __forceinline__ void cp_async_commit_group() {
    VO_FROM_SM80("cp.async.commit_group;" ::);
}

// All groups but the latest `kPending`.
template <int kPending>
__device__ __forceinline__ void cp_async_wait_group() {
    VO_FROM_SM80("cp.async.wait_group %0;" ::"n"(kPending));
}

} // namespace vo

#undef VO_FROM_SM80
