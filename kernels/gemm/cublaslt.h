// Matrix products on cuBLASLt. A configuration is an algorithm's attributes with the library's
// version, so a stored one means the same kernel or is refused.
#pragma once

#include "kernels/operator.h"

// For each of `batches`: output [rows, out] = input [rows, in] * weight [out, in]^T + bias [out] +
// addend.
typedef struct vo_lt_product {
    visops_dtype dtype;
    int32_t align; // bytes, for every batch
    int64_t rows, in, out, batches;
    int64_t input_pitch, weight_pitch, output_pitch; // elements from row to row
    int64_t input_step, weight_step, output_step;    // and from batch to batch
    bool has_bias;
    // 0 without an addend. That must not be the output, to which some algorithms would add their
    // rounded sums.
    int64_t addend_pitch;
    bool keeps_f32;   // as the output, whatever the dtype
    int32_t exponent; // of a power of two that multiplies the sums
} vo_lt_product;

// The products that one algorithm must serve; the ends of a range stand for all of it. The first is
// the one to be fast at.
typedef struct vo_lt_uses {
    vo_lt_product products[4];
    int count;
} vo_lt_uses;

// The start of a kernel's state.
typedef struct vo_lt_state {
    const struct vo_cublaslt *lt;
    uint64_t algorithm[8];
    bool tf32;
} vo_lt_state;

typedef struct vo_lt_operands {
    const void *input, *weight, *bias;
    void *output, *workspace;
    int64_t workspace_bytes;
    const void *addend;
} vo_lt_operands;

// clang-format off
#define VO_LT_KNOBS                                                                                \
    {{.name = "version"}, {.name = "tf32"}, {.name = "algorithm"}, {.name = "tile"},               \
     {.name = "stages"}, {.name = "split_k"}, {.name = "reduction"}, {.name = "swizzle"},          \
     {.name = "custom"}, {.name = "inner"}, {.name = "cluster"}}
// clang-format on

VO_BEGIN_C
visops_status vo_lt_propose(const vo_lt_uses *uses, const vo_device *device,
                            const visops_preference *preference, vo_config *config);
int vo_lt_search(const vo_lt_product *product, const vo_device *device,
                 const visops_preference *preference, vo_config *configs, int capacity);
// Sets the state, the workspace and the guarantee, whose bound allows for a later `act` in f32.
visops_status vo_lt_prepare(vo_kernel *kernel, const vo_lt_uses *uses, visops_activation act);
// For a product that is one step of a kernel: the proposal, which the library's version decides.
// Raises `workspace_bytes` to what it needs.
visops_status vo_lt_prepare_proposal(const vo_lt_uses *uses, const vo_device *device, bool tf32,
                                     vo_lt_state *state, int64_t *workspace_bytes);
visops_status vo_lt_version(const vo_device *device, int32_t *version);
visops_status vo_lt_run(const vo_lt_state *s, const vo_lt_product *product,
                        const vo_lt_operands *operands, void *stream);
VO_END_C
