// Resampling in two passes through shared memory. A block takes a tile of the output, and sums its
// window down into lines. Then a thread takes one column and channel, and its taps across come as
// four rows in each load.
//
// DRAM limits it on floats, and instructions on bytes under many taps.
#pragma once

#include "kernels/ops/resample/cuda/lines/nv12.cuh"

namespace vo::lines {

constexpr int kMostThreads = 256, kMostHeld = 6;

// Writes one channel of one column of a tile, from the top down.
template <typename T>
class Column {
  public:
    // The same for all of a tile's threads.
    __device__ static T *corner_of(const resample_job &job, int image, Extent y, Extent x) {
        return static_cast<T *>(job.output) + image * job.output_image + y.start * job.output_row +
               x.start * job.output_pixel;
    }

    __device__ Column(const resample_job &job, const Shared &, T *corner, Extent, int column,
                      int64_t channel)
        : job_(job), to_(corner + channel + int64_t(column) * int(job.output_pixel)) {}

    __device__ __forceinline__ void fill(int c, int rows) {
        if (rows <= 0)
            return;
        const T value = T(job_.fill[c]);
#pragma unroll 4
        for (int row = 0; row < rows; row++)
            put(value);
    }

    // The next group of the resized image, of which `rows` are left.
    __device__ __forceinline__ void write(Group values, int rows) {
        if (rows >= kGroup) {
#pragma unroll
            for (int row = 0; row < kGroup; row++)
                put(T(values[row]));
        } else {
#pragma unroll
            for (int row = 0; row < kGroup - 1; row++)
                if (row < rows)
                    put(T(values[row]));
        }
    }

  private:
    __device__ __forceinline__ void put(T value) {
        store_streaming(to_, value);
        to_ += job_.output_row;
    }

    const resample_job &job_;
    T *to_;
};

// The same for patches too.
template <>
class Column<AnyType> {
  public:
    __device__ static int64_t corner_of(const resample_job &job, int image, Extent, Extent) {
        return image * job.output_image;
    }

    __device__ Column(const resample_job &job, const Shared &shared, int64_t corner, Extent x,
                      int column, int64_t channel)
        : job_(job), offsets_(shared.offsets),
          start_(corner + channel + resample_column_offset(&job, x.start + column)) {}

    __device__ __forceinline__ void fill(int c, int rows) {
        const float value = job_.fill[c];
#pragma unroll 1
        for (; rows > 0; rows -= kGroup)
            write({value, value, value, value}, rows);
    }

    __device__ __forceinline__ void write(Group values, int rows) {
        scatter(job_, start_, Pack<int, kGroup>{offsets_[0], offsets_[1], offsets_[2], offsets_[3]},
                values, rows);
        offsets_ += min(rows, kGroup);
    }

  private:
    const resample_job &job_;
    const int *offsets_;
    int64_t start_;
};

// For one column and channel, in lines that start at the input's element `start`.
template <int kHeld, bool kIsPlain, typename Source, typename T>
__device__ __forceinline__ void sum_across(const Arguments &a, const Shared &shared, int column,
                                           int c, int start, int rows, Column<T> &output) {
    resample_taps taps = load(shared.across + column);
    const Channel<Source> channel(a.job, c, taps.count);
    const int first = taps.first * a.depth + channel.source - start;
    taps.share *=
        kIsPlain ? kScaleAcross<Source> : kScaleAcross<Source> / resample_first_share(&a.job);
    const auto weight_of = [&](int tap) {
        return kIsPlain     ? triangle_weight(a.job.x, taps, tap)
               : taps.count ? shared.heights[tap * a.columns + column] * taps.share
                            : 0;
    };
    float weights[kHeld];
    int places[kHeld];
#pragma unroll
    for (int t = 0; t < kHeld; t++) {
        weights[t] = weight_of(max(min(t, taps.count - 1), 0));
        places[t] = t < taps.count ? swizzled(first + t * a.depth) : a.pitch - 1;
    }
#pragma unroll 1
    for (const Group *line = shared.lines; rows > 0; rows -= kGroup, line += a.pitch) {
        Group sums = scale(weights[0], load(line + places[0]));
#pragma unroll
        for (int t = 1; t < kHeld; t++)
            accumulate(sums, weights[t], load(line + places[t]));
        if constexpr (kHeld >= kMostHeld) {
#pragma unroll 2
            for (int t = kHeld; t < taps.count; t++)
                accumulate(sums, weight_of(t), load(line + swizzled(first + t * a.depth)));
        }
#pragma unroll
        for (float &sum : sums.values)
            sum = channel.finish(sum);
        output.write(sums, rows);
    }
}

// Blocks on a multiprocessor, which limit the registers.
template <typename Source, int kHeld>
constexpr int kResident = std::is_same_v<Source, Nv12>    ? 2
                          : kIsFrame<Source> &&kHeld != 4 ? 4
                                                          : 3;

template <typename Source, typename T, int kHeld, bool kIsPlain>
__global__ void __launch_bounds__(kMostThreads, kResident<Source, kHeld>)
    kernel(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 memory[];
    const Shared shared(a, memory);
    const resample_job &job = a.job;
    const auto [strip, across] = divide(int(blockIdx.x), a.tiles_across);
    const auto [image, down] = divide(strip, a.tiles_down);
    const Extent y(down * a.groups * kGroup, a.groups * kGroup, job.height, job.top, job.y.out);
    const Extent x(across * a.columns, a.columns, job.width, job.left, job.x.out);
    const int rows = x.first < x.end ? y.end - y.first : 0, groups = (rows + kGroup - 1) / kGroup;

    if constexpr (std::is_same_v<T, AnyType>) {
        for (int row = threadIdx.x; row < y.count; row += blockDim.x)
            shared.offsets[row] = int(resample_row_offset(&job, y.start + row));
    }
    if (rows)
        tabulate<Source, kIsPlain>(a, shared, y, x);
    else if (std::is_same_v<T, AnyType>)
        __syncthreads();
    await_turn();
    int start = 0;
    if (rows) {
        const Shared::Windows windows = windows_of<kIsPlain>(a, shared, x, groups);
        if constexpr (std::is_same_v<Source, Nv12>)
            start = fill_lines_from_nv12(a, shared, image, windows.across, groups);
        else
            start = fill_lines<Source, kHeld>(a, shared, image, windows, groups);
        __syncthreads();
    }
    const auto corner = Column<T>::corner_of(job, image, y, x);
    const bool is_interleaved = !kIsFrame<Source> || job.output_channel == 1;
#pragma unroll 1
    for (int item = threadIdx.x; item < a.columns * int(job.channels); item += blockDim.x) {
        const auto [slow, fast] = divide(item, a.fastest);
        const int column = is_interleaved ? slow : fast, c = is_interleaved ? fast : slow;
        if (column >= x.count)
            continue;
        Column<T> output(job, shared, corner, x, column,
                         kIsFrame<Source> ? c * job.output_channel : c);
        if constexpr (kIsFrame<Source>)
            output.fill(c, y.first);
        if (rows)
            sum_across<kHeld, kIsPlain, Source>(a, shared, column, c, start, rows, output);
        if constexpr (kIsFrame<Source>)
            output.fill(c, y.count - y.first - rows);
    }
}

} // namespace vo::lines
