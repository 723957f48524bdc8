// The persistent kernel with any number of blocks for a team, which pass their states through L2.
// A box holds all ones until its pack arrives, which no state does, so readers poll the data itself
// and need no flag. L2's latency limits it.
//
// The launch is cooperative: other work on the GPU can delay it, but not deadlock it.
#include "kernels/recurrent/cuda_planning.cuh"

#include <cooperative_groups.h>

namespace vo::recurrent {
namespace {

// A team has a ring of boxes in the workspace. A thread that sends also clears its word in a later
// box. Before anyone polls there, first that thread and then the reader have passed a fence.
constexpr int kFenceTurns = 16, kClearedAhead = 2 * kFenceTurns + 2 * kBoxes, kRing = 64;
static_assert(kClearedAhead + kBoxes <= kRing);
constexpr uint32_t kEmpty = ~0U;

__host__ __device__ int64_t ring_bytes(const Team &team, int64_t seq) {
    return vo_min(seq * team.groups, kRing) * team.box_bytes;
}

__device__ __forceinline__ void post(char *to, uint32_t word) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

// Without a branch.
__device__ __forceinline__ void poll_if(bool wanted, uint4 &pack, const char *from) {
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %4, 0;\n"
                 "@wanted ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%5]; }"
                 : "+r"(pack.x), "+r"(pack.y), "+r"(pack.z), "+r"(pack.w)
                 : "r"(int(wanted)), "l"(from)
                 : "memory");
}

__device__ __forceinline__ bool is_incomplete(uint4 pack) {
    return max(max(pack.x, pack.y), max(pack.z, pack.w)) == kEmpty;
}

// The warps of a slice fetch it together, each thread a few packs of one column.
template <typename Arithmetic, int kSteps>
class InGrid {
    static constexpr int kPolled = 4; // packs that a thread asks for at once
    static constexpr int kWarpBytes = kWarp * kColumnBytes,
                         kSliceBytes = kSteps * kStepChunks * kChunkBytes;

  public:
    __device__ InGrid(const Arguments &a, const Seat &seat)
        : team_(a.team), boxes_(team_), turns_(seat.turns),
          ring_(a.layer.scratch + seat.team * ring_bytes(team_, a.layer.shape.seq)),
          place_(kept(seat.place<Arithmetic>(a))),
          first_(kept(seat.slice * kSliceBytes + seat.own_tile * kPolled * kWarpBytes +
                      threadIdx.x % kWarp * kColumnBytes)),
          end_(kept(threadIdx.x % kColumns < team_.columns
                        ? min((seat.slice + 1) * kSliceBytes, team_.chunks * kChunkBytes)
                        : 0)),
          barrier_(kept_by_warp(SLICE_BARRIERS + seat.slice)) {
        for (int turn = seat.group; turn < min(turns_, kClearedAhead) && seat.sends;
             turn += team_.groups)
            for (int i = 0; i < sizeof(typename Arithmetic::Factor) / 2; i++)
                post(box(turn) + place_ + i * kColumnBytes, kEmpty);
        cooperative_groups::this_grid().sync();
    }

    template <int kWords>
    __device__ __forceinline__ void send(int turn, Pack<uint32_t, kWords> words) const {
#pragma unroll
        for (int i = 0; i < kWords; i++)
            if (place_ >= 0)
                post(box(turn) + place_ + i * kColumnBytes, words[i]);
#pragma unroll
        for (int i = 0; i < kWords; i++)
            if (place_ >= 0 && turn + kClearedAhead < turns_)
                post(box(turn + kClearedAhead) + place_ + i * kColumnBytes, kEmpty);
    }

    __device__ __forceinline__ uint32_t receive(int turn) const {
#ifndef NO_FENCE
        if ((turn & (kFenceTurns - 1)) == kFenceTurns - 1)
            asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
#pragma unroll 1
        for (int at = first_; at < end_; at += team_.tiles * kPolled * kWarpBytes) {
            uint4 packs[kPolled] = {};
            bool any;
            do {
                any = false;
#pragma unroll
                for (int i = 0; i < kPolled; i++)
                    poll_if(at + i * kWarpBytes < end_, packs[i], box(turn) + at + i * kWarpBytes);
#pragma unroll
                for (int i = 0; i < kPolled; i++)
                    any |= is_incomplete(packs[i]);
            } while (any);
#pragma unroll
            for (int i = 0; i < kPolled; i++)
                if (at + i * kWarpBytes < end_)
                    *in_shared<uint4>(boxes_.of(turn) + at + i * kWarpBytes) = packs[i];
        }
        __syncwarp();
        meet(barrier_, team_.tiles * kWarp);
        return boxes_.of(turn);
    }

  private:
    __device__ char *box(int turn) const {
        return ring_ + (turn & (kRing - 1)) * team_.box_bytes;
    }

    const Team &team_;
    Boxes boxes_;
    int turns_;
    char *ring_;
    int place_, first_, end_, barrier_;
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
    .cycles = 1100,
    .cycles_per_byte = 1.0 / 32,
};

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_grid_cuda =
    vo::recurrent::persistent_variant<vo::recurrent::kReach>("grid", 80);
