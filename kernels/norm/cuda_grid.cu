// GroupNorm of regions that fit the shared memory of the whole GPU, so that the input is read once.
// Persistent blocks form teams, and a team takes one region in each round. The bulk copy engine
// fills a ring of shared memory ahead of them, so DRAM has work while a block measures and waits.
// The launch is cooperative: other work on the GPU can delay it, but not deadlock it.
#include "kernels/common/ring.cuh"
#include "kernels/norm/cuda_layouts.cuh"
#include "kernels/norm/cuda_mail.cuh"

#include <cooperative_groups.h>

namespace vo {
namespace {

enum {
    THREADS,
    BLOCKS,
    KIB,
    POLICY
}; // knobs: blocks for each multiprocessor, and the size of their slices
constexpr int kChunkPacks = 4; // for each thread

struct Schedule {
    int teams;
    int chunks; // of a slice
    int slots;  // of the ring
    int policy;
};

struct Arguments {
    Sliced sliced;
    Schedule schedule;
};

// One thread's walk through the chunks of all its block's slices.
template <typename T>
struct Feeder {
    const Arguments &arguments;
    const Ring &ring;
    int64_t region;
    int part;
    const T *from = nullptr;
    int packs_left = 0, chunks_left = 0;
    int fed = 0;
    Ring::Cursor cursor = {};

