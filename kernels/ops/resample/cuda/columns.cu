// Resampling straight from global memory, for any size. A thread walks down a band of one column,
// in one channel or a pack of them. It sums each source row across once, and keeps the last two.
// DRAM limits it in packs, and otherwise instructions and the latency of its loads.
#include "kernels/cuda/sectors.cuh"
#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo {
namespace {

enum { ROWS }; // knobs
constexpr int kThreads = 128, kMostRows = 32;
constexpr int kLead = 2;       // rows, of a prefetch before its store
constexpr int kTabulated = 32; // taps across of a curve; further ones are worked out for each row

// Items are the columns of all images, in the order of the output.
struct Arguments {
    resample_job job;
    int rows;
    int64_t bands, blocks_in_band, items;
    WideDivisor fastest, slowest; // columns and packs, one way round or the other
};

template <bool kIsTriangle>
__device__ __forceinline__ float weight_of(resample_axis axis, resample_taps taps, int tap) {
    return kIsTriangle ? triangle_weight(axis, taps, tap) : resample_weight(axis, taps, tap);
}

template <bool kIsTriangle>
__device__ __forceinline__ resample_taps taps_at(resample_axis axis, int position) {
    if (position < 0 || position >= axis.out)
        return {};
    return kIsTriangle ? triangle_taps_of(axis, position) : resample_taps_of(axis, position);
}

template <typename Source, int N, bool kIsTriangle>
struct Across {
    int64_t image;
    int colour;          // of a frame
    const Source *first; // of anything else, in row 0
    resample_taps taps;
    float held[2];

    __device__ Across(const resample_job &job, int64_t its_image, int64_t c, resample_taps of)
        : image(its_image), colour(int(c)),
          first(static_cast<const Source *>(job.input) + image * job.input_image + c +
                of.first * job.input_pixel),
          taps(of), held{of.count ? weight_of<kIsTriangle>(job.x, of, 0) : 0,
                         of.count > 1 ? weight_of<kIsTriangle>(job.x, of, 1) : 0} {
        if constexpr (!kIsTriangle) {
#pragma unroll 1
            for (int t = 2; t < min(of.count, kTabulated); t++)
                tabulated(t) = resample_weight(job.x, of, t);
        }
    }

    __device__ static float &tabulated(int tap) {
        __shared__ float weights[kTabulated][kThreads];
        return weights[tap][threadIdx.x];
    }

    __device__ Pack<float, N> fetch(const resample_job &job, int row, int tap) const {
        const Source *const from = first + row * job.input_row + tap * job.input_pixel;
        if constexpr (kIsFrame<Source>)
            return {frame_colour(&job, image, row, taps.first + tap, colour)};
        else if constexpr (N == 1)
            return {float(*from)};
        else
            return widen<Source>(*reinterpret_cast<const uint4 *>(from));
    }

