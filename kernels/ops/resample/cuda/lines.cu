// Resampling in two passes through shared memory. A block takes a tile of the output.
//
// Down: a thread sums a few adjacent elements of the tile's window for four rows of the output. It
// need not know what the elements are, so planes and interleaved pixels load alike.
// Across: a thread takes one column and channel, and its taps come as four rows in each load.
//
// DRAM limits it on floats, and instructions on bytes under many taps.
#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo {
namespace {

enum { THREADS, COLUMNS, ROWS }; // knobs; the last two shrink until the tile fits
constexpr int kMostThreads = 256, kGroup = 4, kMostHeld = 6, kMostSharedBytes = 48 * 1024;
constexpr int kItemsEnough = 2048; // of a tile: one for each column and channel
constexpr int kWide = 4;           // elements in a load that is not single

using Group = Pack<float, kGroup>;

// The last two need rows that are less than 4 GiB apart.
enum class Loads { kSingle, kAligned, kShifted };

struct Arguments {
    resample_job job;
    int columns, groups; // of a tile
    Divisor fastest; // of a tile's columns and channels, the one that the output has side by side
    int taps_down;   // 2, or a multiple of those that are held across
    int pitch;       // of a group's line, whose last element is zeros
    ExactDivisor<int> tiles_across, tiles_down;
    Loads loads;
    int gap; // elements between the input's pixels, which a line leaves out
};

struct Shared {
    Group *lines;
    Group *weights;                  // for each group and tap down
    Pack<uint32_t, kGroup> *sources; // likewise: rows of the input
    resample_taps *across;           // for each column

    __device__ Shared(const Arguments &a, void *memory)
        : lines(static_cast<Group *>(memory)), weights(lines + a.groups * a.pitch),
          sources(reinterpret_cast<Pack<uint32_t, kGroup> *>(weights + a.groups * a.taps_down)),
          across(reinterpret_cast<resample_taps *>(sources + a.groups * a.taps_down)) {}

    static int64_t bytes(int64_t groups, int64_t columns, int64_t pitch, int64_t taps_down) {
        return (groups * (pitch + 2 * taps_down) + columns) * sizeof(Group);
    }
};

// A tile's rows or columns: those from `first` to before `end` lie in the resized image.
struct Extent {
    int start, count, first, end;

    __device__ Extent(int from, int most, int size, int offset, int inner_size)
        : start(from), count(min(most, size - from)), first(min(max(offset - from, 0), count)),
          end(min(max(offset + inner_size - from, 0), count)) {}
};

// Threads write four adjacent elements each, which would cause bank conflicts.
__device__ __forceinline__ int swizzled(int element) {
    return element ^ (element >> 3 & 3);
}

// Where an element of a line lies in the window. With gaps, a window starts at a whole pixel, and
// `fastest` is its channels.
template <typename Source>
__device__ __forceinline__ const Source *locate(const Arguments &a, const Source *window,
                                                int element) {
    if constexpr (kIsFrame<Source>)
        return window + element;
    else
        return window + element + int64_t(divide(element, a.fastest).quotient) * a.gap;
}

// Bytes are not converted. Their bits are subnormal floats, and the weights make up for that.
template <typename Source>
constexpr float kScaleDown = kIsFrame<Source> ? 0x1p126F : kMeanShare<Source>;
template <typename Source>
constexpr float kScaleAcross = kIsFrame<Source> ? 0x1p23F : 1;

template <typename Source, Loads kLoads>
struct Elements {
    static constexpr int N = kLoads == Loads::kSingle ? 1 : kWide;

    std::conditional_t<N * sizeof(Source) == 1, uint8_t, Bits<N * sizeof(Source)>> bits;

    __device__ __forceinline__ void fetch(const char *from) {
        bits = __ldg(reinterpret_cast<const decltype(bits) *>(from));
    }

