#include "kernels/ops/roi_align/roi_align.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FPN_FIELD(member, kind) VO_FIELD(visops_roi_align_fpn_desc, member, kind)

static_assert(offsetof(visops_roi_align_fpn_desc, aligned) ==
                  offsetof(visops_roi_align_desc, aligned),
              "ROI_FIELDS describes both");

static const vo_field fields[] = {
    ROI_FIELDS(ROI_INPUT, FPN_BOXES),
    {FPN_FIELD(levels, VO_FIELD_INTEGER), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .low = 1,
     .high = VISOPS_MAX_LEVELS, .help = "maps; h, w and scale are the first one's"},
    {FPN_FIELD(level_sizes, VO_FIELD_SIZES), .low = 1, .high = 1 << 30,
     .help = "of the later maps, or of all; auto halves each, rounding up"},
    {FPN_FIELD(canonical_level, VO_FIELD_INTEGER), .flags = VO_NOT_A_SIZE, .low = -64, .high = 64,
     .help = "log2 of the stride for a box of canonical_size"},
    {FPN_FIELD(canonical_size, VO_FIELD_POSITIVE),
     .help = "side of a square box, in box coordinates"},
    ROI_PITCHED_FIELD(visops_roi_align_fpn_desc),
    {0},
};

// Settled sizes leave out the finest level's.
visops_roi_align_desc vo_fpn_level_desc(const visops_roi_align_fpn_desc *pyramid, int level) {
    visops_roi_align_desc desc = {.pitched = pyramid->pitched};
    memcpy(&desc, pyramid, VO_SIZE_THROUGH(visops_roi_align_desc, aligned));
    const bool is_listed = level && pyramid->level_sizes[0][0];
    desc.h = is_listed ? pyramid->level_sizes[level - 1][0] : vo_ceil_div(desc.h, 1 << level);
    desc.w = is_listed ? pyramid->level_sizes[level - 1][1] : vo_ceil_div(desc.w, 1 << level);
    desc.scale = ldexp(desc.scale, -level);
    return desc;
}

static visops_status settle(void *untyped) {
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

static void describe(const void *untyped, visops_tensor *tensors) {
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

#define LEVEL(i)                                                                                   \
    {                                                                                              \
        "level" #i, .role = VISOPS_INPUT,                                                          \
                    .sizes = (i) ? "- - level_sizes level_sizes" : "n c h w",                      \
                    .switched_by = "levels", .unused_up_to = (i)                                   \
    }

const vo_operator vo_roi_align_fpn = {
    .name = "roi_align_fpn",
    .category = "pooling",
    .summary = "pools each box from the level of a feature pyramid that suits its size",
    .defaults = &(const visops_roi_align_fpn_desc)VISOPS_ROI_ALIGN_FPN_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_roi_align_fpn_desc, level_sizes),
    .fields = fields,
    .operands = {LEVEL(0),
                 LEVEL(1),
                 LEVEL(2),
                 LEVEL(3),
                 LEVEL(4),
                 LEVEL(5),
                 LEVEL(6),
                 LEVEL(7),
                 ROI_BOXES_OPERAND,
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- - pooled pooled"}},
    .variants = vo_roi_variants,
    .default_order = vo_roi_default_order,
    .headroom = vo_roi_headroom,
    .settle = settle,
    .describe = describe,
    .classify = vo_roi_classify,
    .generate = vo_fpn_generate,
    .reference = vo_fpn_reference,
    .cost = vo_fpn_cost,
};
