// How the persistent kernels divide a layer. A team of blocks holds one direction's w_hh in its
// registers, and takes a few sequences through all their steps. Each block has some tiles, and each
// of its warps one of them in every gate, for a slice of the depth.
//
// The sequences are one or two groups, each the columns of a product. Two groups take turns, so
// that one's states travel while the other's are multiplied. Of a tile's warps, the first each own
// four sequences of a group, whose cells they advance.
#pragma once

#include "kernels/recurrent/cuda_fragments.cuh"

namespace vo::recurrent {

constexpr int kMostGroups = 2;
// No warp gets more than a step ahead of another, as each step needs the states of all. So the
// boxes of states, the partial sums and their barriers each have this many copies, used in turns.
constexpr int kBoxes = 2 * kMostGroups;

__device__ __forceinline__ int box_of(int turn) {
    return turn & (kBoxes - 1);
}

constexpr int kBarrierBytes = 128; // start shared memory, and the boxes follow

constexpr int kMostWeightRegisters = 192;
constexpr int weight_registers(int gates, int steps) {
    return 4 * gates * steps;
}
constexpr int most_threads(int weight_registers) {
    return weight_registers <= 64 ? 512 : weight_registers <= 96 ? 384 : 256;
}

struct Team {
    int blocks;
    int tiles, slices; // of a block, whose warps are their product
    int slice_steps;
    int groups, group_size;
    int halves;          // of a group, each with an owner
    int chunks, columns; // that the team sends in a turn
    int box_bytes;

    __host__ __device__ int threads() const { return tiles * slices * kWarp; }
    __host__ __device__ int sequences() const { return groups * group_size; }
    __host__ __device__ int owners() const { return groups * halves; }
    __host__ __device__ int even_slices() const { return slices + slices % 2; }
    __host__ __device__ int partials_offset() const { return kBarrierBytes + kBoxes * box_bytes; }
};

struct Arguments {
    Layer layer;
    Fragments fragments;
    Team team;
    int first_team, shared_bytes;
};

// The compiler would rather work a value out again in each turn than keep it in a register.
template <typename T>
__device__ __forceinline__ T kept(T value) {
    return __shfl_sync(~0U, value, threadIdx.x);
}

// The same, where it may also know that a warp's lanes agree.
template <typename T>
__device__ __forceinline__ T kept_by_warp(T value) {
    return __shfl_sync(~0U, value, 0);
}

__device__ __forceinline__ uint32_t shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return shared_address(memory);
}

template <typename T>
__device__ __forceinline__ T *in_shared(uint32_t address) {
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

// A thread's place in all this. The grid is [block of a team, team], in one dimension.
struct Seat {
    int team; // within the launch
    int direction, first_sequence;
    int slice, own_tile, tile; // the last two within the block, and the layer
    int group, member;         // the group is -1 in a warp that owns none
    bool sends;
    int turns; // until the team's longest sequence ends

    __device__ explicit Seat(const Arguments &a) {
        const Team &t = a.team;
        const int warp = kept_by_warp(threadIdx.x / kWarp), lane = threadIdx.x % kWarp;
        team = blockIdx.x / t.blocks;
        direction = (a.first_team + team) % a.fragments.directions;
        first_sequence = (a.first_team + team) / a.fragments.directions * t.sequences();
        slice = warp / t.tiles;
        own_tile = warp % t.tiles;
        tile = blockIdx.x % t.blocks * t.tiles + own_tile;
        group = slice < t.owners() ? slice / t.halves : -1;
        member = slice % t.halves * kQuadLanes + lane % kQuadLanes;
        sends = group >= 0 && member < t.group_size;
    }

    // From global memory.
    __device__ void count_turns(const Arguments &a) {
        const int lane = threadIdx.x % kWarp, sequence = first_sequence + lane;
        int longest = lane < a.team.sequences() && sequence < a.layer.shape.batch
                          ? int(a.layer.length_of(sequence))
                          : 0;
        for (int distance = 1; distance < kWarp; distance *= 2)
            longest = max(longest, __shfl_xor_sync(~0U, longest, distance));
        turns = kept_by_warp(longest * a.team.groups);
    }

    // Of its first word in a box, or -1 if it sends none.
    template <typename Arithmetic>
    __device__ int place(const Arguments &a) const {
        return sends ? tile * a.fragments.tile_chunks * kChunkBytes + Arithmetic::place(member)
                     : -1;
    }
};

// The boxes in this block's shared memory.
class Boxes {
  public:
    __device__ explicit Boxes(const Team &team)
        : first_(kept_by_warp(shared_memory() + kBarrierBytes)), bytes_(team.box_bytes) {}

    __device__ uint32_t of(int turn) const { return first_ + box_of(turn) * bytes_; }
    __device__ Arrivals arrivals(int turn) const {
        return {first_ - kBarrierBytes + box_of(turn) * 8};
    }

  private:
    uint32_t first_;
    int bytes_;
};

// Named barriers. Those of the slices come last.
enum { BLOCK_BARRIER, TURN_BARRIERS, SLICE_BARRIERS = TURN_BARRIERS + kBoxes, BARRIERS = 16 };

__device__ __forceinline__ void meet(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void pass_by(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

} // namespace vo::recurrent
