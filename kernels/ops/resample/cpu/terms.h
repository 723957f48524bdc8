// Tables of each output's weights, and the sum that both passes take over them.
//
// Without rounding, a term is a pixel, and has a float for its weight. With Pillow's, it is an even
// pixel and the next, in the halves of a lane. Each coefficient is then split in two of 16 bits, so
// two dot products take both pixels exactly.
#pragma once

#include "arch/simd_integers.h"
#include "kernels/cpu/arena.h"
#include "kernels/ops/resample/resample.h"

#define vo_tabulate_terms VO_ISA_NAME(vo_tabulate_terms)

enum { LOW_BITS = 11 }; // of a coefficient

typedef struct term_range {
    int32_t first, count;
} term_range;

// For the outputs of one axis that lie on the canvas.
typedef struct term_table {
    resample_axis axis;
    resample_window outputs;
    int64_t most_terms, pitch; // of an output; the second in words
    term_range *ranges;
    int32_t *words;
} term_table;

VO_INLINE int pixels_in_term(bool rounds) {
    return 1 + rounds;
}

static inline term_table carve_terms(vo_arena *arena, bool rounds, resample_axis axis,
                                     int32_t offset, int32_t canvas) {
    const int32_t taps = resample_most_taps(axis);
    term_table table = {axis, resample_visible(axis, offset, canvas),
                        .most_terms = rounds ? taps / 2 + 1 : taps};
    table.pitch = table.most_terms * pixels_in_term(rounds);
    table.ranges = VO_CARVE(arena, term_range, vo_min(axis.out, canvas));
    table.words = VO_CARVE(arena, int32_t, vo_min(axis.out, canvas) * table.pitch);
    return table;
}

// Fills the entries from `first` to before `end`.
void vo_tabulate_terms(const term_table *table, bool rounds, int64_t first, int64_t end);

// Floats use only `low`.
typedef struct term_sum {
    vo_vec low;
    vo_ints high;
} term_sum;

VO_INLINE void start_sums(bool rounds, int width, term_sum *sums) {
    VO_UNROLL for (int i = 0; i < width; i++) {
        sums[i] = (term_sum){(vo_vec)vo_ints_splat(false, rounds ? PILLOW_HALF : 0), {0}};
    }
}

// Each term is `width` vectors, and they lie `stride` apart.
VO_INLINE void add_terms(bool rounds, int width, const vo_vec *terms, int64_t stride,
                         const int32_t *words, int64_t count, term_sum *sums) {
    for (; count > 0; count--, terms += stride, words += pixels_in_term(rounds)) {
        const vo_ints low = vo_ints_splat(false, words[0]),
                      high = vo_ints_splat(false, words[rounds]);
        VO_UNROLL for (int i = 0; i < width; i++) {
            if (rounds) {
                sums[i].low = (vo_vec)((vo_ints)sums[i].low + vo_dot_pairs((vo_ints)terms[i], low));
                sums[i].high += vo_dot_pairs((vo_ints)terms[i], high);
            } else {
                sums[i].low = vo_fma((vo_vec)low, terms[i], sums[i].low);
            }
        }
    }
}

// Pillow's, before it is clamped.
VO_INLINE vo_ints whole_level(term_sum sum) {
    return (vo_ints)((vo_vec_bits)sum.low + ((vo_vec_bits)sum.high << LOW_BITS)) >> PILLOW_BITS;
}
