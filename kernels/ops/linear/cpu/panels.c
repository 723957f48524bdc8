// The linear layer on the shared CPU GEMM, which the FMA units limit. The packed weights are its
// panels of B, followed by the bias as it is.
#include "kernels/cpu/gemm.h"
#include "kernels/ops/linear/cpu/standardise.h"

enum { DEPTH, L2_PERCENT }; // knobs; the depth is the largest KC

static vo_gemm gemm_of(const visops_linear_desc *desc, const vo_call *call) {
    return (vo_gemm){.dtype = desc->dtype,
                     .weight_dtype = desc->weight_dtype,
                     .bias_dtype = desc->dtype,
                     .m = desc->rows,
                     .n = desc->out,
                     .k = desc->in,
                     .input = call->data[LINEAR_INPUT],
                     .weight = call->data[LINEAR_WEIGHT],
                     .packed = call->packed,
                     .output = call->data[LINEAR_OUTPUT],
                     .clips_input = desc->input_clip,
                     .epilogue = {.gates = desc->gate}};
}

static int64_t bias_bytes(const visops_linear_desc *desc) {
    return desc->bias * linear_sums(desc) * vo_element_bytes(desc->dtype);
}

// At the workspace's start.
static int64_t standardised_bytes(const visops_linear_desc *desc) {
    const int64_t bytes = desc->rows * desc->in * vo_element_bytes(desc->dtype);
    return desc->norm ? vo_round_up(bytes, VO_BUFFER_ALIGNMENT) : 0;
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)problem, (void)preference;
    // A large KC saves passes over C, but leaves a small cache room for few rows.
    const int depth = device->identity.cache_bytes[1] >= VO_MIB ? 768 : 384;
    proposal->config = (vo_config){{[DEPTH] = depth, [L2_PERCENT] = 50}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    const vo_gemm gemm = gemm_of(desc, &(vo_call){0});
    vo_gemm_blocks *blocks = (vo_gemm_blocks *)kernel->state;
    *blocks = vo_gemm_block(&gemm, kernel->device, kernel->config.values[DEPTH],
                            kernel->config.values[L2_PERCENT]);
    kernel->weight_dtypes[LINEAR_WEIGHT] = desc->weight_dtype;
    kernel->workspace_bytes =
        vo_gemm_workspace_bytes(blocks, kernel->device) + standardised_bytes(desc);
    const double error = (double)vo_gemm_roundings(&gemm, blocks) * VO_ROUNDING;
    kernel->guarantee.error_bound =
        vo_linear_error_bound(desc, vo_activated_error_bound(desc->dtype, desc->act, error));
    kernel->packed_bytes = vo_gemm_packed_bytes(&gemm) + bias_bytes(desc);
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s %s panels", vo_isa_names[VO_ISA], vo_dtypes[desc->weight_dtype].name);
    return VISOPS_OK;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const vo_gemm gemm = gemm_of(call->desc, call);
    vo_gemm_pack(&gemm, kernel->device, packed);
    if (call->data[LINEAR_BIAS])
        memcpy((char *)packed + vo_gemm_packed_bytes(&gemm), call->data[LINEAR_BIAS],
               (size_t)bias_bytes(call->desc));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    vo_gemm gemm = gemm_of(call->desc, call);
    gemm.input_pitch = vo_pitch(call, LINEAR_INPUT);
    gemm.output_pitch = vo_pitch(call, LINEAR_OUTPUT);
    gemm.input_clip = vo_linear_input_clip(call);
    gemm.epilogue = vo_linear_epilogue(call);
    if (call->packed && bias_bytes(call->desc))
        gemm.epilogue.bias = (const char *)call->packed + vo_gemm_packed_bytes(&gemm);
    if (standardised_bytes(call->desc)) {
        const standardising copy = {call->desc, gemm.input, gemm.input_pitch, call->workspace};
        vo_parallel(kernel->device, kernel->device->threads, gemm.m, standardise_row, &copy);
        gemm.input = copy.to;
        gemm.input_pitch = gemm.k;
    }
    vo_gemm_run(&gemm, (const vo_gemm_blocks *)kernel->state, kernel->device,
                (char *)call->workspace + standardised_bytes(call->desc));
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_linear_panels) = {
    .name = "panels",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {{"depth", 3, .values = {192, 384, 768}}, {"l2_percent", 2, .values = {25, 50}}},
    .propose = propose,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
