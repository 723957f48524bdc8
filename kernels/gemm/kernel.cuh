// A persistent block takes one tile after another. Two threads keep a ring of stages loaded, and
// two warpgroups multiply 64 rows each. The input goes to the tensor cores through registers, which
// reads no more shared memory than they would themselves, and makes clipping it free. The tensor
// cores limit it, and with few tiles the latency of its start and end.
#pragma once

#include "kernels/gemm/f32.cuh"

namespace vo::gemm {

// A warp's part in a tile's product, a group of steps at a time. While one group is in the tensor
// cores, the next is read and clipped. Every instruction in this loop delays a product.
template <typename T, int kColumns>
class Multiplier {
  public:
    __device__ Multiplier(const Arguments &a, uint32_t memory, int track, int warp,
                          Limits<T> limits)
        : a_(a), stages_(a, memory, track),
          rows_(kept_by_lane(warp * kWarpRows * kBoxRowBytes + step_offset(0))),
          weights_(kept(a.tiling.tile_rows * kBoxRowBytes)), limits_(limits),
          varies_(kept(varies_by_column(a.input_clip) || limits.spoil_padding())) {}

    // Adds to the sums or replaces them, and calls `meanwhile` every other group.
    template <typename Work>
    __device__ __forceinline__ void operator()(Sums<kColumns> &sums, bool adds, int first, int end,
                                               Work meanwhile) {
        if (varies_)
            multiply<true>(sums, adds, first, end, meanwhile);
        else
            multiply<false>(sums, adds, first, end, meanwhile);
    }

  private:
    static constexpr int kGroups = kColumns <= kWidestInOneGroup ? 1 : 2; // of a slice
    static constexpr int kSteps = kBoxRowBytes / kStepBytes / kGroups;
    using Group = Pack<uint32_t, 4>[kSteps];

    template <bool kVaries, typename Work>
    __device__ __forceinline__ void multiply(Sums<kColumns> &sums, bool adds, int slice, int end,
                                             Work meanwhile) {
        Taker::Stage stage = stages_.take(), previous = {};
        Group unclipped, even, odd;
        Limits<T> limits = limits_;
        bool is_first = true;
        const auto goes_on_after = [&](Group &factors, int group, auto work) {
            // Where they vary, a lane holds the bounds of two columns.
            if (kVaries && group == 0)
                limits = Limits<T>::at(a_.input_clip, slice * kBoxColumns + threadIdx.x % kWarp * 2,
                                       a_.depth);
            clip<kVaries>(factors, unclipped, limits, group);
            const Taker::Stage own = stage;
            Wgmma::start<T>(sums, factors,
                            Wgmma::swizzled_weights(own.address + weights_) + 2 * kSteps * group,
                            adds || !is_first);
            const bool ends_slice = group == kGroups - 1, goes_on = !ends_slice || ++slice < end;
            if (goes_on) {
                if (ends_slice)
                    stage = stages_.take();
                read(unclipped, stage, (group + 1) % kGroups);
            }
            work();
            Wgmma::await<1>();
            if (group == 0) {
                if (!is_first)
                    stages_.give_back(previous);
                previous = own;
            }
            is_first = false;
            return goes_on;
        };
        read(unclipped, stage, 0);
        Wgmma::settle(sums);
#pragma unroll 1
        while (goes_on_after(even, 0, [] {}) && goes_on_after(odd, kGroups - 1, meanwhile)) {
        }
        Wgmma::await(sums);
        stages_.give_back(previous);
    }

    __device__ __forceinline__ void read(Group &words, Taker::Stage stage, int group) const {
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            words[i] = ldmatrix(stage.address + rows_ ^ (group * kSteps + i) * kStepBytes);
    }

    template <bool kVaries>
    __device__ __forceinline__ static void clip(Group &to, Group &from, Limits<T> held, int group) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i += 2) {
            const Limits<T> limits = kVaries ? held.of_lane(holder(group * 4 * kSteps + i)) : held;
            asm volatile("" : "+r"(from[i / 4][i % 4]), "+r"(from[i / 4][i % 4 + 1]));
            to[i / 4][i % 4] = limits(from[i / 4][i % 4]);
            to[i / 4][i % 4 + 1] = limits(from[i / 4][i % 4 + 1]);
        }
    }

    const Arguments &a_;
    Taker stages_;
    uint32_t rows_, weights_; // in a stage
    Limits<T> limits_;
    bool varies_;
};

