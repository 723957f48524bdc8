// The way out of preprocess's CPU kernels. They leave a tile's finished rows here as three planes
// of floats, and it puts the fill around them, and writes them as an image or as patches.
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/ops/resample/cpu/output.h"

#define vo_canvas_open VO_ISA_NAME(vo_canvas_open)
#define vo_canvas_put VO_ISA_NAME(vo_canvas_put)
#define vo_canvas_close VO_ISA_NAME(vo_canvas_close)

enum { CANVAS_SLACK = 2 * VO_LANES }; // floats of rubbish that may follow a row

typedef struct canvas_tile {
    const resample_job *job;
    int64_t image;
    int32_t left, columns;  // on the canvas; with patches, whole ones
    resample_window inside; // the tile's columns that the frame covers
    vo_writer *writers;     // one for each plane
    float *rows;            // one, or those of a patch
    int64_t pitch;          // of a plane
} canvas_tile;

static inline canvas_tile canvas_carve(vo_arena *arena, const resample_job *job, int64_t columns) {
    // An odd number of cache lines keeps the planes out of each other's cache sets.
    canvas_tile tile = {.job = job, .pitch = vo_round_up(columns + CANVAS_SLACK, 32) + 16};
    tile.writers = VO_CARVE(arena, vo_writer, FRAME_CHANNELS);
    tile.rows = VO_CARVE(arena, float, vo_max(job->patch, 1) * FRAME_CHANNELS * tile.pitch);
    return tile;
}

// The red plane of a row of the canvas, from the tile's first column.
VO_INLINE float *canvas_row(const canvas_tile *tile, int32_t y) {
    const int64_t row = tile->job->patch ? y % tile->job->patch : 0;
    return tile->rows + row * FRAME_CHANNELS * tile->pitch;
}

void vo_canvas_open(canvas_tile *tile, const vo_outlet *outlet, int64_t image, int32_t left,
                    int32_t columns);
// Takes the rows in order. One that the frame does not cover is all fill.
void vo_canvas_put(const canvas_tile *tile, int32_t y, bool is_covered);
void vo_canvas_close(const canvas_tile *tile);
