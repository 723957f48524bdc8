#include "kernels/ops/resample/shared.h"

#include "core/dtype.h"

resample_job vo_resample_job(const vo_problem *problem, const vo_call *call) {
    const void *desc = call ? call->desc : &problem->desc;
    visops_tensor dense[RESAMPLE_OUTPUT + 1];
    if (!call)
        problem->op->describe(desc, dense);
    const visops_tensor *tensors = call ? call->tensors : dense;
    resample_job job = problem->op == &vo_preprocess ? vo_preprocess_job(desc, tensors)
                                                     : vo_resize_job(desc, tensors);
    job.input = call ? call->data[RESAMPLE_INPUT] : NULL;
    job.output = call ? call->data[RESAMPLE_OUTPUT] : NULL;
    return job;
}

// Along each axis, a rounding for each tap and four for its weight. A frame takes three more, and
// splitting a tap to fill a round takes up to seven.
double vo_resample_error_bound(const resample_job *job) {
    return vo_error_bound(job->dtype,
                          (int64_t)resample_most_taps(job->y) + resample_most_taps(job->x) + 18);
}

int64_t vo_resample_budget(const vo_problem *problem) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    return vo_tensor_bytes(&tensors[RESAMPLE_INPUT]) + VO_MIB - VO_BUFFER_ALIGNMENT;
}

// A CPU thread's tile is as wide as divides the rows evenly, so narrower rows may have wider tiles.
vo_headroom vo_resample_headroom(const vo_problem *largest, const vo_device *device) {
    const int64_t threads = device->identity.kind == VISOPS_DEVICE_CPU ? device->threads : 0;
    return (vo_headroom){vo_min(threads * 256 * VO_KIB, vo_resample_budget(largest)), 0};
}

const vo_variant *const vo_resample_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_resample_lines_cuda,           &vo_resample_columns_cuda,
#endif
    VO_CPU_VARIANT(vo_resample_lines), VO_CPU_VARIANT(vo_resample_pixels), NULL,
};
