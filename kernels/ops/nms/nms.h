// What NMS's reference and variants share.
#pragma once

#include "kernels/operator.h"
#include "visops/nms.h"

enum { NMS_BOXES, NMS_SCORES, NMS_CLASSES, NMS_KEEP, NMS_COUNT };
enum { NMS_BOX_VALUES = 4, NMS_MAX_BOXES = 1 << 24 };

VO_BEGIN_C
extern const vo_operator vo_nms;

VO_DECLARE_CPU_VARIANT(vo_nms_greedy);
extern const vo_variant vo_nms_ranked_cuda, vo_nms_sorted_cuda;

void vo_nms_default_order(const vo_problem *problem, const vo_device *device,
                          const visops_preference *preference, vo_order *order);

void vo_nms_reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count);
void vo_nms_generate(const void *desc, visops_tensor *tensors, vo_random *random);
VO_END_C

static inline const visops_nms_desc *nms_desc_of(const vo_problem *problem) {
    return (const visops_nms_desc *)&problem->desc;
}
