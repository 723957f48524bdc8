// GroupNorm of regions that fit the shared memory of the whole GPU, so that the input is read once.
// Persistent blocks form teams, and a team takes one region in each round. The bulk copy engine
// keeps a ring of shared memory full, so DRAM works on the next slices while a block measures,
// waits and writes. The launch is cooperative: other work on the GPU can delay it, but not deadlock
// it.
#include "kernels/common/ring.cuh"
#include "kernels/norm/cuda_layouts.cuh"

#include <cooperative_groups.h>

namespace vo {
namespace {

enum {
    THREADS,
    BLOCKS,
    KIB,
    POLICY
}; // knobs: blocks for each multiprocessor, and the size to aim slices at
constexpr int kChunkPacks = 2; // for each thread
// Blocks of a team are up to three rounds apart, so a mailbox is used in every fourth.
constexpr int kMailboxes = 4;

// Moments on their way to other blocks. They move as one word with their round, so need no fence.
struct alignas(16) Letter {
    Moments moments;
    uint32_t round; // counted from 1
};

__device__ void post(Letter *letter, Moments moments, int round) {
    const auto words = bit_cast<ulonglong2>(Letter{moments, uint32_t(round + 1)});
    asm volatile(
        "{ .reg .b128 word; mov.b128 word, {%1, %2}; st.relaxed.gpu.b128 [%0], word; }" ::"l"(
            letter),
        "l"(words.x), "l"(words.y)
        : "memory");
}

__device__ Moments receive(const Letter *letter, int round) {
    ulonglong2 words;
    do
        asm volatile("{ .reg .b128 word; ld.relaxed.gpu.b128 word, [%2]; mov.b128 {%0, %1}, word; }"
                     : "=l"(words.x), "=l"(words.y)
                     : "l"(letter)
                     : "memory");
    while (bit_cast<Letter>(words).round != uint32_t(round + 1));
    return bit_cast<Letter>(words).moments;
}

struct Schedule {
    int teams;
    int chunks; // of a slice
    int slots;  // of the ring
    int lead;   // 1 if the ring has room to measure the next slice before writing this one
    int policy;
};

struct Arguments {
    Sliced sliced;
    Schedule schedule;
};

// A team's mailboxes are [mailbox, set, part], with one more part for the whole.
struct Mail {
    const Sliced &a;
    const Scratch &scratch;
    int team, part;

    __device__ Letter *at(int round, int set, int sender) const {
        return static_cast<Letter *>(a.workspace) +
               ((team * kMailboxes + round % kMailboxes) * a.slicing.sets + set) *
                   (a.slicing.parts + 1) +
               sender;
    }

    __device__ void clear() const {
        for (int i = threadIdx.x; i < kMailboxes * a.slicing.sets; i += blockDim.x) {
            *at(i, i / kMailboxes, part) = {};
            if (part == 0)
                *at(i, i / kMailboxes, a.slicing.parts) = {};
        }
    }

    __device__ void send(int round) const {
        for (int set = threadIdx.x; set < a.slicing.sets; set += blockDim.x)
            post(at(round, set, part), scratch.moments[set], round);
    }

