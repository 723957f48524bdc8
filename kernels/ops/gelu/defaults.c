// Which variant of GELU runs when nothing is tuned.
#include "kernels/ops/gelu/gelu.h"

void vo_gelu_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order) {
    (void)preference;
    // With the 16 lanes of AVX-512, the polynomials keep up with a table.
    if (device->identity.kind != VISOPS_DEVICE_CPU || device->isa == VO_ISA_AVX512)
        return;
    // Every thread has to fetch the table, so it must use it more than once.
    if (gelu_desc_of(problem)->count >= 2 * (int64_t)GELU_TABLE_ENTRIES * device->threads)
        VO_PREFER(order, "table");
}
