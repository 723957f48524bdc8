// A block's packed weights in shared memory: a slab of 128 columns in chunks, and the constants of
// its epilogue. A slab that fits stays for all the block's tiles. A deeper one passes through a
// pipeline without a producer warp: the last consumer to release a stage loads the next chunk into
// it, so no warp waits for another.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/gemm/multiply.cuh"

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
        if (threadIdx.x <= kMaxSlots) {
            state().releases[threadIdx.x] = 0;
            pipeline().init(threadIdx.x, kLanesThatArrive, blockDim.x / kWarp * kLanesThatArrive);
        }
        __syncthreads();
    }

    // For a whole block, which will pass over the slab so many times.
    __device__ void open(int warp, int passes) {
        unloaded_ =
            slabs_.slots < slabs_.chunks ? int64_t(passes) * slabs_.chunks - slabs_.slots : 0;
        for (int i = warp; i <= slabs_.slots; i += blockDim.x / kWarp) {
            if (i)
                load_chunk({i - 1}, i - 1);
            else
                load(after_stages(), slabs_.constants + blockIdx.x * slabs_.constant_pitch,
                     slabs_.constant_bytes);
        }
    }

    __device__ uint32_t wait_for_constants() const {
        return pipeline().consumer_wait(after_stages());
    }
    __device__ uint32_t wait_for_chunk() const { return pipeline().consumer_wait(cursor_); }

    // For a whole warp, once it has read the chunk.
    __device__ void release(int chunk) {
        if (unloaded_ > 0) {
            unloaded_--;
            const int next = chunk + slabs_.slots;
            if (is_last_to_release()) {
                pipeline().producer_acquire({cursor_.stage, cursor_.phase + 1});
                load_chunk(cursor_, next < slabs_.chunks ? next : next - slabs_.chunks);
            }
        }
        pipeline().advance(cursor_);
        cursor_.phase &= slabs_.slots < slabs_.chunks; // a slab that stays is loaded only once
    }

  private:
    static constexpr bool kUsesTma = Engine::kCapability >= 90;
    // On sm_90 a warp reads and copies as one. Before, each lane does so for itself.
    static constexpr int kLanesThatArrive = kUsesTma ? 1 : kWarp;

    struct State {
        Pipeline::Barriers barriers[kMaxSlots + 1];
        unsigned releases[kMaxSlots + 1]; // an mbarrier does not tell who arrives last
    };

    __device__ static State &state() {
        __shared__ State shared;
        static_assert(sizeof shared <= kSlabStaticBytes);
        return shared;
    }

    __device__ Pipeline pipeline() const {
        return {shared_address(state().barriers), memory_, slabs_.slots, kChunkBytes};
    }

    // The constants are in one more stage, outside the ring.
    __device__ Pipeline::Cursor after_stages() const { return {slabs_.slots}; }

    __device__ void load_chunk(Pipeline::Cursor at, int chunk) const {
        load(at, slabs_.weights + (int64_t(blockIdx.x) * slabs_.chunks + chunk) * kChunkBytes,
             kChunkBytes);
    }

    // For a whole warp.
    __device__ void load(Pipeline::Cursor at, const char *from, int bytes) const {
        const uint32_t to = pipeline().address(at);
        const Mbarrier full = pipeline().full(at);
        if constexpr (!kUsesTma) {
            for (int i = 16 * (threadIdx.x % kWarp); i < bytes; i += 16 * kWarp)
                cp_async<16>(to + i, from + i);
            full.arrive_after_cp_async();
        } else if (elect_one()) {
            full.arrive_expect_tx(bytes);
            tma_load(to, from, bytes, full);
        }
    }

    __device__ bool is_last_to_release() const {
        const unsigned others = blockDim.x / kWarp - 1;
        unsigned before = 0;
        if (threadIdx.x % kWarp < kLanesThatArrive)
            pipeline().empty(cursor_).arrive();
        asm volatile("{ .reg .pred one;\n"
                     "setp.eq.u32 one, %3, 0;\n"
                     "@one atom.shared.inc.u32 %0, [%1], %2; }"
                     : "+r"(before)
                     : "r"(shared_address(&state().releases[cursor_.stage])), "r"(others),
                       "r"(threadIdx.x % kWarp)
                     : "memory");
        return __shfl_sync(~0U, before, 0) == others;
    }

    const Slabs &slabs_;
    uint32_t memory_;
    int64_t unloaded_; // chunks that the block has yet to load
    Pipeline::Cursor cursor_ = {};
};

} // namespace vo
