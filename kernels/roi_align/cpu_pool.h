// Pooling one box from channels-last pixels, with channels across the SIMD lanes.
//
// For each row of bins, the columns that the box needs are first summed down into a line, and the
// bins are then summed across it. Results gather in a tile, which is written in either layout.
#pragma once

#include "kernels/roi_align/geometry.h"

enum { MAX_VECTORS = 8 };

// One worker's share of the workspace.
typedef struct pool_scratch {
    roi_span *spans_y, *spans_x;
    struct roi_tap *taps_y, *taps_x; // a tap across holds a position in `columns`
    int32_t *columns;
    int32_t tap_count_y, column_count;
    vo_vec *line, *tile;
} pool_scratch;

static inline pool_scratch carve_pool_scratch(vo_arena *arena, const roi_shape *shape,
                                              int vectors) {
    const int64_t room_y = roi_table_room(shape->sampling, shape->bins_y, shape->h, shape->h);
    const int64_t room_x = roi_table_room(shape->sampling, shape->bins_x, shape->w, shape->w);
    const int64_t bins = vo_max((int64_t)shape->bins_y * shape->bins_x, VO_LANES);
    pool_scratch scratch = {0};
    scratch.spans_y = VO_CARVE(arena, roi_span, shape->bins_y);
    scratch.spans_x = VO_CARVE(arena, roi_span, shape->bins_x);
    scratch.taps_y = VO_CARVE(arena, struct roi_tap, room_y);
    scratch.taps_x = VO_CARVE(arena, struct roi_tap, room_x);
    scratch.columns = VO_CARVE(arena, int32_t, room_x);
    scratch.line = VO_CARVE(arena, vo_vec, room_x * vectors);
    scratch.tile = VO_CARVE(arena, vo_vec, bins * vectors);
    return scratch;
}

// Gives the kernel as many workers as the budget has scratch for; `run` divides to get them back.
static inline visops_status prepare_workers(vo_kernel *kernel, int64_t scratch_bytes) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const int64_t workers =
        vo_min(kernel->device->threads, vo_roi_workspace_budget(desc) / scratch_bytes);
    if (!workers)
        return vo_decline("its scratch would exceed the input's size by over 32 MiB");
    kernel->workspace_bytes = workers * scratch_bytes;
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    return VISOPS_OK;
}

static inline int32_t tabulate_axis(const struct roi_axis *axis, roi_span *spans,
                                    struct roi_tap *taps) {
    int32_t count = 0;
    for (int32_t bin = 0; bin < axis->bins; bin++) {
        struct roi_walk walk = roi_walk_bin(axis, bin);
        spans[bin].first = count;
        for (struct roi_tap tap; roi_next_tap(&walk, &tap);)
            taps[count++] = tap;
        spans[bin].count = count - spans[bin].first;
    }
    return count;
}

static inline void tabulate(const struct roi_box *box, pool_scratch *scratch) {
    scratch->tap_count_y = tabulate_axis(&box->y, scratch->spans_y, scratch->taps_y);
    const int32_t taps = tabulate_axis(&box->x, scratch->spans_x, scratch->taps_x);
    // A bin shares at most its first two columns with the bins before it.
    int32_t count = 0;
    for (struct roi_tap *tap = scratch->taps_x; tap < scratch->taps_x + taps; tap++) {
        const int32_t behind = count ? scratch->columns[count - 1] - tap->pixel : -1;
        if (behind >= 0 && behind < count && scratch->columns[count - 1 - behind] == tap->pixel) {
            tap->pixel = count - 1 - behind;
        } else {
            scratch->columns[count] = tap->pixel;
            tap->pixel = count++;
        }
    }
    scratch->column_count = count;
}

// Some channels of a channels-last image.
typedef struct pool_source {
    visops_dtype dtype;
    const void *data;
    int64_t first;      // the first channel's offset
    int64_t pixel, row; // strides
    int64_t channels;   // that may be read
} pool_source;

VO_INLINE void sum_down(pool_source source, int vectors, const pool_scratch *scratch,
                        const struct roi_tap *restrict taps, int count) {
    vo_vec *restrict line = scratch->line;
    const int32_t *restrict columns = scratch->columns;
    for (int64_t column = 0, end = scratch->column_count; column < end; column++) {
        vo_vec sums[MAX_VECTORS] = {{0}};
        const int64_t top = source.first + columns[column] * source.pixel;
        _Pragma("GCC unroll 4") for (int t = 0; t < count; t++) {
            const int64_t at = top + taps[t].pixel * source.row;
            VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
                const vo_vec values = vo_vec_load_some(source.dtype, source.data, at + v * VO_LANES,
                                                       source.channels - v * VO_LANES);
                sums[v] = vo_fma(vo_splat(taps[t].weight), values, sums[v]);
            }
        }
        VO_UNROLL for (int v = 0; v < vectors; v++) {
            line[column * vectors + v] = sums[v];
        }
    }
}

