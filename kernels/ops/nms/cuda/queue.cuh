// The boxes in the order of their scores, as one kernel leaves them in the workspace for the next.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/ops/nms/overlap.h"

namespace vo {

template <typename T>
__device__ __forceinline__ const T *row_of(const nms_input &input, int index) {
    return static_cast<const T *>(input.data) + int64_t(index) * input.pitch;
}

template <typename T>
__device__ __forceinline__ nms_box box_at(const nms_input &boxes, int index) {
    const T *const row = row_of<T>(boxes, index);
    return {float(row[0]), float(row[1]), float(row[2]), float(row[3])};
}

__device__ __forceinline__ float score_at(const nms_input &scores, int index) {
    return scores.dtype == VISOPS_F32   ? *row_of<float>(scores, index)
           : scores.dtype == VISOPS_F16 ? float(*row_of<__half>(scores, index))
                                        : float(*row_of<__nv_bfloat16>(scores, index));
}

// What is known of a chunk of 32 boxes, with a bit for each. It is read and written in one piece.
struct alignas(8) Status {
    uint32_t decided, kept;
};

struct Queue {
    nms_job job;
    float4 *boxes;
    Status *status;
    uint64_t *classes; // only if the job has any
    int32_t *indices;  // -1 for a box that its score drops; those come last

    static int64_t bytes(int64_t count) {
        return vo_round_up(count * (sizeof(float4) + sizeof(uint64_t) + sizeof(int32_t)) +
                               vo_ceil_div(count, kWarp) * sizeof(Status),
                           VO_BUFFER_ALIGNMENT);
    }

    Queue() = default;
    explicit Queue(const vo_call *call)
        : job(nms_job_of(call)), boxes(static_cast<float4 *>(call->workspace)),
          status(reinterpret_cast<Status *>(boxes + job.box_count)),
          classes(reinterpret_cast<uint64_t *>(status + chunks())),
          indices(reinterpret_cast<int32_t *>(classes + job.box_count)) {}

    __host__ __device__ int chunks() const { return (job.box_count + kWarp - 1) / kWarp; }

    struct Entry {
        nms_box box;
        uint64_t class_id;
        int32_t index;
    };

    // The box comes last, as widening it waits for its loads.
    __device__ Entry fetch(int index) const {
        const uint64_t class_id = nms_class(&job, index);
        const visops_dtype dtype = job.boxes.dtype;
        return {dtype == VISOPS_F32   ? box_at<float>(job.boxes, index)
                : dtype == VISOPS_F16 ? box_at<__half>(job.boxes, index)
                                      : box_at<__nv_bfloat16>(job.boxes, index),
                class_id, index};
    }

    __device__ void enter(int place, const Entry &entry, uint32_t key) const {
        boxes[place] = bit_cast<float4>(entry.box);
        indices[place] = key == NMS_DROPPED ? -1 : entry.index;
        if (job.classes.data)
            classes[place] = entry.class_id;
    }

    __device__ uint64_t class_at(int place) const { return job.classes.data ? classes[place] : 0; }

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
