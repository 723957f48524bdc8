// The host's side of `lines`: its tiles and instances.
#include "kernels/ops/resample/cuda/lines/kernel.cuh"

namespace vo::lines {
namespace {

enum { THREADS, COLUMNS, ROWS }; // knobs; the last two shrink until the tile fits
constexpr int kMostSharedBytes = 48 * 1024;
constexpr int kItemsEnough = 2048; // of a tile: one for each column and channel

struct State {
    Launch<Arguments> launch;
    Arguments arguments;
};

bool is_nv12(const resample_job &job) {
    return job.format == VISOPS_FORMAT_NV12;
}

bool is_plain(const resample_job &job) {
    return job.x.filter == RESAMPLE_TRIANGLE && !is_nv12(job) && !job.patch &&
           job.dtype != VISOPS_U8;
}

int64_t depth_of(const resample_job &job) {
    return job.input_dtype != VISOPS_U8 || is_nv12(job) ? job.channels : job.input_pixel;
}

// Both ends of a window are rounded to whole loads.
int64_t pitch_for(const resample_job &job, int columns) {
    const int64_t margins = 2 * (kWide - 1) * (is_nv12(job) ? FRAME_CHANNELS : 1);
    return vo_round_up(resample_most_span(job.x, columns) * depth_of(job) + margins, kWide) + 1;
}

// Curves mostly have multiples of four.
int held_taps(const resample_job &job) {
    const int taps = resample_most_taps(job.x);
    if (is_plain(job))
        return int(vo_min(vo_round_up(taps, 2), kMostHeld));
    return taps <= 2 && job.input_dtype == VISOPS_U8 ? 2 : taps <= 4 ? 4 : kMostHeld + 2;
}

using Kernel = void (*)(Arguments);

template <typename Source, typename T, bool kIsPlain, int kHeld, int... kMore>
Kernel kernel_holding(int held) {
    if constexpr (sizeof...(kMore) > 0) {
        if (held > kHeld)
            return kernel_holding<Source, T, kIsPlain, kMore...>(held);
    }
    return kernel<Source, T, kHeld, kIsPlain>;
}

Kernel kernel_for(const resample_job &job) {
    const int held = held_taps(job);
    const bool is_frame = job.input_dtype == VISOPS_U8;
    if (is_nv12(job))
        return kernel_holding<Nv12, AnyType, false, 2, 4, kMostHeld + 2>(held);
    if (is_frame && !is_plain(job))
        return kernel_holding<uint8_t, AnyType, false, 2, 4, kMostHeld + 2>(held);
    return with_float_type(job.dtype, [&](auto zero) {
        using T = decltype(zero);
        return is_frame        ? kernel_holding<uint8_t, T, true, 2, 4, kMostHeld>(held)
               : is_plain(job) ? kernel_holding<T, T, true, 2, 4, kMostHeld>(held)
                               : kernel_holding<T, T, false, 4, kMostHeld + 2>(held);
    });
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
                        : vo_round_up(resample_most_taps(job.y), taps_of_round(held_taps(job)))) {
        // Rows share the work of a column's taps, so a tile with many items gives up columns first.
        while (bytes() > kMostSharedBytes && (groups > 1 || columns > 1))
            (columns == 1 || (groups > 1 && columns * job.channels <= kItemsEnough) ? groups
                                                                                    : columns) /= 2;
    }

    int taps_across() const { return is_plain(job) ? 0 : resample_most_taps(job.x); }
    int64_t bytes() const {
        return Shared::bytes(groups, columns, pitch_for(job, columns), taps_down, taps_across());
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
    const bool divides =
        job.width <= wide || 8 * int64_t(job.width) >= 7 * vo_round_up(job.width, wide);
    return job.x.out >= 2 * job.x.in && divides ? wide : 128;
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    const int64_t units = device->identity.units;
    const int narrowest = job.channels > 1 ? 32 : 128;
    // More rows repay a curve's tables.
    const bool is_curve = job.x.filter != RESAMPLE_TRIANGLE;
    int columns = int(vo_min(propose_columns(job), is_curve ? 128 : INT32_MAX)),
        rows = is_curve ? 64 : 32;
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
    VO_TRY(accept_floats(job));
    if (job.input_dtype == VISOPS_U8 && !is_plain(job))
        VO_TRY(accept_small_images(job));
    if (job.channels > 1024 || job.x.in * depth_of(job) > INT32_MAX - kWide * FRAME_CHANNELS)
        return vo_decline(
            "it takes up to 1024 interleaved channels, and rows of under 2^31 elements");
    const Tile tile(job, knobs[COLUMNS], knobs[ROWS]);
    if (tile.bytes() > kMostSharedBytes)
        return vo_decline("the taps of one pixel exceed its shared memory");
    VO_TRY(accept_blocks(tile.count()));
    State &state = state_of<State>(kernel);
    state.arguments = {
        .columns = tile.columns,
        .groups = tile.groups,
        .fastest = Divisor(job.output_channel == 1 ? int(vo_max(job.channels, 1)) : tile.columns),
        .taps_down = int(tile.taps_down),
        .depth = int(depth_of(job)),
        .pitch = int(pitch_for(job, tile.columns)),
        .tiles_across = ExactDivisor<int>(int(tile.across())),
        .tiles_down = ExactDivisor<int>(int(tile.down()))};
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    return state.launch.load(kernel->device, kernel_for(job), knobs[THREADS], tile.bytes());
}

Loads loads_for(const resample_job &job) {
    const int64_t size = visops_dtype_size(job.input_dtype), length = job.x.in * depth_of(job);
    const uint64_t first = reinterpret_cast<uintptr_t>(job.input) / size;
    if (vo_max(job.input_row * size, job.chroma_row) > UINT32_MAX)
        return Loads::kSingle;
    if (is_nv12(job)) {
        const uint64_t chroma =
            reinterpret_cast<uintptr_t>(job.chroma) | job.chroma_image | job.chroma_row;
        return (first | job.input_image | job.input_row | chroma) % kWide ? Loads::kSingle
                                                                          : Loads::kAligned;
    }
    // No load may straddle a gap.
    const int64_t runs = job.input_pixel == depth_of(job) ? length : job.channels | job.input_pixel;
    if ((first | job.input_image | job.input_row | runs) % kWide == 0)
        return Loads::kAligned;
    return size == 1 && length >= 2 * kWide ? Loads::kShifted : Loads::kSingle;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    auto [launch, a] = state_of<State>(kernel);
    const resample_job &job = a.job = vo_resample_job(kernel->problem, call);
    a.loads = loads_for(job);
    a.gap = int(job.input_pixel - a.depth);
    if (is_nv12(job))
        a.colours = UnitColours(job.to_levels);
    return launch(dim3(unsigned(job.images * a.tiles_down.value * a.tiles_across.value)),
                  call->stream, a);
}

} // namespace
} // namespace vo::lines

extern "C" const vo_variant vo_resample_lines_cuda = {
    .name = "lines",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 2, {128, 256}},
              {"columns", 5, {32, 64, 128, 256, 512}},
              {"rows", 5, {4, 8, 16, 32, 64}}},
    .propose = vo::lines::propose,
    .prepare = vo::lines::prepare,
    .run = vo::lines::run,
};
