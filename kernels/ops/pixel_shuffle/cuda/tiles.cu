// A block takes a stretch of the woven operand, which moves between global and shared memory in
// aligned packs. Its threads move the strands to or from that tile in units, the most elements to
// which every strand is aligned. DRAM limits wide units, and index arithmetic narrow ones.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/pixel_shuffle/pixel_shuffle.h"

#include <algorithm>

namespace vo {
namespace {

constexpr int kThreads = 256, kBatch = 4, kTileBytes = 16 * VO_KIB;
constexpr int kWidths = 4; // units of 1, 2, 4 and 8 elements

// A tile has all of the axes before `axis`, up to `step` along it, and one index of those after it.
struct Cut {
    int axis, step;
    bool has_rows; // as gaps lie between woven rows, of which it has whole ones
};

struct TileAxis {
    Divisor extent;  // in units
    int row, column; // the strides within the tile
    int64_t strands;
};

struct GridAxis {
    ExactDivisor<int> extent;
    int64_t woven, strands;
};

struct Arguments {
    void *woven, *strands;
    Bounds input;
    TileAxis inner[WEAVE_RANK]; // in the order in which threads follow each other
    GridAxis outer[WEAVE_RANK]; // from the cut on
    int outer_rank, units;
    int64_t cut_extent, pitch;
    int step;
    int rows_in_step, length_in_step; // a step along the cut adds to one of these
    int row_length, room;
    int spacing; // of a unit's elements in the tile
};

// Which width fits is known only in a call.
struct State {
    Launch<Arguments> launches[kWidths];
};

struct Place {
    int tile;
    int64_t strands;
};

__device__ __forceinline__ Place place_of(int unit, const Arguments &a, int tile_pitch) {
    Place place = {};
#pragma unroll
    for (int i = 0; i < WEAVE_RANK; i++) {
        const TileAxis &axis = a.inner[i];
        const auto [rest, at] =
            i + 1 < WEAVE_RANK ? divide(unit, axis.extent) : Division<int>{0, unit};
        place.tile += at * (axis.row * tile_pitch + axis.column);
        place.strands += at * axis.strands;
        unit = rest;
    }
    return place;
}

template <typename T, int N, bool kWeaves>
__global__ void __launch_bounds__(kThreads) tiles(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 shared[];
    T *woven = static_cast<T *>(a.woven), *strands = static_cast<T *>(a.strands);
    const int64_t start = int64_t(divide(int(blockIdx.x), a.outer[0].extent).remainder) * a.step;
#pragma unroll 1
    for (int i = 0, block = blockIdx.x; i < a.outer_rank; i++) {
        const auto [rest, at] = divide(block, a.outer[i].extent);
        woven += at * a.outer[i].woven, strands += at * a.outer[i].strands;
        block = rest;
    }
    const int steps = int(vo_min(a.step, a.cut_extent - start));
    const int rows = max(steps * a.rows_in_step, 1),
              length = a.row_length + steps * a.length_in_step;
    const Tile<T> tile(shared, a.room, woven, a.pitch, rows, length);
    const int tile_pitch = int(tile.row(1) - tile.row(0)), end = (rows - 1) * tile_pitch + length;

    await_turn();
    if constexpr (!kWeaves) {
        tile.fetch(a.input);
        await_tile();
    }
    for (int first = threadIdx.x; first < a.units; first += kBatch * kThreads) {
        Pack<T, N> units[kBatch];
        int places[kBatch];
#pragma unroll
        for (int b = 0; b < kBatch; b++) {
            const Place place = place_of(first + b * kThreads, a, tile_pitch);
            places[b] = first + b * kThreads < a.units ? place.tile : end;
            if (places[b] >= end)
                continue;
            auto *unit = reinterpret_cast<Pack<T, N> *>(strands + place.strands);
            if constexpr (kWeaves) {
                units[b] = load(unit);
            } else {
#pragma unroll
                for (int i = 0; i < N; i++)
                    units[b][i] = tile.row(0)[places[b] + i * a.spacing];
                store(unit, units[b]);
            }
        }
#pragma unroll
        for (int b = 0; b < kBatch; b++)
#pragma unroll
            for (int i = 0; i < N; i++)
                if (kWeaves && places[b] < end)
                    tile.row(0)[places[b] + i * a.spacing] = units[b][i];
    }
    if constexpr (kWeaves)
        tile.store();
}

int element_bytes(const vo_kernel *kernel) {
    return int(visops_dtype_size(kernel->problem->desc.common.dtype));
}

int64_t row_length(const weave &w) {
    return w.axes[w.along].extent * w.axes[w.along].woven;
}

Cut cut(const vo_kernel *kernel, const weave &w) {
    const int size = element_bytes(kernel);
    int64_t most = kTileBytes / size;
    const bool has_rows = vo_is_pitched(kernel->problem) && row_length(w) <= most;
    if (has_rows)
        most = row_room(kTileBytes) / row_room(row_length(w) * size) * row_length(w);
    int axis = 0;
    while (axis + 1 < WEAVE_RANK && w.axes[axis].extent <= most)
        most /= w.axes[axis++].extent;
    // Steps are about equal, and along the strands whole packs.
    const int64_t grain = axis == w.along && most >= kPackBytes / size ? kPackBytes / size : 1;
    const int64_t extent = w.axes[axis].extent, steps = vo_ceil_div(extent, most / grain * grain);
    return {axis, int(vo_round_up(vo_ceil_div(extent, steps), grain)), has_rows};
}

int64_t count_blocks(const weave &w, Cut cut) {
    int64_t blocks = vo_ceil_div(w.axes[cut.axis].extent, cut.step);
    for (int i = cut.axis + 1; i < WEAVE_RANK; i++)
        blocks *= w.axes[i].extent;
    return blocks;
}

int tile_extent(const weave &w, Cut cut, int axis) {
    return axis < cut.axis ? int(w.axes[axis].extent) : axis == cut.axis ? cut.step : 1;
}

// The log2 of a unit's elements.
int aligned_width(const weave &w, Cut cut, const void *strands, int size) {
    uint64_t limits = reinterpret_cast<uintptr_t>(strands) / size | kPackBytes / size |
                      tile_extent(w, cut, w.along);
    for (int i = 0; i < WEAVE_RANK; i++)
        limits |= i == w.along ? w.axes[i].extent : w.axes[i].extent > 1 ? w.axes[i].strands : 0;
    return __builtin_ctzll(limits);
}

void lay_out_tile(const weave &w, Cut cut, int unit, int size, Arguments &a) {
    a.units = 1;
    for (int i = 0, rows = 1; i < WEAVE_RANK; i++) {
        const int extent = tile_extent(w, cut, i), each = i == w.along ? unit : 1;
        const bool is_down = cut.has_rows && i > w.along;
        const int column = is_down || i > cut.axis ? 0 : int(w.axes[i].woven);
        a.inner[i] = {Divisor(extent / each), is_down ? rows : 0, column * each,
                      w.axes[i].strands * each};
        if (i == cut.axis)
            a.rows_in_step = a.inner[i].row, a.length_in_step = column;
        rows *= is_down ? extent : 1;
        a.units *= extent / each;
    }
    // Neighbouring threads on different strands keep clear of each other's banks, but leave a warp
    // whole sectors only if their units are wide.
    if (unit * size < vo_max(a.spacing, 8))
        std::sort(a.inner, a.inner + WEAVE_RANK,
                  [](const TileAxis &x, const TileAxis &y) { return x.strands < y.strands; });
}

void lay_out_grid(const weave &w, Cut cut, Arguments &a) {
    for (int i = cut.axis; i < WEAVE_RANK; i++) {
        const weave_axis &axis = w.axes[i];
        const int64_t step = i == cut.axis ? cut.step : 1;
        a.outer[a.outer_rank++] = {ExactDivisor<int>(int(vo_ceil_div(axis.extent, step))),
                                   axis.woven * step, axis.strands * step};
    }
    a.cut_extent = w.axes[cut.axis].extent;
    a.step = cut.step;
}

template <typename T, int kWidth = 0>
visops_status load_widths(vo_kernel *kernel, bool weaves) {
    constexpr int N = 1 << kWidth;
    VO_TRY(state_of<State>(kernel).launches[kWidth].load(
        kernel->device, weaves ? tiles<T, N, true> : tiles<T, N, false>, kThreads,
        row_room(kTileBytes) * kPackBytes));
    if constexpr (N < kVector<T>)
        return load_widths<T, kWidth + 1>(kernel, weaves);
    else
        return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const weave w = vo_weave(&kernel->problem->desc, nullptr);
    if (vo_pixel_shuffle_bytes(kernel->problem))
        VO_TRY(accept_blocks(count_blocks(w, cut(kernel, w))));
    kernel->guarantee.error_bound = 0;
    return (element_bytes(kernel) == 2 ? load_widths<uint16_t>
                                       : load_widths<uint32_t>)(kernel, w.woven == SHUFFLE_OUTPUT);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const weave w = vo_weave(call->desc, call);
    const Cut tiling = cut(kernel, w);
    const int size = element_bytes(kernel);
    const int width = aligned_width(w, tiling, call->data[w.strands], size);
    Arguments a = {
        call->data[w.woven], call->data[w.strands],
        Bounds(call->data[SHUFFLE_INPUT], vo_tensor_span(&call->tensors[SHUFFLE_INPUT]))};
    a.spacing = int(w.axes[w.along].woven);
    a.pitch = w.axes[w.along + 1].woven;
    a.row_length = tiling.has_rows ? int(row_length(w)) : 0;
    a.room = row_room(a.row_length * size);
    lay_out_tile(w, tiling, 1 << width, size, a);
    lay_out_grid(w, tiling, a);
    return state_of<State>(kernel).launches[width](unsigned(count_blocks(w, tiling)), call->stream,
                                                   a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_pixel_shuffle_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
