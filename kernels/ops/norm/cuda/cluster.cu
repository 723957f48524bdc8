// GroupNorm of regions that fit the shared memory of a cluster, or of one block. The input is read
// once, and the blocks exchange their partial moments through distributed shared memory. DRAM
// limits it, and in a single wave the time from the last read to the last write.
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/pace.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/norm/cuda/layouts.cuh"

namespace vo {
namespace {

// Knobs. A band has at least so many bytes of a pixel, or with 0 all of them.
enum { BLOCKS, THREADS, BAND, PACE };

struct Arguments {
    Sliced sliced;
    Pace pace;
};

template <typename Layout>
__global__ void __launch_bounds__(512) in_cluster(const __grid_constant__ Arguments arguments) {
    using T = typename Layout::Element;
    const Sliced &a = arguments.sliced;
    const int slices = a.slicing.slices, region = blockIdx.x >> (__ffs(slices) - 1);
    const typename Layout::Slice slice(a, region, blockIdx.x & (slices - 1));
    const Scratch scratch(a.slicing);
    const int count = slice.count();
    const Cluster cluster(slices);
    await_turn();
    arguments.pace.await(region);
    fetch_packs<!std::is_same_v<Layout, Strided<T>>>(
        scratch.held + slice.first, slice.step, reinterpret_cast<const char *>(slice.own_input()),
        slice.input_step() * sizeof(T), count, a.norm.input);
    Layout layout(a, slice, scratch.weights);
    Layout::stage_weights(a, scratch, a.first_channel(region), a.slicing.channels.value);
    await_packs();

    typename Layout::Accumulator accumulator;
    for (int pack = slice.first; pack < slice.packs; pack += slice.step)
        accumulator.add(widen<T>(scratch.held[pack]));
    accumulator.reduce(a, slice, scratch);
    const Moments *all = cluster.share(scratch.moments, a.slicing.sets,
                                       reinterpret_cast<Moments *>(scratch.held + a.slicing.packs));
    merge_partials(a, scratch, [&](int set, int rank) { return all[set * slices + rank]; });

    write_slice(a, layout, slice, scratch, [&](auto write) {
#pragma unroll 2
        for (int pack = slice.first; pack < slice.packs; pack += slice.step)
            write(scratch.held[pack]);
    });
}

struct State {
    Launch<Arguments> launch;
    Slicing slicing;
    Pace pace;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const int64_t units = device->identity.units;
    const auto [regions, band, blocks] = vo_norm_default_clusters(problem, device);
    const int64_t slice = regions.bytes / blocks;
    const int threads =
        int(vo_clamp(vo_power_of_two(vo_max(slice / 256, regions.period)), 128, 512));
    // One wave of many small regions needs little staggering of their starts.
    const bool is_one_quick_wave = !regions.interleaved && regions.count >= 64 &&
                                   regions.count * regions.bytes <= units * 160 * VO_KIB;
    proposal->config = {{blocks, threads, band, is_one_quick_wave ? 70 : 130}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const int32_t *knobs = kernel->config.values;
    State &state = state_of<State>(kernel);
    const Regions regions(kernel->problem, knobs[BAND]);
    vo_norm_ask_for_weights(kernel);
    if (knobs[BAND] && (!regions.interleaved || regions.in_image == 1))
        return vo_decline("the channels do not divide into such bands");
    VO_TRY(
        state.slicing.cut(kernel->problem, kernel->device, regions, knobs[THREADS], knobs[BLOCKS]));
    VO_TRY(accept_whole_packs(state.slicing));
    VO_TRY(accept_blocks(regions.count * knobs[BLOCKS]));
    kernel->guarantee.error_bound = state.slicing.error_bound(kernel->problem);
    const auto function =
        with_layout(kernel->problem, state.slicing, regions.whole_packs, [](auto *layout) {
            return &in_cluster<std::remove_pointer_t<decltype(layout)>>;
        });
    const int64_t table_bytes =
        knobs[BLOCKS] > 1 ? knobs[BLOCKS] * state.slicing.sets * sizeof(Moments) : 0;
    VO_TRY(state.launch.load(kernel->device, function, knobs[THREADS],
                             state.slicing.scratch_bytes +
                                 int64_t(state.slicing.packs) * kPackBytes + table_bytes));
    int resident;
    VO_TRY(state.launch.form_clusters(kernel->device, knobs[BLOCKS], resident));
    state.pace = Pace(kernel->device, knobs[PACE], regions.bytes, resident);
    return VISOPS_OK;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Sliced a(kernel, call, state.slicing);
    return state.launch(a.regions * a.slicing.slices, call->stream, {a, state.pace});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_cluster_cuda = {
    .name = "cluster",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"blocks", 5, {1, 2, 4, 8, 16}},
              {"threads", 3, {128, 256, 512}},
              {"band", 3, {0, 64, 128}},
              {"pace", 4, {35, 70, 130, 190}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
