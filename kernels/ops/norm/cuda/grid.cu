// GroupNorm of regions too large for a cluster. Persistent blocks form teams, and a team takes one
// region in each round. Copies fill a pipeline ahead of them, and the teams are out of step, so
// DRAM has work while a block measures and waits. Chunks for which there is no stage are read
// twice; if they are few, the second time from L2.
//
// The launch is cooperative: other work on the GPU can delay it, but not deadlock it. A stream
// whose green context cannot hold the grid takes the same slices in two passes.
#include "kernels/cuda/pace.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/sectors.cuh"
#include "kernels/ops/norm/cuda/exchange.cuh"
#include "kernels/ops/norm/cuda/layouts.cuh"
#include "kernels/ops/norm/cuda/passes.cuh"

#include <cooperative_groups.h>

namespace vo {
namespace {

enum { THREADS, KIB, PACE };   // knobs; the second is the most for a slice
constexpr int kChunkPacks = 4; // for each thread
constexpr int kMostStages = 32;
constexpr int kLeastTmaBytes = 512; // cp.async is faster for narrower pixels

struct Schedule {
    int teams;
    int stages;
    int chunks;  // of a slice
    int dropped; // the slice's last chunks, which are measured first and then give up their stages
    Pace pace;

    // A slice passes through the pipeline as its dropped chunks, and then all in order.
    __device__ int fills() const { return dropped + chunks; }
    __device__ int chunk_of(int fill) const {
        return fill - dropped + (fill < dropped ? chunks : 0);
    }
};

struct Arguments {
    Sliced sliced;
    Schedule schedule;
};

// What one copy into a stage takes. For dense input, one thread asks TMA for whole chunks. With
// gaps, each pixel's first thread asks TMA for it, or else each thread copies its own packs.
enum class Piece { kChunk, kPixel, kPack };

// A thread's walk through the chunks of all its block's slices.
template <typename Layout, Piece kPiece>
struct Producer {
    using T = typename Layout::Element;
    static constexpr bool kAllCopy = kPiece != Piece::kChunk;

    const Arguments &arguments;
    const Pipeline &pipeline;
    int64_t region;
    int rank;
    const T *from = nullptr;
    int packs = 0, fill = 0; // of the slice
    int own_packs = 0;       // of those, the ones from this thread's first on
    int loaded = 0;
    Pipeline::Cursor cursor = {};

    __device__ static int arrivals() { return kPiece == Piece::kPack ? blockDim.x : 1; }
    __device__ static bool is_producer() { return kAllCopy || threadIdx.x == blockDim.x - 1; }

    // Until `total` chunks have been asked for in all.
    __device__ void load_until(int total) {
        const auto &[a, schedule] = arguments;
        for (; is_producer() && loaded < total && region < a.regions;
             loaded++, pipeline.advance(cursor)) {
            if (fill == 0) {
                const typename Layout::Slice slice(a, region, rank);
                from = kAllCopy ? slice.own_input() : slice.input + slice.start;
                packs = slice.packs;
                own_packs = slice.packs - slice.first;
            }
            const L2Policy policy =
                fill >= schedule.dropped ? L2Policy::evict_first() : L2Policy::evict_normal();
            if constexpr (kAllCopy)
                copy_own_pieces(schedule.chunk_of(fill), policy);
            else
                copy_chunk(schedule.chunk_of(fill), policy);
            if (++fill == schedule.fills()) {
                fill = 0;
                region += schedule.teams;
            }
        }
    }

  private:
    __device__ void copy_chunk(int chunk, L2Policy policy) const {
        const int chunk_packs = kChunkPacks * arguments.sliced.slicing.threads;
        const int first = chunk * chunk_packs;
        const int bytes = max(0, min(packs - first, chunk_packs)) * kPackBytes;
        pipeline.full(cursor).arrive_expect_tx(bytes);
        if (bytes)
            tma_load(pipeline.address(cursor), from + int64_t(first) * kVector<T>, bytes,
                     pipeline.full(cursor), policy);
    }

