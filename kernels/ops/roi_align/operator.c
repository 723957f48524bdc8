#include "kernels/ops/roi_align/roi_align.h"

#include "core/dtype.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#define FPN_FIELD(member, kind) VO_FIELD(visops_roi_align_fpn_desc, member, kind)

static_assert(offsetof(visops_roi_align_fpn_desc, aligned) ==
                  offsetof(visops_roi_align_desc, aligned),
              "ROI_FIELDS describes both");

static const vo_field fields[] = {ROI_FIELDS(ROI_INPUT, ROI_BOXES), {0}};

static const vo_field pyramid_fields[] = {
    ROI_FIELDS(ROI_INPUT, FPN_BOXES),
    {FPN_FIELD(levels, VO_FIELD_INTEGER), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .low = 1,
     .high = VISOPS_MAX_LEVELS, .help = "maps; h, w and scale are the first one's"},
    {FPN_FIELD(level_sizes, VO_FIELD_SIZES), .low = 1, .high = 1 << 30,
     .help = "of the later maps, or of all; auto halves each, rounding up"},
    {FPN_FIELD(canonical_level, VO_FIELD_INTEGER), .flags = VO_NOT_A_SIZE, .low = -64, .high = 64,
     .help = "log2 of the stride for a box of canonical_size"},
    {FPN_FIELD(canonical_size, VO_FIELD_POSITIVE),
     .help = "side of a square box, in box coordinates"},
    {0},
};

