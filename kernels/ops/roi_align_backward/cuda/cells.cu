// RoIAlign's backward with the sums in registers. A block takes 32 channels of a tile of cells, one
// cell to a warp. It finds the boxes over the tile, and copies their weights and the rows of bins
// that it needs to shared memory, a batch at a time, by cp.async into one of two stages while it
// adds the batch in the other.
//
// DRAM limits it under few boxes. Under many, each batch takes as long as its busiest warp.
#include "kernels/ops/roi_align_backward/cuda/box_list.cuh"
#include "kernels/ops/roi_align_backward/cuda/partials.cuh"

namespace vo::roi_backward {
namespace {

enum { DOWN, WARPS, KILOBYTES, SHARES }; // knobs; the third is for each warp, the last is splits
constexpr int kMostThreads = 128, kMostSplits = 16;

constexpr int kBoxesInSearch = kWarp * kWarp, kInFlight = 8;

// For a whole block. Gives each lane a word with a bit for each of 32 boxes that is over the tile,
// and in the block's split.
__device__ __forceinline__ unsigned find_boxes(const GatherArguments &a, const Tile &tile,
                                               int first) {
    __shared__ unsigned words[kWarp];
    const int top = tile.image * a.tables.cells[0] + tile.cells[0].first,
              bottom = top + tile.cells[0].count;
    const int left = tile.cells[1].first, right = left + tile.cells[1].count;
    const int count = min(a.g.shape.rois - first, kBoxesInSearch), lane = threadIdx.x % kWarp;
    const bool is_in_split = (lane & (a.splits - 1)) == blockIdx.y;
    if (first)
        __syncthreads();
#pragma unroll 1
    for (int word = tile.warp * kInFlight; word * kWarp < count;
         word += blockDim.x / kWarp * kInFlight) {
        const Footprint *const from = a.tables.footprints + first + word * kWarp + lane;
        Footprint footprints[kInFlight] = {};
#pragma unroll
        for (int i = 0; i < kInFlight; i++)
            if (is_in_split && (word + i) * kWarp + lane < count)
                footprints[i] = load(from + i * kWarp);
#pragma unroll
        for (int i = 0; i < kInFlight; i++) {
            const auto [y, x] = footprints[i].along;
            const unsigned bits = __ballot_sync(~0U, (y.first < bottom) & (y.end > top) &
                                                         (x.first < right) & (x.end > left));
            if (lane == 0)
                words[word + i] = bits;
        }
    }
    __syncthreads();
    return lane * kWarp < count ? words[lane] : 0;
}

// The position of set bit number `rank` in the warp's words, or -1. `through` counts the bits up to
// and including the lane's.
__device__ int find_bit(unsigned word, int through, int rank) {
    int lane = 0;
    for (int step = kWarp / 2; step; step /= 2)
        lane += __shfl_sync(~0U, through, lane + step - 1) <= rank ? step : 0;
    const int after = __shfl_sync(~0U, through, lane) - rank;
    word = __shfl_sync(~0U, word, lane);
    int bit = 0;
    for (int step = kWarp / 2; step; step /= 2)
        bit += __popc(word >> (bit + step)) >= after ? step : 0;
    return after > 0 ? lane * kWarp + bit : -1;
}

// kPlanar is the layout of grad_output.
template <typename T, bool kPlanar>
__global__ void __launch_bounds__(kMostThreads, sizeof(T) == 8 ? 2 : 4)
    cells(const __grid_constant__ GatherArguments a) {
    extern __shared__ uint4 shared[];
    const Tile tile(a);
    Cell<T> cell;
    int stage = 0;
    const auto buffer = [&](int which) {
        return reinterpret_cast<char *>(shared) + which * a.buffer_bytes;
    };

    await_turn();
    for (int first = 0; first < a.g.shape.rois; first += kBoxesInSearch) {
        const unsigned word = find_boxes(a, tile, first);
        const int through = sum_through_lane(__popc(word)),
                  count = __shfl_sync(~0U, through, kWarp - 1);
        for (int rank = 0; rank < count; rank += kWarp) {
            const int bit = find_bit(word, through, rank + threadIdx.x % kWarp);
            const BoxList<T, kPlanar> list(a, tile, bit < 0 ? -1 : first + bit);
            unsigned batch = 0, done = 0;
            do {
                // The barrier also says that all have finished with the other stage.
                if (batch) {
                    cp_async_wait_group<0>();
                    __syncthreads();
                    stage ^= 1;
                }
                const unsigned next = list.batch_after(done);
                list.start_copies(next, buffer(stage));
                list.add(batch, buffer(stage ^ 1), cell);
                done |= batch = next;
            } while (batch);
        }
    }
    if (a.splits > 1)
        write_partial(a, tile, cell);
    else if (a.g.shape.is_planar)
        write_planes(a, tile, cell, reinterpret_cast<T *>(shared));
    else
        write_pixels(a, tile, cell);
}

struct State {
    Launch<TableArguments> tabulate;
    Launch<GatherArguments> gather, reduce_partials;
    GatherArguments arguments;
};

// All but the call's counts and pointers, and the buffers.
GatherArguments divide_work(const vo_problem *problem, const vo_config &config) {
    const visops_roi_align_desc *desc = roi_desc_of(problem);
    const roi_shape shape = vo_roi_shape(problem);
    const Tables tables(shape);
    const int down = config.values[DOWN], across = config.values[WARPS] / down;
    return {.g = {shape},
            .tables = tables,
            .down = down,
            .across = Divisor(across),
            .tiles_down = ExactDivisor<int>(int(vo_ceil_div(tables.cells[0], down))),
            .tiles_across = ExactDivisor<int>(int(vo_ceil_div(tables.cells[1], across))),
            .groups = ExactDivisor<int>(int(vo_ceil_div(vo_max(desc->c, 1), kWarp))),
            .in_vectors = desc->align >= 16 && desc->w * visops_dtype_size(desc->dtype) % 16 == 0,
            .splits = config.values[SHARES]};
}

// The partials, and then the tables.
int64_t workspace_bytes(const GatherArguments &a, visops_dtype dtype) {
    return partials_bytes(a, dtype) + a.tables.bytes(a.g.shape.rois, dtype);
}

visops_status accept_size(const visops_roi_align_desc *desc) {
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_LAYOUT_NONE));
    if (vo_max(desc->pooled[0], desc->pooled[1]) > kMaxBins)
        return vo_decline("it takes up to %d bins a side", kMaxBins);
    if (desc->c * desc->pooled[0] * desc->pooled[1] > INT32_MAX)
        return vo_decline("a box's gradient is too large for 32-bit offsets");
    return accept_blocks(desc->n * vo_ceil_div(vo_max(desc->c, 1), kWarp) *
                         vo_ceil_div(desc->h, kCell) * vo_ceil_div(desc->w, kCell));
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    constexpr int kWarps = 4, kWarpsInUnit = 20, kCellsUnderBox = 7, kLeastOverlaps = 8;
    const visops_roi_align_desc *desc = roi_desc_of(problem);
    VO_TRY(accept_size(desc));
    const int64_t units = device->identity.units;
    const int64_t cells = desc->n * vo_ceil_div(desc->h, kCell) * vo_ceil_div(desc->w, kCell);
    const int64_t warps = cells * vo_ceil_div(desc->c, kWarp);
    const bool has_many_bins = desc->pooled[0] > kCell;
    const auto config_for = [&](int splits) -> vo_config {
        // A flat tile takes fewer rows of bins, which pays where they are not copied whole, or
        // where latency limits one wave. Blocks that are few have room for larger batches.
        const bool is_flat = has_many_bins || warps * splits <= units * kWarpsInUnit;
        const bool is_roomy = desc->dtype == VISOPS_F64 || warps * splits <= units * 2 * kWarps;
        return {{is_flat ? 1 : 2, kWarps, is_roomy ? 26 : 13, splits}};
    };
    // More splits while the GPU has room for them, and each has enough to do.
    const int64_t overlaps =
        desc->rois * kCellsUnderBox / vo_max(cells, kCellsUnderBox) * (has_many_bins ? 4 : 1);
    const auto has_room_for = [&](int splits) {
        const GatherArguments a = divide_work(problem, config_for(splits));
        return warps * splits <= units * kWarpsInUnit &&
               a.tile_count() * kWarps * splits <= units * ROI_BACKWARD_SPLIT_WARPS &&
               workspace_bytes(a, desc->dtype) <= vo_roi_backward_budget(desc);
    };
    proposal->config = config_for(1);
    for (int splits = 2;
         splits <= kMostSplits && overlaps >= splits * kLeastOverlaps && has_room_for(splits);
         splits *= 2)
        proposal->config = config_for(splits);
    return VISOPS_OK;
}

