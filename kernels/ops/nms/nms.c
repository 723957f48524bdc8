#include "kernels/ops/nms/nms.h"

#define FIELD(member, kind) VO_FIELD(visops_nms_desc, member, kind)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {FIELD(boxes, VO_FIELD_INTEGER), .high = NMS_MAX_BOXES, .flags = VO_REQUIRED | VO_LIVE,
     .live_operand = NMS_BOXES, .help = "most boxes in a call"},
    {FIELD(iou, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO,
     .help = "a kept box suppresses those with a higher IoU; at most 1"},
    {FIELD(classes, VO_FIELD_FLAG),
     .help = "1 takes a class for each box, and suppresses within classes"},
    {FIELD(max_keep, VO_FIELD_INTEGER), .high = NMS_MAX_BOXES, .flags = VO_LIVE | VO_NO_STEPS,
     .live_operand = NMS_KEEP, .follows = "boxes", .help = "most boxes to keep in a call"},
    {FIELD(min_score, VO_FIELD_REAL), .help = "boxes with a lower score are dropped"},
    VO_PITCHED_FIELD(visops_nms_desc, "boxes, scores and classes as columns of wider arrays"),
    {0},
};

static visops_status settle(void *untyped) {
    const visops_nms_desc *desc = untyped;
    return desc->iou > 1 ? vo_invalid("iou=%g: must be from 0 to 1", desc->iou) : VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_nms_desc *d = untyped;
    tensors[NMS_BOXES] = visops_matrix(NULL, d->dtype, d->boxes, NMS_BOX_VALUES);
    tensors[NMS_SCORES] = visops_vector(NULL, d->dtype, d->boxes);
    tensors[NMS_CLASSES] = visops_vector(NULL, VISOPS_I32, d->classes ? d->boxes : 0);
    tensors[NMS_KEEP] = visops_vector(NULL, VISOPS_I32, d->max_keep);
    tensors[NMS_COUNT] = visops_vector(NULL, VISOPS_I32, 1);
}

static void classify(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_I32;
}

// Every element depends on all boxes.
static int64_t cohort(const void *desc, int operand, int64_t offset) {
    (void)desc, (void)operand, (void)offset;
    return 0;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_nms_ranked_cuda,
    &vo_nms_sorted_cuda,
#endif
    VO_CPU_VARIANT(vo_nms_greedy),
    NULL,
};

const vo_operator vo_nms = {
    .name = "nms",
    .category = "selection",
    .summary = "keeps the boxes that no kept box with a higher score overlaps too much",
    .defaults = &(const visops_nms_desc)VISOPS_NMS_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_nms_desc, pitched),
    .fields = fields,
    .operands = {{"boxes", .role = VISOPS_INPUT, .sizes = "boxes", .view = VO_ROWS,
                  .unaligned = true},
                 {"scores", .role = VISOPS_INPUT, .view = VO_ROWS, .other_dtypes = 1U << VISOPS_F32,
                  .unaligned = true},
                 {"classes", .role = VISOPS_INPUT, .view = VO_ROWS,
                  .other_dtypes = 1U << VISOPS_I64, .unaligned = true, .switched_by = "classes"},
                 {"keep", .role = VISOPS_OUTPUT, .sizes = "max_keep", .unaligned = true},
                 {"count", .role = VISOPS_OUTPUT, .unaligned = true}},
    .variants = variants,
    .default_order = vo_nms_default_order,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .generate = vo_nms_generate,
    .reference = vo_nms_reference,
    .cohort = cohort,
};