void vo_roi_describe(const void *untyped, visops_tensor *tensors) {
    const visops_roi_align_desc *d = untyped;
    tensors[ROI_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[ROI_BOXES] = visops_matrix(NULL, roi_real_dtype(d->dtype), d->rois, ROI_BOX_VALUES);
    tensors[ROI_OUTPUT] =
        visops_image(NULL, d->dtype, d->out_layout, d->rois, d->c, d->pooled[0], d->pooled[1]);
}

void vo_roi_classify(const void *untyped, visops_sku *sku) {
    const visops_roi_align_desc *desc = untyped;
    sku->auxiliary_dtype = roi_real_dtype(desc->dtype);
    sku->layout = desc->layout;
}

// Settled sizes leave out the finest level's.
visops_roi_align_desc vo_fpn_level_desc(const visops_roi_align_fpn_desc *pyramid, int level) {
    visops_roi_align_desc desc;
    memcpy(&desc, pyramid, sizeof desc);
    const bool is_listed = level && pyramid->level_sizes[0][0];
    desc.h = is_listed ? pyramid->level_sizes[level - 1][0] : vo_ceil_div(desc.h, 1 << level);
    desc.w = is_listed ? pyramid->level_sizes[level - 1][1] : vo_ceil_div(desc.w, 1 << level);
    desc.scale = ldexp(desc.scale, -level);
    return desc;
}

static visops_status settle_pyramid(void *untyped) {
    visops_roi_align_fpn_desc *d = untyped;
    int64_t(*sizes)[2] = d->level_sizes;
    int count = 0;
    while (count < VISOPS_MAX_LEVELS && sizes[count][0])
        count++;
    if (count == d->levels && sizes[0][0] == d->h && sizes[0][1] == d->w) {
        memmove(sizes, sizes + 1, (size_t)--count * sizeof *sizes);
        sizes[count][0] = sizes[count][1] = 0;
    }
    if (count && count != d->levels - 1)
        return vo_invalid(
            "level_sizes lists %d of the levels=%d: it must list all from the finest, %" PRId64
            "x%" PRId64 ", or all but that one",
            count, d->levels, d->h, d->w);
    bool halves = true;
    for (int i = 0; i < count; i++) {
        if (sizes[i][0] > d->h || sizes[i][1] > d->w)
            return vo_invalid("level_sizes has %" PRId64 "x%" PRId64
                              ", larger than the finest level's %" PRId64 "x%" PRId64,
                              sizes[i][0], sizes[i][1], d->h, d->w);
        halves &=
            sizes[i][0] == vo_ceil_div(d->h, 2 << i) && sizes[i][1] == vo_ceil_div(d->w, 2 << i);
    }
    if (halves)
        memset(d->level_sizes, 0, sizeof d->level_sizes);
    return VISOPS_OK;
}

static void describe_pyramid(const void *untyped, visops_tensor *tensors) {
    const visops_roi_align_fpn_desc *pyramid = untyped;
    visops_tensor single[ROI_OUTPUT + 1];
    for (int level = 0; level < VISOPS_MAX_LEVELS; level++) {
        visops_roi_align_desc desc = vo_fpn_level_desc(pyramid, level);
        if (level >= pyramid->levels)
            desc.h = desc.w = 0;
        vo_roi_describe(&desc, single);
        tensors[level] = single[ROI_INPUT];
    }
    tensors[FPN_BOXES] = single[ROI_BOXES];
    tensors[FPN_OUTPUT] = single[ROI_OUTPUT];
}

// The formula rises with the area, and positive numbers rise with their bits. Kernels compare with
// what this finds, and so need no logarithm, which each backend would round its own way.
static double least_area(const visops_roi_align_fpn_desc *desc, int level) {
    const visops_dtype dtype = roi_real_dtype(desc->dtype);
    uint64_t low = 0, high = vo_dtypes[dtype].exponent_bits; // of infinity
    while (low < high) {
        const uint64_t middle = low + (high - low) / 2;
        if (vo_fpn_level_for(desc, vo_load(dtype, &middle, 0)) < level) // little-endian
            low = middle + 1;
        else
            high = middle;
    }
    return vo_load(dtype, &low, 0);
}

static roi_level level_of(const visops_roi_align_desc *desc) {
    return (roi_level){.h = (int32_t)desc->h, .w = (int32_t)desc->w, .scale = desc->scale};
}

roi_shape vo_roi_shape(const vo_problem *problem) {
    const visops_roi_align_desc *d = roi_desc_of(problem);
    const visops_roi_align_fpn_desc *pyramid = (const void *)d;
    const int64_t bins = d->pooled[0] * d->pooled[1];
    roi_shape shape = {
        .n = (int32_t)d->n,
        .c = (int32_t)d->c,
        .h = (int32_t)d->h,
        .w = (int32_t)d->w,
        .rois = (int32_t)d->rois,
        .bins_y = (int32_t)d->pooled[0],
        .bins_x = (int32_t)d->pooled[1],
        .sampling = d->sampling,
        .aligned = d->aligned,
        .is_planar = d->layout == VISOPS_NCHW,
        .output_in_vectors = d->align >= 16 && d->c * vo_dtypes[d->dtype].size % 16 == 0,
        .level_count = problem->op == &vo_roi_align_fpn ? pyramid->levels : 1,
        .output_channel = d->out_layout == VISOPS_NCHW ? bins : 1,
        .output_bin = d->out_layout == VISOPS_NCHW ? 1 : d->c,
        .output_box = d->c * bins,
        .levels = {level_of(d)},
    };
    for (int i = 1; i < shape.level_count; i++) {
        const visops_roi_align_desc coarser = vo_fpn_level_desc(pyramid, i);
        shape.levels[i] = level_of(&coarser);
        shape.levels[i].least_area = least_area(pyramid, i);
    }
    return shape;
}

void vo_roi_bind(roi_shape *shape, const vo_kernel *kernel, const vo_call *call) {
    const visops_roi_align_desc *live = call->desc;
    const bool is_pyramid = kernel->problem->op == &vo_roi_align_fpn;
    shape->n = (int32_t)live->n;
    shape->rois = (int32_t)live->rois;
    shape->boxes = call->data[is_pyramid ? FPN_BOXES : ROI_BOXES];
    shape->output = call->data[is_pyramid ? FPN_OUTPUT : ROI_OUTPUT];
    for (int i = 0; i < shape->level_count; i++)
        shape->levels[i].data = call->data[i];
}

// One rounding for each tap of a bin, one for each sample merged into a tap, and a few to make the
// weight. Adaptive samples are over half a pixel apart, so few of them meet at a pixel.
static int64_t roundings_along(int64_t size, int64_t sampling) {
    return (sampling ? vo_min(2 * sampling, size) + sampling : size + 6) + 5;
}

double vo_roi_error_bound(const visops_roi_align_desc *d) {
    const double sums =
        (double)(roundings_along(d->h, d->sampling) + roundings_along(d->w, d->sampling)) *
        vo_dtypes[roi_real_dtype(d->dtype)].roundoff;
    return sums + (1 + sums) * vo_dtypes[d->dtype].roundoff;
}

int64_t vo_roi_workspace_budget(const roi_shape *shape, visops_dtype dtype) {
    int64_t elements = 0;
    for (int i = 0; i < shape->level_count; i++)
        elements += shape->n * roi_strides_of(shape, &shape->levels[i]).image;
    return elements * vo_dtypes[dtype].size + 32 * VO_MIB - VO_BUFFER_ALIGNMENT;
}

visops_status vo_roi_accept_tables(const visops_roi_align_desc *d, visops_layout layout) {
    if (layout != VISOPS_LAYOUT_NONE && d->layout != layout)
        return vo_decline("it needs layout=%s", vo_layout_names[layout]);
    if (vo_max(d->h, d->w) > ROI_MAX_TABLE_SIZE)
        return vo_decline("it takes maps of up to %d pixels a side", ROI_MAX_TABLE_SIZE);
    if (d->pooled[0] * d->pooled[1] > ROI_MAX_TABLE_BINS)
        return vo_decline("it takes up to %d bins", ROI_MAX_TABLE_BINS);
    return VISOPS_OK;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_roi_align_separable_cuda,
    &vo_roi_align_pixels_cuda,
    &vo_roi_align_repacked_cuda,
    &vo_roi_align_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_roi_align_slabs),
    VO_CPU_VARIANT(vo_roi_align_slabs_f64),
    VO_CPU_VARIANT(vo_roi_align_pixels),
    VO_CPU_VARIANT(vo_roi_align_pixels_f64),
    VO_CPU_VARIANT(vo_roi_align_direct),
    VO_CPU_VARIANT(vo_roi_align_direct_f64),
    NULL,
};

