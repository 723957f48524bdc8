// The linear layer on cuBLASLt, which adds the bias and on Hopper a lone addend, between a pass
// that clips the input and one that takes the epilogue's other steps. In `padded`, these passes
// also give cuBLASLt rows of whole packs of 16 bytes, without which it has only slow kernels.
#include "kernels/gemm/cublaslt.h"
#include "kernels/ops/linear/cuda/finish.cuh"
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

constexpr int kBatchStep = 128; // rows

// The way that a problem's rows take through the workspace, a batch at a time.
struct Route {
    const visops_linear_desc *desc;
    LinearLayout layout;
    bool pads;
    int64_t in, out; // of the product
    bool adds;       // the addend within the product
    bool combines;   // in the last pass
    bool keeps_f32;  // as only clips and ReLU give the same before and after rounding
    bool stages_input, stages_output;
    int64_t most_rows; // of a batch

    // cuBLASLt refuses some operands that span 2 GiB, and a plan cannot ask about a call's pitches.
    // So with gaps, a batch stays within that, and goes through the workspace if no whole one does.
    Route(const vo_problem *problem, const vo_device *device, bool padded, int64_t pitch)
        : Route(problem, device, padded) {
        const int64_t rows = INT32_MAX / (pitch * layout.size());
        if (rows >= desc->rows)
            return;
        most_rows = vo_max(rows / kBatchStep, 1) * kBatchStep;
        stages_input |= rows < kBatchStep;
        stages_output |= rows < kBatchStep;
    }

    Route(const vo_problem *problem, const vo_device *device, bool padded)
        : desc(linear_desc_of(problem)), layout{desc}, pads(padded),
          in(pads ? layout.padded(desc->in) : desc->in),
          out(pads ? layout.padded(linear_sums(desc)) : linear_sums(desc)),
          adds(only_adds() && device->compute_capability == 90),
          combines(linear_combines(desc) && !adds),
          keeps_f32(desc->dtype != VISOPS_F32 &&
                    (combines || (desc->act != VISOPS_ACT_NONE && desc->act != VISOPS_ACT_RELU))),
          stages_input(desc->input_clip || (pads && layout.is_ragged(desc->in))),
          stages_output(keeps_f32 || combines || (pads && layout.is_ragged(desc->out))),
          most_rows(desc->rows) {}

    // With rows that suit Hopper's algorithm, the only one that is known to round such a sum once.
    bool only_adds() const {
        return desc->add && !desc->gain && !desc->gate && !desc->clip &&
               desc->act == VISOPS_ACT_NONE && !layout.is_ragged(desc->out) &&
               (pads || !layout.is_ragged(desc->in));
    }

    bool is_ragged() const {
        return layout.is_ragged(desc->in) || layout.is_ragged(linear_sums(desc));
    }
    bool finishes() const { return stages_output || desc->clip || desc->act != VISOPS_ACT_NONE; }
    int64_t staged_in() const { return stages_input * in; }
    int64_t staged_out() const { return stages_output * out * (keeps_f32 ? 2 : 1); }

    // The staged rows take little more room than the input and the output. Batches start on 16
    // bytes.
    int64_t batch() const {
        const int64_t room = desc->rows * (desc->in + desc->out) + 4 * VO_MIB;
        const int64_t batches =
            vo_max(vo_ceil_div(desc->rows * (staged_in() + staged_out() + adds * out), room), 1);
        return vo_min(vo_round_up(vo_ceil_div(desc->rows, batches), kBatchStep),
                      vo_min(most_rows, desc->rows));
    }

    int64_t input_bytes() const { return layout.bytes(batch() * staged_in()); }
    int64_t addend_offset() const { return input_bytes() + layout.bytes(batch() * staged_out()); }
    int64_t staged_bytes() const { return addend_offset() + layout.bytes(batch() * adds * out); }

    // As if dense. An algorithm for that serves pitches too, which keep up to 16 bytes' alignment.
    vo_lt_product product(int64_t rows, bool packed) const {
        return {.dtype = desc->dtype,
                .align = int32_t(vo_clamp(desc->align, pads ? 16 : 1, desc->pitched ? 16 : 256)),
                .rows = rows,
                .in = in,
                .out = out,
                .batches = 1,
                .input_pitch = in,
                .weight_pitch = packed || pads ? layout.weight_pitch() : in,
                .output_pitch = out,
                .has_bias = desc->bias && !keeps_f32,
                .addend_pitch = adds * out,
                .keeps_f32 = keeps_f32};
    }

    visops_status list(vo_lt_uses &uses) const {
        uses = {
            {product(batch(), false), product(batch(), true), product(1, false), product(1, true)},
            4};
        if (desc->norm)
            return vo_decline("it takes no norm");
        return pads && !is_ragged() ? vo_decline("nothing needs padding") : VISOPS_OK;
    }
};

struct State {
    vo_lt_state lt;
    Staging staging;
    PassLaunch finish;
    FinishLaunch combine;
    int64_t input_offset; // of the staged rows in the workspace, after cuBLASLt's own
};

template <bool kPads>
visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    const Route route(problem, device, kPads);
    vo_lt_uses uses;
    VO_TRY(route.list(uses));
    return vo_lt_propose(&uses, device, preference, &proposal->config);
}

template <bool kPads>
int search(const vo_problem *problem, const vo_device *device, const visops_preference *preference,
           vo_config *configs, int capacity) {
    vo_lt_uses uses;
    return Route(problem, device, kPads).list(uses) == VISOPS_OK
               ? vo_lt_search(uses.products, device, preference, configs, capacity)
               : 0;
}

