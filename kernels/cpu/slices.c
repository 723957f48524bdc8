// The slice writer's epilogue: one loop for each dtype.
#include "kernels/cpu/slices.h"

_Static_assert(VO_STAGE_BLOCK >= 2 * VO_CACHE_LINE, "the stage has room for a line's rubbish");

VO_INLINE void drain(visops_dtype dtype, bool streams, vo_slice_writer *slices) {
    vo_writer *writer = &slices->writer;
    const int64_t size = vo_element_bytes(dtype), widening = (int64_t)sizeof(float) / size;
    const int64_t length = slices->length, gap = slices->gap, ahead = slices->ahead;
    const char *from = writer->stage, *end = from + writer->fill;
    int64_t at = slices->at, left = slices->left;
    char *const output = writer->outlet.output;
    for (; left * widening <= end - from; left = length) {
        vo_put_slice(dtype, output + at, from, left, ahead, streams);
        from += left * widening, at += left + gap;
    }
    // An unfinished slice stops where a line does.
    int64_t bytes = (end - from) / widening;
    bytes -= (int64_t)(((uintptr_t)output + (uintptr_t)(at + bytes)) % VO_CACHE_LINE);
    if (bytes > 0) {
        vo_put_slice(dtype, output + at, from, bytes, ahead, streams);
        from += bytes * widening, at += bytes, left -= bytes;
    }
    if (from < end) {
        char rest[2 * VO_CACHE_LINE];
        memcpy(writer->stage, memcpy(rest, from, sizeof rest), sizeof rest);
    }
    writer->fill = end - from;
    slices->at = at;
    slices->left = left;
}

void vo_slices_drain(vo_slice_writer *slices) {
    const vo_outlet *outlet = &slices->writer.outlet;
    if (VO_CAN_STREAM && outlet->streams)
        VO_WITH_CONSTANT_DTYPE(outlet->dtype, drain(DTYPE, true, slices));
    else
        VO_WITH_CONSTANT_DTYPE(outlet->dtype, drain(DTYPE, false, slices));
}
