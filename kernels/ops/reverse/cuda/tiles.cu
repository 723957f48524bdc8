// Reverse of any shape, through shared memory. A short innermost axis, such as a pixel's channels,
// is a cell, and the next axis a line of cells. A block takes all of the inner axes and a stretch
// of the next, which is contiguous in both tensors. It loads that in packs, has a team of threads
// move each line cell by cell, and stores it in packs. DRAM limits it.
#include "kernels/cuda/cuts.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/reverse/cuda/mirror.cuh"

namespace vo {
namespace {

enum { THREADS, PACKS };        // knobs; the packs are for each thread
constexpr int kLongestCell = 8; // in units

struct Arguments {
    Bounds input;
    void *output;
    RowCuts cuts;             // of the axis that blocks share, in slabs of all the axes inside it
    Mirror<WideDivisor> rows; // the axes outside it
    Mirror<Divisor> lines;    // a tile's axes outside a line
    int cell_units, slab_cells;
    int line_cells, slab_lines; // both 0 if the line is the axis that blocks share
    bool flips_cell, flips_line, flips_slabs;
};

// kUnits is the length of a cell, or 0 for any.
template <typename Unit, int kUnits>
__global__ void __launch_bounds__(256) tiles(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 shared[];
    const RowCuts::Piece piece = a.cuts.piece(blockIdx.x);
    const int units = kUnits ? kUnits : a.cell_units, slab_units = a.slab_cells * units,
              length = piece.length * slab_units;
    const int64_t source =
        a.rows.source(piece.row) * a.cuts.length +
        (a.flips_slabs ? a.cuts.length - piece.start - piece.length : piece.start);
    const Tile<Unit> from(
        shared, reinterpret_cast<const Unit *>(a.input.begin) + source * slab_units, length);
    const Tile<Unit> to(shared + row_room(length * sizeof(Unit)),
                        static_cast<Unit *>(a.output) +
                            (piece.row * a.cuts.length + piece.start) * slab_units,
                        length);
    const int cells = a.line_cells ? a.line_cells : piece.length,
              lines = max(a.slab_lines * piece.length, 1);
    const int unit_step = a.flips_cell ? -1 : 1, cell_step = a.flips_line ? -units : units;
    const int first = (a.flips_cell ? units - 1 : 0) + (a.flips_line ? (cells - 1) * units : 0);
    const Teams teams(lines, cells < 2 * kWarp ? 1 : kWarp);

    await_turn();
    from.fetch(a.input);
    await_tile();
    for (int line = teams.own; line < lines; line += teams.count) {
        const Unit *__restrict__ read =
            from.row(0) + (lines > 1 ? a.lines.source(line, piece.length) : 0) * cells * units +
            first;
        Unit *__restrict__ written = to.row(0) + line * cells * units;
#pragma unroll 4
        for (int cell = teams.lane; cell < cells; cell += teams.lanes)
            for (int i = 0; i < units; i++)
                written[cell * units + i] = read[cell * cell_step + i * unit_step];
    }
    to.store();
}

int capacity(const vo_kernel *kernel) {
    return kernel->config.values[THREADS] * kernel->config.values[PACKS] * kPackBytes;
}

// A lone axis is a line, since its length changes with the live count.
int cell_units(const reverse_shape &shape) {
    return shape.rank > 1 && shape.extents[0] <= kLongestCell ? int(shape.extents[0]) : 1;
}

// Everything but the pointers.
Arguments lay_out(const vo_kernel *kernel, const reverse_shape &shape, int units) {
    const int line = units > 1;
    int64_t slab_bytes = units * shape.unit;
    int axis = line;
    for (; axis < shape.rank - 1 && slab_bytes * shape.extents[axis] <= capacity(kernel); axis++)
        slab_bytes *= shape.extents[axis];
    const int64_t slabs = axis < shape.rank ? shape.extents[axis] : 1;
    const int slab_cells = int(slab_bytes / shape.unit / units),
              line_cells = axis > line ? int(shape.extents[line]) : 0;
    return {.cuts = {shape.bytes / slab_bytes / slabs, slabs,
                     int(vo_min(capacity(kernel) / slab_bytes, slabs)), 1},
            .rows = {shape, axis + 1, shape.rank - 1},
            .lines = {shape, line + 1, axis},
            .cell_units = units,
            .slab_cells = slab_cells,
            .line_cells = line_cells,
            .slab_lines = line_cells ? slab_cells / line_cells : 0,
            .flips_cell = shape.flips_innermost,
            .flips_line = reverse_flips(&shape, line),
            .flips_slabs = reverse_flips(&shape, axis)};
}

struct State {
    Launch<Arguments> launch;
    int cell_units;
};

template <typename Unit>
auto choose(int units) {
    return units == 1 ? tiles<Unit, 1> : units == 3 ? tiles<Unit, 3> : tiles<Unit, 0>;
}

// Within about one wave, small tiles shorten the way from the first read to the last write.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const bool is_small =
        vo_reverse_shape(&problem->desc).bytes <= device->identity.units * 96 * VO_KIB;
    proposal->config = is_small ? vo_config{{64, 2}} : vo_config{{128, 4}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const reverse_shape shape = vo_reverse_shape(&kernel->problem->desc);
    State &state = state_of<State>(kernel);
    const int units = state.cell_units = cell_units(shape);
    VO_TRY(accept_blocks(shape.bytes ? lay_out(kernel, shape, units).cuts.count() : 0));
    const auto function = shape.unit == 1   ? choose<uint8_t>(units)
                          : shape.unit == 2 ? choose<uint16_t>(units)
                          : shape.unit == 4 ? choose<uint32_t>(units)
                                            : choose<uint2>(units);
    return state.launch.load(kernel->device, function, kernel->config.values[THREADS],
                             2 * row_room(capacity(kernel)) * kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const reverse_shape shape = vo_reverse_shape(call->desc);
    Arguments a = lay_out(kernel, shape, state.cell_units);
    a.input = {call->data[REVERSE_INPUT], shape.bytes};
    a.output = call->data[REVERSE_OUTPUT];
    return state.launch(a.cuts.count(), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_reverse_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {64, 128, 256}}, {"packs", 3, {2, 4, 8}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
