// The norms' way to the output. Where whole pixels leave in order and have gaps between them, it is
// a slice writer with an activation, as a seek for each narrow pixel would cost more than the
// pixel. Otherwise it is a plain writer.
#pragma once

#include "kernels/cpu/slices.h"

#define vo_norm_drain_pixels VO_ISA_NAME(vo_norm_drain_pixels)

typedef struct norm_outlet {
    vo_outlet plain;
    int64_t channels, gap; // with a gap of 0, the kernel seeks past any that there are
} norm_outlet;

typedef struct norm_writer {
    vo_slice_writer slices;
    int64_t activated; // staged bytes that an earlier drain has left
} norm_writer;

void vo_norm_drain_pixels(norm_writer *writer);

VO_INLINE bool skips_gaps(const norm_writer *writer) {
    return writer->slices.gap;
}

// The first seek says where it starts.
VO_INLINE void norm_open(norm_writer *writer, const norm_outlet *outlet) {
    vo_slices_open(&writer->slices, &outlet->plain, outlet->channels,
                   outlet->channels + outlet->gap);
    writer->activated = 0;
}

// One that skips gaps must be between two pixels.
VO_INLINE void norm_seek(norm_writer *writer, int64_t index) {
    if (skips_gaps(writer))
        vo_norm_drain_pixels(writer);
    vo_slices_seek(&writer->slices, index);
}

// Before a run of `count` elements, of which the next lies `stride` further on. A writer that skips
// gaps is there already.
VO_INLINE void norm_start_run(norm_writer *writer, int64_t index, int64_t count, int64_t stride) {
    if (skips_gaps(writer))
        return;
    vo_writer_seek(&writer->slices.writer, index);
    if (count < stride)
        vo_writer_expect(&writer->slices.writer, index + stride, count);
}

VO_INLINE float *norm_cursor(norm_writer *writer) {
    return vo_slices_cursor(&writer->slices);
}

VO_INLINE void norm_advance(norm_writer *writer, int64_t count) {
    vo_writer *plain = &writer->slices.writer;
    if ((plain->fill += count * (int64_t)sizeof(float)) < VO_PIECE_BYTES)
        return;
    if (skips_gaps(writer))
        vo_norm_drain_pixels(writer);
    else
        vo_writer_drain(plain);
}

VO_INLINE void norm_close(norm_writer *writer) {
    if (skips_gaps(writer))
        vo_norm_drain_pixels(writer);
    vo_slices_close(&writer->slices);
}
