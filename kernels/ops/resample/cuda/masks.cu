// From logits to masks in one pass. A block takes a tile of 512 columns: of one mask, or
// 128 each of four, which share their taps and leave fewer lanes idle at the right edge.
//
// Across: it copies the few logits under the tile to shared memory, and resizes them into lines.
// Down: each lane keeps 16 columns of two lines in registers while a warp walks down its rows. A
// pixel costs two FMAs, two additions, and under three instructions that collect the signs.
//
// Instructions limit it.
#include "kernels/cuda/kept.cuh"
#include "kernels/ops/resample/cuda/mask_rows.cuh"

namespace vo {
namespace {

enum { ROWS, MASKS }; // knobs; the rows shrink until their lines fit
constexpr int kThreads = 128, kWarps = kThreads / kWarp, kMostRows = 128, kMostLines = 20;
constexpr int kTileColumns = kInLane * kWarp;
constexpr int kGroup = 4; // of lines, which are resized together

// A line holds every lane's first vector, then every lane's second, and so on, padded against bank
// conflicts.
using Vector = Pack<float, 4>;
constexpr int kLaneVectors = kInLane / 4, kVectorPitch = kWarp + 2,
              kLinePitch = kLaneVectors * kVectorPitch;

struct Arguments {
    mask_job job;
    mask_taps *table; // down and then across; NULL if the workspace has no room for it
    int rows, taps_across;
    int window_start,
        window_pitch; // in vectors, the pitch for one mask; none if the logits are too many to copy
    bool lists_taps;  // rows lie so far apart that each of their taps gets a line of its own
    ExactDivisor<int> tiles_across, tiles_down;

    __host__ __device__ int height() const { return job.y.to_size.out; }
    __host__ __device__ int width() const { return job.x.to_size.out; }
};

__device__ __noinline__ mask_taps compute_taps(mask_axis axis, int pixel, int least) {
    return mask_taps_of(axis, pixel, least);
}

// The table's entry.
__device__ __forceinline__ mask_taps compute_taps(const Arguments &a, int entry) {
    const bool is_down = entry < a.height();
    return compute_taps(is_down ? a.job.y : a.job.x, is_down ? entry : entry - a.height(),
                        is_down ? 2 : a.taps_across);
}

__device__ __forceinline__ mask_taps taps_at(const Arguments &a, int entry) {
    return a.table ? a.table[entry] : compute_taps(a, entry);
}

__global__ void __launch_bounds__(kThreads) start(const __grid_constant__ Arguments a) {
    const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    const bool has_entry = a.table && i < a.height() + a.width();
    const mask_taps taps = has_entry ? compute_taps(a, int(i)) : mask_taps();
    await_turn();
    if (has_entry)
        a.table[i] = taps;
    if (i < a.job.n)
        a.job.stats[i] = {};
}

__global__ void __launch_bounds__(kThreads) finish(const __grid_constant__ Arguments a) {
    await_turn();
    if (const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < a.job.n)
        mask_finish(a.job.stats + i);
}

// A row's taps down, with lines in place of pixels.
struct alignas(16) Step {
    Pack<uint8_t, MASK_MOST_TAPS> lines;
    Pack<float, MASK_MOST_TAPS> weights;
};

// The logits under a tile. Line i is from the row `rows[i]`.
template <typename T, int kMasks>
struct Logits {
    const T *logits; // of the first mask
    int64_t width, area;
    int masks; // that exist; the last stands in for the others
    const int *rows;
    int groups, first, span; // of columns
    Vector *copy;
    int pitch;

    __device__ __forceinline__ Vector fetch(int group, int mask, int column) const {
        const auto sources = load(reinterpret_cast<const Pack<int, kGroup> *>(rows) + group);
        const T *own = logits + (kMasks > 1 ? min(mask, masks - 1) * area : 0);
        Vector values;
#pragma unroll
        for (int i = 0; i < kGroup; i++)
            values[i] = float(__ldg(own + sources[i] * width + column));
        return values;
    }

    __device__ __forceinline__ Vector *copy_of(int group, int mask, int column) const {
        return copy + (group * kMasks + mask) * pitch + column - first;
    }

