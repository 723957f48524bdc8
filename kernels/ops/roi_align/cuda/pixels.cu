// RoIAlign from channels-last pixels in global memory. A block takes one box and a run of channels,
// neighbouring threads read neighbouring 16 bytes of a pixel, and each walks down a band of one
// column of bins. L1 serves what columns share, so the windows' traffic from L2 limits it.
//
// `pixels` reads a channels-last input in place. `repacked` first copies to the workspace one
// that is planar or whose pixels are not whole packs, which pays when boxes cover it many times.
#include "kernels/cuda/ragged.cuh"
#include "kernels/cuda/repack.cuh"
#include "kernels/ops/roi_align/cuda/column.cuh"
#include "kernels/ops/roi_align/cuda/flush.cuh"

namespace vo {
namespace {

enum { PACKS, BANDS }; // knobs
constexpr int kMaxThreads = 256, kMostPacks = 16, kMaxStagedBytes = 64 * 1024;

// How sums reach the output. A column of bins is scattered in planar output, and packs are out of
// phase in pixels that do not start on 16 bytes, so there a block's results gather in shared
// memory.
enum class Route { kVectors, kStagedPlanes, kStagedPixels, kElements };

struct Arguments {
    roi_shape shape;
    int packs_in_pixel;
    Divisor packs; // of a block
    Divisor bins_x, band_height;
    int bands, bins, output_row;
    int stage_start, stage_pitch; // in 16 bytes
};

// Odd, which keeps packs off each other's banks.
int stage_pitch_for(int bins) {
    return bins | 1;
}

// A staged pack is a row of whole planes, as the output has them.
template <typename T>
__device__ void flush_planes(const Arguments &a, const uint4 *stage, int first_pack, int packs) {
    constexpr int N = kVector<T>;
    const roi_shape &shape = a.shape;
    T *const output = output_at<T>(shape, blockIdx.x, first_pack * N, 0);
    if (shape.output_in_vectors)
        return flush_rows(reinterpret_cast<uint4 *>(output), stage, packs, a.bins, a.stage_pitch);
    __syncthreads();
    for (int pack = threadIdx.x / kWarp; pack < packs; pack += blockDim.x / kWarp) {
        const T *const row = reinterpret_cast<const T *>(stage + pack * a.stage_pitch);
        const int count = min(N, shape.c - (first_pack + pack) * N) * a.bins;
        for (int i = threadIdx.x % kWarp; i < count; i += kWarp)
            store_streaming(output + pack * N * a.bins + i, row[i]);
    }
}

// A staged row is a bin's packs, and one to spare. Half a warp takes each.
template <typename T>
__device__ void flush_pixels(const Arguments &a, const uint4 *stage, int first_pack, int packs) {
    constexpr int N = kVector<T>;
    const int lane = threadIdx.x % kMostPacks, length = min(packs * N, a.shape.c - first_pack * N);
    __syncthreads();
    for (int bin = threadIdx.x / kMostPacks; bin < a.bins; bin += blockDim.x / kMostPacks) {
        const uint4 *const row = stage + bin * a.stage_pitch;
        T *const to = output_at<T>(a.shape, blockIdx.x, first_pack * N, bin);
        const Span span(to, length);
        if (lane < int(span.packs))
            store_streaming(reinterpret_cast<uint4 *>(to + span.head) + lane,
                            realign(row[lane], row[lane + 1], span.head * sizeof(T)));
        if (const int at = int(span.edge(lane)); lane < span.edges)
            store_streaming(to + at, reinterpret_cast<const T *>(row)[at]);
    }
}

template <typename T, int N, Route kRoute>
__global__ void __launch_bounds__(kMaxThreads, 4) pixels(const Arguments a) {
    using real = Real<T>;
    using Words = Bits<sizeof(Pack<T, N>)>;
    extern __shared__ uint4 shared[];
    __shared__ const Words *image;
    const roi_shape &shape = a.shape;
    Step<real> *const steps = reinterpret_cast<Step<real> *>(shared);
    const TapTable<real> table(shape, steps + shape.bins_y);
    uint4 *const stage = shared + a.stage_start;
    const int first_pack = blockIdx.y * a.packs.value;
    const int packs = min(a.packs.value, a.packs_in_pixel - first_pack);

    await_turn();
    if (Side<real>::is_wanted(shape)) {
        const Side<real> side(shape, blockIdx.x);
        const int row_pitch = side.level.w * a.packs_in_pixel;
        table.fill(
            shape, side, {0, side.axis.size}, shape.h, side.is_down ? 1 : kMeanShare<T>,
            [&](int pixel) { return pixel * (side.is_down ? row_pitch : a.packs_in_pixel); });
        if (threadIdx.x == 0)
            image = static_cast<const Words *>(side.level.data) +
                    int64_t(side.image) * side.level.h * row_pitch;
    }
    __syncthreads();
    for (int y = threadIdx.x; y < shape.bins_y; y += blockDim.x)
        steps[y] = step_to(table.taps, table.down[y],
                           divide(y, a.band_height).remainder ? table.down[y - 1] : roi_span{});
    __syncthreads();

    const Words *const input = image + first_pack;
    for (int item = threadIdx.x; item < a.bands * shape.bins_x * a.packs.value;
         item += blockDim.x) {
        const auto place = divide(item, a.packs), band = divide(place.quotient, a.bins_x);
        const int pack = place.remainder, x = band.remainder,
                  y = band.quotient * a.band_height.value;
        if (pack >= packs)
            continue;
        const int channel = (first_pack + pack) * N, bin = y * shape.bins_x + x;
        T *at = kRoute == Route::kStagedPlanes
                    ? reinterpret_cast<T *>(stage + pack * a.stage_pitch) + bin
                : kRoute == Route::kStagedPixels
                    ? reinterpret_cast<T *>(stage + bin * a.stage_pitch + pack)
                    : output_at<T>(shape, blockIdx.x, channel, bin);
        const auto emit = [&](const Pack<real, N> &sums) {
            if constexpr (kRoute == Route::kStagedPlanes) {
#pragma unroll
                for (int i = 0; i < N; i++)
                    at[i * a.bins] = T(sums[i]);
            } else if constexpr (kRoute == Route::kStagedPixels) {
                store(reinterpret_cast<Pack<T, N> *>(at), convert<T>(sums));
            } else if constexpr (kRoute == Route::kVectors) {
                store_vectors(at, sums);
            } else {
                store_elements(at, int(shape.output_channel), sums, shape.c - channel);
            }
            at += a.output_row;
        };
        const roi_span across = table.across[x];
        const auto pool_holding = [&](auto held) {
            Column<T, N, decltype(held)::value>(input + pack, table.taps + across.first,
                                                across.count)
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
    if constexpr (kRoute == Route::kStagedPlanes)
        flush_planes<T>(a, stage, first_pack, packs);
    if constexpr (kRoute == Route::kStagedPixels)
        flush_pixels<T>(a, stage, first_pack, packs);
}

struct State {
    Launch<Arguments> pool;
    Repacker repack;
    Arguments arguments;
};

// Divides a box among blocks, and a block among threads.
template <typename T>
Arguments divide_work(const vo_kernel *kernel, const roi_shape &shape, int packs_in_pixel,
                      int most_packs, Route route) {
    const int bins = shape.bins_y * shape.bins_x;
    const int band_height = int(vo_ceil_div(shape.bins_y, kernel->config.values[BANDS]));
    const int64_t table_bytes =
        shape.bins_y * sizeof(Step<Real<T>>) + TapTable<Real<T>>::bytes(shape, shape.h, shape.w);
    const int packs = int(vo_clamp(packs_in_pixel, 1, most_packs));
    const bool stages_pixels = route == Route::kStagedPixels;
    const int64_t bin_pitch = stages_pixels ? (packs + 1) * kVector<T> : shape.output_bin;
    return {.shape = shape,
            .packs_in_pixel = packs_in_pixel,
            .packs = Divisor(packs),
            .bins_x = Divisor(shape.bins_x),
            .band_height = Divisor(band_height),
            .bands = int(vo_ceil_div(shape.bins_y, band_height)),
            .bins = bins,
            .output_row = int(shape.bins_x * bin_pitch),
            .stage_start = int(table_bytes / 16),
            .stage_pitch = stages_pixels ? packs + 1 : stage_pitch_for(bins)};
}

// `is_padded` says that the pixels are a copy, in whole packs.
template <typename T>
visops_status prepare_pooling(vo_kernel *kernel, bool is_padded) {
    constexpr int N = kVector<T>;
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const roi_shape shape = vo_roi_shape(kernel->problem);
    const bool in_vectors = is_padded || shape.output_in_vectors;
    const int64_t packs_in_pixel = in_vectors ? vo_ceil_div(desc->c, N) : desc->c;
    if (vo_max(desc->h * desc->w * packs_in_pixel, shape.output_box) > INT32_MAX - 1024)
        return vo_decline("an image or a box's output is too large for 32-bit offsets");
    if (vo_max(shape.bins_y, shape.bins_x) > 1024)
        return vo_decline("it takes up to 1024 bins a side");

    const int pack_bytes = stage_pitch_for(shape.bins_y * shape.bins_x) * 16;
    const bool is_planar = desc->out_layout == VISOPS_NCHW;
    const Route route = !in_vectors                             ? Route::kElements
                        : !is_planar && shape.output_in_vectors ? Route::kVectors
                        : pack_bytes > kMaxStagedBytes / 2      ? Route::kElements
                        : is_planar                             ? Route::kStagedPlanes
                                                                : Route::kStagedPixels;
    const auto staged_bytes = [&](int packs) {
        return route == Route::kStagedPlanes   ? packs * pack_bytes
               : route == Route::kStagedPixels ? (packs + 1) * pack_bytes
                                               : 0;
    };
    int packs = kernel->config.values[PACKS] * (in_vectors ? 1 : N);
    while (staged_bytes(packs) > kMaxStagedBytes)
        packs /= 2;
    if (vo_ceil_div(packs_in_pixel, packs) > kMaxGridY)
        return vo_decline("its grid has no room for so many channels");

    State &state = state_of<State>(kernel);
    const Arguments &a = state.arguments =
        divide_work<T>(kernel, shape, int(packs_in_pixel), packs, route);
    const int items = a.bands * shape.bins_x * a.packs.value;
    const int64_t rounds = vo_ceil_div(items, kMaxThreads);
    const auto function = !in_vectors                     ? pixels<T, 1, Route::kElements>
                          : route == Route::kVectors      ? pixels<T, N, Route::kVectors>
                          : route == Route::kStagedPlanes ? pixels<T, N, Route::kStagedPlanes>
                          : route == Route::kStagedPixels ? pixels<T, N, Route::kStagedPixels>
                                                          : pixels<T, N, Route::kElements>;
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return state.pool.load(kernel->device, function,
                           int(vo_round_up(vo_ceil_div(items, rounds), kWarp)),
                           a.stage_start * 16 + staged_bytes(a.packs.value));
}

visops_status pool(const State &state, void *stream) {
    const Arguments &a = state.arguments;
    return state.pool(dim3(a.shape.rois, unsigned(vo_ceil_div(a.packs_in_pixel, a.packs.value))),
                      stream, a);
}

// Large boxes make a long tail unless walks are short, so bands go only as the threads fill the
// GPU. A block then takes as many packs as give each of its threads one walk.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_roi_align_desc *desc = roi_desc_of(problem);
    const int64_t packs_in_pixel = vo_ceil_div(desc->c * visops_dtype_size(desc->dtype), 16);
    const int64_t columns_of_unit =
        desc->rois * packs_in_pixel * desc->pooled[1] / device->identity.units;
    const int bands = columns_of_unit < 128    ? 8
                      : columns_of_unit < 256  ? 4
                      : columns_of_unit < 2048 ? 2
                                               : 1;
    const int64_t walks = vo_min(bands, desc->pooled[0]) * desc->pooled[1];
    int packs = kMostPacks;
    while (packs > 2 && vo_min(packs, packs_in_pixel) * walks > kMaxThreads)
        packs /= 2;
    proposal->config = {{packs, bands}};
    return VISOPS_OK;
}

visops_status prepare_pixels(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NHWC));
    return with_type(desc->dtype,
                     [&](auto zero) { return prepare_pooling<decltype(zero)>(kernel, false); });
}

visops_status run_pixels(const vo_kernel *kernel, const vo_call *call) {
    State state = state_of<State>(kernel);
    vo_roi_bind(&state.arguments.shape, kernel, call);
    return pool(state, call->stream);
}

Images images_of(const roi_shape &shape, const roi_level &level) {
    return {level.data, shape.n, shape.c, int64_t(level.h) * level.w, bool(shape.is_planar)};
}

int64_t count_pixels(const roi_shape &shape) {
    int64_t pixels = 0;
    for (int i = 0; i < shape.level_count; i++)
        pixels += int64_t(shape.n) * shape.levels[i].h * shape.levels[i].w;
    return pixels;
}

visops_status prepare_repacked(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    State &state = state_of<State>(kernel);
    const roi_shape &shape = state.arguments.shape;
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_LAYOUT_NONE));
    VO_TRY(with_type(desc->dtype,
                     [&](auto zero) { return prepare_pooling<decltype(zero)>(kernel, true); }));
    if (!shape.is_planar && shape.output_in_vectors)
        return vo_decline("the input needs no repacking");
    kernel->workspace_bytes = count_pixels(shape) * state.arguments.packs_in_pixel * kPackBytes;
    if (kernel->workspace_bytes > vo_roi_workspace_budget(&shape, desc->dtype))
        return vo_decline("padding the channels would exceed the input's size by over 32 MiB");
    return state.repack.load(kernel->device, desc->dtype, images_of(shape, shape.levels[0]));
}

visops_status run_repacked(const vo_kernel *kernel, const vo_call *call) {
    State state = state_of<State>(kernel);
    roi_shape &shape = state.arguments.shape;
    vo_roi_bind(&shape, kernel, call);
    char *copy = static_cast<char *>(call->workspace);
    for (roi_level *level = shape.levels; level < shape.levels + shape.level_count; level++) {
        const Images images = images_of(shape, *level);
        VO_TRY(state.repack(images, copy, call->stream));
        level->data = copy;
        copy += state.repack.bytes(images);
    }
    return pool(state, call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_pixels_cuda = {
    .name = "pixels",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"packs", 4, {2, 4, 8, vo::kMostPacks}}, {"bands", 4, {1, 2, 4, 8}}},
    .propose = vo::propose,
    .prepare = vo::prepare_pixels,
    .run = vo::run_pixels,
};

extern "C" const vo_variant vo_roi_align_repacked_cuda = {
    .name = "repacked",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"packs", 4, {2, 4, 8, vo::kMostPacks}}, {"bands", 4, {1, 2, 4, 8}}},
    .propose = vo::propose,
    .prepare = vo::prepare_repacked,
    .run = vo::run_repacked,
};
