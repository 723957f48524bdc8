// RoIAlign for a planar map that boxes cover many times over. A block holds one tile of a few
// planes in shared memory, interleaved so that a load gives 16 bytes of channels, and its warps
// take the boxes that reach the tile, with no barrier between them. The input crosses L2 little
// more than once, so DRAM limits it.
//
// A first kernel writes each box's table to the workspace. A bin belongs to the tile that holds its
// first pixel. A halo covers the rest of a usual bin; larger ones are read from global memory.
#include "kernels/roi_align/cuda_columns.cuh"

namespace vo {
namespace {

enum { PACKS, BLOCKS, FLAGS }; // knobs
constexpr int kMaxThreads = 768, kTableThreads = 128, kQueueLength = 1024;
constexpr int kMaxTiles = 256;   // along an axis
constexpr int kUsualBox = 42;    // pixels a side, as feature pyramids keep their boxes
constexpr int kLeastStagers = 8; // warps that keep up with DRAM

// How an axis of the map is cut.
struct Cut {
    Divisor core; // pixels whose bins a tile owns
    int held;     // those and the halo
    int count;
};

// The tiles that own a box's bins.
struct alignas(8) Reach {
    int image;
    struct {
        uint8_t first, last;
    } y, x;
};

struct Arguments {
    Pooling pooling;
    Reach *reaches;
    char *tables;
    int table_bytes;
    Cut y, x;
    Divisor held_x, packs, tiles_x, parts;
    int pack_pitch; // in 16 bytes
    Staging staging;
    int flags;
};

template <typename real>
__device__ ColumnTable<real> table_of(const Arguments &a, int box) {
    return {a.pooling.shape, a.tables + int64_t(box) * a.table_bytes};
}

template <typename real>
__global__ void __launch_bounds__(kTableThreads) tabulate_boxes(const Arguments a) {
    allow_next_kernel();
    const int warp = blockIdx.x * (kTableThreads / kWarp) + threadIdx.x / kWarp, index = warp / 2;
    if (index >= a.pooling.shape.rois)
        return;
    const roi_box<real> box = a.pooling.box<real>(index);
    const bool is_down = warp % 2;
    table_of<real>(a, index).fill(box, is_down);

    const roi_axis<real> axis = is_down ? box.y : box.x;
    const int lane = threadIdx.x % kWarp;
    const int tile = divide(bound_bin(axis, lane ? axis.bins - 1 : 0).low,
                            is_down ? a.y.core : a.x.core).quotient;
    const int other = __shfl_xor_sync(~0U, tile, 1);
    if (lane == 0) {
        Reach &reach = a.reaches[index];
        (is_down ? reach.y : reach.x) = {uint8_t(min(tile, other)), uint8_t(max(tile, other))};
        if (is_down)
            reach.image = box.image;
    }
}

// What a block works on.
template <typename T>
struct Tile {
    static constexpr int N = kVector<T>;

    int top, left, rows, columns; // that it holds
    int first_channel, packs;
    const T *planes; // the image's, from first_channel on
    uint4 *vectors;

    // Channels past the last one repeat it, and are never written.
    __device__ uint4 gather(const roi_shape &shape, int pack, int pixel) const {
        const int plane = int(shape.input_channel), last = shape.c - 1 - first_channel;
        Pack<T, N> values;
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = __ldg(planes + (min(pack * N + i, last) * plane + pixel));
        return bit_cast<uint4>(values);
    }

    __device__ void load(const Arguments &a) const {
        constexpr int kBatch = sizeof(T) == 2 ? 2 : 4;
        const roi_shape &shape = a.pooling.shape;
        for (int place = threadIdx.x; place < rows * a.x.held; place += blockDim.x) {
            const auto [y, x] = divide(place, a.held_x);
            if (x >= columns)
                continue;
            for (int first = 0; first < packs; first += kBatch) {
                uint4 batch[kBatch];
#pragma unroll
                for (int i = 0; i < kBatch; i++)
                    if (first + i < packs)
                        batch[i] = gather(shape, first + i, (top + y) * shape.w + left + x);
#pragma unroll
                for (int i = 0; i < kBatch; i++)
                    if (first + i < packs)
                        vectors[(first + i) * a.pack_pitch + place] = batch[i];
            }
        }
    }
};

// The bins of an axis that a tile owns. Each lane looks at one.
struct Owned {
    int first, count;
    bool are_held;

