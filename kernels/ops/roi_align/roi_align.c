#include "kernels/ops/roi_align/roi_align.h"

static const vo_field fields[] = {
    ROI_FIELDS(ROI_INPUT, ROI_BOXES),
    ROI_PITCHED_FIELD(visops_roi_align_desc),
    {0},
};

const vo_operator vo_roi_align = {
    .name = "roi_align",
    .category = "pooling",
    .summary = "pools each box of a feature map into a grid of bilinear averages",
    .defaults = &(const visops_roi_align_desc)VISOPS_ROI_ALIGN_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_roi_align_desc, aligned),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "n c h w"},
                 ROI_BOXES_OPERAND,
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- - pooled pooled"}},
    .variants = vo_roi_variants,
    .default_order = vo_roi_default_order,
    .headroom = vo_roi_headroom,
    .describe = vo_roi_describe,
    .classify = vo_roi_classify,
    .generate = vo_roi_align_generate,
    .reference = vo_roi_align_reference,
    .cost = vo_roi_align_cost,
};
