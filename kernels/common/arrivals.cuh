// A barrier in shared memory that turns over when the bytes that it expects have arrived there. It
// needs sm_90; code for earlier GPUs must not reach it.
#pragma once

#include "kernels/common/pack.cuh"

namespace vo {

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

class Arrivals {
  public:
    // For one thread, before a barrier of all who use it.
    __device__ void open() {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.init.shared.b64 [%0], 1;\n"
                     "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(this))
                     : "memory");
#endif
    }

    // For one thread, once in each turn. Bytes may arrive before it.
    __device__ void expect([[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
        asm volatile(
            "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
#endif
    }

    __device__ void await([[maybe_unused]] int turn) const {
#if __CUDA_ARCH__ >= 900
        for (uint32_t arrived = 0; !arrived;)
            asm volatile("{ .reg .pred done;\n"
                         "mbarrier.try_wait.parity.acquire.cluster.shared.b64 done, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, done; }"
                         : "=r"(arrived)
                         : "r"(shared_address(this)), "r"(turn & 1)
                         : "memory");
#endif
    }

  private:
    uint64_t state_;
};

} // namespace vo
