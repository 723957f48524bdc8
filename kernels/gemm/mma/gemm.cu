// The GEMM of sm_80 and later, on mma.sync, over a loader and an epilogue. It is persistent. Where
// a multiprocessor holds two blocks, one may multiply during the epilogue of the other.
#include "kernels/gemm/epilogue/convolution.cuh"
#include "kernels/gemm/mma/mainloop.cuh"
#include "kernels/gemm/mma/window_loader.cuh"

namespace vo {
namespace gemm {
namespace {

// Between the loader's order of a gate's halves, by turns, and the epilogue's, one after the other.
template <bool kToTurns>
__device__ __forceinline__ void reorder_halves(Accumulator<kWarpColumns> &d) {
    constexpr int kHalf = kWarpColumns / 4;
    const Accumulator<kWarpColumns> old = d;
#pragma unroll
    for (int i = 0; i < 2 * kHalf; i++) {
        const int in_turns = i % kHalf / 4 * 8 + i / kHalf * 4 + i % 4;
        d.values[kToTurns ? in_turns : i] = old.values[kToTurns ? i : in_turns];
    }
}

template <typename Math, typename Shape, typename Loader, typename Epilogue>
__global__ void __launch_bounds__(Shape::kThreads, 1) mma_gemm(const __grid_constant__ Problem p) {
    if constexpr (kArch >= 80) {
        extern __shared__ __align__(1024) uint4 stage_memory[];
        using Mainloop = MmaMainloop<Math, Shape, Loader>;
        const Scheduler &s = p.scheduler;
        await_turn();

        const UniformLimits<Element<Math>> limits(p.a_clip, p.epilogue.clip);
        Epilogue epilogue(p, limits.output);
        const auto row_of = [&](int number) { return s.at(number).row + Shape::warp_row(); };
        const auto column_of = [&](int number) {
            return epilogue.output_columns(s.at(number).column + Shape::warp_column());
        };
        epilogue.prefetch(column_of(blockIdx.x));
        Mainloop mainloop(s, Loader(p, limits.input), shared_address(stage_memory));
        mainloop.wait_for_first();
        for (int number = blockIdx.x; number < s.count; number += gridDim.x) {
            if (epilogue.adds()) {
#pragma unroll 1
                for (int i = 0; i < Shape::kRowBlocks; i++)
                    epilogue.prefetch_addend(row_of(number) + i * kWarpRows, column_of(number));
            }
            typename Mainloop::Result d;
            epilogue.begin(d[0]);
            if (epilogue.gates())
                reorder_halves<true>(d[0]);
#pragma unroll
            for (int i = 1; i < Shape::kRowBlocks; i++)
                d[i] = d[0];
            mainloop(d);
            epilogue.prefetch(column_of(number + gridDim.x), number + gridDim.x < s.count);
            const int row = row_of(number), column = column_of(number);
            const uint32_t buffer = mainloop.free_stage() + threadIdx.x / kWarp * kBoxBytes;
            // A loop keeps the code within the instruction cache, but registers cannot be indexed.
#pragma unroll 1
            for (int i = 0; i < Shape::kRowBlocks; i++) {
                epilogue.fetch(row + i * kWarpRows, column);
                if (epilogue.gates())
                    reorder_halves<false>(d[0]);
                epilogue.finish(d[0], row + i * kWarpRows, column, buffer);
#pragma unroll
                for (int later = 1; later < Shape::kRowBlocks; later++)
                    d[later - 1] = d[later];
            }
            __syncthreads();
        }
        cp_async_wait_group<0>();
    }
}

struct Kernel {
    void (*function)(Problem);
    int threads, shared_bytes;
};

template <typename Math, int kM, int kN, int kWarpM, bool kCombines = false>
Kernel kernel_of() {
    using Shape = BlockShape<kM, kN, kWarpM>;
    using Ending =
        std::conditional_t<kParts<Math> == 2, F32Epilogue<PlainWeights, kWarpColumns, kCombines>,
                           Epilogue<LinearSteps<Math, false, kCombines>, kWarpColumns>>;
    return {mma_gemm<Math, Shape, CpAsyncLoader<Element<Math>, Shape, kCombines>, Ending>,
            Shape::kThreads, Shape::kBytes};
}

template <typename T, typename Addend>
using ConvEpilogue = Epilogue<ConvSteps<T, Addend, false, true>, kWarpColumns>;

template <typename Math, typename Shape, typename Ending>
Kernel implicit_kernel() {
    return {mma_gemm<Math, Shape, WindowLoader<Element<Math>, Shape>, Ending>, Shape::kThreads,
            Shape::kBytes};
}

template <typename Math, int kSide, int kWarpM>
Kernel square_kernel(const GemmShape &shape) {
    if (!shape.is_implicit)
        return kernel_of<Math, kSide, kSide, kWarpM, true>();
    using Shape = BlockShape<kSide, kSide, kWarpM>;
    if constexpr (kParts<Math> == 2)
        return implicit_kernel<Math, Shape,
                               F32Epilogue<PlainWeights, kWarpColumns, true, WindowRows>>();
    else if (shape.is_planar)
        return implicit_kernel<Math, Shape, ConvEpilogue<Math, PlanarAddend>>();
    else
        return implicit_kernel<Math, Shape, ConvEpilogue<Math, Lookahead<Math, false>>>();
}

// Only square tiles take windows, a gate, a gain and an addend.
bool needs_square_tiles(const GemmShape &shape) {
    return shape.combines || shape.is_implicit;
}

// A split product has registers for only 32 rows of a warp, beside their batch.
template <typename Math>
Kernel kernel_for(const Tiling &t, const GemmShape &shape) {
    constexpr bool kSplits = kParts<Math> == 2;
    if (needs_square_tiles(shape)) {
        if constexpr (!kSplits) {
            if (t.m == 128 && t.n == 128 && shape.phases_hold(128))
                return square_kernel<Math, 128, 64>(shape);
        }
        return t.m == 64 && t.n == 64 ? square_kernel<Math, 64, 16>(shape) : Kernel();
    }
    if (t.m == 64 && t.n <= 128)
        return t.n == 64 ? kernel_of<Math, 64, 64, 16>() : kernel_of<Math, 64, 128, 32>();
    if constexpr (!kSplits) {
        if (t.m == 128 && t.n >= 128)
            return t.n == 128 ? kernel_of<Math, 128, 128, 64>() : kernel_of<Math, 128, 256, 64>();
    }
    return {};
}

Scheduler scheduler_of(const Tiling &t, const GemmShape &shape) {
    return {shape.m, shape.halves() * shape.n, shape.k_bytes(), t.m, t.n};
}

} // namespace
} // namespace gemm

using namespace gemm;

// The largest tile that leaves few multiprocessors without one.
visops_status MmaGemm::propose(const GemmShape &shape, const vo_device *device, vo_config &config) {
    VO_TRY(accept(shape));
    const auto fills_device = [&](Tiling t) {
        return 4 * int64_t(scheduler_of(t, shape).count) >= 3 * device->identity.units;
    };
    const bool takes_128_rows = shape.dtype != VISOPS_F32 && shape.m > 64;
    if (!needs_square_tiles(shape) && takes_128_rows && fills_device({128, 256}) &&
        device->shared_bytes >= BlockShape<128, 256, 64>::kBytes)
        config = {{128, 256}};
    else if (takes_128_rows && fills_device({128, 128}) && shape.phases_hold(128))
        config = {{128, 128}};
    else
        config = {{64, !needs_square_tiles(shape) && fills_device({64, 128}) ? 128 : 64}};
    return VISOPS_OK;
}

visops_status MmaGemm::prepare(vo_kernel *kernel, const GemmShape &shape) {
    VO_TRY(accept(shape));
    tiling_ = {kernel->config.values[TILE_M], kernel->config.values[TILE_N]};
    const Kernel chosen = shape.dtype == VISOPS_F32   ? kernel_for<SplitTf32>(tiling_, shape)
                          : shape.dtype == VISOPS_F16 ? kernel_for<__half>(tiling_, shape)
                                                      : kernel_for<__nv_bfloat16>(tiling_, shape);
    if (!chosen.function)
        return vo_decline("it has no tile of %d by %d for this problem", tiling_.m, tiling_.n);
    VO_TRY(launch_.load(kernel->device, chosen.function, chosen.threads, chosen.shared_bytes));
    VO_TRY(launch_.accept_code_from(kCapability));
    // A batch is one k-block of 32 floats, whose 96 terms may each be truncated.
    set_guarantee(kernel, shape,
                  kSplitRoundings<SplitTf32> + 2 * 96 + scheduler_of(tiling_, shape).k_blocks);
    return launch_.count_resident(kernel->device, resident_);
}

visops_status MmaGemm::operator()(const Gemm &gemm, void *stream) const {
    const Scheduler s = scheduler_of(tiling_, gemm.shape);
    return launch_(dim3(min(s.count, resident_)), stream, {gemm, s});
}

} // namespace vo
