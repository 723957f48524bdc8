// A persistent block takes one tile after another. One thread keeps a ring of stages loaded, and
// one or two warpgroups multiply 64 rows each. The input goes to the tensor cores through
// registers, which reads no more shared memory than they would themselves, and makes clipping it
// free. The tensor cores limit it, and with few tiles the latency of its start and end.
#pragma once

#include "kernels/common/gemm_output.cuh"
#include "kernels/common/gemm_stages.cuh"

namespace vo::gemm {

// A warp's rows of the input, half a slice at a time: one half is read while the other is in use.
template <typename T>
class Reader {
  public:
    static constexpr int kSteps = 2;

    __device__ Reader(const Arguments &a, int warp)
        : a_(a), offset_(warp * kWarpRows * kBoxRowBytes) {
        if (!a.input_clip.low.data)
            return;
        limits_ = Limits<T>::of(a.input_clip);
        // The zeros past the last column meet weights of zero, so they only have to stay finite.
        const bool spoils_padding = !isfinite(float_in<T>(Pack<uint32_t, 1>{limits_(0)}, 0));
        varies_ = varies_by_column(a.input_clip) || spoils_padding;
    }

    // A lane holds the bounds of two columns.
    __device__ __forceinline__ void start(int slice) {
        if (varies_)
            limits_ = Limits<T>::at(a_.input_clip, slice * kBoxColumns + threadIdx.x % kWarp * 2,
                                    a_.depth);
    }

    __device__ __forceinline__ void read(Pack<uint32_t, 4> (&factors)[kSteps], uint32_t stage,
                                         int half) const {
#pragma unroll
        for (int i = 0; i < kSteps; i++)
            factors[i] = load_matrices(stage + offset_ + step_offset(half * kSteps + i));
        const auto clip = [&](auto limits_of) {
#pragma unroll
            for (int i = 0; i < 4 * kSteps; i += 2) {
                const Limits<T> limits = limits_of(half * 4 * kSteps + i);
                factors[i / 4][i % 4] = limits(factors[i / 4][i % 4]);
                factors[i / 4][i % 4 + 1] = limits(factors[i / 4][i % 4 + 1]);
            }
        };
        if (varies_)
            clip([&](int word) { return limits_.of_lane(2 * word + threadIdx.x % 4); });
        else if (a_.input_clip.low.data)
            clip([&](int) { return limits_; });
    }

  private:
    const Arguments &a_;
    int offset_;
    Limits<T> limits_ = {};
    bool varies_ = false;
};

template <typename T, int kColumns>
__device__ __forceinline__ void multiply_tiles(const Arguments &a, Stages &stages, uint4 *memory) {
    constexpr int kSteps = Reader<T>::kSteps;
    const Tiling &tiling = a.tiling;
    const int warp = __shfl_sync(~0U, threadIdx.x / kWarp - 4, 0);
    const int first = tiling.first_slice(), end = tiling.end_slice();
    await_turn();
    Reader<T> reader(a, warp);
    Writer<T, kColumns> writer(a, reinterpret_cast<char *>(memory) +
                                      a.stages * tiling.stage_bytes() +
                                      warp * a.output.buffers * kOutputBoxBytes);
    bool lags = a.skew && warp >= 4;
    for (int index = blockIdx.y; index < tiling.count; index += gridDim.y) {
        Sums<kColumns> sums;
        Pack<uint32_t, 4> factors[2][kSteps];
        const auto multiply_slice = [&](int slice, bool is_first) {
            reader.start(slice);
            const uint32_t stage = stages.take();
            if (is_first && lags) {
                for (const uint32_t start = clock(); uint32_t(clock()) - start < a.skew;) {
                }
                lags = false;
            }
            const uint64_t weights =
                Wgmma::swizzled_weights(stage + tiling.tile_rows * kBoxRowBytes);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                reader.read(factors[half], stage, half);
                Wgmma::start<T>(sums, factors[half], weights + half * kSteps * 2,
                                is_first && !half);
                Wgmma::await<1>();
                if (!half && !is_first)
                    stages.give_back();
            }
        };
        multiply_slice(first, true);
        const Tile tile = tiling.at(index);
        writer.load_bias(tile.column);
#pragma unroll 1
        for (int slice = first + 1; slice < end; slice++)
            multiply_slice(slice, false);
        Wgmma::await(sums);
        stages.give_back();
        if (tiling.parts == 1 || gather_parts(sums, tiling.parts, warp, memory))
            writer.write(sums, tile.row + warp * kWarpRows, tile.column);
    }
    writer.finish();
}

__device__ __forceinline__ void load_tiles(const Arguments &a, Stages &stages) {
    const Tiling &tiling = a.tiling;
    const int first = tiling.first_slice(), end = tiling.end_slice();
    Tile tile = tiling.at(blockIdx.y);
    await_turn();
    for (int index = blockIdx.y; index < tiling.count; tile = tiling.at(index += gridDim.y))
        for (int slice = first; slice < end; slice++)
            stages.fill(tile, slice);
    if (tiling.sharers() > 1)
        stages.await_all_emptied();
}

template <typename T, int kColumns>
__global__ void __launch_bounds__((1 + kMostWarpgroups) * kWarpgroupThreads, 1)
    multiply(const __grid_constant__ Arguments a) {
    extern __shared__ __align__(1024) uint4 boxes[];
    Stages stages(a, shared_address(boxes));
    if (threadIdx.x < kWarp) {
        stages.open();
    } else if (threadIdx.x == kWarp) {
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
    if (threadIdx.x < kWarpgroupThreads) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0)
            load_tiles(a, stages);
        // The stream's previous kernel may still be running.
        if (threadIdx.x == kWarp) {
            const int first = a.tiling.first_slice();
            for (int slice = first; slice < min(first + a.prefetch, a.tiling.end_slice()); slice++)
                stages.prefetch(a.tiling.at(blockIdx.y), slice);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        multiply_tiles<T, kColumns>(a, stages, boxes);
    }
}

} // namespace vo::gemm
