// A ring of slots in shared memory, which the bulk copy engine of sm_90 fills. Each slot has a
// barrier that turns over when its bytes have arrived.
#pragma once

#include "kernels/common/ragged.cuh"

namespace vo {

class Ring {
  public:
    static constexpr int kMaxSlots = 32;

    struct Cursor {
        int slot, lap;
    };

    // For a whole block.
    __device__ Ring(uint4 *memory, int slot_packs, int slots)
        : memory_(memory), slot_packs_(slot_packs), slots_(slots) {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x < slots)
            asm volatile("mbarrier.init.shared.b64 [%0], 1;\n"
                         "fence.proxy.async.shared::cta;" ::"r"(barrier(threadIdx.x))
                         : "memory");
#endif
        __syncthreads();
    }

    // For one thread, once the block is done with the slot. `from` is aligned, and is read only
    // once.
    __device__ void fill([[maybe_unused]] Cursor cursor, [[maybe_unused]] const void *from,
                         [[maybe_unused]] int packs, [[maybe_unused]] bool streaming) const {
#if __CUDA_ARCH__ >= 900
        const int slot = cursor.slot;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier(slot)),
                     "r"(packs * kPackBytes)
                     : "memory");
        uint64_t policy;
        if (streaming)
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        else
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
        if (packs)
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::"
                         "cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(
                             uint32_t(__cvta_generic_to_shared(memory_ + slot * slot_packs_))),
                         "l"(__cvta_generic_to_global(from)), "r"(packs * kPackBytes),
                         "r"(barrier(slot)), "l"(policy)
                         : "memory");
#endif
    }

    __device__ const uint4 *at(Cursor cursor) const {
        return memory_ + cursor.slot * slot_packs_;
    }

    __device__ const uint4 *await(Cursor cursor) const {
#if __CUDA_ARCH__ >= 900
        for (uint32_t arrived = 0; !arrived;)
            asm volatile("{ .reg .pred done;\n"
                         "mbarrier.try_wait.parity.shared.b64 done, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, done; }"
                         : "=r"(arrived)
                         : "r"(barrier(cursor.slot)), "r"(cursor.lap & 1)
                         : "memory");
#endif
        return at(cursor);
    }

    __device__ void advance(Cursor &cursor) const {
        cursor = cursor.slot + 1 < slots_ ? Cursor{cursor.slot + 1, cursor.lap}
                                          : Cursor{0, cursor.lap + 1};
    }

  private:
    __device__ static uint32_t barrier(int slot) {
        __shared__ uint64_t barriers[kMaxSlots];
        return uint32_t(__cvta_generic_to_shared(&barriers[slot]));
    }

    uint4 *memory_;
    int slot_packs_, slots_;
};

} // namespace vo
