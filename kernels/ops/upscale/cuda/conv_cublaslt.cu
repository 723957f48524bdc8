// conv_transpose2x2 on cuBLASLt, in NHWC. The left and right outputs of a pixel are contiguous, and
// evenly spaced down a column of all images. So each column is a batch, the upper and the lower
// outputs take one product each, and these write the interleaved result themselves.
#include "kernels/gemm/cublaslt.h"
#include "kernels/ops/upscale/cuda/taps.cuh"

namespace vo {
namespace {

struct State {
    vo_lt_state lt;
    Taps taps;
};

vo_lt_product product_of(const conv_desc *d, int64_t images) {
    const int64_t offsets = d->align | (d->c | 2 * d->out) * vo_dtypes[d->dtype].size;
    return {.dtype = d->dtype,
            .align = int32_t(offsets & -offsets),
            .rows = images * d->h,
            .in = d->c,
            .out = 2 * d->out,
            .batches = d->w,
            .input_pitch = d->w * d->c,
            .weight_pitch = Taps::pitch(d),
            .output_pitch = 4 * d->w * d->out,
            .input_step = d->c,
            .output_step = 2 * d->out,
            .has_bias = true};
}

visops_status uses_of(const vo_problem *problem, vo_lt_uses &uses) {
    const conv_desc *d = conv_desc_of(problem);
    uses = {{product_of(d, d->n), product_of(d, 1)}, 2};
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
    const vo_lt_product product = product_of(d, d->n);
    for (int i = 0; i < 2; i++) {
        const vo_lt_operands operands = {
            .input = call->data[CONV_INPUT],
            .weight = packed + i * weight_bytes / 2,
            .bias = packed + weight_bytes,
            .output = static_cast<char *>(call->data[CONV_OUTPUT]) + i * 2 * d->w * d->out * size,
            .workspace = static_cast<char *>(call->workspace) + kernel->packed_bytes,
            .workspace_bytes = kernel->workspace_bytes - kernel->packed_bytes};
        VO_TRY(vo_lt_run(&state_of<State>(kernel).lt, &product, &operands, call->stream));
    }
    return VISOPS_OK;
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_cublaslt = {
    .name = "cublaslt",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUBLASLT,
    .knobs = VO_LT_KNOBS,
    .propose = vo::propose,
    .search = vo::search,
    .prepare = vo::prepare,
    .pack = vo::pack,
    .run = vo::run,
};
