// RoIAlign from a planar map in two passes. A block takes one box and a run of channels.
//
// Down: a thread reads a few neighbouring pixels, in one load for each row and channel, and sums
// them over the taps of one row of bins. That leaves a line in shared memory for each row of bins.
// Across: a thread sums one bin from its line, and neighbouring threads write neighbouring outputs.
//
// Blocks go through all boxes before the next channels, so each plane comes from DRAM once. The
// windows' traffic from L2 limits it.
#include "kernels/roi_align/cuda_pooling.cuh"
#include "kernels/roi_align/cuda_table.cuh"

namespace vo {
namespace {

enum { THREADS, CHANNELS, FORM }; // knobs
constexpr int kMaxThreads = 256;



struct Arguments {
    Pooling pooling;
    Divisor bins_y, bins_x;
    int channels; // of a block
    int shared_bytes;
    bool in_vectors; // whether a bin's channels are written together
};

// Where a box's lines lie in shared memory, which is whatever its table leaves.
struct Lines {
    int image, first_column;
    Divisor loads;     // across the window
    int start, stride; // in 16 bytes
};

// A slot holds what one thread sums down: kWidth pixels of kGroup channels, as 16-byte vectors of
// channels that lie `stride` apart. With a stride of 2 modulo 8, neither writing neighbouring slots
// nor reading neighbouring pixels meets a bank twice.
VO_INLINE int stride_within(int slots) {
    return ((slots - 2) & ~7) + 2;
}

template <typename T, int kWidth, int kGroup, int kTaps>
__global__ void __launch_bounds__(kMaxThreads) separable(const Arguments a) {
    using real = Real<T>;
    using Pixels = Pack<T, kWidth>;
    using Channels = Pack<real, kVector<real>>;
    constexpr int kParts = kGroup / kVector<real>;

    extern __shared__ uint4 shared[];
    __shared__ Lines published;
    const roi_shape &shape = a.pooling.shape;
    const int first_channel = blockIdx.y * a.channels;

    const TapTable<real> table(shape, shared);

    await_turn();
    if (threadIdx.x < shape.bins_y + shape.bins_x) {
        const roi_box<real> box = a.pooling.box<real>(blockIdx.x);
        const roi_span rows = roi_window(&box.y), columns = roi_window(&box.x);
        const int first_column = columns.first & -kWidth;
        const int start = int(table.bytes(shape, rows.count, columns.count)) / 16;
        const int stride = stride_within((a.shared_bytes / 16 - start) / (kWidth * kParts));
        // A row becomes an offset in the plane, and a column one among the slots.
        table.fill(shape, box, rows, columns, [&](bool is_down, unsigned pixel) {
            return int(is_down ? pixel * (shape.w / kWidth) : pixel % kWidth * stride + (pixel - first_column) / kWidth);
        });
        const int loads = (columns.first + columns.count - first_column + kWidth - 1) / kWidth;
        if (threadIdx.x == 0)
            published = {box.image, first_column, Divisor(max(loads, 1)), start, stride};
    }
    __syncthreads();

    const Lines lines = published;
    Channels *const slots = reinterpret_cast<Channels *>(shared + lines.start);
    const int plane = int(shape.input_channel) / kWidth;
    const Pixels *const window =
        reinterpret_cast<const Pixels *>(static_cast<const T *>(a.pooling.input) +
                                         lines.image * shape.input_image + lines.first_column);
    T *const output = a.pooling.output_at<T>(blockIdx.x, 0, 0);
    // The last group steps back over the one before, so that every group is whole.
    const auto channel_of = [&](int group) {
        return min(first_channel + group * kGroup, shape.c - kGroup);
    };
    const int line_count =
        (min(a.channels, shape.c - first_channel) + kGroup - 1) / kGroup * shape.bins_y;
    const int lines_at_once = divide(lines.stride, lines.loads).quotient;

    for (int first_line = 0; first_line < line_count; first_line += lines_at_once) {
        const int count = min(lines_at_once, line_count - first_line);
        if (first_line)
            __syncthreads();

        for (int slot = threadIdx.x; slot < count * lines.loads.value; slot += blockDim.x) {
            const auto [line, x] = divide(slot, lines.loads);
            const auto [group, y] = divide(first_line + line, a.bins_y);
            const Pixels *const top = window + int64_t(channel_of(group)) * plane + x;
            const roi_span span = table.down[y];
            Pack<real, kWidth> sums[kGroup] = {};
#pragma unroll 1
            for (int first = 0; first < span.count; first += kTaps) {
                Pixels pixels[kTaps][kGroup];
                roi_tap<real> taps[kTaps];
#pragma unroll
                for (int t = 0; t < kTaps; t++) {
                    if (t == 0 || first + t < span.count) {
                        taps[t] = table.taps[span.first + first + t];
#pragma unroll
                        for (int i = 0; i < kGroup; i++)
                            pixels[t][i] = load(top + (taps[t].pixel + i * plane));
                    }
                }
#pragma unroll
                for (int t = 0; t < kTaps; t++)
#pragma unroll
                    for (int i = 0; i < kGroup; i++)
                        if (t == 0 || first + t < span.count)
                            accumulate(sums[i], taps[t].weight, pixels[t][i]);
            }
#pragma unroll
            for (int vector = 0; vector < kParts * kWidth; vector++) {
                Channels channels;
#pragma unroll
                for (int i = 0; i < kVector<real>; i++)
                    channels[i] = sums[vector / kWidth * kVector<real> + i][vector % kWidth];
                slots[vector * lines.stride + slot] = channels;
            }
        }
        __syncthreads();

        for (int item = threadIdx.x; item < count * shape.bins_x; item += blockDim.x) {
            const auto [line, x] = divide(item, a.bins_x);
            const auto [group, y] = divide(first_line + line, a.bins_y);
            const Channels *const row = slots + line * lines.loads.value;
            const roi_span span = table.across[x];
            Pack<Channels, kParts> sums = {};
#pragma unroll 1
            for (int t = 0; t < span.count; t++) {
                const roi_tap<real> tap = table.taps[span.first + t];
#pragma unroll
                for (int part = 0; part < kParts; part++)
                    accumulate(sums[part], tap.weight,
                               load(row + part * kWidth * lines.stride + tap.pixel));
            }
            T *const at = output + (channel_of(group) * int(shape.output_channel) + (y * shape.bins_x + x) * int(shape.output_bin));
            if (a.in_vectors)
                store_vectors(at, bit_cast<Pack<real, kGroup>>(sums));
            else
                store_elements(at, int(shape.output_channel), bit_cast<Pack<real, kGroup>>(sums));
        }
    }
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{128, 32, 41}}, 2};
    return VISOPS_OK;
}

