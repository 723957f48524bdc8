#include "kernels/dense.h"

#include "core/dtype.h"

enum { TASK_ELEMENTS = 1 << 16 };

typedef struct copy_job {
    visops_tensor from;
    visops_dtype dtype;
    void *to;
} copy_job;

// Joins the axes that follow each other in memory, so that a dense tensor is one run.
static visops_tensor merged(const visops_tensor *tensor) {
    visops_tensor runs = visops_vector(tensor->data, tensor->dtype, 1);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t extent = tensor->shape[axis], stride = tensor->strides[axis];
        if (extent == 1)
            continue;
        if (runs.shape[runs.rank - 1] > 1 && runs.strides[runs.rank - 1] != extent * stride)
            runs.shape[runs.rank++] = 1;
        runs.shape[runs.rank - 1] *= extent;
        runs.strides[runs.rank - 1] = stride;
    }
    return runs;
}

static void copy_run(const copy_job *job, int64_t first, int64_t count) {
    const visops_tensor *from = &job->from;
    const int64_t start = vo_strided_offset(from, first), step = from->strides[from->rank - 1];
    const uint16_t *halves = from->data;
    if (from->dtype == VISOPS_F32)
        for (int64_t i = 0; i < count; i++)
            ((uint32_t *)job->to)[first + i] = ((const uint32_t *)from->data)[start + i * step];
    else if (job->dtype == from->dtype)
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)job->to)[first + i] = halves[start + i * step];
    else if (from->dtype == VISOPS_F16)
        for (int64_t i = 0; i < count; i++)
            ((float *)job->to)[first + i] = vo_f16_to_float(halves[start + i * step]);
    else
        for (int64_t i = 0; i < count; i++)
            ((float *)job->to)[first + i] = vo_bf16_to_float(halves[start + i * step]);
}

static void copy_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const copy_job *job = argument;
    const int64_t length = job->from.shape[job->from.rank - 1];
    const int64_t end = vo_min((task + 1) * TASK_ELEMENTS, vo_tensor_elements(&job->from));
    for (int64_t first = task * TASK_ELEMENTS, count; first < end; first += count) {
        count = vo_min(length - first % length, end - first);
        copy_run(job, first, count);
    }
}

visops_status vo_make_dense(const vo_device *device, const visops_tensor *from, visops_dtype dtype,
                            void *to, void *stream) {
    const copy_job job = {merged(from), dtype, to};
#ifdef VO_WITH_CUDA
    if (device->identity.kind == VISOPS_DEVICE_CUDA)
        return vo_make_dense_cuda(device, &job.from, dtype, to, stream);
#endif
    (void)stream;
    vo_parallel(device, device->threads, vo_ceil_div(vo_tensor_elements(from), TASK_ELEMENTS),
                copy_task, &job);
    return VISOPS_OK;
}