    // If each block would read many letters, the blocks share the sets and pass on the wholes.
    __device__ void collect(int round) const {
        const int sets = a.slicing.sets, parts = a.slicing.parts;
        if (sets == 1 || sets * parts <= blockDim.x)
            return gather(a, scratch, [&](int set, int sender) {
                return receive(at(round, set, sender), round);
            });
        if (part < sets)
            reduce_sets((sets - part + parts - 1) / parts, parts,
                        [&](int own, int sender) {
                            return receive(at(round, part + own * parts, sender), round);
                        },
                        [&](int own, Moments whole) {
                            post(at(round, part + own * parts, parts), whole, round);
                        });
        for (int set = threadIdx.x; set < sets; set += blockDim.x)
            scratch.statistics[set] = a.norm.statistics(receive(at(round, set, parts), round));
        __syncthreads();
    }
};

template <typename Layout>
__global__ void __launch_bounds__(kMaxThreads)
    in_grid(const __grid_constant__ Arguments arguments) {
    using T = typename Layout::Element;
    const Sliced &a = arguments.sliced;
    const Schedule &schedule = arguments.schedule;
    const int team = blockIdx.x / a.slicing.parts, part = blockIdx.x % a.slicing.parts;
    const int rounds = int(a.regions - team + schedule.teams - 1) / schedule.teams;
    const int step = a.slicing.threads, chunk_packs = kChunkPacks * step;
    const auto region_of = [&](int round) { return int64_t(round) * schedule.teams + team; };
    const Scratch scratch(a.slicing);
    const Mail mail = {a, scratch, team, part};
    const Ring ring(scratch.held, chunk_packs, schedule.slots);
    Ring::Cursor measured, written;

    int fetched_round = 0, fetched_chunk = 0;
    const auto fetch_next = [&](int slot) {
        if (threadIdx.x != blockDim.x - 1 || fetched_round == rounds)
            return;
        const Slice<T> slice(a, region_of(fetched_round), part);
        const int first = fetched_chunk * chunk_packs;
        ring.fill(slot, slice.input + slice.start + first * kVector<T>,
                  min(max(slice.packs - first, 0), chunk_packs), schedule.policy & 1);
        if (++fetched_chunk == schedule.chunks)
            fetched_chunk = 0, fetched_round++;
    };

    await_turn();
    const auto grid = cooperative_groups::this_grid();
    mail.clear();
    auto cleared = grid.barrier_arrive();
    for (int slot = 0; slot < schedule.slots; slot++)
        fetch_next(slot);
    a.norm.stage_weights<T>(scratch.weights, 0, a.slicing.weights);
    for (int round = -schedule.lead; round < rounds; round++) {
        if (round + schedule.lead < rounds) {
            const Slice<T> slice(a, region_of(round + schedule.lead), part);
            typename Layout::Meter meter;
            for (int chunk = 0; chunk < schedule.chunks; chunk++, ring.advance(measured)) {
                const uint4 *packs = ring.await(measured) + threadIdx.x;
#pragma unroll
                for (int i = 0; i < kChunkPacks; i++)
                    if (slice.first + chunk * chunk_packs + i * step < slice.packs)
                        meter.add(widen<T>(packs[i * step]));
            }
            meter.conclude(a, slice, scratch);
            mail.send(round + schedule.lead);
        }
        if (round < 0)
            continue;
        if (round == 0)
            grid.barrier_wait(std::move(cleared));
        const Slice<T> slice(a, region_of(round), part);
        mail.collect(round);
        write_slice<Layout>(a, slice, scratch, scratch.weights + a.first_channel(region_of(round)),
                            [&](auto write) {
                                for (int chunk = 0; chunk < schedule.chunks;
                                     chunk++, ring.advance(written)) {
                                    const uint4 *packs = ring.at(written) + threadIdx.x;
#pragma unroll 2
                                    for (int i = 0, pack = slice.first + chunk * chunk_packs;
                                         i < kChunkPacks && pack < slice.packs; i++, pack += step)
                                        write(pack, packs[i * step]);
                                    __syncthreads();
                                    fetch_next(written.slot);
                                }
                            });
    }
}

struct State {
    Launch<Arguments> launch;
    Slicing slicing;
    Schedule schedule;
};

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{512, 1, 128}}, 1.3};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    constexpr int kReservedBytes = 2048; // for CUDA and for static variables
    const vo_problem *problem = kernel->problem;
    const int32_t *knobs = kernel->config.values;
    if (kernel->device->compute_capability < 90 || problem->desc.common.align < kPackBytes)
        return vo_decline("it needs sm_90 or later, and align=%d", kPackBytes);
    const int64_t regions = vo_max(Slicing::region_count(vo_norm_shape(problem, nullptr)), 1);
    VO_TRY(accept_blocks(regions));
    // The most teams that keep slices to their size, and then the fewest for as many rounds.
    const int64_t blocks = knobs[BLOCKS] * kernel->device->identity.units;
    const int64_t most = vo_max(blocks / vo_max(vo_ceil_div(Slicing::region_bytes(problem),
                                                            knobs[KIB] * VO_KIB / knobs[BLOCKS]),
                                                1),
                                1);
    State &state = state_of<State>(kernel);
    auto &[launch, slicing, schedule] = state;
    schedule.teams = int(vo_ceil_div(regions, vo_ceil_div(regions, most)));
    VO_TRY(slicing.cut(problem, knobs[THREADS], blocks / schedule.teams, true));
    const int chunk_bytes = kChunkPacks * slicing.threads * kPackBytes;
    schedule.chunks = int(vo_ceil_div(slicing.packs, kChunkPacks * slicing.threads));
    schedule.slots = int(vo_min(
        (kernel->device->shared_bytes / knobs[BLOCKS] - kReservedBytes - slicing.scratch_bytes) /
            chunk_bytes,
        Ring::kMaxSlots));
    if (schedule.slots < schedule.chunks)
        return vo_decline("what is normalised together must fit the shared memory of the GPU");
    schedule.lead = schedule.slots > 2 * schedule.chunks;
    schedule.policy = knobs[POLICY];
    kernel->workspace_bytes =
        int64_t(schedule.teams) * kMailboxes * slicing.sets * (slicing.parts + 1) * sizeof(Letter);
    if (kernel->workspace_bytes > vo_norm_workspace_budget(problem))
        return vo_decline("there are too many groups for its workspace");
    kernel->guarantee.error_bound = slicing.error_bound(problem);
    const auto function = with_layout(problem, slicing, [](auto *layout) {
        return &in_grid<std::remove_pointer_t<decltype(layout)>>;
    });
    VO_TRY(launch.load(kernel->device, function, knobs[THREADS],
                       slicing.scratch_bytes + schedule.slots * chunk_bytes));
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
    .knobs = {{"threads", 3, {256, 512, 1024}},
              {"blocks", 3, {1, 2, 3}},
              {"kib", 4, {48, 64, 128, 192}},
              {"policy", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
