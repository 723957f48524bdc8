// mask_upscale as one kernel, on the tensor cores of sm_80 and later.
#include "kernels/ops/upscale/cuda/fused.cuh"

extern "C" const vo_variant vo_mask_mma_cuda = {
    .name = "mma",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::Mma::kCapability,
    .knobs = VO_PRODUCT_KNOBS(4),
    .propose = vo::fused::propose<vo::Mma>,
    .prepare = vo::fused::prepare<vo::Mma>,
    .pack = vo::fused::pack<vo::Mma>,
    .run = vo::fused::run<vo::Mma>,
};
