// Which variant of resize_nearest2x runs when nothing is tuned.
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

#include "core/dtype.h"

enum { SECTOR_BYTES = 32 };

void vo_nearest_default_order(const vo_problem *problem, const vo_device *device,
                              const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return;
    // `direct` reaches DRAM's rate only with 16-byte stores that fill whole sectors. With
    // pitches, which `tiles` declines, no kernel could fill them.
    const vo_desc *d = &problem->desc.common;
    const int64_t pixel_bytes = vo_nearest_shape(d).depth * vo_dtypes[d->dtype].size;
    if (!vo_nearest_doubles_in_registers(d) && (d->align < 16 || pixel_bytes % SECTOR_BYTES))
        VO_PREFER(order, "tiles");
}
