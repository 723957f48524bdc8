#include "kernels/ops/roi_align_backward/roi_align_backward.h"

#include "core/dtype.h"

#include <assert.h>

static_assert((int)GRAD_BOXES == (int)ROI_BOXES, "the forward generates the boxes");

static const vo_field fields[] = {
    ROI_FIELDS(GRAD_INPUT, GRAD_BOXES),
    ROI_PITCHED_FIELD(visops_roi_align_desc),
    {0},
};

static void describe(const void *desc, visops_tensor *tensors) {
    visops_tensor forward[ROI_OUTPUT + 1];
    vo_roi_describe(desc, forward);
    tensors[GRAD_OUTPUT] = forward[ROI_OUTPUT];
    tensors[GRAD_BOXES] = forward[ROI_BOXES];
    tensors[GRAD_INPUT] = forward[ROI_INPUT];
}

static double count_pooled(const visops_roi_align_desc *d) {
    return (double)d->rois * (double)d->c * (double)(d->pooled[0] * d->pooled[1]);
}

static double flops(const void *desc) {
    return 8 * count_pooled(desc);
}

roi_gradients vo_roi_gradients(const vo_kernel *kernel, const vo_call *call) {
    const visops_roi_align_desc *live = call->desc;
    roi_gradients g = {vo_roi_shape(kernel->problem), call->data[GRAD_OUTPUT],
                       call->data[GRAD_INPUT]};
    g.shape.n = (int32_t)live->n;
    g.shape.rois = (int32_t)live->rois;
    g.shape.boxes = call->data[GRAD_BOXES];
    g.shape.box_pitch = (int32_t)vo_pitch(call, GRAD_BOXES);
    return g;
}

// A row of bins is summed across, and then every row of every box may fall on the one pixel. Each
// weight takes a rounding for each sample merged into it, and a few more.
double vo_roi_backward_error_bound(const visops_roi_align_desc *d) {
    const int64_t weight = (d->sampling ? d->sampling : 6) + 5;
    const double sums = (double)(d->pooled[1] + d->rois * d->pooled[0] + 2 * weight) *
                        vo_dtypes[roi_real_dtype(d->dtype)].roundoff;
    return sums + (1 + sums) * vo_dtypes[d->dtype].roundoff;
}

int64_t vo_roi_backward_budget(const visops_roi_align_desc *d) {
    const int64_t elements = d->n * d->c * d->h * d->w + (int64_t)count_pooled(d);
    return vo_max(elements * (int64_t)sizeof(float) - VO_BUFFER_ALIGNMENT, 0);
}

// The partial sums of `cells` are largest on maps of a middling size.
static vo_headroom headroom(const vo_problem *largest, const vo_device *device) {
    enum { SUMS_OF_A_WARP = 32 * 8 * 8 };
    const visops_roi_align_desc *d = roi_desc_of(largest);
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return (vo_headroom){0, 0};
    const int64_t sums =
        (int64_t)device->identity.units * ROI_BACKWARD_SPLIT_WARPS * SUMS_OF_A_WARP;
    return (vo_headroom){vo_min(sums * (d->dtype == VISOPS_F64 ? 8 : 4), vo_roi_backward_budget(d)),
                         0};
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_roi_backward_cells_cuda,
    &vo_roi_backward_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_roi_backward_bands),
    VO_CPU_VARIANT(vo_roi_backward_bands_f64),
    VO_CPU_VARIANT(vo_roi_backward_direct),
    VO_CPU_VARIANT(vo_roi_backward_direct_f64),
    NULL,
};

const vo_operator vo_roi_align_backward = {
    .name = "roi_align_backward",
    .category = "pooling",
    .summary = "spreads the gradient of pooled boxes over the feature map",
    .defaults = &(const visops_roi_align_desc)VISOPS_ROI_ALIGN_BACKWARD_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_roi_align_desc, aligned),
    .fields = fields,
    .operands = {{"grad_output", .role = VISOPS_INPUT, .sizes = "- c pooled pooled"},
                 ROI_BOXES_OPERAND,
                 {"grad_input", .role = VISOPS_OUTPUT, .sizes = "n - h w"}},
    .variants = variants,
    .headroom = headroom,
    .describe = describe,
    .classify = vo_roi_classify,
    .generate = vo_roi_align_generate,
    .reference = vo_roi_backward_reference,
    .flops = flops,
};
