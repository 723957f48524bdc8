// conv_transpose2x2 on cuBLASLt, in NHWC. The left and right outputs of a pixel are contiguous, and
// evenly spaced down a column of all images. So each column is a batch, the upper and the lower
// outputs take one product each, and these write the interleaved result themselves. Gaps
// between the pixels part left from right, and then each of the four taps takes a product.
#include "kernels/gemm/cublaslt.h"
#include "kernels/ops/upscale/cuda/taps.cuh"

namespace vo {
namespace {

struct State {
    vo_lt_state lt;
    Taps taps;
};

// Of the input and the output.
struct Pitches {
    int64_t input, output;
};

int taps_of_product(const conv_desc *d) {
    return d->pitched ? 1 : 2;
}

// For so many of the input's rows. A single one has no use for pitches.
vo_lt_product product_of(const conv_desc *d, int64_t rows, Pitches pitches) {
    const int64_t out = taps_of_product(d) * d->out;
    const int64_t offsets =
        d->align | (d->c | out) * vo_dtypes[d->dtype].size | (d->pitched ? 16 : 0);
    const Pitches of_rows = rows > 1 ? pitches : Pitches{d->c, d->out};
    return {.dtype = d->dtype,
            .align = int32_t(offsets & -offsets),
            .rows = rows,
            .in = d->c,
            .out = out,
            .batches = d->w,
            .input_pitch = d->w * of_rows.input,
            .weight_pitch = Taps::pitch(d),
            .output_pitch = 4 * d->w * of_rows.output,
            .input_step = pitches.input,
            .output_step = 2 * pitches.output,
            .has_bias = true};
}

visops_status uses_of(const vo_problem *problem, vo_lt_uses &uses) {
    const conv_desc *d = conv_desc_of(problem);
    const Pitches dense = {d->c, d->out};
    uses = {{product_of(d, d->n * d->h, dense), product_of(d, d->pitched ? 1 : d->h, dense)}, 2};
    return d->layout == VISOPS_NHWC && d->act == VISOPS_ACT_NONE
               ? VISOPS_OK
               : vo_decline("it needs layout=nhwc and act=none");
}

visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    vo_lt_uses uses;
    VO_TRY(uses_of(problem, uses));
    return vo_lt_propose(&uses, device, preference, &proposal->config);
}

int search(const vo_problem *problem, const vo_device *device, const visops_preference *preference,
           vo_config *configs, int capacity) {
    vo_lt_uses uses;
    return uses_of(problem, uses) == VISOPS_OK
               ? vo_lt_search(uses.products, device, preference, configs, capacity)
               : 0;
}

visops_status prepare(vo_kernel *kernel) {
    vo_lt_uses uses;
    VO_TRY(uses_of(kernel->problem, uses));
    VO_TRY(vo_lt_prepare(kernel, &uses, VISOPS_ACT_NONE));
    return state_of<State>(kernel).taps.prepare(kernel);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).taps.pack(call, packed);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const char *packed;
    VO_TRY(state_of<State>(kernel).taps.find(call, packed));
    const int64_t size = vo_dtypes[d->dtype].size, weight_bytes = Taps::weight_bytes(d);
    const Pitches pitches = {vo_pitch(call, CONV_INPUT), vo_pitch(call, CONV_OUTPUT)};
    // Rows that lie 2^31 elements apart go one at a time. Memory holds few of those.
    const bool is_sparse = d->w * vo_max(pitches.input, 4 * pitches.output) > INT32_MAX;
    const vo_lt_product product = product_of(d, is_sparse ? 1 : d->n * d->h, pitches);
    for (int64_t row = 0; row < d->n * d->h; row += product.rows) {
        for (int tap = 0; tap < 4; tap += taps_of_product(d)) {
            const int64_t from = row * d->w, to = (2 * row + tap / 2) * 2 * d->w + tap % 2;
            const vo_lt_operands operands = {
                .input = static_cast<char *>(call->data[CONV_INPUT]) + from * pitches.input * size,
                .weight = packed + tap * weight_bytes / 4,
                .bias = packed + weight_bytes,
                .output = static_cast<char *>(call->data[CONV_OUTPUT]) + to * pitches.output * size,
                .workspace = static_cast<char *>(call->workspace) + kernel->packed_bytes,
                .workspace_bytes = kernel->workspace_bytes - kernel->packed_bytes};
            VO_TRY(vo_lt_run(&state_of<State>(kernel).lt, &product, &operands, call->stream));
        }
    }
    return VISOPS_OK;
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_cublaslt = {
    .name = "cublaslt",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUBLASLT,
    .takes_pitches = true,
    .knobs = VO_LT_KNOBS,
    .propose = vo::propose,
    .search = vo::search,
    .prepare = vo::prepare,
    .pack = vo::pack,
    .run = vo::run,
};
