// A barrier in shared memory that turns over when the threads and the bytes that it expects have
// arrived there. It needs sm_90; code for earlier GPUs must not reach it.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/ptx/memory.cuh"

#if __CUDA_ARCH__ >= 900
#define VO_AWAIT_TURN(scope)                                                                       \
    for (uint32_t arrived = 0; !arrived;)                                                          \
    asm volatile("{ .reg .pred done;\n"                                                            \
                 "mbarrier.try_wait.parity.acquire." scope ".shared.b64 done, [%1], %2;\n"         \
                 "selp.u32 %0, 1, 0, done; }"                                                      \
                 : "=r"(arrived)                                                                   \
                 : "r"(address), "r"(turn & 1)                                                     \
                 : "memory")
#else
#define VO_AWAIT_TURN(scope)
#endif

namespace vo {

// The same place in another block of the cluster.
__device__ __forceinline__ uint32_t mapa([[maybe_unused]] int block, uint32_t address) {
#if __CUDA_ARCH__ >= 900
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
#endif
    return address;
}

struct Mbarrier {
    uint32_t address; // of its 8 bytes

    // For one thread, before a barrier of all who use it.
    __device__ void open([[maybe_unused]] int threads = 1) const {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.init.shared.b64 [%0], %1;\n"
                     "fence.mbarrier_init.release.cluster;" ::"r"(address),
                     "r"(threads)
                     : "memory");
#endif
    }

    // The thread arrives too. Bytes may arrive before it.
    __device__ void expect([[maybe_unused]] int bytes) const {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                     : "memory");
#endif
    }

    // The barrier may be in another block of the cluster.
    __device__ void arrive() const {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
#endif
    }

    // Stores a word in the barrier's block, whose 4 bytes then arrive.
    __device__ void send([[maybe_unused]] uint32_t place, [[maybe_unused]] uint32_t word) const {
#if __CUDA_ARCH__ >= 900
        asm volatile(
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                place),
            "r"(word), "r"(address)
            : "memory");
#endif
    }

    __device__ void await([[maybe_unused]] int turn) const {
        VO_AWAIT_TURN("cluster");
    }

    // Quicker, but it does not make the stores of other blocks' threads visible.
    __device__ void await_nearby([[maybe_unused]] int turn) const {
        VO_AWAIT_TURN("cta");
    }
};

} // namespace vo

#undef VO_AWAIT_TURN
