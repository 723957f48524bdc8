// A block's packed weights in shared memory: a slab of 128 columns in chunks, and the constants of
// its epilogue. A slab that fits stays for all the block's tiles. A deeper one passes through a
// ring, where the last warp to leave a chunk asks for the next, so no warp waits for another.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/mma.cuh"

namespace vo {

constexpr int kSlabColumns = 128, kChunkBytes = 32 * 1024, kMaxSlots = 6;

template <typename Math>
constexpr int kChunkSteps = kChunkBytes / kPartBytes<kSlabColumns> / kParts<Math>;
template <typename Math>
constexpr int kChunkChannels = kChunkSteps<Math> *kStepWords *kPerWord<Math>;

// The shuffle tells the compiler that all lanes agree, so that it can use uniform registers.
__device__ __forceinline__ int warp_index() {
    return __shfl_sync(~0U, threadIdx.x / kWarp, 0);
}

// All slabs' chunks come first in `packed`, and then the constants.
struct Slabs {
    const char *packed;
    int count, chunks, slots;
    int constant_bytes, constant_pitch; // the pitch is 0 if the slabs share theirs
};

template <typename Engine>
class Slab {
  public:
    // For a whole block.
    __device__ explicit Slab(const Slabs &slabs) : slabs_(slabs) {
        if (threadIdx.x == 0) {
#pragma unroll
            for (int slot = 0; slot <= kMaxSlots; slot++) {
                gate(slot).departures = 0;
                asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(arrivals(slot)),
                             "n"(kCopiesInBulk ? 1 : kWarp)
                             : "memory");
            }
            if constexpr (kCopiesInBulk)
                asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        __syncthreads();
    }

    // For a whole block, which will pass over the slab so many times.
    __device__ void open(int passes) {
        unasked_ =
            slabs_.slots < slabs_.chunks ? int64_t(passes) * slabs_.chunks - slabs_.slots : 0;
        for (int i = warp_index(); i <= slabs_.slots; i += blockDim.x / kWarp) {
            if (i)
                fill_slot(i - 1, i - 1);
            else
                fill(kMaxSlots, memory() + slabs_.slots * kChunkPacks,
                     chunk_of(slabs_.count, 0) + index() * slabs_.constant_pitch,
                     slabs_.constant_bytes);
        }
    }

    __device__ int index() const {
        return blockIdx.x;
    }

    __device__ const uint4 *await_constants() const {
        await(kMaxSlots, 0);
        return memory() + slabs_.slots * kChunkPacks;
    }

    __device__ const uint4 *await_chunk() const {
        await(slot_, lap_);
        return memory() + slot_ * kChunkPacks;
    }

    // For a whole warp, once it has read the chunk.
    __device__ void leave(int chunk) {
        if (unasked_ > 0) {
            unasked_--;
            const int next = chunk + slabs_.slots;
            if (is_last_to_leave())
                fill_slot(slot_, next < slabs_.chunks ? next : next - slabs_.chunks);
        }
        if (++slot_ == slabs_.slots) {
            slot_ = 0;
            lap_ ^= slabs_.slots < slabs_.chunks;
        }
    }

  private:
    static constexpr bool kCopiesInBulk = Engine::kCapability >= 90;
    static constexpr int kChunkPacks = kChunkBytes / sizeof(uint4);

    struct Gate {
        uint64_t arrivals; // a barrier that turns over when the slot's bytes are there
        unsigned departures;
    };

    __device__ static Gate &gate(int slot) {
        __shared__ Gate of_slot[kMaxSlots + 1];
        return of_slot[slot];
    }

    __device__ static uint32_t arrivals(int slot) {
        return shared_address(&gate(slot).arrivals);
    }

    __device__ static uint4 *memory() {
        extern __shared__ __align__(128) uint4 slab_memory[];
        return slab_memory;
    }

    __device__ const char *chunk_of(int slab, int chunk) const {
        return slabs_.packed + (int64_t(slab) * slabs_.chunks + chunk) * kChunkBytes;
    }

    __device__ void fill_slot(int slot, int chunk) const {
        fill(slot, memory() + slot * kChunkPacks, chunk_of(index(), chunk), kChunkBytes);
    }

    // For a whole warp.
    __device__ static void fill(int slot, uint4 *to, const char *from, int bytes) {
        if constexpr (kCopiesInBulk) {
            asm volatile("{ .reg .pred one;\n"
                         "elect.sync _|one, ~0;\n"
                         "@one mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;\n"
                         "@one cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                         " [%1], [%2], %3, [%0]; }" ::"r"(arrivals(slot)),
                         "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes)
                         : "memory");
        } else {
            for (int at = 16 * (threadIdx.x % kWarp); at < bytes; at += 16 * kWarp)
                asm volatile(
                    "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to) + at),
                    "l"(__cvta_generic_to_global(from + at))
                    : "memory");
            asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(arrivals(slot))
                         : "memory");
        }
    }

    __device__ static void await(int slot, int lap) {
#define VO_AWAIT(how)                                                                              \
    asm volatile("{ .reg .pred done;\n"                                                            \
                 "again: mbarrier." how ".parity.shared.b64 done, [%0], %1;\n"                     \
                 "@!done bra again; }" ::"r"(arrivals(slot)),                                      \
                 "r"(lap)                                                                          \
                 : "memory")
        if constexpr (kCopiesInBulk)
            VO_AWAIT("try_wait");
        else
            VO_AWAIT("test_wait");
#undef VO_AWAIT
    }

    __device__ bool is_last_to_leave() const {
        const unsigned others = blockDim.x / kWarp - 1;
        unsigned before = 0;
        // The warp's reads have returned, so no fence is needed, and one would wait for the input.
        asm volatile("{ .reg .pred one;\n"
                     "setp.eq.u32 one, %3, 0;\n"
                     "@one atom.shared.inc.u32 %0, [%1], %2; }"
                     : "+r"(before)
                     : "r"(shared_address(&gate(slot_).departures)), "r"(others),
                       "r"(threadIdx.x % kWarp)
                     : "memory");
        return __shfl_sync(~0U, before, 0) == others;
    }

    const Slabs &slabs_;
    int64_t unasked_; // chunks that the block has yet to ask for
    int slot_ = 0, lap_ = 0;
};

} // namespace vo
