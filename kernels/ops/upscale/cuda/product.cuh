// The main loop of the tensor-core variants. A block keeps one slab of the weights, and takes tiles
// of pixels in turn with the slab's other blocks. Its warpgroups never meet, so some are in their
// epilogues while another keeps the tensor cores busy.
#pragma once

#include "kernels/ops/upscale/cuda/packing.cuh"
#include "kernels/ops/upscale/cuda/slab.cuh"
#include "kernels/ops/upscale/cuda/stages.cuh"

namespace vo {

struct Product {
    Input input;
    Pixels pixels;
    Slabs slabs;
    int rounds; // in which each warpgroup of a block takes a tile
    bool prefetch;
};

struct NoStart {
    __device__ void operator()(const Spot &, int) const {}
};

// Calls start(spot, slab) before each tile's products, and finish(sums, spot, slab, constants)
// after. The constants start with the bias, for kSlots. kChannels is 0 unless the input is known to
// have so many.
template <typename Engine, typename Math, bool kChannelsLast, bool kPaired, int kSlots,
          int kChannels, typename Finish, typename Start = NoStart>
__device__ __forceinline__ void multiply_tiles(const Product &p, Finish finish, Start start = {}) {
    extern __shared__ __align__(128) uint4 memory[];
    constexpr int kSteps = kChunkSteps<Math>;
    const int warp = warp_index(), warpgroups = blockDim.x / kWarpgroup;
    const int chunks = kChannels ? kChannels / kChunkChannels<Math> : p.slabs.chunks;
    const auto first_pixel = [&](int round) {
        return (min(round, p.rounds) * warpgroups + warp / 4) * kTilePixels;
    };
    Slab<Engine> slab(p.slabs, shared_address(memory) + warpgroups * kStages * kStageBytes<kSteps>);
    const Stages<Element<Math>, kChannelsLast, kPaired, kSteps, !kChannels> stages(
        p.input, p.pixels, shared_address(memory), warp);

    struct Cursor {
        int round, chunk;
    };
    const auto after = [&](Cursor at) {
        return at.chunk + 1 < chunks ? Cursor{at.round, at.chunk + 1}
                                     : Cursor{at.round + int(gridDim.y), 0};
    };
    Cursor asked = {int(blockIdx.y), 0};
    int stage = 0;
    const auto ask = [&] {
        stages.ask(stage, first_pixel(asked.round), asked.chunk * kChunkChannels<Math>);
        stage = (stage + 1) % kStages;
        asked = after(asked);
        if (p.prefetch) {
            const Cursor ahead = after(asked);
            stages.prefetch(first_pixel(ahead.round), ahead.chunk * kChunkChannels<Math>);
        }
    };
    await_turn();
#pragma unroll 1
    for (int i = 0; i < kStages; i++)
        ask();
    slab.open(warp, (p.rounds - blockIdx.y + gridDim.y - 1) / gridDim.y);
    const uint32_t constants = slab.wait_for_constants();

    for (int round = blockIdx.y; round < p.rounds; round += gridDim.y) {
        const auto spot = [&] {
            return Spot::of<kPaired>(p.pixels, first_pixel(round) + warp % 4 * kWarpRows);
        };
        if constexpr (!std::is_same_v<Start, NoStart>)
            start(spot(), blockIdx.x);
        auto sums = load_bias<kSlabColumns, kSlots>(constants);
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++) {
            const Operand<kSteps> a = stages.take(stage);
            const SplitOperand<Math, kSteps> split(a);
            add_product<Engine, Math, kParts<Math>>(sums, a, split, slab.wait_for_chunk(), [&] {
                stages.meet();
                ask();
            });
            slab.release(chunk);
        }
        finish(sums, spot(), blockIdx.x, constants);
    }
    cp_async_commit_group();
    cp_async_wait_group<0>();
}

} // namespace vo
