// Reverse where the innermost axis, a cell, is short: pixels of a few bytes, or their channels. A
// block takes all of the innermost axes and a stretch of the next, which is contiguous in both
// tensors. It loads that in packs, moves it cell by cell in shared memory, and stores it in packs.
#include "kernels/common/cuts.cuh"
#include "kernels/common/tile.cuh"
#include "kernels/reverse/cuda_mirror.cuh"

namespace vo {
namespace {

enum { THREADS, PACKS };         // knobs; the packs are for each thread
constexpr int kLongestCell = 64; // bytes

struct Arguments {
    Bounds input;
    void *output;
    RowCuts cuts;             // of the axis that blocks share, in slabs of all the axes inside it
    Mirror<WideDivisor> rows; // the axes outside it
    Mirror<Divisor> cells;    // the axes of a tile, without the innermost
    int cell_units, slab_cells;
    bool flips_cell, flips_slabs;
};

// kUnits is the length of a cell, or 0 for any.
template <typename Unit, int kUnits>
__global__ void __launch_bounds__(256) tiles(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 shared[];
    const RowCuts::Piece piece = a.cuts.piece(blockIdx.x);
    const int units = kUnits ? kUnits : a.cell_units, cells = piece.length * a.slab_cells;
    const int bytes = cells * units * int(sizeof(Unit));
    const Tile from = {shared, 0, 1, bytes}, to = {shared + packs_for(bytes), 0, 1, bytes};
    const int64_t slab_units = a.slab_cells * units;
    const int64_t source =
        a.rows.source(piece.row) * a.cuts.length +
        (a.flips_slabs ? a.cuts.length - piece.start - piece.length : piece.start);
    const int first = a.flips_cell ? units - 1 : 0, step = a.flips_cell ? -1 : 1;

    await_turn();
    load_tile(from, reinterpret_cast<const Unit *>(a.input.begin) + source * slab_units, 0,
              a.input);
    for (int cell = threadIdx.x; cell < cells; cell += blockDim.x) {
        const Unit *__restrict__ read =
            from.row<Unit>(0) + a.cells.source(cell, piece.length) * units + first;
        Unit *__restrict__ written = to.row<Unit>(0) + cell * units;
        for (int i = 0; i < units; i++)
            written[i] = read[i * step];
    }
    store_tile(
        to, static_cast<Unit *>(a.output) + (piece.row * a.cuts.length + piece.start) * slab_units,
        0);
}

int capacity(const vo_kernel *kernel) {
    return kernel->config.values[THREADS] * kernel->config.values[PACKS] * kPackBytes;
}

// Everything but the pointers.
Arguments lay_out(const vo_kernel *kernel, const reverse_shape &shape) {
    const int64_t cell_bytes = shape.extents[0] * shape.unit;
    int64_t slab_bytes = cell_bytes;
    int axis = 1;
    for (; axis < shape.rank - 1 && slab_bytes * shape.extents[axis] <= capacity(kernel); axis++)
        slab_bytes *= shape.extents[axis];
    const int64_t slabs = axis < shape.rank ? shape.extents[axis] : 1;
    // The outermost axis of a tile has another extent in each, so a block takes one row at most.
    const int most = int(vo_min(capacity(kernel) / slab_bytes, slabs));
    return {.cuts = {shape.bytes / slab_bytes / slabs, slabs, most, 1},
            .rows = {shape, axis + 1, shape.rank - 1},
            .cells = {shape, 1, axis},
            .cell_units = int(shape.extents[0]),
            .slab_cells = int(slab_bytes / cell_bytes),
            .flips_cell = shape.flips_innermost,
            .flips_slabs = reverse_flips(&shape, axis)};
}

template <typename Unit>
auto choose(const reverse_shape &shape) {
    return shape.rank > 1 && shape.extents[0] == 3 ? tiles<Unit, 3> : tiles<Unit, 0>;
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{128, 4}}, 1.2};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const reverse_shape shape = vo_reverse_shape(&kernel->problem->desc);
    if (shape.extents[0] * shape.unit > kLongestCell)
        return vo_decline("it needs the innermost axes that move alike to hold at most %d bytes",
                          kLongestCell);
    VO_TRY(accept_blocks(shape.bytes ? lay_out(kernel, shape).cuts.count() : 0));
    const auto function = shape.unit == 1   ? choose<uint8_t>(shape)
                          : shape.unit == 2 ? choose<uint16_t>(shape)
                          : shape.unit == 4 ? choose<uint32_t>(shape)
                                            : choose<uint2>(shape);
    return state_of<Launch<Arguments>>(kernel).load(
        kernel->device, function, kernel->config.values[THREADS], 2 * capacity(kernel));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const reverse_shape shape = vo_reverse_shape(call->desc);
    Arguments a = lay_out(kernel, shape);
    a.input = {call->data[REVERSE_INPUT], shape.bytes};
    a.output = call->data[REVERSE_OUTPUT];
    return state_of<Launch<Arguments>>(kernel)(a.cuts.count(), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_reverse_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 2, {128, 256}}, {"packs", 3, {2, 3, 4}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