    __device__ void copy_own_pieces(int chunk, L2Policy policy) const {
        const Sliced &a = arguments.sliced;
        const int threads = a.slicing.threads, chunk_packs = kChunkPacks * threads;
        const Mbarrier full = pipeline.full(cursor);
        const auto for_own_packs = [&](auto copy) {
            const T *source = from + chunk * kChunkPacks * a.input.step;
            const uint32_t to = pipeline.address(cursor) + threadIdx.x * kPackBytes;
#pragma unroll
            for (int i = 0; i < kChunkPacks; i++, source += a.input.step)
                if (i * threads < own_packs - chunk * chunk_packs)
                    copy(to + i * threads * kPackBytes, source);
        };
        if constexpr (kPiece == Piece::kPack) {
            for_own_packs([&](uint32_t to, const T *pack) { cp_async(to, pack, policy); });
            full.arrive_after_cp_async();
        } else {
            if (threadIdx.x == blockDim.x - 1)
                full.arrive_expect_tx(max(0, min(packs - chunk * chunk_packs, chunk_packs)) *
                                      kPackBytes);
            if (divide(threadIdx.x * kVector<T>, a.slicing.channels).remainder == 0)
                for_own_packs([&](uint32_t to, const T *pixel) {
                    tma_load(to, pixel, a.slicing.channels.value * int(sizeof(T)), full, policy);
                });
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

// kSharesSectors: the output does, with its gaps. They are prefetched a chunk before their stores.
template <typename Layout, Piece kPiece, bool kSharesSectors = false>
__global__ void __launch_bounds__(512, 1) in_grid(const __grid_constant__ Arguments arguments) {
    using T = typename Layout::Element;
    const Sliced &a = arguments.sliced;
    const Schedule &schedule = arguments.schedule;
    const int team = blockIdx.x / a.slicing.slices, rank = blockIdx.x % a.slicing.slices;
    const int step = a.slicing.threads, chunk_packs = kChunkPacks * step;
    const Scratch scratch(a.slicing);
    const Exchange exchange(a, team, rank);
    __shared__ Pipeline::Barriers barriers[kMostStages];
    const Pipeline pipeline = {shared_address(barriers), shared_address(scratch.held),
                               schedule.stages, chunk_packs * kPackBytes};
    Producer<Layout, kPiece> producer = {arguments, pipeline, team, rank};
    if (threadIdx.x < schedule.stages)
        pipeline.init(threadIdx.x, producer.arrivals(), 1);
    __syncthreads();
    const auto grid = cooperative_groups::this_grid();
    Pipeline::Cursor oldest = {};
    int released = 0; // chunks
    // The producer is a consumer too, so the block's barrier stands in for the empty mbarriers.
    const auto release = [&] {
        pipeline.advance(oldest);
        __syncthreads();
        producer.load_until(++released + schedule.stages);
    };

    // At most one chunk goes ahead of the preparations, as L2 answers a multiprocessor in order.
    // With several rounds to come, the teams' spacing is worth more than that head start.
    // The first warp will be held up by the grid barrier's fence, so its own copies all go ahead.
    await_turn();
    const int head_start = team == 0 || a.regions <= schedule.teams ? 1 : 0;
    producer.load_until(producer.kAllCopy && threadIdx.x < kWarp ? schedule.stages : head_start);
    exchange.clear();
    Layout::stage_weights(a, scratch, 0, int(a.norm.shape.groups * a.norm.shape.width));
    auto cleared = grid.barrier_arrive();
    if (producer.is_producer())
        schedule.pace.await(team);
    producer.load_until(schedule.stages);

    for (int round = 0, region = team; region < a.regions; round++, region += schedule.teams) {
        const typename Layout::Slice slice(a, region, rank);
        const auto packs_from = [&](int chunk) {
            return slice.packs - slice.first - chunk * chunk_packs;
        };
        typename Layout::Accumulator accumulator;
        Pipeline::Cursor cursor = oldest;
        for (int fill = 0; fill < schedule.chunks; fill++, pipeline.advance(cursor)) {
            const uint4 *packs =
                in_shared<const uint4>(pipeline.consumer_wait(cursor)) + threadIdx.x;
            for_each_below<kChunkPacks>(packs_from(schedule.chunk_of(fill)), step,
                                        [&](int pack) { accumulator.add(widen<T>(packs[pack])); });
            if (fill < schedule.dropped)
                release();
        }
        accumulator.reduce(a, slice, scratch);
        exchange.send(round, scratch);
        if (round == 0)
            grid.barrier_wait(std::move(cleared));
        Layout layout(a, slice, scratch.weights + a.first_channel(region));
        const int channel = divide(threadIdx.x * kVector<T>, a.slicing.channels).remainder;
        const T *ahead = slice.own_output();
        const auto prefetch = [&](int chunk) {
            if constexpr (kSharesSectors) {
#pragma unroll
                for (int i = 0; i < kChunkPacks; i++, ahead += a.output.step)
                    if (i * step < packs_from(chunk) &&
                        is_in_shared_sector(reinterpret_cast<const uint4 *>(ahead), !channel,
                                            channel + kVector<T> == a.slicing.channels.value))
                        prefetch_to_l2(ahead);
            }
        };
        prefetch(0);
        exchange.collect(round, scratch);

        write_slice(a, layout, slice, scratch, [&](auto write) {
            for (int chunk = 0; chunk < schedule.chunks; chunk++) {
                prefetch(chunk + 1);
                const uint4 *packs =
                    in_shared<const uint4>(pipeline.consumer_wait(oldest)) + threadIdx.x;
                for_each_below<kChunkPacks>(packs_from(chunk), step,
                                            [&](int pack) { write(packs[pack]); });
                release();
            }
        });
    }
}

struct State {
    Launch<Arguments> launch, sharing;
    Slicing slicing;
    Schedule schedule;
    TwoPasses passes;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    constexpr int kKib = 256;
    const Regions regions(problem);
    const int64_t bytes = regions.count * regions.bytes;
    const bool is_one_round = bytes <= device->identity.units * kKib * VO_KIB;
    proposal->config = {{512, kKib, is_one_round ? 70 : 130}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    constexpr int kReservedBytes = 1536; // for CUDA and for static variables
    const vo_problem *problem = kernel->problem;
    const int32_t *knobs = kernel->config.values;
    if (problem->desc.common.align < kPackBytes)
        return vo_decline("it needs align=%d", kPackBytes);
    const Regions regions(problem);
    vo_norm_ask_for_weights(kernel);
    const int64_t count = vo_max(regions.count, 1), blocks = kernel->device->identity.units;
    VO_TRY(accept_blocks(count + blocks));
    // The most teams that keep slices to their size, and then the fewest for as many rounds.
    const int64_t most =
        vo_max(blocks / vo_max(vo_ceil_div(regions.bytes, knobs[KIB] * VO_KIB), 1), 1);
    auto &[launch, sharing, slicing, schedule, passes] = state_of<State>(kernel);
    schedule.teams = int(vo_ceil_div(count, vo_ceil_div(count, most)));
    VO_TRY(slicing.cut(problem, kernel->device, regions, knobs[THREADS], blocks / schedule.teams,
                       true));
    VO_TRY(accept_whole_packs(slicing));
    if (slicing.packs > Slicing::kMostSteps * slicing.threads)
        return vo_decline("what is normalised together is too large for it");
    const int chunk_bytes = kChunkPacks * slicing.threads * kPackBytes;
    schedule.chunks = int(vo_ceil_div(slicing.packs, kChunkPacks * slicing.threads));
    schedule.stages = int(vo_min(
        (kernel->device->shared_bytes - kReservedBytes - slicing.scratch_bytes) / chunk_bytes,
        kMostStages));
    if (schedule.stages < 2)
        return vo_decline("its weights and tables leave too little shared memory");
    schedule.dropped = int(vo_max(schedule.chunks - schedule.stages, 0));
    schedule.pace = Pace(kernel->device, knobs[PACE], regions.bytes, schedule.teams);
    kernel->workspace_bytes = vo_max(Exchange::workspace_bytes(slicing, schedule.teams),
                                     count * slicing.sets * slicing.slices * sizeof(Moments));
    if (kernel->workspace_bytes > vo_norm_workspace_budget(problem))
        return vo_decline("there are too many groups for its workspace");
    kernel->guarantee.error_bound = slicing.error_bound(problem);
    const auto function = with_layout(problem, slicing, vo_is_pitched(problem), [&](auto *layout) {
        using Layout = std::remove_pointer_t<decltype(layout)>;
        using T = typename Layout::Element;
        if constexpr (std::is_same_v<Layout, Strided<T>>)
            return regions.channels * sizeof(T) >= kLeastTmaBytes ? &in_grid<Layout, Piece::kPixel>
                                                                  : &in_grid<Layout, Piece::kPack>;
        else
            return &in_grid<Layout, Piece::kChunk>;
    });
    VO_TRY(launch.load(kernel->device, function, knobs[THREADS],
                       slicing.scratch_bytes + schedule.stages * chunk_bytes));
    VO_TRY(launch.accept_code_from(90));
    VO_TRY(accept_blocks(count * slicing.slices));
    VO_TRY(passes.load(kernel, slicing, knobs[THREADS]));
    VO_TRY(launch.cooperate(kernel->device, int(blocks)));
    sharing = launch;
    if (!vo_is_pitched(problem))
        return VISOPS_OK;
    const auto prefetching = with_float_type(problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        return regions.channels * sizeof(T) >= kLeastTmaBytes
                   ? &in_grid<Strided<T>, Piece::kPixel, true>
                   : &in_grid<Strided<T>, Piece::kPack, true>;
    });
    VO_TRY(sharing.load(kernel->device, prefetching, launch.threads, launch.shared_bytes));
    return sharing.cooperate(kernel->device, int(blocks));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto &[launch, sharing, slicing, schedule, passes] = state_of<State>(kernel);
    const Sliced a(kernel, call, slicing);
    const int64_t blocks = vo_min(schedule.teams, a.regions) * slicing.slices;
    const int64_t size = element_bytes(kernel->problem), bytes = slicing.channels.value * size;
    const bool shares = shares_many_sectors(a.norm.output, bytes, bytes + a.output.gap * size);
    return vo_cuda_stream_units(blocks, call->stream) < blocks
               ? passes(a, call->stream)
               : (shares ? sharing : launch)(blocks, call->stream, {a, schedule});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_grid_cuda = {
    .name = "grid",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 90,
    .takes_pitches = true,
    .knobs = {{"threads", 2, {256, 512}}, {"kib", 3, {128, 192, 256}}, {"pace", 3, {70, 130, 200}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
