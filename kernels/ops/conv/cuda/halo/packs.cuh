// Patches of channels-last pixels that are whole packs, in 16 bits. TMA brings them, with zeros for
// the padding, and ldmatrix reads a step's 16 channels of any 16 pixels.
//
// A block's tiles take the stages in turn, and the team that is done with one refills it. Teams
// may overtake each other, which a phase's parity cannot tell. So tile i of a block signals the
// mbarrier in *slot* i mod (teams * stages), for which always the same team waits.
#pragma once

#include "kernels/ops/conv/cuda/halo/arguments.cuh"

namespace vo::halo {

template <typename T>
class PackPatches {
  public:
    // For the whole block.
    __device__ PackPatches(const Arguments &a, Team team, int group)
        : a_(a), team_(team), group_(group), stage_(team.number), slot_(team.number) {
        const PatchLayout &layout = a.tiling.layout;
        const auto [y, x] = place_in_slice(a, threadIdx.x % kWarpRows);
        window_ = kept_by_lane(address_of(y * a.y.stride * layout.row + x * layout.pixel +
                                          threadIdx.x % kWarp / kWarpRows * 16));
        if (threadIdx.x == 0)
            prefetch_tensormap(a.input_map);
        if (threadIdx.x < slots())
            full(threadIdx.x).init();
        __syncthreads();
    }

    // For the whole block, while the weights are on their way.
    __device__ __forceinline__ void start() const {
        const int stage = threadIdx.x, tile = blockIdx.x + stage * gridDim.x;
        if (stage < a_.tiling.teams && tile < a_.tiles)
            load(tile, stage, stage);
    }

    // Once they are there, as more loads would have delayed them.
    __device__ __forceinline__ void go_on() const {
        const int stage = a_.tiling.teams + team_.number, tile = blockIdx.x + stage * gridDim.x;
        if (team_.is_leader() && stage < a_.tiling.stages && tile < a_.tiles)
            load(tile, stage, stage);
    }

    // For a whole team, like `release`. Gives the tile's patch.
    __device__ __forceinline__ uint32_t acquire(int, Corner) const {
        full(slot_).wait(phase_);
        return patch_of(stage_);
    }

    __device__ __forceinline__ void release(int tile) {
        const Tiling &t = a_.tiling;
        if (const int next = tile + t.stages * gridDim.x; next < a_.tiles) {
            team_.meet();
            if (team_.is_leader())
                load(next, stage_, wrap(slot_ + t.stages, slots()));
        }
        stage_ = wrap(stage_ + t.teams, t.stages);
        phase_ ^= slot_ + t.teams >= slots();
        slot_ = wrap(slot_ + t.teams, slots());
    }

    // A warp's A from `step` on, in the slice whose part of a patch starts at `slice`.
    template <int kSteps>
    __device__ __forceinline__ void read(uint32_t slice, int step, Operand<kSteps> &a) const {
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            a.steps[i] = ldmatrix(slice + window_ + a_.step_offsets[step + i]);
    }

  private:
    __device__ static int wrap(int index, int count) {
        return index >= count ? index - count : index;
    }
    __device__ int slots() const {
        return a_.tiling.teams * a_.tiling.stages;
    }
    __device__ uint32_t patch_of(int stage) const {
        return a_.tiling.patches_offset + stage * a_.tiling.layout.whole;
    }
    __device__ Mbarrier full(int slot) const {
        return {address_of(a_.tiling.notes_offset + slot * Mbarrier::kBytes)};
    }

    __device__ __forceinline__ void load(int tile, int stage, int slot) const {
        const PatchLayout &layout = a_.tiling.layout;
        const Corner at = corner_of(a_, tile);
        full(slot).arrive_expect_tx(layout.planes * a_.tiling.patch.height * layout.row);
#pragma unroll 1
        for (int plane = 0; plane < layout.planes; plane++)
            tma_load(address_of(patch_of(stage) + plane * layout.plane), a_.input_map,
                     {0, group_, a_.x.input_of(at.x) + plane, a_.y.input_of(at.y), at.image},
                     full(slot));
    }

    const Arguments &a_;
    Team team_;
    int group_, stage_, slot_, phase_ = 0;
    uint32_t window_;
};

} // namespace vo::halo
