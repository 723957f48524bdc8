// The stack of layers: where its buffers lie in memory, and which route its products take.
#include "kernels/ops/recurrent/cuda/stack.cuh"

#include "core/dtype.h"

namespace vo::recurrent {
namespace {

// The tensor cores' truncation grows faster with the width than the rounding of FMAs does.
constexpr int64_t kWidestSplit = 4096;
// Below it, the FMA units keep up with the stores of their sums, and splitting only adds launches.
constexpr int64_t kNarrowestSplit = 64;

int64_t aligned(int64_t bytes) {
    return vo_round_up(bytes, VO_BUFFER_ALIGNMENT);
}

int64_t widest_input(const recurrent_shape &s) {
    return vo_max(s.input, recurrent_width(&s, s.layers - 1));
}

bool may_split(const recurrent_shape &s) {
    return s.dtype == VISOPS_F32 && widest_input(s) <= kWidestSplit;
}

// With few rows, reading the parts of large weights takes longer than the FMA units would.
bool splitting_pays(const recurrent_shape &s) {
    const bool has_small_weights = widest_input(s) * recurrent_rows(&s) <= 1 << 18;
    return widest_input(s) >= kNarrowestSplit && s.batch * s.seq >= (has_small_weights ? 32 : 128);
}

bool stages_input(const recurrent_shape &s, const ProductShape &projection) {
    return projection.terms() > 1 || projection.padded_in() != projection.in || s.align < 16;
}

StackLayout lay_out(const recurrent_shape &s, Route route, const Needs &needs) {
    const ProductShape first = projection_of(s, route, 0), later = projection_of(s, route, 1);
    const int64_t bias_bytes = aligned(recurrent_rows(&s) * vo_dtypes[s.dtype].size);
    StackLayout at;
    at.biases[0] = aligned(needs.weight_bytes);
    at.biases[1] = at.biases[0] + bias_bytes;
    at.w_ih = at.biases[1] + bias_bytes;
    at.first_layer_bytes = at.w_ih + first.weight_bytes();
    at.layer_bytes = s.layers > 1 ? at.w_ih + later.weight_bytes() : 0;

    const int64_t rows = s.batch * s.seq;
    const auto staged_bytes = [&](const ProductShape &shape) {
        return stages_input(s, shape) ? shape.staged_bytes(rows) : 0;
    };
    const int64_t most_staged = vo_max(staged_bytes(first), s.layers > 1 ? staged_bytes(later) : 0);
    at.projections = aligned(needs.product_bytes);
    at.scratch = at.projections + aligned(rows * first.padded_out() * sizeof(float));
    at.room = at.scratch + aligned(vo_max(most_staged, needs.scratch_bytes));
    at.workspace_bytes = at.room + vo_max(at.first_layer_bytes, at.layer_bytes);
    return at;
}

// As if a variant's packed w_hh were three times as large as in f32, and cuBLASLt wanted 4 MiB.
bool split_fits(const recurrent_shape &s, uint64_t workspace_bytes) {
    const Needs generous = {.weight_bytes = 12 * recurrent_rows(&s) * s.hidden,
                            .product_bytes = 4 * VO_MIB};
    return uint64_t(lay_out(s, Route::SPLIT, generous).workspace_bytes) <= workspace_bytes;
}

} // namespace

ProductShape projection_of(const recurrent_shape &s, Route route, int64_t layer) {
    return {s.dtype, route, recurrent_width(&s, layer), recurrent_rows(&s), 1};
}

visops_status propose_route(const recurrent_shape &s, const vo_device *device,
                            const visops_preference *preference, vo_config &config) {
    Route route = Route::PLAIN;
    if (s.dtype == VISOPS_F32 && device->compute_capability >= 80) {
        if (preference->math == VISOPS_MATH_TF32)
            route = Route::TF32;
        else if (may_split(s) && splitting_pays(s) && split_fits(s, preference->max_workspace))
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
    return route == Route::PLAIN || route == Route::TILES ||
                   (suits && kernel->device->compute_capability >= 80)
               ? VISOPS_OK
               : vo_decline("route:%d does not suit this problem and GPU", knobs[ROUTE]);
}

visops_status Stack::prepare(vo_kernel *kernel, Route route, Needs needs) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, &kernel->problem->desc);
    route_ = route;
    VO_TRY(products_.load(kernel->device, s.dtype, route));
    for (int layer = 0; layer < vo_min(s.layers, 2); layer++)
        VO_TRY(Products::prepare(kernel->device, projection_of(s, route_, layer), s.batch * s.seq,
                                 algorithms_[layer], needs.product_bytes));
    layout_ = lay_out(s, route, needs);
    kernel->workspace_bytes = layout_.workspace_bytes;
    kernel->packed_bytes = layout_.packed_offset(s.layers);
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s, terms %d, x%d", needs.layout, projection_of(s, route_, 0).terms(),
              s.directions);
    if (route == Route::TF32 || route == Route::SPLIT)
        kernel->guarantee.math = route == Route::TF32 ? VISOPS_MATH_TF32 : VISOPS_MATH_SPLIT;
    kernel->guarantee.error_bound = vo_recurrent_error_bound(&s, route == Route::TF32);
    return VISOPS_OK;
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
        VO_TRY(products_.copy({{bias, count}, !!bias, count, to + layout_.biases[i], 1, count},
                              call->stream));
    }
    return VISOPS_OK;
}

visops_status Stack::project(const recurrent_shape &s, const vo_call *call, int64_t layer,
                             const char *packed) const {
    const ProductShape shape = projection_of(s, route_, layer);
    char *workspace = static_cast<char *>(call->workspace);
    const void *input = call->data[layer ? RECURRENT_OUTPUT : RECURRENT_INPUT];
    const int64_t rows = s.batch * s.seq;
    vo_lt_operands operands = {input,     packed + layout_.w_ih,
                               nullptr,   workspace + layout_.projections,
                               workspace, product_bytes()};
    if (stages_input(s, shape)) {
        operands.input = workspace + layout_.scratch;
        VO_TRY(
            products_.stage_input(shape, input, rows, workspace + layout_.scratch, call->stream));
    }
    VO_TRY(products_.multiply(shape, algorithms_[layer > 0], rows, operands, call->stream));
    return products_.finish(shape, input, rows, operands, call->stream);
}

Layer Stack::layer_of(const recurrent_shape &s, const vo_call *call, int64_t layer,
                      const char *packed) const {
    char *workspace = static_cast<char *>(call->workspace);
    const auto bias = [&](int i) -> const void * {
        return call->packed ? packed + layout_.biases[i]
                            : at(call, RECURRENT_B_IH + i, layer * recurrent_rows(&s));
    };
    const ProductShape shape = projection_of(s, route_, layer);
    const int64_t first_state = layer * s.directions * s.batch * s.hidden;
    return {reinterpret_cast<float *>(workspace + layout_.projections),
            packed,
            bias(0),
            bias(1),
            at(call, RECURRENT_H0, first_state),
            static_cast<const int32_t *>(call->data[RECURRENT_LENGTHS]),
            call->data[RECURRENT_OUTPUT],
            at(call, RECURRENT_HN, first_state),
            workspace + layout_.scratch,
            shape.padded_out(),
            s};
}

} // namespace vo::recurrent
