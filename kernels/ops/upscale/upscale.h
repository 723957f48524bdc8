// What the variants of conv_transpose2x2 and mask_upscale share.
#pragma once

#include "kernels/activation.h"
#include "kernels/operator.h"
#include "visops/conv_transpose2x2.h"
#include "visops/mask_upscale.h"

typedef visops_conv_transpose2x2_desc conv_desc;
typedef visops_mask_upscale_desc mask_desc;

enum { CONV_INPUT, CONV_WEIGHT, CONV_BIAS, CONV_OUTPUT };
enum {
    MASK_INPUT,
    MASK_CONV1_WEIGHT,
    MASK_CONV1_BIAS,
    MASK_GAMMA,
    MASK_BETA,
    MASK_CONV2_WEIGHT,
    MASK_CONV2_BIAS,
    MASK_SKIP1,
    MASK_SKIP0,
    MASK_HYPER,
    MASK_OUTPUT
};
enum { MASK_MAX_CHANNELS = 8192 };
// Of a CUDA variant that `staged` runs, which keeps two such.
enum { CONV_STATE_BYTES = 240 };

// The most that `staged` keeps between its steps, unless one image has more.
#define MASK_BATCH_BYTES (64 * VO_MIB)

// Where a kernel loses precision, in units of the error bound's scale.
typedef struct upscale_losses {
    double step;    // for each term of a sum of products
    double factors; // once in each such sum, for cutting its factors short
    double gelu;    // for the form of mask_upscale's GELU
    double stored;  // for rounding what one of its steps hands to the next
} upscale_losses;

// Those of a kernel that takes every step in f32, with an FMA for each term.
#define UPSCALE_F32_LOSSES                                                                         \
    { 0x1p-24, 0, VO_ACTIVATION_ROUNDINGS * 0x1p-24, 0 }

VO_BEGIN_C
extern const vo_operator vo_conv_transpose2x2, vo_mask_upscale;

VO_DECLARE_CPU_VARIANT(vo_conv_strips);
VO_DECLARE_CPU_VARIANT(vo_mask_strips);
extern const vo_variant vo_conv_gemm_cuda, vo_conv_pingpong_cuda, vo_conv_wgmma_cuda,
    vo_conv_wgmma_repacked_cuda, vo_conv_mma_cuda, vo_conv_mma_repacked_cuda, vo_conv_thin_cuda,
    vo_conv_tiled_cuda, vo_conv_cublaslt;
extern const vo_variant vo_mask_wgmma_cuda, vo_mask_mma_cuda, vo_mask_staged_cuda;

void vo_conv_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order);

double vo_conv_error_bound(const conv_desc *desc, upscale_losses losses);
double vo_mask_error_bound(const mask_desc *desc, upscale_losses losses);
VO_END_C

// The most scratch that the CPU's threads take for their blocks of pixels. A smaller image may
// divide into larger blocks.
static inline int64_t upscale_most_scratch(const vo_device *device, int64_t floats_for_a_pixel) {
    enum { PIXELS = 256 + 64 }; // the largest block, and its padding
    return device->threads * floats_for_a_pixel * PIXELS * (int64_t)sizeof(float);
}

static inline const conv_desc *conv_desc_of(const vo_problem *problem) {
    return (const conv_desc *)&problem->desc;
}

static inline const mask_desc *mask_desc_of(const vo_problem *problem) {
    return (const mask_desc *)&problem->desc;
}

// The elements from one image to the next: none for a skip that all images share.
static inline int64_t upscale_image_pitch(const vo_call *call, int operand) {
    return call->tensors[operand].shape[0] > 1 ? call->tensors[operand].strides[0] : 0;
}
