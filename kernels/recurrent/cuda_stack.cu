// The stack of layers: where its parts lie in memory, and which route its products take.
#include "kernels/recurrent/cuda_stack.cuh"

#include "core/dtype.h"

namespace vo::recurrent {
namespace {

// The tensor cores' truncation grows faster with the width than the rounding of FMAs does.
constexpr int64_t kWidestSplit = 4096;
// With fewer, reading the weights' parts takes longer than the FMA units would.
constexpr int64_t kFewestSplitRows = 128;

int64_t aligned(int64_t bytes) {
    return vo_round_up(bytes, VO_BUFFER_ALIGNMENT);
}

int64_t widest_input(const recurrent_shape &s) {
    return vo_max(s.input, recurrent_width(&s, s.layers - 1));
}

bool may_split(const recurrent_shape &s) {
    return s.dtype == VISOPS_F32 && widest_input(s) <= kWidestSplit;
}

// As if a variant's packed w_hh were twice as large as in f32, and cuBLASLt wanted 4 MiB.
bool split_fits(const recurrent_shape &s, uint64_t workspace_bytes) {
    const Needs generous = {.weight_bytes = 8 * recurrent_rows(&s) * s.hidden,
                            .product_bytes = 4 * VO_MIB};
    return uint64_t(Stack::workspace_bytes(s, Route::SPLIT, generous)) <= workspace_bytes;
}

bool stages_input(const recurrent_shape &s, const ProductShape &projection) {
    return projection.terms() > 1 || projection.padded_in() != projection.in || s.align < 16;
}

} // namespace

visops_status propose_route(const recurrent_shape &s, const vo_device *device,
                            const visops_preference *preference, vo_config &config) {
    Route route = Route::PLAIN;
    if (s.dtype == VISOPS_F32 && device->compute_capability >= 80) {
        if (preference->math == VISOPS_MATH_TF32)
            route = Route::TF32;
        else if (may_split(s) && s.batch * s.seq >= kFewestSplitRows &&
                 split_fits(s, preference->max_workspace))
            route = Route::SPLIT;
    }
    config.values[ROUTE] = int32_t(route);
    return vo_lt_version(device, &config.values[VERSION]);
}

int add_other_routes(const recurrent_shape &s, vo_config *configs, int count, int capacity) {
    for (const Route route : {Route::PLAIN, Route::SPLIT}) {
        if (!count || count == capacity || !may_split(s))
            break;
        configs[count] = configs[0];
        configs[count++].values[ROUTE] = int32_t(route);
    }
    return count;
}

visops_status accept_route(const vo_kernel *kernel, Route &route) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, &kernel->problem->desc);
    const int32_t *knobs = kernel->config.values;
    int32_t version;
    VO_TRY(vo_lt_version(kernel->device, &version));
    if (knobs[VERSION] != version)
        return vo_decline("it is for cuBLASLt %d, but %d is loaded", knobs[VERSION], version);
    route = Route(knobs[ROUTE]);
    const bool suits =
        (route == Route::TF32 && s.dtype == VISOPS_F32) || (route == Route::SPLIT && may_split(s));
    return route == Route::PLAIN || (suits && kernel->device->compute_capability >= 80)
               ? VISOPS_OK
               : vo_decline("route:%d does not suit this problem and GPU", knobs[ROUTE]);
}

int64_t Stack::workspace_bytes(const recurrent_shape &s, Route route, const Needs &needs) {
    Stack stack;
    stack.route_ = route;
    return stack.lay_out(s, needs);
}

int64_t Stack::lay_out(const recurrent_shape &s, const Needs &needs) {
    step_weight_bytes_ = aligned(needs.weight_bytes);
    const int64_t rows = s.batch * s.seq;
    int64_t staged_bytes = 0, weight_bytes = 0;
    for (int layer = 0; layer < vo_min(s.layers, 2); layer++) {
        const ProductShape shape = projection(s, layer);
        staged_bytes = vo_max(staged_bytes, stages_input(s, shape) * rows * shape.row_bytes());
        weight_bytes = vo_max(weight_bytes, shape.weight_bytes());
    }
    // The staged input and the steps' scratch take turns. The room is for a layer's weights, if
    // they come unpacked.
    projections_offset_ = aligned(needs.product_bytes);
    scratch_offset_ = projections_offset_ + aligned(rows * projection(s, 0).padded_out() * 4);
    room_offset_ = scratch_offset_ + aligned(vo_max(staged_bytes, needs.scratch_bytes));
    return room_offset_ + w_ih_offset(s) + weight_bytes;
}

