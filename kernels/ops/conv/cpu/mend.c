// Folding adds weights before it multiplies them. Their sum may overflow where no product does, and
// an infinite input no longer meets each weight's own sign. Either leaves a result that is not
// finite, so computing those again tap by tap gives the convolution's meaning for all values.
#include "arch/simd_masks.h"
#include "kernels/cpu/reduce.h"
#include "kernels/ops/conv/cpu/product.h"

enum { SIDE = 3, TAPS = SIDE * SIDE };

static bool are_finite(const float *sums, int64_t pixels, int64_t outputs) {
    vo_vec_i32 is_not_finite = {0};
    for (int64_t j = 0; j < outputs; j += VO_LANES)
        for (int64_t pixel = 0; pixel < pixels; pixel++)
            is_not_finite |= vo_is_nan(0 * vo_vec_load_lanes(VISOPS_F32, sums, pixel * NR + j, 0,
                                                             vo_min(outputs - j, VO_LANES)));
    return !vo_lane_bits(is_not_finite);
}

// window[channel][tap], as the weights lie.
static void gather_window(const conv_input *in, int64_t image, span channels, int64_t pixel,
                          float *window) {
    for (int64_t tap = 0; tap < TAPS; tap++) {
        const int64_t y = (pixel / (2 * in->w) + tap / SIDE - 1) >> 1;
        const int64_t x = (pixel % (2 * in->w) + tap % SIDE - 1) >> 1;
        const bool is_inside = y >= 0 && y < in->h && x >= 0 && x < in->w;
        const int64_t at = image * in->strides.image + (y * in->w + x) * in->strides.pixel;
        for (int64_t c = 0; c < channels.count; c++)
            window[c * TAPS + tap] =
                is_inside ? vo_scalar_load(in->dtype, in->data,
                                           at + (channels.first + c) * in->strides.channel)
                          : 0;
    }
}

static float dot(visops_dtype dtype, const void *weight, int64_t first, const float *window,
                 int64_t count) {
    vo_vec sum = {0};
    for (int64_t k = 0; k < count; k += VO_LANES) {
        const int64_t lanes = vo_min(count - k, VO_LANES);
        sum = vo_fma(vo_vec_load_lanes(dtype, weight, first + k, 0, lanes),
                     vo_vec_load_lanes(VISOPS_F32, window, k, 0, lanes), sum);
    }
    return vo_sum_of_lanes(sum);
}

// Its short sums are added in f64, so it rounds no more often than the folded product.
static void mend_pixel(const conv_product *p, const conv_input *input, const void *weight,
                       const float *bias, const conv_results *results, int64_t pixel, float *sums) {
    const span outputs = results->channels;
    const int64_t first_channel = outputs.first / p->outputs * p->channels;
    double totals[NR] = {0};
    for (int64_t c = 0; c < p->channels; c += VO_LANES) {
        const span channels = {first_channel + c, vo_min(p->channels - c, VO_LANES)};
        float window[VO_LANES * TAPS];
        gather_window(input, results->image, channels, pixel, window);
        for (int64_t j = 0; j < outputs.count; j++)
            totals[j] +=
                dot(p->weight_dtype, weight, ((outputs.first + j) * p->channels + c) * TAPS, window,
                    channels.count * TAPS);
    }
    for (int64_t j = 0; j < outputs.count; j++)
        if (!isfinite(sums[j]))
            sums[j] = (float)(totals[j] + bias[j]);
}

void vo_conv_mend(const conv_product *product, const conv_input *input, const void *weight,
                  const float *bias, const conv_results *results, float *sums) {
    const walk pixels = results->pixels;
    if (are_finite(sums, pixels.count, results->channels.count))
        return;
    for (int64_t i = 0; i < pixels.count; i++)
        if (!are_finite(sums + i * NR, 1, results->channels.count))
            mend_pixel(product, input, weight, bias, results, pixels.first + i * pixels.step,
                       sums + i * NR);
}
