// Which variant of conv2d runs when nothing is tuned.
#include "kernels/ops/conv/conv.h"

void vo_conv2d_default_order(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_order *order) {
    (void)problem, (void)device, (void)preference, (void)order;
}
