// Which variant of NMS runs when nothing is tuned.
#include "kernels/ops/nms/nms.h"

// `ranked` compares every pair of scores, which beats a radix sort up to so many boxes.
enum { MOST_BOXES_TO_RANK = 40000 };

void vo_nms_default_order(const vo_problem *problem, const vo_device *device,
                          const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind != VISOPS_DEVICE_CPU &&
        nms_desc_of(problem)->boxes > MOST_BOXES_TO_RANK)
        VO_PREFER(order, "sorted");
}
