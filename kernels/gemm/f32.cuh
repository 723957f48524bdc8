// The multiplying warps of the Hopper product in f32, on the parts of gemm_parts.cuh. The input is
// split in registers, and the weight comes split, so a tile has half as many outputs as columns.
#pragma once

#include "kernels/cuda/ragged.cuh"
#include "kernels/gemm/output.cuh"
#include "kernels/gemm/parts.cuh"
#include "kernels/gemm/stages.cuh"

namespace vo::gemm {

constexpr int kSliceFloats = kBoxRowBytes / sizeof(float);
// Tensor cores truncate after every step. That bias would show in f32, so each two slices start
// from zero, and the FMA units add them.
constexpr int kBatchFloats = 2 * kSliceFloats;

// While one slice is in the tensor cores, the next is read, clipped and split.
template <int kOutputs>
class PartsMultiplier {
  public:
    __device__ PartsMultiplier(const Arguments &a, uint32_t memory, int track, int warp)
        : a_(a), stages_(a, memory, track),
          rows_(kept_by_lane(warp * kWarpRows * kBoxRowBytes + step_offset(0))),
          weights_(kept(a.tiling.tile_rows * kBoxRowBytes)),
          limits_(Limits<float>::of(a.input_clip)),
          varies_(kept(varies_by_column(a.input_clip) || limits_.spoil_padding())) {}

    __device__ __forceinline__ void add(Sums<kOutputs> &sums, int slice, int end) {
        Sums<kOutputs> batch;
        Slice even, odd;
        prepare(even, slice);
#pragma unroll 1
        for (; slice + 1 < end; slice += 2) {
            start(batch, even, false);
            prepare(odd, slice + 1);
            start(batch, odd, true);
            Wgmma::await<2>();
            stages_.give_back(even.stage);
            if (slice + 2 < end)
                prepare(even, slice + 2);
            finish(sums, batch, odd);
        }
        if (slice < end) {
            start(batch, even, false);
            finish(sums, batch, even);
        }
    }

  private:
    static constexpr int kSteps = kBoxRowBytes / kStepBytes;

    struct Slice {
        Taker::Stage stage;
        Pack<uint32_t, 4> high[kSteps], pairs[kSteps];
    };

    __device__ __forceinline__ void prepare(Slice &to, int slice) {
        to.stage = stages_.take();
        uint32_t words[4 * kSteps];
#pragma unroll
        for (int step = 0; step < kSteps; step++) {
            const auto four = ldmatrix(to.stage.address + rows_ ^ step * kStepBytes);
#pragma unroll
            for (int i = 0; i < 4; i++)
                words[4 * step + i] = four[i];
        }
        if (varies_) {
            const auto held = Limits<float>::at(
                a_.input_clip, slice * kSliceFloats + threadIdx.x % kWarp, a_.depth);
#pragma unroll
            for (int i = 0; i < 4 * kSteps; i++)
                words[i] = held.of_lane(holder(i))(words[i]);
        } else if (a_.input_clip.low.data) {
#pragma unroll
            for (uint32_t &word : words)
                word = limits_(word);
        }
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i++) {
            const Parts parts = Parts::of<false>(words[i]);
            to.high[i / 4][i % 4] = parts.high;
            to.pairs[i / 4][i % 4] = parts.pair;
        }
    }

    // Two groups of products, the small ones first.
    __device__ __forceinline__ void start(Sums<kOutputs> &batch, Slice &slice, bool adds) const {
        constexpr int kRowsBytes = kPartRows * kBoxRowBytes;
        const uint64_t high =
            Wgmma::swizzled_weights(slice.stage.address + weights_, 2 * kRowsBytes);
        Wgmma::start<__nv_bfloat16>(batch, slice.pairs, high + kRowsBytes / 16, adds);
        Wgmma::start<Tf32>(batch, slice.high, high, true);
    }

    __device__ __forceinline__ void finish(Sums<kOutputs> &sums, Sums<kOutputs> &batch,
                                           const Slice &last) const {
        Wgmma::await(batch);
        stages_.give_back(last.stage);
#pragma unroll
        for (int i = 0; i < kOutputs / 2; i++)
            sums.values[i] = fmaf(batch.values[i], kSplitUnscale, sums.values[i]);
    }

    const Arguments &a_;
    Taker stages_;
    uint32_t rows_, weights_; // in a stage
    Limits<float> limits_;
    bool varies_;
};

// Calls visit(column, slot) for each four neighbouring outputs of a lane.
template <int kOutputs, typename Visit>
__device__ __forceinline__ void for_each_four(int first_column, Visit visit) {
#pragma unroll
    for (int i = 0; i < kOutputs / kPartOutputs; i++)
        visit(first_column + i * kPartOutputs + threadIdx.x % 4 * 4, 4 * i);
}