    __device__ Pack<float, N> operator()(const resample_job &job, int row) const {
        // Without a branch, both loads are in flight together.
        const Pack<float, N> second = fetch(job, row, taps.count > 1);
        Pack<float, N> sums = scale(held[0], fetch(job, row, 0));
#pragma unroll
        for (int i = 0; i < N; i++)
            sums[i] = taps.count > 1 ? fmaf(held[1], second[i], sums[i]) : sums[i];
        int t = 2;
        if constexpr (!kIsTriangle) {
#pragma unroll 4
            for (; t < min(taps.count, kTabulated); t++)
                accumulate(sums, tabulated(t), fetch(job, row, t));
        }
#pragma unroll(kIsTriangle ? 2 : 1)
        for (; t < taps.count; t++)
            accumulate(sums, weight_of<kIsTriangle>(job.x, taps, t), fetch(job, row, t));
        return sums;
    }
};

template <typename Source, int N, bool kIsTriangle, bool kSharesSectors>
__device__ __forceinline__ void walk(const Arguments &a, int64_t item, int top, int rows,
                                     const resample_taps *down) {
    const resample_job &job = a.job;
    const auto [rest, fast] = divide(item, a.fastest);
    const auto [image, slow] = divide(rest, a.slowest);
    const int64_t x = job.output_channel == 1 ? slow : fast,
                  c = (job.output_channel == 1 ? fast : slow) * N;
    const float first_share = kIsTriangle ? 1 : resample_first_share(&job);
    resample_taps own = taps_at<kIsTriangle>(job.x, int(x) - job.left);
    own.share *= kMeanShare<Source> * first_share;
    const Channel<Source> channel(job, kIsFrame<Source> ? int(c) : 0, own.count);
    const Across<Source, N, kIsTriangle> across(job, image, c, own);
    const int64_t start =
        image * job.output_image + c * job.output_channel +
        (kIsFrame<Source> ? resample_column_offset(&job, int(x)) : x * job.output_pixel);
    Source *to = static_cast<Source *>(job.output) + start + top * job.output_row; // but for frames

    const auto prefetch = [&](int y, const Source *pack) {
        if (kSharesSectors && y < rows &&
            is_in_shared_sector(reinterpret_cast<const uint4 *>(pack), !c, c + N == job.channels))
            prefetch_to_l2(pack);
    };
#pragma unroll
    for (int y = 0; y < kLead; y++)
        prefetch(y, to + y * job.output_row);

    Pack<float, N> older = {}, newer = {};
    int older_row = -1, newer_row = -1;
#pragma unroll 1
    for (int y = 0; y < rows; y++, to += job.output_row) {
        prefetch(y + kLead, to + kLead * job.output_row);
        resample_taps taps = load(down + y);
        taps.share /= first_share;
        const int count = kIsFrame<Source> && !across.taps.count ? 0 : taps.count;
        Pack<float, N> sums = {};
#pragma unroll 1
        for (int t = 0; t < count; t++) {
            const int row = taps.first + t;
            const float weight = weight_of<kIsTriangle>(job.y, taps, t);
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
        if constexpr (kIsFrame<Source>)
            scatter<1, int64_t>(job, start, {resample_row_offset(&job, top + y)},
                                {count ? channel.finish(sums[0]) : job.fill[c]});
        else if constexpr (N == 1)
            store_streaming(to, Source(channel.finish(sums[0])));
        else
            store_means(to, sums, kSharesSectors);
    }
}

template <typename Source, int N, bool kIsTriangle, bool kSharesSectors = false>
__global__ void __launch_bounds__(kThreads) columns(const __grid_constant__ Arguments a) {
    __shared__ resample_taps down[kMostRows];
    await_turn();
    for (int64_t block = blockIdx.x; block < a.bands * a.blocks_in_band; block += gridDim.x) {
        const int top = int(block % a.bands) * a.rows, rows = min(a.rows, a.job.height - top);
        __syncthreads();
        if (int(threadIdx.x) < rows)
            down[threadIdx.x] = taps_at<kIsTriangle>(a.job.y, top + int(threadIdx.x) - a.job.top);
        __syncthreads();
        if (const int64_t item = block / a.bands * kThreads + threadIdx.x; item < a.items)
            walk<Source, N, kIsTriangle, kSharesSectors>(a, item, top, rows, down);
    }
}

template <typename T, int N, bool kSharesSectors = false>
auto kernel_for(const resample_job &job) {
    return job.x.filter == RESAMPLE_TRIANGLE ? &columns<T, N, true, kSharesSectors>
                                             : &columns<T, N, false, kSharesSectors>;
}

// Packs that share sectors with the output's gaps have a kernel apart, as its tests slow the
// others.
struct State {
    Launch<Arguments> usual, sharing;
};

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
    VO_TRY(accept_floats(job));
    const bool in_packs = resample_pack_length(kernel->problem, &job) > 1;
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    const auto function = with_float_type(job.dtype, [&](auto zero) {
        using T = decltype(zero);
        if (job.input_dtype == VISOPS_U8)
            return &columns<uint8_t, 1, false>;
        return in_packs ? kernel_for<T, kVector<T>>(job) : kernel_for<T, 1>(job);
    });
    State &state = state_of<State>(kernel);
    VO_TRY(state.usual.load(kernel->device, function, kThreads, 0));
    state.sharing = state.usual;
    if (!in_packs || !vo_is_pitched(kernel->problem))
        return VISOPS_OK;
    const auto sharing = with_float_type(job.dtype, [&](auto zero) {
        using T = decltype(zero);
        return kernel_for<T, kVector<T>, true>(job);
    });
    return state.sharing.load(kernel->device, sharing, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const resample_job job = vo_resample_job(kernel->problem, call);
    const int rows = kernel->config.values[ROWS];
    const int64_t packs = job.channels / resample_pack_length(kernel->problem, &job),
                  items = job.images * job.width * packs;
    const int64_t size = visops_dtype_size(job.dtype);
    const bool is_interleaved = job.output_channel == 1;
    const Arguments a = {job,
                         rows,
                         vo_ceil_div(job.height, rows),
                         vo_ceil_div(items, kThreads),
                         items,
                         WideDivisor(is_interleaved ? packs : job.width),
                         WideDivisor(is_interleaved ? job.width : packs)};
    const State &state = state_of<State>(kernel);
    const bool shares =
        is_interleaved && shares_sectors(job.output, job.channels * size, job.output_pixel * size);
    return (shares ? state.sharing : state.usual)(strided_grid(a.bands * a.blocks_in_band),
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
