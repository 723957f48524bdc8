// Packing the weights, with a thread for each word.
#include "kernels/ops/conv/cuda/halo/weights.cuh"

#include <cstdio>

namespace vo::halo {
namespace {

constexpr int kThreads = 256;

// Of a tap's and the next taps' words, the one that the tensor cores take as `word` of `step`. A
// lane's two words of a step are one cell.
__device__ int place_in_k(Form form, int step, int word) {
    return step * kStepWords + (form == Form::kCells ? word % 4 * 2 + word / 4 : word);
}

template <typename Math>
__device__ uint32_t weight_word(const Packing &p, int group, int row, int word_in_row) {
    using T = Element<Math>;
    const WeightLayout &l = p.layout;
    const int column = word_in_row / 64 * 8 + word_in_row / 4 % 8;
    const int output = channel_of<T>(column / 8 * 2 + column % 2, column % 8 / 2);
    const int k = place_in_k(l.form, row / l.parts, word_in_row / 32 % 2 * 4 + word_in_row % 4);
    const int tap = k / (l.pixel_bytes / 4), first = k % (l.pixel_bytes / 4) * kPerWord<Math>;
    const T *weight = static_cast<const T *>(p.weight);
    Pack<T, kPerWord<Math>> word = {};
    for (int i = 0; i < kPerWord<Math>; i++)
        if (output < l.outputs && tap < l.taps && first + i < l.inputs)
            word[i] =
                weight[((int64_t(group) * l.outputs + output) * l.inputs + first + i) * l.taps +
                       tap];
    const auto parts = packed_parts_of<Math>(bit_cast<uint32_t>(word));
    return row % l.parts ? parts[kParts<Math> - 1] : parts[0];
}

template <typename T>
__device__ float bias_of(const Packing &p, int column) {
    const int group = column / p.layout.group_columns(), output = column % p.layout.group_columns();
    return p.bias && output < p.layout.outputs
               ? float(static_cast<const T *>(p.bias)[group * p.layout.outputs + output])
               : 0;
}

// The grid is [words of a row, row].
template <typename Math>
__global__ void __launch_bounds__(kThreads) pack_weights(const Packing p) {
    const int index = blockIdx.x * kThreads + threadIdx.x, row = blockIdx.y;
    const int group_words = p.layout.group_columns() * kStepWords;
    await_turn();
    if (!p.packed)
        return;
    p.packed[row * p.layout.row_bytes() / 4 + index] =
        weight_word<Math>(p, index / group_words, row, index % group_words);
    if (row == 0 && index % kStepWords == 0)
        p.packed[p.layout.bias_offset() / 4 + index / kStepWords] =
            __float_as_uint(bias_of<Element<Math>>(p, index / kStepWords));
}

} // namespace

WeightLayout::WeightLayout(const visops_conv2d_desc *d, Form pixels_form)
    : form(pixels_form), groups(int(d->groups)), inputs(int(d->c / d->groups)),
      outputs(int(d->out / d->groups)), taps(int(conv2d_taps(d))),
      pixel_bytes(int(vo_round_up(inputs * int64_t(visops_dtype_size(d->dtype)),
                                  form == Form::kCells ? kCellBytes : kStepBytes))),
      steps(int(vo_ceil_div(taps * pixel_bytes, kStepBytes))),
      parts(d->dtype == VISOPS_F32 ? 2 : 1) {}

visops_status WeightPacker::prepare(vo_kernel *kernel, const WeightLayout &layout,
                                    bool pairs_parts) {
    layout_ = layout;
    snprintf(kernel->packed_layout, sizeof kernel->packed_layout, "%s%s/%d",
             layout.form == Form::kCells ? "cells" : "packs", pairs_parts ? "-paired" : "",
             layout.groups);
    kernel->workspace_bytes = kernel->packed_bytes =
        layout.bias_offset() + layout.row_bytes() / kStepWords;
    VO_TRY(vo_conv2d_accept_workspace(kernel));
    const auto function =
        pairs_parts ? &pack_weights<PairedTf32>
                    : with_full_math(kernel->problem->desc.common.dtype,
                                     [](auto math) { return &pack_weights<decltype(math)>; });
    return launch_.load(kernel->device, function, kThreads, 0);
}

visops_status WeightPacker::operator()(const vo_call *call, void *packed) const {
    return launch_(dim3(unsigned(layout_.row_bytes() / 4 / kThreads), layout_.rows()), call->stream,
                   {layout_, call->data[CONV2D_WEIGHT], call->data[CONV2D_BIAS],
                    static_cast<uint32_t *>(packed)});
}

visops_status WeightPacker::settle(void *stream) const {
    return launch_(1, stream, {});
}

} // namespace vo::halo
