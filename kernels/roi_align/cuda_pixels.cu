// RoIAlign from channels-last pixels in global memory. A block takes one box and a run of channels,
// neighbouring threads read neighbouring 16 bytes of a pixel, and each walks down a band of one
// column of bins. L1 serves what columns share, so the windows' traffic from L2 limits it.
//
// `pixels` reads a channels-last input in place. `transposed` first copies a planar one to the
// workspace, which pays when boxes cover the map many times over.
#include "kernels/roi_align/cuda_columns.cuh"

namespace vo {
namespace {

enum { PACKS, BANDS }; // knobs
constexpr int kMaxThreads = 256, kMaxTileBytes = 64 * 1024;

struct Arguments {
    Pooling pooling;
    int packs_in_pixel;
    Divisor packs; // of a block
    Divisor bins_x, bins;
    int bands, band_height;
    int table_bytes;
};

template <typename T, int N, bool kTiled>
__global__ void __launch_bounds__(kMaxThreads) pixels(const Arguments a) {
    using real = Real<T>;
    extern __shared__ uint4 shared[];
    __shared__ int image, taps;
    const roi_shape &shape = a.pooling.shape;
    const TapTable<real> table(shape, shared);
    const OutputTile<T> tile = {shared + a.table_bytes / 16, a.bins};

    if (threadIdx.x < shape.bins_y + shape.bins_x) {
        const roi_box<real> box = a.pooling.box<real>(blockIdx.x);
        table.fill(shape, box, {0, shape.h}, {0, shape.w}, threadIdx.x, blockDim.x,
                   shape.w * a.packs_in_pixel, [&](int x) { return x * a.packs_in_pixel; });
        if (threadIdx.x == 0)
            image = box.image, taps = taps_to_hold(box.x);
    }
    __syncthreads();

    const int first_pack = blockIdx.y * a.packs.value;
    const int packs = min(a.packs.value, a.packs_in_pixel - first_pack);
    const Pack<T, N> *const input = static_cast<const Pack<T, N> *>(a.pooling.input) +
                                    int64_t(image) * shape.h * shape.w * a.packs_in_pixel +
                                    first_pack;
    for (int item = threadIdx.x; item < a.bands * shape.bins_x * a.packs.value;
         item += blockDim.x) {
        const Division column = divide(item, a.packs), band = divide(column.quotient, a.bins_x);
        const int pack = column.remainder, x = band.remainder,
                  first_y = band.quotient * a.band_height;
        if (pack >= packs)
            continue;
        pool_column(taps, input + pack, table, x, first_y,
                    min(first_y + a.band_height, shape.bins_y),
                    [&](int y, const Pack<real, N> &sums) {
                        if constexpr (kTiled)
                            tile.put(pack, y * shape.bins_x + x, sums);
                        else
                            store_channels<T>(a.pooling, blockIdx.x, (first_pack + pack) * N,
                                              y * shape.bins_x + x, sums);
                    });
    }
    if constexpr (kTiled) {
        __syncthreads();
        tile.write(a.pooling, blockIdx.x, first_pack * N, packs, threadIdx.x, blockDim.x);
    }
}

struct Transposition {
    const void *input;
    void *output;
    int channels, pixels, packs_in_pixel;
};

constexpr int kTilePacks = 8, kTilePixels = 64;

// A block turns 64 pixels of 8 packs. Channels that only fill the last pack repeat the last one.
template <typename T>
__global__ void __launch_bounds__(kMaxThreads) transpose(const Transposition a) {
    constexpr int N = kVector<T>;
    __shared__ uint4 tile[kTilePixels][kTilePacks + 1];
    const int first_pixel = blockIdx.x * kTilePixels, first_pack = blockIdx.y * kTilePacks;
    const T *input = static_cast<const T *>(a.input) + int64_t(blockIdx.z) * a.channels * a.pixels;
    uint4 *output =
        static_cast<uint4 *>(a.output) + int64_t(blockIdx.z) * a.pixels * a.packs_in_pixel;
#pragma unroll
    for (int step = 0; step < kTilePixels * kTilePacks; step += kMaxThreads) {
        const int pixel = threadIdx.x % kTilePixels, pack = (step + threadIdx.x) / kTilePixels;
        Pack<T, N> values;
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = input[int64_t(min((first_pack + pack) * N + i, a.channels - 1)) * a.pixels +
                              min(first_pixel + pixel, a.pixels - 1)];
        tile[pixel][pack] = bit_cast<uint4>(values);
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kTilePixels * kTilePacks; step += kMaxThreads) {
        const int pack = threadIdx.x % kTilePacks, pixel = (step + threadIdx.x) / kTilePacks;
        if (first_pixel + pixel < a.pixels && first_pack + pack < a.packs_in_pixel)
            output[(first_pixel + pixel) * a.packs_in_pixel + first_pack + pack] =
                tile[pixel][pack];
    }
}

struct State {
    Launch<Arguments> pool;
    Launch<Transposition> transpose;
    Arguments arguments; // all but the pooling
};

// `in_vectors` says whether the pixels can be read 16 bytes at a time.
template <typename T>
visops_status prepare_pooling(vo_kernel *kernel, bool in_vectors) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const int64_t packs_in_pixel = in_vectors ? vo_ceil_div(desc->c, kVector<T>) : desc->c;
    const int packs = int(
        vo_clamp(packs_in_pixel, 1, kernel->config.values[PACKS] * (in_vectors ? 1 : kVector<T>)));
    if (desc->h * desc->w * packs_in_pixel > INT32_MAX - kTilePixels)
        return vo_decline("an image is too large for 32-bit offsets");
    if (vo_ceil_div(packs_in_pixel, kTilePacks) > kMaxGridY)
        return vo_decline("its grid has no room for so many channels");
    if (desc->pooled[1] > 1024)
        return vo_decline("it takes up to 1024 bins across");

