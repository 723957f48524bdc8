// RGB views through shared memory, for any factor, pitch and alignment. A block takes rows of a
// frame that feed the same planes, or a part of one, and holds them both as pixels and as planes.
// One tile is loaded in packs, a thread converts a pixel at a time, and the other tile is stored in
// packs. DRAM limits it.
#include "kernels/common/cuts.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/tile.cuh"
#include "kernels/rgb/cuda_levels.cuh"

namespace vo {
namespace {

enum { THREADS, PIXELS }; // knobs; the pixels are for each thread

struct Arguments {
    void *frames, *views;
    Bounds input;
    rgb_shape shape;
    RowCuts cuts; // of one frame's cells, for one dy
    WideDivisor pieces;
    Divisor factor, row_pixels;
    int frame_pitch, plane_pitch; // of the tiles, in packs

    __host__ __device__ int frame_packs() const { return cuts.piece_rows * frame_pitch; }
};

template <typename View, typename Frame, bool kEncodes>
__global__ void __launch_bounds__(512) tiles(const Arguments a) {
    extern __shared__ uint4 shared[];
    const rgb_shape &shape = a.shape;
    const auto [band, index] = divide(blockIdx.x, a.pieces);
    const int frame = unsigned(band) / unsigned(shape.factor),
              dy = int(band) - frame * shape.factor;
    const RowCuts::Piece piece = a.cuts.piece(index);
    const int planes = 3 * shape.factor, cells = piece.rows * piece.length;
    const int64_t plane = shape.rows * shape.cells, pitch = shape.factor * shape.row_pitch;
    Frame *frames = static_cast<Frame *>(a.frames) + frame * shape.image_pitch +
                    dy * shape.row_pitch + piece.row * pitch + piece.start * planes;
    View *views = static_cast<View *>(a.views) + band * planes * plane + piece.row * shape.cells +
                  piece.start;
    const Tile pixel_tile = {shared, a.frame_pitch, piece.rows,
                             piece.length * planes * int(sizeof(Frame))};
    const Tile plane_tile = {shared + a.frame_packs(), a.plane_pitch, planes,
                             cells * int(sizeof(View))};
    const Levels levels(shape.encoding);

    await_turn();
    if constexpr (kEncodes)
        load_tile(pixel_tile, frames, pitch, a.input);
    else
        load_tile(plane_tile, views, plane, a.input);
#pragma unroll 2
    for (int i = threadIdx.x; i < cells * shape.factor; i += blockDim.x) {
        const auto [row, x] = divide(i, a.row_pixels);
        const auto [cell, dx] = divide(i, a.factor);
        Frame *pixel = pixel_tile.row<Frame>(row) + 3 * x;
        View *const values[3] = {plane_tile.row<View>(3 * dx) + cell,
                                 plane_tile.row<View>(3 * dx + 1) + cell,
                                 plane_tile.row<View>(3 * dx + 2) + cell};
        if constexpr (kEncodes) {
            const Frame bytes[3] = {pixel[0], pixel[1], pixel[2]};
#pragma unroll
            for (int c = 0; c < 3; c++)
                *values[c] = View(levels.encode(bytes[c]));
        } else {
            const float x[3] = {*values[0], *values[1], *values[2]};
#pragma unroll
            for (int c = 0; c < 3; c++)
                pixel[c] = levels.decode<Frame>(x[c]);
        }
    }
    if constexpr (kEncodes)
        store_tile(plane_tile, views, plane);
    else
        store_tile(pixel_tile, frames, pitch);
}

// Everything but the pointers.
Arguments lay_out(const vo_kernel *kernel, rgb_shape shape) {
    constexpr int kBankPacks = 8;
    const int32_t *knobs = kernel->config.values;
    const int f = shape.factor, cells = int(vo_max(knobs[THREADS] * knobs[PIXELS] / f, 1));
    Arguments a = {.shape = shape, .cuts = {shape.rows, shape.cells, cells, 1}};
    a.pieces = WideDivisor(vo_max(a.cuts.count(), 1));
    a.factor = Divisor(f);
    a.row_pixels = Divisor(a.cuts.piece_length * f);
    a.frame_pitch = packs_for(3 * a.row_pixels.value * visops_dtype_size(shape.frame_dtype));
    // A warp's pixels go to f planes at once, which this spreads over the banks.
    a.plane_pitch =
        int(vo_round_up(packs_for(cells * visops_dtype_size(shape.view_dtype)), kBankPacks) +
            vo_max(kBankPacks / f, 1));
    return a;
}

int64_t block_count(const Arguments &a) {
    return a.shape.frames * a.shape.factor * a.cuts.count();
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{128, 8}}, 1.1};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const rgb_shape shape = vo_rgb_shape(kernel->problem, nullptr);
    const Arguments a = lay_out(kernel, shape);
    VO_TRY(accept_blocks(block_count(a)));
    const auto function = with_float_type(shape.view_dtype, [&](auto zero) {
        using View = decltype(zero);
        if (kernel->problem->op == &vo_rgb_encode)
            return tiles<View, uint8_t, true>;
        return shape.frame_dtype == VISOPS_U8 ? tiles<View, uint8_t, false>
                                              : tiles<View, float, false>;
    });
    return state_of<Launch<Arguments>>(kernel).load(
        kernel->device, function, kernel->config.values[THREADS],
        (a.frame_packs() + 3 * shape.factor * a.plane_pitch) * kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const bool encodes = kernel->problem->op == &vo_rgb_encode;
    Arguments a = lay_out(kernel, vo_rgb_shape(kernel->problem, call));
    a.frames = call->data[encodes ? RGB_INPUT : RGB_OUTPUT];
    a.views = call->data[encodes ? RGB_OUTPUT : RGB_INPUT];
    a.input = {call->data[RGB_INPUT], vo_tensor_span(&call->tensors[RGB_INPUT])};
    return state_of<Launch<Arguments>>(kernel)(block_count(a), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_rgb_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {64, 128, 256}}, {"pixels", 3, {4, 8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
