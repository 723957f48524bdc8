// A ring of slots in shared memory, which the bulk copy engine of sm_90 fills. Each slot has a
// barrier that turns over when its bytes have arrived.
#pragma once

#include "kernels/cuda/ptx/mbarrier.cuh"
#include "kernels/cuda/ragged.cuh"

// For sm_120, a copy to the cluster's memory compiles to a system call. Toolkits that know that GPU
// also know the other form.
#if __CUDA_ARCH__ >= 1000
#define VO_OWN_SHARED "shared::cta"
#else
#define VO_OWN_SHARED "shared::cluster"
#endif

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
        if (threadIdx.x < slots)
            arrivals(threadIdx.x).open();
        __syncthreads();
    }

    // For one thread, once the block is done with the slot. `from` is aligned.
    __device__ void fill(Cursor cursor, [[maybe_unused]] const void *from, int packs,
                         [[maybe_unused]] bool is_last_read) const {
        arrivals(cursor.slot).expect(packs * kPackBytes);
#if __CUDA_ARCH__ >= 900
        uint64_t policy;
        if (is_last_read)
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        else
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
        if (packs)
            asm volatile("cp.async.bulk." VO_OWN_SHARED ".global.mbarrier::complete_tx::bytes.L2::"
                         "cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(at(cursor))),
                         "l"(__cvta_generic_to_global(from)), "r"(packs * kPackBytes),
                         "r"(arrivals(cursor.slot).address), "l"(policy)
                         : "memory");
#endif
    }

    __device__ const uint4 *at(Cursor cursor) const {
        return memory_ + cursor.slot * slot_packs_;
    }

    __device__ const uint4 *await(Cursor cursor) const {
        arrivals(cursor.slot).await_nearby(cursor.lap);
        return at(cursor);
    }

    __device__ void advance(Cursor &cursor) const {
        cursor = cursor.slot + 1 < slots_ ? Cursor{cursor.slot + 1, cursor.lap}
                                          : Cursor{0, cursor.lap + 1};
    }

  private:
    __device__ static Mbarrier arrivals(int slot) {
        __shared__ uint64_t of_slot[kMaxSlots];
        return {shared_address(&of_slot[slot])};
    }

    uint4 *memory_;
    int slot_packs_, slots_;
};

} // namespace vo
