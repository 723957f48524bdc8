#include "kernels/ops/resample/cpu/terms.h"

static term_range tabulate_weights(resample_axis axis, int32_t output, float *weights) {
    const resample_taps taps = resample_taps_of(axis, output);
    for (int32_t tap = 0; tap < taps.count; tap++)
        weights[tap] = resample_weight(axis, taps, tap);
    return (term_range){taps.first, taps.count};
}

// A term has both pixels' low parts, and then their high ones.
static term_range tabulate_coefficients(resample_axis axis, int32_t output, int16_t (*terms)[4]) {
    enum { HELD = 256 }; // heights, as Lanczos's are costly
    const pillow_filter filter = pillow_filter_of(axis, output);
    double heights[HELD], sum = 0;
    for (int32_t pixel = filter.first; pixel < filter.end; pixel++)
        sum += heights[(pixel - filter.first) % HELD] = pillow_height(axis, filter, pixel);
    const int32_t held = filter.end - filter.first <= HELD ? filter.end - filter.first : 0;

    const resample_taps taps = resample_reach_of(axis, output);
    const int32_t end = taps.first + taps.count;
    const term_range range = {taps.first / 2, (end + 1) / 2 - taps.first / 2};
    memset(terms[0], 0, sizeof *terms);
    memset(terms[range.count - 1], 0, sizeof *terms);
    for (int32_t pixel = taps.first; pixel < end; pixel++) {
        const int32_t at = pixel - filter.first;
        const int32_t coefficient = pillow_coefficient(
            at >= 0 && at < held ? heights[at] : pillow_height(axis, filter, pixel), sum);
        int16_t *parts = &terms[pixel / 2 - range.first][pixel % 2];
        parts[0] = (int16_t)(coefficient & ((1 << LOW_BITS) - 1));
        parts[2] = (int16_t)(coefficient >> LOW_BITS);
    }
    return range;
}

void vo_tabulate_terms(const term_table *table, bool rounds, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        const int32_t output = (int32_t)(table->outputs.first + i);
        void *words = table->words + i * table->pitch;
        table->ranges[i] = rounds ? tabulate_coefficients(table->axis, output, words)
                                  : tabulate_weights(table->axis, output, words);
    }
}
