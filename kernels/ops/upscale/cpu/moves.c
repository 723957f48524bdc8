// Moves a block between a picture and its matrix. In NCHW the places of a patch's row are
// interleaved, and in NHWC squares of pixels and channels are transposed. Results leave through a
// writer, unless there are gaps between their pixels.
#include "kernels/cpu/activation.h"
#include "kernels/ops/upscale/cpu/blocks.h"

enum { MAX_SCALE = 4, FLOATS_AT_ONCE = 256, ROWS_AHEAD = 4 };

// Which of a channel's rows holds the place (y, x) of the patch. At a scale of 4, the second
// convolution's tap gives the high two bits, and the first one's the low two.
VO_INLINE int64_t place_of(int scale, int64_t y, int64_t x) {
    return scale == 4 ? y % 2 * 8 + x % 2 * 4 + y / 2 * 2 + x / 2 : y * scale + x;
}

// The element at the start of a block's enlarged row `y`.
VO_INLINE int64_t start_of(const picture *p, const block *b, int64_t channel, int64_t y) {
    const int64_t width = b->all->width * p->scale;
    const int64_t pixel = (b->y * p->scale + y) * width + b->x * p->scale;
    return b->image * p->image_pitch + (p->layout == VISOPS_NCHW
                                            ? channel * b->all->height * p->scale * width + pixel
                                            : pixel * p->pitch + channel);
}

VO_INLINE void zip(vo_vec a, vo_vec b, vo_vec *zipped) {
    const vo_vec_i32 lanes = vo_lane_numbers();
    VO_UNROLL for (int half = 0; half < 2; half++) {
        const vo_vec_i32 from = lanes / 2 + half * VO_LANES / 2;
        zipped[half] = vo_select(lanes % 2 == 0, vo_permute(a, from), vo_permute(b, from));
    }
}

VO_INLINE vo_vec unzip(vo_vec a, vo_vec b, int parity) {
    const vo_vec_i32 lanes = vo_lane_numbers(), from = (2 * lanes + parity) % VO_LANES;
    return vo_select(lanes < VO_LANES / 2, vo_permute(a, from), vo_permute(b, from));
}

VO_INLINE void put(bool adds, float *to, vo_vec value) {
    vo_vec_store(VISOPS_F32, to, 0, adds ? value + vo_vec_load(VISOPS_F32, to, 0) : value);
}

// Row `y` of an enlarged block: `pixels` input pixels, which fill `span` columns from `to` on.
typedef struct block_row {
    int64_t y, pixels, span;
    float *to;
} block_row;

VO_INLINE void read_planar(visops_dtype dtype, int scale, const picture *p, const block *b,
                           block_row s) {
    const int64_t pitch = b->all->pitch, bytes = vo_element_bytes(dtype);
    const int64_t plane = b->all->height * b->all->width * scale * scale;
    int64_t start = start_of(p, b, 0, s.y);
    for (int64_t channel = 0; channel < p->channels;
         channel++, start += plane, s.to += pitch * scale * scale) {
        for (int64_t x = 0; x < s.span; x += VO_LANES) {
            vo_vec v[MAX_SCALE];
            VO_UNROLL for (int i = 0; i < scale; i++) {
                const int64_t at = x * scale + (int64_t)i * VO_LANES;
                vo_prefetch(p->data, (start + ROWS_AHEAD * plane + at) * bytes);
                v[i] = vo_vec_load_some(dtype, p->data, start + at, s.pixels * scale - at);
            }
            VO_UNROLL for (int i = 0; i < scale; i++) {
                const vo_vec column =
                    scale == 1   ? v[0]
                    : scale == 2 ? unzip(v[0], v[1], i)
                                 : unzip(unzip(v[0], v[1], i % 2), unzip(v[2], v[3], i % 2), i / 2);
                put(scale > 1, s.to + place_of(scale, s.y % scale, i) * pitch + x, column);
            }
        }
    }
}

