// Which variant of arg_reduce runs when nothing is tuned.
#include "kernels/ops/arg_reduce/arg_reduce.h"

#include "core/dtype.h"

static void order_rows_on_cuda(const visops_arg_reduce_desc *d, int64_t units, vo_order *order) {
    // `rows` gives a row one block at most, so few long rows leave multiprocessors idle.
    const int64_t row_bytes = d->reduced * vo_dtypes[d->dtype].size;
    if (row_bytes <= 24 * VO_KIB || d->outer >= 2 * units)
        VO_PREFER(order, "rows");
    // A cluster saves the launch that merges partials, but gives a row at most 8 blocks.
    if (row_bytes <= 256 * VO_KIB || d->outer >= 8)
        VO_PREFER(order, "cluster");
    VO_PREFER(order, "parts");
}

static void order_columns_on_cuda(const visops_arg_reduce_desc *d, const vo_device *device,
                                  vo_order *order) {
    // `columns` can give a long column several threads, and has fewer loads where rows are aligned.
    const int64_t row_bytes = d->inner * vo_dtypes[d->dtype].size;
    const bool is_aligned = d->align >= 16 && row_bytes % 16 == 0;
    const bool is_long = d->reduced > ARG_DEEPEST_BATCH &&
                         d->outer * d->inner / device->identity.units / 8 < d->reduced;
    if (is_long || (is_aligned && d->outer * d->reduced * row_bytes > vo_last_level_cache(device)))
        VO_PREFER(order, "columns");
    VO_PREFER(order, "elements");
}

void vo_arg_reduce_default_order(const vo_problem *problem, const vo_device *device,
                                 const visops_preference *preference, vo_order *order) {
    (void)preference;
    const visops_arg_reduce_desc *d = arg_desc_of(problem);
    if (device->identity.kind != VISOPS_DEVICE_CPU && d->inner == 1)
        order_rows_on_cuda(d, device->identity.units, order);
    else if (device->identity.kind != VISOPS_DEVICE_CPU)
        order_columns_on_cuda(d, device, order);
    else if (d->reduced < 32) // reducing across a vector's lanes would take longer than the row
        VO_PREFER(order, "short_rows");
}
