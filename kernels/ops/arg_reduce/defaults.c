// Which variant of arg_reduce runs when nothing is tuned. Only `columns` takes inner > 1.
#include "kernels/ops/arg_reduce/arg_reduce.h"

#include "core/dtype.h"

static void order_on_cuda(const visops_arg_reduce_desc *d, int64_t units, vo_order *order) {
    // `rows` gives a row one block at most, so few long rows leave multiprocessors idle.
    const bool is_long = d->reduced * vo_dtypes[d->dtype].size > 32 * VO_KIB;
    if (!is_long || d->outer >= 2 * units)
        VO_PREFER(order, "rows");
    // A cluster saves the launch that merges partials, but wins only if pairs of blocks fill the
    // GPU.
    const int64_t blocks = 2 * d->outer;
    if (blocks <= units && 4 * blocks > 3 * units)
        VO_PREFER(order, "cluster");
    VO_PREFER(order, "parts");
}

void vo_arg_reduce_default_order(const vo_problem *problem, const vo_device *device,
                                 const visops_preference *preference, vo_order *order) {
    (void)preference;
    const visops_arg_reduce_desc *d = arg_desc_of(problem);
    if (device->identity.kind != VISOPS_DEVICE_CPU)
        order_on_cuda(d, device->identity.units, order);
    else if (d->reduced < 32) // reducing across a vector's lanes would take longer than the row
        VO_PREFER(order, "short_rows");
}
