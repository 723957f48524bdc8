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

// So many columns of some rows, one row after another. They are of one plane, or of all three
// abreast.
VO_INLINE void write_block(int64_t abreast, vo_writer *writer, const float *from, int64_t pitch,
                           int64_t rows, int64_t columns) {
    const int64_t most = abreast == 1 ? VO_PIECE : VO_PIECE / 2;
    float *to = vo_writer_cursor(writer), *start = to;
    for (; rows > 0; rows--, from += FRAME_CHANNELS * pitch) {
        for (int64_t done = 0; done < columns; done += most) {
            const int64_t piece = vo_min(most, columns - done);
            for (int64_t i = 0; i < piece; i += VO_LANES) {
                if (abreast == 1)
                    vo_vec_store(VISOPS_F32, to, i, vo_vec_load(VISOPS_F32, from, done + i));
                else
                    interleave(from + done + i, pitch, to + abreast * i);
            }
            if ((to += abreast * piece) - start >= VO_PIECE) {
                vo_writer_advance_floats(writer, to - start);
                to = start = vo_writer_cursor(writer);
            }
        }
    }
    vo_writer_advance_floats(writer, to - start);
}

static void write_row(const canvas_tile *tile, int64_t start) {
    const resample_job *r = tile->job;
    const int64_t pitch = tile->pitch;
    start += tile->left * r->output_pixel;
    if (r->output_pixel == FRAME_CHANNELS) {
        vo_writer_seek(tile->writers, start);
        write_block(FRAME_CHANNELS, tile->writers, tile->rows, pitch, 1, tile->columns);
        return;
    }
    for (int c = 0; c < FRAME_CHANNELS; c++) {
        vo_writer_seek(&tile->writers[c], start + c * r->output_channel);
        write_block(1, &tile->writers[c], tile->rows + c * pitch, pitch, 1, tile->columns);
    }
}

VO_INLINE void write_patches(int64_t abreast, const canvas_tile *tile, int64_t start) {
    const resample_job *r = tile->job;
    for (int32_t x = 0; x < tile->columns; x += r->patch) {
        vo_writer_seek(tile->writers, start + resample_column_offset(r, tile->left + x));
        for (int64_t c = 0; c < FRAME_CHANNELS; c += abreast)
            for (int time = 0; time < r->repeat; time++)
                write_block(abreast, tile->writers, tile->rows + c * tile->pitch + x, tile->pitch,
                            r->patch, r->patch);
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
    if (!r->patch) {
        write_row(tile, image + y * r->output_row);
    } else if ((y + 1) % r->patch == 0) {
        const int64_t start = image + resample_row_offset(r, y + 1 - r->patch);
        if (r->output_pixel == FRAME_CHANNELS)
            write_patches(FRAME_CHANNELS, tile, start);
        else
            write_patches(1, tile, start);
    }
}
