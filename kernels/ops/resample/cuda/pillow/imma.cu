// round=pillow on the integer tensor cores. A first kernel tabulates the coefficients. In the
// second, a block takes a tile of the canvas, and both passes transpose:
//
//     frame   --32 rows at a time-->   planes [colour, row, x]
//             --across------------->   middle [column and colour, row]
//             --down--------------->   output
//
// Instructions and the latency of loads limit it.
#include "kernels/ops/resample/cuda/pillow/colours.cuh"
#include "kernels/ops/resample/cuda/pillow/outlet.cuh"

namespace vo::pillow {
namespace {

enum { THREADS, COLUMNS, ROWS }; // knobs; the last two shrink until the tile fits
constexpr int kMostThreads = 256, kResident = 4;

// In shared memory, by words. Each buffer ends with room for the last line's last steps.
struct Tile {
    int rows, columns;
    int planes_pitch, middle_pitch, planes_words;
    int64_t bytes;

    Tile() = default;
    Tile(const resample_job &job, int its_rows, int its_columns)
        : rows(its_rows), columns(its_columns) {
        const int64_t across = vo_ceil_div(Band::span_of(job.x, columns), 4) | 1,
                      down = vo_round_up(Band::span_of(job.y, rows), kLines) / 4 | 1;
        const int64_t planes =
                          FRAME_CHANNELS * kLines * across + kStepWords * Band::steps_of(job.x),
                      middle =
                          Outlet::lines_of(columns) * down + kStepWords * Band::steps_of(job.y);
        planes_pitch = int(across), middle_pitch = int(down), planes_words = int(planes);
        bytes = Outlet::bytes(rows, columns) + 4 * (planes + middle);
    }

