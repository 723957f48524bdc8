// The slice writer's epilogue: one loop for each dtype.
#include "kernels/cpu/slices.h"

_Static_assert(VO_STAGE_BLOCK >= 2 * VO_CACHE_LINE, "the stage has room for a line's rubbish");

VO_INLINE void drain(visops_dtype dtype, bool streams, vo_slice_writer *slices) {
    vo_writer *writer = &slices->writer;
    char *const output = writer->outlet.output;
    const int64_t size = vo_element_bytes(dtype), length = slices->length, gap = slices->gap,
                  ahead = slices->ahead;
    int64_t staged = writer->fill / (int64_t)sizeof(float), at = writer->origin,
            left = slices->left;
    const float *from = (const float *)writer->stage;
    while (staged) {
        // An unfinished slice stops where a line does.
        const int64_t rest =
            left <= staged
                ? 0
                : (int64_t)((uintptr_t)(output + (at + staged) * size) % VO_CACHE_LINE) / size;
        const int64_t count = vo_min(left, staged - rest);
        if (count <= 0)
            break;
        vo_put_slice(dtype, output + at * size, (const char *)from, count * size, ahead, streams);
        from += count, staged -= count, at += count;
        if (!(left -= count))
            at += gap, left = length;
    }
    if (staged)
        memmove(writer->stage, from, 2 * VO_CACHE_LINE);
    writer->fill = staged * (int64_t)sizeof(float);
    writer->origin = at;
    slices->left = left;
}

void vo_slices_drain(vo_slice_writer *slices) {
    const vo_outlet *outlet = &slices->writer.outlet;
    VO_WITH_CONSTANT_DTYPE(outlet->dtype, drain(DTYPE, outlet->streams, slices));
}
