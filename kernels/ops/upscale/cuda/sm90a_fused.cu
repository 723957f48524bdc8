// mask_upscale as one kernel, on Hopper's tensor cores.
#include "kernels/ops/upscale/cuda/fused.cuh"

extern "C" const vo_variant vo_mask_wgmma_cuda = {
    .name = "wgmma",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::Wgmma::kCapability,
    .knobs = VO_PRODUCT_KNOBS(4),
    .propose = vo::fused::propose<vo::Wgmma>,
    .prepare = vo::fused::prepare<vo::Wgmma>,
    .pack = vo::fused::pack<vo::Wgmma>,
    .run = vo::fused::run<vo::Wgmma>,
};