VO_INLINE void sum_across(int vectors, const pool_scratch *scratch, roi_span span,
                          vo_vec *restrict bin) {
    vo_vec sums[MAX_VECTORS] = {{0}};
    for (int t = 0; t < span.count; t++) {
        const struct roi_tap tap = scratch->taps_x[span.first + t];
        VO_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vo_fma(vo_splat(tap.weight), scratch->line[tap.pixel * vectors + v], sums[v]);
        }
    }
    VO_UNROLL for (int v = 0; v < vectors; v++) {
        bin[v] = sums[v];
    }
}

// Writes VO_LANES bins of one vector's channels as planes, which have `bins` elements.
VO_INLINE void write_block(visops_dtype dtype, const vo_vec *tile, int vectors, int64_t channels,
                           int64_t count, int64_t bins, char *output) {
    vo_vec block[VO_LANES];
    VO_UNROLL for (int64_t i = 0; i < VO_LANES; i++) {
        block[i] = tile[i * vectors];
    }
    vo_transpose(block);
    VO_UNROLL for (int i = 0; i < VO_LANES; i++, output += bins * vo_element_bytes(dtype)) {
        if (i < channels)
            vo_vec_store_some(dtype, output, 0, block[i], count);
    }
}

VO_INLINE void write_planes(visops_dtype dtype, const vo_vec *tile, int vectors, int64_t bins,
                            int64_t channels, char *output) {
    const bool is_whole = channels >= VO_LANES && bins >= VO_LANES;
    for (int64_t next = 0; next < bins; next += VO_LANES) {
        // The last block steps back over the one before, so that it is whole.
        const int64_t bin = vo_clamp(bins - VO_LANES, 0, next);
        char *at = output + bin * vo_element_bytes(dtype);
        if (__builtin_expect(is_whole, 1))
            write_block(dtype, tile + bin * vectors, vectors, VO_LANES, VO_LANES, bins, at);
        else
            write_block(dtype, tile + bin * vectors, vectors, channels, bins, bins, at);
    }
}

// `output` is the first bin's first channel.
VO_INLINE void write_tile_as(visops_dtype dtype, const roi_shape *shape, const vo_vec *tile,
                             int vectors, int64_t channels, char *output) {
    const int64_t bins = (int64_t)shape->bins_y * shape->bins_x, stride = shape->output_bin;
    if (shape->output_channel == 1) {
        for (int64_t bin = 0; bin < bins; bin++)
            for (int64_t i = 0; i < channels; i += VO_LANES)
                vo_vec_store_some(dtype, output, bin * stride + i,
                                  tile[bin * vectors + i / VO_LANES], channels - i);
    } else {
        for (int64_t i = 0; i < channels; i += VO_LANES)
            write_planes(dtype, tile + i / VO_LANES, vectors, bins, channels - i,
                         output + i * bins * vo_element_bytes(dtype));
    }
}

static __attribute__((noinline)) void write_tile(visops_dtype dtype, const roi_shape *shape,
                                                 const vo_vec *tile, int vectors, int64_t channels,
                                                 char *output) {
    VO_WITH_CONSTANT_DTYPE(dtype, write_tile_as(DTYPE, shape, tile, vectors, channels, output));
}

typedef struct pool_job {
    roi_shape shape;
    visops_dtype dtype;
    const vo_call *call;
    int vectors;
    int64_t scratch_bytes;
    int64_t parts; // that the boxes are divided into
} pool_job;

// Pools the box that was tabulated last into the output, from `channel` on.
VO_INLINE void pool_box(pool_source source, int vectors, const pool_job *job,
                        const pool_scratch *shared, int64_t box, int64_t channel) {
    // A copy stays in registers, where the stores might otherwise change it.
    const pool_scratch copy = *shared, *scratch = &copy;
    const roi_shape *shape = &job->shape;
    const int64_t size = vo_element_bytes(job->dtype);
    const int64_t channels = vo_min(shape->c - channel, (int64_t)vectors * VO_LANES);
    char *output = (char *)job->call->data[ROI_OUTPUT] +
                   (box * shape->output_box + channel * shape->output_channel) * size;
    // Each bin asks for its share of the output's lines, so that they arrive while sums are made.
    const int64_t stride = (shape->output_channel == 1 ? shape->c : channels) * size;
    const char *wanted = output;
    const int bins_x = shape->bins_x;
    vo_vec *bin = scratch->tile;
    for (int y = 0; y < shape->bins_y; y++) {
        const struct roi_tap *taps = scratch->taps_y + scratch->spans_y[y].first;
        // The usual counts get loops of their own, with rows and weights in registers.
        const int count = scratch->spans_y[y].count;
        if (count == 2)
            sum_down(source, vectors, scratch, taps, 2);
        else if (count == 3)
            sum_down(source, vectors, scratch, taps, 3);
        else if (count == 4)
            sum_down(source, vectors, scratch, taps, 4);
        else
            sum_down(source, vectors, scratch, taps, count);
        for (int x = 0; x < bins_x; x++, bin += vectors, wanted += stride) {
            VO_UNROLL for (int byte = 0; byte < vectors * VO_VECTOR_BYTES; byte += VO_CACHE_LINE) {
                __builtin_prefetch(wanted + byte, 1, 3);
            }
            sum_across(vectors, scratch, scratch->spans_x[x], bin);
        }
    }
    write_tile(job->dtype, shape, scratch->tile, vectors, channels, output);
}
