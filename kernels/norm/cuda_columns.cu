// layer_norm2d in NCHW. A block loads all channels of a few packs of pixels into shared memory. A
// thread keeps to one pack of pixels and takes some of its channels. DRAM limits it.
#include "kernels/common/tile.cuh"
#include "kernels/norm/cuda_norm.cuh"

namespace vo {
namespace {

enum { THREADS, ACROSS }; // knobs; packs in a row of the tile

struct Arguments {
    Norm norm;
    WideDivisor tiles; // of an image
    int across;
};

template <typename T>
__global__ void __launch_bounds__(512) columns(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    const Norm &norm = a.norm;
    const int channels = int(norm.shape.width), across = a.across;
    const auto [image, index] = divide(blockIdx.x, a.tiles);
    const int64_t pixels = norm.shape.pixels, first_pixel = index * across * N;
    const int64_t offset = image * channels * pixels + first_pixel;
    const int count = int(vo_min(across * N, pixels - first_pixel));
    const Tile tile = {shared, across, channels, count * int(sizeof(T))};
    auto *statistics = reinterpret_cast<Statistics *>(shared + channels * across);
    const int down = blockDim.x / across, y = threadIdx.x / across, x = threadIdx.x % across;
    const int first_channel = y < down && x * N < count ? y : channels;

    await_turn();
    load_tile(tile, norm.input_at<T>(offset), pixels, norm.input);
    LaneMoments<N> moments;
    for (int channel = first_channel; channel < channels; channel += down)
        moments.add(widen<T>(tile.row<uint4>(channel)[x]));
    const LaneTable<N> table(statistics + across * N, moments, down * across, channels * across);
    reduce_sets(
        count, min(down, channels),
        [&](int pixel, int row) { return table[row * across * N + pixel]; },
        [&](int pixel, Moments whole) { statistics[pixel] = norm.statistics(whole); });
    __syncthreads();

    T *output = norm.output_at<T>(offset);
    const bool stores_directly = tile.is_aligned_at(output, pixels * sizeof(T));
    uint4 *results = (stores_directly ? reinterpret_cast<uint4 *>(output) : shared) + x;
    const int64_t pitch = stores_directly ? pixels / N : across;
    const auto own = reinterpret_cast<const Pack<Statistics, N> *>(statistics)[x];
#pragma unroll 2
    for (int channel = first_channel; channel < channels; channel += down) {
        const Affine affine = norm.affine<T>(channel);
        Floats<T> values = widen<T>(tile.row<uint4>(channel)[x]);
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = normalise(values[i], own[i], affine);
        results[channel * pitch] = narrow<T>(activate(norm.shape.act, values));
    }
    if (!stores_directly)
        store_tile(tile, output, pixels);
}

struct State {
    Launch<Arguments> launch;
    int across;
    int64_t tiles;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const norm_shape shape = vo_norm_shape(problem, nullptr);
    const int64_t packs =
        shape.images * vo_ceil_div(shape.pixels * element_bytes(problem), kPackBytes);
    int across = 32;
    while (across > 2 && (shape.width * across * kPackBytes > (across > 8 ? 32 : 64) * VO_KIB ||
                          (across > 4 && packs < across * device->identity.units)))
        across /= 2;
    *proposal = {{{256, across}}, 1};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, nullptr);
    VO_TRY(vo_norm_accept(&shape, NORM_COLUMNS));
    const int threads = kernel->config.values[THREADS];
    const int64_t plane_packs =
        vo_ceil_div(shape.pixels * element_bytes(kernel->problem), kPackBytes);
    State &state = state_of<State>(kernel);
    state.across = int(vo_clamp(plane_packs, 1, kernel->config.values[ACROSS]));
    state.tiles = vo_ceil_div(plane_packs, state.across);
    VO_TRY(accept_blocks(shape.images * state.tiles));
    kernel->guarantee.error_bound =
        vo_norm_error_bound(kernel->problem, shape.width / (threads / state.across) + kMergeSteps);
    return with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        constexpr int N = kVector<decltype(zero)>;
        return state.launch.load(kernel->device, columns<decltype(zero)>, threads,
                                 state.across *
                                         (shape.width * kPackBytes + N * sizeof(Statistics)) +
                                     LaneTable<N>::bytes(threads));
    });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Norm norm(kernel, call);
    return state.launch(norm.shape.images * state.tiles, call->stream,
                        {norm, WideDivisor(state.tiles), state.across});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_columns_cuda = {
    .name = "columns",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {128, 256, 512}}, {"across", 5, {2, 4, 8, 16, 32}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
