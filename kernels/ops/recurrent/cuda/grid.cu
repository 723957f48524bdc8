// The persistent kernel with any number of blocks for a team, which pass their states through L2.
// A word there is all ones until it arrives, which no state is, so readers poll the data itself and
// need no flag. L2's latency limits it.
//
// The launch is cooperative: other work on the GPU can delay it, but not deadlock it.
#include "kernels/ops/recurrent/cuda/planning.cuh"

#include <cooperative_groups.h>

namespace vo::recurrent {
namespace {

// A team has a ring of boxes in the workspace. A thread that sends also clears its word in a later
// box. Before anyone polls there, that thread has passed a fence and sent again, and the reader has
// seen that word and passed a fence. So no reader finds the state of a lap before.
constexpr int kFenceSteps = 16, kClearedAhead = 2 * kFenceSteps + 2 * kCopies, kRing = 64;
static_assert(kClearedAhead + kCopies <= kRing);
constexpr uint32_t kEmpty = ~0U;

__host__ __device__ int64_t ring_bytes(const Team &team, int64_t seq) {
    return vo_min(seq + 1, kRing) * team.box_bytes();
}

// These two take no branch.
__device__ __forceinline__ void post_if(bool wanted, char *to, uint32_t word) {
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %0, 0;\n"
                 "@wanted st.relaxed.gpu.global.b32 [%1], %2; }" ::"r"(int(wanted)),
                 "l"(to), "r"(word)
                 : "memory");
}

__device__ __forceinline__ void poll_if(bool wanted, uint4 &pack, const char *from) {
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %4, 0;\n"
                 "@wanted ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%5]; }"
                 : "+r"(pack.x), "+r"(pack.y), "+r"(pack.z), "+r"(pack.w)
                 : "r"(int(wanted)), "l"(from)
                 : "memory");
}

// The warps of a slice fetch it together, each thread a few packs of one column.
template <typename Arithmetic, int kSteps>
class InGrid {
    static constexpr int kPolled = 4; // packs that a thread asks for at once
    static constexpr int kWarpBytes = kWarp * kColumnBytes;
    static constexpr int kSliceBytes = kSteps * kStepChunks * kChunkBytes;

  public:
    static constexpr bool kPolls = true;

    __device__ InGrid(const Arguments &a, const Seat &seat)
        : team_(a.team), steps_(seat.steps),
          ring_(a.layer.scratch + WholeStates::bytes(a.layer.shape) +
                seat.team * ring_bytes(team_, a.layer.shape.seq)),
          place_(kept_by_lane(seat.place<Arithmetic>(a))),
          first_(kept_by_lane(seat.slice * kSliceBytes + seat.own_tile * kPolled * kWarpBytes +
                              threadIdx.x % kWarp * kColumnBytes)),
          end_(kept_by_lane(threadIdx.x % kColumns < team_.columns
                                ? min((seat.slice + 1) * kSliceBytes, team_.chunks * kChunkBytes)
                                : 0)),
          barrier_(kept(1 + seat.slice)), boxes_(in_boxes(team_, 0)) {
        for (int step = 0; step < kClearedAhead; step++)
            clear(step);
        cooperative_groups::this_grid().sync();
    }

    template <int kWords>
    __device__ __forceinline__ void send(int step, Pack<uint32_t, kWords> words) const {
#pragma unroll
        for (int i = 0; i < kWords; i++)
            post_if(place_ >= 0, box(step) + place_ + i * kColumnBytes, words[i]);
        clear(step + kClearedAhead);
    }

    // With one group, nothing can have arrived yet.
    __device__ __forceinline__ void anticipate(int step, int group) {
        forget();
        if (team_.groups > 1)
            ask(step, group, first_);
    }

    __device__ __forceinline__ void receive(int step, int group) {
        if ((step & (kFenceSteps - 1)) == kFenceSteps - 1 && !group)
            asm volatile("fence.acq_rel.gpu;" ::: "memory");
#pragma unroll 1
        for (int at = first_; at < end_; at += team_.tiles * kPolled * kWarpBytes) {
            while (highest_word() == kEmpty)
                ask(step, group, at);
#pragma unroll
            for (int i = 0; i < kPolled; i++)
                if (at + i * kWarpBytes < end_)
                    *in_shared<uint4>(boxes_.at(step) + group * team_.group_bytes + at +
                                      i * kWarpBytes) = packs_[i];
            forget();
        }
        __syncwarp();
        bar_sync(barrier_, team_.tiles * kWarp);
    }

    __device__ void close(int) const {}

  private:
    __device__ char *box(int step) const {
        return ring_ + uint32_t((step & (kRing - 1)) * team_.box_bytes());
    }

    __device__ __forceinline__ void clear(int step) const {
#pragma unroll
        for (int i = 0; i < Arithmetic::kWords; i++)
            post_if(place_ >= 0 && step < steps_, box(step) + place_ + i * kColumnBytes, kEmpty);
    }

    // One empty word is enough to make the thread ask again.
    __device__ __forceinline__ void forget() {
#pragma unroll
        for (int i = 0; i < kPolled; i++)
            packs_[i] = {i ? 0 : kEmpty};
    }

    __device__ __forceinline__ void ask(int step, int group, int at) {
        const char *from = box(step) + uint32_t(group * team_.group_bytes + at);
#pragma unroll
        for (int i = 0; i < kPolled; i++)
            poll_if(at + i * kWarpBytes < end_, packs_[i], from + i * kWarpBytes);
    }

    __device__ __forceinline__ uint32_t highest_word() const {
        uint32_t highest = 0;
#pragma unroll
        for (const uint4 &pack : packs_)
            highest = max(highest, max(max(pack.x, pack.y), max(pack.z, pack.w)));
        return highest;
    }

    const Team &team_;
    int steps_;
    char *ring_;
    int place_, first_, end_, barrier_;
    Alternating boxes_;
    uint4 packs_[kPolled];
};

// Blocks that shared a multiprocessor would hold up their whole teams.
visops_status gather(Launch<Arguments> &launch, const vo_device *device, int blocks,
                     int &resident) {
    resident = int(device->identity.units / blocks);
    return resident ? launch.cooperate(device, resident * blocks)
                    : vo_decline("the device has fewer than %d multiprocessors", blocks);
}

constexpr Reach kReach = {
    .kernel_for = kernel_for<InGrid>,
    .least_blocks = 2,
    .most_blocks = INT32_MAX,
    .most_groups = kMostGroups,
    .gather = gather,
    .scratch_bytes = ring_bytes,
    .cycles = 1010,
};

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_grid_cuda =
    vo::recurrent::persistent_variant<vo::recurrent::kReach>("grid", 80);
