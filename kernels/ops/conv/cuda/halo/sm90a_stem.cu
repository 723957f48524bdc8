// The halo kernel for few input channels, on wgmma.
#include "kernels/ops/conv/cuda/halo/cells.cuh"
#include "kernels/ops/conv/cuda/halo/kernel.cuh"
#include "kernels/ops/conv/cuda/halo/launcher.cuh"

namespace vo::halo {
namespace {

Function function_for(visops_dtype dtype, int columns) {
    return with_float_type(dtype, [=](auto zero) {
        using Math = std::conditional_t<sizeof zero == 4, PairedTf32, decltype(zero)>;
        return instance_for<CellPatches, Wgmma, Math>(columns);
    });
}

constexpr Kind kStem = {Form::kCells, Wgmma::kCapability, true, function_for};

} // namespace
} // namespace vo::halo

extern "C" const vo_variant vo_conv2d_stem_cuda = vo::halo::complete<vo::halo::kStem>(
    {.name = "stem", .revision = 1, .knobs = {VO_HALO_COLUMNS, VO_HALO_PIXELS, VO_HALO_BOXES}});
