// RoIAlign from channels-last pixels in global memory. A block takes one box and a run of channels,
// neighbouring threads read neighbouring 16 bytes of a pixel, and each walks down a band of one
// column of bins. L1 serves what columns share, so the windows' traffic from L2 limits it.
//
// `pixels` reads a channels-last input in place. `transposed` first copies a planar one to the
// workspace, which pays when boxes cover the map many times over.
#include "kernels/common/bulk.cuh"
#include "kernels/roi_align/cuda_column.cuh"
#include "kernels/roi_align/cuda_pooling.cuh"

namespace vo {
namespace {

enum { PACKS, BANDS, FLAGS }; // knobs
constexpr int kMaxThreads = 256, kMaxStagedBytes = 64 * 1024;

// How sums reach the output. A column of bins is scattered in planar output, so there a block's
// results gather in shared memory first.
enum class Route { kVectors, kStaged, kElements };

struct Arguments {
    Pooling pooling;
    int packs_in_pixel;
    Divisor packs; // of a block
    Divisor bins_x, band_height;
    int bands, bins, output_row;
    int stage_start, stage_pitch; // in 16 bytes
    int flags;
};

template <typename T, int N, Route kRoute>
__global__ void __launch_bounds__(kMaxThreads, 4) pixels(const Arguments a) {
    using real = Real<T>;
    using Words = Bits<sizeof(Pack<T, N>)>;
    extern __shared__ uint4 shared[];
    __shared__ int image;
    const roi_shape &shape = a.pooling.shape;
    Step<real> *const steps = reinterpret_cast<Step<real> *>(shared);
    const TapTable<real> table(shape, steps + shape.bins_y);
    uint4 *const stage = shared + a.stage_start;
    const int first_pack = blockIdx.y * a.packs.value, row_pitch = shape.w * a.packs_in_pixel;
    const int packs = min(a.packs.value, a.packs_in_pixel - first_pack);

    await_turn();
    if (threadIdx.x < shape.bins_y + shape.bins_x) {
        const roi_box<real> box = a.pooling.box<real>(blockIdx.x);
        table.fill(shape, box, {0, shape.h}, {0, shape.w}, [&](bool is_down, int pixel) {
            return pixel * (is_down ? row_pitch : a.packs_in_pixel);
        });
        if (threadIdx.x == 0)
            image = box.image;
    } else if (a.flags & 1 && threadIdx.x >= 32) {
        const roi_box<real> box = a.pooling.box<real>(blockIdx.x);
        const roi_span rows = roi_window(&box.y), columns = roi_window(&box.x);
        const Words *window = static_cast<const Words *>(a.pooling.input) + first_pack +
                               ((int64_t(box.image) * shape.h + rows.first) * shape.w + columns.first) * a.packs_in_pixel;
#if __CUDA_ARCH__ >= 900
        const int t = threadIdx.x - 32;
        if (N > 1 && t < rows.count && columns.count < 48 && rows.count < 48)
          if (packs == a.packs_in_pixel)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(window + t * shape.w * a.packs_in_pixel), "r"(columns.count * packs * 16));
          else for (int x = 0; x < columns.count; x++) for (int p = 0; p < packs; p += 8)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(window + (t * shape.w + x) * a.packs_in_pixel + p));
#endif
    }
    __syncthreads();
    for (int y = threadIdx.x; y < shape.bins_y; y += blockDim.x)
        steps[y] = step_to(table.taps, table.down[y], divide(y, a.band_height).remainder ? table.down[y - 1] : roi_span{});
    __syncthreads();

    
    const Words *const input = static_cast<const Words *>(a.pooling.input) +
                               int64_t(image) * shape.h * row_pitch + first_pack;
    for (int item = threadIdx.x; item < a.bands * shape.bins_x * a.packs.value; item += blockDim.x) {
        const Division place = divide(item, a.packs), band = divide(place.quotient, a.bins_x);
        const int pack = place.remainder, x = band.remainder, y = band.quotient * a.band_height.value;
        if (pack >= packs)
            continue;
        const int channel = (first_pack + pack) * N, bin = y * shape.bins_x + x;
        T *at = kRoute == Route::kStaged ? reinterpret_cast<T *>(stage + pack * a.stage_pitch) + bin
                                         : a.pooling.output_at<T>(blockIdx.x, channel, bin);
        const auto emit = [&](const Pack<real, N> &sums) {
            if constexpr (kRoute == Route::kStaged) {
#pragma unroll
                for (int i = 0; i < N; i++)
                    at[i * a.bins] = T(sums[i]);
            } else if constexpr (kRoute == Route::kVectors) {
                store_vectors(at, sums);
            } else {
                store_elements(at, int(shape.output_channel), sums, shape.c - channel);
            }
            at += a.output_row;
        };
        const roi_span across = table.across[x];
        const auto pool_holding = [&](auto held) {
            Column<T, N, decltype(held)::value>(input + pack,  table.taps + across.first, across.count)
                .walk(steps + y, min(a.band_height.value, shape.bins_y - y), table.taps, emit);
        };
        // As many taps as the warp needs. The choice does not change the result.
        const unsigned lanes = __activemask();
        if (__all_sync(lanes, across.count <= 2))
            pool_holding(std::integral_constant<int, 2>());
        else if (__all_sync(lanes, across.count <= 3))
            pool_holding(std::integral_constant<int, 3>());
        else
            pool_holding(std::integral_constant<int, kMaxHeld>());
    }
    if constexpr (kRoute == Route::kStaged)
        flush_rows(reinterpret_cast<uint4 *>(a.pooling.output_at<T>(blockIdx.x, first_pack * N, 0)),
                   stage, packs, a.bins, a.stage_pitch);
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
    await_turn();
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
    if (vo_max(desc->h * desc->w * packs_in_pixel, vo_roi_shape(desc).output_box) > INT32_MAX - kTilePixels)
 return vo_decline("an image or a box's output is too large for 32-bit offsets");
    if (vo_ceil_div(packs_in_pixel, vo_min(packs, kTilePacks)) > kMaxGridY)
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
    const roi_shape shape = vo_roi_shape(desc);
    const bool is_whole = in_vectors && shape.output_in_vectors;
    const bool is_staged = is_whole && desc->out_layout == VISOPS_NCHW && pitch * packs * 16 <= kMaxStagedBytes;
    constexpr int N = kVector<T>;
    const auto function = !in_vectors ? pixels<T, 1, Route::kElements>
                          : is_staged ? pixels<T, N, Route::kStaged>
                          : is_whole && desc->out_layout == VISOPS_NHWC ? pixels<T, N, Route::kVectors>
                          : pixels<T, N, Route::kElements>;
    const int64_t table_bytes = bins_y * sizeof(Step<Real<T>>) + TapTable<Real<T>>::bytes(shape, shape.h, shape.w);
    State &state = state_of<State>(kernel);
    VO_TRY(state.pool.load(kernel->device, function, threads, table_bytes + is_staged * pitch * packs * 16));
    state.pool.starts_early &= !(kernel->config.values[FLAGS] & 2);
    state.arguments = {{}, int(packs_in_pixel), Divisor(packs), Divisor(bins_x), Divisor(band_height), bands, bins_y * bins_x, int(bins_x * shape.output_bin), int(table_bytes / 16), pitch, kernel->config.values[FLAGS]};
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return VISOPS_OK;
}

visops_status pool(const vo_kernel *kernel, const vo_call *call, const void *input) {
    const State &state = state_of<State>(kernel);
    Arguments arguments = state.arguments;
    arguments.pooling = Pooling(call);
    arguments.pooling.input = input;
    const dim3 grid(arguments.pooling.shape.rois, unsigned(vo_ceil_div(arguments.packs_in_pixel, arguments.packs.value)));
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
    .knobs = {{"packs", 3, {8, 16, 32}}, {"bands", 3, {1, 2, 4}}, {"flags", 3, {0,1,2}}},
    .propose = vo::propose_pixels,
    .prepare = vo::prepare_pixels,
    .run = vo::run_pixels,
};

extern "C" const vo_variant vo_roi_align_transposed_cuda = {
    .name = "transposed",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 3, {4, 8, 16}}, {"bands", 2, {1, 2}}, {"flags", 2, {0,2}}},
.propose = vo::propose_transposed,
    .prepare = vo::prepare_transposed,
    .run = vo::run_transposed,
};