template <bool kPads>
visops_status prepare(vo_kernel *kernel) {
    const Route route(kernel->problem, kernel->device, kPads);
    State &state = state_of<State>(kernel);
    vo_lt_uses uses;
    VO_TRY(route.list(uses));
    VO_TRY(vo_lt_prepare(kernel, &uses, route.desc->act));
    kernel->guarantee.error_bound =
        vo_linear_error_bound(route.desc, kernel->guarantee.error_bound);
    state.input_offset = vo_round_up(kernel->workspace_bytes, VO_BUFFER_ALIGNMENT);
    const Route farthest(kernel->problem, kernel->device, kPads, INT32_MAX);
    kernel->workspace_bytes =
        state.input_offset +
        vo_max(route.staged_bytes(), route.desc->pitched ? farthest.staged_bytes() : 0);
    VO_TRY(state.staging.prepare(kernel, kPads));
    VO_TRY(accept_workspace(kernel));
    if (linear_combines(route.desc))
        VO_TRY(state.combine.load(kernel->device, route.desc->dtype));
    return state.finish.load(kernel->device, route.desc->dtype, route.keeps_f32);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).staging.pack(call, packed);
}

// The product takes a copy of one that repeats, is the output, or has a wider pitch.
visops_status place_addend(const State &state, const vo_call *call, const Route &route,
                           int64_t first, vo_lt_product &product, vo_lt_operands &operands) {
    const vo_repeated_rows addend = vo_call_rows(call, LINEAR_ADDEND);
    if (addend.count >= first + product.rows && addend.data != call->data[LINEAR_OUTPUT] &&
        addend.pitch <= product.output_pitch) {
        product.addend_pitch = addend.pitch;
        operands.addend =
            static_cast<const char *>(addend.data) + first * addend.pitch * route.layout.size();
        return VISOPS_OK;
    }
    char *copy = static_cast<char *>(call->workspace) + state.input_offset + route.addend_offset();
    operands.addend = copy;
    return state.combine({{},
                          copy,
                          product.addend_pitch,
                          first,
                          product.rows,
                          WideDivisor(product.out),
                          {.add = VISOPS_ADD_AFTER, .addend = addend}},
                         call->stream);
}

visops_status run_batch(const vo_kernel *kernel, const vo_call *call, const Route &route,
                        const Weights &weights, int64_t first, int64_t rows) {
    const visops_linear_desc *d = route.desc;
    const State &state = state_of<State>(kernel);
    char *workspace = static_cast<char *>(call->workspace);
    const int64_t input_pitch = vo_pitch(call, LINEAR_INPUT),
                  output_pitch = vo_pitch(call, LINEAR_OUTPUT);
    char *input =
        static_cast<char *>(call->data[LINEAR_INPUT]) + first * input_pitch * route.layout.size();
    char *output =
        static_cast<char *>(call->data[LINEAR_OUTPUT]) + first * output_pitch * route.layout.size();
    if (route.stages_input)
        VO_TRY(
            state.staging.copy_input(call, input, rows, workspace + state.input_offset, route.in));

    vo_lt_product product = route.product(rows, call->packed);
    product.input_pitch = route.stages_input ? route.in : input_pitch;
    product.output_pitch = route.stages_output ? route.out : output_pitch;
    vo_lt_operands operands = {
        route.stages_input ? workspace + state.input_offset : input,
        weights.matrix.data,
        weights.bias,
        route.stages_output ? workspace + state.input_offset + route.input_bytes() : output,
        workspace,
        state.input_offset};
    if (route.adds)
        VO_TRY(place_addend(state, call, route, first, product, operands));
    VO_TRY(vo_lt_run(&state.lt, &product, &operands, call->stream));
    if (!route.finishes())
        return VISOPS_OK;

    vo_epilogue epilogue = vo_linear_epilogue(call);
    epilogue.bias = product.has_bias ? nullptr : weights.bias;
    if (route.combines)
        return state.combine({{operands.output, product.output_pitch},
                              output,
                              output_pitch,
                              first,
                              rows,
                              WideDivisor(d->out),
                              epilogue},
                             call->stream);
    return state.finish({{operands.output, product.output_pitch},
                         rows,
                         d->out,
                         output,
                         rows,
                         d->out,
                         epilogue,
                         output_pitch - d->out},
                        call->stream);
}

template <bool kPads>
visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    const int64_t input_pitch = vo_pitch(call, LINEAR_INPUT),
                  output_pitch = vo_pitch(call, LINEAR_OUTPUT);
    const Route route =
        input_pitch == d->in && output_pitch == d->out
            ? Route(kernel->problem, kernel->device, kPads)
            : Route(kernel->problem, kernel->device, kPads, vo_max(input_pitch, output_pitch));
    const int64_t rows = static_cast<const visops_linear_desc *>(call->desc)->rows,
                  batch = route.batch();
    Weights weights;
    VO_TRY(state_of<State>(kernel).staging.find_weights(call, weights));
    for (int64_t first = 0; first < rows; first += batch)
        VO_TRY(run_batch(kernel, call, route, weights, first, vo_min(batch, rows - first)));
    return VISOPS_OK;
}

template <bool kPads>
constexpr vo_variant variant(const char *name) {
    return {.name = name,
            .revision = 1,
            .backend = VISOPS_BACKEND_CUBLASLT,
            .takes_pitches = true,
            .knobs = VO_LT_KNOBS,
            .propose = propose<kPads>,
            .search = search<kPads>,
            .prepare = prepare<kPads>,
            .pack = pack,
            .run = run<kPads>};
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_cublaslt = vo::variant<false>("cublaslt");
extern "C" const vo_variant vo_linear_padded_cublaslt = vo::variant<true>("padded");
