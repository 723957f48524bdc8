// A warp takes a row of a factor, where L2 limits it, or a tile of sums, of which it seldom reads
// any.
#include "kernels/ops/recurrent/cuda/split.cuh"

namespace vo::recurrent {
namespace split {

constexpr int kWarps = 8, kRun = 4; // the latter of a lane, at a time
constexpr int kTerms = Splitter::kTerms;
constexpr int kMostHeadroom = 7; // that a row may leave unused and keep the usual scale
// A low part takes this factor from the high part that it meets. Both then keep 2^-30.
constexpr float kLowScale = 32, kLeastWhole = 0x1p-8F;
// That error, times 2^15, is a few roundings of this sum.
constexpr float kLeastTrusted =
    0x1p8F / (1 << (Splitter::kInputExponent + Splitter::kWeightExponent));

struct Splitting {
    PlainRows from;
    SplitRows to;
    bool of_weight;
};

__device__ __forceinline__ int64_t own_warp() {
    return int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp;
}

__global__ void __launch_bounds__(kWarps *kWarp) split_rows(const Splitting a) {
    using Parts = Pack<__half, kRun>;
    const int64_t row = own_warp(), runs = a.to.length / kRun;
    const auto exists = [&](int64_t k) { return row < a.from.count && k < a.from.length; };
    const auto value = [&](int64_t k) {
        return exists(k) ? a.from.data[row * a.from.length + k] : 0;
    };
    await_turn();
    if (row >= a.to.count)
        return;
    const RowRange range = RowRange::of(value, a.from.length);
    const int usual = a.of_weight ? Splitter::kWeightExponent : Splitter::kInputExponent;
    const int headroom = range.exponent() - usual;
    const int shift =
        range.largest == 0 || (headroom >= 0 && headroom <= kMostHeadroom) ? 0 : headroom;
    const float scale = power_of_two(usual + shift);
    if (threadIdx.x % kWarp == 0)
        a.to.notes()[row] = {int16_t(shift), range.smallest * scale < kLeastWhole,
                             bool(isnan(range.largest))};
#pragma unroll 2
    for (int64_t run = threadIdx.x % kWarp; run < runs; run += kWarp) {
        Parts high, low, lowered;
#pragma unroll
        for (int i = 0; i < kRun; i++) {
            const int64_t k = run * kRun + i;
            const float given = value(k), scaled = given * scale;
            high[i] = scaled, low[i] = low_part(scaled) * kLowScale,
            lowered[i] = scaled / kLowScale;
            if (a.of_weight && exists(k))
                a.to.plain()[row * a.from.length + k] = given;
        }
        // As tensor cores truncate their running sum, the small products come first.
        Parts *terms = reinterpret_cast<Parts *>(a.to.data) + row * kTerms * runs + run;
        store(terms, a.of_weight ? lowered : low);
        store(terms + runs, a.of_weight ? low : lowered);
        store(terms + 2 * runs, high);
    }
}

struct Finishing {
    PlainRows given;
    SplitRows input, weight;
    float *sums;
    int64_t columns;
    WideDivisor tiles; // across
};

__device__ __forceinline__ bool is_trusted(float sum, RowNote input, RowNote weight) {
    if (!isfinite(sum))
        return input.has_nan || weight.has_nan;
    return fabsf(sum) >= kLeastTrusted || !(input.is_wide || weight.is_wide);
}

// For a whole warp.
__device__ float plain_sum(const Finishing &a, int64_t row, int64_t column) {
    const float *input = a.given.data + row * a.given.length;
    const float *weight = a.weight.plain() + column * a.given.length;
    float sum = 0;
    visit_in_batches(
        [&](int64_t k) {
            return float2{input[k], weight[k]};
        },
        a.given.length, [&](float2 factors) { sum = fmaf(factors.x, factors.y, sum); });
    return combine_by_shuffles(sum, [](float x, float y) { return x + y; });
}

// For a whole warp, each lane with a sum of its own, if it is `wanted`.
__device__ void finish_sum(const Finishing &a, bool wanted, int64_t row, int64_t column) {
    bool is_doubtful = false;
    float *sum = a.sums + row * a.weight.count + column;
    if (wanted) {
        const RowNote input = a.input.notes()[row], weight = a.weight.notes()[column];
        const int exponent = -input.shift - weight.shift;
        is_doubtful = !is_trusted(*sum, input, weight);
        *sum = *sum * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
    }
    for (unsigned lanes = __ballot_sync(~0U, is_doubtful); lanes; lanes &= lanes - 1) {
        const int owner = __ffs(lanes) - 1;
        const float plain =
            plain_sum(a, __shfl_sync(~0U, row, owner), __shfl_sync(~0U, column, owner));
        if (threadIdx.x % kWarp == owner)
            *sum = plain;
    }
}

__global__ void __launch_bounds__(kWarps *kWarp) finish_sums(const Finishing a) {
    const auto [down, across] = divide(own_warp(), a.tiles);
    const int lane = threadIdx.x % kWarp;
    const int64_t top = down * kWarp, left = across * kWarp;
    const bool has_row = top + lane < a.given.count, has_column = left + lane < a.columns;
    const auto is_unusual = [](RowNote note) { return note.shift || note.is_wide; };
    await_turn();
    const unsigned rows = __ballot_sync(~0U, has_row && is_unusual(a.input.notes()[top + lane]));
    const unsigned columns =
        __ballot_sync(~0U, has_column && is_unusual(a.weight.notes()[left + lane]));
    for (unsigned rest = rows; rest; rest &= rest - 1)
        finish_sum(a, has_column, top + __ffs(rest) - 1, left + lane);
    for (unsigned rest = columns; rest; rest &= rest - 1)
        finish_sum(a, has_row && !(rows >> lane & 1), top + lane, left + __ffs(rest) - 1);
}

} // namespace split

using namespace split;

visops_status Splitter::load(const vo_device *device) {
    VO_TRY(split_.load(device, split_rows, kWarps * kWarp, 0));
    return finish_.load(device, finish_sums, kWarps * kWarp, 0);
}

visops_status Splitter::split(PlainRows from, SplitRows to, bool of_weight, void *stream) const {
    return split_(dim3(unsigned(vo_ceil_div(to.count, kWarps))), stream, {from, to, of_weight});
}

visops_status Splitter::finish(PlainRows given, SplitRows input, SplitRows weight, int64_t columns,
                               float *sums, void *stream) const {
    const int64_t tiles = vo_ceil_div(columns, kWarp);
    const int64_t blocks = vo_ceil_div(vo_ceil_div(given.count, kWarp) * tiles, kWarps);
    VO_TRY(accept_blocks(blocks));
    return finish_(dim3(unsigned(blocks)), stream,
                   {given, input, weight, sums, columns, WideDivisor(tiles)});
}

} // namespace vo::recurrent