const vo_operator vo_roi_align = {
    .name = "roi_align",
    .category = "pooling",
    .summary = "pools each box of a feature map into a grid of bilinear averages",
    .defaults = &(const visops_roi_align_desc)VISOPS_ROI_ALIGN_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_roi_align_desc, aligned),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT},
                 {"rois", .role = VISOPS_INPUT},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .default_order = vo_roi_default_order,
    .describe = vo_roi_describe,
    .classify = vo_roi_classify,
    .generate = vo_roi_align_generate,
    .reference = vo_roi_align_reference,
    .cost = vo_roi_align_cost,
};

#define LEVEL(i)                                                                                   \
    { "level" #i, .role = VISOPS_INPUT, .switched_by = "levels", .unused_up_to = (i) }

const vo_operator vo_roi_align_fpn = {
    .name = "roi_align_fpn",
    .category = "pooling",
    .summary = "pools each box from the level of a feature pyramid that suits its size",
    .defaults = &(const visops_roi_align_fpn_desc)VISOPS_ROI_ALIGN_FPN_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_roi_align_fpn_desc, level_sizes),
    .fields = pyramid_fields,
    .operands = {LEVEL(0),
                 LEVEL(1),
                 LEVEL(2),
                 LEVEL(3),
                 LEVEL(4),
                 LEVEL(5),
                 LEVEL(6),
                 LEVEL(7),
                 {"rois", .role = VISOPS_INPUT},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .default_order = vo_roi_default_order,
    .settle = settle_pyramid,
    .describe = describe_pyramid,
    .classify = vo_roi_classify,
    .generate = vo_fpn_generate,
    .reference = vo_fpn_reference,
    .cost = vo_fpn_cost,
};
