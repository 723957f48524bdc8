// Accepting a problem, stating its guarantee, and turning a call into Arguments.
#include "kernels/ops/conv/cuda/halo/launcher.cuh"

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/tensor_map.cuh"

namespace vo::halo {
namespace {

enum { COLUMNS, PIXELS, BOXES };

constexpr int kMostCellChannels = 16;
constexpr int kMostPackChannels = 496; // that a box takes, with its pack of padding

struct State {
    Launch<Arguments> launch;
    WeightPacker packer;
    TensorMapEncoder encode;
    WeightLayout weights;
    Tiling tiling;
};

visops_status accept(Form form, const visops_conv2d_desc *d) {
    const int64_t inputs = d->c / d->groups, outputs = d->out / d->groups;
    if (d->upsample || !inputs || !outputs || !d->n)
        return vo_decline("it takes no enlargement and no empty tensor");
    if (d->groups > 1 && outputs < 4)
        return vo_decline("it takes groups of 4 output channels or more");
    if (form == Form::kCells && inputs > kMostCellChannels)
        return vo_decline("it takes up to %d input channels in a group", kMostCellChannels);
    if (form == Form::kPacks &&
        (d->dtype == VISOPS_F32 || d->layout != VISOPS_NHWC || d->align < 16 || inputs % 8))
        return vo_decline("it takes f16 and bf16 in NHWC, with input channels in aligned packs");
    if (form == Form::kPacks && (d->stride[1] > kMostBoxStride || inputs > kMostPackChannels))
        return vo_decline("TMA takes strides up to %d, and %d channels in a group", kMostBoxStride,
                          kMostPackChannels);
    const conv2d_axis y = vo_conv2d_axis(d, 0), x = vo_conv2d_axis(d, 1);
    if (vo_max(d->h, d->w) > 1 << 30 || y.output * x.output > INT32_MAX || d->out > kMaxGridY)
        return vo_decline("it takes under 2^31 pixels in an image, and 2^16 output channels");
    if (conv2d_depth(d) > kMostSteps * kStepBytes || WeightLayout(d, form).steps > kMostSteps)
        return vo_decline("its weights do not fit a block");
    return VISOPS_OK;
}

// Tensor cores truncate, which counts as two roundings. In f32 a group of steps is a batch, with
// up to three terms for each float.
void set_guarantee(vo_kernel *kernel, const WeightLayout &weights, bool pairs_parts) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    double error = double(2 * (conv2d_depth(d) + 2)) * VO_ROUNDING +
                   (d->act == VISOPS_ACT_GELU ? kShortGeluError : 0);
    if (d->dtype == VISOPS_F32) {
        kernel->guarantee.math = VISOPS_MATH_SPLIT;
        const int split = pairs_parts ? kSplitRoundings<PairedTf32> : kSplitRoundings<SplitTf32>;
        error = (split + 2 * 3 * kGroupSteps * kStepWords + weights.steps) * VO_ROUNDING;
    }
    kernel->guarantee.error_bound = vo_conv2d_error_bound(d, error);
}

Images images_of(const vo_call *call, int operand) {
    const auto size = int64_t(visops_dtype_size(static_cast<const vo_desc *>(call->desc)->dtype));
    const conv2d_strides s = vo_conv2d_strides(call, operand);
    return {static_cast<char *>(call->data[operand]), s.image * size, s.channel * size,
            call->tensors[operand].shape[3] * s.pixel * size, s.pixel * size};
}

Axis axis_of(const visops_conv2d_desc *d, int axis, int tile_extent) {
    const conv2d_axis a = vo_conv2d_axis(d, axis);
    return {int(a.input),
            int(a.output),
            a.kernel,
            a.stride,
            a.padding,
            a.dilation,
            ExactDivisor<int>(int(vo_ceil_div(a.output, tile_extent)))};
}

void list_step_offsets(Arguments &a) {
    const PatchLayout &layout = a.tiling.layout;
    int *offset = a.step_offsets;
    for (int y = 0; y < a.y.kernel * a.y.dilation; y += a.y.dilation)
        for (int x = 0; x < a.x.kernel * a.x.dilation; x += a.x.dilation)
            for (int byte = 0; byte < a.weights.pixel_bytes; byte += kStepBytes)
                *offset++ = y * layout.row + x % a.x.stride * layout.plane +
                            x / a.x.stride * layout.pixel + byte;
}

// Groups are an axis of their own, so that what a box's pixel has beyond its group's is outside.
visops_status describe_to_tma(TensorMapEncoder encode, const visops_conv2d_desc *d, Arguments &a) {
    const Tiling &t = a.tiling;
    const auto size = int64_t(visops_dtype_size(d->dtype));
    const int64_t inputs = a.weights.inputs * size, outputs = a.weights.outputs * size; // in bytes
    if (a.weights.form == Form::kPacks) {
        list_step_offsets(a);
        VO_TRY(encode.unswizzled(a.input_map, a.input.data, inputs, t.layout.pixel,
                                 {{d->groups, inputs},
                                  {d->w, a.input.pixel, t.layout.row / t.layout.pixel, a.x.stride},
                                  {d->h, a.input.row, t.patch.height},
                                  {d->n, a.input.image}}));
    }
    if (!t.has_boxes)
        return VISOPS_OK;
    return encode.unswizzled(a.output_map, a.output.data, outputs, kBoxRowBytes,
                             {{d->groups, outputs},
                              {a.x.output, a.output.pixel, t.tile.width},
                              {a.y.output, a.output.row, t.slice_height},
                              {d->n, a.output.image}});
}

} // namespace

