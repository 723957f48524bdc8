// RGB views through shared memory, for any factor, pitch and alignment. A block takes rows of a
// frame that feed the same planes, or a piece of one, and holds them both as pixels and as planes.
// One tile is loaded in packs, a thread converts a pixel at a time, and the other tile is stored in
// packs. DRAM limits it.
#include "kernels/cuda/cuts.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/rgb/cuda/levels.cuh"

namespace vo {
namespace {

enum { THREADS, PIXELS }; // knobs; the pixels are for each thread

struct Arguments {
    void *frames, *views;
    Bounds input;
    rgb_shape shape;
    RowCuts cuts; // of one frame's cells, for one dy
    WideDivisor pieces;
    // The block's threads go across a cell's pixels, then along a row, then down.
    Divisor across, along;
    int down;
    int frame_room, plane_room; // for a row of each tile

    __host__ __device__ int frame_packs() const { return cuts.piece_rows * frame_room; }
};

template <typename View, typename Frame, bool kEncodes>
__global__ void __launch_bounds__(256) tiles(const Arguments a) {
    extern __shared__ uint4 shared[];
    const rgb_shape &shape = a.shape;
    const auto [band, index] = divide(blockIdx.x, a.pieces);
    const int frame = unsigned(band) / unsigned(shape.factor),
              dy = int(band) - frame * shape.factor;
    const RowCuts::Piece piece = a.cuts.piece(index);
    const int planes = 3 * shape.factor;
    const int64_t plane = shape.rows * shape.cells, pitch = shape.factor * shape.row_pitch;
    Frame *frames = static_cast<Frame *>(a.frames) + frame * shape.image_pitch +
                    dy * shape.row_pitch + piece.row * pitch + piece.start * planes;
    View *views = static_cast<View *>(a.views) + band * planes * plane + piece.row * shape.cells +
                  piece.start;
    const Tile<Frame> pixel_tile(shared, a.frame_room, frames, pitch, piece.rows,
                                 piece.length * planes);
    const Tile<View> plane_tile(shared + a.frame_packs(), a.plane_room, views, plane, planes,
                                piece.rows * piece.length);
    const auto [rest, first_dx] = divide(threadIdx.x, a.across);
    const auto [first_row, first_cell] = divide(rest, a.along);
    const Levels levels(shape.encoding);

    await_turn();
    if constexpr (kEncodes)
        pixel_tile.fetch(a.input);
    else
        plane_tile.fetch(a.input);
    await_tile();
    for (int row = first_row < a.down ? first_row : piece.rows; row < piece.rows; row += a.down) {
        for (int dx = first_dx; dx < shape.factor; dx += a.across.value) {
            Frame *pixels = pixel_tile.row(row) + 3 * dx;
            View *const lines[3] = {plane_tile.row(3 * dx) + row * piece.length,
                                    plane_tile.row(3 * dx + 1) + row * piece.length,
                                    plane_tile.row(3 * dx + 2) + row * piece.length};
#pragma unroll 4
            for (int cell = first_cell; cell < piece.length; cell += a.along.value) {
                Frame *pixel = pixels + cell * planes;
                if constexpr (kEncodes) {
                    const Frame bytes[3] = {pixel[0], pixel[1], pixel[2]};
#pragma unroll
                    for (int c = 0; c < 3; c++)
                        lines[c][cell] = View(levels.encode<View>(bytes[c]));
                } else {
                    const float values[3] = {lines[0][cell], lines[1][cell], lines[2][cell]};
#pragma unroll
                    for (int c = 0; c < 3; c++)
                        pixel[c] = levels.decode<Frame>(values[c]);
                }
            }
        }
    }
    if constexpr (kEncodes)
        plane_tile.store();
    else
        pixel_tile.store();
}

// Everything but the pointers.
Arguments lay_out(const vo_kernel *kernel, rgb_shape shape) {
    const int threads = kernel->config.values[THREADS], f = shape.factor;
    if (f == 1 && shape.row_pitch == 3 * shape.cells) {
        shape.cells *= shape.rows;
        shape.rows = 1;
    }
    const int cells = int(vo_max(threads * kernel->config.values[PIXELS] / f, 1));
    Arguments a = {.shape = shape, .cuts = {shape.rows, shape.cells, cells, 1}};
    // However short a row of pixels is, it takes three packs, so a tile must have few.
    a.cuts.piece_rows = int(vo_clamp(shape.rows, 1, vo_min(a.cuts.piece_rows, 32)));
    a.pieces = WideDivisor(vo_max(a.cuts.count(), 1));
    a.across = Divisor(int(vo_min(f, kWarp)));
    const int others = threads / a.across.value;
    a.down = int(
        vo_clamp(others * a.across.value / kWarp, 1, vo_power_of_two(a.cuts.piece_rows + 1) / 2));
    a.along = Divisor(others / a.down);
    a.frame_room = row_room(3 * f * a.cuts.piece_length * visops_dtype_size(shape.frame_dtype));
    // A warp's pixels go to f planes at once, which this spreads over the banks.
    const int room = row_room(cells * visops_dtype_size(shape.view_dtype));
    a.plane_room = int(f > kWarp ? vo_round_up(room, 2)
                                 : vo_round_up(room, kLinePacks) + 1 + vo_max(kLinePacks / f, 1));
    return a;
}

int64_t block_count(const Arguments &a) {
    return a.shape.frames * a.shape.factor * a.cuts.count();
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const rgb_shape shape = vo_rgb_shape(problem, nullptr);
    const bool is_wide = shape.view_dtype == VISOPS_F32 || shape.frame_dtype == VISOPS_F32;
    // Within about one wave, small tiles shorten the way from the first read to the last write.
    const int64_t pixels = shape.frames * shape.rows * shape.cells * shape.factor * shape.factor;
    const auto has_at_most = [&](int kilopixels) {
        return shape.factor <= 4 && pixels <= device->identity.units * kilopixels * 1024;
    };
    // With so many planes, only the smallest tiles fit every GPU.
    if (shape.factor > 2 * kWarp || has_at_most(4))
        proposal->config = {{64, 8}};
    else if (has_at_most(12))
        proposal->config = is_wide ? vo_config{{128, 8}} : vo_config{{64, 16}};
    else
        proposal->config = {{shape.factor > 2 ? 256 : 128, is_wide ? 8 : 16}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    rgb_shape shape = vo_rgb_shape(kernel->problem, nullptr);
    const Arguments dense = lay_out(kernel, shape);
    shape.row_pitch++;
    const Arguments a = lay_out(kernel, shape);
    VO_TRY(accept_blocks(vo_max(block_count(dense), block_count(a))));
    const auto function = with_float_type(shape.view_dtype, [&](auto zero) {
        using View = decltype(zero);
        if (kernel->problem->op == &vo_rgb_encode)
            return tiles<View, uint8_t, true>;
        return shape.frame_dtype == VISOPS_U8 ? tiles<View, uint8_t, false>
                                              : tiles<View, float, false>;
    });
    return state_of<Launch<Arguments>>(kernel).load(
        kernel->device, function, kernel->config.values[THREADS],
        (vo_max(dense.frame_packs(), a.frame_packs()) + 3 * shape.factor * a.plane_room) *
            kPackBytes);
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
    .knobs = {{"threads", 3, {64, 128, 256}}, {"pixels", 2, {8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
