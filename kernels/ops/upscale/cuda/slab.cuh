// A block's packed weights in shared memory: a slab of 128 columns in chunks, and the constants of
// its epilogue. A slab that fits stays for all the block's tiles. A deeper one passes through a
// ring, where the last warp to leave a chunk asks for the next, so no warp waits for another.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ptx/mma.cuh"

namespace vo {

constexpr int kSlabColumns = 128, kChunkBytes = 32 * 1024, kMaxSlots = 6;
constexpr int kSlabStaticBytes = 256;

template <typename Math>
constexpr int kChunkSteps = kChunkBytes / kPartBytes<kSlabColumns> / kParts<Math>;
template <typename Math>
constexpr int kChunkChannels = kChunkSteps<Math> *kStepWords *kPerWord<Math>;

struct Slabs {
    const char *weights, *constants;
    int chunks, slots;
    int constant_bytes, constant_pitch; // the pitch is 0 if the slabs share theirs
};

template <typename Engine>
class Slab {
  public:
    // For a whole block.
    __device__ Slab(const Slabs &slabs, uint32_t memory) : slabs_(slabs), memory_(memory) {
        if (threadIdx.x == 0) {
#pragma unroll
            for (int slot = 0; slot <= kMaxSlots; slot++) {
                gate(slot).leavers = 0;
                initialise(arrivals(slot), kLanesThatArrive);
                initialise(departures(slot), blockDim.x / kWarp * kLanesThatArrive);
            }
            if constexpr (kCopiesInBulk)
                asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        __syncthreads();
    }

    // For a whole block, which will pass over the slab so many times.
    __device__ void open(int warp, int passes) {
        unasked_ =
            slabs_.slots < slabs_.chunks ? int64_t(passes) * slabs_.chunks - slabs_.slots : 0;
        for (int i = warp; i <= slabs_.slots; i += blockDim.x / kWarp) {
            if (i)
                fill_slot(i - 1, i - 1);
            else
                fill(kMaxSlots, address(slabs_.slots),
                     slabs_.constants + blockIdx.x * slabs_.constant_pitch, slabs_.constant_bytes);
        }
    }

    __device__ uint32_t await_constants() const {
        await(arrivals(kMaxSlots), 0);
        return address(slabs_.slots);
    }

    __device__ uint32_t await_chunk() const {
        await(arrivals(slot_), lap_);
        return address(slot_);
    }

    // For a whole warp, once it has read the chunk.
    __device__ void leave(int chunk) {
        if (unasked_ > 0) {
            unasked_--;
            const int next = chunk + slabs_.slots;
            if (is_last_to_leave()) {
                await(departures(slot_), lap_);
                fill_slot(slot_, next < slabs_.chunks ? next : next - slabs_.chunks);
            }
        }
        if (++slot_ == slabs_.slots) {
            slot_ = 0;
            lap_ ^= slabs_.slots < slabs_.chunks;
        }
    }

  private:
    static constexpr bool kCopiesInBulk = Engine::kCapability >= 90;
    // On sm_90 a warp reads and copies as one. Before, each lane does so for itself.
    static constexpr int kLanesThatArrive = kCopiesInBulk ? 1 : kWarp;

    struct Gate {
        uint64_t arrivals;   // a barrier that turns over when the slot's bytes are there
        uint64_t departures; // and one that orders all warps' reads before the next bytes
        unsigned leavers;    // picks the warp that asks for those
    };

    __device__ static Gate &gate(int slot) {
        __shared__ Gate of_slot[kMaxSlots + 1];
        static_assert(sizeof of_slot <= kSlabStaticBytes);
        return of_slot[slot];
    }

    __device__ static uint32_t arrivals(int slot) {
        return shared_address(&gate(slot).arrivals);
    }

    __device__ static uint32_t departures(int slot) {
        return shared_address(&gate(slot).departures);
    }

    __device__ static void initialise(uint32_t barrier, int count) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
    }

    __device__ uint32_t address(int slot) const {
        return memory_ + slot * kChunkBytes;
    }

    __device__ void fill_slot(int slot, int chunk) const {
        fill(slot, address(slot),
             slabs_.weights + (int64_t(blockIdx.x) * slabs_.chunks + chunk) * kChunkBytes,
             kChunkBytes);
    }

    // For a whole warp.
    __device__ static void fill(int slot, uint32_t to, const char *from, int bytes) {
        if constexpr (kCopiesInBulk) {
            asm volatile("{ .reg .pred one;\n"
                         "elect.sync _|one, ~0;\n"
                         "@one mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;\n"
                         "@one cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                         " [%1], [%2], %3, [%0]; }" ::"r"(arrivals(slot)),
                         "r"(to), "l"(__cvta_generic_to_global(from)), "r"(bytes)
                         : "memory");
        } else {
            for (int at = 16 * (threadIdx.x % kWarp); at < bytes; at += 16 * kWarp)
                cp_async<16>(to + at, from + at);
            asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(arrivals(slot))
                         : "memory");
        }
    }

    __device__ static void await(uint32_t barrier, int lap) {
#define VO_AWAIT(how)                                                                              \
    asm volatile("{ .reg .pred done;\n"                                                            \
                 "again: mbarrier." how ".parity.shared.b64 done, [%0], %1;\n"                     \
                 "@!done bra again; }" ::"r"(barrier),                                             \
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
        if (threadIdx.x % kWarp < kLanesThatArrive)
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(departures(slot_)) : "memory");
        asm volatile("{ .reg .pred one;\n"
                     "setp.eq.u32 one, %3, 0;\n"
                     "@one atom.shared.inc.u32 %0, [%1], %2; }"
                     : "+r"(before)
                     : "r"(shared_address(&gate(slot_).leavers)), "r"(others),
                       "r"(threadIdx.x % kWarp)
                     : "memory");
        return __shfl_sync(~0U, before, 0) == others;
    }

    const Slabs &slabs_;
    uint32_t memory_;
    int64_t unasked_; // chunks that the block has yet to ask for
    int slot_ = 0, lap_ = 0;
};

} // namespace vo
