#include "kernels/ops/norm/shared.h"

#include "core/dtype.h"
#include "kernels/ops/norm/row_norms.h"

void vo_norm_describe(const void *untyped, visops_dtype weight_dtype, visops_tensor *tensors) {
    const norm_desc *d = untyped;
    tensors[NORM_INPUT] = tensors[NORM_OUTPUT] =
        visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[NORM_GAMMA] = tensors[NORM_BETA] = visops_vector(NULL, weight_dtype, d->c);
}

void vo_norm_classify(const void *untyped, visops_sku *sku) {
    const norm_desc *desc = untyped;
    sku->layout = desc->layout;
    sku->epilogue = vo_activation_names[desc->act];
}

// The two descriptors have these fields in different places.
#define OPTION(problem, member)                                                                    \
    ((problem)->op == &vo_group_norm ? ((const visops_group_norm_desc *)&(problem)->desc)->member  \
                                     : ((const norm_desc *)&(problem)->desc)->member)

norm_shape vo_norm_shape(const vo_problem *problem, const vo_call *call) {
    if (norm_is_of_rows(problem))
        return vo_row_norm_shape(problem, call);
    const norm_desc *d = call ? call->desc : &problem->desc;
    const bool pitched = OPTION(problem, pitched);
    norm_shape shape = {.images = d->n,
                        .groups = 1,
                        .width = d->c,
                        .pixels = d->h * d->w,
                        .input_gap = call && pitched ? vo_pitch(call, NORM_INPUT) - d->c : 0,
                        .output_gap = call && pitched ? vo_pitch(call, NORM_OUTPUT) - d->c : 0,
                        .eps = d->eps,
                        .form = NORM_ROWS,
                        .act = d->act,
                        .weight_dtype = vo_affine_dtype(d->dtype, OPTION(problem, weight_dtype)),
                        .pitched = pitched};
    const bool planar = d->layout == VISOPS_NCHW;
    if (problem->op == &vo_group_norm) {
        shape.groups = d->c ? ((const visops_group_norm_desc *)d)->groups : 1;
        shape.width = d->c / shape.groups;
        if (!planar && shape.pixels != 1 && (d->c != 1 || pitched))
            shape.form = NORM_INTERLEAVED;
    } else if (planar && shape.pixels != 1 && d->c != 1) {
        shape.form = NORM_COLUMNS;
    } else {
        shape.images *= shape.pixels;
        shape.pixels = 1;
    }
    return shape;
}

enum { PACK_BYTES = 16, MOST_GROUPS_IN_BAND = 1024 };

// All groups, if no band will do.
static int64_t narrowest_band(int64_t groups, int64_t group_bytes, int band_bytes) {
    for (int64_t band = 1; band <= vo_min(groups, MOST_GROUPS_IN_BAND); band++)
        if (band * group_bytes >= band_bytes && band * group_bytes % PACK_BYTES == 0 &&
            groups % band == 0)
            return band;
    return groups;
}

norm_regions vo_norm_regions(const vo_problem *problem, int band_bytes) {
    const norm_shape s = vo_norm_shape(problem, NULL);
    const int64_t group_bytes = s.width * vo_dtypes[problem->desc.common.dtype].size;
    const bool interleaved = s.form == NORM_INTERLEAVED;
    const bool aligned = problem->desc.common.align >= PACK_BYTES;
    int64_t groups = interleaved ? s.groups : 1;
    if (band_bytes && aligned)
        groups = narrowest_band(groups, group_bytes, band_bytes);
    const int64_t pixel_bytes = groups * group_bytes, limits = pixel_bytes | PACK_BYTES;
    return (norm_regions){.in_image = s.groups / groups,
                          .count = s.images * (s.groups / groups),
                          .channels = groups * s.width,
                          .sets = groups,
                          .bytes = pixel_bytes * s.pixels,
                          .period = interleaved ? pixel_bytes / (limits & -limits) : 1,
                          .interleaved = interleaved,
                          .whole_packs = interleaved && aligned && pixel_bytes % PACK_BYTES == 0};
}

visops_status vo_norm_accept(const norm_shape *shape, norm_form form) {
    static const char *const needs[] = {
        [NORM_ROWS] = "what is normalised together to be contiguous",
        [NORM_INTERLEAVED] = "layout=nhwc, with several pixels and channels",
        [NORM_COLUMNS] = "layout=nchw, with several pixels and channels"};
    if (shape->is_fused)
        return vo_decline("it takes no addend or clip, and always subtracts the mean");
    return shape->form == form ? VISOPS_OK : vo_decline("it needs %s", needs[form]);
}

void vo_norm_ask_for_weights(vo_kernel *kernel) {
    kernel->weight_dtypes[NORM_GAMMA] = kernel->weight_dtypes[NORM_BETA] =
        vo_norm_shape(kernel->problem, NULL).weight_dtype;
}

// A step can round the mean and the variance, and the activation's slope is under 1.2.
double vo_norm_error_bound(const vo_problem *problem, int64_t steps) {
    const visops_dtype dtype = problem->desc.common.dtype;
    const int64_t roundings = 2 * steps + 8 + VO_ACTIVATION_ROUNDINGS;
    if (!norm_is_of_rows(problem) || !row_norm_desc_of(problem)->sandwich)
        return vo_error_bound(dtype, roundings);
    // The second norm stretches the sum's error by that slope, and by the 8/7 that its gain can
    // grow.
    return vo_activated_error_bound(dtype, VISOPS_ACT_NONE,
                                    1.3 * vo_error_bound(dtype, 2 * roundings));
}

int64_t vo_norm_workspace_budget(const vo_problem *problem) {
    const norm_shape shape = vo_norm_shape(problem, NULL);
    return norm_extent(&shape, 0) * vo_dtypes[problem->desc.common.dtype].size / 100 + VO_MIB -
           VO_BUFFER_ALIGNMENT;
}

// Shorter sets may have longer chains of sums, as fewer lanes or threads share one. These steps are
// enough for every default on the CPU, and on CUDA for `direct`, which takes any size.
vo_headroom vo_norm_headroom(const vo_problem *largest, const vo_device *device) {
    enum { STEPS = 288, ELEMENTS_FOR_A_FURTHER_STEP = 32768 };
    const norm_shape shape = vo_norm_shape(largest, NULL);
    const int64_t set = shape.width * (shape.form == NORM_COLUMNS ? 1 : shape.pixels);
    const bool is_cpu = device->identity.kind == VISOPS_DEVICE_CPU;
    const int64_t steps = STEPS + (is_cpu ? 0 : set / ELEMENTS_FOR_A_FURTHER_STEP);
    // A layer norm's sets are its channels, which cannot vary.
    const bool sets_vary = largest->op == &vo_group_norm;
    return (vo_headroom){sets_vary || is_cpu ? vo_norm_workspace_budget(largest) : 0,
                         vo_norm_error_bound(largest, steps)};
}