    int64_t count(const resample_job &job) const {
        return job.images * vo_ceil_div(job.height, rows) * vo_ceil_div(job.width, columns);
    }
};

struct Arguments {
    resample_job job;
    Band down, across;
    Tile tile;
    ExactDivisor<int> tiles_across, tiles_down;
    Frames frames;
    int grain; // as in Outlet
};

__global__ void __launch_bounds__(kGroup *kWarp) tabulate(const __grid_constant__ Arguments a) {
    const resample_job &job = a.job;
    const bool is_down = int(blockIdx.x) < a.down.entries;
    (is_down ? a.down : a.across)
        .tabulate(is_down ? job.y : job.x, is_down ? job.top : job.left,
                  is_down ? job.height : job.width, blockIdx.x - (is_down ? 0 : a.down.entries));
}

__device__ __forceinline__ resample_window window_of(const Band &band, Extent extent) {
    return {__ldg(&band.windows[band.entry_at(extent.start)].first),
            __ldg(&band.windows[band.entry_at(extent.start + extent.count - 1)].end)};
}

// For a whole block. Gives the frame's row at which the lines in the middle start.
template <visops_frame_format kFormat>
__device__ __forceinline__ int resize_across(const Arguments &a, const Outlet &outlet, int image,
                                             Extent y, Extent x, uint32_t planes, uint32_t middle) {
    const resample_window down = window_of(a.down, y), across = window_of(a.across, x);
    const Window<kFormat> window(a.job, a.frames, image, down, across);
    window.prefetch(down.first + kLines, down.end);
    const int pitch = a.tile.planes_pitch, line = 4 * a.tile.middle_pitch;
    const int next_column = outlet.line_of(1, 0) * line, next_colour = outlet.line_of(0, 1) * line;
    middle += threadIdx.x % kWarp / 4 * 4 + threadIdx.x % 4 * 2 * next_column;
#pragma unroll 1
    for (int top = down.first; top < down.end; top += kLines, middle += kLines) {
        window.fetch(top, min(top + kLines, down.end) - 1, planes, pitch);
        __syncthreads();
#pragma unroll 1
        for (int first = threadIdx.x / kWarp * kGroup; first < x.count;
             first += blockDim.x / kWarp * kGroup) {
            const Group group(a.across, a.across.entry_at(x.start + first), across.first, pitch);
#pragma unroll
            for (int c = 0; c < FRAME_CHANNELS; c++) {
                Levels levels;
                group.multiply(planes + c * kLines * 4 * pitch, levels);
#pragma unroll
                for (int i = 0; i < 2; i++)
                    *in_shared<uint32_t>(middle + (first + i) * next_column + c * next_colour) =
                        word_of_levels(levels[i]);
            }
        }
        __syncthreads();
    }
    return down.first;
}

// For a whole block. In a tile that lies off the frame, any bytes will do.
template <typename T, int kGrain>
__device__ __forceinline__ void resize_down(const Arguments &a, const Outlet &outlet, int image,
                                            Extent y, uint32_t middle, int top) {
    T *const output = opaque(static_cast<T *>(a.job.output) + image * a.job.output_image);
    const int lane = threadIdx.x % kWarp, pitch = a.tile.middle_pitch;
#pragma unroll 1
    for (int first = threadIdx.x / kWarp * kGroup; first < y.count;
         first += blockDim.x / kWarp * kGroup) {
        const Group group(a.down, a.down.entry_at(y.start + first), top, pitch);
        const Outlet::Row rows[] = {outlet.row(y, first + lane % 4 * 2),
                                    outlet.row(y, first + lane % 4 * 2 + 1)};
#pragma unroll 1
        for (int line = 0; line < FRAME_CHANNELS * a.tile.columns; line += kLines) {
            Levels levels;
            group.multiply(middle + line * 4 * pitch, levels);
            outlet.write<kGrain>(output, rows, line + lane / 4 * 4, levels);
        }
    }
}

template <visops_frame_format kFormat>
__global__ void __launch_bounds__(kMostThreads, kResident)
    resize(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 memory[];
    const resample_job &job = a.job;
    const Tile &tile = a.tile;
    const auto [strip, across] = divide(int(blockIdx.x), a.tiles_across);
    const auto place = divide(strip, a.tiles_down);
    const Extent y(place.remainder * tile.rows, tile.rows, job.height, job.top, job.y.out);
    const Extent x(across * tile.columns, tile.columns, job.width, job.left, job.x.out);
    const Outlet outlet(job, tile.columns, memory);
    const uint32_t planes = shared_address(memory) + Outlet::bytes(tile.rows, tile.columns),
                   middle = planes + 4 * tile.planes_words;
    outlet.tabulate(y, x);

    await_turn();
    const bool has_pixels = y.first < y.end && x.first < x.end;
    const int top = has_pixels
                        ? resize_across<kFormat>(a, outlet, place.quotient, y, x, planes, middle)
                        : window_of(a.down, y).first;
    if (!has_pixels)
        __syncthreads();
    with_frame_type(job.dtype, [&](auto zero) {
        using T = decltype(zero);
        if (a.grain == 4)
            resize_down<T, 4>(a, outlet, place.quotient, y, middle, top);
        else if (a.grain == 2)
            resize_down<T, 2>(a, outlet, place.quotient, y, middle, top);
        else
            resize_down<T, 1>(a, outlet, place.quotient, y, middle, top);
    });
}

// Several blocks on a multiprocessor hide each other's loads, but the largest shrinkings need all
// of its memory.
Tile tile_for(const resample_job &job, const vo_device *device, int most_rows, int most_columns) {
    Tile tile(job, int(vo_min(most_rows, vo_round_up(job.height, kGroup))),
              int(vo_clamp(vo_power_of_two(job.width), kGroup, most_columns)));
    while (tile.bytes > device->shared_bytes / kResident &&
           (tile.rows > kGroup || tile.columns > kGroup))
        tile = tile.columns > tile.rows
                   ? Tile(job, tile.rows, tile.columns / 2)
                   : Tile(job, int(vo_round_up(tile.rows / 2, kGroup)), tile.columns);
    return tile;
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    // Under long filters, small tiles would share most of their windows.
    const bool is_long = resample_most_taps(job.y) > 24;
    const int64_t enough = (is_long ? 2 : 6) * device->identity.units;
    // Small tiles also complete the sectors sooner that rows of patches share.
    const bool shares_sectors = !is_long && job.patch * visops_dtype_size(job.dtype) % 32;
    int rows = is_long ? 96 : 64, columns = 64;
    while (rows > 16 &&
           (shares_sectors || tile_for(job, device, rows, columns).count(job) < enough)) {
        if (columns > 32 && rows <= 32)
            columns /= 2;
        else
            rows = rows == 96 ? 32 : rows / 2;
    }
    proposal->config = {{columns > 32 || is_long ? kMostThreads : 128, columns, rows}};
    return VISOPS_OK;
}

// In the workspace: both tables, and then their windows.
int64_t lay_out_bands(const resample_job &job, void *workspace, Band &down, Band &across) {
    down = Band::of(job.y, job.top, job.height);
    across = Band::of(job.x, job.left, job.width);
    const int64_t first = int64_t(down.entries) * down.steps,
                  steps = first + int64_t(across.entries) * across.steps;
    if (workspace) {
        down.table = static_cast<Step *>(workspace);
        across.table = down.table + first;
        down.windows = reinterpret_cast<resample_window *>(down.table + steps);
        across.windows = down.windows + down.entries;
    }
    return steps * sizeof(Step) +
           (int64_t(down.entries) + across.entries) * sizeof(resample_window);
}

constexpr void (*kKernels[])(Arguments) = {resize<VISOPS_FORMAT_RGB8>, resize<VISOPS_FORMAT_RGBA8>,
                                           resize<VISOPS_FORMAT_GREY8>, resize<VISOPS_FORMAT_NV12>};

struct State {
    Launch<Arguments> tabulate, resize;
    Tile tile;
};

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    VO_TRY(accept(job));
    VO_TRY(accept_small_images(job));
    if (pillow_goes_down_first(job.y, job.x))
        return vo_decline("Pillow takes so tall a frame's passes in the other order");
    Band down, across;
    kernel->workspace_bytes = lay_out_bands(job, nullptr, down, across);
    if (kernel->workspace_bytes > vo_min(vo_resample_budget(kernel->problem), INT32_MAX))
        return vo_decline("its tables would exceed the input's size by over 1 MiB");
    State &state = state_of<State>(kernel);
    state.tile =
        tile_for(job, kernel->device, kernel->config.values[ROWS], kernel->config.values[COLUMNS]);
    VO_TRY(accept_blocks(state.tile.count(job)));
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    VO_TRY(state.tabulate.load(kernel->device, tabulate, kGroup * kWarp, 0));
    return state.resize.load(kernel->device, kKernels[job.format], kernel->config.values[THREADS],
                             state.tile.bytes);
}

Frames frames_of(const resample_job &job) {
    const int64_t images = job.images - 1, rows = job.y.in - 1;
    Frames frames = {Bounds(job.input, images * job.input_image + rows * job.input_row +
                                           job.x.in * job.input_pixel)};
    int64_t starts = reinterpret_cast<intptr_t>(job.input) | job.input_image | job.input_row;
    if (job.format == VISOPS_FORMAT_NV12) {
        frames.chroma =
            Bounds(job.chroma, images * job.chroma_image + rows / 2 * job.chroma_row + job.x.in);
        starts |= reinterpret_cast<intptr_t>(job.chroma) | job.chroma_image | job.chroma_row;
    }
    frames.is_aligned = starts % 4 == 0;
    frames.has_far_rows = vo_max(job.input_row, job.chroma_row) > UINT32_MAX;
    return frames;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Arguments a = {vo_resample_job(kernel->problem, call)};
    const resample_job &job = a.job;
    lay_out_bands(job, call->workspace, a.down, a.across);
    a.tile = state.tile;
    a.tiles_across = ExactDivisor<int>(int(vo_ceil_div(job.width, a.tile.columns)));
    a.tiles_down = ExactDivisor<int>(int(vo_ceil_div(job.height, a.tile.rows)));
    a.frames = frames_of(job);
    const int64_t runs = (job.patch ? job.patch : job.width) |
                         reinterpret_cast<uintptr_t>(job.output) / visops_dtype_size(job.dtype) | 4;
    a.grain = int(runs & -runs);
    VO_TRY(state.tabulate(dim3(a.down.entries + a.across.entries), call->stream, a));
    return state.resize(dim3(unsigned(a.tile.count(job))), call->stream, a);
}

} // namespace
} // namespace vo::pillow

extern "C" const vo_variant vo_preprocess_imma_cuda = {
    .name = "imma",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 2, {128, 256}},
              {"columns", 3, {32, 64, 128}},
              {"rows", 5, {16, 32, 48, 64, 96}}},
    .propose = vo::pillow::propose,
    .prepare = vo::pillow::prepare,
    .run = vo::pillow::run,
};
