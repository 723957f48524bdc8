// Depthwise convolutions with square kernels of 3, 5 or 7 taps and strides of 1 or 2, by the kernel
// of kernel.cuh. The knobs are a strip's width and its greatest height. DRAM limits 3x3 kernels,
// and issuing instructions larger ones.
#include "kernels/ops/conv/cuda/depthwise/kernel.cuh"

namespace vo::depthwise {
namespace {

enum { ROWS, COLUMNS };
constexpr int kHeights[] = {1, 2, 4, 7, 10, 14, 20, 32}, kWidths[] = {2, 4, 7, 8};

// A kernel, which may be none, and the channels of its packs.
struct Walker {
    void (*function)(Arguments);
    int channels;
};

template <typename T, int kKernel, int kStride, int kChannels, int kColumns, bool kPlanar>
Walker walker(int columns) {
    using S = Shape<T, kKernel, kStride, kChannels, kColumns, kPlanar>;
    return {columns == kColumns ? walk<S> : nullptr, kChannels};
}

// Wide strips load less for each sum, which pays with 7x7 taps. They leave room for one channel.
// With 3x3 taps there is room for four.
template <typename T, int kKernel>
Walker walker_for(const visops_conv2d_desc *d, int columns) {
    constexpr int kChannels = sizeof(T) == 4 && kKernel == 7 ? 1 : 2;
    const bool is_planar = d->layout == VISOPS_NCHW;
    if (d->stride[0] == 2)
        return is_planar ? walker<T, kKernel, 2, 1, 2, true>(columns)
                         : walker<T, kKernel, 2, kChannels, 2, false>(columns);
    if constexpr (kKernel == 7)
        if (columns > 4)
            return is_planar ? walker<T, 7, 1, 1, 8, true>(columns)
                             : walker<T, 7, 1, 1, 7, false>(columns);
    if constexpr (kKernel == 3 && sizeof(T) == 2)
        if (columns == 2 && !is_planar)
            return walker<T, 3, 1, 4, 2, false>(columns);
    if (!is_planar)
        return walker<T, kKernel, 1, kChannels, 4, false>(columns);
    return columns == 2 ? walker<T, kKernel, 1, 1, 2, true>(columns)
                        : walker<T, kKernel, 1, 1, 4, true>(columns);
}

Walker walker_for(const visops_conv2d_desc *d, int columns) {
    return with_float_type(d->dtype, [&](auto zero) {
        using T = decltype(zero);
        return d->kernel[0] == 3   ? walker_for<T, 3>(d, columns)
               : d->kernel[0] == 5 ? walker_for<T, 5>(d, columns)
                                   : walker_for<T, 7>(d, columns);
    });
}

visops_status accept_window(const visops_conv2d_desc *d) {
    if (d->groups != d->c || d->groups != d->out)
        return vo_decline("it needs groups = c = out");
    const int64_t side = d->kernel[0];
    if (d->kernel[1] != side || (side != 3 && side != 5 && side != 7))
        return vo_decline("it needs a kernel of 3x3, 5x5 or 7x7");
    if (d->stride[0] != d->stride[1] || d->stride[0] > 2)
        return vo_decline("it needs a stride of 1 or 2");
    if (d->dilation[0] > 1 || d->dilation[1] > 1 || d->upsample)
        return vo_decline("it neither dilates nor enlarges");
    if (vo_max(vo_max(d->h, d->w), d->c) > 1 << 30)
        return vo_decline("it takes up to 2^30 rows, columns and channels");
    return VISOPS_OK;
}

struct State {
    Launch<Arguments> launch;
    Arguments arguments;
    int channels; // of a pack

    int64_t threads(int64_t images) const {
        return images * arguments.in_tandem.value * arguments.abreast.value * arguments.packs.value;
    }

