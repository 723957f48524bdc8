// The host's side of the Hopper product: choosing its tiles, and launching it.
#include "kernels/gemm/gemm.cuh"
#include "kernels/gemm/kernel.cuh"

namespace vo {
namespace {

using namespace gemm;

enum { ROWS, COLUMNS, CLUSTER }; // knobs

constexpr struct {
    int down, across, layers;
} kClusters[] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {2, 2, 1}, {1, 1, 2}, {1, 1, 4}};

constexpr int kElementBytes = 2;
constexpr int kBarrierBytes = 1024; // as the boxes after them are aligned
constexpr int kBufferBytes = kMultiplyingWarps * kOutputBoxBytes;
constexpr int kBandColumns = 4096;

// To the loading warps, an f32 element is two of 16 bits, and an output two rows of the weight.
int widening(const GemmShape &shape) {
    return shape.dtype == VISOPS_F32 ? 2 : 1;
}

GemmShape as_loaded(const GemmShape &shape) {
    return shape.dtype == VISOPS_F32
               ? GemmShape{shape.dtype, shape.rows, 2 * vo_round_up(shape.columns, kPartOutputs),
                           2 * shape.depth}
               : shape;
}

visops_status accept(const GemmShape &given) {
    const GemmShape shape = as_loaded(given);
    if (!shape.rows || !shape.columns || !shape.depth)
        return vo_decline("it takes no empty matrix");
    if (vo_max(shape.rows, vo_max(shape.columns, shape.depth)) > INT32_MAX - 1024 ||
        shape.rows * shape.columns > INT64_C(1) << 38)
        return vo_decline("it takes extents below 2^31, and up to 2^38 outputs");
    return VISOPS_OK;
}

Tiling tiling_of(const vo_config &config, const GemmShape &given) {
    const GemmShape shape = as_loaded(given);
    const int32_t *knobs = config.values;
    const auto &cluster = kClusters[knobs[CLUSTER]];
    Tiling t = {knobs[ROWS],
                knobs[COLUMNS] * widening(shape),
                kMultiplyingWarps * kWarpRows / knobs[ROWS],
                cluster.down,
                cluster.across,
                cluster.layers,
                int(vo_ceil_div(shape.depth, kBoxColumns))};
    const int height = int(vo_ceil_div(shape.rows, t.down * t.tile_rows));
    const int width = int(vo_ceil_div(shape.columns, t.across * t.tile_columns));
    const int band = int(vo_ceil_div(width, vo_ceil_div(shape.columns, kBandColumns)));
    t.band_width = ExactDivisor<int>(band);
    t.last_band_width = ExactDivisor<int>(width % band ? width % band : band);
    t.band_size = ExactDivisor<int>(band * height);
    t.whole_bands = width / band;
    t.count = height * width;
    return t;
}

bool has_room_for_parts(const Tiling &t) {
    return t.parts() == 1 || (t.parts() <= t.slices && t.count <= kMaxGridY);
}

// Fitted to timings of an H100 and an H200. It only has to rank the configurations.
double estimate_cycles(const Tiling &t, const GemmShape &shape, const vo_device *device) {
    constexpr double kFmasPerCycle = 2048, kL2BytesPerCycle = 56, kFillBytesPerCycle = 48;
    constexpr double kSliceCycles = 96, kMeetingCycles = 1000;
    const double outputs = t.tile_rows * t.tile_columns;
    // A box's row that starts within a cache line takes two.
    const int lines = as_loaded(shape).depth % kBoxColumns ? 2 : 1;
    const int fetched = (lines * t.tile_rows / t.across + t.tile_columns / t.down) * kBoxRowBytes;
    const double slice =
        fmax(outputs * kBoxColumns / kFmasPerCycle + kSliceCycles,
             fmax(fetched / kL2BytesPerCycle, t.stage_bytes() / kFillBytesPerCycle));
    double tile = double(vo_ceil_div(t.slices, t.layers)) * slice + outputs / 16;
    if (t.parts() > 1)
        tile += kMeetingCycles;
    if (t.layers > 1)
        tile += 2 * kMeetingCycles + outputs / 2 * (t.layers - 1) / t.layers;
    // Multiprocessors come in groups, which clusters of four do not fill.
    const int blocks = t.sharers() * t.layers;
    const int64_t resident = vo_max(device->identity.units / blocks - (blocks == 4), 1);
    return double(vo_ceil_div(t.count, resident)) * tile + (t.sharers() > 1) * kMeetingCycles;
}

template <typename T>
auto kernel_for(int columns) {
    return columns == 64    ? &multiply<T, 64>
           : columns == 128 ? &multiply<T, 128>
           : columns == 192 ? &multiply<T, 192>
                            : &multiply<T, 256>;
}

auto kernel_for(visops_dtype dtype, int columns) {
    if (dtype == VISOPS_F32)
        return columns == 128 ? &multiply<float, 128> : &multiply<float, 256>;
    return dtype == VISOPS_F16 ? kernel_for<__half>(columns) : kernel_for<__nv_bfloat16>(columns);
}

// Tensor cores truncate, which counts as two roundings. In f32 they do so within a batch only,
// whose first pairs are too small to matter.
double count_roundings(const GemmShape &shape, const Tiling &t) {
    return double(shape.dtype == VISOPS_F32 ? kPartsRoundings + 2 * 2 * kBatchFloats +
                                                  shape.depth / kBatchFloats + 2 * t.parts()
                                            : 2 * (shape.depth + 2));
}

visops_status describe_factors(TensorMap &map, TensorMap::Encoder encoder, const GemmShape &loaded,
                               Matrix matrix, int64_t rows, int box_rows) {
    return map.describe(encoder, matrix.data, {cuuint64_t(loaded.depth), cuuint64_t(rows)},
                        {cuuint64_t(matrix.pitch * widening(loaded) * kElementBytes)}, box_rows);
}

visops_status describe_output(Output &output, TensorMap::Encoder encoder, const Gemm &gemm) {
    const cuuint64_t height = gemm.sheet_rows, width = gemm.sheet_columns;
    const cuuint64_t down = gemm.shape.rows / height, across = gemm.shape.columns / width;
    const cuuint64_t pitch = width * widening(gemm.shape) * kElementBytes;
    const uintptr_t offsets = reinterpret_cast<uintptr_t>(gemm.output) | pitch;
    const bool holds_boxes =
        (down == 1 || height % kWarpRows == 0) && (across == 1 || width % kBoxColumns == 0);
    output = {.data = static_cast<char *>(gemm.output),
              .sheet_rows = ExactDivisor<int>(int(height)),
              .sheet_columns = ExactDivisor<int>(int(width)),
              .rows = int(gemm.shape.rows),
              .columns = int(gemm.shape.columns),
              .grain = offsets % 16 == 0 && holds_boxes ? 0
                       : offsets % 8 == 0               ? 8
                       : offsets % 4 == 0               ? 4
                                                        : 2};
    if (gemm.shape.dtype == VISOPS_F32)
        output.grain = offsets % 16 == 0 ? 16 : 4;
    return output.grain
               ? VISOPS_OK
               : output.map.describe(encoder, gemm.output, {width, height, across, down},
                                     {pitch, height * pitch, across * height * pitch}, kWarpRows);
}

} // namespace

