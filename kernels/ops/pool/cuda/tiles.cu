// For images of one channel, whose windows lie at any phase. A block copies some whole images, or a
// band of one, to shared memory in packs, and each thread pools single windows from there. DRAM
// limits it, or in 16 bits the instructions for each tap.
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/pool/cuda/modes.cuh"

namespace vo {
namespace {

enum { TILE_KIB };
constexpr int kThreads = 256;
constexpr int64_t kMostTileBytes = 60 * VO_KIB; // where one row of windows needs more than the knob

// A tile has one image, or else all the output's rows.
struct Cut {
    int images, rows;
    int64_t bands; // of an image
};

struct Arguments {
    pool_shape shape;
    Cut cut;
    const void *input;
    void *output;
    Bounds bounds;
    ExactDivisor<int> bands, columns, rows;
};

struct State {
    Launch<Arguments> launch;
    Cut cut;
};

// A kSide of 0 stands for any window. Others are unrolled.
template <typename Mode, int kSide, typename T>
__device__ __forceinline__ float pool_window(const pool_shape &s, const T *image, int height,
                                             int width, int top, int left) {
    float pooled = Mode::kNeutral;
    if constexpr (kSide) {
#pragma unroll
        for (int y = 0; y < kSide; y++)
#pragma unroll
            for (int x = 0; x < kSide; x++)
                if (unsigned(top + y) < unsigned(height) && unsigned(left + x) < unsigned(width))
                    pooled = Mode::take(s, pooled, float(image[(top + y) * width + left + x]));
    } else {
        const int bottom = min(top + s.y.kernel, height), right = min(left + s.x.kernel, width);
#pragma unroll 1
        for (int y = max(top, 0); y < bottom; y++)
#pragma unroll 4
            for (int x = max(left, 0); x < right; x++)
                pooled = Mode::take(s, pooled, float(image[y * width + x]));
    }
    return Mode::finish(s, pooled);
}

template <typename T, typename Mode, int kSide>
__global__ void __launch_bounds__(kThreads) tiles(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 memory[];
    const pool_shape &s = a.shape;
    const auto [group, band] = divide(int(blockIdx.x), a.bands);
    const int64_t first_image = int64_t(group) * a.cut.images,
                  first_row = int64_t(band) * a.cut.rows;
    const int images = int(vo_min(s.images - first_image, a.cut.images)),
              rows = int(vo_min(s.y.output - first_row, a.cut.rows));
    const int64_t start = first_row * s.y.stride - s.y.padding, first = vo_max(start, 0);
    const int64_t end = vo_min(start + int64_t(rows - 1) * s.y.stride + s.y.kernel, s.y.input);
    const int width = int(s.x.input), height = int(end - first), top = int(start - first);
    const int image_size = images > 1 ? int(s.y.input) * width : 0;
    const Tile<T> tile(memory,
                       static_cast<const T *>(a.input) + (first_image * s.y.input + first) * width,
                       (images - 1) * image_size + height * width);
    T *output = static_cast<T *>(a.output) + (first_image * s.y.output + first_row) * s.x.output;

    await_turn();
    tile.fetch(a.bounds);
    await_tile();
    for (int i = threadIdx.x; i < images * rows * a.columns.value; i += kThreads) {
        const auto [row, x] = divide(i, a.columns);
        const auto [image, y] = divide(row, a.rows);
        output[i] = T(pool_window<Mode, kSide>(s, tile.row(0) + image * image_size, height, width,
                                               top + y * s.y.stride, x * s.x.stride - s.x.padding));
    }
}

int64_t row_bytes_of(const vo_problem *problem, const pool_shape &s) {
    return s.x.input * int64_t(visops_dtype_size(problem->desc.common.dtype));
}

// Bands are equally high, as far as they can be.
Cut cut_of(const pool_shape &s, int64_t input_rows) {
    if (input_rows >= s.y.input)
        return {int(input_rows / s.y.input), int(s.y.output), 1};
    const int64_t bands = vo_ceil_div(s.y.output, (input_rows - s.y.kernel) / s.y.stride + 1);
    return {1, int(vo_ceil_div(s.y.output, bands)), bands};
}

int64_t blocks_of(const pool_shape &s, Cut cut) {
    return vo_ceil_div(s.images, cut.images) * cut.bands;
}

// Larger tiles are faster, once there are enough of them to fill the GPU.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const pool_shape s = vo_pool_shape(&problem->desc);
    const int64_t kib_per_sm =
        s.images * s.y.input * row_bytes_of(problem, s) / VO_KIB / device->identity.units;
    proposal->config.values[TILE_KIB] = kib_per_sm >= 256 ? 32 : kib_per_sm >= 32 ? 16 : 4;
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const pool_shape s = vo_pool_shape(&kernel->problem->desc);
    if (s.depth != 1)
        return vo_decline("it needs NCHW, or one channel");
    const int64_t row_bytes = row_bytes_of(kernel->problem, s);
    const int64_t input_rows =
        vo_max(kernel->config.values[TILE_KIB] * VO_KIB / row_bytes, vo_min(s.y.kernel, s.y.input));
    if (input_rows * row_bytes > kMostTileBytes)
        return vo_decline("a row of windows does not fit its tile");
    State &state = state_of<State>(kernel);
    state.cut = cut_of(s, input_rows);
    VO_TRY(accept_blocks(vo_max(blocks_of(s, state.cut), state.cut.bands)));
    kernel->guarantee.error_bound = vo_pool_error_bound(kernel->problem);
    const int side = s.y.kernel == s.x.kernel ? s.y.kernel : 0;
    return with_type_and_mode(kernel->problem, [&](auto zero, auto mode) {
        using T = decltype(zero);
        using Mode = decltype(mode);
        return state.launch.load(kernel->device,
                                 side == 2   ? tiles<T, Mode, 2>
                                 : side == 3 ? tiles<T, Mode, 3>
                                             : tiles<T, Mode, 0>,
                                 kThreads, row_room(input_rows * row_bytes) * kPackBytes);
    });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const pool_shape s = vo_pool_shape(call->desc);
    const void *input = call->data[POOL_INPUT];
    return state.launch(unsigned(blocks_of(s, state.cut)), call->stream,
                        {s, state.cut, input, call->data[POOL_OUTPUT],
                         Bounds(input, vo_tensor_bytes(&call->tensors[POOL_INPUT])),
                         ExactDivisor<int>(int(state.cut.bands)),
                         ExactDivisor<int>(int(s.x.output)), ExactDivisor<int>(state.cut.rows)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_pool_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"tile_kib", 3, {4, 16, 32}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
