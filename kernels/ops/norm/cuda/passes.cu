// GroupNorm of any size, in two kernels: one measures the slices, and one reads them again to write
// them. That moves 1.5 times the bytes of a copy, and fewer where the input stays in L2.
#include "kernels/ops/norm/cuda/passes.cuh"

#include "kernels/ops/norm/cuda/layouts.cuh"

namespace vo {
namespace {

enum { THREADS, BLOCKS }; // knobs; the blocks are for each multiprocessor

// Calls use(bits) for each of this thread's packs. kAligned: input and output are in phase.
template <typename Layout, bool kAligned, typename Use>
__device__ __forceinline__ void read(const Sliced &a, const typename Layout::Slice &slice,
                                     Use use) {
    using T = typename Layout::Element;
    constexpr int kBatch = kAligned ? 4 : 2;
    if constexpr (std::is_same_v<Layout, Strided<T>> || std::is_same_v<Layout, Scattered<T>>) {
        const T *from = slice.own_input();
        for (int left = slice.count(); left > 0; left -= kBatch) {
            uint4 bits[kBatch];
#pragma unroll
            for (int i = 0; i < kBatch; i++) {
                bits[i] = slice.load(from);
                if (i + 1 < left)
                    from += a.input.step;
            }
#pragma unroll
            for (int i = 0; i < kBatch; i++)
                if (i < left)
                    use(bits[i]);
        }
    } else {
        for_each_pack<kAligned, kBatch>(slice.input + slice.start, kVector<T>, slice.first,
                                        slice.packs, slice.step, a.norm.input,
                                        [&](int, uint4 bits) { use(bits); });
    }
}

// The workspace holds the moments as partials [region, set, slice].
__device__ Moments &partial(const Sliced &a, int64_t region, int set, int rank) {
    return static_cast<Moments *>(
        a.workspace)[(region * a.slicing.sets + set) * a.slicing.slices + rank];
}

template <typename Layout, bool kAligned>
__global__ void __launch_bounds__(kMaxThreads) first_pass(const __grid_constant__ Sliced a) {
    const int region = blockIdx.x / a.slicing.slices, rank = blockIdx.x % a.slicing.slices;
    const typename Layout::Slice slice(a, region, rank);
    const Scratch scratch(a.slicing);
    await_turn();
    typename Layout::Accumulator accumulator;
    read<Layout, kAligned>(
        a, slice, [&](uint4 bits) { accumulator.add(widen<typename Layout::Element>(bits)); });
    accumulator.reduce(a, slice, scratch);
    for (int set = threadIdx.x; set < a.slicing.sets; set += blockDim.x)
        partial(a, region, set, rank) = scratch.moments[set];
}

// It goes backwards, as L2 holds what the first pass read last.
template <typename Layout, bool kAligned>
__global__ void __launch_bounds__(kMaxThreads) second_pass(const __grid_constant__ Sliced a) {
    const int block = gridDim.x - 1 - blockIdx.x, region = block / a.slicing.slices;
    const typename Layout::Slice slice(a, region, block % a.slicing.slices);
    const Scratch scratch(a.slicing);
    Layout layout(a, slice, scratch.weights);
    await_turn();
    Layout::stage_weights(a, scratch, a.first_channel(region), a.slicing.channels.value);
    merge_partials(a, scratch, [&](int set, int rank) { return partial(a, region, set, rank); });
    write_slice(a, layout, slice, scratch,
                [&](auto write) { read<Layout, kAligned>(a, slice, write); });
}

struct State {
    TwoPasses passes;
    Slicing slicing;
    int64_t most_slices; // for a call with fewer images
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    // The tables of 1024 threads take up to 68 KiB.
    proposal->config = vo_norm_shape(problem, nullptr).form == NORM_ROWS ? vo_config{{256, 4}}
                       : device->shared_bytes > 80 * VO_KIB              ? vo_config{{1024, 1}}
                                                                         : vo_config{{512, 2}};
    return VISOPS_OK;
}

int64_t slices_to_fill_device(const vo_kernel *kernel, int64_t regions) {
    return kernel->config.values[BLOCKS] * kernel->device->identity.units / vo_max(regions, 1);
}

visops_status prepare(vo_kernel *kernel) {
    const vo_problem *problem = kernel->problem;
    const norm_shape shape = vo_norm_shape(problem, nullptr);
    const int threads = kernel->config.values[THREADS];
    const Regions regions(problem);
    const int64_t partials_bytes =
        vo_max(shape.images * shape.groups, 1) * sizeof(Moments);           // in the workspace
    const int64_t steps = vo_ceil_div(regions.bytes, threads * kPackBytes); // of a lone block
    const int64_t most = vo_min(vo_norm_workspace_budget(problem) / partials_bytes, steps);
    if (!most)
        return vo_decline("its groups are too small for its workspace");

    const int64_t fewest = vo_ceil_div(steps, Slicing::kMostSteps);
    const int64_t slices =
        vo_min(vo_max(slices_to_fill_device(kernel, regions.count), fewest), most);
    State &state = state_of<State>(kernel);
    vo_norm_ask_for_weights(kernel);
    VO_TRY(state.slicing.cut(problem, kernel->device, regions, threads, slices));
    VO_TRY(accept_blocks(regions.count * slices));
    kernel->workspace_bytes = slices * partials_bytes;
    state.most_slices = vo_clamp(slices_to_fill_device(kernel, regions.in_image), slices, steps);
    kernel->guarantee.error_bound = state.slicing.error_bound(problem, state.most_slices);
    return state.passes.load(kernel, state.slicing, threads);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Sliced a(kernel, call, state.slicing);
    // Fewer images share the blocks and the workspace of all.
    const Regions planned(kernel->problem);
    const int64_t slices = vo_min(a.slicing.slices * planned.count / a.regions, state.most_slices);
    if (slices > a.slicing.slices)
        VO_TRY(a.slicing.cut(kernel->problem, kernel->device, planned,
                             kernel->config.values[THREADS], slices));
    return state.passes(a, call->stream);
}

} // namespace

visops_status TwoPasses::load(const vo_kernel *kernel, const Slicing &slicing, int threads) {
    const bool aligned = kernel->problem->desc.common.align >= kPackBytes;
    const auto load_both = [&](void (*first)(Sliced), void (*second)(Sliced)) {
        VO_TRY(first_.load(kernel->device, first, threads, slicing.scratch_bytes));
        return second_.load(kernel->device, second, threads, slicing.scratch_bytes);
    };
    return with_layout(kernel->problem, slicing, slicing.whole_packs, [&](auto *layout) {
        using Layout = std::remove_pointer_t<decltype(layout)>;
        using T = typename Layout::Element;
        if (slicing.scattered)
            return load_both(first_pass<Scattered<T>, false>, second_pass<Scattered<T>, false>);
        if constexpr (!std::is_same_v<Layout, Strided<T>>)
            if (!aligned)
                return load_both(first_pass<Layout, false>, second_pass<Layout, false>);
        return load_both(first_pass<Layout, true>, second_pass<Layout, true>);
    });
}

visops_status TwoPasses::operator()(const Sliced &a, void *stream) const {
    VO_TRY(first_(a.regions * a.slicing.slices, stream, a));
    return second_(a.regions * a.slicing.slices, stream, a);
}

} // namespace vo

extern "C" const vo_variant vo_norm_passes_cuda = {
    .name = "passes",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 3, {256, 512, 1024}}, {"blocks", 4, {1, 2, 4, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
