// A convolution whose weights stay in shared memory, for up to 64 output channels in each block.
//
// An implicit GEMM loads a pixel once for each tap, and the weights once for each tile. Here a
// tile's patch is loaded once, and a team gathers each tap's A from it into registers. Teams do not
// wait for each other, so that one multiplies while others load or store. Shared memory limits it,
// or else DRAM.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/ops/conv/cuda/halo/outlet.cuh"

namespace vo::halo {

template <int kN>
__device__ __forceinline__ void fetch_weights(const Arguments &a, Columns columns) {
    constexpr int kRunPacks = kPartBytes<kN> / 16;
    const int pack = threadIdx.x % kRunPacks;
    const char *from =
        a.packed + int64_t(columns.group * a.weights.group_columns() + columns.first) * kStepBytes +
        16 * pack;
#pragma unroll 2
    for (int row = threadIdx.x / kRunPacks; row < a.weights.rows(); row += blockDim.x / kRunPacks)
        cp_async<16>(address_of(row * kPartBytes<kN> + 16 * pack),
                     from + row * a.weights.row_bytes());
    cp_async_commit_group();
}

// The steps that no whole group has come first. Each group is read while the one before is
// multiplied.
template <typename Engine, typename Math, int kN, typename Patches>
__device__ __forceinline__ void multiply(Accumulator<kN> &d, const Patches &patches, uint32_t slice,
                                         int steps) {
    const int whole = steps & -kGroupSteps;
    Operand<kGroupSteps> groups[2];
    const auto add = [&](const auto &a, int step, int next_step, Operand<kGroupSteps> &next) {
        add_product<Engine, Math, kParts<Math>>(d, a, SplitOperand<Math, VO_COUNT(a.steps)>(a),
                                                address_of(step * kParts<Math> * kPartBytes<kN>),
                                                [&] {
                                                    if (next_step < whole)
                                                        patches.read(slice, next_step, next);
                                                });
    };
    const auto add_rest = [&](auto a) {
        patches.read(slice, whole, a);
        add(a, whole, 0, groups[0]);
    };
    if (steps == whole)
        patches.read(slice, 0, groups[0]);
    else if (steps == whole + 1)
        add_rest(Operand<1>());
    else if (steps == whole + 2)
        add_rest(Operand<2>());
    else
        add_rest(Operand<3>());
#pragma unroll 1
    for (int step = 0; step < whole;)
#pragma unroll
        for (int i = 0; i < 2; i++, step += kGroupSteps)
            if (step < whole)
                add(groups[i], step, step + kGroupSteps, groups[1 - i]);
}

// The grid is [blocks that share the tiles, tile of columns].
template <template <typename> class Patches, typename Engine, typename Math, int kN>
__global__ void __launch_bounds__(most_teams(kParts<Math>, kN) * kWarpgroup, 1)
    convolve(const __grid_constant__ Arguments a) {
    const Tiling &t = a.tiling;
    const Team team = {int(kept(threadIdx.x / kWarpgroup))};
    const auto [group, column_tile] = divide(blockIdx.y, a.group_tiles);
    if (!a.weights_are_settled)
        await_previous_kernel();
    fetch_weights<kN>(a, {group, column_tile * kN});
    const Outlet<Element<Math>, kN> outlet(a, team, {group, column_tile * kN});
    Patches<Element<Math>> patches(a, team, group);
    await_previous_kernel();
    patches.start();
    cp_async_wait_group<0>();
    fence_proxy_async();
    __syncthreads();
    patches.go_on();

    for (int tile = blockIdx.x + team.number * gridDim.x; tile < a.tiles;
         tile += t.teams * gridDim.x) {
        // Any earlier, the next kernel's blocks would crowd onto the idle multiprocessors.
        if (tile + t.teams * gridDim.x >= a.tiles)
            admit_next_kernel();
        const Corner at = corner_of(a, tile);
        const uint32_t patch = patches.acquire(tile, at);
#pragma unroll 1
        for (int line = 0; line < t.tile.height; line += t.slice_height) {
            const Corner slice = {at.image, at.y + line, at.x};
            Accumulator<kN> d = outlet.begin(slice);
            multiply<Engine, Math>(d, patches, patch + line * a.y.stride * t.layout.row,
                                   a.weights.steps);
            if (line + t.slice_height == t.tile.height)
                patches.release(tile);
            outlet.finish(d, slice);
        }
    }
    tma_store_wait_read();
}

template <template <typename> class Patches, typename Engine, typename Math>
auto instance_for(int columns) {
    return columns == kMostColumns ? &convolve<Patches, Engine, Math, kMostColumns>
                                   : &convolve<Patches, Engine, Math, kFewestColumns>;
}

} // namespace vo::halo