    __device__ __forceinline__ float operator[](int i) const {
        if constexpr (kIsFrame<Source>)
            return __uint_as_float(__byte_perm(bits, 0, 0x4440 + i));
        else
            return float(bit_cast<Pack<Source, N>>(bits)[i]);
    }
};

// A frame's bytes at any address, from the two words that they lie in.
template <>
struct Elements<uint8_t, Loads::kShifted> {
    static constexpr int N = kWide;

    uint32_t low, high, shift;

    __device__ __forceinline__ void fetch(const char *from) {
        const auto address = reinterpret_cast<uintptr_t>(from);
        const auto *words = reinterpret_cast<const uint32_t *>(address - address % kWide);
        low = __ldg(words), high = __ldg(words + 1), shift = 8 * uint32_t(address);
    }

    __device__ __forceinline__ float operator[](int i) const {
        return Elements<uint8_t, Loads::kAligned>{__funnelshift_r(low, high, shift)}[i];
    }
};

// A row's last tap is split among the places that are left, so that every load is of a real tap.
template <typename Source>
__device__ __forceinline__ void tabulate_row(const Arguments &a, const Shared &shared, int row,
                                             int position) {
    resample_taps taps = resample_taps_of(a.job.y, position);
    taps.share *= kScaleDown<Source>;
    const float split =
        resample_weight(a.job.y, taps, taps.count - 1) / float(a.taps_down - taps.count + 1);
#pragma unroll 1
    for (int tap = 0, place = row / kGroup * a.taps_down; tap < a.taps_down; tap++, place++) {
        shared.weights[place][row % kGroup] =
            tap + 1 < taps.count ? resample_weight(a.job.y, taps, tap) : split;
        shared.sources[place][row % kGroup] = taps.first + min(tap, taps.count - 1);
    }
}

// Several taps of all four rows are in flight together.
template <Loads kLoads, int kRound, typename Source>
__device__ __forceinline__ void sum_down(const Arguments &a, const Shared &shared,
                                         const Source *window, int length, int groups) {
    using Loaded = Elements<Source, kLoads>;
    // Their loads take up to 32 registers.
    constexpr int N = Loaded::N, kMostTaps = 32 / sizeof(Loaded);
    constexpr int kTaps = kRound <= kMostTaps ? kRound : kRound / 2 <= kMostTaps ? kRound / 2 : 2;
    static_assert(kRound % kTaps == 0, "taps_down is a multiple of kRound");
    length = (length + N - 1) & -N;
    const std::conditional_t<N == 1, uint64_t, uint32_t> pitch = a.job.input_row * sizeof(Source);
    int group = 0;
#pragma unroll 1
    for (int element = threadIdx.x * N;; element += blockDim.x * N) {
        for (; element >= length && group < groups; group++)
            element -= length;
        if (group >= groups)
            return;
        const char *const from = opaque(reinterpret_cast<const char *>(locate(a, window, element)));
        Group sums[N] = {};
        int tap = group * a.taps_down;
#pragma unroll 1
        do {
            Loaded loaded[kTaps][kGroup];
#pragma unroll
            for (int t = 0; t < kTaps; t++) {
                const auto sources = load(shared.sources + tap + t);
#pragma unroll
                for (int row = 0; row < kGroup; row++)
                    loaded[t][row].fetch(from + uint64_t(sources[row]) * pitch);
            }
#pragma unroll
            for (int t = 0; t < kTaps; t++) {
                const Group weights = load(shared.weights + tap + t);
#pragma unroll
                for (int row = 0; row < kGroup; row++)
#pragma unroll
                    for (int i = 0; i < N; i++)
                        sums[i][row] = fma(weights[row], loaded[t][row][i], sums[i][row]);
            }
        } while ((tap += kTaps) < (group + 1) * a.taps_down);
#pragma unroll
        for (int i = 0; i < N; i++)
            store(shared.lines + group * a.pitch + (swizzled(element) ^ i), sums[i]);
    }
}

// Shifted loads reach past both ends of a window's rows, so not into the input's first or last row.
__device__ __forceinline__ bool has_margins(const Arguments &a, const Shared &shared, int image,
                                            int groups) {
    const int first = shared.sources[0][0],
              last = shared.sources[groups * a.taps_down - 1][kGroup - 1];
    return (image > 0 || first > 0) && (image + 1 < a.job.images || last + 1 < a.job.y.in);
}

// For one column and channel. `first` is the first tap's element in a line. Gives the next row.
template <int kHeld, typename Source, typename T>
__device__ __forceinline__ T *sum_across(const Arguments &a, const Shared &shared,
                                         resample_taps taps, int first, Channel<Source> channel,
                                         T *to, int rows) {
    const resample_job &job = a.job;
    const int channels = int(job.channels);
    taps.share *= kScaleAcross<Source>;
    float weights[kHeld];
    int places[kHeld];
#pragma unroll
    for (int t = 0; t < kHeld; t++) {
        weights[t] = resample_weight(job.x, taps, max(min(t, taps.count - 1), 0));
        places[t] = t < taps.count ? swizzled(first + t * channels) : a.pitch - 1;
    }
#pragma unroll 1
    for (const Group *line = shared.lines; rows > 0; rows -= kGroup, line += a.pitch) {
        Group sums = scale(weights[0], load(line + places[0]));
#pragma unroll
        for (int t = 1; t < kHeld; t++)
            accumulate(sums, weights[t], load(line + places[t]));
        if constexpr (kHeld == kMostHeld) {
#pragma unroll 2
            for (int t = kHeld; t < taps.count; t++)
                accumulate(sums, resample_weight(job.x, taps, t),
                           load(line + swizzled(first + t * channels)));
        }
        const auto write = [&](int row) {
            store_streaming(to, T(channel.finish(sums[row])));
            to += job.output_row;
        };
        if (rows >= kGroup) {
#pragma unroll
            for (int row = 0; row < kGroup; row++)
                write(row);
        } else {
#pragma unroll
            for (int row = 0; row < kGroup - 1; row++)
                if (row < rows)
                    write(row);
        }
    }
    return to;
}

// Gives the next row.
template <typename T>
__device__ __forceinline__ T *fill(const resample_job &job, T *to, int rows) {
#pragma unroll 4
    for (int row = 0; row < rows; row++, to += job.output_row)
        store_streaming(to, T(job.fill));
    return to;
}

template <typename Source, typename T, int kHeld>
__global__ void __launch_bounds__(kMostThreads, 3) lines(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 memory[];
    const Shared shared(a, memory);
    const resample_job &job = a.job;
    const auto [strip, across] = divide(int(blockIdx.x), a.tiles_across);
    const auto [image, down] = divide(strip, a.tiles_down);
    const Extent y(down * a.groups * kGroup, a.groups * kGroup, job.height, job.top, job.y.out);
    const Extent x(across * a.columns, a.columns, job.width, job.left, job.x.out);
    const int rows = x.first < x.end ? y.end - y.first : 0, groups = (rows + kGroup - 1) / kGroup,
              channels = int(job.channels);

    if (rows) {
        for (int row = blockDim.x - 1 - threadIdx.x; row < groups * kGroup; row += blockDim.x)
            tabulate_row<Source>(a, shared, row, y.start + y.first + min(row, rows - 1) - job.top);
        for (int column = threadIdx.x; column < x.count; column += blockDim.x)
            store(shared.across + column, resample_taps_at(job.x, x.start + column - job.left));
        if (int(threadIdx.x) < groups)
            store(shared.lines + (threadIdx.x + 1) * a.pitch - 1, Group());
        __syncthreads();
    }
    await_turn();

    int start = 0; // of the window, in elements
    if (rows) {
        const resample_taps last = load(shared.across + x.end - 1);
        const int left = shared.across[x.first].first;
        start = left * channels & (a.loads == Loads::kAligned ? -kWide : -1);
        const int length = (last.first + last.count) * channels - start;
        const Source *const window = static_cast<const Source *>(job.input) +
                                     image * job.input_image + start +
                                     (kIsFrame<Source> ? 0 : int64_t(left) * a.gap);
        const bool is_short = kHeld > 2 && a.taps_down == 2;
        if (a.loads == Loads::kAligned && is_short)
            sum_down<Loads::kAligned, 2>(a, shared, window, length, groups);
        else if (a.loads == Loads::kAligned)
            sum_down<Loads::kAligned, kHeld>(a, shared, window, length, groups);
        else if (kIsFrame<Source> && a.loads == Loads::kShifted &&
                 has_margins(a, shared, image, groups))
            sum_down<Loads::kShifted, 2>(a, shared, window, length, groups);
        else if (is_short)
            sum_down<Loads::kSingle, 2>(a, shared, window, length, groups);
        else
            sum_down<Loads::kSingle, kHeld>(a, shared, window, length, groups);
        __syncthreads();
    }
    T *const corner = static_cast<T *>(job.output) + image * job.output_image +
                      y.start * job.output_row + x.start * job.output_pixel;
    const int64_t channel_stride = kIsFrame<Source> ? job.output_channel : 1;
#pragma unroll 1
    for (int item = threadIdx.x; item < a.columns * channels; item += blockDim.x) {
        const auto [slow, fast] = divide(item, a.fastest);
        const int column = channel_stride == 1 ? slow : fast, c = channel_stride == 1 ? fast : slow;
        if (column >= x.count)
            continue;
        T *to = corner + c * channel_stride + int64_t(column) * int(job.output_pixel);
        if constexpr (kIsFrame<Source>)
            to = fill(job, to, y.first);
        if (rows) {
            const resample_taps taps = load(shared.across + column);
            const Channel<Source> channel(job, c, taps.count);
            to = sum_across<kHeld>(a, shared, taps, taps.first * channels + channel.source - start,
                                   channel, to, rows);
        }
        if constexpr (kIsFrame<Source>)
            fill(job, to, y.count - y.first - rows);
    }
}

struct State {
    Launch<Arguments> launch;
    Arguments arguments;
};

int64_t pitch_for(const resample_job &job, int columns) {
    return vo_round_up(resample_most_span(job.x, columns) * job.channels + 2 * (kWide - 1), kWide) +
           1;
}

int held_taps(const resample_job &job) {
    return int(vo_min(vo_round_up(resample_most_taps(job.x), 2), kMostHeld));
}

// The knobs' tile, cut down until it fits shared memory, if that can be.
struct Tile {
    const resample_job &job;
    int columns, groups;
    int64_t taps_down;