VO_INLINE void read_interleaved(visops_dtype dtype, int scale, const picture *p, const block *b,
                                block_row s) {
    const int64_t pitch = b->all->pitch, start = start_of(p, b, 0, s.y);
    const int64_t ahead = p->pitch * scale * VO_LANES;
    for (int64_t x = 0; x < s.span; x += VO_LANES) {
        for (int64_t place = 0; place < scale; place++) {
            float *to = s.to + place_of(scale, s.y % scale, place) * pitch + x;
            for (int64_t first = 0; first < p->channels; first += VO_LANES) {
                vo_vec v[VO_LANES];
                VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                    const int64_t at = start + ((x + i) * scale + place) * p->pitch + first;
                    vo_prefetch(p->data, (at + ahead) * vo_element_bytes(dtype));
                    v[i] = vo_vec_load_some(dtype, p->data, at,
                                            x + i < s.pixels ? p->channels - first : 0);
                }
                vo_transpose(v);
                for (int64_t i = 0; i < vo_min(VO_LANES, p->channels - first); i++)
                    put(scale > 1, to + (first + i) * scale * scale * pitch, v[i]);
            }
        }
    }
}

VO_INLINE void read_row(int scale, const picture *p, const block *b, block_row s) {
    if (p->layout == VISOPS_NCHW)
        VO_WITH_CONSTANT_DTYPE(p->dtype, read_planar(DTYPE, scale, p, b, s));
    else
        VO_WITH_CONSTANT_DTYPE(p->dtype, read_interleaved(DTYPE, scale, p, b, s));
}

void vo_upscale_load(const picture *from, const block *b, float *to) {
    const int64_t pixels = b->rows * b->columns; // which are contiguous
    read_row(1, from, b, (block_row){0, pixels, vo_round_up(pixels, NR), to});
}

void vo_upscale_add(const picture *from, const block *b, float *to) {
    for (int64_t y = 0; y < b->rows * from->scale; y++) {
        const block_row s = {y, b->columns, b->columns, to + y / from->scale * b->columns};
        if (from->scale == 2)
            read_row(2, from, b, s);
        else
            read_row(4, from, b, s);
    }
}

VO_INLINE void write_planar(int scale, const float *from, int64_t channel, const block *b,
                            const picture *p, vo_writer *writer) {
    const int64_t pitch = b->all->pitch, piece = VO_PIECE / scale;
    for (int64_t y = 0; y < b->rows * scale; y++) {
        const float *row = from + y / scale * b->columns;
        vo_writer_seek(writer, start_of(p, b, channel, y));
        for (int64_t first = 0; first < b->columns; first += piece) {
            const int64_t count = vo_min(piece, b->columns - first);
            float *stage = vo_writer_cursor(writer);
            for (int64_t x = 0; x < count; x += VO_LANES) {
                vo_vec v[MAX_SCALE], pairs[MAX_SCALE];
                VO_UNROLL for (int i = 0; i < scale; i++) {
                    v[i] = vo_vec_load(VISOPS_F32, row,
                                       place_of(scale, y % scale, i) * pitch + first + x);
                }
                VO_UNROLL for (int64_t i = 0; i < scale / 2; i++) {
                    zip(v[i], v[i + scale / 2], &pairs[2 * i]);
                }
                VO_UNROLL for (int64_t i = 0; scale == 4 && i < 2; i++) {
                    zip(pairs[i], pairs[i + 2], &v[2 * i]);
                }
                VO_UNROLL for (int64_t i = 0; i < scale; i++) {
                    vo_vec_store(VISOPS_F32, stage, x * scale + i * VO_LANES,
                                 scale == 4 ? v[i] : pairs[i]);
                }
            }
            vo_writer_advance_floats(writer, count * scale);
        }
    }
}

// Some channels of neighbouring output pixels. Each pixel's run of them takes whole vectors.
typedef struct runs {
    vo_vec *vectors;
    int64_t pixels, channels;
    int64_t start, pitch; // in the output
} runs;

static void stage_runs(runs r, vo_writer *writer) {
    for (int64_t i = 0; i < r.pixels; i++) {
        vo_writer_seek(writer, r.start + i * r.pitch);
        for (int64_t channel = 0; channel < r.channels; channel += VO_LANES)
            vo_vec_store(VISOPS_F32, vo_writer_cursor(writer), channel, *r.vectors++);
        vo_writer_advance_floats(writer, r.channels);
    }
}

