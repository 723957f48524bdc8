// preprocess's pass across for two taps, with columns in the SIMD lanes. It copies each column's
// two pixels as one word of eight bytes, and skips those between. Memory limits it where frames
// shrink much, and else those copies.
#include "kernels/ops/resample/cpu/frames.h"

enum { TAPS = 2, WORD = 8 };

typedef uint64_t word_vector __attribute__((vector_size(VO_VECTOR_BYTES)));

typedef struct scratch {
    int64_t whole;        // the first columns, whose words end within the window
    uint32_t *offsets;    // of each column's first pixel, in bytes
    float *weights[TAPS]; // beside a lone tap, the second is 0
    uint64_t *words[2];   // of the even columns, and of the odd ones
} scratch;

static scratch carve(vo_arena *arena, int64_t columns) {
    const int64_t room = vo_round_up(columns, GROUP_COLUMNS);
    VO_CARVE(arena, scratch, 1);
    scratch s = {.offsets = VO_CARVE(arena, uint32_t, room)};
    for (int i = 0; i < 2; i++) {
        s.weights[i] = VO_CARVE(arena, float, room);
        s.words[i] = VO_CARVE(arena, uint64_t, room / 2);
    }
    return s;
}

static int64_t scratch_bytes(const resample_job *r, int64_t columns) {
    (void)r;
    vo_arena arena = {0};
    carve(&arena, columns);
    return arena.used;
}

static void start(const frame_band *band) {
    vo_arena arena = vo_arena_at(band->scratch);
    scratch s = carve(&arena, band->columns);
    const int64_t bytes = band->job->input_pixel;
    const float *weights = (const float *)band->words;
    for (int64_t x = 0; x < vo_round_up(band->columns, GROUP_COLUMNS); x++) {
        const term_range range = x < band->columns ? band->ranges[x] : (term_range){0, 0};
        s.offsets[x] = (uint32_t)(range.first * bytes);
        for (int tap = 0; tap < TAPS; tap++)
            s.weights[tap][x] = tap < range.count ? weights[x * band->words_pitch + tap] : 0;
        s.words[x % 2][x / 2] = 0;
        s.whole += range.count && (band->pixels.end - range.first) * bytes >= WORD;
    }
    *(scratch *)band->scratch = s;
}

// A row of the frame, and the bytes from it to the one that is needed next.
typedef struct source {
    const uint8_t *row;
    int64_t ahead;
} source;

// Of NV12, a word has four bytes of luma and four of chroma.
VO_INLINE void copy_word(bool is_nv12, char *to, source frame, source chroma, uint32_t offset,
                         int64_t left) {
    memcpy(to, frame.row + offset, (size_t)vo_min(left, is_nv12 ? WORD / 2 : WORD));
    if (is_nv12)
        memcpy(to + WORD / 2, chroma.row + (offset & ~1U), left + (offset & 1) > 2 ? 4 : 2);
}

VO_INLINE void gather(bool is_nv12, const frame_band *band, scratch s, source frame,
                      source chroma) {
    int64_t x = 0;
    for (; x + 4 <= s.whole; x += 4) {
        VO_UNROLL for (int i = 0; i < 4; i++) {
            const uint32_t offset = s.offsets[x + i];
            if (i % 2 == 0)
                vo_prefetch(i && is_nv12 ? chroma.row : frame.row,
                            offset + (i && is_nv12 ? chroma.ahead : frame.ahead));
            copy_word(is_nv12, (char *)&s.words[i % 2][(x >> 1) + i / 2], frame, chroma, offset,
                      WORD);
        }
    }
    for (const int64_t end = band->pixels.end * band->job->input_pixel; x < band->columns; x++) {
        char *to = (char *)&s.words[x % 2][x / 2];
        if (x < s.whole)
            copy_word(is_nv12, to, frame, chroma, s.offsets[x], WORD);
        else
            copy_word(is_nv12, to, frame, chroma, s.offsets[x], end - s.offsets[x]);
    }
}

// `halves` are those of the columns' words.
VO_INLINE vo_vec colour_of(visops_frame_format format, const yuv_matrix *matrix,
                           const vo_vec *halves, vo_vec_bits offsets, int tap, int c) {
    if (format == VISOPS_FORMAT_GREY8)
        return level_at(halves, tap);
    if (format != VISOPS_FORMAT_NV12)
        return level_at(halves, tap * (format == VISOPS_FORMAT_RGB8 ? 3 : 4) + c);
    // After an odd pixel, the next block begins.
    const vo_vec uv = tap ? (vo_vec)((vo_vec_bits)halves[1] >> (offsets & 1) * 16) : halves[1];
    return yuv_levels(matrix, c, level_at(halves, tap), level_at(&uv, 0), level_at(&uv, 1));
}

VO_INLINE void blend(visops_frame_format format, const frame_band *band, scratch s,
                     vo_vec *restrict slot) {
    const yuv_matrix *restrict matrix = &band->job->to_levels;
    const int colours = format == VISOPS_FORMAT_GREY8 ? 1 : FRAME_CHANNELS;
    for (int64_t x = 0, end = band->columns; x < end; slot += GROUP_VECTORS) {
        VO_UNROLL for (int half = 0; half < 2; half++, x += VO_LANES) {
            const word_vector even = (word_vector)vo_vec_load(VISOPS_F32, s.words[0], x),
                              odd = (word_vector)vo_vec_load(VISOPS_F32, s.words[1], x);
            const vo_vec halves[] = {(vo_vec)((even & UINT32_MAX) | odd << 32),
                                     (vo_vec)(even >> 32 | (odd & ~(uint64_t)UINT32_MAX))};
            const vo_vec_bits offsets = (vo_vec_bits)vo_vec_load(VISOPS_F32, s.offsets, x);
            const vo_vec left = vo_vec_load(VISOPS_F32, s.weights[0], x),
                         right = vo_vec_load(VISOPS_F32, s.weights[1], x);
            VO_UNROLL for (int c = 0; c < colours; c++) {
                slot[2 * c + half] =
                    vo_fma(right, colour_of(format, matrix, halves, offsets, 1, c),
                           left * colour_of(format, matrix, halves, offsets, 0, c));
            }
        }
    }
}

static void resize(const frame_band *band, int32_t y, int32_t next) {
    const resample_job *r = band->job;
    const scratch s = *(const scratch *)band->scratch;
    next = next < band->rows.end ? next : y;
    const source frame = {band->frame + y * r->input_row, (next - y) * r->input_row};
    vo_vec *slot = band->ring + y % band->slots * band->slot_vectors;
    if (r->format == VISOPS_FORMAT_NV12) {
        gather(true, band, s, frame,
               (source){band->chroma + y / 2 * r->chroma_row, (next / 2 - y / 2) * r->chroma_row});
        blend(VISOPS_FORMAT_NV12, band, s, slot);
        return;
    }
    gather(false, band, s, frame, frame);
    if (r->format == VISOPS_FORMAT_RGB8)
        blend(VISOPS_FORMAT_RGB8, band, s, slot);
    else if (r->format == VISOPS_FORMAT_RGBA8)
        blend(VISOPS_FORMAT_RGBA8, band, s, slot);
    else
        blend(VISOPS_FORMAT_GREY8, band, s, slot);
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