template <typename T, bool kPlanar>
visops_status load_kernels(const vo_kernel *kernel, State &state) {
    using real = Real<T>;
    GatherArguments &a = state.arguments;
    const roi_shape &shape = a.g.shape;
    const int warps = kernel->config.values[WARPS];
    const int largest_box =
        Staging<T, kPlanar>::for_rows(shape, 0, shape.bins_y).bytes(shape) +
        (Tables::room(a.down, shape.bins_y) + Tables::room(a.across.value, shape.bins_x)) *
            sizeof(Weights<real>);
    const int64_t kilobytes =
        vo_min(kernel->config.values[KILOBYTES] * warps, kernel->device->shared_bytes / 1024 - 1);
    a.buffer_bytes = int(vo_max(kilobytes * 1024 / 2, largest_box));
    VO_TRY(state.tabulate.load(kernel->device, tabulate<real>, kTableThreads, 0));
    VO_TRY(state.reduce_partials.load(kernel->device, reduce_partials<T>, warps * kWarp, 0));
    return state.gather.load(
        kernel->device, cells<T, kPlanar>, warps * kWarp,
        vo_max(2 * a.buffer_bytes, shape.is_planar * kWarp * plane_pitch<T>(warps) * sizeof(T)));
}

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(accept_size(desc));
    State &state = state_of<State>(kernel);
    state.arguments = divide_work(kernel->problem, kernel->config);
    kernel->workspace_bytes = workspace_bytes(state.arguments, desc->dtype);
    if (kernel->workspace_bytes > vo_roi_backward_budget(desc))
        return vo_decline("its workspace would exceed both gradients' size in f32");
    kernel->guarantee.error_bound = vo_roi_backward_error_bound(desc);
    return with_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        return desc->out_layout == VISOPS_NCHW ? load_kernels<T, true>(kernel, state)
                                               : load_kernels<T, false>(kernel, state);
    });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    auto [tabulate, gather, reduce_partials, a] = state_of<State>(kernel);
    const visops_dtype dtype = kernel->problem->desc.common.dtype;
    a.g = vo_roi_gradients(kernel, call);
    const int64_t boxes = a.g.shape.rois;
    a.partials = call->workspace;
    a.tables.place(static_cast<char *>(call->workspace) + partials_bytes(a, dtype), boxes, dtype);
    if (boxes)
        VO_TRY(tabulate(dim3(unsigned(vo_ceil_div(2 * boxes, kTableThreads / kWarp))), call->stream,
                        {a.g.shape, a.tables}));
    const unsigned tiles = unsigned(a.tile_count());
    VO_TRY(gather(dim3(tiles, a.splits), call->stream, a));
    return a.splits > 1 ? reduce_partials(dim3(tiles, kCell), call->stream, a) : VISOPS_OK;
}

} // namespace
} // namespace vo::roi_backward

extern "C" const vo_variant vo_roi_backward_cells_cuda = {
    .name = "cells",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"down", 2, {1, 2}},
              {"warps", 2, {2, 4}},
              {"kilobytes", 2, {13, 26}},
              {"shares", 5, {1, 2, 4, 8, vo::roi_backward::kMostSplits}}},
    .propose = vo::roi_backward::propose,
    .prepare = vo::roi_backward::prepare,
    .run = vo::roi_backward::run,
};
