// preprocess's pass across for two taps, with columns in the SIMD lanes. It copies each tap's pixel
// to a word, and so touches no other. Memory limits it where frames shrink, and else those copies.
#include "kernels/ops/resample/cpu/frames.h"

enum { TAPS = 2 };

// A lone tap comes twice, and the second time with the weight 0.
typedef struct scratch {
    int64_t *whole; // the columns whose pixels may be read as words
    int32_t *pixels[TAPS];
    float *weights[TAPS];
    uint32_t *words[TAPS];
} scratch;

static scratch carve(vo_arena *arena, int64_t columns) {
    const int64_t room = vo_round_up(columns, GROUP_COLUMNS);
    scratch s = {.whole = VO_CARVE(arena, int64_t, 1)};
    for (int tap = 0; tap < TAPS; tap++) {
        s.pixels[tap] = VO_CARVE(arena, int32_t, room);
        s.weights[tap] = VO_CARVE(arena, float, room);
        s.words[tap] = VO_CARVE(arena, uint32_t, room);
    }
    return s;
}

static int64_t scratch_bytes(const resample_job *r, int64_t columns) {
    (void)r;
    vo_arena arena = {0};
    carve(&arena, columns);
    return arena.used;
}

static scratch scratch_of(const frame_band *band) {
    vo_arena arena = vo_arena_at(band->scratch);
    return carve(&arena, band->columns);
}

static void start(const frame_band *band) {
    const scratch s = scratch_of(band);
    const int64_t bytes = band->job->input_pixel;
    *s.whole = 0;
    for (int64_t x = 0; x < vo_round_up(band->columns, GROUP_COLUMNS); x++) {
        const term_range range = x < band->columns ? band->ranges[x] : (term_range){0, 0};
        const float *weights =
            (const float *)band->words + vo_min(x, band->columns) * band->words_pitch;
        for (int tap = 0; tap < TAPS; tap++) {
            s.pixels[tap][x] = range.first + (tap < range.count ? tap : 0);
            s.weights[tap][x] = tap < range.count ? weights[tap] : 0;
            s.words[tap][x] = 0;
        }
        *s.whole += range.count && (band->pixels.end - s.pixels[1][x]) * bytes >= 4;
    }
}

// An NV12 pixel becomes U, V and Y.
VO_INLINE uint32_t word_of(int bytes, bool is_whole, const uint8_t *row, const uint8_t *chroma,
                           int64_t pixel) {
    uint32_t word = 0;
    memcpy(&word, row + pixel * bytes, is_whole && bytes > 1 ? sizeof word : (size_t)bytes);
    if (bytes > 1 || !chroma)
        return word;
    uint16_t uv;
    memcpy(&uv, chroma + (pixel & ~1), sizeof uv);
    return word << 16 | uv;
}

// It prefetches the same pixels, `ahead` and `chroma_ahead` bytes further on.
VO_INLINE void gather(int bytes, const frame_band *band, const scratch *s, const uint8_t *row,
                      const uint8_t *chroma, int64_t ahead, int64_t chroma_ahead) {
    const int32_t *restrict left = s->pixels[0], *restrict right = s->pixels[1];
    uint32_t *restrict left_words = s->words[0], *restrict right_words = s->words[1];
    int64_t x = 0;
    for (const int64_t whole = *s->whole & ~1; x < whole; x += 2) {
        vo_prefetch(row, (int64_t)left[x] * bytes + ahead);
        if (chroma)
            vo_prefetch(chroma, left[x] + chroma_ahead);
        VO_UNROLL for (int i = 0; i < 2; i++) {
            left_words[x + i] = word_of(bytes, true, row, chroma, left[x + i]);
            right_words[x + i] = word_of(bytes, true, row, chroma, right[x + i]);
        }
    }
    for (; x < band->columns; x++) {
        left_words[x] = word_of(bytes, false, row, chroma, left[x]);
        right_words[x] = word_of(bytes, false, row, chroma, right[x]);
    }
}

VO_INLINE void blend(visops_frame_format format, const frame_band *band, const scratch *s,
                     vo_vec *restrict slot) {
    const yuv_matrix matrix = band->job->to_levels;
    for (int64_t i = 0, end = vo_ceil_div(band->columns, GROUP_COLUMNS) * 2; i < end; i++) {
        vo_vec sums[FRAME_CHANNELS] = {{0}};
        VO_UNROLL for (int tap = 0; tap < TAPS; tap++) {
            const vo_vec word = vo_vec_load(VISOPS_F32, s->words[tap], i * VO_LANES),
                         weight = vo_vec_load(VISOPS_F32, s->weights[tap], i * VO_LANES);
            VO_UNROLL for (int c = 0; c < FRAME_CHANNELS; c++) {
                const vo_vec level = format == VISOPS_FORMAT_NV12
                                         ? yuv_levels(&matrix, c, level_at(&word, 2),
                                                      level_at(&word, 0), level_at(&word, 1))
                                         : level_at(&word, format == VISOPS_FORMAT_GREY8 ? 0 : c);
                sums[c] = vo_fma(weight, level, sums[c]);
            }
        }
        VO_UNROLL for (int64_t c = 0; c < FRAME_CHANNELS; c++) {
            slot[i / 2 * GROUP_VECTORS + 2 * c + i % 2] = sums[c];
        }
    }
}

static void resize(const frame_band *band, int32_t y, int32_t next) {
    const resample_job *r = band->job;
    const scratch s = scratch_of(band);
    next = next < band->rows.end ? next : y;
    const uint8_t *row = band->frame + y * r->input_row;
    const int64_t ahead = (next - y) * r->input_row;
    vo_vec *slot = band->ring + y % band->slots * band->slot_vectors;
    if (band->chroma) {
        gather(1, band, &s, row, band->chroma + y / 2 * r->chroma_row, ahead,
               (next / 2 - y / 2) * r->chroma_row);
        blend(VISOPS_FORMAT_NV12, band, &s, slot);
    } else if (r->format == VISOPS_FORMAT_GREY8) {
        gather(1, band, &s, row, NULL, ahead, 0);
        blend(VISOPS_FORMAT_GREY8, band, &s, slot);
    } else {
        if (r->format == VISOPS_FORMAT_RGB8)
            gather(3, band, &s, row, NULL, ahead, 0);
        else
            gather(4, band, &s, row, NULL, ahead, 0);
        blend(VISOPS_FORMAT_RGB8, band, &s, slot);
    }
}

static visops_status prepare(vo_kernel *kernel) {
    static const frame_pass pass = {1, scratch_bytes, start, resize};
    const resample_job r = vo_resample_job(kernel->problem, NULL);
    if (r.rounds || r.x.filter != RESAMPLE_TRIANGLE || resample_most_taps(r.x) > TAPS)
        return vo_decline("it takes only a triangle of two taps across, without rounding");
    return vo_frames_prepare(&pass, kernel);
}

const vo_variant VO_SIMD_NAME(vo_preprocess_gathered) = {
    .name = "gathered",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = FRAME_KNOBS,
    .propose = vo_frames_propose,
    .prepare = prepare,
    .run = vo_frames_run,
};
