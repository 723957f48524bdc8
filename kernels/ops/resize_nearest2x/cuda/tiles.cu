// Nearest-neighbour upscaling of rows and pixels that are not whole packs. A block takes some whole
// rows, or a piece of one, writes each element four times into shared memory, and stores that in
// aligned packs. The narrow loads are a fifth of the traffic, so DRAM limits it.
#include "kernels/cuda/cuts.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

namespace vo {
namespace {

enum { KIB }; // knobs: of output for each block
constexpr int kThreads = 256, kBatch = 4;

struct Arguments {
    const void *input;
    void *output;
    RowCuts cuts;
    Divisor length, depth; // of a tile's row and of a pixel
};

template <typename T>
__global__ void __launch_bounds__(kThreads) tiles(const Arguments a) {
    extern __shared__ uint4 shared[];
    const RowCuts::Piece piece = a.cuts.piece(blockIdx.x);
    const int64_t row_length = a.cuts.length;
    const T *input = static_cast<const T *>(a.input) + piece.row * row_length + piece.start;
    const int count = piece.rows * piece.length;
    // Whole rows make one stretch of the output, and a piece of a row makes two.
    const bool is_whole = piece.length == row_length;
    const Tile<T> tile(shared, row_room(2 * count * sizeof(T)),
                       static_cast<T *>(a.output) + 4 * piece.row * row_length + 2 * piece.start,
                       2 * row_length, is_whole ? 1 : 2, (is_whole ? 4 : 2) * count);
    const int below = is_whole ? 2 * piece.length : int(tile.row(1) - tile.row(0));
    await_turn();
    for (int first = threadIdx.x; first < count; first += kBatch * kThreads) {
        T values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; i++)
            values[i] = input[min(first + i * kThreads, count - 1)];
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const int index = first + i * kThreads;
            const int row_start = index - divide(index, a.length).remainder;
            const int pixel_start = index - divide(index, a.depth).remainder;
            T *upper = tile.row(0) + 2 * row_start + pixel_start + index, *lower = upper + below;
            if (index < count)
                upper[0] = upper[a.depth.value] = lower[0] = lower[a.depth.value] = values[i];
        }
    }
    tile.store();
}

// In elements of the input.
int capacity(const vo_kernel *kernel) {
    return kernel->config.values[KIB] * VO_KIB / 4 /
           visops_dtype_size(kernel->problem->desc.common.dtype);
}

RowCuts cut(const vo_kernel *kernel, const nearest_shape &shape) {
    return {shape.rows, shape.width * shape.depth, capacity(kernel), int(shape.depth)};
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->config = {{8}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const nearest_shape shape = vo_nearest_shape(&kernel->problem->desc);
    if (shape.depth > capacity(kernel))
        return vo_decline("its tile holds pixels of up to %d elements", capacity(kernel));
    VO_TRY(accept_blocks(cut(kernel, shape).count()));
    return state_of<Launch<Arguments>>(kernel).load(
        kernel->device,
        kernel->problem->desc.common.dtype == VISOPS_F32 ? tiles<uint32_t> : tiles<uint16_t>,
        kThreads, 2 * row_room(kernel->config.values[KIB] * VO_KIB / 2) * kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const RowCuts cuts = cut(kernel, shape);
    return state_of<Launch<Arguments>>(kernel)(
        cuts.count(), call->stream,
        {call->data[NEAREST_INPUT], call->data[NEAREST_OUTPUT], cuts, Divisor(cuts.piece_length),
         Divisor(int(shape.depth))});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resize_nearest2x_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"kib", 2, {8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
