// Writes slices: runs of elements with gaps between them, which no store may touch. A slice's whole
// cache lines go as vectors, and its ends as a few narrower stores.
#pragma once

#include "kernels/cpu/stream.h"

#define vo_slices_drain VO_ISA_NAME(vo_slices_drain)

// From `move` to twice as many bytes, as two moves that may overlap.
VO_INLINE void vo_copy_both_ends(char *restrict to, const char *restrict from, int64_t bytes,
                                 size_t move) {
    memcpy(to, from, move);
    memcpy(to + bytes - move, from + bytes - move, move);
}

// From 2 bytes to a cache line.
VO_INLINE void vo_copy_short(char *restrict to, const char *restrict from, int64_t bytes) {
    if (bytes >= 32)
        vo_copy_both_ends(to, from, bytes, 32);
    else if (bytes >= 16)
        vo_copy_both_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        vo_copy_both_ends(to, from, bytes, 8);
    else if (bytes >= 4)
        vo_copy_both_ends(to, from, bytes, 4);
    else
        memcpy(to, from, 2);
}

// These two fill the slice's bytes from `at` on. A 16-bit dtype is rounded from floats, which a
// cache line's worth of rubbish must follow. With f32, any bytes go as they are.
VO_INLINE void vo_put_line(visops_dtype dtype, char *line, const char *from, int64_t at,
                           bool streams) {
    const int64_t sources = dtype == VISOPS_F32 ? 1 : 2;
    VO_UNROLL for (int64_t i = 0; i < VO_CACHE_LINE; i += VO_VECTOR_BYTES) {
        vo_vec x[2];
        VO_UNROLL for (int64_t k = 0; k < sources; k++) {
            x[k] = vo_vec_load(VISOPS_F32, from + (at + i) * sources, k * VO_LANES);
        }
        vo_put(line + i, vo_pack(dtype, x), streams);
    }
}

VO_INLINE void vo_put_end(visops_dtype dtype, char *end, const char *from, int64_t at,
                          int64_t bytes) {
    _Alignas(VO_CACHE_LINE) char rounded[VO_CACHE_LINE];
    if (dtype != VISOPS_F32)
        vo_put_line(dtype, rounded, from, at, false);
    vo_copy_short(end, dtype == VISOPS_F32 ? from + at : rounded, bytes);
}

// It prefetches the lines `ahead` bytes further on, wherever a store would have to wait for one.
VO_INLINE void vo_put_slice(visops_dtype dtype, char *to, const char *from, int64_t bytes,
                            int64_t ahead, bool streams) {
    const int64_t head = bytes < VO_CACHE_LINE ? bytes : (int64_t)(-(uintptr_t)to % VO_CACHE_LINE);
    const int64_t tail = (bytes - head) & (VO_CACHE_LINE - 1);
    if (head) {
        vo_prefetch(to, ahead);
        vo_put_end(dtype, to, from, 0, head);
    }
    for (int64_t at = head; at < bytes - tail; at += VO_CACHE_LINE) {
        if (!streams)
            vo_prefetch(to, at + ahead);
        vo_put_line(dtype, to + at, from, at, streams);
    }
    if (tail) {
        vo_prefetch(to, bytes - tail + ahead);
        vo_put_end(dtype, to + bytes - tail, from, bytes - tail, tail);
    }
}

// The bytes from a slice to one that is needed soon.
static inline int64_t vo_slice_lookahead(int64_t bytes, int64_t pitch_bytes) {
    return vo_ceil_div(VO_LOOKAHEAD, vo_max(bytes, VO_CACHE_LINE)) * pitch_bytes;
}

// A writer of floats, without an activation, that skips the gaps. Without any it is a plain one.
typedef struct vo_slice_writer {
    vo_writer writer;
    int64_t length, gap, ahead; // in bytes of the output
    int64_t at, left; // likewise: where the stage's start goes, and the rest of that slice
} vo_slice_writer;

// Writes what is staged, but for the last part of a line where a slice goes on.
void vo_slices_drain(vo_slice_writer *slices);

// The first seek says where it starts. A lone slice may have any pitch.
VO_INLINE void vo_slices_open(vo_slice_writer *slices, const vo_outlet *outlet, int64_t length,
                              int64_t pitch) {
    vo_writer_open(&slices->writer, outlet, 0);
    slices->length = slices->left = length << outlet->element_shift;
    slices->gap = vo_max(pitch - length, 0) << outlet->element_shift;
    slices->at = 0;
    if (slices->gap) {
        slices->writer.first = slices->writer.fill = 0;
        slices->ahead = vo_slice_lookahead(slices->length, slices->length + slices->gap);
    }
}

// From the end of one slice to the start of another.
VO_INLINE void vo_slices_seek(vo_slice_writer *slices, int64_t index) {
    if (slices->gap) {
        vo_slices_drain(slices);
        slices->at = index << slices->writer.outlet.element_shift;
    } else {
        vo_writer_seek(&slices->writer, index);
    }
}

VO_INLINE float *vo_slices_cursor(vo_slice_writer *slices) {
    return vo_writer_cursor(&slices->writer);
}

VO_INLINE void vo_slices_advance(vo_slice_writer *slices, int64_t count) {
    if ((slices->writer.fill += count * (int64_t)sizeof(float)) < VO_PIECE_BYTES)
        return;
    if (slices->gap)
        vo_slices_drain(slices);
    else
        vo_writer_drain(&slices->writer);
}

VO_INLINE void vo_slices_close(vo_slice_writer *slices) {
    if (slices->gap)
        vo_slices_drain(slices);
    vo_writer_close(&slices->writer);
}
