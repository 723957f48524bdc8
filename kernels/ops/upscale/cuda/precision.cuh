// What the CUDA variants have in common about precision.
#pragma once

#include "core/dtype.h"
#include "kernels/gemm/split.cuh"
#include "kernels/ops/upscale/upscale.h"

namespace vo {

inline bool wants_tf32(visops_dtype dtype, const visops_preference *preference) {
    return dtype == VISOPS_F32 && preference->math == VISOPS_MATH_TF32;
}

inline visops_status accept_tf32(visops_dtype dtype, bool tf32) {
    return tf32 && dtype != VISOPS_F32
               ? vo_decline("tf32:1 does not suit %s", vo_dtypes[dtype].name)
               : VISOPS_OK;
}

// Tensor cores truncate, which counts as two roundings. A split product does so for up to 64 terms
// at a time.
inline upscale_losses tensor_core_losses(visops_dtype dtype, bool tf32) {
    upscale_losses losses = UPSCALE_F32_LOSSES;
    if (dtype == VISOPS_F32 && !tf32) {
        losses.factors = (64 + kSplitRoundings<SplitTf32>)*0x1p-24;
    } else {
        losses.step *= 2;
        losses.factors = tf32 ? 0x1p-10 + 0x1p-22 : 0;
    }
    return losses;
}

} // namespace vo
