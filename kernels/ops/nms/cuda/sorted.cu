// NMS for any number of boxes. A thread for each box makes its key, CUB's radix sort orders them,
// and a thread for each place fills the queue. The sort is stable, so ties keep their order. Its
// launches limit few boxes, and the suppression limits many.
#include "kernels/ops/nms/cuda/queue.cuh"

#define CCCL_DISABLE_NVTX
#include <cub/device/device_radix_sort.cuh>

namespace vo {
namespace {

enum { THREADS }; // knobs; those of the suppression
constexpr int kThreads = 256, kLists = 4;

struct Arguments {
    Queue queue;
    uint32_t *keys, *indices;
};

__global__ void __launch_bounds__(kThreads) list_keys(const __grid_constant__ Arguments a) {
    await_turn();
    if (const int i = blockIdx.x * kThreads + threadIdx.x; i < a.queue.job.box_count) {
        a.keys[i] = nms_key(&a.queue.job, score_at(a.queue.job.scores, i));
        a.indices[i] = i;
    }
    a.queue.reset();
}

__global__ void __launch_bounds__(kThreads) fill_queue(const __grid_constant__ Arguments a) {
    await_turn();
    if (const int i = blockIdx.x * kThreads + threadIdx.x; i < a.queue.job.box_count)
        a.queue.enter(i, a.queue.fetch(a.indices[i]), a.keys[i]);
}

struct State {
    Launch<Arguments> list_keys, fill_queue;
    Suppression suppress;
    size_t sort_bytes;
};

// After the queue come two lists of keys, two of indices, and what the sort needs.
int64_t list_length(int64_t boxes) {
    return vo_round_up(boxes, VO_BUFFER_ALIGNMENT / sizeof(uint32_t));
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->config = {{1024}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const int64_t boxes = nms_desc_of(kernel->problem)->boxes;
    State &state = state_of<State>(kernel);
    VO_TRY(state.list_keys.load(kernel->device, list_keys, kThreads, 0));
    VO_TRY(state.fill_queue.load(kernel->device, fill_queue, kThreads, 0));
    cub::DoubleBuffer<uint32_t> keys, indices;
    VO_TRY_CUDA(
        cub::DeviceRadixSort::SortPairs(nullptr, state.sort_bytes, keys, indices, int(boxes)));
    kernel->workspace_bytes =
        Queue::bytes(boxes) + kLists * list_length(boxes) * sizeof(uint32_t) + state.sort_bytes;
    return state.suppress.load(kernel, kernel->config.values[THREADS]);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    State state = state_of<State>(kernel);
    const Queue queue(call);
    const int boxes = queue.job.box_count;
    const int64_t length = list_length(boxes);
    uint32_t *const lists =
        static_cast<uint32_t *>(call->workspace) + Queue::bytes(boxes) / sizeof(uint32_t);
    cub::DoubleBuffer<uint32_t> keys(lists, lists + length),
        indices(lists + 2 * length, lists + 3 * length);
    const dim3 grid(unsigned(vo_ceil_div(vo_max(boxes, 1), kThreads)));
    VO_TRY(state.list_keys(grid, call->stream, {queue, keys.Current(), indices.Current()}));
    if (!boxes)
        return VISOPS_OK;
    VO_TRY_CUDA(cub::DeviceRadixSort::SortPairs(lists + kLists * length, state.sort_bytes, keys,
                                                indices, boxes, 0, 32,
                                                static_cast<cudaStream_t>(call->stream)));
    VO_TRY(state.fill_queue(grid, call->stream, {queue, keys.Current(), indices.Current()}));
    return state.suppress(queue, call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_nms_sorted_cuda = {
    .name = "sorted",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"threads", 2, {512, 1024}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
