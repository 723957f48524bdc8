// The boxes in the order of their scores, as one kernel leaves them in the workspace for the next.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/ops/nms/overlap.h"

namespace vo {

// What is known of a chunk of 32 boxes, with a bit for each. It is read and written in one piece.
struct alignas(8) Status {
    uint32_t decided, kept;
};

struct Queue {
    nms_job job;
    float4 *boxes;
    Status *status;
    int32_t *indices; // -1 for a box that its score drops; those come last
    int32_t *classes;

    static int64_t bytes(int64_t count) {
        return vo_round_up(count * (sizeof(float4) + 2 * sizeof(int32_t)) +
                               vo_ceil_div(count, kWarp) * sizeof(Status),
                           VO_BUFFER_ALIGNMENT);
    }

    Queue() = default;
    explicit Queue(const vo_call *call)
        : job(nms_job_of(call)), boxes(static_cast<float4 *>(call->workspace)),
          status(reinterpret_cast<Status *>(boxes + job.box_count)),
          indices(reinterpret_cast<int32_t *>(status + chunks())),
          classes(indices + job.box_count) {}

    __host__ __device__ int chunks() const { return (job.box_count + kWarp - 1) / kWarp; }

    struct Entry {
        nms_box box;
        int32_t index, class_id;
    };

    __device__ Entry fetch(int index) const {
        return {job.boxes[index], index, job.classes ? job.classes[index] : 0};
    }

    __device__ void enter(int place, const Entry &entry, uint32_t key) const {
        boxes[place] = bit_cast<float4>(entry.box);
        indices[place] = key == NMS_DROPPED ? -1 : entry.index;
        classes[place] = entry.class_id;
    }

    // For a whole grid: nothing is decided, and nothing is kept.
    __device__ void reset() const {
        const int thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
        for (int i = thread; i < job.max_keep; i += threads)
            job.keep[i] = -1;
        for (int i = thread; i < chunks(); i += threads)
            status[i] = {};
        if (thread == 0)
            *job.count = 0;
    }
};

// Goes through a queue, and writes `keep` and `count`.
struct Suppression {
    Launch<Queue> launch;
    const vo_device *device;
    int blocks;

    visops_status load(const vo_kernel *kernel, int threads);
    visops_status operator()(const Queue &queue, void *stream) const;
};

} // namespace vo