    // Until `count` chunks have been asked for in all.
    __device__ void feed(int count) {
        const auto &[a, schedule] = arguments;
        for (; threadIdx.x == blockDim.x - 1 && fed < count; fed++, ring.advance(cursor)) {
            if (!chunks_left) {
                if (region >= a.regions)
                    return;
                const auto slice = Slice<T>::of(a, region, part);
                from = slice.input + slice.start;
                packs_left = slice.packs;
                chunks_left = schedule.chunks;
                region += schedule.teams;
            }
            const int packs = min(packs_left, kChunkPacks * a.slicing.threads);
            ring.fill(cursor, from, packs, a.regions <= schedule.teams);
            from += packs * kVector<T>;
            packs_left -= packs;
            chunks_left--;
        }
    }
};

// Calls use(i * step) for those of kCount steps that are below `end`. Most often that is all, and
// without branches between them they overlap.
template <int kCount, typename Use>
__device__ __forceinline__ void for_each_below(int end, int step, Use use) {
    if ((kCount - 1) * step < end) {
#pragma unroll
        for (int i = 0; i < kCount; i++)
            use(i * step);
    } else {
#pragma unroll 1
        for (int at = 0; at < end; at += step)
            use(at);
    }
}

template <typename Layout>
__global__ void __launch_bounds__(512, 2) in_grid(const __grid_constant__ Arguments arguments) {
    using T = typename Layout::Element;
    const Sliced &a = arguments.sliced;
    const Schedule &schedule = arguments.schedule;
    const int team = blockIdx.x / a.slicing.parts, part = blockIdx.x % a.slicing.parts;
    const int step = a.slicing.threads, chunk_packs = kChunkPacks * step;
    const Scratch scratch(a.slicing);
    const Mail mail(a, team, part);
    const Ring ring(scratch.held, chunk_packs, schedule.slots);
    const auto grid = cooperative_groups::this_grid();
    Feeder<T> feeder = {arguments, ring, team, part};
    Ring::Cursor measured = {}, written = {};
    int done = 0; // chunks

    await_turn();
    mail.clear();
    a.norm.prefetch_weights<T>();
    feeder.feed(schedule.chunks);
    auto cleared = grid.barrier_arrive();
    for (int round = 0, region = team; region < a.regions; round++, region += schedule.teams) {
        const auto slice = Slice<T>::of(a, region, part);
        typename Layout::Meter meter;
        for (int chunk = 0, left = slice.packs - slice.first; chunk < schedule.chunks;
             chunk++, left -= chunk_packs, ring.advance(measured)) {
            if (chunk == (schedule.policy == 2 ? schedule.chunks - 1 : 0))
                feeder.feed(done + schedule.slots);
            if (round == 0 && chunk == schedule.chunks / 2)
                grid.barrier_wait(std::move(cleared));
            const uint4 *packs = ring.await(measured) + threadIdx.x;
            for_each_below<kChunkPacks>(left, step,
                                        [&](int pack) { meter.add(widen<T>(packs[pack])); });
        }
        meter.conclude(a, slice, scratch);
        mail.send(round, scratch);
        if (round == 0)
            Layout::stage_weights(a, scratch, 0, int(a.norm.shape.groups * a.norm.shape.width));
        Layout layout(a, slice, scratch.weights + a.first_channel(region));
        mail.collect(round, scratch);

        // Only the next slice is fetched now. The rest of the ring waits for the time without
        // stores.
        const int needed = schedule.policy ? done + 2 * schedule.chunks : INT32_MAX;
        write_slice(a, layout, slice, scratch, [&](auto write) {
            for (int chunk = 0, left = slice.packs - slice.first; chunk < schedule.chunks;
                 chunk++, left -= chunk_packs, ring.advance(written)) {
                const uint4 *packs = ring.at(written) + threadIdx.x;
#pragma unroll 2
                for (int pack = 0; pack < min(left, chunk_packs); pack += step)
                    write(packs[pack]);
                if (++done + schedule.slots <= needed || chunk + 1 == schedule.chunks) {
                    __syncthreads();
                    feeder.feed(min(done + schedule.slots, needed));
                }
            }
        });
    }
}

struct State {
    Launch<Arguments> launch;
    Slicing slicing;
    Schedule schedule;
};

visops_status propose(const vo_problem *problem, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    const Regions regions(problem);
    *proposal = {{{512, 1, regions.interleaved ? 192 : 128, 1}},
                 regions.count * regions.bytes > 8 * VO_MIB ? 1.4 : 1.7};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    constexpr int kReservedBytes = 1536; // for CUDA and for static variables
    const vo_problem *problem = kernel->problem;
    const int32_t *knobs = kernel->config.values;
    if (problem->desc.common.align < kPackBytes)
        return vo_decline("it needs align=%d", kPackBytes);
    const Regions regions(problem);
    const int64_t count = vo_max(regions.count, 1),
                  blocks = knobs[BLOCKS] * kernel->device->identity.units;
    VO_TRY(accept_blocks(count + blocks));
    // The most teams that keep slices to their size, and then the fewest for as many rounds.
    const int64_t most = vo_max(
        blocks / vo_max(vo_ceil_div(regions.bytes, knobs[KIB] * VO_KIB / knobs[BLOCKS]), 1), 1);
    auto &[launch, slicing, schedule] = state_of<State>(kernel);
    schedule.teams = int(vo_ceil_div(count, vo_ceil_div(count, most)));
    VO_TRY(slicing.cut(problem, regions, knobs[THREADS], blocks / schedule.teams, true));
    const int chunk_bytes = kChunkPacks * slicing.threads * kPackBytes;
    schedule.chunks = int(vo_ceil_div(slicing.packs, kChunkPacks * slicing.threads));
    schedule.slots = int(vo_min(
        (kernel->device->shared_bytes / knobs[BLOCKS] - kReservedBytes - slicing.scratch_bytes) /
            chunk_bytes,
        Ring::kMaxSlots));
    if (schedule.slots < schedule.chunks)
        return vo_decline("what is normalised together must fit the shared memory of the GPU");
    schedule.policy = knobs[POLICY];
    kernel->workspace_bytes = Mail::workspace_bytes(slicing, schedule.teams);
    if (kernel->workspace_bytes > vo_norm_workspace_budget(problem))
        return vo_decline("there are too many groups for its workspace");
    kernel->guarantee.error_bound = slicing.error_bound(problem);
    const auto function = with_layout(problem, slicing, [](auto *layout) {
        return &in_grid<std::remove_pointer_t<decltype(layout)>>;
    });
    VO_TRY(launch.load(kernel->device, function, knobs[THREADS],
                       slicing.scratch_bytes + schedule.slots * chunk_bytes));
    if (!launch.has_sm_90_code)
        return vo_decline("it needs code for sm_90 or later");
    return launch.cooperate(knobs[BLOCKS]);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto &[launch, slicing, schedule] = state_of<State>(kernel);
    const Sliced a(kernel, call, slicing);
    return launch(vo_min(schedule.teams, a.regions) * slicing.parts, call->stream, {a, schedule});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_grid_cuda = {
    .name = "grid",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 2, {256, 512}},
              {"blocks", 2, {1, 2}},
              {"kib", 3, {96, 128, 192}},
              {"policy", 3, {0, 1, 2}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