template <typename T, int kWidth, int kGroup, int kTaps>
visops_status load_kernel(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    if (desc->c < kGroup)
        return vo_decline("it needs %d channels or more", kGroup);
    if (vo_max(desc->h * desc->w * kGroup, vo_roi_shape(desc).output_box) > INT32_MAX)
        return vo_decline("a plane or a box's output is too large for 32-bit offsets");
    // A slot for each thread beside a usual table, and at least one line beside the largest.
    constexpr int64_t slot_bytes = kWidth * kGroup * sizeof(Real<T>);
    const int threads = kernel->config.values[THREADS];
    const int64_t usual = TapTable<Real<T>>::bytes(vo_roi_shape(desc), 32, 32);
    const int64_t shared_bytes = vo_max(usual + (threads + 2) * slot_bytes * (kWidth == 1 ? 4 : 1),
                                        TapTable<Real<T>>::bytes(vo_roi_shape(desc), int(desc->h), int(desc->w)) + (desc->w / kWidth + 10) * slot_bytes);
    return state_of<Launch<Arguments>>(kernel).load(kernel->device,
                                                    separable<T, kWidth, kGroup, kTaps>, threads,
                                                    vo_round_up(shared_bytes, 16));
}

template <typename T, int kWidth>
visops_status load_form(vo_kernel *kernel) {
    switch (kernel->config.values[FORM]) {
    case 41:
        return load_kernel<T, kWidth, 4, 1>(kernel);
    case 42:
        return load_kernel<T, kWidth, 4, 2>(kernel);
    case 44:
        return load_kernel<T, kWidth, 4, 4>(kernel);
    case 81:
        return load_kernel<T, kWidth, 8, 1>(kernel);
    default:
        return load_kernel<T, kWidth, 8, 2>(kernel);
    }
}

visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->pooled[0] > 1024 || desc->pooled[1] > 256)
        return vo_decline("it takes up to 1024x256 bins");
    if (vo_ceil_div(desc->c, kernel->config.values[CHANNELS]) > kMaxGridY)
        return vo_decline("its grid has no room for so many channels");
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return with_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        constexpr int kWidth = kVector<Real<T>>;
        const bool is_wide = desc->w % kWidth == 0 && desc->align >= int(kWidth * sizeof(T));
        return is_wide ? load_form<T, kWidth>(kernel) : load_form<T, 1>(kernel);
    });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto &launch = state_of<Launch<Arguments>>(kernel);
    const Pooling pooling(call);
    const roi_shape &shape = pooling.shape;
    const int channels = kernel->config.values[CHANNELS];
    return launch(dim3(shape.rois, unsigned(vo_ceil_div(shape.c, channels))), call->stream,
                  {pooling, Divisor(shape.bins_y), Divisor(shape.bins_x), channels,
                   launch.shared_bytes, shape.output_channel == 1 && shape.output_in_vectors});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_roi_align_separable_cuda = {
    .name = "separable",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {64, 128, 256}},
              {"channels", 3, {16, 32, 64}},
              {"form", 5, {41, 42, 44, 81, 82}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
