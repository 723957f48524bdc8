// The host's side of the wgmma kernel: its instances, and launching them.
#include "kernels/gemm/epilogue/epilogue.cuh"
#include "kernels/gemm/epilogue/f32.cuh"
#include "kernels/gemm/epilogue/residual.cuh"
#include "kernels/gemm/wgmma/kernel.cuh"
#include "kernels/gemm/wgmma/loader.cuh"
#include "kernels/gemm/wgmma/norm_mainloop.cuh"
#include "kernels/gemm/wgmma/split_mainloop.cuh"
#include "kernels/gemm/wgmma/tiling.cuh"

namespace vo {
namespace {

using namespace gemm;

constexpr int kFewBlocks = 8; // of K, which pass before an addend has come from DRAM

template <typename T, int kN, bool kCombines>
using EpilogueOf = Epilogue<LinearSteps<T, true, kCombines>, kN>;

template <typename T, int kN, bool kCombines>
WgmmaKernel cooperative_kernel(const GemmShape &shape) {
    using Ending = EpilogueOf<T, kN, kCombines>;
    if constexpr (kCombines && kN % kBoxColumns == 0) {
        if (shape.is_residual)
            return wgmma_kernel<TmaLoader, Cooperative<PlainMainloop<T, kN, 1>,
                                                       Epilogue<ResidualSteps<T, kN>, kN>>>;
    }
    if constexpr (!kCombines) {
        if (shape.normalises_a)
            return wgmma_kernel<TmaLoader,
                                Cooperative<NormMainloop<T, kN>, Epilogue<NormSteps<T>, kN>>>;
    }
    if constexpr (kN % width_step(true, kCombines) == 0) {
        if (shape.clips_a)
            return wgmma_kernel<TmaLoader, Cooperative<ClippingMainloop<T, kN>, Ending>>;
    }
    if constexpr (kN % width_step(false, kCombines) == 0)
        return wgmma_kernel<TmaLoader, Cooperative<PlainMainloop<T, kN, 1>, Ending>>;
    else
        return {};
}

template <typename T, bool kCombines, int... kWidths>
WgmmaKernel kernel_of_width(const Tiling &t, const GemmShape &shape) {
    if (t.is_ping_pong)
        return wgmma_kernel<TmaLoader,
                            PingPong<PlainMainloop<T, 128, 2>, EpilogueOf<T, 128, kCombines>>>;
    WgmmaKernel found = {};
    ((found = t.n == kWidths ? cooperative_kernel<T, kWidths, kCombines>(shape) : found), ...);
    return found;
}

template <typename T>
WgmmaKernel kernel_in_16_bits(const Tiling &t, const GemmShape &shape) {
    return shape.combines ? kernel_of_width<T, true, VO_WGMMA_WIDTHS>(t, shape)
                          : kernel_of_width<T, false, VO_WGMMA_WIDTHS>(t, shape);
}

template <typename Math, int kN>
constexpr WgmmaKernel split_kernel =
    wgmma_kernel<TmaLoader,
                 Cooperative<SplitMainloop<Math, kN>, F32Epilogue<SplitWeights<Math>, kN, true>>>;

WgmmaKernel kernel_for(const Tiling &t, const GemmShape &shape) {
    if (shape.is_implicit)
        return implicit_kernel_for(t, shape);
    if (shape.dtype == VISOPS_F16)
        return kernel_in_16_bits<__half>(t, shape);
    if (shape.dtype == VISOPS_BF16)
        return kernel_in_16_bits<__nv_bfloat16>(t, shape);
    if (t.pairs_parts())
        return t.n == 64 ? split_kernel<PairedTf32, 64> : split_kernel<PairedTf32, 128>;
    return t.n == 64 ? split_kernel<SplitTf32, 64> : split_kernel<SplitTf32, 128>;
}

// A truncation counts as two roundings. A batch truncates at most two terms for each float of K,
// as those of its first small products are too small to matter.
template <typename Math>
int64_t count_f32_roundings(int k_blocks, int splits) {
    constexpr int kTruncations = 2 * kBatchBlocks<Math> * kBlockFloats;
    return kSplitRoundings<Math> + 2 * kTruncations + k_blocks / kBatchBlocks<Math> + 2 * splits;
}

// Within a range of images' sizes, a run may take any tiling, so all of those state one bound.
int64_t count_f32_roundings(const Tiling &t, const GemmShape &shape) {
    constexpr int kMostSplits = 8;
    const Scheduler s = scheduler_of(t, shape);
    const int splits = shape.is_implicit ? kMostSplits : s.splits();
    const int64_t in_pairs = count_f32_roundings<PairedTf32>(s.k_blocks, splits),
                  in_parts = count_f32_roundings<SplitTf32>(s.k_blocks, splits);
    return shape.is_implicit ? vo_max(in_pairs, in_parts) : t.pairs_parts() ? in_pairs : in_parts;
}

StageLayout stages_of(const Scheduler &s, const GemmShape &shape, int shared_bytes) {
    constexpr int kStaticBytes = 1024; // the barriers, as the stages after them are aligned
    // A narrow ClippingMainloop holds three stages at once, and the other main loops two.
    const bool is_wide = s.tile_n > kWidestInOneGroup;
    const int room = shared_bytes - kStaticBytes * (1 + shape.normalises_a);
    const int count =
        int(vo_clamp(room / stage_bytes(s), (is_wide ? 2 : 3) * s.pipelines, kMostStages)) /
        s.pipelines;
    // With more k-blocks than stages, the first warpgroup cannot get a whole tile ahead, and so
    // cannot hand over twice before the second has seen it.
    const bool staggers =
        shape.dtype != VISOPS_F32 && is_wide && s.splits() == 1 && s.k_blocks > count;
    // One that clips cannot keep the tensor cores busy alone, so it should not be alone for long.
    return {count, stage_bytes(s), staggers ? min(count - 1, shape.clips_a ? 3 : 4) : 0};
}

// Blocks that start early take whichever multiprocessors come free first. Few of them then crowd
// into some GPCs, and exceed those ones' bandwidth to L2. Multicasting A spares a quarter of it, a
// cluster's start is hidden, and the bits stay the same.
Tiling for_early_launch(Tiling t, const GemmShape &shape, const vo_device *device) {
    if (t.cluster.blocks() == 1 && !t.is_ping_pong && shape.dtype != VISOPS_F32 &&
        2 * scheduler_of(t, shape).count <= device->identity.units &&
        vo_ceil_div(rows_of_b(shape), t.n) % 2 == 0 && shape.m > t.m && shape.n <= shape.k &&
        shape.phases_hold(2 * t.n))
        t = {t.m, t.n, {.n = 2}};
    return t;
}

// TMA stores the boxes if each lies within one panel.
visops_status describe_output(Output &output, TensorMapEncoder encode, const GemmShape &shape,
                              int tile_n) {
    const int64_t height = output.panel_m.value, width = output.panel_n.value;
    const int64_t down = shape.m / height, pitch = 2 * output.pitch; // in bytes
    output.has_map = output.start_bits(shape.dtype) % 16 == 0 &&
                     (down == 1 || height % kWarpRows == 0) &&
                     (width == shape.n || (width | tile_n) % kBoxColumns == 0);
    if (!output.has_map)
        return VISOPS_OK;
    // TMA takes strides below 2^40, even along an axis of one entry.
    const int64_t panels = down * output.across;
    return encode(output.map, output.data, 2, width,
                  {{1 + output.pairing, pitch >> output.pairing},
                   {height, pitch, kWarpRows},
                   {panels, panels > 1 ? height * pitch : pitch}});
}

} // namespace

visops_status WgmmaGemm::prepare(vo_kernel *kernel, const GemmShape &shape, const Tiling &tiling) {
    VO_TRY(accept(shape));
    VO_TRY(accept(tiling, shape));
    tiling_ =
        kernel->device->early_launch ? for_early_launch(tiling, shape, kernel->device) : tiling;
    const Scheduler s = scheduler_of(tiling_, shape);
    const WgmmaKernel chosen = kernel_for(tiling, shape);
    const int buffer_bytes = kConsumerWarps * chosen.buffer_boxes * kBoxBytes;
    stages_ = stages_of(s, shape, kernel->device->shared_bytes - buffer_bytes);
    VO_TRY(launch_.load(kernel->device, chosen.function, kThreads,
                        s.pipelines * stages_.count * stages_.bytes + buffer_bytes));
    VO_TRY(launch_.form_clusters(kernel->device, s.cluster.blocks(), resident_clusters_));
    set_guarantee(kernel, shape, count_f32_roundings(tiling_, shape));
    return encode_.load();
}

visops_status WgmmaGemm::operator()(const Gemm &gemm, void *stream) const {
    const Scheduler s = scheduler_of(tiling_, gemm.shape);
    const bool gathers = gemm.shape.is_implicit && !gemm.windows.is_matrix();
    Arguments arguments = {
        {{}, int(visops_dtype_size(gemm.shape.dtype)), int(rows_of_b(gemm.shape)), gathers},
        {stages_},
        {gemm, s}};
    VO_TRY(arguments.sources.describe(encode_, arguments.problem));
    if (gemm.shape.dtype != VISOPS_F32 && !gemm.shape.is_planar)
        VO_TRY(describe_output(arguments.problem.output, encode_, gemm.shape, s.tile_n));
    arguments.stages.rehearses = tiling_.expects_one_wave && gemm.shape.act != VISOPS_ACT_NONE &&
                                 arguments.problem.output.has_map && gemm.shape.n >= kBoxColumns;
    arguments.stages.looks_ahead = gemm.shape.is_implicit && s.k_blocks <= kFewBlocks;
    // No more clusters than the busiest one's count of tiles calls for. One that splits K takes a
    // single tile.
    const int64_t turns = s.splits() > 1 ? 1 : vo_ceil_div(s.count, resident_clusters_);
    return launch_(dim3(s.cluster.blocks(), unsigned(vo_ceil_div(s.count, turns))), stream,
                   arguments);
}

} // namespace vo
