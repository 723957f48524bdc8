// preprocess's pass across with rows in the SIMD lanes, for any filter and for Pillow's rounding.
// It transposes the frame's bytes four at a time, spreads them to a line of terms that stays in L1,
// and transposes the sums back. Arithmetic limits it.
#include "kernels/ops/resample/cpu/frames.h"

enum { STEP = VO_VECTOR_BYTES, MOST_PIXEL_BYTES = 4 }; // the pixels that are spread at once

// The terms from `first` to before `end`, each a vector for each colour.
typedef struct line {
    vo_vec *terms;
    int32_t first, end;
} line;

typedef struct plane {
    const uint8_t *rows[VO_LANES];
    int64_t end;   // of the bytes that may be read in each
    int64_t ahead; // bytes to the rows that come next
} plane;

typedef struct scratch {
    plane frame, chroma;
    int32_t kept, room; // the terms that stay when the line is full, and all that it holds
    vo_vec words[MOST_PIXEL_BYTES * VO_LANES], sums[FRAME_CHANNELS][GROUP_COLUMNS];
    vo_vec terms[];
} scratch;

static int32_t count_kept(const resample_job *r) {
    return resample_most_taps(r->x) / pixels_in_term(r->rounds) + 1;
}

static int64_t count_room(const resample_job *r) {
    return count_kept(r) + vo_max(count_kept(r) + STEP / pixels_in_term(r->rounds), 96);
}

static int64_t scratch_bytes(const resample_job *r, int64_t columns) {
    (void)columns;
    return (int64_t)sizeof(scratch) + count_room(r) * count_colours(r) * VO_VECTOR_BYTES;
}

static void start(const frame_band *band) {
    const resample_job *r = band->job;
    scratch *s = band->scratch;
    s->kept = count_kept(r);
    s->room = (int32_t)count_room(r);
    s->frame.end = band->pixels.end * r->input_pixel;
    s->chroma.end = vo_round_up(band->pixels.end, 2);
}

// Word i has four bytes of each row, from byte `at` + 4 i on.
static void transpose_bytes(const plane *p, int64_t at, int vectors, vo_vec *words) {
    for (; vectors && at < p->end; vectors--, at += VO_VECTOR_BYTES, words += VO_LANES) {
        vo_vec block[VO_LANES];
        if (__builtin_expect(at + VO_VECTOR_BYTES <= p->end, 1)) {
            VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                vo_prefetch(p->rows[i], at + p->ahead);
                block[i] = vo_vec_load(VISOPS_F32, p->rows[i] + at, 0);
            }
        } else {
            for (int i = 0; i < VO_LANES; i++) {
                vo_prefetch(p->rows[i], at + p->ahead);
                vo_prefetch(p->rows[i], p->end - 1 + p->ahead);
                words[i] = vo_splat(0);
                memcpy(&words[i], p->rows[i] + at, (size_t)(p->end - at));
            }
            memcpy(block, words, sizeof block);
        }
        vo_transpose(block);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            words[i] = block[i];
        }
    }
}

VO_INLINE vo_vec pair_of(const vo_vec *words, int first, int second) {
    const vo_vec_bits word = (vo_vec_bits)words[second / 4];
    const int shift = second % 4 * 8 - 16;
    return (vo_vec)((vo_vec_bits)byte_at(words, first) |
                    ((shift < 0 ? word << -shift : word >> shift) & 0xff0000));
}

// Four pixels lie in `bytes` words.
VO_INLINE void spread_as(bool rounds, int bytes, const vo_vec *restrict words,
                         vo_vec *restrict terms) {
    const int colours = bytes > 1 ? FRAME_CHANNELS : 1;
    for (int word = 0; word < VO_LANES; word++, words += bytes) {
        VO_UNROLL for (int pixel = 0; pixel < 4; pixel += pixels_in_term(rounds)) {
            VO_UNROLL for (int c = 0; c < colours; c++) {
                const int at = pixel * bytes + c;
                *terms++ = rounds ? pair_of(words, at, at + bytes) : level_at(words, at);
            }
        }
    }
}

VO_INLINE vo_ints yuv_bytes(const yuv_byte_matrix *m, int colour, vo_ints y, vo_ints u, vo_ints v) {
    const vo_ints tint = (colour == 0 ? 0 : m->u[colour]) * u +
                         (colour == 2 ? 0 : m->v[colour]) * v + m->bias[colour];
    const vo_ints luma = m->luma * vo_ints_max(false, y, vo_ints_splat(false, m->least_luma));
    return clamp_to_byte((luma + tint) >> YUV_BITS);
}

// The words of chroma follow those of luma.
VO_INLINE void spread_nv12(bool rounds, const resample_job *restrict r,
                           const vo_vec *restrict words, vo_vec *restrict terms) {
    for (const vo_vec *y = words, *uv = words + VO_LANES; y < words + VO_LANES; y++, uv++) {
        VO_UNROLL for (int pixel = 0; pixel < 4; pixel += pixels_in_term(rounds)) {
            const int u = pixel & ~1, v = u + 1;
            VO_UNROLL for (int c = 0; c < FRAME_CHANNELS; c++) {
                if (!rounds) {
                    *terms++ = yuv_levels(&r->to_levels, c, level_at(y, pixel), level_at(uv, u),
                                          level_at(uv, v));
                    continue;
                }
                vo_ints both[2];
                VO_UNROLL for (int i = 0; i < 2; i++) {
                    both[i] = yuv_bytes(&r->to_bytes, c, byte_at(y, pixel + i), byte_at(uv, u),
                                        byte_at(uv, v));
                }
                *terms++ = (vo_vec)(both[0] | both[1] << 16);
            }
        }
    }
}

