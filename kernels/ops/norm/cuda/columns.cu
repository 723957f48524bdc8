// layer_norm2d in NCHW. A block holds all channels of a few packs of pixels in shared memory, and a
// thread keeps to one column of packs and to every `down`-th channel. Planes of odd sizes start at
// different phases, but those repeat within `down` channels: a thread's aligned packs then still
// hold the same pixels in all its channels, and only a row's two ends are ragged. DRAM limits it.
#include "kernels/cuda/pace.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/norm/cuda/norm.cuh"

#include <numeric>

namespace vo {
namespace {

enum { THREADS, ACROSS, PACE }; // knobs; the second is the packs in a row of the tile

struct Tiling {
    Divisor across, down; // the block's threads
    int pixels;           // of a tile
    WideDivisor tiles;    // of an image
    Pace pace;
};

struct Arguments {
    Norm norm;
    Tiling tiling;
};

// kAligned: the tensors and their planes are whole packs.
template <typename T, bool kAligned>
__global__ void __launch_bounds__(512) columns(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    const Norm &norm = a.norm;
    const int channels = int(norm.shape.width), across = a.tiling.across.value,
              down = a.tiling.down.value;
    const auto [image, index] = divide(blockIdx.x, a.tiling.tiles);
    const int64_t plane = norm.shape.pixels, first_pixel = index * a.tiling.pixels;
    const int64_t origin = image * channels * plane + first_pixel;
    const int pixels = int(vo_min(a.tiling.pixels, plane - first_pixel));
    const auto lead =
        [&](int channel) { // the elements of a row's first pack that lie before the tile
            return kAligned ? 0
                            : (phase_of(norm.output_at<T>(origin)) / int(sizeof(T)) +
                               channel * int(plane % N)) &
                                  (N - 1);
        };
    const auto [y, x] = divide(threadIdx.x, a.tiling.across);
    const int pixel = x * N - lead(y);
    const int packs =
        y < down && pixel < pixels ? divide(channels - y + down - 1, a.tiling.down).quotient : 0;
    const int64_t offset = origin + y * plane + pixel;

    uint4 *held = shared + threadIdx.x;
    auto *affines = reinterpret_cast<Affine *>(shared + channels * across);
    auto *statistics = reinterpret_cast<Statistics *>(affines + channels);
    await_turn();
    a.tiling.pace.await(blockIdx.x);
    fetch_packs<!kAligned>(held, down * across,
                           reinterpret_cast<const char *>(norm.input_at<T>(offset)),
                           down * plane * sizeof(T), packs, norm.input);
    norm.stage_weights<T>(affines, 0, channels);
    await_packs();

    LaneMoments<N> moments;
    for (int i = 0; i < packs; i++)
        moments.add(widen<T>(held[i * down * across]));
    const auto [even_share, longer_rows] = divide(channels, a.tiling.down);
    const LaneTable<N> table(statistics + staggered(across * N), moments,
                             {even_share, longer_rows * across}, norm.eps, [&](int i, int lane) {
                                 return reinterpret_cast<const T *>(held + i * down * across)[lane];
                             });
    reduce_sets(
        pixels, min(down, channels),
        [&](int set, int row) { return table[row * across * N + lead(row) + set]; },
        [&](int set, Moments whole) { statistics[staggered(set)] = norm.eps.statistics(whole); });
    __syncthreads();

    Statistics own[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        own[i] = statistics[staggered(kAligned ? pixel + i : max(pixel + i, 0))];
    T *output = norm.output_at<T>(offset);
    affines += y;
    with_activation(norm.shape.act, [&](auto activate) {
#pragma unroll 1
        for (int i = 0; i < packs; i++, output += down * plane) {
            const Affine affine = affines[i * down];
            Floats<T> values = widen<T>(held[i * down * across]);
#pragma unroll
            for (int k = 0; k < N; k++)
                values[k] = normalise(values[k], own[k], affine);
            const uint4 bits = narrow<T>(activate(values));
            if (kAligned || (pixel >= 0 && pixel + N <= pixels))
                *reinterpret_cast<uint4 *>(output) = bits;
            else
                held[i * down * across] = bits;
        }
    });
    if (kAligned)
        return;

    // Adjacent threads store a row's ragged ends, which makes one request to L2 of each.
    __syncthreads();
    for (unsigned index = threadIdx.x; index < channels * 2 * N; index += blockDim.x) {
        const int channel = index / (2 * N), edge = index % (2 * N);
        T *row = norm.output_at<T>(origin + channel * plane);
        const Span span(row, pixels);
        if (edge < span.edges)
            row[int(span.edge(edge))] = reinterpret_cast<const T *>(
                shared + channel * across)[lead(channel) + int(span.edge(edge))];
    }
}

struct State {
    Launch<Arguments> launch;
    Tiling tiling;
};

int64_t shared_bytes(int64_t channels, int vector, int threads, int across) {
    return channels * (across * kPackBytes + sizeof(Affine)) +
           staggered(across * vector) * sizeof(Statistics) + lane_table_bytes(threads * vector);
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const norm_shape shape = vo_norm_shape(problem, nullptr);
    const int64_t plane_bytes = shape.pixels * element_bytes(problem);
    const int64_t packs = shape.images * vo_ceil_div(plane_bytes, kPackBytes);
    // Ragged ends cost the same in every row, and narrow rows waste DRAM's bursts.
    const bool is_ragged = plane_bytes % kPackBytes;
    const auto fits = [&](int across) {
        const int64_t wanted = is_ragged ? 128 : across > kLinePacks ? 32 : 64;
        return shape.width * across * kPackBytes <=
               vo_min(wanted * VO_KIB, device->shared_bytes / 5 * 3);
    };
    int across = shape.width <= (is_ragged ? 32 : 8) ? 64 : 32;
    while (across > 2 &&
           (!fits(across) || (across > 4 && 2 * packs < across * device->identity.units)))
        across /= 2;
    const bool is_large = shape.width * vo_min(across * kPackBytes, plane_bytes) > 32 * VO_KIB;
    const bool is_shallow = shape.width <= 48 && !is_ragged;
    int threads = is_shallow ? 128 : is_large && shape.width >= 256 ? 512 : 256;
    while (threads > 128 && shared_bytes(shape.width, kPackBytes / element_bytes(problem), threads,
                                         across) > device->shared_bytes - VO_KIB)
        threads /= 2;
    proposal->config = {{threads, across, is_large ? 130 : 35}};
    return VISOPS_OK;
}

template <typename T>
visops_status prepare_for(vo_kernel *kernel, const norm_shape &shape) {
    constexpr int N = kVector<T>;
    const int threads = kernel->config.values[THREADS];
    const bool aligned = kernel->problem->desc.common.align >= kPackBytes && shape.pixels % N == 0;
    const int period = N / int(std::gcd(shape.pixels, N));
    const int spare = aligned ? 0 : 1; // a pack for the lead
    const int across = int(vo_min(vo_max(vo_ceil_div(shape.pixels, N), 1) + spare,
                                  vo_min(kernel->config.values[ACROSS], threads / period)));
    const int down = threads / across / period * period, pixels = (across - spare) * N;
    State &state = state_of<State>(kernel);
    state.tiling = {Divisor(across), Divisor(down), pixels,
                    WideDivisor(vo_max(vo_ceil_div(shape.pixels, pixels), 1))};
    VO_TRY(accept_blocks(shape.images * state.tiling.tiles.value));
    kernel->guarantee.error_bound = norm_error_bound(kernel->problem, shape.width / down);
    VO_TRY(state.launch.load(kernel->device, aligned ? columns<T, true> : columns<T, false>,
                             threads, shared_bytes(shape.width, N, threads, across)));
    int resident;
    VO_TRY(state.launch.count_resident(kernel->device, resident));
    state.tiling.pace = Pace(kernel->device, kernel->config.values[PACE],
                             shape.width * pixels * sizeof(T), resident);
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, nullptr);
    VO_TRY(vo_norm_accept(&shape, NORM_COLUMNS));
    vo_norm_ask_for_weights(kernel);
    return with_float_type(kernel->problem->desc.common.dtype,
                           [&](auto zero) { return prepare_for<decltype(zero)>(kernel, shape); });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Norm norm(kernel, call);
    return state.launch(norm.shape.images * state.tiling.tiles.value, call->stream,
                        {norm, state.tiling});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_columns_cuda = {
    .name = "columns",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {128, 256, 512}},
              {"across", 6, {2, 4, 8, 16, 32, 64}},
              {"pace", 2, {35, 130}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
