// RoIAlign for small planar maps under many boxes. A block holds a few whole planes in shared
// memory, interleaved so that one load gives 16 bytes of channels, and its warps take the boxes one
// after another with no barrier between them. The input crosses L2 once, so writing the output and
// the shared-memory loads limit it.
#include "kernels/roi_align/cuda_columns.cuh"

namespace vo {
namespace {

enum { PACKS, WARPS, TILED }; // knobs
constexpr int kMaxThreads = 1024;

struct Arguments {
    Pooling pooling;
    int packs; // 1 or 2
    Divisor bins_x, bins;
    int bands, band_height;
    int table_bytes, warp_bytes;
};

template <typename T>
__device__ void load_planes(const Arguments &a, int image, int first_channel, uint4 *planes) {
    constexpr int N = kVector<T>;
    const roi_shape &shape = a.pooling.shape;
    const T *input = static_cast<const T *>(a.pooling.input) + image * shape.input_image;
    const int pixels = shape.h * shape.w;
#pragma unroll 4
    for (int item = threadIdx.x; item < pixels * a.packs; item += blockDim.x) {
        const int pixel = item >> (a.packs - 1), pack = item & (a.packs - 1);
        Pack<T, N> values;
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] =
                input[int64_t(min(first_channel + pack * N + i, shape.c - 1)) * pixels + pixel];
        planes[item] = bit_cast<uint4>(values);
    }
}

// The grid is (runs of channels, images, parts of the list of boxes).
template <typename T, bool kTiled>
__global__ void __launch_bounds__(kMaxThreads) planes(const Arguments a) {
    using real = Real<T>;
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    __shared__ int taken;
    const roi_shape &shape = a.pooling.shape;
    const int lane = threadIdx.x % kWarp, image = blockIdx.y;
    const int first_channel = blockIdx.x * a.packs * N;
    const int packs = min(a.packs, (shape.c - first_channel + N - 1) / N);
    uint4 *const own =
        shared + shape.h * shape.w * a.packs + threadIdx.x / kWarp * (a.warp_bytes / 16);
    const TapTable<real> table(shape, own);
    const OutputTile<T> tile = {own + a.table_bytes / 16, a.bins};

    if (threadIdx.x == 0)
        taken = 0;
    if (shape.n)
        load_planes<T>(a, image, first_channel, shared);
    __syncthreads();

    while (true) {
        const int turn = __shfl_sync(~0U, lane == 0 ? atomicAdd(&taken, 1) : 0, 0);
        const int index = turn * gridDim.z + blockIdx.z;
        if (index >= shape.rois)
            break;
        const roi_box<real> box = a.pooling.box<real>(index);
        if (box.image != image)
            continue;
        table.fill(shape, box, {0, shape.h}, {0, shape.w}, lane, kWarp, shape.w * a.packs,
                   [&](int x) { return x * a.packs; });
        __syncwarp();

        for (int item = lane; item < a.bands * shape.bins_x * a.packs; item += kWarp) {
            const Division band = divide(item >> (a.packs - 1), a.bins_x);
            const int pack = item & (a.packs - 1), x = band.remainder;
            const int first_y = band.quotient * a.band_height;
            if (pack >= packs)
                continue;
            pool_column(taps_to_hold(box.x), reinterpret_cast<const Pack<T, N> *>(shared) + pack,
                        table, x, first_y, min(first_y + a.band_height, shape.bins_y),
                        [&](int y, const Pack<real, N> &sums) {
                            if constexpr (kTiled)
                                tile.put(pack, y * shape.bins_x + x, sums);
                            else
                                store_channels<T>(a.pooling, index, first_channel + pack * N,
                                                  y * shape.bins_x + x, sums);
                        });
        }
        __syncwarp();
        if constexpr (kTiled) {
            tile.write(a.pooling, index, first_channel, packs, lane, kWarp);
            __syncwarp();
        }
    }
}

struct State {
    Launch<Arguments> launch;
    Arguments arguments; // all but the pooling
    int channels, resident_blocks;
};

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{2, 32, 0}}, 2.5};
    return VISOPS_OK;
}

template <typename T>
visops_status prepare_for(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const int packs = kernel->config.values[PACKS];
    const bool tiled = kernel->config.values[TILED];
    if (tiled && !can_use_tile(desc))
        return vo_decline("its tile needs planar output in whole, aligned vectors of channels");

    // As many of the warps as shared memory has room for.
    const int64_t plane_bytes = desc->h * desc->w * packs * 16;
    const int64_t warp_bytes = table_bytes(desc) + (tiled ? tile_bytes(desc, packs) : 0);
    const int64_t warps = vo_clamp((kernel->device->shared_bytes - 16 - plane_bytes) / warp_bytes,
                                   4, kernel->config.values[WARPS]);
    State &state = state_of<State>(kernel);
    VO_TRY(state.launch.load(kernel->device, tiled ? planes<T, true> : planes<T, false>,
                             int(warps) * kWarp, plane_bytes + warps * warp_bytes));
    VO_TRY_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &state.resident_blocks, state.launch.function, state.launch.threads,
        state.launch.shared_bytes));
    state.resident_blocks *= int(kernel->device->identity.units);
    state.channels = packs * kVector<T>;

    // Narrow outputs are cut into bands, so that a warp's lanes are busy.
    const int bins_y = int(desc->pooled[0]), bins_x = int(desc->pooled[1]);
    const int band_height = int(vo_ceil_div(bins_y, vo_max(kWarp / (bins_x * packs), 1)));
    state.arguments = {{},
                       packs,
                       Divisor(bins_x),
                       Divisor(bins_y * bins_x),
                       int(vo_ceil_div(bins_y, band_height)),
                       band_height,
                       int(table_bytes(desc)),
                       int(warp_bytes)};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->n > kMaxGridY)
        return vo_decline("its grid has no room for so many images");
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return with_type(desc->dtype, [&](auto zero) { return prepare_for<decltype(zero)>(kernel); });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Arguments arguments = state.arguments;
    arguments.pooling = Pooling(call);
    const roi_shape &shape = arguments.pooling.shape;
    // Image 0's blocks also write the zeros of bad boxes, so they run even without an image.
    const int64_t runs = vo_ceil_div(shape.c, state.channels), images = vo_max(shape.n, 1);
    const int64_t parts = vo_clamp(state.resident_blocks / (runs * images), 1,
                                   vo_ceil_div(shape.rois, state.launch.threads / kWarp));
    return state.launch(dim3(unsigned(runs), unsigned(images), unsigned(parts)), call->stream,
                        arguments);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_planes_cuda = {
    .name = "planes",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 2, {1, 2}}, {"warps", 2, {16, 32}}, {"tiled", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