VO_INLINE void spread(bool rounds, const resample_job *r, scratch *s, int64_t pixel,
                      vo_vec *terms) {
    transpose_bytes(&s->frame, pixel * r->input_pixel, (int)r->input_pixel, s->words);
    if (r->format == VISOPS_FORMAT_NV12) {
        transpose_bytes(&s->chroma, pixel, 1, s->words + VO_LANES);
        spread_nv12(rounds, r, s->words, terms);
    } else if (r->format == VISOPS_FORMAT_RGB8) {
        spread_as(rounds, 3, s->words, terms);
    } else if (r->format == VISOPS_FORMAT_RGBA8) {
        spread_as(rounds, 4, s->words, terms);
    } else {
        spread_as(rounds, 1, s->words, terms);
    }
}

// Until it reaches the term `end`.
__attribute__((noinline)) static void extend(const resample_job *r, scratch *s, line *l,
                                             int32_t end) {
    const int colours = count_colours(r);
    for (const int32_t step = STEP / pixels_in_term(r->rounds); l->end < end; l->end += step) {
        if (l->end - l->first + step > s->room) {
            const vo_vec *kept = l->terms + (int64_t)(l->end - s->kept - l->first) * colours;
            memcpy(l->terms, kept, (size_t)(s->kept * colours) * sizeof *kept);
            l->first = l->end - s->kept;
        }
        vo_vec *terms = l->terms + (int64_t)(l->end - l->first) * colours;
        WITH_CONSTANT_ROUNDING(
            r, spread(ROUNDS, r, s, (int64_t)l->end * pixels_in_term(ROUNDS), terms));
    }
}

// From a channel's sums to its two vectors in each of the slots.
VO_INLINE void transpose_back(bool rounds, const vo_vec *sums, vo_vec *const *slots, int64_t at) {
    for (int half = 0; half < 2 - rounds; half++) {
        vo_vec block[VO_LANES];
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            block[i] = rounds
                           ? (vo_vec)vo_narrow_levels((vo_ints)sums[i], (vo_ints)sums[VO_LANES + i])
                           : sums[half * VO_LANES + i];
        }
        vo_transpose(block);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            if (rounds)
                slots[i / 4 * 2 + i % 2][at + i / 2 % 2] = block[i];
            else
                slots[i][at + half] = block[i];
        }
    }
}

VO_INLINE void sum_across(bool rounds, int colours, const frame_band *band, vo_vec *const *slots) {
    scratch *s = band->scratch;
    const int32_t first = (band->pixels.first & ~1) / pixels_in_term(rounds);
    line l = {s->terms, first, first};
    const term_range *range = band->ranges;
    const int32_t *words = band->words;
    const int64_t pitch = band->words_pitch;
    for (int64_t left = band->columns, at = 0; left > 0;
         left -= GROUP_COLUMNS, at += GROUP_VECTORS) {
        const int64_t count = vo_min(left, GROUP_COLUMNS);
        for (int64_t x = 0; x < count; x++, range++, words += pitch) {
            if (__builtin_expect(range->first + range->count > l.end, 0))
                extend(band->job, s, &l, range->first + range->count);
            term_sum sums[FRAME_CHANNELS];
            start_sums(rounds, colours, sums);
            add_terms(rounds, colours, s->terms + (int64_t)(range->first - l.first) * colours,
                      colours, words, range->count, sums);
            VO_UNROLL for (int c = 0; c < colours; c++) {
                s->sums[c][x] = rounds ? (vo_vec)whole_level(sums[c]) : sums[c].low;
            }
        }
        for (int64_t c = 0; c < colours; c++) {
            for (int64_t x = count; x < GROUP_COLUMNS; x++)
                s->sums[c][x] = vo_splat(0); // as rubbish could be subnormal, and slow
            transpose_back(rounds, s->sums[c], slots, at + 2 * c);
        }
    }
}

static void resize(const frame_band *band, int32_t term, int32_t next) {
    const resample_job *r = band->job;
    scratch *s = band->scratch;
    const int64_t pixels = pixels_in_term(r->rounds), skip = (next - term) * pixels;
    const bool goes_on = next * pixels < band->rows.end;
    s->frame.ahead = goes_on ? skip * r->input_row : 0;
    s->chroma.ahead = goes_on ? skip / 2 * r->chroma_row : 0;
    vo_vec *slots[VO_LANES];
    for (int64_t i = 0, slot = term % band->slots; i < VO_LANES; i++) {
        const int64_t row = vo_clamp(term * pixels + i, band->rows.first, band->rows.end - 1);
        s->frame.rows[i] = band->frame + row * r->input_row;
        s->chroma.rows[i] = band->chroma ? band->chroma + row / 2 * r->chroma_row : NULL;
        slots[i] = band->ring + slot * band->slot_vectors;
        slot = slot + 1 < band->slots ? slot + 1 : 0;
    }
    WITH_CONSTANT_KIND(r, sum_across(ROUNDS, COLOURS, band, slots));
}

static visops_status prepare(vo_kernel *kernel) {
    static const frame_pass pass = {VO_LANES, scratch_bytes, start, resize};
    const resample_job r = vo_resample_job(kernel->problem, NULL);
    if (r.rounds && pillow_goes_down_first(r.y, r.x))
        return vo_decline("Pillow shrinks a frame this tall down first");
    return vo_frames_prepare(&pass, kernel);
}

const vo_variant VO_SIMD_NAME(vo_preprocess_transposed) = {
    .name = "transposed",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = FRAME_KNOBS,
    .propose = vo_frames_propose,
    .prepare = prepare,
    .run = vo_frames_run,
};