    Tile(const resample_job &its_job, int most_columns, int most_rows)
        : job(its_job), columns(int(vo_clamp(job.width, 1, most_columns))),
          groups(int(vo_ceil_div(vo_clamp(job.height, 1, most_rows), kGroup))),
          taps_down(resample_most_taps(job.y) <= 2
                        ? 2
                        : vo_round_up(resample_most_taps(job.y), held_taps(job))) {
        // Rows share the work of a column's taps, so a tile with many items gives up columns first.
        while (bytes() > kMostSharedBytes && (groups > 1 || columns > 1))
            (groups > 1 && columns * job.channels <= kItemsEnough ? groups : columns) /= 2;
    }

    int64_t bytes() const {
        return Shared::bytes(groups, columns, pitch_for(job, columns), taps_down);
    }
    int64_t across() const { return vo_ceil_div(job.width, columns); }
    int64_t down() const { return vo_ceil_div(job.height, groups * kGroup); }
    int64_t count() const { return job.images * down() * across(); }
};

// Stores limit a plane that grows, and want runs of 1 KiB unless those leave many threads idle.
int propose_columns(const resample_job &job) {
    if (job.channels > 1)
        return job.channels > RESAMPLE_FEW_CHANNELS ? 32 : 64;
    const int wide = int(VO_KIB / visops_dtype_size(job.dtype));
    const bool divides = job.width <= wide || 8 * job.width >= 7 * vo_round_up(job.width, wide);
    return job.x.out >= 2 * job.x.in && divides ? wide : 128;
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    const int64_t units = device->identity.units;
    const int narrowest = job.channels > 1 ? 32 : 128;
    int columns = propose_columns(job), rows = 32;
    while (rows > kGroup &&
           job.images * vo_ceil_div(job.width, columns) * vo_ceil_div(job.height, rows) < 2 * units)
        (columns > narrowest && rows <= 16 ? columns : rows) /= 2;
    // Where a multiprocessor has few blocks, each needs more threads to hide its loads.
    const Tile tile(job, columns, rows);
    const bool has_many_loads = tile.bytes() > 8 * VO_KIB / tile.taps_down;
    const bool is_large =
        tile.bytes() > 36 * VO_KIB || (tile.count() < 4 * units && has_many_loads);
    proposal->config = {{is_large ? kMostThreads : 128, columns, rows}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    const int *const knobs = kernel->config.values;
    if (job.channels > 1024 || job.x.in * job.channels > INT32_MAX - kWide)
        return vo_decline(
            "it takes up to 1024 interleaved channels, and rows of under 2^31 elements");
    const Tile tile(job, knobs[COLUMNS], knobs[ROWS]);
    if (tile.bytes() > kMostSharedBytes)
        return vo_decline("the taps of one pixel exceed its shared memory");
    VO_TRY(accept_blocks(tile.count()));
    const int held = held_taps(job);
    State &state = state_of<State>(kernel);
    state.arguments = {
        .columns = tile.columns,
        .groups = tile.groups,
        .fastest = Divisor(job.output_channel == 1 ? int(vo_max(job.channels, 1)) : tile.columns),
        .taps_down = int(tile.taps_down),
        .pitch = int(pitch_for(job, tile.columns)),
        .tiles_across = ExactDivisor<int>(int(tile.across())),
        .tiles_down = ExactDivisor<int>(int(tile.down()))};
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    const auto function = with_types_of(job, [&](auto source, auto result) {
        using Source = decltype(source);
        using T = decltype(result);
        return held == 2   ? &lines<Source, T, 2>
               : held == 4 ? &lines<Source, T, 4>
                           : &lines<Source, T, kMostHeld>;
    });
    return state.launch.load(kernel->device, function, knobs[THREADS], tile.bytes());
}

Loads loads_for(const resample_job &job) {
    const int64_t size = visops_dtype_size(job.input_dtype), length = job.x.in * job.channels;
    const uint64_t first = reinterpret_cast<uintptr_t>(job.input) / size;
    if (job.input_row * size > UINT32_MAX)
        return Loads::kSingle;
    // No load may straddle a gap.
    const int64_t runs = job.input_pixel == job.channels ? length : job.channels | job.input_pixel;
    if ((first | job.input_image | job.input_row | runs) % kWide == 0)
        return Loads::kAligned;
    return size == 1 && length >= 2 * kWide ? Loads::kShifted : Loads::kSingle;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    auto [launch, a] = state_of<State>(kernel);
    const resample_job &job = a.job = vo_resample_job(kernel->problem, call);
    a.loads = loads_for(job);
    a.gap = int(job.input_pixel - job.channels);
    return launch(dim3(unsigned(job.images * a.tiles_down.value * a.tiles_across.value)),
                  call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resample_lines_cuda = {
    .name = "lines",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 2, {128, 256}},
              {"columns", 5, {32, 64, 128, 256, 512}},
              {"rows", 5, {4, 8, 16, 32, 64}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
