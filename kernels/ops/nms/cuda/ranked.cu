// NMS for up to some ten thousands of boxes. A box's place in the queue is the number of keys
// before its own. One kernel counts them for all boxes, sooner than a radix sort has made its first
// pass. Every block reads all scores, so its work grows with the square of their number.
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/nms/cuda/queue.cuh"

namespace vo {
namespace {

enum { THREADS, OWN }; // knobs: of a block that suppresses, and the boxes of one that ranks
constexpr int kMostBoxes = 1 << 17, kInFlight = 5, kGatherThreads = 256;
constexpr int64_t kSectorBytes = 32, kMostGapBytes = 256 * VO_KIB;

// How many of the sorted keys are below `bound`.
template <int kCount>
__device__ __forceinline__ int count_below(const uint32_t *sorted, uint32_t bound) {
    int count = 0;
#pragma unroll
    for (int step = kCount / 2; step; step /= 2)
        count += sorted[count + step - 1] < bound ? step : 0;
    return count + (sorted[count] < bound);
}

// A block sorts its own boxes, and then makes a histogram of all others, with its own keys as the
// edges of the bins. Ties go to the lower index.
template <typename Score, int kOwn>
__global__ void __launch_bounds__(kMaxThreads) rank(const __grid_constant__ Queue q) {
    __shared__ uint32_t keys[kOwn], sorted[kOwn];
    __shared__ int ranks[kOwn], histogram[kOwn + 1];
    const int thread = threadIdx.x, count = q.job.box_count, first = blockIdx.x * kOwn;
    const Score *next = row_of<Score>(q.job.scores, thread);
    const int64_t step = int64_t(kMaxThreads) * q.job.scores.pitch;
    Score scores[kInFlight];
    const auto fetch_scores = [&](int start) {
#pragma unroll
        for (int k = 0; k < kInFlight; k++, next += step)
            scores[k] = start + k * kMaxThreads + thread < count ? *next : Score(NAN);
    };
    const int index = first + thread % kOwn;
    const bool enters = thread < kOwn && index < count;
    await_turn();
    const Score score = index < count ? *row_of<Score>(q.job.scores, index) : Score(NAN);
    fetch_scores(0);
    Queue::Entry entry = enters ? q.fetch(index) : Queue::Entry();
    const uint32_t own = nms_key(&q.job, float(score));
    if (thread < kOwn) {
        keys[thread] = own;
        ranks[thread] = histogram[thread] = 0;
    }
    q.reset();
    __syncthreads();

    int before = 0;
#pragma unroll
    for (int k = 0; k < kOwn * kOwn / kMaxThreads; k++) {
        const int other = thread / kOwn + k * (kMaxThreads / kOwn);
        before += keys[other] < own + (other < thread % kOwn);
    }
    atomicAdd(&ranks[thread % kOwn], before);
    __syncthreads();
    if (thread < kOwn)
        sorted[ranks[thread]] = own;
    __syncthreads();

    int start = 0;
    const auto index_of = [&](int k) { return start + k * kMaxThreads + thread; };
    const auto is_other = [&](int k) {
        return index_of(k) < count && unsigned(index_of(k) - first) >= kOwn;
    };
    const auto bin_of = [&](int k) {
        return count_below<kOwn>(sorted, nms_key(&q.job, float(scores[k])) + (index_of(k) > first));
    };
    for (; start + (kInFlight - 1) * kMaxThreads < count; start += kInFlight * kMaxThreads) {
        int bins[kInFlight];
#pragma unroll
        for (int k = 0; k < kInFlight; k++)
            bins[k] = bin_of(k);
        fetch_scores(start + kInFlight * kMaxThreads);
#pragma unroll
        for (int k = 0; k < kInFlight; k++)
            if (is_other(k))
                atomicAdd(&histogram[bins[k]], 1);
    }
    // The rest are too few to pay for searching side by side.
#pragma unroll
    for (int k = 0; k < kInFlight - 1; k++)
        if (is_other(k))
            atomicAdd(&histogram[bin_of(k)], 1);
    __syncthreads();
    if (thread >= kOwn)
        return;
    int place = ranks[thread];
#pragma unroll
    for (int k = 0; k < kOwn / kWarp; k++) {
        const int through = sum_through_lane(histogram[k * kWarp + thread % kWarp]),
                  last = ranks[thread] - k * kWarp;
        const int up_to_own = __shfl_sync(~0U, through, min(last, kWarp - 1));
        place += last >= 0 ? up_to_own : 0;
    }
    if (enters)
        q.enter(place, entry, own);
}

struct Gathering {
    nms_input scores;
    float *dense;
    int count;
};

__global__ void __launch_bounds__(kGatherThreads)
    gather_scores(const __grid_constant__ Gathering g) {
    await_turn();
    if (const int i = blockIdx.x * kGatherThreads + threadIdx.x; i < g.count)
        g.dense[i] = score_at(g.scores, i);
}

// Every block that ranks also reads the gaps between scores, as far as they share a sector.
bool gathering_pays(const nms_job &job) {
    const int64_t size = visops_dtype_size(job.scores.dtype);
    return job.box_count * (vo_min(job.scores.pitch * size, kSectorBytes) - size) > kMostGapBytes;
}

template <typename Score>
visops_status load_rank(const vo_kernel *kernel, Launch<Queue> &launch) {
    const int own = kernel->config.values[OWN];
    return launch.load(kernel->device,
                       own == 32   ? rank<Score, 32>
                       : own == 64 ? rank<Score, 64>
                                   : rank<Score, 128>,
                       kMaxThreads, 0);
}

struct State {
    Launch<Gathering> gather;
    Launch<Queue> rank_f32, rank_16_bits;
    Suppression suppress;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    // One wave of blocks ranks. Larger blocks suppress sooner, and fewer start past `max_keep`.
    const int64_t boxes = nms_desc_of(problem)->boxes, units = device->identity.units;
    const int own = boxes <= 32 * units ? 32 : boxes <= 64 * units ? 64 : 128;
    proposal->config = {{boxes <= 2048 ? 512 : 1024, own}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_nms_desc *desc = nms_desc_of(kernel->problem);
    if (desc->boxes > kMostBoxes)
        return vo_decline("it takes up to %d boxes", kMostBoxes);
    kernel->workspace_bytes = Queue::bytes(desc->boxes);
    State &state = state_of<State>(kernel);
    if (desc->pitched) {
        kernel->workspace_bytes += desc->boxes * sizeof(float);
        VO_TRY(state.gather.load(kernel->device, gather_scores, kGatherThreads, 0));
    }
    VO_TRY(load_rank<float>(kernel, state.rank_f32));
    if (desc->dtype == VISOPS_F16)
        VO_TRY(load_rank<__half>(kernel, state.rank_16_bits));
    if (desc->dtype == VISOPS_BF16)
        VO_TRY(load_rank<__nv_bfloat16>(kernel, state.rank_16_bits));
    return state.suppress.load(kernel, kernel->config.values[THREADS]);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Queue queue(call);
    nms_job &job = queue.job;
    if (gathering_pays(job)) {
        float *const dense =
            static_cast<float *>(call->workspace) + Queue::bytes(job.box_count) / sizeof(float);
        VO_TRY(state.gather(dim3(unsigned(vo_ceil_div(job.box_count, kGatherThreads))),
                            call->stream, {job.scores, dense, job.box_count}));
        job.scores = {dense, 1, VISOPS_F32};
    }
    const auto &rank = job.scores.dtype == VISOPS_F32 ? state.rank_f32 : state.rank_16_bits;
    VO_TRY(rank(dim3(unsigned(vo_ceil_div(vo_max(job.box_count, 1), kernel->config.values[OWN]))),
                call->stream, queue));
    return state.suppress(queue, call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_nms_ranked_cuda = {
    .name = "ranked",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 2, {512, 1024}}, {"own", 3, {32, 64, 128}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