    // For a whole block. All of a column's loads are in flight together.
    __device__ __forceinline__ void make_copy() const {
        constexpr int kTeam = kThreads / kMasks;
        const int mask = kMasks > 1 ? threadIdx.x / kTeam : 0;
#pragma unroll 1
        for (int column = first + threadIdx.x % kTeam; column < first + span; column += kTeam) {
            Vector values[kMostLines / kGroup];
#pragma unroll
            for (int group = 0; group < kMostLines / kGroup; group++)
                if (group < groups)
                    values[group] = fetch(group, mask, column);
#pragma unroll
            for (int group = 0; group < kMostLines / kGroup; group++)
                if (group < groups)
                    store(copy_of(group, mask, column), values[group]);
        }
        __syncthreads();
    }
};

// A thread's columns. Those past the mask's edge get NaN.
template <int kTaps, int kMasks>
struct Columns {
    static constexpr int kCount = kTileColumns / kMasks / kThreads;

    int pixels[kCount][kTaps];
    float weights[kCount][kTaps];

    __device__ __forceinline__ Columns(const Arguments &a, int left) {
#pragma unroll
        for (int k = 0; k < kCount; k++) {
            const int x = left + threadIdx.x + k * kThreads;
            const mask_taps taps = taps_at(a, a.height() + min(x, a.width() - 1));
#pragma unroll
            for (int t = 0; t < kTaps; t++) {
                pixels[k][t] = taps.pixels[t];
                weights[k][t] = x < a.width() ? taps.weights[t] : NAN;
            }
        }
    }

    template <typename Fetch>
    __device__ __forceinline__ void resize(int groups, Vector *lines, Fetch fetch) const {
        const int x = threadIdx.x;
        float *to = &lines[x % kInLane / 4 * kVectorPitch + x / kInLane][x % 4];
#pragma unroll 1
        for (int group = 0; group < groups; group++, to += kGroup * kLinePitch * 4) {
#pragma unroll
            for (int turn = 0; turn < kMasks * kCount; turn++) {
                const int mask = turn / kCount, k = turn % kCount;
                Vector sums = scale(weights[k][0], fetch(group, mask, pixels[k][0]));
#pragma unroll
                for (int t = 1; t < kTaps; t++)
                    accumulate(sums, weights[k][t], fetch(group, mask, pixels[k][t]));
#pragma unroll
                for (int i = 0; i < kGroup; i++)
                    to[(i * kLinePitch + turn * kThreads / kInLane) * 4] = sums[i];
            }
        }
    }
};

struct Line {
    Vector vectors[kLaneVectors];

    // `lines` starts at the lane's first vector.
    __device__ __forceinline__ void fetch(const Vector *lines, int line) {
#pragma unroll
        for (int i = 0; i < kLaneVectors; i++)
            vectors[i] = load(lines + line * kLinePitch + i * kVectorPitch);
    }

