#include "tuner/probe.h"

enum { PARTS = 64, LEAST_PART = 1 << 16 };

typedef struct census_job {
    vo_elements elements;
    int poison;
    uint64_t exponent_bits;
    int64_t part_size;
    vo_census *parts;
} census_job;

static void count_part(const void *argument, int64_t part, int worker) {
    (void)worker;
    const census_job job = *(const census_job *)argument;
    const int64_t end = vo_min((part + 1) * job.part_size, job.elements.count);
    vo_census census = {0, 0, 0};
    for (int64_t i = part * job.part_size; i < end; i++)
        vo_census_count(&census, job.elements, i, job.poison, job.exponent_bits);
    job.parts[part] = census;
}

visops_status vo_take_census(const vo_device *device, vo_elements elements, int poison,
                             uint64_t exponent_bits, vo_census *census) {
#ifdef VO_WITH_CUDA
    if (device->identity.kind == VISOPS_DEVICE_CUDA)
        return vo_take_census_cuda(elements, poison, exponent_bits, census);
#endif
    vo_census parts[PARTS] = {{0, 0, 0}};
    const census_job job = {elements, poison, exponent_bits,
                            vo_max(vo_ceil_div(elements.count, PARTS), LEAST_PART), parts};
    vo_parallel(device, device->threads, vo_ceil_div(elements.count, job.part_size), count_part,
                &job);
    *census = (vo_census){0, 0, 0};
    for (int i = 0; i < PARTS; i++) {
        census->hash += parts[i].hash;
        census->poisoned += parts[i].poisoned;
        census->not_finite += parts[i].not_finite;
    }
    return VISOPS_OK;
}

visops_status vo_pick(const vo_device *device, vo_elements elements, uint64_t *picks,
                      int64_t count) {
#ifdef VO_WITH_CUDA
    if (device->identity.kind == VISOPS_DEVICE_CUDA)
        return vo_pick_cuda(elements, picks, count);
#endif
    (void)device;
    for (int64_t i = 0; i < count; i++)
        picks[i] = vo_element_bits(elements, (int64_t)picks[i]);
    return VISOPS_OK;
}
