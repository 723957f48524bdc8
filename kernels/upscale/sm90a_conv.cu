// conv_transpose2x2 on Hopper's tensor cores.
#include "kernels/common/wgmma.cuh"
#include "kernels/upscale/cuda_conv.cuh"

extern "C" const vo_variant vo_conv_wgmma_cuda = {
    .name = "wgmma",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::Wgmma::kCapability,
    .knobs = VO_PRODUCT_KNOBS(3),
    .propose = vo::conv::propose<vo::Wgmma>,
    .prepare = vo::conv::prepare<vo::Wgmma>,
    .pack = vo::conv::pack,
    .run = vo::conv::run,
};
