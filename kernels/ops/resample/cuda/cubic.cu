// resize_bicubic with up to four taps each way, of NHWC pixels that are whole packs. A thread walks
// down a band of one column with a pack of channels. It sums each source row across once, and keeps
// the last four. Instructions and the latency of L2 limit it.
#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/cuda/sectors.cuh"
#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo {
namespace {

enum { ROWS }; // the knob: of a band
constexpr int kThreads = 128, kMostRows = 32, kTaps = 4;

// Items are the packs of a row in all images, in the order of the output.
struct Arguments {
    resample_job job;
    int rows, items;
    ExactDivisor<int> bands, packs, width; // the second of a pixel
    bool shares_sectors;                   // the output does, with its gaps
};

// An output's weights for the four pixels that end at `last`, which never falls along the axis.
struct Window {
    Pack<float, kTaps> weights;
    int last;
    Pack<bool, kTaps> is_tap;

    // For each of four threads.
    __device__ __forceinline__ void tabulate(resample_axis axis, int position, int slot,
                                             float scale) {
        const resample_taps taps = resample_taps_of(axis, position);
        const int end = resample_window_of(axis, position, position).end,
                  tap = end - kTaps + slot - taps.first;
        is_tap[slot] = tap >= 0 && tap < taps.count;
        weights[slot] = is_tap[slot] ? resample_weight(axis, taps, tap) * scale : 0;
        if (slot == 0)
            last = end - 1;
    }
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 4) packs(const __grid_constant__ Arguments a) {
    __shared__ Window windows[kMostRows + kThreads]; // down, and then across
    const resample_job &job = a.job;
    const auto [strip, band] = divide(int(blockIdx.x), a.bands);
    const int top = band * a.rows, rows = min(a.rows, job.height - top);
    const int first_pixel = divide(strip * kThreads, a.packs).quotient;
    const int pixels =
        divide(min((strip + 1) * kThreads, a.items) - 1, a.packs).quotient + 1 - first_pixel;
    const float share = resample_first_share(&job);
    for (int i = threadIdx.x; i < kTaps * (rows + pixels); i += kThreads) {
        const int entry = i / kTaps;
        const bool is_down = entry < rows;
        resample_axis axis = is_down ? job.y : job.x;
        __builtin_assume(axis.filter == RESAMPLE_CUBIC || axis.filter == RESAMPLE_CLAMPED_CUBIC);
        windows[entry].tabulate(
            axis, is_down ? top + entry : divide(first_pixel + entry - rows, a.width).remainder,
            i % kTaps, is_down ? 1 / share : share * kMeanShare<T>);
    }
    __syncthreads();
    await_turn();
    const int item = strip * kThreads + threadIdx.x;
    if (item >= a.items)
        return;

    const auto [pixel, pack] = divide(item, a.packs);
    const auto [image, x] = divide(pixel, a.width);
    const Window across = windows[rows + pixel - first_pixel];
    const T *const last = opaque(static_cast<const T *>(job.input) + image * job.input_image +
                                 across.last * job.input_pixel + pack * kVector<T>);
    T *to = static_cast<T *>(job.output) + image * job.output_image + top * job.output_row +
            x * job.output_pixel + pack * kVector<T>;
    int newest = max(windows[0].last - kTaps, -1);
    // So that only the first row waits for DRAM, unless rows are skipped.
    for (int row = newest + 2; row <= min(windows[rows - 1].last, newest + rows + kTaps); row++)
        prefetch_to_l2(last + row * job.input_row);

    Floats<T> held[kTaps] = {};
#pragma unroll 1
    for (int y = 0; y < rows; y++, to += job.output_row) {
        const Window down = windows[y];
#pragma unroll 1
        for (newest = max(newest, down.last - kTaps); newest < down.last;) {
            const T *const from = last + ++newest * job.input_row;
            uint4 bits[kTaps];
#pragma unroll
            for (int t = 0; t < kTaps; t++)
                bits[t] = across.is_tap[t] ? __ldg(reinterpret_cast<const uint4 *>(
                                                 from - (kTaps - 1 - t) * job.input_pixel))
                                           : uint4();
#pragma unroll
            for (int i = 1; i < kTaps; i++)
                held[i - 1] = held[i];
            held[kTaps - 1] = scale(across.weights[0], widen<T>(bits[0]));
#pragma unroll
            for (int t = 1; t < kTaps; t++)
                accumulate(held[kTaps - 1], across.weights[t], widen<T>(bits[t]));
        }
        Floats<T> sums = {};
#pragma unroll
        for (int i = 0; i < kTaps; i++)
            if (down.is_tap[i])
                accumulate(sums, down.weights[i], held[i]);
        store_means(to, sums, a.shares_sectors);
    }
}

double count_items(const resample_job &job) {
    return double(job.images) * job.width *
           double(job.channels * visops_dtype_size(job.dtype) / 16);
}

// Long walks read the fewest rows twice, but there must be threads enough.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    int rows = kMostRows / 2;
    while (rows > 4 &&
           count_items(job) * job.height < double(rows * 3 * kThreads * device->identity.units))
        rows /= 2;
    proposal->config = {{rows}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    if (resample_pack_length(kernel->problem, &job) == 1)
        return vo_decline("it needs NHWC pixels that are whole, aligned packs of 16 bytes");
    if (resample_most_taps(job.y) > kTaps || resample_most_taps(job.x) > kTaps)
        return vo_decline("it takes four taps along each axis");
    if (count_items(job) > 1 << 30)
        return vo_decline("it takes 2^30 packs in a row of all images");
    VO_TRY(accept_blocks(vo_ceil_div(int64_t(count_items(job)), kThreads) *
                         vo_ceil_div(job.height, kernel->config.values[ROWS])));
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    return state_of<Launch<Arguments>>(kernel).load(
        kernel->device,
        with_float_type(job.dtype, [](auto zero) { return &packs<decltype(zero)>; }), kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const resample_job job = vo_resample_job(kernel->problem, call);
    const int64_t size = visops_dtype_size(job.dtype);
    const int rows = kernel->config.values[ROWS], items = int(count_items(job)),
              bands = int(vo_ceil_div(job.height, rows));
    return state_of<Launch<Arguments>>(kernel)(
        dim3(unsigned(vo_ceil_div(items, kThreads) * bands)), call->stream,
        {job, rows, items, ExactDivisor<int>(bands),
         ExactDivisor<int>(int(job.channels * size / 16)), ExactDivisor<int>(job.width),
         shares_sectors(job.output, job.channels * size, job.output_pixel * size)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_bicubic_packs_cuda = {
    .name = "packs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"rows", 4, {4, 8, 16, vo::kMostRows}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
