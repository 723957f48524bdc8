// Which variant of pool2d runs when nothing is tuned.
#include "kernels/ops/pool/pool.h"

enum { MOST_TAPS_OF_A_THREAD = 64 };

void vo_pool_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order) {
    (void)device, (void)preference;
    // `tiles` has wide loads in NCHW too, but leaves a whole window to one thread.
    const pool_shape shape = vo_pool_shape(&problem->desc);
    if (pool_taps(&shape) <= MOST_TAPS_OF_A_THREAD)
        VO_PREFER(order, "tiles");
}
