// RoIAlign without tables or workspace, for any layout and size. A task pools a run of channels of
// one box and walks the taps afresh for each bin. Scalar loads limit it.
#include "kernels/cpu/mean.h"
#include "kernels/ops/roi_align/geometry.h"

enum { CHANNELS = 32 };

typedef struct job {
    roi_shape shape;
    visops_dtype dtype;
} job;

VO_INLINE void pool_bin(visops_dtype dtype, const roi_shape *shape, const struct roi_box *box,
                        int64_t channel, int64_t bin, int channels, real *sums) {
    const roi_level *level = &shape->levels[box->level];
    const roi_strides strides = roi_strides_of(shape, level);
    const int64_t input = box->image * strides.image + channel * strides.channel;
    struct roi_walk first_column = roi_walk_bin(&box->x, (int32_t)(bin % shape->bins_x));
    first_column.share *= vo_mean_share(dtype);
    struct roi_walk rows = roi_walk_bin(&box->y, (int32_t)(bin / shape->bins_x));
    for (struct roi_tap y, x; roi_next_tap(&rows, &y);) {
        real across[CHANNELS] = {0};
        for (struct roi_walk columns = first_column; roi_next_tap(&columns, &x);) {
            const int64_t pixel = input + ((int64_t)y.pixel * level->w + x.pixel) * strides.pixel;
            for (int i = 0; i < channels; i++)
                across[i] +=
                    x.weight * vo_scalar_load(dtype, level->data, pixel + i * strides.channel);
        }
        for (int i = 0; i < CHANNELS; i++)
            sums[i] += y.weight * across[i];
    }
}

VO_INLINE void pool_channels(visops_dtype dtype, const job *work, int64_t index, int64_t channel) {
    const roi_shape *shape = &work->shape;
    const struct roi_box box = roi_box_of(shape, shape->boxes, index);
    const int channels = (int)vo_min(CHANNELS, shape->c - channel);
    const int64_t output = index * shape->output_box + channel * shape->output_channel;
    for (int64_t bin = 0; bin < (int64_t)shape->bins_y * shape->bins_x; bin++) {
        real sums[CHANNELS] = {0};
        pool_bin(dtype, shape, &box, channel, bin, channels, sums);
        for (int i = 0; i < channels; i++)
            vo_scalar_store(dtype, shape->output,
                            output + bin * shape->output_bin + i * shape->output_channel,
                            vo_whole_mean(dtype, vo_splat(sums[i]))[0]);
    }
}

static void pool_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const int64_t box = task % work->shape.rois, channel = task / work->shape.rois * CHANNELS;
    VO_WITH_CONSTANT_DTYPE(work->dtype, pool_channels(DTYPE, work, box, channel));
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    *(job *)kernel->state = (job){vo_roi_shape(kernel->problem), desc->dtype};
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return vo_accept_real(desc->dtype);
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = *(const job *)kernel->state;
    vo_roi_bind(&work.shape, kernel, call);
    vo_parallel(kernel->device, kernel->device->threads,
                work.shape.rois * vo_ceil_div(work.shape.c, CHANNELS), pool_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_align_direct) = {
    .name = "direct" VO_REAL_SUFFIX,
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
