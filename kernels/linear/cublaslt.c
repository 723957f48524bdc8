// The linear layer on cuBLASLt.
#include "kernels/common/cublaslt.h"

#include "arch/cuda.h"
#include "core/dtype.h"
#include "kernels/linear/linear.h"

enum { ROW_ALIGNMENT = 128 };

// Packing starts each row of the weight on a cache line, so that no tile reads two.
static int64_t packed_pitch(const visops_linear_desc *desc) {
    return vo_round_up(desc->in, ROW_ALIGNMENT / vo_dtypes[desc->dtype].size);
}

static vo_lt_product product_of(const visops_linear_desc *desc, int64_t rows, bool packed) {
    return (vo_lt_product){.dtype = desc->dtype,
                           .align = desc->align,
                           .rows = rows,
                           .in = desc->in,
                           .out = desc->out,
                           .batches = 1,
                           .input_pitch = desc->in,
                           .weight_pitch = packed ? packed_pitch(desc) : desc->in,
                           .output_pitch = desc->out};
}

static vo_lt_uses uses_of(const vo_problem *problem) {
    const visops_linear_desc *desc = linear_desc_of(problem);
    vo_lt_uses uses = {.count = 4};
    for (int i = 0; i < uses.count; i++)
        uses.products[i] = product_of(desc, i / 2 ? 1 : desc->rows, i % 2);
    return uses;
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    const vo_lt_uses uses = uses_of(problem);
    proposal->cost = 1.4;
    return vo_lt_propose(&uses, device, preference, &proposal->config);
}

static int search(const vo_problem *problem, const vo_device *device,
                  const visops_preference *preference, vo_config *configs, int capacity) {
    const vo_lt_uses uses = uses_of(problem);
    return vo_lt_search(uses.products, device, preference, configs, capacity);
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    const vo_lt_uses uses = uses_of(kernel->problem);
    VO_TRY(vo_lt_prepare(kernel, &uses));
    if (packed_pitch(desc) != desc->in) {
        vo_text layout = VO_TEXT(kernel->packed_layout);
        vo_append(&layout, "rows on %d bytes", ROW_ALIGNMENT);
        kernel->packed_bytes = desc->out * packed_pitch(desc) * vo_dtypes[desc->dtype].size;
    }
    return VISOPS_OK;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    const size_t size = visops_dtype_size(desc->dtype), row_bytes = (size_t)desc->in * size;
    VO_TRY_CUDA(cudaMemcpy2DAsync(packed, (size_t)packed_pitch(desc) * size,
                                  call->data[LINEAR_WEIGHT], row_bytes, row_bytes,
                                  (size_t)desc->out, cudaMemcpyDeviceToDevice, call->stream));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_linear_desc *desc = call->desc;
    const vo_lt_product product = product_of(desc, desc->rows, call->packed);
    const vo_lt_operands operands = {.input = call->data[LINEAR_INPUT],
                                     .weight =
                                         call->packed ? call->packed : call->data[LINEAR_WEIGHT],
                                     .output = call->data[LINEAR_OUTPUT],
                                     .workspace = call->workspace,
                                     .workspace_bytes = kernel->workspace_bytes};
    return vo_lt_run(kernel, &product, &operands, call->stream);
}

const vo_variant vo_linear_cublaslt = {
    .name = "cublaslt",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUBLASLT,
    .knobs = VO_LT_KNOBS,
    .propose = propose,
    .search = search,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
