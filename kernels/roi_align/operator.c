#include "kernels/roi_align/roi_align.h"

#include "core/dtype.h"

#define FIELD(member, kind) VO_FIELD(visops_roi_align_desc, member, kind)
#define EXTENT(member, least, most) FIELD(member, VO_FIELD_INTEGER), .low = (least), .high = (most)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES | 1U << VISOPS_F64),
    {FIELD(layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES, .help = "memory order of the input"},
    {FIELD(out_layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES, .follows = "layout",
     .help = "memory order of the output"},
    {EXTENT(n, 0, 1 << 30), .flags = VO_REQUIRED | VO_LIVE, .live_operand = ROI_INPUT,
     .help = "most images in a call"},
    {EXTENT(c, 0, 1 << 30), .flags = VO_REQUIRED, .help = "channels"},
    {EXTENT(h, 1, 1 << 30), .flags = VO_REQUIRED, .help = "height of the map"},
    {EXTENT(w, 1, 1 << 30), .flags = VO_REQUIRED, .help = "width of the map"},
    {EXTENT(rois, 0, 1 << 30), .flags = VO_REQUIRED | VO_LIVE, .live_operand = ROI_BOXES,
     .help = "most boxes in a call"},
    {FIELD(pooled, VO_FIELD_EXTENTS), .low = 1, .high = 1 << 24, .help = "bins, height first"},
    {FIELD(scale, VO_FIELD_POSITIVE), .help = "from box coordinates to the map's"},
    {EXTENT(sampling, 0, 1 << 16),
     .help = "samples along each axis of a bin; 0 is the bin's size rounded up"},
    {FIELD(aligned, VO_FIELD_FLAG), .help = "1 moves boxes by half a pixel"},
    {0},
};

static visops_dtype box_dtype(const visops_roi_align_desc *desc) {
    return desc->dtype == VISOPS_F64 ? VISOPS_F64 : VISOPS_F32;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_roi_align_desc *d = untyped;
    tensors[ROI_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[ROI_BOXES] = visops_matrix(NULL, box_dtype(d), d->rois, ROI_BOX_VALUES);
    tensors[ROI_OUTPUT] =
        visops_image(NULL, d->dtype, d->out_layout, d->rois, d->c, d->pooled[0], d->pooled[1]);
}

static void classify(const void *untyped, visops_sku *sku) {
    const visops_roi_align_desc *desc = untyped;
    sku->auxiliary_dtype = box_dtype(desc);
    sku->layout = desc->layout;
}

roi_shape vo_roi_shape(const visops_roi_align_desc *d) {
    const int64_t pixels = d->h * d->w, bins = d->pooled[0] * d->pooled[1];
    return (roi_shape){
        .n = (int32_t)d->n,
        .c = (int32_t)d->c,
        .h = (int32_t)d->h,
        .w = (int32_t)d->w,
        .rois = (int32_t)d->rois,
        .bins_y = (int32_t)d->pooled[0],
        .bins_x = (int32_t)d->pooled[1],
        .sampling = d->sampling,
        .aligned = d->aligned,
        .output_in_vectors = d->align >= 16 && d->c * vo_dtypes[d->dtype].size % 16 == 0,
        .scale = d->scale,
        .input_channel = d->layout == VISOPS_NCHW ? pixels : 1,
        .input_pixel = d->layout == VISOPS_NCHW ? 1 : d->c,
        .input_image = d->c * pixels,
        .output_channel = d->out_layout == VISOPS_NCHW ? bins : 1,
        .output_bin = d->out_layout == VISOPS_NCHW ? 1 : d->c,
        .output_box = d->c * bins,
    };
}

// One rounding for each tap of a bin, one for each sample merged into a tap, and a few to make the
// weight. Adaptive samples are over half a pixel apart, so few of them meet at a pixel.
static int64_t roundings_along(int64_t size, int64_t sampling) {
    return (sampling ? vo_min(2 * sampling, size) + sampling : size + 6) + 5;
}

double vo_roi_error_bound(const visops_roi_align_desc *d) {
    const double sums =
        (double)(roundings_along(d->h, d->sampling) + roundings_along(d->w, d->sampling)) *
        vo_dtypes[box_dtype(d)].roundoff;
    return sums + (1 + sums) * vo_dtypes[d->dtype].roundoff;
}

int64_t vo_roi_workspace_budget(const visops_roi_align_desc *d) {
    return d->n * d->c * d->h * d->w * vo_dtypes[d->dtype].size + 32 * VO_MIB - VO_BUFFER_ALIGNMENT;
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
    &vo_roi_align_transposed_cuda,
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
    .describe = describe,
    .classify = classify,
    .generate = vo_roi_align_generate,
    .reference = vo_roi_align_reference,
    .cost = vo_roi_align_cost,
};
