// Pooling one box from channels-last pixels, with channels across the SIMD lanes.
//
// For each row of bins, the columns that the box needs are first summed down into a line, and the
// bins are then summed across it. Results gather in a tile, which is written in either layout.
#pragma once

#include "kernels/ops/roi_align/cpu/table.h"
#include "kernels/ops/roi_align/cpu/tile.h"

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

VO_INLINE void sum_across(visops_dtype dtype, int vectors, const pool_scratch *scratch,
                          roi_span span, vo_vec *restrict bin) {
    vo_vec sums[MAX_VECTORS] = {{0}};
    for (int t = 0; t < span.count; t++) {
        const struct roi_tap tap = scratch->taps_x[span.first + t];
        VO_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vo_fma(vo_splat(tap.weight), scratch->line[tap.pixel * vectors + v], sums[v]);
        }
    }
    VO_UNROLL for (int v = 0; v < vectors; v++) {
        bin[v] = vo_whole_mean(dtype, sums[v]);
    }
}

// A kernel's state, which each run copies and completes.
typedef struct pool_job {
    roi_shape shape;
    visops_dtype dtype;
    int vectors, workers;
    int64_t scratch_bytes;
    void *workspace;
    int64_t box_chunks; // that the boxes are divided into
} pool_job;

// Gives the kernel as many workers as the budget has scratch for.
static inline visops_status prepare_job(vo_kernel *kernel, const roi_shape *shape, int vectors,
                                        int64_t scratch_bytes) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const int64_t workers = vo_min(kernel->device->threads,
                                   vo_roi_workspace_budget(shape, desc->dtype) / scratch_bytes);
    if (!workers)
        return vo_decline("its scratch would exceed the input's size by over 32 MiB");
    kernel->workspace_bytes = workers * scratch_bytes;
    kernel->guarantee.error_bound = vo_roi_error_bound(desc);
    *(pool_job *)kernel->state =
        (pool_job){*shape, desc->dtype, vectors, (int)workers, .scratch_bytes = scratch_bytes};
    return VISOPS_OK;
}

static inline pool_job job_for(const vo_kernel *kernel, const vo_call *call) {
    pool_job job = *(const pool_job *)kernel->state;
    vo_roi_bind(&job.shape, kernel, call);
    job.workspace = call->workspace;
    return job;
}

// Pools the box that was tabulated last into the output, from `channel` on.
VO_INLINE void pool_box(pool_source source, int vectors, const pool_job *job,
                        const pool_scratch *shared, int64_t box, int64_t channel) {
    // A copy stays in registers, where the stores might otherwise change it.
    const pool_scratch copy = *shared, *scratch = &copy;
    const roi_shape *shape = &job->shape;
    const int64_t size = vo_element_bytes(job->dtype);
    const int64_t channels = vo_min(shape->c - channel, (int64_t)vectors * VO_LANES);
    char *output =
        (char *)shape->output + (box * shape->output_box + channel * shape->output_channel) * size;
    // Each bin prefetches its share of the output's lines, so that they arrive while sums are made.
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
            sum_across(job->dtype, vectors, scratch, scratch->spans_x[x], bin);
        }
    }
    const tile_view view = {(int64_t)shape->bins_y * bins_x, channels, shape->output_bin,
                            shape->output_channel};
    write_tile(job->dtype, scratch->tile, vectors, view, output);
}