visops_status Stack::prepare(vo_kernel *kernel, Route route, Needs needs) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, &kernel->problem->desc);
    route_ = route;
    VO_TRY(products_.load(kernel->device, s.dtype, route));
    for (int layer = 0; layer < vo_min(s.layers, 2); layer++)
        VO_TRY(Products::prepare(kernel->device, projection(s, layer), s.batch * s.seq,
                                 algorithms_[layer], needs.product_bytes));
    kernel->workspace_bytes = lay_out(s, needs);
    kernel->packed_bytes = packed_offset(s, s.layers);
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s, terms %d and %d, x%d", needs.layout, projection(s, 0).terms(),
              projection(s, 1).terms(), s.directions);
    if (route == Route::TF32 || route == Route::SPLIT)
        kernel->guarantee.math = route == Route::TF32 ? VISOPS_MATH_TF32 : VISOPS_MATH_SPLIT;
    kernel->guarantee.error_bound = vo_recurrent_error_bound(&s, route == Route::TF32);
    return VISOPS_OK;
}

int64_t Stack::bias_offset(const recurrent_shape &s, int index) const {
    return step_weight_bytes_ + index * aligned(recurrent_rows(&s) * vo_dtypes[s.dtype].size);
}

int64_t Stack::packed_offset(const recurrent_shape &s, int64_t layer) const {
    return layer ? layer * w_ih_offset(s) + projection(s, 0).weight_bytes() +
                       (layer - 1) * projection(s, 1).weight_bytes()
                 : 0;
}

ProductShape Stack::projection(const recurrent_shape &s, int64_t layer) const {
    const bool is_bounded = layer > 0 && s.cell != RECURRENT_RELU;
    const Route route = route_ == Route::SPLIT && is_bounded ? Route::HALVES : route_;
    return {s.dtype, route, recurrent_width(&s, layer), recurrent_rows(&s), 1};
}

char *Stack::at(const vo_call *call, int operand, int64_t index) {
    char *data = static_cast<char *>(call->data[operand]);
    return data ? data + index * vo_dtypes[call->tensors[operand].dtype].size : nullptr;
}

visops_status Stack::pack_biases(const recurrent_shape &s, const vo_call *call, int64_t layer,
                                 char *to) const {
    const int64_t count = recurrent_rows(&s);
    for (int i = 0; i < 2; i++) {
        const char *bias = at(call, RECURRENT_B_IH + i, layer * count);
        VO_TRY(products_.copy({{bias, count}, !!bias, count, to + bias_offset(s, i), 1, count},
                              call->stream));
    }
    return VISOPS_OK;
}

visops_status Stack::project(const recurrent_shape &s, const vo_call *call, int64_t layer,
                             const char *packed) const {
    const ProductShape shape = projection(s, layer);
    char *workspace = static_cast<char *>(call->workspace);
    const void *input = call->data[layer ? RECURRENT_OUTPUT : RECURRENT_INPUT];
    if (stages_input(s, shape)) {
        VO_TRY(products_.stage_input(shape, input, s.batch * s.seq, workspace + scratch_offset_,
                                     call->stream));
        input = workspace + scratch_offset_;
    }
    return products_.multiply(shape, algorithms_[layer > 0], s.batch * s.seq,
                              {input, packed + w_ih_offset(s), nullptr,
                               workspace + projections_offset_, workspace, product_bytes()},
                              call->stream);
}

Layer Stack::layer_of(const recurrent_shape &s, const vo_call *call, int64_t layer,
                      const char *packed) const {
    char *workspace = static_cast<char *>(call->workspace);
    const auto bias = [&](int i) -> const void * {
        return call->packed ? packed + bias_offset(s, i)
                            : at(call, RECURRENT_B_IH + i, layer * recurrent_rows(&s));
    };
    const ProductShape shape = projection(s, layer);
    const int64_t first_state = layer * s.directions * s.batch * s.hidden;
    return {reinterpret_cast<float *>(workspace + projections_offset_),
            shape.route == Route::HALVES ? packed + w_ih_offset(s) + shape.scales_offset()
                                         : nullptr,
            packed,
            bias(0),
            bias(1),
            at(call, RECURRENT_H0, first_state),
            static_cast<const int32_t *>(call->data[RECURRENT_LENGTHS]),
            call->data[RECURRENT_OUTPUT],
            at(call, RECURRENT_HN, first_state),
            workspace + scratch_offset_,
            shape.padded_out(),
            s};
}

} // namespace vo::recurrent