visops_status propose(const Kind &kind, const vo_problem *problem, const vo_device *device,
                      vo_config &config) {
    const visops_conv2d_desc *d = conv2d_desc_of(problem);
    VO_TRY(accept(kind.form, d));
    const Choice choice =
        propose_choice(d, WeightLayout(d, kind.form), kind.capability >= 90, device);
    config = {{choice.columns, kind.form == Form::kCells ? choice.pixels : 0, choice.boxes}};
    return VISOPS_OK;
}

visops_status prepare(const Kind &kind, vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    VO_TRY(accept(kind.form, d));
    State &s = state_of<State>(kernel);
    const int32_t *knobs = kernel->config.values;
    const Choice choice = {knobs[COLUMNS], kind.form == Form::kCells ? knobs[PIXELS] : kSlicePixels,
                           knobs[BOXES]};
    s.weights = WeightLayout(d, kind.form);
    VO_TRY(plan_tiling(d, s.weights, choice, kernel->device, s.tiling));
    VO_TRY(s.launch.load(kernel->device, kind.function_for(d->dtype, choice.columns),
                         s.tiling.teams * kWarpgroup, s.tiling.shared_bytes()));
    VO_TRY(s.launch.accept_code_from(kind.capability));
    if (kind.capability >= 90)
        VO_TRY(s.encode.load());
    const bool pairs_parts = kind.pairs_parts && d->dtype == VISOPS_F32;
    set_guarantee(kernel, s.weights, pairs_parts);
    return s.packer.prepare(kernel, s.weights, pairs_parts);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const WeightPacker &packer = state_of<State>(kernel).packer;
    VO_TRY(packer(call, packed));
    return packer.settle(call->stream);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &s = state_of<State>(kernel);
    const auto *d = static_cast<const visops_conv2d_desc *>(call->desc);
    if (!call->packed)
        VO_TRY(s.packer(call, call->workspace));
    const Tiling &t = s.tiling;
    const int column_tiles = count_column_tiles(s.weights, t.columns);
    Arguments a = {.weights = s.weights,
                   .tiling = t,
                   .y = axis_of(d, 0, t.tile.height),
                   .x = axis_of(d, 1, t.tile.width),
                   .tile_width = Divisor(t.tile.width),
                   .group_tiles = Divisor(column_tiles / s.weights.groups),
                   .pixel_cells = Divisor(s.weights.pixel_bytes / kCellBytes),
                   .row_units = Divisor(t.row_units()),
                   .packed =
                       static_cast<const char *>(call->packed ? call->packed : call->workspace),
                   .weights_are_settled = call->packed != nullptr,
                   .input = images_of(call, CONV2D_INPUT),
                   .addend = d->add ? images_of(call, CONV2D_ADDEND) : Images(),
                   .output = images_of(call, CONV2D_OUTPUT),
                   .act = d->act,
                   .add = d->add};
    a.tiles = int(d->n) * a.y.tiles.value * a.x.tiles.value;
    VO_TRY(describe_to_tma(s.encode, d, a));
    const int64_t units =
        share_of_stream(kernel->device->identity.units, kernel->device, call->stream);
    return s.launch(dim3(unsigned(vo_clamp(units / column_tiles, 1, a.tiles)), column_tiles),
                    call->stream, a);
}

} // namespace vo::halo
