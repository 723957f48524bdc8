// The host's side of the Hopper product: choosing its tiles, and launching it.
#include "kernels/common/gemm.cuh"
#include "kernels/common/gemm_kernel.cuh"

#include <cstdio>
#include <cstdlib>

namespace vo {
namespace {

using namespace gemm;

enum { COLUMNS, WARPGROUPS, SHARING, PARTS, X }; // knobs
enum { SHARES_WEIGHT = 1, SHARES_INPUT = 2 };

constexpr int kElementBytes = 2;
constexpr int kBarrierBytes = 1024; // as the boxes after them are aligned
constexpr int kBandColumns = 4096;

visops_status accept(const GemmShape &shape) {
    if (shape.dtype == VISOPS_F32)
        return vo_decline("it takes f16 and bf16");
    if (!shape.rows || !shape.columns || !shape.depth)
        return vo_decline("it takes no empty matrix");
    if (vo_max(shape.rows, vo_max(shape.columns, shape.depth)) > INT32_MAX - 1024 ||
        shape.rows * shape.columns > INT64_C(1) << 38)
        return vo_decline("it takes extents below 2^31, and up to 2^38 outputs");
    return VISOPS_OK;
}

Tiling tiling_of(const vo_config &config, const GemmShape &shape) {
    const int32_t *knobs = config.values;
    Tiling t = {knobs[WARPGROUPS] * kWarpgroupRows,
                knobs[COLUMNS],
                knobs[SHARING] & SHARES_WEIGHT ? 2 : 1,
                knobs[SHARING] & SHARES_INPUT ? 2 : 1,
                knobs[PARTS],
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

int buffers_of(const vo_config &config) {
    return config.values[X] & 1 ? 1 : 2;
}

template <typename T>
auto kernel_for(int columns) {
    return columns == 64    ? &multiply<T, 64>
           : columns == 128 ? &multiply<T, 128>
           : columns == 192 ? &multiply<T, 192>
                            : &multiply<T, 256>;
}

visops_status describe_factors(TensorMap &map, TensorMap::Encoder encoder, Matrix matrix,
                               int64_t rows, int64_t depth, int box_rows, int x) {
    return map.describe(encoder, matrix.data, {cuuint64_t(depth), cuuint64_t(rows)},
                        {cuuint64_t(matrix.pitch * kElementBytes)}, box_rows,
                        x & 128 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                : CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
}

visops_status describe_output(Output &output, TensorMap::Encoder encoder, const Gemm &gemm) {
    const cuuint64_t height = gemm.sheet_rows, width = gemm.sheet_columns;
    const cuuint64_t down = gemm.shape.rows / height, across = gemm.shape.columns / width;
    const cuuint64_t pitch = width * kElementBytes;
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
    return output.grain
               ? VISOPS_OK
               : output.map.describe(encoder, gemm.output, {width, height, across, down},
                                     {pitch, height * pitch, across * height * pitch}, kWarpRows);
}

} // namespace

visops_status GemmLaunch::propose(const GemmShape &shape, const vo_device *, vo_config &config) {
    VO_TRY(accept(shape));
    config = {{128, 2, 0, 1, 16}};
    return VISOPS_OK;
}

int GemmLaunch::search(const vo_problem *, const vo_device *, const visops_preference *,
                       vo_config *configs, int capacity) {
    int count = 0;
    const char *text = getenv("GEMM");
    for (int used; text && count < capacity; count++, text += used) {
        int32_t *v = (configs[count] = {}).values;
        if (sscanf(text, " %d,%d,%d,%d,%d%n", v, v + 1, v + 2, v + 3, v + 4, &used) != 5)
            break;
    }
    return count;
}

visops_status GemmLaunch::prepare(vo_kernel *kernel, const GemmShape &shape,
                                  visops_activation act) {
    VO_TRY(accept(shape));
    const Tiling t = tiling_of(kernel->config, shape);
    if (t.parts > 1 && (t.sharers() > 1 || t.parts > t.slices || t.count > kMaxGridY))
        return vo_decline("its parts need a slice of 64 inputs each, and no sharing");
    const int buffer_bytes = t.tile_rows / kWarpRows * buffers_of(kernel->config) * kOutputBoxBytes;
    stages_ = int(
        vo_clamp((kernel->device->shared_bytes - kBarrierBytes - buffer_bytes) / t.stage_bytes(), 2,
                 kMostStages));
    const auto function = shape.dtype == VISOPS_F16 ? kernel_for<__half>(t.tile_columns)
                                                    : kernel_for<__nv_bfloat16>(t.tile_columns);
    VO_TRY(launch_.load(kernel->device, function,
                        (1 + t.tile_rows / kWarpgroupRows) * kWarpgroupThreads,
                        stages_ * t.stage_bytes() + buffer_bytes));
    VO_TRY(launch_.form_clusters(kernel->device, t.sharers() * t.parts, resident_clusters_));
    // Tensor cores truncate, which counts as two roundings.
    kernel->guarantee.error_bound =
        vo_activated_error_bound(shape.dtype, act, double(shape.depth + 2) * 2 * VO_ROUNDING);
    return TensorMap::find(encoder_);
}

visops_status GemmLaunch::operator()(const vo_config &config, const Gemm &gemm,
                                     void *stream) const {
    const GemmShape &shape = gemm.shape;
    const Tiling t = tiling_of(config, shape);
    const int x = config.values[X];
    Arguments a = {.tiling = t,
                   .depth = int(shape.depth),
                   .stages = stages_,
                   .input_clip = gemm.input_clip,
                   .epilogue = gemm.epilogue,
                   .skew = (x >> 8) * 256,
                   .prefetch = (x >> 2) & 31,
                   .late = x & 2,
                   .trace =
                       getenv("GEMM_TRACE") ? (uint64_t *)atoll(getenv("GEMM_TRACE")) : nullptr};
    VO_TRY(describe_factors(a.input, encoder_, gemm.input, shape.rows, shape.depth,
                            t.tile_rows / t.across, x));
    VO_TRY(describe_factors(a.weight, encoder_, gemm.weight, shape.columns, shape.depth,
                            t.tile_columns / t.down, x));
    VO_TRY(describe_output(a.output, encoder_, gemm));
    a.output.buffers = buffers_of(config);
    // No more clusters than the busiest one's count of tiles calls for. One with parts takes a
    // single tile.
    const int64_t turns = t.parts > 1 ? 1 : vo_ceil_div(t.count, resident_clusters_);
    return launch_(dim3(t.sharers() * t.parts, unsigned(vo_ceil_div(t.count, turns))), stream, a);
}

} // namespace vo