    const int bins_y = int(desc->pooled[0]), bins_x = int(desc->pooled[1]);
    const int band_height = int(vo_ceil_div(bins_y, kernel->config.values[BANDS]));
    const int bands = int(vo_ceil_div(bins_y, band_height)), items = bands * bins_x * packs;
    const int threads =
        int(vo_round_up(vo_ceil_div(items, vo_ceil_div(items, kMaxThreads)), kWarp));
    const bool tiled = in_vectors && can_use_tile(desc) && tile_bytes(desc, packs) <= kMaxTileBytes;
    State &state = state_of<State>(kernel);
    VO_TRY(state.pool.load(kernel->device,
                           tiled        ? pixels<T, kVector<T>, true>
                           : in_vectors ? pixels<T, kVector<T>, false>
                                        : pixels<T, 1, false>,
                           threads, table_bytes(desc) + (tiled ? tile_bytes(desc, packs) : 0)));
    state.arguments = {{},
                       int(packs_in_pixel),
                       Divisor(packs),
                       Divisor(bins_x),
                       Divisor(bins_y * bins_x),
                       bands,
                       band_height,
                       int(table_bytes(desc))};
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return VISOPS_OK;
}

visops_status pool(const vo_kernel *kernel, const vo_call *call, const void *input) {
    const State &state = state_of<State>(kernel);
    Arguments arguments = state.arguments;
    arguments.pooling = Pooling(call);
    arguments.pooling.input = input;
    const dim3 grid(arguments.pooling.shape.rois,
                    unsigned(vo_ceil_div(arguments.packs_in_pixel, arguments.packs.value)));
    return state.pool(grid, call->stream, arguments);
}

visops_status propose_pixels(const vo_problem *, const vo_device *, const visops_preference *,
                             vo_proposal *proposal) {
    *proposal = {{{16, 2}}, 1.5};
    return VISOPS_OK;
}

visops_status prepare_pixels(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NHWC));
    return with_type(desc->dtype, [&](auto zero) {
        return prepare_pooling<decltype(zero)>(kernel, vo_roi_shape(desc).output_in_vectors);
    });
}

visops_status run_pixels(const vo_kernel *kernel, const vo_call *call) {
    return pool(kernel, call, call->data[ROI_INPUT]);
}

visops_status propose_transposed(const vo_problem *, const vo_device *, const visops_preference *,
                                 vo_proposal *proposal) {
    *proposal = {{{8, 2}}, 3};
    return VISOPS_OK;
}

visops_status prepare_transposed(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->n > kMaxGridY)
        return vo_decline("its grid has no room for so many images");
    return with_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        VO_TRY(prepare_pooling<T>(kernel, true));
        State &state = state_of<State>(kernel);
        kernel->workspace_bytes = desc->n * desc->h * desc->w * state.arguments.packs_in_pixel * 16;
        if (kernel->workspace_bytes > vo_roi_workspace_budget(desc))
            return vo_decline("padding the channels would exceed the input's size by over 32 MiB");
        return state.transpose.load(kernel->device, transpose<T>, kMaxThreads, 0);
    });
}

visops_status run_transposed(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const auto *desc = static_cast<const visops_roi_align_desc *>(call->desc);
    const int pixels = int(desc->h * desc->w), packs = state.arguments.packs_in_pixel;
    const dim3 grid(unsigned(vo_ceil_div(pixels, kTilePixels)),
                    unsigned(vo_ceil_div(packs, kTilePacks)), unsigned(desc->n));
    if (desc->n)
        VO_TRY(
            state.transpose(grid, call->stream,
                            {call->data[ROI_INPUT], call->workspace, int(desc->c), pixels, packs}));
    return pool(kernel, call, call->workspace);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_pixels_cuda = {
    .name = "pixels",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 3, {8, 16, 32}}, {"bands", 4, {1, 2, 4, 7}}},
    .propose = vo::propose_pixels,
    .prepare = vo::prepare_pixels,
    .run = vo::run_pixels,
};

extern "C" const vo_variant vo_roi_align_transposed_cuda = {
    .name = "transposed",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 3, {8, 16, 32}}, {"bands", 3, {1, 2, 4}}},
    .propose = vo::propose_transposed,
    .prepare = vo::prepare_transposed,
    .run = vo::run_transposed,
};
