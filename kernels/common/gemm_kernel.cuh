// A persistent block takes one tile after another. Two threads keep a ring of stages loaded, and
// one or two warpgroups multiply 64 rows each. The input goes to the tensor cores through
// registers, which reads no more shared memory than they would themselves, and makes clipping it
// free. The tensor cores limit it, and with few tiles the latency of its start and end.
#pragma once

#include "kernels/common/gemm_output.cuh"
#include "kernels/common/gemm_stages.cuh"

namespace vo::gemm {

// A warp's part in a tile's product, half a slice at a time. While one half is in the tensor cores,
// the other is clipped and the next is read. Every instruction in this loop delays a product.
template <typename T>
class Multiplier {
  public:
    __device__ Multiplier(const Arguments &a, uint32_t memory, int warp)
        : a_(a), stages_(a, memory),
          rows_(kept_by_lane(warp * kWarpRows * kBoxRowBytes + step_offset(0))),
          weights_(kept(a.tiling.tile_rows * kBoxRowBytes)), limits_(Limits<T>::of(a.input_clip)) {
        // The zeros past the last column meet weights of zero, so they only have to stay finite.
        const bool spoils_padding = !isfinite(float_in<T>(Pack<uint32_t, 1>{limits_(0)}, 0));
        varies_ = kept(varies_by_column(a.input_clip) || spoils_padding);
    }

    template <int kColumns>
    __device__ __forceinline__ void add_to(Sums<kColumns> &sums, int first, int end, int skew) {
        if (varies_)
            add_to<true>(sums, first, end, skew);
        else if (a_.late)
            add_to<false, true>(sums, first, end, skew);
        else
            add_to<false>(sums, first, end, skew);
    }

  private:
    static constexpr int kSteps = 2; // of a half
    using Half = Pack<uint32_t, 4>[kSteps];

    template <bool kVaries, bool kLate = false, int kColumns>
    __device__ __forceinline__ void add_to(Sums<kColumns> &sums, int slice, int end, int skew) {
        Taker::Stage stage = stages_.take(), previous = {};
        if (skew)
            for (const uint32_t start = clock(); uint32_t(clock()) - start < skew;) {
            }
        Half unclipped, front, back;
        read(unclipped, stage, 0);
        Wgmma::settle(sums);
#pragma unroll 1
        for (bool is_first = true, goes_on = true; goes_on; is_first = false) {
            // Where they vary, a lane holds the bounds of two columns.
            const Limits<T> limits =
                kVaries ? Limits<T>::at(a_.input_clip,
                                        slice * kBoxColumns + threadIdx.x % kWarp * 2, a_.depth)
                        : limits_;
            const uint64_t weights = Wgmma::swizzled_weights(stage.address + weights_);
            clip<kVaries>(front, unclipped, limits, 0);
            read(unclipped, stage, 1);
            Wgmma::start<T>(sums, front, weights);

            Wgmma::await<1>();
            clip<kVaries>(back, unclipped, limits, 1);
            if (!is_first)
                stages_.give_back(previous);
            previous = stage;
            if (kLate)
                Wgmma::start<T>(sums, back, weights + 2 * kSteps);
            if ((goes_on = ++slice < end)) {
                stage = stages_.take();
                read(unclipped, stage, 0);
            }
            if (!kLate)
                Wgmma::start<T>(sums, back, weights + 2 * kSteps);
            Wgmma::await<1>();
        }
        Wgmma::await(sums);
        stages_.give_back(previous);
    }

    __device__ __forceinline__ void read(Half &words, Taker::Stage stage, int half) const {
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            words[i] = load_matrices(stage.address + rows_ ^ (half * kSteps + i) * kStepBytes);
    }

    template <bool kVaries>
    __device__ __forceinline__ static void clip(Half &to, Half &from, Limits<T> held, int half) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i += 2) {
            const Limits<T> limits = kVaries ? held.of_lane(holder(half * 4 * kSteps + i)) : held;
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

#define STAMP()                                                                                    \
    if (a.trace && threadIdx.x % 128 == 0 && stamps < 60)                                          \
    a.trace[((blockIdx.y * gridDim.x + blockIdx.x) * 2 + warp / 4) * 64 + stamps++] = clock64()
#define WALL(i)                                                                                    \
    if (a.trace && threadIdx.x % 128 == 0) {                                                       \
        uint64_t t;                                                                                \
        asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t));                                       \
        a.trace[((blockIdx.y * gridDim.x + blockIdx.x) * 2 + warp / 4) * 64 + i] = t;              \
    }

template <typename T, int kColumns>
__device__ __forceinline__ void multiply_tiles(const Arguments &a, uint4 *memory, int warp) {
    const Tiling &tiling = a.tiling;
    const int first = tiling.first_slice(), end = tiling.end_slice();
    Tile tile = tiling.at(blockIdx.y);
    int stamps = 0;
    STAMP();
    await_turn();
    STAMP();
    WALL(62);
    Bias<T, kColumns> bias(first ? nullptr : a.epilogue.bias, a.output.columns);
    bias.load(tile.column);
    Writer<T, kColumns> writer(a, shared_address(memory) + a.stages * tiling.stage_bytes() +
                                      warp * a.output.buffers * kOutputBoxBytes);
    Multiplier<T> multiplier(a, shared_address(memory), warp);
    int skew = warp >= 4 ? a.skew : 0;
    for (int index = blockIdx.y; index < tiling.count;) {
        Sums<kColumns> sums = bias.spread();
        const Tile own = tile;
        tile = tiling.at(index += gridDim.y);
        bias.load(tile.column);
        STAMP();
        multiplier.add_to(sums, first, end, skew);
        skew = 0;
        STAMP();
        if (tiling.parts == 1 || gather_parts(sums, tiling.parts, warp, memory))
            writer.write(sums, own.row + warp * kWarpRows, own.column);
    }
    STAMP();
    TensorMap::await_stores<0>();
    STAMP();
    WALL(63);
}

__device__ __forceinline__ void load_tiles(const Arguments &a, uint32_t memory, Factor factor) {
    const Tiling &tiling = a.tiling;
    const int first = tiling.first_slice(), end = tiling.end_slice();
    const auto row_of = [&](int index) {
        const Tile tile = tiling.at(index);
        return factor == INPUT ? tile.row : tile.column;
    };
    Filler stages(a, memory, factor);
    if (!is_elected())
        return;
    int row = row_of(blockIdx.y);
    for (int slice = first; slice < min(first + a.prefetch, end); slice++)
        stages.prefetch(row, slice);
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
__global__ void __launch_bounds__((1 + kMostWarpgroups) * kWarpgroupThreads, 1)
    multiply(const __grid_constant__ Arguments a) {
    extern __shared__ __align__(1024) uint4 boxes[];
    const int warp = kept(threadIdx.x / kWarp);
    if (warp == kFactors) {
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
    if (warp < kWarpgroupWarps) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp < kFactors)
            load_tiles(a, shared_address(boxes), Factor(warp));
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        multiply_tiles<T, kColumns>(a, boxes, warp - kWarpgroupWarps);
    }
}

} // namespace vo::gemm
