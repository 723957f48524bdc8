// GroupNorm of regions that fit the shared memory of the whole GPU, so that the input is read once.
// One block on each multiprocessor holds a slice, and the grid takes as many regions at a time as
// fit. While the blocks wait for each other's moments, L2 fetches the start of their next slices.
// The launch is cooperative, so other work on the GPU delays it but cannot deadlock it.
#include "kernels/norm/cuda_slices.cuh"

namespace vo {
namespace {

enum { THREADS, AHEAD_KIB, WHEN }; // knobs

struct Arguments {
    Sliced sliced;
    int ahead_packs;
    int when;
};

template <typename T>
__device__ void prefetch(const Slice<T> &slice, int packs) {
    constexpr int kLinePacks = 8;
    for (int pack = threadIdx.x * kLinePacks; pack < min(packs, slice.packs);
         pack += blockDim.x * kLinePacks)
        asm volatile(
            "prefetch.global.L2 [%0];" ::"l"(slice.input + slice.start + pack * kVector<T>));
}

template <typename T>
__device__ void prefetch_bulk(const Slice<T> &slice, int packs) {
#if __CUDA_ARCH__ >= 900
    const int end = min(packs, slice.packs);
    for (int pack = threadIdx.x * 256; pack < end && phase_of(slice.input + slice.start) == 0;
         pack += blockDim.x * 256)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(slice.input + slice.start +
                                                                        pack * kVector<T>),
                     "r"(min(256, end - pack) * 16));
#endif
}

template <typename Layout>
__global__ void __launch_bounds__(kMaxThreads)
    in_grid(const __grid_constant__ Arguments arguments) {
    using Slice = Slice<typename Layout::Element>;
    const Sliced &a = arguments.sliced;
    const int parts = a.slicing.parts, at_once = gridDim.x / parts;
    const int team = blockIdx.x / parts, part = blockIdx.x % parts;
    const Scratch scratch(a.slicing);
    await_turn();
    // A block may publish its next moments while others still read these, so there are two places.
    for (int64_t first = 0, place = team; first < a.regions;
         first += at_once, place = 2 * team + at_once - place) {
        const int64_t region = first + team;
        if (region >= a.regions) {
            cooperative_groups::this_grid().sync();
            return;
        }
        const Slice slice(a, region, part);
        measure<Layout, true>(a, slice, scratch);
        publish(a, scratch, place, part);
        if (region + at_once < a.regions) {
            if (arguments.when)
                prefetch_bulk(Slice(a, region + at_once, part), arguments.ahead_packs);
            else
                prefetch(Slice(a, region + at_once, part), arguments.ahead_packs);
        }
        Layout layout(a, slice, region);
        cooperative_groups::this_grid().sync();
        gather_published(a, scratch, place);
        write_held(a, layout, slice, scratch);
    }
}

struct State {
    Launch<Arguments> launch;
    Slicing slicing;
    int at_once;
};

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{1024, 64}}, 1.3};
    return VISOPS_OK;
}

// As many regions at a time as fit, and then no more than keep the rounds even.
visops_status cut(const vo_kernel *kernel, State &state) {
    constexpr int kStaticBytes = 1024;
    const int threads = kernel->config.values[THREADS];
    const int64_t blocks = kernel->device->identity.units;
    const int64_t regions =
        vo_max(Slicing::region_count(vo_norm_shape(kernel->problem, nullptr)), 1);
    for (int64_t most = vo_min(regions, blocks); most > 0; most--) {
        state.at_once = int(vo_ceil_div(regions, vo_ceil_div(regions, most)));
        VO_TRY(state.slicing.cut(kernel->problem, threads, blocks / state.at_once));
        if (state.slicing.resident_bytes() + kStaticBytes <= kernel->device->shared_bytes)
            return VISOPS_OK;
    }
    return vo_decline("what is normalised together must fit the shared memory of the GPU");
}

visops_status prepare(vo_kernel *kernel) {
    State &state = state_of<State>(kernel);
    VO_TRY(cut(kernel, state));
    const Slicing &slicing = state.slicing;
    kernel->workspace_bytes =
        int64_t(2) * state.at_once * slicing.sets * slicing.parts * sizeof(Moments);
    if (kernel->workspace_bytes > vo_norm_workspace_budget(kernel->problem))
        return vo_decline("there are too many groups for its workspace");
    kernel->guarantee.error_bound = slicing.error_bound(kernel->problem);
    const auto function = with_layout(kernel->problem, slicing, [](auto *layout) {
        return &in_grid<std::remove_pointer_t<decltype(layout)>>;
    });
    VO_TRY(state.launch.load(kernel->device, function, kernel->config.values[THREADS],
                             slicing.resident_bytes()));
    state.launch.cooperates = true;
    return VISOPS_OK;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Sliced a(kernel, call, state.slicing);
    return state.launch(vo_min(state.at_once, a.regions) * a.slicing.parts, call->stream,
                        {a, int(kernel->config.values[AHEAD_KIB] * VO_KIB / kPackBytes),
                         kernel->config.values[WHEN]});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_grid_cuda = {
    .name = "grid",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 2, {512, 1024}},
              {"ahead_kib", 5, {0, 32, 64, 96, 128}},
              {"bulk", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
