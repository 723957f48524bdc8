#include "kernels/ops/resample/shared.h"

#include "core/dtype.h"
#include "kernels/ops/resample/nearest.h"

resample_job vo_resample_job(const vo_problem *problem, const vo_call *call) {
    const void *desc = call ? call->desc : &problem->desc;
    visops_tensor dense[FRAME_CHROMA + 1];
    if (!call)
        problem->op->describe(desc, dense);
    const visops_tensor *tensors = call ? call->tensors : dense;
    const int filter = problem->op == &vo_resize_bicubic ? RESAMPLE_CUBIC : RESAMPLE_TRIANGLE;
    resample_job job = problem->op == &vo_preprocess ? vo_preprocess_job(desc, tensors)
                                                     : vo_resize_job(filter, desc, tensors);
    if (call) {
        job.input = call->data[RESAMPLE_INPUT];
        job.output = call->data[RESAMPLE_OUTPUT];
        job.chroma = call->data[FRAME_CHROMA];
    }
    return job;
}

// With corners and antialiasing, one output has fewer taps than two. It counts all pixels, so that
// the bound of a range of sizes is that of one of its ends.
static int64_t counted_taps(resample_axis axis) {
    return axis.origin ? resample_most_taps(axis) : axis.in;
}

// Along each axis, a rounding for each tap and four for its weight, or 28 on a curve. A frame takes
// three more, and splitting a tap to fill a round takes up to seven. Pillow's bytes are exact, and
// are only normalised.
double vo_resample_error_bound(const resample_job *job) {
    if (job->rounds)
        return job->dtype == VISOPS_U8 ? 0 : vo_error_bound(job->dtype, 3);
    return vo_error_bound(job->dtype, counted_taps(job->y) + counted_taps(job->x) +
                                          (job->x.filter == RESAMPLE_TRIANGLE ? 18 : 66));
}

int64_t vo_resample_budget(const vo_problem *problem) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    return vo_tensor_bytes(&tensors[RESAMPLE_INPUT]) + VO_MIB - VO_BUFFER_ALIGNMENT;
}

// Pillow's tables on CUDA have 768 bytes for each 8 outputs and 32 pixels under them.
static int64_t most_table_bytes(const resample_job *job) {
    const int64_t pixels = (int64_t)job->y.in + job->x.in,
                  outputs = (int64_t)job->height + job->width;
    return job->rounds ? 64 * pixels + 256 * outputs + 8 * VO_KIB : 0;
}

// A CPU thread's tile is as wide as divides the rows evenly, so narrower rows may have wider tiles.
vo_headroom vo_resample_headroom(const vo_problem *largest, const vo_device *device) {
    const resample_job job = vo_resample_job(largest, NULL);
    const int64_t bytes = device->identity.kind == VISOPS_DEVICE_CPU
                              ? 256 * VO_KIB * device->threads
                              : most_table_bytes(&job);
    return (vo_headroom){vo_min(bytes, vo_resample_budget(largest)), 0};
}

const vo_variant *const vo_bilinear_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_resample_lines_cuda,
    &vo_resample_columns_cuda,
    &vo_resample_planes_cuda,
#endif
    VO_CPU_VARIANT(vo_resample_lines),
    VO_CPU_VARIANT(vo_resample_pixels),
    VO_CPU_VARIANT(vo_resample_planes),
    NULL,
};

const vo_variant *const vo_bicubic_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_resample_lines_cuda,
    &vo_resample_columns_cuda,
    &vo_bicubic_packs_cuda,
#endif
    VO_CPU_VARIANT(vo_resample_lines),
    VO_CPU_VARIANT(vo_resample_pixels),
    VO_CPU_VARIANT(vo_resample_planes),
    NULL,
};

const vo_variant *const vo_preprocess_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_resample_lines_cuda,
    &vo_resample_columns_cuda,
    &vo_preprocess_taps_cuda,
    &vo_preprocess_imma_cuda,
    &vo_preprocess_warps_cuda,
#endif
    VO_CPU_VARIANT(vo_resample_lines),
    VO_CPU_VARIANT(vo_preprocess_transposed),
    VO_CPU_VARIANT(vo_preprocess_gathered),
    VO_CPU_VARIANT(vo_preprocess_pixels),
    NULL,
};

const vo_variant *const vo_nearest_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_nearest_gather_cuda,
#endif
    VO_CPU_VARIANT(vo_nearest_rows),
    NULL,
};