    visops_status load(const visops_conv2d_desc *d, const vo_device *device, int columns) {
        const Walker w = walker_for(d, columns);
        if (!w.function)
            return vo_decline("it has no strips of %d columns for this window and layout", columns);
        if (w.channels > 1 && !has_aligned_runs(d, d->c, w.channels))
            return vo_decline("it needs aligned packs of %d channels", w.channels);
        const conv2d_axis y = vo_conv2d_axis(d, 0), x = vo_conv2d_axis(d, 1);
        channels = w.channels;
        Arguments &a = arguments;
        a.height = int(y.input), a.output_height = int(y.output), a.top = y.padding;
        a.width = int(x.input), a.output_width = int(x.output), a.left = x.padding;
        a.packs = ExactDivisor<int>(int(d->c / channels));
        a.abreast = ExactDivisor<int>(int(vo_ceil_div(x.output, columns)));
        a.stores_wide = has_aligned_runs(d, x.output, columns);
        const int sharers = d->layout == VISOPS_NCHW ? a.abreast.value : 1;
        a.staged_packs = int(vo_min(a.packs.value, vo_ceil_div(kThreads - 1, sharers) + 1));
        return launch.load(device, w.function, kThreads,
                           staging_bytes(a.staged_packs * channels * conv2d_taps(d) *
                                         visops_dtype_size(d->dtype)));
    }

    // Into strips of equal height.
    visops_status cut(const visops_conv2d_desc *d, int rows) {
        Arguments &a = arguments;
        a.in_tandem = ExactDivisor<int>(int(vo_ceil_div(a.output_height, rows)));
        a.strip_height = int(vo_ceil_div(a.output_height, a.in_tandem.value));
        return threads(d->n) <= INT32_MAX - kThreads
                   ? VISOPS_OK
                   : vo_decline("it takes fewer than 2^31 strips");
    }
};

// A thread's instructions, roughly. A load over many small planes costs L1 a cycle for each line.
double instructions_of(const visops_conv2d_desc *d, const State &state, int columns) {
    const Arguments &a = state.arguments;
    const int side = int(d->kernel[0]), stride = int(d->stride[0]);
    const double load = d->layout == VISOPS_NCHW ? fmax(9, 3.0 * kWarp / a.abreast.value) : 9;
    const double step = 30 + load * stride * ((columns - 1) * stride + side);
    return 300 + (a.strip_height + (side - 1) / stride) * step +
           a.strip_height * columns * state.channels * (side * side + 4);
}

// A scheduler has a warp of each of its multiprocessor's blocks. The latencies that a wave does not
// hide take as long as two more.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_conv2d_desc *d = conv2d_desc_of(problem);
    VO_TRY(accept_window(d));
    double least = INFINITY;
    for (const int columns : kWidths) {
        State state;
        int resident;
        const visops_status status = state.load(d, device, columns);
        if (status == VISOPS_UNSUPPORTED)
            continue;
        VO_TRY(status);
        VO_TRY(state.launch.count_resident(device, resident));
        for (const int rows : kHeights) {
            if (state.cut(d, rows) != VISOPS_OK)
                continue;
            const int64_t blocks = vo_ceil_div(state.threads(d->n), kThreads);
            const double time = instructions_of(d, state, columns) *
                                double(vo_ceil_div(blocks, device->identity.units) +
                                       2 * vo_ceil_div(blocks, resident));
            if (time < least)
                least = time, proposal->config = {{rows, columns}};
        }
    }
    return least < INFINITY ? VISOPS_OK : VISOPS_UNSUPPORTED; // for the last one's reason
}

visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    VO_TRY(accept_window(d));
    kernel->guarantee.error_bound = vo_conv2d_error_bound(d, double(conv2d_taps(d)) * VO_ROUNDING);
    State &state = state_of<State>(kernel);
    VO_TRY(state.load(d, kernel->device, kernel->config.values[COLUMNS]));
    return state.cut(d, kernel->config.values[ROWS]);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const visops_conv2d_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    const auto pitches = [&](const conv2d_strides &strides, int width) {
        const int64_t pixel = strides.pixel * int64_t(visops_dtype_size(d->dtype));
        return Pitches{pixel, pixel * width};
    };
    Arguments a = state.arguments;
    a.operands = ConvOperands(call);
    a.of_input = pitches(a.operands.of_input, a.width);
    a.of_addend = pitches(a.operands.of_addend, a.output_width);
    a.of_output = pitches(a.operands.of_output, a.output_width);
    a.images = int(d->n);
    return state.launch(unsigned(vo_ceil_div(state.threads(d->n), kThreads)), call->stream, a);
}

} // namespace
} // namespace vo::depthwise

extern "C" const vo_variant vo_conv2d_depthwise_cuda = {
    .name = "depthwise",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"rows", 8, {1, 2, 4, 7, 10, 14, 20, 32}}, {"columns", 4, {2, 4, 7, 8}}},
    .propose = vo::depthwise::propose,
    .prepare = vo::depthwise::prepare,
    .run = vo::depthwise::run,
};