    __device__ Owned(const Bin *bins, int bin_count, int start, const Cut &cut) {
        const int lane = threadIdx.x % kWarp;
        const Bin bin = bins[min(lane, bin_count - 1)];
        const bool is_owned = lane < bin_count && unsigned(bin.low - start) < unsigned(cut.core.value);
        const unsigned lanes = __ballot_sync(~0U, is_owned);
        first = __ffs(lanes) - 1, count = __popc(lanes);
        are_held = !__any_sync(~0U, is_owned && bin.high >= start + cut.held);
    }
};

// For a whole warp.
template <typename T>
__device__ void pool_box(const Arguments &a, const Tile<T> &tile, int index, uint4 *stage) {
    using real = Real<T>;
    constexpr int N = kVector<T>;
    const roi_shape &shape = a.pooling.shape;
    const int lane = threadIdx.x % kWarp;
    const ColumnTable<real> table = table_of<real>(a, index);
    const Owned down(table.bins_down, shape.bins_y, tile.top, a.y);
    const Owned across(table.bins_across, shape.bins_x, tile.left, a.x);
    if (!down.count || !across.count)
        return;
    const Bin top = table.bins_down[down.first], bottom = table.bins_down[down.first + down.count - 1];
    if (a.flags & 1)
    prefetch_to_l1(table.down + min(top.first + lane, bottom.first + bottom.count - 1));

    for (int item = lane; item < across.count * a.packs.value; item += kWarp) {
        const Division place = divide(item, a.packs);
        const int pack = place.remainder, x = across.first + place.quotient;
        if (pack >= tile.packs)
            continue;
        const Column<real> column(table, table.bins_across[x], top, bottom);
        const int bin = down.first * shape.bins_x + x;
        auto write = a.staging.pitch ? a.staging.writer<T, N>(stage, pack, bin)
                                     : ChannelWriter<T, N>::to_output(
                                           a.pooling, index, tile.first_channel + pack * N, bin);
        const int row_stride = shape.bins_x * int(shape.output_bin);
        const auto emit = [&](const Pack<real, N> &sums) { write(sums), write.at += row_stride; };
        const uint4 *const origin =
            tile.vectors + (pack * a.pack_pitch - tile.top * a.x.held - tile.left);
        if (down.are_held && across.are_held)
            pool_column<T, N>(
                column, [&](int row, int pixel) { return (origin + pixel)[row * a.x.held]; }, emit);
        else
            pool_column_holding<4, T, N>(
                column,
                [&](int row, int pixel) { return tile.gather(shape, pack, row * shape.w + pixel); },
                emit);
    }
    if (a.staging.pitch) {
        __syncwarp();
        a.staging.flush(stage, a.pooling.output_at<T>(index, tile.first_channel, 0), tile.packs,
                        lane, kWarp);
        __syncwarp();
    }
}

// The grid is (tiles and parts of the list of boxes, runs of channels, images).
template <typename T>
__global__ void __launch_bounds__(kMaxThreads) tiles(const Arguments a) {
    extern __shared__ uint4 shared[];
    __shared__ int queue[kQueueLength], queued, taken;
    const roi_shape &shape = a.pooling.shape;
    const auto [number, part] = divide(blockIdx.x, a.parts);
    const auto [tile_y, tile_x] = divide(number, a.tiles_x);
    const int top = tile_y * a.y.core.value, left = tile_x * a.x.core.value, image = blockIdx.z;
    const int first_channel = blockIdx.y * a.packs.value * kVector<T>;
    const Tile<T> tile = {
        top,
        left,
        min(a.y.held, shape.h - top),
        min(a.x.held, shape.w - left),
        first_channel,
        min(a.packs.value, (shape.c - first_channel + kVector<T> - 1) / kVector<T>),
        static_cast<const T *>(a.pooling.input) + image * shape.input_image +
            first_channel * shape.input_channel,
        shared};
    uint4 *const stage =
        shared + a.packs.value * (a.pack_pitch + threadIdx.x / kWarp * a.staging.pitch);

    bool is_loaded = !shape.n;
    if ((a.flags & 2) && !is_loaded)
        tile.load(a), is_loaded = true;
    wait_for_previous_kernel();
    // All boxes are sifted at once, unless that overflows the queue.
    for (int start = part, span = shape.rois; start < shape.rois;) {
        if (threadIdx.x == 0)
            queued = taken = 0;
        __syncthreads();
        const int end = min(start + span, shape.rois);
#pragma unroll 2
        for (int box = start + threadIdx.x * a.parts.value; box < end;
             box += blockDim.x * a.parts.value) {
            const Reach reach = load(a.reaches + box);
            if (reach.image == image && reach.y.first <= tile_y && tile_y <= reach.y.last &&
                reach.x.first <= tile_x && tile_x <= reach.x.last)
                if (const int place = atomicAdd(&queued, 1); place < kQueueLength)
                    queue[place] = box;
        }
        __syncthreads();
        const int count = queued;
        if (count > kQueueLength) {
            span = kQueueLength * a.parts.value;
        } else if (start += span; count) {
            if (!is_loaded)
                tile.load(a), __syncthreads();
            is_loaded = true;
            for (int turn; (turn = take_turn(&taken)) < count;)
                pool_box(a, tile, queue[turn], stage);
        }
        if (start < shape.rois)
            __syncthreads();
    }
}

struct State {
    Launch<Arguments> tabulate, pool;
    Arguments arguments;
};

Cut cut_into(int64_t count, int size, int halo) {
    const int core = int(vo_ceil_div(size, count));
    return {Divisor(core), int(vo_min(core + halo, size)), int(vo_ceil_div(size, core))};
}

int halo_for(int sampling, int bins) {
    const int bin = int(vo_ceil_div(kUsualBox, bins));
    return sampling ? bin - bin / sampling + 1 : bin;
}

// Halos are read twice, and boxes on a border set up twice. A cut across rows costs less, as rows
// come in whole sectors and a warp walks down them.
visops_status cut_map(const roi_shape &shape, int64_t room, Arguments *a) {
    const int halo_y = halo_for(shape.sampling, shape.bins_y);
    const int halo_x = halo_for(shape.sampling, shape.bins_x);
    int64_t least = INT64_MAX;
    for (int count_x = 1; count_x <= vo_min(shape.w, kMaxTiles); count_x++) {
        const Cut x = cut_into(count_x, shape.w, halo_x);
        const int64_t rows = room / x.held;
        if (rows < shape.h && rows <= halo_y)
            continue;
        const Cut y = cut_into(rows < shape.h ? vo_ceil_div(shape.h, rows - halo_y) : 1, shape.h, halo_y);
        const int64_t cost = int64_t(shape.h + (y.count - 1) * (halo_y + 2)) *
                             (shape.w + (x.count - 1) * (halo_x + 10));
        if (y.count <= kMaxTiles && cost < least)
            least = cost, a->y = y, a->x = x;
    }
    return least < INT64_MAX ? VISOPS_OK : vo_decline("the map needs too many tiles");
}

// Where blocks are few, several share a tile's boxes, so that the last wave is nearly full.
int parts_for(int64_t blocks, int64_t slots, double boxes_for_a_load) {
    int best = 1;
    const auto time = [&](int parts) {
        return double(vo_ceil_div(blocks * parts, slots)) * (1 + boxes_for_a_load / parts);
    };
    for (int parts = 2; parts <= 64; parts++)
        best = time(parts) < 0.95 * time(best) ? parts : best;
    return best;
}

template <typename T>
visops_status prepare_for(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const roi_shape shape = vo_roi_shape(desc);
    State &state = state_of<State>(kernel);
    Arguments &a = state.arguments;
    const int64_t table_bytes = ColumnTable<Real<T>>::bytes(shape);
    kernel->workspace_bytes = vo_round_up(desc->rois * sizeof(Reach), 16) + desc->rois * table_bytes;
    if (kernel->workspace_bytes > vo_roi_workspace_budget(desc))
        return vo_decline("its tables would exceed the input's size by over 32 MiB");

    const int packs = kernel->config.values[PACKS], blocks = kernel->config.values[BLOCKS];
    a.flags = kernel->config.values[FLAGS];
    // In 16 bytes for each pack. CUDA keeps 1 KiB for each block.
    const int64_t room = ((kernel->device->shared_bytes + VO_KIB) / blocks - VO_KIB -
                          kQueueLength * sizeof(int) - 16) / (16 * packs) - 8;
    VO_TRY(cut_map(shape, room, &a));
    // A quarter of a warp then reads 8 banks of 16 bytes from neighbouring pixels.
    a.pack_pitch = int(vo_round_up(a.y.held * a.x.held - 8 / packs, 8)) + 8 / packs;

    int warps = kMaxThreads / kWarp / blocks;
    const int bins = shape.bins_y * shape.bins_x, tile_count = a.y.count * a.x.count;
    const int64_t stagers = vo_min((room - a.pack_pitch) / bins, warps);
    const bool is_staged = tile_count == 1 && Staging::suits(desc) && stagers * blocks >= kLeastStagers && !(a.flags & 4);
    warps = is_staged ? int(stagers) : warps;
    a.staging = {Divisor(bins), is_staged ? bins : 0};
    a.table_bytes = int(table_bytes);
    a.held_x = Divisor(a.x.held), a.packs = Divisor(packs), a.tiles_x = Divisor(a.x.count);
    const int64_t runs = vo_ceil_div(shape.c, packs * kVector<T>);
    if (runs > kMaxGridY)
        return vo_decline("its grid has no room for so many channels");
    a.parts = Divisor(parts_for(vo_max(tile_count * runs * shape.n, 1),
                                kernel->device->identity.units * blocks,
                                double(shape.rois) * bins / (vo_max(shape.n, 1) * double(shape.input_channel))));
    VO_TRY(state.tabulate.load(kernel->device, tabulate_boxes<Real<T>>, kTableThreads, 0));
    VO_TRY(state.pool.load(kernel->device, tiles<T>, warps * kWarp,
                           (a.pack_pitch + warps * a.staging.pitch) * packs * 16));
    state.pool.starts_early &= !(a.flags & 8);
    return VISOPS_OK;
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{4, 2, 1}}, 2.5};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (vo_max(desc->pooled[0], desc->pooled[1]) > kWarp)
        return vo_decline("it takes up to %d bins a side", kWarp);
    if (desc->n > kMaxGridY || vo_max(desc->h, desc->w) > 4096)
        return vo_decline("it takes up to %d images of 4096x4096 pixels", kMaxGridY);
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return with_type(desc->dtype, [&](auto zero) { return prepare_for<decltype(zero)>(kernel); });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Arguments a = state.arguments;
    a.pooling = Pooling(call);
    const roi_shape &shape = a.pooling.shape;
    a.reaches = static_cast<Reach *>(call->workspace);
    a.tables = static_cast<char *>(call->workspace) + vo_round_up(shape.rois * sizeof(Reach), 16);
    VO_TRY(state.tabulate(dim3(unsigned(vo_ceil_div(shape.rois, kTableThreads / kWarp / 2))),
                          call->stream, a));
    // Image 0's blocks also write the zeros of bad boxes, so they run even without an image.
    const int channels = a.packs.value * 16 / int(visops_dtype_size(roi_desc_of(kernel->problem)->dtype));
    return state.pool.after_previous(dim3(a.y.count * a.x.count * a.parts.value,
                           unsigned(vo_ceil_div(shape.c, channels)), unsigned(vo_max(shape.n, 1))),
                      call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_tiles_cuda = {
    .name = "tiles",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 3, {2, 4, 8}}, {"blocks", 3, {1, 2, 4}}, {"flags", 5, {0, 1, 3, 5, 9}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
