// conv_transpose2x2 on the tensor cores of sm_80 and later.
#include "kernels/ops/upscale/cuda/conv.cuh"

extern "C" const vo_variant vo_conv_mma_cuda = vo::conv::variant<vo::Mma, false>("mma");
extern "C" const vo_variant vo_conv_mma_repacked_cuda =
    vo::conv::variant<vo::Mma, true>("mma_repacked");
