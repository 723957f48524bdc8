// Convolutions with few output channels, by the kernel of kernel.cuh. It reads the input once, but
// for the tiles' margins, which meet in L2. The knob `pixels` is the most in a tile of the input.
// DRAM limits aligned 16-bit NHWC, and L1 and issuing instructions the rest.
#include "kernels/ops/conv/cuda/taps/kernel.cuh"

namespace vo::taps {
namespace {

enum { PIXELS };
constexpr int kTilePixels[] = {1024, 512, 256, 128};

// Into equal tiles of at most `room` pixels of the input, which must hold a window.
Axis cut(const conv2d_axis &axis, int room) {
    const int64_t tiles = vo_ceil_div(axis.output, (room - conv2d_span(axis, 1)) / axis.stride + 1);
    const int64_t outputs = vo_ceil_div(axis.output, tiles);
    return {int(axis.input),
            int(axis.output),
            axis.kernel,
            axis.stride,
            axis.padding,
            axis.dilation,
            Divisor(int(outputs)),
            Divisor(int(conv2d_span(axis, outputs))),
            ExactDivisor<int>(int(tiles))};
}

// Halves the tiles' width while it holds a window. In NCHW, each of their rows costs another
// sector.
visops_status choose_tiles(const visops_conv2d_desc *d, int pixels, Arguments &a) {
    const conv2d_axis y = vo_conv2d_axis(d, 0), x = vo_conv2d_axis(d, 1);
    if (conv2d_span(y, 1) > pixels / 2 / conv2d_span(x, 1))
        return vo_decline("a window would fill over half of its tile");
    const int margin = d->layout == VISOPS_NCHW ? int(32 / visops_dtype_size(d->dtype)) : 0;
    int64_t least = INT64_MAX;
    for (int room = pixels; room >= conv2d_span(x, 1); room /= 2) {
        const Axis across = cut(x, room);
        if (pixels / across.inputs.value < conv2d_span(y, 1))
            continue;
        const Axis down = cut(y, pixels / across.inputs.value);
        const int64_t cost =
            int64_t(down.tiles.value) * across.tiles.value * (pixels + down.inputs.value * margin);
        if (cost < least)
            least = cost, a.y = down, a.x = across;
    }
    return d->n * a.y.tiles.value * a.x.tiles.value <= 1 << 30
               ? VISOPS_OK
               : vo_decline("it takes up to 2^30 tiles");
}

void lay_out_terms(const visops_conv2d_desc *d, int pixels, Arguments &a) {
    a.channels = int(d->c), a.outputs = int(d->out);
    a.taps = Divisor(int(conv2d_taps(d)));
    a.terms = Divisor(a.outputs * a.taps.value);
    a.pitch = pixels + 8; // quads store eight pixels of a term each, in banks of their own
    for (int term = 0; term < a.terms.value; term++)
        a.offsets[term] = term * a.pitch +
                          term % a.taps.value / a.x.kernel * a.y.dilation * a.x.inputs.value +
                          term % a.x.kernel * a.x.dilation;
}

template <typename Math, bool kWide>
auto function_for(int blocks) {
    return blocks == 2   ? multiply<Math, 2, kWide>
           : blocks == 3 ? multiply<Math, 3, kWide>
                         : multiply<Math, 5, kWide>;
}

struct State {
    Launch<Arguments> launch;
    Arguments arguments;
    int resident;

    int tiles(int64_t images) const {
        return int(images * arguments.y.tiles.value * arguments.x.tiles.value);
    }

    visops_status load(const visops_conv2d_desc *d, const vo_device *device, int pixels) {
        if (d->groups > 1 || !d->c || !d->out || d->upsample)
            return vo_decline("it needs one group with channels, and does not enlarge");
        if (d->out > kMostTerms / conv2d_taps(d))
            return vo_decline("its outputs times its taps must be at most %d", kMostTerms);
        if (vo_max(d->h, d->w) > 1 << 30 || d->c > 1 << 16)
            return vo_decline("it takes up to 2^30 rows and columns, and 2^16 channels");
        VO_TRY(choose_tiles(d, pixels, arguments));
        lay_out_terms(d, pixels, arguments);
        const int terms = arguments.terms.value, size = int(visops_dtype_size(d->dtype));
        const int blocks = terms <= 2 * kWarpRows ? 2 : terms <= 3 * kWarpRows ? 3 : 5;
        const bool is_wide = d->layout == VISOPS_NHWC && has_aligned_runs(d, d->c, 16 / size);
        const auto function = with_full_math(d->dtype, [&](auto math) {
            using Math = decltype(math);
            return is_wide ? function_for<Math, true>(blocks) : function_for<Math, false>(blocks);
        });
        VO_TRY(launch.load(device, function, kThreads,
                           terms * arguments.pitch * sizeof(float) +
                               vo_round_up(d->c * size, kSlabBytes) * blocks * kWarpRows));
        VO_TRY(launch.accept_code_from(80));
        return launch.count_resident(device, resident);
    }
};

// The largest tiles of which each multiprocessor gets one, or else the smallest. Their terms should
// leave L1 room for the loads in flight, which are more in NHWC.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_conv2d_desc *d = conv2d_desc_of(problem);
    const int most_terms = d->layout == VISOPS_NHWC ? 10 << 10 : 16 << 10;
    proposal->config.values[PIXELS] = kTilePixels[0];
    for (const int pixels : kTilePixels) {
        State state;
        if (state.load(d, device, pixels) != VISOPS_OK)
            continue;
        proposal->config.values[PIXELS] = pixels;
        const Arguments &a = state.arguments;
        // A smaller tile would be mostly margin.
        const bool is_least = pixels < 16 * a.taps.value;
        if (is_least ||
            (pixels * a.terms.value <= most_terms && state.tiles(d->n) >= device->identity.units))
            break;
    }
    return VISOPS_OK;
}

// Each of the tensor cores' truncations counts as two roundings. In f32, a batch is three products
// of a slab, and sum_plainly takes a rounding for each channel.
visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    int64_t roundings = 2 * (d->c + 2);
    if (d->dtype == VISOPS_F32) {
        kernel->guarantee.math = VISOPS_MATH_SPLIT;
        roundings = kSplitRoundings<SplitTf32> + 2 * 3 * kSlabBytes / 4 + d->c;
    }
    kernel->guarantee.error_bound =
        vo_conv2d_error_bound(d, double(roundings + conv2d_taps(d) + 1) * VO_ROUNDING);
    return state_of<State>(kernel).load(d, kernel->device, kernel->config.values[PIXELS]);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const visops_conv2d_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    Arguments a = state.arguments;
    a.operands = ConvOperands(call);
    a.channel_bytes = a.operands.of_input.channel * int64_t(visops_dtype_size(d->dtype));
    a.tiles = state.tiles(d->n);
    const int64_t blocks = share_of_stream(state.resident, kernel->device, call->stream);
    return state.launch(unsigned(vo_clamp(blocks, 1, a.tiles)), call->stream, a);
}

} // namespace
} // namespace vo::taps

extern "C" const vo_variant vo_conv2d_taps_cuda = {
    .name = "taps",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 80,
    .takes_pitches = true,
    .knobs = {{"pixels", 4, {128, 256, 512, 1024}}},
    .propose = vo::taps::propose,
    .prepare = vo::taps::prepare,
    .run = vo::taps::run,
};
