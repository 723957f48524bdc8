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
    Divisor bins_x;
    int bands, band_height;
    int table_bytes;
    Staging staging;
    int flags, runs;
};

template <typename T, int N>
__global__ void __launch_bounds__(kMaxThreads, 3) pixels(const Arguments a) {
    using real = Real<T>;
    using Words = Bits<sizeof(Pack<T, N>)>;
    extern __shared__ uint4 shared[];
    __shared__ int image;
    const roi_shape &shape = a.pooling.shape;
    const ColumnTable<real> table(shape, shared);
    uint4 *const stage = shared + a.table_bytes / 16;
    const int run = a.flags & 2 ? blockIdx.x % a.runs : blockIdx.x / shape.rois, index = a.flags & 2 ? blockIdx.x / a.runs : blockIdx.x % shape.rois;
    const int first_pack = run * a.packs.value;
    const int packs = min(a.packs.value, a.packs_in_pixel - first_pack);

    if (threadIdx.x < 2 * kWarp) {
        const roi_box<real> box = a.pooling.box<real>(index);
        table.fill(box, threadIdx.x < kWarp);
        if (threadIdx.x == 0)
            image = box.image;
    } else if (a.flags & 1) {
        const roi_box<real> box = a.pooling.box<real>(index);
        const roi_span rows = roi_window(&box.y), columns = roi_window(&box.x);
        const Words *window = static_cast<const Words *>(a.pooling.input) + first_pack +
                               ((int64_t(box.image) * shape.h + rows.first) * shape.w + columns.first) * a.packs_in_pixel;
#if __CUDA_ARCH__ >= 900
        const int t = threadIdx.x - 64;
        if (N > 1 && t < rows.count && columns.count < 48 && rows.count < 48)
          if (packs == a.packs_in_pixel)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(window + t * shape.w * a.packs_in_pixel), "r"(columns.count * packs * 16));
          else for (int x = 0; x < columns.count; x++) for (int p = 0; p < packs; p += 8)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(window + (t * shape.w + x) * a.packs_in_pixel + p));
#endif
    }
    __syncthreads();

    const Words *const input = static_cast<const Words *>(a.pooling.input) +
                               int64_t(image) * shape.h * shape.w * a.packs_in_pixel + first_pack;
    const int row_pitch = shape.w * a.packs_in_pixel;
    const int row_stride = shape.bins_x * int(shape.output_bin);
    for (int item = threadIdx.x; item < a.bands * shape.bins_x * a.packs.value;
         item += blockDim.x) {
        const Division place = divide(item, a.packs), band = divide(place.quotient, a.bins_x);
        const int pack = place.remainder, x = band.remainder, y = band.quotient * a.band_height;
        if (pack >= packs)
            continue;
        const Column<real> column(table, table.bins_across[x], table.bins_down[y],
                                  table.bins_down[min(y + a.band_height, shape.bins_y) - 1]);
        const int bin = y * shape.bins_x + x;
        auto write = a.staging.pitch ? a.staging.writer<T, N>(stage, pack, bin)
                                     : ChannelWriter<T, N>::to_output(a.pooling, index,
                                                                      (first_pack + pack) * N, bin);
        pool_column<T, N>(
            column,
            [&](int row, int pixel) {
                return __ldg(input + unsigned(row * row_pitch + (pixel * a.packs_in_pixel + pack)));
            },
            [&](const Pack<real, N> &sums) { write(sums), write.at += row_stride; });
    }
    if (a.staging.pitch) {
        __syncthreads();
        a.staging.flush(stage, a.pooling.output_at<T>(index, first_pack * N, 0), packs,
                        threadIdx.x, blockDim.x);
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
    const int threads = int(vo_max(
        vo_round_up(vo_ceil_div(items, vo_ceil_div(items, kMaxThreads)), kWarp), 2 * kWarp));
    // An odd pitch keeps packs off each other's banks.
    const int pitch = bins_y * bins_x | 1;
    const bool is_staged = in_vectors && Staging::suits(desc) && pitch * packs * 16 <= kMaxTileBytes;
    const Staging staging = {Divisor(bins_y * bins_x), is_staged ? pitch : 0};
    const int64_t table_bytes = ColumnTable<Real<T>>::bytes(vo_roi_shape(desc));
    State &state = state_of<State>(kernel);
    VO_TRY(state.pool.load(kernel->device, in_vectors ? pixels<T, kVector<T>> : pixels<T, 1>,
                           threads, table_bytes + staging.pitch * packs * 16));
    state.arguments = {{},    int(packs_in_pixel), Divisor(packs),   Divisor(bins_x),
                       bands, band_height,         int(table_bytes), staging, kernel->config.values[2], int(vo_ceil_div(packs_in_pixel, packs))};
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return VISOPS_OK;
}

visops_status pool(const vo_kernel *kernel, const vo_call *call, const void *input) {
    const State &state = state_of<State>(kernel);
    Arguments arguments = state.arguments;
    arguments.pooling = Pooling(call);
    arguments.pooling.input = input;
    const dim3 grid(arguments.pooling.shape.rois * arguments.runs);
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
    .knobs = {{"packs", 3, {8, 16, 32}}, {"bands", 3, {1, 2, 4}}, {"flags", 4, {0,1,2,3}}},
    .propose = vo::propose_pixels,
    .prepare = vo::prepare_pixels,
    .run = vo::run_pixels,
};

extern "C" const vo_variant vo_roi_align_transposed_cuda = {
    .name = "transposed",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 3, {8, 16, 32}}, {"bands", 2, {1, 2}}, {"flags", 1, {0}}},
.propose = vo::propose_transposed,
    .prepare = vo::prepare_transposed,
    .run = vo::run_transposed,
};
