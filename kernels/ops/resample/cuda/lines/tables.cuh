// What a block of `lines` keeps in shared memory: its tile's taps, and the lines between its
// passes.
#pragma once

#include "kernels/ops/resample/cuda/nv12.cuh"

namespace vo::lines {

constexpr int kGroup = 4; // rows of the output that are summed together
constexpr int kWide = 4;  // elements in a load that is not single

using Group = Pack<float, kGroup>;

// The last two need rows that are less than 4 GiB apart.
enum class Loads { kSingle, kAligned, kShifted };

// A plain kernel has a triangle, and writes images of floats from anything but NV12. The others
// also tabulate their weights across, and the offsets of their rows.
struct Arguments {
    resample_job job;
    int columns, groups; // of a tile
    Divisor fastest; // of a tile's columns and channels, the one that the output has side by side
    int taps_down;   // 2, or a multiple of taps_of_round
    int depth;       // elements of a pixel in a line
    int pitch;       // of a group's line, whose last element is zeros
    ExactDivisor<int> tiles_across, tiles_down;
    Loads loads;
    int gap; // elements between the input's pixels, which a line leaves out
    UnitColours colours;
};

struct Shared {
    struct Windows {
        resample_window down, across;
    };

    Group *lines;
    Group *weights;                  // for each group and tap down
    Pack<uint32_t, kGroup> *sources; // likewise: rows of the input
    resample_taps *across;           // for each column
    // A plain kernel lacks the rest.
    Windows *windows;
    int *offsets;   // in the output, of the tile's rows; a few more may be read
    float *heights; // for each tap and column

    __device__ Shared(const Arguments &a, void *memory)
        : lines(static_cast<Group *>(memory)), weights(lines + a.groups * a.pitch),
          sources(reinterpret_cast<Pack<uint32_t, kGroup> *>(weights + a.groups * a.taps_down)),
          across(reinterpret_cast<resample_taps *>(sources + a.groups * a.taps_down)),
          windows(reinterpret_cast<Windows *>(across + a.columns)),
          offsets(reinterpret_cast<int *>(windows + 1)),
          heights(reinterpret_cast<float *>(offsets + (a.groups + 1) * kGroup)) {}

    static int64_t bytes(int64_t groups, int64_t columns, int64_t pitch, int64_t taps_down,
                         int64_t taps_across) {
        const int64_t packs = groups * (pitch + 2 * taps_down) + columns;
        return (packs + (taps_across ? 2 + groups : 0)) * sizeof(Group) +
               taps_across * columns * sizeof(float);
    }
};

// Threads write four adjacent elements each, which would cause bank conflicts.
__device__ __forceinline__ int swizzled(int element) {
    return element ^ (element >> 3 & 3);
}

// Bytes are not converted. Their bits are subnormal floats, and the weights make up for that.
template <typename Source>
constexpr float kScaleDown = std::is_same_v<Source, uint8_t> ? 0x1p126F : kMeanShare<Source>;
template <typename Source>
constexpr float kScaleAcross = std::is_same_v<Source, uint8_t> ? 0x1p23F
                               : std::is_same_v<Source, Nv12>  ? 255
                                                               : 1;

// Writes the filter's height at each tap, `stride` apart. Their share makes weights of them.
__device__ __forceinline__ resample_taps tabulate_heights(resample_axis axis, int position,
                                                          float *heights, int stride) {
    resample_taps taps = resample_reach_of(axis, position);
    const bool is_triangle = axis.filter == RESAMPLE_TRIANGLE;
    double sum = 0;
#pragma unroll 2
    for (int tap = 0; tap < taps.count; tap++)
        sum += heights[tap * stride] =
            taps.count == 1 ? 1
            : is_triangle   ? float(triangle_height(axis, resample_distance(axis, taps, tap)))
                            : curve_height(axis, taps, tap);
    taps.share = axis.filter == RESAMPLE_CLAMPED_CUBIC ? 1 : 1 / float(sum);
    return taps;
}

// A row's last tap is split among the places that are left, so that every load is of a real tap.
template <typename Source, bool kIsPlain>
__device__ __forceinline__ void tabulate_row(const Arguments &a, const Shared &shared, int row,
                                             int position) {
    const int first = row / kGroup * a.taps_down;
    float *const weights = &shared.weights[first][row % kGroup];
    resample_taps taps = kIsPlain ? triangle_taps_of(a.job.y, position)
                                  : tabulate_heights(a.job.y, position, weights, kGroup);
    taps.share *= kIsPlain ? kScaleDown<Source> : resample_first_share(&a.job);
    const auto weight_of = [&](int tap) {
        return kIsPlain ? triangle_weight(a.job.y, taps, tap)
                        : weights[tap * kGroup] * taps.share * kScaleDown<Source>;
    };
    const float split = weight_of(taps.count - 1) / float(a.taps_down - taps.count + 1);
#pragma unroll 1
    for (int tap = 0; tap < a.taps_down; tap++) {
        weights[tap * kGroup] = tap + 1 < taps.count ? weight_of(tap) : split;
        shared.sources[first + tap][row % kGroup] = taps.first + min(tap, taps.count - 1);
    }
}

// For a whole block, whose tile has pixels of the resized image.
template <typename Source, bool kIsPlain>
__device__ __forceinline__ void tabulate(const Arguments &a, const Shared &shared, Extent y,
                                         Extent x) {
    const resample_job &job = a.job;
    const int rows = y.end - y.first, groups = (rows + kGroup - 1) / kGroup;
    const int top = y.start + y.first - job.top, left = x.start - job.left;
    for (int row = blockDim.x - 1 - threadIdx.x; row < groups * kGroup; row += blockDim.x)
        tabulate_row<Source, kIsPlain>(a, shared, row, top + min(row, rows - 1));
    for (int column = threadIdx.x; column < x.count; column += blockDim.x)
        store(shared.across + column,
              !x.holds(column) ? resample_taps()
              : kIsPlain
                  ? triangle_taps_of(job.x, left + column)
                  : tabulate_heights(job.x, left + column, shared.heights + column, a.columns));
    if (!kIsPlain && threadIdx.x == blockDim.x / 2)
        *shared.windows = {resample_window_of(job.y, top, top + rows - 1),
                           resample_window_of(job.x, left + x.first, left + x.end - 1)};
    if (int(threadIdx.x) < groups)
        store(shared.lines + (threadIdx.x + 1) * a.pitch - 1, Group());
    __syncthreads();
}

// After that. A triangle's own taps bound them.
template <bool kIsPlain>
__device__ __forceinline__ Shared::Windows windows_of(const Arguments &a, const Shared &shared,
                                                      Extent x, int groups) {
    if (!kIsPlain)
        return *shared.windows;
    const resample_taps last = load(shared.across + x.end - 1);
    return {
        {int(shared.sources[0][0]), int(shared.sources[groups * a.taps_down - 1][kGroup - 1]) + 1},
        {shared.across[x.first].first, last.first + last.count}};
}

} // namespace vo::lines
