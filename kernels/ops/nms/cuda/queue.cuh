// The boxes in the order of their scores, as one kernel leaves them in the workspace for the next.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/ops/nms/overlap.h"

namespace vo {

template <typename T>
__device__ __forceinline__ const T *row_of(const nms_input &input, int index) {
    return static_cast<const T *>(input.data) + uint64_t(unsigned(index)) * unsigned(input.pitch);
}

// A box's corners as they lie in memory. Widening them later spares a wait for the loads.
using RawBox = Pack<uint32_t, NMS_BOX_VALUES>;

template <typename Word>
__device__ __forceinline__ RawBox raw_box(const nms_input &boxes, int index) {
    const Word *const row = row_of<Word>(boxes, index);
    return {{row[0], row[1], row[2], row[3]}};
}

__device__ __forceinline__ float widened(const nms_input &input, uint32_t bits) {
    return input.dtype == VISOPS_F16
               ? float(__ushort_as_half(uint16_t(bits)))
               : __uint_as_float(input.dtype == VISOPS_F32 ? bits : bits << 16);
}

__device__ __forceinline__ float score_at(const nms_input &scores, int index) {
    return widened(scores, scores.dtype == VISOPS_F32 ? *row_of<uint32_t>(scores, index)
                                                      : *row_of<uint16_t>(scores, index));
}

// What is known of a chunk of 32 boxes, with a bit for each. It is read and written in one piece.
struct alignas(8) Status {
    uint32_t decided, kept;
};

struct Queue {
    nms_job job;
    float4 *boxes;
    Status *status;
    void *class_room; // 8 bytes for each box, and then the indices

    static int64_t bytes(int64_t count) {
        return vo_round_up(count * (sizeof(float4) + sizeof(uint64_t) + sizeof(int32_t)) +
                               vo_ceil_div(count, kWarp) * sizeof(Status),
                           VO_BUFFER_ALIGNMENT);
    }

    Queue() = default;
    explicit Queue(const vo_call *call)
        : job(nms_job_of(call)), boxes(static_cast<float4 *>(call->workspace)),
          status(reinterpret_cast<Status *>(boxes + job.box_count)), class_room(status + chunks()) {
    }

    __host__ __device__ int chunks() const { return (job.box_count + kWarp - 1) / kWarp; }
    __host__ __device__ bool has_wide_classes() const { return job.classes.dtype == VISOPS_I64; }

    // As wide as the call's, or 32-bit zeros if it has none.
    template <typename Class>
    __device__ Class *classes() const {
        return static_cast<Class *>(class_room);
    }
    // -1 for a box that its score drops; those come last.
    __device__ int32_t *indices() const {
        return reinterpret_cast<int32_t *>(classes<uint64_t>() + job.box_count);
    }

    struct Entry {
        RawBox box;
        uint64_t class_id;
        int32_t index;
    };

    __device__ Entry fetch(int index) const {
        return {job.boxes.dtype == VISOPS_F32 ? raw_box<uint32_t>(job.boxes, index)
                                              : raw_box<uint16_t>(job.boxes, index),
                nms_class(&job, index), index};
    }

    __device__ void enter(int place, const Entry &entry, uint32_t key) const {
        const auto corner = [&](int k) { return widened(job.boxes, entry.box[k]); };
        boxes[place] = {corner(0), corner(1), corner(2), corner(3)};
        indices()[place] = key == NMS_DROPPED ? -1 : entry.index;
        if (has_wide_classes())
            classes<uint64_t>()[place] = entry.class_id;
        else
            classes<uint32_t>()[place] = uint32_t(entry.class_id);
    }

    // For a whole grid: nothing is decided, and nothing is kept. Unrolling would cost divisions.
    __device__ void reset() const {
        const int thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
#pragma unroll 1
        for (int i = thread; i < job.max_keep; i += threads)
            job.keep[i] = -1;
#pragma unroll 1
        for (int i = thread; i < chunks(); i += threads)
            status[i] = {};
        if (thread == 0)
            *job.count = 0;
    }
};

// Goes through a queue, and writes `keep` and `count`.
struct Suppression {
    Launch<Queue> launches[2]; // for classes of 32 and of 64 bits
    const vo_device *device;
    int blocks[2];

    visops_status load(const vo_kernel *kernel, int threads);
    visops_status operator()(const Queue &queue, void *stream) const;
};

} // namespace vo
