// The order of boxes and the test of a pair, for the kernels of both backends. The test takes the
// very steps that torchvision does, so these files are compiled without contraction to FMA.
#pragma once

#include "kernels/ops/nms/nms.h"

#include <string.h>

typedef struct nms_box {
    float x1, y1, x2, y2;
} nms_box;

// An input, with a row for each box.
typedef struct nms_input {
    const void *data;
    int32_t pitch;
    visops_dtype dtype;
} nms_input;

// A call.
typedef struct nms_job {
    nms_input boxes, scores, classes; // the last may have no data
    int32_t *keep, *count;
    int32_t box_count, max_keep;
    float iou, min_score;
    float inset; // see nms_core
} nms_job;

static inline nms_input nms_input_of(const vo_call *call, int operand) {
    const nms_input input = {call->data[operand], (int32_t)vo_pitch(call, operand),
                             call->tensors[operand].dtype};
    return input;
}

static inline nms_job nms_job_of(const vo_call *call) {
    const visops_nms_desc *d = (const visops_nms_desc *)call->desc;
    // The margin is for the roundings in an IoU, and one near 0 may come from subnormal numbers.
    const double inset = d->iou < 0.01 ? 0 : 0.99 * d->iou / (1 + d->iou);
    const nms_job job = {nms_input_of(call, NMS_BOXES),
                         nms_input_of(call, NMS_SCORES),
                         nms_input_of(call, NMS_CLASSES),
                         (int32_t *)call->data[NMS_KEEP],
                         (int32_t *)call->data[NMS_COUNT],
                         (int32_t)d->boxes,
                         (int32_t)d->max_keep,
                         (float)d->iou,
                         (float)d->min_score,
                         (float)inset};
    return job;
}

// Classes are only ever equal or not, so they need no sign.
VO_INLINE uint64_t nms_class(const nms_job *job, int32_t index) {
    const nms_input *classes = &job->classes;
    const int64_t at = (int64_t)index * classes->pitch;
    if (!classes->data)
        return 0;
    return classes->dtype == VISOPS_I64 ? ((const uint64_t *)classes->data)[at]
                                        : ((const uint32_t *)classes->data)[at];
}

// Above every other key, and with room for 1 more.
#define NMS_DROPPED 0xfffffffeU

// Rises as the score falls. Both zeros have the same.
VO_INLINE uint32_t nms_key(const nms_job *job, float score) {
    if (!(score >= job->min_score))
        return NMS_DROPPED;
    const float number = score + 0.0F;
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits >> 31 ? bits : bits ^ 0x7fffffff;
}

VO_INLINE float nms_area(nms_box box) {
    return (box.x2 - box.x1) * (box.y2 - box.y1);
}

VO_INLINE float nms_shared_length(float low, float high, float other_low, float other_high) {
    const float length =
        (high < other_high ? high : other_high) - (low > other_low ? low : other_low);
    return length > 0 ? length : 0;
}

// False for a box that is empty, inverted or not finite.
VO_INLINE bool nms_overlaps(const nms_job *job, nms_box a, nms_box b) {
    const float shared =
        nms_shared_length(a.x1, a.x2, b.x1, b.x2) * nms_shared_length(a.y1, a.y2, b.y1, b.y2);
    return shared / (nms_area(a) + nms_area(b) - shared) > job->iou;
}

// Boxes with an IoU above t share, along each axis, over t / (1 + t) of the sum of their lengths.
// So their cores touch: the boxes less that fraction of each length at both ends. Few pairs pass
// that test, it takes four comparisons, and rounding the cores cannot make a pair fail it.
VO_INLINE nms_box nms_core(const nms_job *job, nms_box box) {
    const float inset = nms_area(box) > 1e-30F ? job->inset : 0;
    const float x = inset * (box.x2 - box.x1), y = inset * (box.y2 - box.y1);
    const nms_box core = {box.x1 + x, box.y1 + y, box.x2 - x, box.y2 - y};
    return core;
}