visops_status GemmLaunch::propose(const GemmShape &shape, const vo_device *device,
                                  vo_config &config) {
    VO_TRY(accept(shape));
    static constexpr vo_knob of_16_bits[] = VO_GEMM_KNOBS, of_f32[] = VO_GEMM_F32_KNOBS;
    const vo_knob *knobs = shape.dtype == VISOPS_F32 ? of_f32 : of_16_bits;
    double least = INFINITY;
    for (int r = 0; r < knobs[ROWS].count; r++)
        for (int c = 0; c < knobs[COLUMNS].count; c++)
            for (int cluster = 0; cluster < knobs[CLUSTER].count; cluster++) {
                const vo_config tried = {
                    {knobs[ROWS].values[r], knobs[COLUMNS].values[c], cluster}};
                const Tiling t = tiling_of(tried, shape);
                const double cycles = estimate_cycles(t, shape, device);
                if (cycles < least && has_room_for_parts(t)) {
                    least = cycles;
                    config = tried;
                }
            }
    return VISOPS_OK;
}

visops_status GemmLaunch::prepare(vo_kernel *kernel, const GemmShape &shape,
                                  visops_activation act) {
    VO_TRY(accept(shape));
    const Tiling t = tiling_of(kernel->config, shape);
    if (!has_room_for_parts(t))
        return vo_decline("its %d parts need 128 bytes of a row each, and at most 65,535 tiles",
                          t.parts());
    // A tile that takes a slice as one group holds three stages at once, and the others two.
    const int fewest = t.tile_columns <= kWidestInOneGroup ? 3 : 2;
    stages_ = int(vo_clamp((kernel->device->shared_bytes - kBarrierBytes - kBufferBytes) /
                               t.stage_bytes(),
                           fewest * t.tracks, kMostStages)) /
              t.tracks;
    VO_TRY(launch_.load(kernel->device, kernel_for(shape.dtype, t.tile_columns), kThreads,
                        t.tracks * stages_ * t.stage_bytes() + kBufferBytes));
    VO_TRY(launch_.form_clusters(kernel->device, t.sharers() * t.layers, resident_clusters_));
    if (shape.dtype == VISOPS_F32)
        kernel->guarantee.math = VISOPS_MATH_SPLIT;
    kernel->guarantee.error_bound =
        vo_activated_error_bound(shape.dtype, act, count_roundings(shape, t) * VO_ROUNDING);
    return TensorMap::find(encoder_);
}

visops_status GemmLaunch::operator()(const vo_config &config, const Gemm &gemm,
                                     void *stream) const {
    const GemmShape &shape = gemm.shape;
    const Tiling t = tiling_of(config, shape);
    Arguments a = {.tiling = t,
                   .depth = int(shape.depth),
                   .stages = stages_,
                   .input_clip = gemm.input_clip,
                   .epilogue = gemm.epilogue,
                   .input_rows = gemm.input,
                   .weight_rows = gemm.weight};
    const GemmShape loaded = as_loaded(shape);
    VO_TRY(describe_factors(a.input, encoder_, loaded, gemm.input, loaded.rows,
                            t.tile_rows / t.across));
    VO_TRY(describe_factors(a.weight, encoder_, loaded, gemm.weight, loaded.columns,
                            t.tile_columns / t.down));
    VO_TRY(describe_output(a.output, encoder_, gemm));
    // No more clusters than the busiest one's count of tiles calls for. One with parts takes a
    // single tile.
    const int64_t turns = t.parts() > 1 ? 1 : vo_ceil_div(t.count, resident_clusters_);
    return launch_(dim3(t.sharers() * t.layers, unsigned(vo_ceil_div(t.count, turns))), stream, a);
}

} // namespace vo
