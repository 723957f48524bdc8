#include "kernels/ops/resample/masks.h"
#include "kernels/ops/resample/shared.h"

typedef visops_mask_postprocess_desc logits_desc;

static const char *const format_names[] = {"u8", "bits"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(logits_desc, n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = RESAMPLE_INPUT,
     .help = "most masks in a call"},
    {RESAMPLE_SIDE(logits_desc, h), .flags = VO_REQUIRED, .help = "height of the logits"},
    {RESAMPLE_SIDE(logits_desc, w), .flags = VO_REQUIRED, .help = "width of the logits"},
    {RESAMPLE_SIDES(logits_desc, canvas, 0),
     .help = "size after a first resize, height first; 0x0 has none"},
    {RESAMPLE_SIDES(logits_desc, crop, 0), .follows = "canvas",
     .help = "the part of the canvas that is kept"},
    {RESAMPLE_SIDES(logits_desc, offset, 0), .flags = VO_NOT_IN_KEY,
     .help = "of the crop on the canvas, from the top and the left"},
    {RESAMPLE_SIDES(logits_desc, size, 1), .flags = VO_REQUIRED, .help = "of a mask"},
    {VO_FIELD(logits_desc, threshold, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "a mask holds the pixels with a higher logit"},
    {VO_FIELD(logits_desc, margin, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "from the threshold, for the two counts of stability"},
    {VO_FIELD(logits_desc, out, VO_FIELD_CHOICE), .names = format_names, .high = VISOPS_MASK_BITS,
     .help = "a byte or a bit for each pixel"},
    {0},
};

static visops_status settle(void *untyped) {
    const logits_desc *d = untyped;
    const int64_t *canvas = d->canvas, *crop = d->crop;
    if (!canvas[0] && !canvas[1] && (crop[0] || crop[1]))
        return vo_invalid("crop=" PAIR " needs a canvas", BOTH(crop));
    if (!canvas[0] != !canvas[1] || !crop[0] != !crop[1])
        return vo_invalid("%s has one side of 0", !canvas[0] != !canvas[1] ? "canvas" : "crop");
    if (crop[0] > canvas[0] || crop[1] > canvas[1])
        return vo_invalid("crop=" PAIR " reaches outside canvas=" PAIR, BOTH(crop), BOTH(canvas));
    if (!canvas[0] && (d->offset[0] || d->offset[1]))
        return vo_invalid("offset=" PAIR " needs a canvas", BOTH(d->offset));
    if (d->offset[0] + crop[0] > canvas[0] || d->offset[1] + crop[1] > canvas[1])
        return vo_invalid("crop=" PAIR " at offset=" PAIR " reaches outside canvas=" PAIR,
                          BOTH(crop), BOTH(d->offset), BOTH(canvas));
    if (d->reserved)
        return vo_invalid("reserved must be 0");
    if (d->size[0] * d->size[1] > INT32_MAX)
        return vo_invalid("size=" PAIR " has more pixels than the i32 of stats can count",
                          BOTH(d->size));
    if (!fits_f32(fabs(d->threshold) + d->margin))
        return vo_invalid("threshold=%g and margin=%g go beyond the range of f32", d->threshold,
                          d->margin);
    return VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const logits_desc *d = untyped;
    const int64_t row = mask_row_bytes(d);
    tensors[RESAMPLE_INPUT] = visops_dense(NULL, d->dtype, 3, (const int64_t[]){d->n, d->h, d->w});
    tensors[RESAMPLE_OUTPUT] =
        visops_dense(NULL, VISOPS_U8, 3, (const int64_t[]){d->n, d->size[0], row});
    tensors[MASK_STATS] = visops_matrix(NULL, VISOPS_I32, d->n, VISOPS_MASK_STATS);
}

static void classify(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_U8;
}

// On CUDA, the taps are tabulated only while they fit the budget.
static vo_headroom headroom(const vo_problem *largest, const vo_device *device) {
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return vo_resample_headroom(largest, device);
    const int64_t *size = ((const logits_desc *)&largest->desc)->size;
    return (vo_headroom){
        vo_min((size[0] + size[1]) * (int64_t)sizeof(mask_taps), vo_resample_budget(largest)), 0};
}

// A mask's statistics share its pixels.
static int64_t cohort(const void *desc, int operand, int64_t offset) {
    (void)desc;
    return operand == MASK_STATS ? offset / VISOPS_MASK_STATS : offset;
}

// Along each axis, four taps, each with a weight from two others; and the thresholds' own.
double vo_logit_error_bound(void) {
    return 32 * VO_ROUNDING;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_postprocess_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_postprocess_strips),
    NULL,
};

const vo_operator vo_mask_postprocess = {
    .name = "mask_postprocess",
    .category = "conversion",
    .summary = "resizes logits to masks, with their areas, counts of stability and boxes",
    .defaults = &(const logits_desc)VISOPS_MASK_POSTPROCESS_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(logits_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n h w", .folds = true},
                 {"masks", .role = VISOPS_OUTPUT, .folds = true},
                 {"stats", .role = VISOPS_OUTPUT, .folds = true, .unaligned = true}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .headroom = headroom,
    .reference = vo_postprocess_reference,
    .cohort = cohort,
};
