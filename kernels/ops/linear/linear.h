// What the linear layer's variants share.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/operator.h"
#include "visops/linear.h"

enum {
    LINEAR_INPUT,
    LINEAR_WEIGHT,
    LINEAR_BIAS,
    LINEAR_INPUT_MIN,
    LINEAR_INPUT_MAX,
    LINEAR_OUTPUT_MIN,
    LINEAR_OUTPUT_MAX,
    LINEAR_OUTPUT,
    LINEAR_ADDEND,
    LINEAR_GAIN
};

VO_BEGIN_C
extern const vo_operator vo_linear;

VO_DECLARE_CPU_VARIANT(vo_linear_panels);
extern const vo_variant vo_linear_wgmma_cuda, vo_linear_pingpong_cuda, vo_linear_mma_cuda,
    vo_linear_split_cuda, vo_linear_vector_cuda, vo_linear_paired_cuda, vo_linear_cublaslt,
    vo_linear_padded_cublaslt, vo_linear_tiled_cuda;

void vo_linear_default_order(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_order *order);

void vo_linear_reference(const void *desc, const visops_tensor *tensors, int operand,
                         vo_expected *elements, int64_t count);

vo_clip vo_linear_input_clip(const vo_call *call);
// With the call's own bias, which a packed call lacks.
vo_epilogue vo_linear_epilogue(const vo_call *call);
// From the bound that the kernel would have without a gate, a gain and an addend.
double vo_linear_error_bound(const visops_linear_desc *desc, double plain);
VO_END_C

static inline const visops_linear_desc *linear_desc_of(const vo_problem *problem) {
    return (const visops_linear_desc *)&problem->desc;
}

// The weight's rows, which is the N of the product.
static inline int64_t linear_sums(const visops_linear_desc *desc) {
    return desc->gate ? 2 * desc->out : desc->out;
}

// As vo_epilogue_combines.
static inline bool linear_combines(const visops_linear_desc *desc) {
    return desc->gate || desc->add || desc->gain;
}

// Whether `wgmma` takes the input's norm in its main loop.
static inline bool linear_fuses_norm(const visops_linear_desc *desc) {
    return desc->norm && desc->dtype != VISOPS_F32 && !linear_combines(desc) && desc->align >= 16 &&
           desc->in % 8 == 0;
}
