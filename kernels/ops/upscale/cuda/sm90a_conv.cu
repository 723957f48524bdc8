// conv_transpose2x2 on Hopper's tensor cores.
#include "kernels/ops/upscale/cuda/conv.cuh"

extern "C" const vo_variant vo_conv_wgmma_cuda = vo::conv::variant<vo::Wgmma, false>("wgmma");
extern "C" const vo_variant vo_conv_wgmma_repacked_cuda =
    vo::conv::variant<vo::Wgmma, true>("wgmma_repacked");
