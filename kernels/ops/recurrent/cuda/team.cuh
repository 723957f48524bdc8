// How the persistent kernels divide a layer. A team of blocks holds one direction's w_hh in its
// registers, and takes a few sequences through all their steps. Each block has some tiles, and each
// of its warps one of them in every gate, for a slice of K.
//
// The sequences are one or two groups, each the columns of a product. Two groups take turns, so
// that one's states travel while the other's are multiplied. Of a tile's warps, the first each own
// four sequences, whose cells they advance. A box holds a step's states of all groups.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/cuda/ptx/warps.cuh"
#include "kernels/ops/recurrent/cuda/fragments.cuh"

namespace vo::recurrent {

constexpr int kMostGroups = 2;
constexpr int kMostSlices = kBarriers - 1; // as each may meet at its own
// No warp gets more than a step ahead of another, as a tile's next states need all the last. So the
// states' boxes, their barriers and the partial sums have one copy for odd steps and one for even.
constexpr int kCopies = 2;
constexpr int kBarrierBytes = 128; // at the start of shared memory, before the boxes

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
    int halves;                        // of a group, each with an owner
    int chunks, columns;               // of a group, that the team sends
    int group_bytes;                   // in a box
    int partials, notes, shared_bytes; // where these start in shared memory, and where it ends

    __host__ __device__ int threads() const { return tiles * slices * kWarp; }
    __host__ __device__ int sequences() const { return groups * group_size; }
    __host__ __device__ int owners() const { return groups * halves; }
    __host__ __device__ int even_slices() const { return slices + slices % 2; }
    __host__ __device__ int box_bytes() const { return groups * group_bytes; }
};

struct Arguments {
    Layer layer;
    Fragments fragments;
    Team team;
    int first_team;
};

__device__ __forceinline__ uint32_t shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return shared_address(memory);
}

// A thread's place in all this. The grid is [block of a team, team], in one dimension.
struct Seat {
    int team; // within the launch
    int direction, first_sequence;
    int slice, own_tile, tile; // the last two within the block, and the layer
    int group, member;         // the group is -1 in a warp that owns none
    bool sends;
    int steps; // until the team's longest sequence ends

    __device__ explicit Seat(const Arguments &a) {
        const Team &t = a.team;
        const int warp = kept(threadIdx.x / kWarp), lane = threadIdx.x % kWarp;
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
    __device__ void count_steps(const Arguments &a) {
        const int lane = threadIdx.x % kWarp, sequence = first_sequence + lane;
        const int length = lane < a.team.sequences() && sequence < a.layer.shape.batch
                               ? int(a.layer.length_of(sequence))
                               : 0;
        steps = kept(combine_by_shuffles(length, [](int x, int y) { return max(x, y); }));
    }

    // Of its first word in a box, or -1 if it sends none.
    template <typename Arithmetic>
    __device__ int place(const Arguments &a) const {
        const int chunk = tile * a.fragments.tile_chunks;
        return sends ? group * a.team.group_bytes + chunk * kChunkBytes + Arithmetic::place(member)
                     : -1;
    }
};

// Something in shared memory that has a copy for odd steps.
class Alternating {
  public:
    __device__ Alternating(uint32_t even, int distance)
        : even_(kept_by_lane(even)), distance_(distance) {}

    __device__ uint32_t at(int step) const { return even_ + (step & 1) * distance_; }

  private:
    uint32_t even_;
    int distance_;
};

__device__ __forceinline__ Alternating in_boxes(const Team &team, int offset) {
    return {shared_memory() + kBarrierBytes + offset, team.box_bytes()};
}

} // namespace vo::recurrent
