// Which variant of attention runs when nothing is tuned.
#include "kernels/ops/attention/shared.h"

void vo_attention_default_order(const vo_problem *problem, const vo_device *device,
                                const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return;
    const attention_shape s = vo_attention_shape(problem);
    const int64_t stretches = vo_max(s.segments, 1);
    const int64_t queries = attention_most_queries(&s) / stretches,
                  keys = attention_most_keys(&s) / stretches;
    if (keys <= 32 && queries > 64 && !s.is_windowed)
        VO_PREFER(order, "stream");
    // wgmma pads a head to 64 columns and its queries to 64, and the persistent kernel its keys to
    // 128. But four of its warpgroups take 64 keys at a time, which wins over several waves.
    const bool fills_four_groups =
        s.width <= 64 && queries > 192 &&
        (double)s.batch * (double)s.heads > 2 * (double)device->identity.units;
    const bool is_short =
        keys <= 64 || s.is_windowed || (!s.segments && keys > 128 && !fills_four_groups);
    if (s.width > 32 && queries > 32 && is_short)
        VO_PREFER(order, "windows");
    if (s.width <= 32 || queries <= 64 || keys <= 64)
        VO_PREFER(order, "mma");
}
