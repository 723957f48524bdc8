// Resampling straight from global memory, for any size. A thread walks down a band of one column,
// in one channel or a pack of them. It sums each source row across once, and keeps the last two.
// DRAM limits it in packs, and otherwise instructions and the latency of its loads.
#include "kernels/cuda/sectors.cuh"
#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo {
namespace {

enum { ROWS }; // knobs
constexpr int kThreads = 128, kMostRows = 32;

// Items are the columns of all images, in the order of the output.
struct Arguments {
    resample_job job;
    int rows;
    int64_t bands, blocks_in_band, items;
    WideDivisor fastest, slowest; // columns and packs, one way round or the other
    bool shares_sectors;          // the output does, with its gaps
};

template <typename Source, int N>
struct Across {
    const Source *first; // in row 0
    resample_taps taps;
    float held[2];

    __device__ Across(const resample_job &job, const Source *channel, resample_taps of)
        : first(channel + of.first * job.input_pixel),
          taps(of), held{resample_weight(job.x, of, 0),
                         of.count > 1 ? resample_weight(job.x, of, 1) : 0} {}

    __device__ static Pack<float, N> fetch(const Source *from) {
        if constexpr (N == 1)
            return {float(*from)};
        else
            return widen<Source>(*reinterpret_cast<const uint4 *>(from));
    }

    __device__ Pack<float, N> operator()(const resample_job &job, int row) const {
        const Source *const from = first + row * job.input_row;
        const Pack<float, N> second =
            taps.count > 1 ? fetch(from + job.input_pixel) : Pack<float, N>();
        Pack<float, N> sums = scale(held[0], fetch(from));
        accumulate(sums, held[1], second);
#pragma unroll 2
        for (int t = 2; t < taps.count; t++)
            accumulate(sums, resample_weight(job.x, taps, t), fetch(from + t * job.input_pixel));
        return sums;
    }
};

template <typename Source, typename T, int N>
__device__ __forceinline__ void walk(const Arguments &a, int64_t item, int top, int rows,
                                     const resample_taps *down) {
    const resample_job &job = a.job;
    const auto [rest, fast] = divide(item, a.fastest);
    const auto [image, slow] = divide(rest, a.slowest);
    const int64_t x = job.output_channel == 1 ? slow : fast,
                  c = (job.output_channel == 1 ? fast : slow) * N;
    resample_taps own = resample_taps_at(job.x, int(x) - job.left);
    own.share *= kMeanShare<Source>;
    const Channel<Source> channel(job, kIsFrame<Source> ? int(c) : 0, own.count);
    const Across<Source, N> across(job,
                                   static_cast<const Source *>(job.input) +
                                       image * job.input_image +
                                       (kIsFrame<Source> ? channel.source : c),
                                   own);
    T *to = static_cast<T *>(job.output) + image * job.output_image + c * job.output_channel +
            top * job.output_row + x * job.output_pixel;

    Pack<float, N> older = {}, newer = {};
    int older_row = -1, newer_row = -1;
#pragma unroll 1
    for (int y = 0; y < rows; y++, to += job.output_row) {
        const resample_taps taps = load(down + y);
        const int count = kIsFrame<Source> && !across.taps.count ? 0 : taps.count;
        Pack<float, N> sums = {};
#pragma unroll 1
        for (int t = 0; t < count; t++) {
            const int row = taps.first + t;
            const float weight = resample_weight(job.y, taps, t);
            if (row == older_row) {
                accumulate(sums, weight, older);
                continue;
            }
            if (row != newer_row) {
                older = newer;
                older_row = newer_row;
                newer = across(job, newer_row = row);
            }
            accumulate(sums, weight, newer);
        }
        if constexpr (N == 1)
            store_streaming(to, T(kIsFrame<Source> && !count ? job.fill : channel.finish(sums[0])));
        else if (const uint4 bits = narrow<T>(whole_mean<T>(sums)); a.shares_sectors)
            *reinterpret_cast<uint4 *>(to) = bits; // so that it waits in L2 for its sector's rest
        else
            store_streaming(reinterpret_cast<uint4 *>(to), bits);
    }
}

template <typename Source, typename T, int N>
__global__ void __launch_bounds__(kThreads) columns(const __grid_constant__ Arguments a) {
    __shared__ resample_taps down[kMostRows];
    await_turn();
    for (int64_t block = blockIdx.x; block < a.bands * a.blocks_in_band; block += gridDim.x) {
        const int top = int(block % a.bands) * a.rows, rows = min(a.rows, a.job.height - top);
        __syncthreads();
        if (int(threadIdx.x) < rows)
            down[threadIdx.x] = resample_taps_at(a.job.y, top + int(threadIdx.x) - a.job.top);
        __syncthreads();
        if (const int64_t item = block / a.bands * kThreads + threadIdx.x; item < a.items)
            walk<Source, T, N>(a, item, top, rows, down);
    }
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    const int length = resample_pack_length(problem, &job);
    // Long walks read the fewest rows twice, but there must be threads enough. The longest can
    // save only a little more, and can lose much.
    const int64_t items = job.images * job.width * job.channels / length;
    int rows = kMostRows / 2;
    while (rows > 2 &&
           items * job.height < int64_t(rows) * device->identity.units * kMaxThreads / 2)
        rows /= 2;
    proposal->config = {{rows}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    const bool in_packs = resample_pack_length(kernel->problem, &job) > 1;
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    const auto function = with_types_of(job, [&](auto source, auto result) {
        using T = decltype(result);
        return in_packs ? &columns<T, T, kVector<T>> : &columns<decltype(source), T, 1>;
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const resample_job job = vo_resample_job(kernel->problem, call);
    const int rows = kernel->config.values[ROWS];
    const int64_t packs = job.channels / resample_pack_length(kernel->problem, &job),
                  items = job.images * job.width * packs;
    const int64_t size = visops_dtype_size(job.dtype);
    const bool is_interleaved = job.output_channel == 1;
    const Arguments a = {
        job,
        rows,
        vo_ceil_div(job.height, rows),
        vo_ceil_div(items, kThreads),
        items,
        WideDivisor(is_interleaved ? packs : job.width),
        WideDivisor(is_interleaved ? job.width : packs),
        is_interleaved && shares_sectors(job.output, job.channels * size, job.output_pixel * size)};
    return state_of<Launch<Arguments>>(kernel)(strided_grid(a.bands * a.blocks_in_band),
                                               call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resample_columns_cuda = {
    .name = "columns",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"rows", 5, {2, 4, 8, 16, vo::kMostRows}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