VO_INLINE void store_runs_as(visops_dtype dtype, runs r, const vo_outlet *outlet) {
    const int64_t size = vo_element_bytes(dtype), bytes = r.channels * size, pitch = r.pitch * size;
    char *to = outlet->output + r.start * size;
    if (outlet->streams && ((uintptr_t)to | (uintptr_t)(pitch | bytes)) % VO_CACHE_LINE == 0) {
        for (int64_t i = 0; i < r.pixels; i++, to += pitch)
            for (int64_t at = 0; at < bytes; at += VO_VECTOR_BYTES, r.vectors += 4 / size)
                vo_put(to + at, vo_pack(dtype, r.vectors), true);
        return;
    }
    // A run's last vector overlaps the one before, so that it is whole too.
    const int64_t last = vo_max(r.channels - VO_LANES, 0), ahead = r.pixels * pitch;
    for (int64_t i = 0; i < r.pixels; i++, to += pitch) {
        for (int64_t channel = 0; channel < r.channels; channel += VO_LANES) {
            const int64_t at = vo_min(channel, last);
            vo_prefetch(to, ahead + channel * size);
            vo_vec_store_some(dtype, to, at, vo_vec_load(VISOPS_F32, r.vectors, at), r.channels);
        }
        vo_prefetch(to, ahead + bytes - 1);
        r.vectors += vo_ceil_div(r.channels, VO_LANES);
    }
}

// For pixels with gaps between them, at each of which a writer would start anew.
static void store_runs(runs r, const vo_outlet *outlet) {
    const int64_t count = r.pixels * vo_ceil_div(r.channels, VO_LANES);
    for (int64_t i = 0; outlet->act != VISOPS_ACT_NONE && i < count; i += VO_BATCH)
        vo_activate(outlet->act, r.vectors + i);
    VO_WITH_CONSTANT_DTYPE(outlet->dtype, store_runs_as(DTYPE, r, outlet));
}

// Up to FLOATS_AT_ONCE / scale channels of the enlarged row `y`.
static void write_interleaved(const float *from, int64_t first, int64_t count, int64_t y,
                              const block *b, const picture *p, vo_writer *writer) {
    const int scale = p->scale;
    const int64_t pitch = b->all->pitch, start = start_of(p, b, first, y);
    const int64_t run_vectors = vo_ceil_div(count, VO_LANES);
    for (int64_t x = 0; x < b->columns; x += VO_LANES) {
        vo_vec vectors[FLOATS_AT_ONCE];
        for (int64_t place = 0; place < scale; place++) {
            const float *rows =
                from + place_of(scale, y % scale, place) * pitch + y / scale * b->columns + x;
            for (int64_t channel = 0; channel < count; channel += VO_LANES) {
                vo_vec v[VO_LANES];
                VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                    v[i] = vo_vec_load(VISOPS_F32, rows,
                                       vo_min(channel + i, count - 1) * scale * scale * pitch);
                }
                vo_transpose(v);
                VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                    vectors[((int64_t)i * scale + place) * run_vectors + channel / VO_LANES] = v[i];
                }
            }
        }
        const runs r = {vectors, vo_min(VO_LANES, b->columns - x) * scale, count,
                        start + x * scale * p->pitch, p->pitch};
        if (p->pitch == p->channels)
            stage_runs(r, writer);
        else
            store_runs(r, &writer->outlet);
    }
}

void vo_upscale_write(const float *from, int64_t first, int64_t count, const block *b,
                      const picture *to, vo_writer *writer) {
    const int64_t channel_pitch = b->all->pitch * to->scale * to->scale;
    if (to->layout == VISOPS_NHWC) {
        const int64_t channels = FLOATS_AT_ONCE / to->scale;
        for (int64_t i = 0; i < count; i += channels)
            for (int64_t y = 0; y < b->rows * to->scale; y++)
                write_interleaved(from + i * channel_pitch, first + i, vo_min(channels, count - i),
                                  y, b, to, writer);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (to->scale == 2)
            write_planar(2, from + i * channel_pitch, first + i, b, to, writer);
        else
            write_planar(4, from + i * channel_pitch, first + i, b, to, writer);
    }
}
