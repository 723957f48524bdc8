// The mbarrier of sm_80: 8 bytes of shared memory, whose phase completes when the expected threads
// have arrived. From sm_90 on, it can also expect a transaction's bytes.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"

#define VO_WAIT_FOR_PHASE(instruction)                                                             \
    asm volatile("{ .reg .pred done;\n"                                                            \
                 "again: mbarrier." instruction ".shared.b64 done, [%0], %1;\n"                    \
                 "@!done bra again; }" ::"r"(address),                                             \
                 "r"(phase & 1)                                                                    \
                 : "memory")

namespace vo {

struct Mbarrier {
    static constexpr int kBytes = 8;

    uint32_t address;

    // For one thread, before a barrier of all who use it.
    __device__ void init(int arrivals = 1) const {
        if constexpr (kArch >= 80)
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                         : "memory");
        if constexpr (kArch >= 90)
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    __device__ void arrive() const {
        if constexpr (kArch >= 80)
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    }

    // On one that `mapa` has found in any block of the cluster.
    __device__ void arrive_in_cluster() const {
        if constexpr (kArch >= 90)
            asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
    }

    // The bytes may land before this.
    __device__ void arrive_expect_tx(int bytes) const {
        if constexpr (kArch >= 90)
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address),
                         "r"(bytes)
                         : "memory");
    }

    // The thread arrives once its cp.async copies so far have landed.
    __device__ void arrive_after_cp_async() const {
        if constexpr (kArch >= 80)
            asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address)
                         : "memory");
    }

    // Until the phase with this one's parity is complete. Phases count from 0, and -1 is complete.
    __device__ void wait(int phase) const {
        if constexpr (kArch >= 90)
            VO_WAIT_FOR_PHASE("try_wait.parity");
        else if constexpr (kArch >= 80)
            VO_WAIT_FOR_PHASE("test_wait.parity");
    }

    // Slower, but it also makes the stores of other blocks' threads visible.
    __device__ void wait_in_cluster(int phase) const {
        if constexpr (kArch >= 90)
            VO_WAIT_FOR_PHASE("try_wait.parity.acquire.cluster");
    }
};

} // namespace vo

#undef VO_WAIT_FOR_PHASE
