// Writes slices: runs of elements with gaps between them, which no store may touch. A slice's whole
// cache lines go as vectors, and its ends as a few narrower stores.
#pragma once

#include "kernels/cpu/stream.h"

#define vo_slices_drain VO_ISA_NAME(vo_slices_drain)

// Less than a cache line, as the two longest moves that fit, which may overlap.
VO_INLINE void vo_copy_short(char *restrict to, const char *restrict from, int64_t bytes) {
    VO_UNROLL for (int64_t move = VO_CACHE_LINE / 2; move; move /= 2) {
        if (bytes >= move) {
            memcpy(to, from, (size_t)move);
            memcpy(to + bytes - move, from + bytes - move, (size_t)move);
            return;
        }
    }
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
    int64_t at = vo_min((int64_t)(-(uintptr_t)to % VO_CACHE_LINE), bytes);
    if (at) {
        vo_prefetch(to, ahead);
        vo_put_end(dtype, to, from, 0, at);
    }
    for (; at + VO_CACHE_LINE <= bytes; at += VO_CACHE_LINE) {
        if (!streams)
            vo_prefetch(to, at + ahead);
        vo_put_line(dtype, to + at, from, at, streams);
    }
    if (at < bytes) {
        vo_prefetch(to, at + ahead);
        vo_put_end(dtype, to + at, from, at, bytes - at);
    }
}

// The bytes from a slice to one that is needed soon.
static inline int64_t vo_slice_lookahead(int64_t bytes, int64_t pitch_bytes) {
    return vo_ceil_div(VO_LOOKAHEAD, vo_max(bytes, VO_CACHE_LINE)) * pitch_bytes;
}

// A writer of floats, without an activation, that skips the gaps. Without any it is a plain one.
typedef struct vo_slice_writer {
    vo_writer writer;
    int64_t length, gap; // elements
    int64_t left;        // of the slice at the stage's start
    int64_t ahead;
} vo_slice_writer;

// Writes what is staged, but for the last part of a line where a slice goes on.
void vo_slices_drain(vo_slice_writer *slices);

// The first seek says where it starts.
VO_INLINE void vo_slices_open(vo_slice_writer *slices, const vo_outlet *outlet, int64_t length,
                              int64_t pitch) {
    vo_writer_open(&slices->writer, outlet, 0);
    slices->length = slices->left = length;
    slices->gap = pitch - length;
    if (slices->gap) {
        slices->writer.first = slices->writer.fill = 0;
        slices->ahead =
            vo_slice_lookahead(length << outlet->element_shift, pitch << outlet->element_shift);
    }
}

// From the end of one slice to the start of another.
VO_INLINE void vo_slices_seek(vo_slice_writer *slices, int64_t index) {
    if (slices->gap) {
        vo_slices_drain(slices);
        slices->writer.origin = index;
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
