#include "kernels/ops/resample/cpu/canvas.h"

void vo_canvas_open(canvas_tile *tile, const vo_outlet *outlet, int64_t image, int32_t left,
                    int32_t columns) {
    const int64_t start = (int64_t)tile->job->left - left;
    tile->image = image;
    tile->left = left;
    tile->columns = columns;
    tile->inside = (resample_window){(int32_t)vo_clamp(start, 0, columns),
                                     (int32_t)vo_clamp(start + tile->job->x.out, 0, columns)};
    for (int c = 0; c < FRAME_CHANNELS; c++)
        vo_writer_open(&tile->writers[c], outlet, 0);
}

void vo_canvas_close(const canvas_tile *tile) {
    for (int c = 0; c < FRAME_CHANNELS; c++)
        vo_writer_close(&tile->writers[c]);
}

VO_INLINE void write_plane(vo_writer *writer, const float *from, int64_t count) {
    for (int64_t done = 0; done < count; done += VO_PIECE) {
        const int64_t piece = vo_min(VO_PIECE, count - done);
        float *to = vo_writer_cursor(writer);
        for (int64_t i = 0; i < piece; i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i, vo_vec_load(VISOPS_F32, from, done + i));
        vo_writer_advance_floats(writer, piece);
    }
}

// As 3 does not divide the count of lanes, each plane's elements go to different lanes, and one
// permutation puts them all there. 11 is the inverse of 3, modulo that count.
VO_INLINE void interleave(const float *planes, int64_t pitch, float *to) {
    const vo_vec_i32 lanes = vo_lane_numbers();
    vo_vec placed[FRAME_CHANNELS];
    VO_UNROLL for (int c = 0; c < FRAME_CHANNELS; c++) {
        placed[c] = vo_permute(vo_vec_load(VISOPS_F32, planes, c * pitch),
                               (lanes - c) * 11 & (VO_LANES - 1));
    }
    VO_UNROLL for (int i = 0; i < FRAME_CHANNELS * VO_LANES; i += VO_LANES) {
        const vo_vec_i32 channel = (lanes + i) % FRAME_CHANNELS;
        vo_vec_store(
            VISOPS_F32, to, i,
            vo_select(channel == 0, placed[0], vo_select(channel == 1, placed[1], placed[2])));
    }
}

VO_INLINE void write_pixels(vo_writer *writer, const float *planes, int64_t pitch, int64_t count) {
    enum { PIXELS = VO_PIECE / 2 };
    for (int64_t done = 0; done < count; done += PIXELS) {
        const int64_t piece = vo_min(PIXELS, count - done);
        float *to = vo_writer_cursor(writer);
        for (int64_t i = 0; i < piece; i += VO_LANES)
            interleave(planes + done + i, pitch, to + FRAME_CHANNELS * i);
        vo_writer_advance_floats(writer, FRAME_CHANNELS * piece);
    }
}

static void write_row(const canvas_tile *tile, int64_t start) {
    const resample_job *r = tile->job;
    start += tile->left * r->output_pixel;
    if (r->output_pixel == FRAME_CHANNELS) {
        vo_writer_seek(tile->writers, start);
        write_pixels(tile->writers, tile->rows, tile->pitch, tile->columns);
        return;
    }
    for (int c = 0; c < FRAME_CHANNELS; c++) {
        vo_writer_seek(&tile->writers[c], start + c * r->output_channel);
        write_plane(&tile->writers[c], tile->rows + c * tile->pitch, tile->columns);
    }
}

static void write_patches(const canvas_tile *tile, int64_t start) {
    const resample_job *r = tile->job;
    const int64_t side = r->patch, pitch = tile->pitch, step = FRAME_CHANNELS * pitch;
    const bool is_hwc = r->output_pixel == FRAME_CHANNELS;
    vo_writer *writer = tile->writers;
    for (int32_t x = 0; x < tile->columns; x += r->patch) {
        vo_writer_seek(writer, start + resample_column_offset(r, tile->left + x));
        for (int c = 0; c < (is_hwc ? 1 : FRAME_CHANNELS); c++) {
            const float *top = tile->rows + c * pitch + x;
            for (int time = 0; time < r->repeat; time++) {
                for (const float *row = top; row < top + side * step; row += step) {
                    if (is_hwc)
                        write_pixels(writer, row, pitch, side);
                    else
                        write_plane(writer, row, side);
                }
            }
        }
    }
}

static void fill_from(float *row, int64_t first, int64_t end, float value) {
    for (int64_t x = first; x < end; x++)
        row[x] = value;
}

void vo_canvas_put(const canvas_tile *tile, int32_t y, bool is_covered) {
    const resample_job *r = tile->job;
    for (int c = 0; c < FRAME_CHANNELS; c++) {
        float *row = canvas_row(tile, y) + c * tile->pitch;
        fill_from(row, 0, tile->inside.first, r->fill[c]);
        fill_from(row, is_covered ? tile->inside.end : 0, tile->columns, r->fill[c]);
    }
    const int64_t image = tile->image * r->output_image;
    if (!r->patch)
        write_row(tile, image + y * r->output_row);
    else if ((y + 1) % r->patch == 0)
        write_patches(tile, image + resample_row_offset(r, y + 1 - r->patch));
}
