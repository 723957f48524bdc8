// One box's taps as a table, with room for the sums that are made from it.
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/mean.h"
#include "kernels/ops/roi_align/geometry.h"

enum { MAX_VECTORS = 8 };

// A slab is `vectors` vectors of channels.
static inline int64_t slab_count(const roi_shape *shape, int vectors) {
    return vo_ceil_div(shape->c, (int64_t)vectors * VO_LANES);
}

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

static inline int32_t tabulate_axis(const struct roi_axis *axis, real share, roi_span *spans,
                                    struct roi_tap *taps) {
    int32_t count = 0;
    for (int32_t bin = 0; bin < axis->bins; bin++) {
        struct roi_walk walk = roi_walk_bin(axis, bin);
        walk.share *= share;
        spans[bin].first = count;
        for (struct roi_tap tap; roi_next_tap(&walk, &tap);)
            taps[count++] = tap;
        spans[bin].count = count - spans[bin].first;
    }
    return count;
}

// The weights of a bin add up to `share`.
static inline void tabulate(const struct roi_box *box, real share, pool_scratch *scratch) {
    scratch->tap_count_y = tabulate_axis(&box->y, share, scratch->spans_y, scratch->taps_y);
    const int32_t taps = tabulate_axis(&box->x, 1, scratch->spans_x, scratch->taps_x);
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
