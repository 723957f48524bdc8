// RoIAlign from a planar map in two passes. A block takes one box and a run of channels.
//
// Down: a thread takes one column of the window in 8 channels, and sums it over the taps of one row
// of bins. That leaves a line in shared memory for each row of bins and group of channels.
// Across: a thread sums one bin from its line, and neighbouring threads write neighbouring outputs.
//
// Blocks go through all boxes before the next channels, so each plane comes from DRAM once. Every
// row of a window in every channel is a request to L2, and their rate limits it. Wider loads do not
// make them fewer.
#include "kernels/ops/roi_align/cuda/table.cuh"

namespace vo {
namespace {

enum { THREADS, CHANNELS, TAPS }; // knobs
constexpr int kMaxThreads = 256, kGroup = 8;
constexpr int kUsualWindow = 32, kSharedBytesForThread = 128;

struct Arguments {
    roi_shape shape;
    Divisor bins_y, bins_x;
    int channels; // of a block
    int shared_bytes;
    bool in_vectors; // whether a bin's channels are written together
};

// A box's lines take whatever shared memory its table leaves. A slot holds one column's sums, as
// 16-byte vectors that lie `slots` apart.
struct Lines {
    const void *window; // the first column's top, in the image's first plane
    int plane;
    Divisor columns;
    int start, slots; // in 16 bytes
};

template <typename real>
constexpr int kVectorsInSlot = kGroup / kVector<real>;

// For the warps where Side::is_wanted.
template <typename T, typename real>
__device__ Lines lay_out(const Arguments &a, const TapTable<real> &table) {
    const roi_shape &shape = a.shape;
    const Side<real> side(shape, blockIdx.x);
    const roi_span own = roi_window(&side.axis);
    const int rows = __shfl_sync(~0U, own.count, 0), columns = __shfl_sync(~0U, own.count, 1);
    table.fill(shape, side, own, rows, side.is_down ? kMeanShare<T> : 1,
               [&](int pixel) { return side.is_down ? pixel * side.level.w : pixel - own.first; });
    const int start = int(table.bytes(shape, rows, columns)) / 16;
    const int plane = side.level.h * side.level.w;
    const T *const image =
        static_cast<const T *>(side.level.data) + int64_t(side.image) * shape.c * plane;
    return {image + __shfl_sync(~0U, own.first, 1), plane, Divisor(max(columns, 1)), start,
            (a.shared_bytes / 16 - start) / kVectorsInSlot<real>};
}

// The loads of kTaps taps are in flight together.
template <int kTaps, typename T>
__device__ __forceinline__ Pack<Real<T>, kGroup> sum_down(const T *top, int plane,
                                                          const roi_tap<Real<T>> *taps, int count) {
    Pack<Real<T>, kGroup> sums = {};
#pragma unroll 1
    for (; count > 0; count -= kTaps, taps += kTaps) {
        Pack<T, kGroup> pixels[kTaps];
        roi_tap<Real<T>> held[kTaps];
#pragma unroll
        for (int t = 0; t < kTaps; t++) {
            if (t < count) {
                held[t] = taps[t];
#pragma unroll
                for (int i = 0; i < kGroup; i++)
                    pixels[t][i] = __ldg(top + unsigned(held[t].pixel + i * plane));
            }
        }
#pragma unroll
        for (int t = 0; t < kTaps; t++)
            if (t < count)
                accumulate(sums, held[t].weight, pixels[t]);
    }
    return sums;
}

// Left to choose, the compiler saves registers by issuing a tap's loads in two rounds.
constexpr int least_blocks(int bytes_in_flight) {
    return bytes_in_flight <= 64 ? 4 : bytes_in_flight <= 128 ? 3 : 2;
}

template <typename T, int kTaps>
__global__ void __launch_bounds__(kMaxThreads, least_blocks(kTaps *kGroup * sizeof(Real<T>)))
    separable(const Arguments a) {
    using real = Real<T>;
    using Vector = Pack<real, kVector<real>>;
    using Slot = Pack<Vector, kVectorsInSlot<real>>;
    extern __shared__ uint4 shared[];
    __shared__ Lines published;
    const roi_shape &shape = a.shape;
    const TapTable<real> table(shape, shared);

    await_turn();
    if (Side<real>::is_wanted(shape))
        if (const Lines lines = lay_out<T>(a, table); threadIdx.x == 0)
            published = lines;
    __syncthreads();

    const Lines lines = published;
    Vector *const slots = reinterpret_cast<Vector *>(shared + lines.start);
    const int plane = lines.plane, first_channel = blockIdx.y * a.channels;
    const T *const window = static_cast<const T *>(lines.window);
    T *const output = opaque(output_at<T>(shape, blockIdx.x, 0, 0));
    // The last group steps back over the one before, so that every group is whole.
    const auto channel_of = [&](int group) {
        return min(first_channel + group * kGroup, shape.c - kGroup);
    };
    const int line_count =
        (min(a.channels, shape.c - first_channel) + kGroup - 1) / kGroup * shape.bins_y;
    const int lines_at_once = divide(lines.slots, lines.columns).quotient;

    for (int first_line = 0; first_line < line_count; first_line += lines_at_once) {
        const int count = min(lines_at_once, line_count - first_line);
        if (first_line)
            __syncthreads();

        for (int slot = threadIdx.x; slot < count * lines.columns.value; slot += blockDim.x) {
            const auto [line, x] = divide(slot, lines.columns);
            const auto [group, y] = divide(first_line + line, a.bins_y);
            const roi_span span = table.down[y];
            const Slot sums = bit_cast<Slot>(
                sum_down<kTaps>(opaque(window + int64_t(channel_of(group)) * plane + x), plane,
                                table.taps + span.first, span.count));
#pragma unroll
            for (int i = 0; i < kVectorsInSlot<real>; i++)
                slots[i * lines.slots + slot] = sums[i];
        }
        __syncthreads();

        for (int item = threadIdx.x; item < count * shape.bins_x; item += blockDim.x) {
            const auto [line, x] = divide(item, a.bins_x);
            const auto [group, y] = divide(first_line + line, a.bins_y);
            const Vector *const row = slots + line * lines.columns.value;
            const roi_span span = table.across[x];
            Slot sums = {};
#pragma unroll 1
            for (int t = span.first; t < span.first + span.count; t++) {
                const roi_tap<real> tap = table.taps[t];
#pragma unroll
                for (int i = 0; i < kVectorsInSlot<real>; i++)
                    accumulate(sums[i], tap.weight, load(row + i * lines.slots + tap.pixel));
            }
            T *const at = output + (channel_of(group) * int(shape.output_channel) +
                                    (y * shape.bins_x + x) * int(shape.output_bin));
            const auto means = whole_mean<T>(bit_cast<Pack<real, kGroup>>(sums));
            if (a.in_vectors)
                store_vectors(at, means);
            else
                store_elements(at, int(shape.output_channel), means);
        }
    }
}

struct State {
    Launch<Arguments> launch;
    Arguments arguments;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_roi_align_desc *desc = roi_desc_of(problem);
    // More channels spread a table's cost, but large boxes make a long tail unless blocks are many.
    const int64_t planes_of_unit = desc->rois * desc->c / device->identity.units;
    const int fewest = desc->pooled[0] <= kGroup && planes_of_unit >= 64 ? 2 * kGroup : kGroup;
    int channels = 32;
    while (channels > fewest && planes_of_unit < 16 * channels)
        channels /= 2;
    // Latency limits few blocks. In many, 16-bit taps cost their conversions even where a bin has
    // fewer.
    const int64_t blocks_of_unit = planes_of_unit / channels;
    const int taps = visops_dtype_size(desc->dtype) == 2 && blocks_of_unit >= 6 ? 2 : 4;
    proposal->config = {{blocks_of_unit < 3 ? 256 : 128, channels, taps}};
    return VISOPS_OK;
}

template <typename T>
visops_status load_kernel(vo_kernel *kernel, const roi_shape &shape) {
    using Table = TapTable<Real<T>>;
    const int threads = kernel->config.values[THREADS], taps = kernel->config.values[TAPS];
    // Even the largest table must leave room for one line.
    const int64_t shared_bytes =
        vo_max(Table::bytes(shape, kUsualWindow, kUsualWindow) + threads * kSharedBytesForThread,
               Table::bytes(shape, shape.h, shape.w) + shape.w * kGroup * sizeof(Real<T>));
    const auto function = taps == 1   ? separable<T, 1>
                          : taps == 2 ? separable<T, 2>
                                      : separable<T, 4>;
    State &state = state_of<State>(kernel);
    state.arguments = {shape,
                       Divisor(shape.bins_y),
                       Divisor(shape.bins_x),
                       kernel->config.values[CHANNELS],
                       int(shared_bytes),
                       shape.output_channel == 1 && shape.output_in_vectors};
    return state.launch.load(kernel->device, function, threads, shared_bytes);
}

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->c < kGroup)
        return vo_decline("it needs %d channels or more", kGroup);
    if (desc->pooled[0] > 1024 || desc->pooled[1] > 256)
        return vo_decline("it takes up to 1024x256 bins");
    if (vo_ceil_div(desc->c, kernel->config.values[CHANNELS]) > kMaxGridY)
        return vo_decline("its grid has no room for so many channels");
    const roi_shape shape = vo_roi_shape(kernel->problem);
    if (vo_max(desc->h * desc->w * kGroup, shape.output_box) > INT32_MAX)
        return vo_decline("a plane or a box's output is too large for 32-bit offsets");
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return with_type(desc->dtype,
                     [&](auto zero) { return load_kernel<decltype(zero)>(kernel, shape); });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    auto [launch, a] = state_of<State>(kernel);
    vo_roi_bind(&a.shape, kernel, call);
    return launch(dim3(a.shape.rois, unsigned(vo_ceil_div(a.shape.c, a.channels))), call->stream,
                  a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_separable_cuda = {
    .name = "separable",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 3, {64, 128, 256}},
              {"channels", 4, {8, 16, 32, 64}},
              {"taps", 3, {1, 2, 4}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