// The bias is padded to whole fours.
template <int kOutputs>
__device__ __forceinline__ Sums<kOutputs> load_f32_bias(const void *bias, int first_column,
                                                        int columns) {
    Sums<kOutputs> sums;
    for_each_four<kOutputs>(first_column, [&](int column, int slot) {
        const auto *four = static_cast<const Floats<float> *>(bias) + column / 4;
        const auto values = bias && column < columns ? load(four) : Floats<float>();
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums.at(0, slot + i) = sums.at(1, slot + i) = values[i];
    });
    return sums;
}

// Without parts, and in f64, as one long chain in f32 would round too often.
__device__ __forceinline__ float plain_sum(const Arguments &a, int row, int column) {
    const float *input = static_cast<const float *>(a.input_rows.data) + row * a.input_rows.pitch;
    const int64_t pitch = a.weight_rows.pitch;
    const uint32_t *high =
        static_cast<const uint32_t *>(a.weight_rows.data) + row_of_high(column) * pitch;
    double sum = a.epilogue.bias ? static_cast<const float *>(a.epilogue.bias)[column] : 0;
#pragma unroll 1
    for (int k = 0; k < a.depth && !isnan(sum); k++)
        sum += double(clipped<float>(a.input_clip, k, input[k])) *
               Parts{high[k], high[kPartRows * pitch + k]}.weight();
    return float(sum);
}

// See kSplitScale.
template <int kOutputs>
__device__ __forceinline__ void mend_overflows(const Arguments &a, Sums<kOutputs> &sums,
                                               int first_row, int first_column) {
    if (__builtin_expect(are_surely_finite(sums), 1))
        return;
    Sums<kOutputs> mended = sums; // in local memory
#pragma unroll 1
    for (int i = 0; i < kOutputs / 2; i++) {
        const int half = i % 2, slot = i / 2;
        const int row = first_row + threadIdx.x % kWarp / 4 + 8 * half;
        const int column = first_column + slot / 4 * kPartOutputs + threadIdx.x % 4 * 4 + slot % 4;
        if (!isfinite(mended.at(half, slot)) && row < a.output.rows && column < a.output.columns)
            mended.at(half, slot) = plain_sum(a, row, column);
    }
    sums = mended;
}

// Four lanes fill two sectors of a row, so they store straight from their registers.
template <int kOutputs>
__device__ __forceinline__ void store_f32(const Arguments &a, Sums<kOutputs> &sums, int first_row,
                                          int first_column) {
    const Output &output = a.output;
    const vo_clip &clip = a.epilogue.clip;
    mend_overflows(a, sums, first_row, first_column);
    with_activation(a.epilogue.act, [&](auto activate) {
#pragma unroll
        for (float &sum : sums.values)
            sum = activate(sum);
    });
    const auto clip_all = [&](auto limits_at) {
        for_each_four<kOutputs>(first_column, [&](int column, int slot) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const Limits<float> limits = limits_at(column + i);
#pragma unroll
                for (int row = 0; row < 2; row++)
                    sums.at(row, slot + i) =
                        __uint_as_float(limits(__float_as_uint(sums.at(row, slot + i))));
            }
        });
    };
    if (varies_by_column(clip))
        clip_all([&](int column) { return Limits<float>::at(clip, column, output.columns); });
    else if (clip.low.data)
        clip_all([limits = Limits<float>::of(clip)](int) { return limits; });

#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int row = first_row + threadIdx.x % kWarp / 4 + 8 * half;
        float *line = reinterpret_cast<float *>(output.data) + int64_t(row) * output.columns;
        const int end = row < output.rows ? output.columns : 0;
        if (output.grain == kPackBytes) {
            for_each_four<kOutputs>(first_column, [&](int column, int slot) {
                if (column < end)
                    *reinterpret_cast<float4 *>(line + column) = {
                        sums.at(half, slot), sums.at(half, slot + 1), sums.at(half, slot + 2),
                        sums.at(half, slot + 3)};
            });
        } else {
            for_each_four<kOutputs>(first_column, [&](int column, int slot) {
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (column + i < end)
                        line[column + i] = sums.at(half, slot + i);
            });
        }
    }
}

template <int kColumns>
__device__ __forceinline__ void multiply_f32_tiles(const Arguments &a, uint4 *memory,
                                                   int block_warp) {
    constexpr int kOutputs = kColumns / 2;
    const Tiling &tiling = a.tiling;
    const Share share(tiling, block_warp);
    await_turn();

    PartsMultiplier<kOutputs> multiplier(a, shared_address(memory), share.track, share.warp);
    for (int index = blockIdx.y; index < tiling.count; index += gridDim.y) {
        const Tile tile = tiling.at(index);
        auto sums = load_f32_bias<kOutputs>(share.first ? nullptr : a.epilogue.bias,
                                            tile.column / 2, a.output.columns);
        multiplier.add(sums, share.first, share.end);
        if (tiling.parts() == 1 || gather_parts(sums, tiling, share.track, share.warp, memory))
            store_f32(a, sums, tile.row + share.warp * kWarpRows, tile.column / 2);
    }
}

} // namespace vo::gemm