// Lanes 0 to 3 get the first value of the four bounds, so that their misses overlap.
template <typename T>
__device__ __forceinline__ uint32_t load_bounds(const Arguments &a) {
    const bool is_high = threadIdx.x & 1;
    const vo_clip &clip = threadIdx.x & 2 ? a.epilogue.clip : a.input_clip;
    return Limits<T>::spread(is_high ? clip.high : clip.low, is_high ? INFINITY : -INFINITY);
}

template <typename T, int kColumns>
__device__ __forceinline__ void multiply_tiles(const Arguments &a, uint4 *memory, int block_warp) {
    const Tiling &tiling = a.tiling;
    const Share share(tiling, block_warp);
    const uint32_t stages = shared_address(memory),
                   buffers = stages + tiling.tracks * a.stages * tiling.stage_bytes();
    Tile tile = tiling.at(blockIdx.y);
    await_turn();

    Bias<T, kColumns> bias(share.first ? nullptr : a.epilogue.bias, a.output.columns);
    bias.load(tile.column);
    const uint32_t bounds = load_bounds<T>(a);
    const auto limits = [=](int lane) {
        return Limits<T>{__shfl_sync(~0U, bounds, lane), __shfl_sync(~0U, bounds, lane + 1)};
    };
    Multiplier<T, kColumns> multiply(a, stages, share.track, share.warp, limits(0));
    Writer<T, kColumns> writer(a, buffers + block_warp * kOutputBoxBytes, limits(2));
    Sums<kColumns> sums;
    for (int index = blockIdx.y; index < tiling.count;) {
        bias.spread(sums);
        multiply(sums, bias.exists(), share.first, share.end, [&] { writer.write_box(); });
        const Tile own = tile;
        tile = tiling.at(index += gridDim.y);
        writer.finish();
        bias.load(tile.column);
        if (tiling.parts() == 1 || gather_parts(sums, tiling, share.track, share.warp, memory))
            writer.take(sums, own.row + share.warp * kWarpRows, own.column);
    }
    writer.finish();
    TensorMap::await_stores();
}

__device__ __forceinline__ void load_tiles(const Arguments &a, uint32_t memory, int track,
                                           Factor factor) {
    const Tiling &tiling = a.tiling;
    const int first = tiling.first_slice(tiling.part(track)),
              end = tiling.first_slice(tiling.part(track) + 1);
    const auto row_of = [&](int index) {
        const Tile tile = tiling.at(index);
        return factor == INPUT ? tile.row : tile.column;
    };
    Filler stages(a, memory, track, factor);
    if (!is_elected())
        return;
    int row = row_of(blockIdx.y);
    await_turn();
    for (int index = blockIdx.y; index < tiling.count; row = row_of(index += gridDim.y)) {
#pragma unroll 1
        for (int slice = first; slice < end; slice++)
            stages.fill(row, slice);
    }
    if (tiling.sharers() > 1)
        stages.await_all_emptied();
}

template <typename T, int kColumns>
__global__ void __launch_bounds__(kThreads, 1) multiply(const __grid_constant__ Arguments a) {
    extern __shared__ __align__(1024) uint4 boxes[];
    const int warp = kept(threadIdx.x / kWarp);
    if (warp == kLoadingWarps - 1) {
        Ring::open(a);
    } else if (threadIdx.x == 0) {
        a.input.warm_up();
        a.weight.warm_up();
        if (!a.output.grain)
            a.output.map.warm_up();
    }
    if (a.tiling.sharers() > 1) {
        __cluster_barrier_arrive_relaxed();
        __cluster_barrier_wait();
    } else {
        __syncthreads();
    }
    if (warp < kLoadingWarps) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (warp / kFactors < a.tiling.tracks)
            load_tiles(a, shared_address(boxes), warp / kFactors, Factor(warp % kFactors));
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        if constexpr (std::is_same_v<T, float>)
            multiply_f32_tiles<kColumns>(a, boxes, warp - kLoadingWarps);
        else
            multiply_tiles<T, kColumns>(a, boxes, warp - kLoadingWarps);
    }
}

} // namespace vo::gemm
