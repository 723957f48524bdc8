// The halo kernel for channels-last pixels of whole packs.
#include "kernels/ops/conv/cuda/halo/kernel.cuh"
#include "kernels/ops/conv/cuda/halo/launcher.cuh"
#include "kernels/ops/conv/cuda/halo/packs.cuh"

namespace vo::halo {
namespace {

Function function_for(visops_dtype dtype, int columns) {
    return dtype == VISOPS_F16 ? instance_for<PackPatches, Wgmma, __half>(columns)
                               : instance_for<PackPatches, Wgmma, __nv_bfloat16>(columns);
}

constexpr Kind kHalo = {Form::kPacks, Wgmma::kCapability, false, function_for};

} // namespace
} // namespace vo::halo

extern "C" const vo_variant vo_conv2d_halo_cuda = vo::halo::complete<vo::halo::kHalo>(
    {.name = "halo", .revision = 1, .knobs = {VO_HALO_COLUMNS}});
