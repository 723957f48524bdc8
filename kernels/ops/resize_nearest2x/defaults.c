// Which variant of resize_nearest2x runs when nothing is tuned.
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

#include "core/dtype.h"

enum { SECTOR_BYTES = 32, LINE_BYTES = 64, WIDE_PIXEL_BYTES = 512 };

void vo_nearest_default_order(const vo_problem *problem, const vo_device *device,
                              const visops_preference *preference, vo_order *order) {
    (void)preference;
    const vo_desc *d = &problem->desc.common;
    const int64_t pixel_bytes = vo_nearest_shape(d).depth * vo_dtypes[d->dtype].size;
    if (device->identity.kind == VISOPS_DEVICE_CPU) {
        // `pixels` moves whole vectors, but a cache line that two pixels share is read first.
        if (pixel_bytes >= WIDE_PIXEL_BYTES || pixel_bytes % LINE_BYTES == 0)
            VO_PREFER(order, "pixels");
        return;
    }
    if (vo_is_pitched(problem))
        VO_PREFER(order, "slices");
    // `direct` reaches DRAM's rate only with 16-byte stores that fill whole sectors, but it starts
    // soonest.
    if (!vo_nearest_doubles_in_registers(d) && (d->align < 16 || pixel_bytes % SECTOR_BYTES) &&
        vo_nearest_output_bytes(problem) > 20 * VO_KIB * device->identity.units)
        VO_PREFER(order, "tiles");
}