    __device__ __forceinline__ float operator[](int i) const {
        return vectors[i / 4][i % 4];
    }
};

// For a warp.
template <int kMasks>
__device__ __forceinline__ void walk_down(const Arguments &a, int64_t mask, int left, int top,
                                          const Step *steps, int count, const Vector *lines,
                                          mask_stats *stats) {
    constexpr int kLanes = kWarp / kMasks;
    const mask_job &job = a.job;
    const int piece = threadIdx.x % kWarp / kLanes;
    mask += piece;
    const bool exists = kMasks == 1 || mask < job.n;
    const int length = exists ? min(kLanes * kInLane, a.width() - left) : 0;
    uint8_t *to =
        job.masks + (mask * a.height() + top) * job.row_bytes + (job.in_bits ? left / 8 : left);
    const bool is_in_packs = !job.in_bits && (phase_of(job.masks) | a.width()) % kPackBytes == 0;
    Line upper, lower;
    LaneStats lane_stats;
    uint32_t held = ~0U;
    const int lane = threadIdx.x % kLanes;
    to = opaque(to + (is_in_packs ? lane * kInLane : 0));
#pragma unroll 1
    for (int y = 0; y < count; y++, to += job.row_bytes) {
        const Vector weights = load(&steps[y].weights);
        const uint32_t numbers = bit_cast<uint32_t>(load(&steps[y].lines));
        if ((numbers & 0xffff) != held) {
            held = numbers & 0xffff;
            upper.fetch(lines, numbers & 0xff);
            lower.fetch(lines, held >> 8);
        }
        Differences differences;
#pragma unroll
        for (int i = 0; i < kInLane; i++)
            differences[i] = fma(-weights[1], lower[i], fma(-weights[0], upper[i], job.threshold));
#pragma unroll
        for (int t = 2; t < MASK_MOST_TAPS; t++) {
            if (weights[t] == 0)
                break;
            Line further;
            further.fetch(lines, numbers >> 8 * t & 0xff);
#pragma unroll
            for (int i = 0; i < kInLane; i++)
                differences[i] = fma(-weights[t], further[i], differences[i]);
        }
        const Bytes bytes = bytes_of(differences);
        lane_stats.add(top + y, bytes, differences, job.margin);
        if (is_in_packs) {
            if (lane * kInLane < length)
                store_streaming(reinterpret_cast<Bytes *>(to), bytes);
        } else if (job.in_bits) {
            write_bits<kLanes>(to, length, bits_of(bytes));
        } else {
            write_bytes<kLanes>(to, length, bits_of(bytes));
        }
    }
    lane_stats.add_to<kLanes>(left, stats + piece);
}

template <typename T, int kTaps, int kMasks>
__global__ void __launch_bounds__(kThreads, 6) tiles(const __grid_constant__ Arguments a) {
    constexpr int kColumns = kTileColumns / kMasks;
    extern __shared__ uint4 memory[];
    __shared__ Step steps[kMostRows];
    __shared__ __align__(16) int sources[kMostLines];
    __shared__ int line_count;
    __shared__ mask_stats stats[kMasks];
    Vector *const lines = reinterpret_cast<Vector *>(memory);
    const auto [strip, across] = divide(int(blockIdx.x), a.tiles_across);
    const auto [stack, down] = divide(strip, a.tiles_down);
    const int64_t mask = int64_t(stack) * kMasks;
    const int top = down * a.rows, left = across * kColumns, rows = min(a.rows, a.height() - top);

    if (threadIdx.x < kMasks)
        stats[threadIdx.x] = {};
    await_turn();
    const Columns<kTaps, kMasks> columns(a, left);
    const int first_column = taps_at(a, a.height() + left).pixels[0];
    const int last_column =
        taps_at(a, a.height() + min(left + kColumns, a.width()) - 1).pixels[MASK_MOST_TAPS - 1];
    if (const int y = threadIdx.x; y < max(rows, kMostLines)) {
        const mask_taps taps = taps_at(a, top + min(y, rows - 1));
        const int first = taps_at(a, top).pixels[0];
        Step step;
#pragma unroll
        for (int t = 0; t < MASK_MOST_TAPS; t++) {
            step.lines[t] = uint8_t(a.lists_taps ? y * MASK_MOST_TAPS + t : taps.pixels[t] - first);
            step.weights[t] = taps.weights[t];
            if (a.lists_taps && y < rows)
                sources[step.lines[t]] = taps.pixels[t];
        }
        steps[y] = step;
        if (!a.lists_taps && y < kMostLines)
            sources[y] = min(first + y, a.job.y.to_canvas.in - 1);
        if (y == rows - 1)
            line_count = step.lines[MASK_MOST_TAPS - 1] + 1;
    }
    __syncthreads();
    const int64_t width = a.job.x.to_canvas.in, area = width * a.job.y.to_canvas.in;
    const Logits<T, kMasks> logits = {static_cast<const T *>(a.job.input) + mask * area,
                                      width,
                                      area,
                                      int(vo_min(a.job.n - mask, kMasks)),
                                      sources,
                                      (line_count + kGroup - 1) / kGroup,
                                      first_column,
                                      last_column + 1 - first_column,
                                      lines + a.window_start,
                                      a.window_pitch};
    if (logits.pitch) {
        logits.make_copy();
        columns.resize(logits.groups, lines,
                       [&](auto... at) { return load(logits.copy_of(at...)); });
    } else {
        columns.resize(logits.groups, lines, [&](auto... at) { return logits.fetch(at...); });
    }
    __syncthreads();
    const int share = (rows + kWarps - 1) / kWarps, first = kept(threadIdx.x / kWarp) * share;
    if (first < rows)
        walk_down<kMasks>(a, mask, left, top + first, steps + first, min(share, rows - first),
                          lines + threadIdx.x % kWarp, stats);
    add_stats(a.job.stats + mask, stats, logits.masks);
}

constexpr int kStaticSharedBytes = kMostRows * sizeof(Step) + 512;

struct State {
    Launch<Arguments> start, tiles, finish;
    Arguments arguments;
};

int64_t span_under(mask_axis axis, int count) {
    return resample_most_span(axis.to_canvas, resample_most_span(axis.to_size, count));
}

int64_t tiles_in_row(const mask_job &job, int masks) {
    return vo_ceil_div(job.n, masks) * vo_ceil_div(job.x.to_size.out, kTileColumns / masks);
}

// Tall tiles resize fewer lines twice, but there must be blocks enough, and room for several.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    constexpr int kUsualLines = 16;
    const mask_job job = mask_job_of(&problem->desc);
    const int64_t units = device->identity.units, height = job.y.to_size.out;
    // Narrow pieces are slower to write, and more so if they do not start on packs. They make fewer
    // blocks, which pays only once the GPU is full.
    const double saving = job.in_bits || job.x.to_size.out % kPackBytes == 0 ? 0.1 : 0.35;
    const bool is_full = tiles_in_row(job, 1) * height >= 16 * units;
    const int masks = is_full && tiles_in_row(job, 4) < (1 - saving) * tiles_in_row(job, 1) ? 4 : 1;
    int rows = kMostRows / 2;
    while (rows > 16 && span_under(job.y, rows) > kUsualLines)
        rows /= 2;
    if (rows == 16 && span_under(job.y, rows) > kUsualLines - 4)
        rows /= 2;
    while (rows > 8 && tiles_in_row(job, masks) * height < rows * 3 * units)
        rows /= 2;
    proposal->config = {{rows, masks}};
    return VISOPS_OK;
}

template <typename T, int kMasks>
auto tiles_for(int taps) {
    return taps == 2   ? &tiles<T, 2, kMasks>
           : taps == 3 ? &tiles<T, 3, kMasks>
                       : &tiles<T, 4, kMasks>;
}

visops_status prepare(vo_kernel *kernel) {
    State &state = state_of<State>(kernel);
    Arguments &a = state.arguments = {mask_job_of(&kernel->problem->desc)};
    const int masks = kernel->config.values[MASKS], columns = kTileColumns / masks;
    const auto line_count = [&](int rows) {
        return vo_min(span_under(a.job.y, rows), rows * MASK_MOST_TAPS);
    };
    a.rows = int(vo_min(kernel->config.values[ROWS], a.height()));
    while (line_count(a.rows) > kMostLines)
        a.rows -= a.rows > 8 ? kWarps : 1;
    const int groups = int(vo_ceil_div(line_count(a.rows), kGroup));
    // The last group's spare lines serve further rows.
    while (a.rows + kWarps <= vo_min(kMostRows, a.height()) &&
           line_count(a.rows + kWarps) <= groups * kGroup)
        a.rows += kWarps;
    a.lists_taps = line_count(a.rows) < span_under(a.job.y, a.rows);
    const int64_t span = span_under(a.job.x, columns);
    a.window_start = groups * kGroup * kLinePitch;
    const int64_t room = (kernel->device->shared_bytes - kStaticSharedBytes) / sizeof(Vector);
    a.window_pitch =
        span <= columns / 2 + MASK_MOST_TAPS && a.window_start + groups * masks * span <= room
            ? int(span)
            : 0;
    a.taps_across = mask_most_taps(a.job.x);
    a.tiles_across = ExactDivisor<int>(int(vo_ceil_div(a.width(), columns)));
    a.tiles_down = ExactDivisor<int>(int(vo_ceil_div(a.height(), a.rows)));
    VO_TRY(accept_blocks(tiles_in_row(a.job, masks) * a.tiles_down.value));

    const int64_t table_bytes = (int64_t(a.height()) + a.width()) * sizeof(mask_taps);
    kernel->workspace_bytes = table_bytes <= vo_resample_budget(kernel->problem) ? table_bytes : 0;
    kernel->guarantee.error_bound = vo_logit_error_bound();
    VO_TRY(state.start.load(kernel->device, start, kThreads, 0));
    VO_TRY(state.finish.load(kernel->device, finish, kThreads, 0));
    const auto function = with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        return masks == 1 ? tiles_for<T, 1>(a.taps_across) : tiles_for<T, 4>(a.taps_across);
    });
    return state.tiles.load(kernel->device, function, kThreads,
                            (a.window_start + groups * masks * a.window_pitch) * sizeof(Vector));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    auto [start, tiles, finish, a] = state_of<State>(kernel);
    a.job = mask_job_for(call);
    a.table = kernel->workspace_bytes ? static_cast<mask_taps *>(call->workspace) : nullptr;
    const auto helpers = [](int64_t count) { return dim3(unsigned(vo_ceil_div(count, kThreads))); };
    VO_TRY(start(helpers(vo_max(a.job.n, a.table ? a.height() + a.width() : 0)), call->stream, a));
    const int64_t blocks = tiles_in_row(a.job, kernel->config.values[MASKS]) * a.tiles_down.value;
    VO_TRY(tiles(dim3(unsigned(blocks)), call->stream, a));
    return finish(helpers(a.job.n), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_postprocess_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"rows", 7, {8, 16, 32, 48, 64, 96, vo::kMostRows}}, {"masks", 2, {1, 4}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
