// The halo kernel for few input channels, on mma.sync.
#include "kernels/ops/conv/cuda/halo/cells.cuh"
#include "kernels/ops/conv/cuda/halo/kernel.cuh"
#include "kernels/ops/conv/cuda/halo/launcher.cuh"

namespace vo::halo {
namespace {

Function function_for(visops_dtype dtype, int columns) {
    return with_full_math(
        dtype, [=](auto math) { return instance_for<CellPatches, Mma, decltype(math)>(columns); });
}

constexpr Kind kStemMma = {Form::kCells, Mma::kCapability, false, function_for};

} // namespace
} // namespace vo::halo

extern "C" const vo_variant vo_conv2d_stem_mma_cuda = vo::halo::complete<vo::halo::kStemMma>(
    {.name = "stem_mma", .revision = 1, .knobs = {VO_HALO_COLUMNS, VO_HALO_PIXELS}});
