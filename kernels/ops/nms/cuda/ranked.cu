// NMS for up to some ten thousands of boxes. A box's place in the queue is the number of keys
// before its own. One kernel counts them for all boxes, sooner than a radix sort has made its first
// pass. Every block reads all scores, so its work grows with the square of their number.
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/nms/cuda/queue.cuh"

namespace vo {
namespace {

enum { THREADS, OWN }; // knobs: of a block that suppresses, and the boxes of one that ranks
constexpr int kMostBoxes = 1 << 17, kInFlight = 5;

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
template <int kOwn>
__global__ void __launch_bounds__(kMaxThreads) rank(const __grid_constant__ Queue q) {
    __shared__ uint32_t keys[kOwn], sorted[kOwn];
    __shared__ int ranks[kOwn], histogram[kOwn + 1];
    const int thread = threadIdx.x, count = q.job.box_count, first = blockIdx.x * kOwn;
    const auto score_of = [&](int i) { return i < count ? q.job.scores[i] : NAN; };
    float scores[kInFlight];
    const auto fetch_scores = [&](int start) {
#pragma unroll
        for (int k = 0; k < kInFlight; k++)
            scores[k] = score_of(start + k * kMaxThreads + thread);
    };
    await_turn();
    const uint32_t own = nms_key(&q.job, score_of(first + thread % kOwn));
    const bool enters = thread < kOwn && first + thread < count;
    Queue::Entry entry = enters ? q.fetch(first + thread) : Queue::Entry();
    fetch_scores(0);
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

    for (int start = 0; start < count; start += kInFlight * kMaxThreads) {
        int bins[kInFlight];
#pragma unroll
        for (int k = 0; k < kInFlight; k++)
            bins[k] = count_below<kOwn>(sorted, nms_key(&q.job, scores[k]) +
                                                    (start + k * kMaxThreads + thread > first));
        fetch_scores(start + kInFlight * kMaxThreads);
#pragma unroll
        for (int k = 0; k < kInFlight; k++)
            if (const int i = start + k * kMaxThreads + thread;
                i < count && unsigned(i - first) >= kOwn)
                atomicAdd(&histogram[bins[k]], 1);
    }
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

struct State {
    Launch<Queue> rank;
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
    const int64_t boxes = nms_desc_of(kernel->problem)->boxes;
    if (boxes > kMostBoxes)
        return vo_decline("it takes up to %d boxes", kMostBoxes);
    kernel->workspace_bytes = Queue::bytes(boxes);
    State &state = state_of<State>(kernel);
    const int own = kernel->config.values[OWN];
    VO_TRY(state.rank.load(kernel->device,
                           own == 32   ? rank<32>
                           : own == 64 ? rank<64>
                                       : rank<128>,
                           kMaxThreads, 0));
    return state.suppress.load(kernel, kernel->config.values[THREADS]);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Queue queue(call);
    VO_TRY(state.rank(
        dim3(unsigned(vo_ceil_div(vo_max(queue.job.box_count, 1), kernel->config.values[OWN]))),
        call->stream, queue));
    return state.suppress(queue, call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_nms_ranked_cuda = {
    .name = "ranked",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 2, {512, 1024}}, {"own", 3, {32, 64, 128}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
