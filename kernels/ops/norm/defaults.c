// Which variant of a norm runs when nothing is tuned.
#include "kernels/ops/norm/norm.h"

#include "core/dtype.h"

// Wide bands use DRAM better, as long as there are regions for all multiprocessors.
static int choose_band(const vo_problem *problem, int64_t units) {
    const norm_regions whole = vo_norm_regions(problem, 0);
    if (!whole.interleaved || (whole.bytes <= 48 * VO_KIB && whole.count >= units))
        return 0;
    const norm_regions wide = vo_norm_regions(problem, 128);
    if (wide.count >= units && wide.in_image > 1)
        return 128;
    return vo_norm_regions(problem, 64).in_image > 1 ? 64 : 0;
}

static int largest_cluster(const vo_device *device) {
    const int generation = device->compute_capability / 10;
    return generation < 9 ? 1 : generation <= 10 ? 16 : 8;
}

norm_clusters vo_norm_default_clusters(const vo_problem *problem, const vo_device *device) {
    const int64_t units = device->identity.units;
    const int band = choose_band(problem, units);
    const norm_regions regions = vo_norm_regions(problem, band);
    const int ample_kib = regions.interleaved && regions.count >= units ? 32 : 16;
    int blocks = 1;
    for (; blocks < largest_cluster(device); blocks *= 2) {
        const int64_t slice = regions.bytes / blocks;
        // Each block gets all blocks' moments of every set, and each costs like 128 bytes of input.
        const bool exchange_dominates = 2 * regions.sets * blocks * 128 > slice / 2;
        if (slice <= (2 * regions.count * blocks <= units ? 8 : ample_kib) * VO_KIB ||
            (slice <= 64 * VO_KIB && exchange_dominates))
            break;
    }
    return (norm_clusters){regions, band, blocks};
}

// `rows`, `cluster` and `grid` read the input once, and hold a set in a block, a cluster or the
// whole GPU meanwhile. `passes` reads it twice.
static void order_groups_on_cuda(const vo_problem *problem, const vo_device *device,
                                 vo_order *order) {
    const norm_shape s = vo_norm_shape(problem, NULL);
    const norm_clusters clusters = vo_norm_default_clusters(problem, device);
    const int64_t units = device->identity.units, sets = s.images * s.groups;
    const int64_t set_bytes = s.width * s.pixels * vo_dtypes[problem->desc.common.dtype].size;

    // With a block for each, few large sets would leave multiprocessors idle, as would a short
    // second wave.
    if (set_bytes <= 16 * VO_KIB || 2 * sets >= 3 * units)
        VO_PREFER(order, "rows");
    // Small slices let several blocks share a multiprocessor, so that loads overlap stores.
    if (clusters.regions.bytes <= 48 * VO_KIB * largest_cluster(device))
        VO_PREFER(order, "cluster");
    // Only a large input repays an exchange across the grid.
    if (sets * set_bytes > 8 * VO_MIB)
        VO_PREFER(order, "grid");
    // Large slices still beat a second reading, if they occupy half of the multiprocessors.
    if (2 * clusters.regions.count * clusters.blocks >= units)
        VO_PREFER(order, "cluster");
    VO_PREFER(order, "passes", "grid", "cluster");
}

static void order_on_cpu(const vo_problem *problem, vo_order *order) {
    const norm_shape s = vo_norm_shape(problem, NULL);
    // `short_rows` takes a set for each lane at once, and they must all stay in the cache.
    if (s.form == NORM_ROWS && s.pixels != 1 && s.width * s.pixels > 2048)
        VO_PREFER(order, "long_rows");
    // `columns` gives its tasks pixels, so it has too few where the channels are the long axis.
    if (s.form == NORM_COLUMNS && s.width > 4096 && s.width > s.pixels)
        VO_PREFER(order, "long_columns");
}

// On CUDA, the form of a layer_norm2d leaves one fast variant.
void vo_norm_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        order_on_cpu(problem, order);
    else if (problem->op == &vo_group_norm)
        order_groups_on_cuda(problem, device, order);
}
