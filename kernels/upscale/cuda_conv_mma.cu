// conv_transpose2x2 on the tensor cores of sm_80 and later.
#include "kernels/upscale/cuda_conv.cuh"

extern "C" const vo_variant vo_conv_mma_cuda = {
    .name = "mma",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::Mma::kCapability,
    .knobs = VO_PRODUCT_KNOBS(3),
    .propose = vo::conv::propose<vo::Mma>,
    .prepare = vo::conv::prepare<vo::Mma>,
    .pack = vo::conv::pack,
    .run = vo::conv::run,
};
