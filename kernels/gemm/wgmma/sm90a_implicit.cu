// The wgmma kernel's instances for an implicit GEMM.
#include "kernels/gemm/epilogue/convolution.cuh"
#include "kernels/gemm/epilogue/residual.cuh"
#include "kernels/gemm/epilogue/staged.cuh"
#include "kernels/gemm/wgmma/im2col_loader.cuh"
#include "kernels/gemm/wgmma/kernel.cuh"
#include "kernels/gemm/wgmma/split_mainloop.cuh"

namespace vo::gemm {
namespace {

// Only ping-pong skips padding: with a choice of loops, ptxas serialises cooperative tiles'
// products.
template <typename T, int kN, bool kIsPingPong, typename Ending>
constexpr WgmmaKernel kernel_with =
    wgmma_kernel<Im2colLoader,
                 std::conditional_t<kIsPingPong, PingPong<PlainMainloop<T, kN, 2, true>, Ending>,
                                    Cooperative<PlainMainloop<T, kN, 1>, Ending>>>;

template <typename T, int kN, typename Addend, bool kMayHavePhases>
using ConvEpilogue = Epilogue<ConvSteps<T, Addend, true, kMayHavePhases>, kN>;

template <typename T, int kN, bool kIsPingPong = false>
WgmmaKernel kernel_of_tile(const GemmShape &shape) {
    using Residual = std::conditional_t<kIsPingPong, StagedEpilogue<T, kN>,
                                        ConvEpilogue<T, kN, ResidualOperands<T, kN>, false>>;
    if (shape.is_planar)
        return kernel_with<T, kN, kIsPingPong, ConvEpilogue<T, kN, PlanarAddend, true>>;
    if (shape.has_phases)
        return kernel_with<T, kN, kIsPingPong, ConvEpilogue<T, kN, NoOperands, true>>;
    if (shape.is_residual)
        return kernel_with<T, kN, kIsPingPong, Residual>;
    return kernel_with<T, kN, kIsPingPong, Epilogue<LinearSteps<T, true, false>, kN>>;
}

template <typename T>
WgmmaKernel kernel_in_16_bits(const Tiling &t, const GemmShape &shape) {
    return t.is_ping_pong ? kernel_of_tile<T, 128, true>(shape)
           : t.n == 64    ? kernel_of_tile<T, 64>(shape)
           : t.n == 128   ? kernel_of_tile<T, 128>(shape)
           : t.n == 192   ? kernel_of_tile<T, 192>(shape)
                          : kernel_of_tile<T, 256>(shape);
}

template <typename Math, int kN>
constexpr WgmmaKernel split_kernel =
    wgmma_kernel<Im2colLoader, Cooperative<SplitMainloop<Math, kN>,
                                           F32Epilogue<SplitWeights<Math>, kN, true, WindowRows>>>;

} // namespace

WgmmaKernel implicit_kernel_for(const Tiling &t, const GemmShape &shape) {
    if (shape.dtype == VISOPS_F16)
        return kernel_in_16_bits<__half>(t, shape);
    if (shape.dtype == VISOPS_BF16)
        return kernel_in_16_bits<__nv_bfloat16>(t, shape);
    if (t.pairs_parts())
        return t.n == 64 ? split_kernel<PairedTf32, 64> : split_kernel<PairedTf32, 128>;
    return t.n == 64 ? split_kernel<SplitTf32, 64> : split_kernel<SplitTf32, 128>;
}

} // namespace vo::gemm
