// preprocess pixel by pixel without workspace, for any size. It works out each weight where it
// needs it, which limits it.
#include "arch/simd.h"
#include "kernels/ops/resample/resample.h"

enum { COLUMNS = 1024 }; // of a task

static void filter_pixel(const resample_job *r, int64_t image, int32_t y, int32_t x,
                         float *levels) {
    const resample_taps down = resample_taps_of(r->y, y), across = resample_taps_of(r->x, x);
    for (int32_t i = 0; i < down.count; i++) {
        float sums[FRAME_CHANNELS] = {0};
        for (int32_t j = 0; j < across.count; j++) {
            const float weight = resample_weight(r->x, across, j);
            for (int c = 0; c < FRAME_CHANNELS; c++)
                sums[c] += weight * frame_colour(r, image, down.first + i, across.first + j, c);
        }
        const float weight = resample_weight(r->y, down, i);
        for (int c = 0; c < FRAME_CHANNELS; c++)
            levels[c] += weight * sums[c];
    }
}

typedef struct pass {
    resample_axis axis;
    resample_taps taps;
    pillow_filter filter;
    double sum;
} pass;

static pass pass_of(resample_axis axis, int32_t output) {
    const pillow_filter filter = pillow_filter_of(axis, output);
    return (pass){axis, resample_reach_of(axis, output), filter, pillow_sum(axis, filter)};
}

static int32_t coefficient_of(const pass *p, int32_t pixel) {
    return pillow_coefficient(pillow_height(p->axis, p->filter, pixel), p->sum);
}

static void round_pixel(const resample_job *r, int64_t image, int32_t y, int32_t x, float *levels) {
    const bool is_down_first = pillow_goes_down_first(r->y, r->x);
    const pass first = is_down_first ? pass_of(r->y, y) : pass_of(r->x, x),
               second = is_down_first ? pass_of(r->x, x) : pass_of(r->y, y);
    int32_t totals[FRAME_CHANNELS] = {PILLOW_HALF, PILLOW_HALF, PILLOW_HALF};
    for (int32_t i = second.taps.first; i < second.taps.first + second.taps.count; i++) {
        int32_t sums[FRAME_CHANNELS] = {PILLOW_HALF, PILLOW_HALF, PILLOW_HALF};
        for (int32_t j = first.taps.first; j < first.taps.first + first.taps.count; j++) {
            const int32_t coefficient = coefficient_of(&first, j);
            for (int c = 0; c < FRAME_CHANNELS; c++)
                sums[c] += coefficient * (int32_t)frame_colour(r, image, is_down_first ? j : i,
                                                               is_down_first ? i : j, c);
        }
        const int32_t coefficient = coefficient_of(&second, i);
        for (int c = 0; c < FRAME_CHANNELS; c++)
            totals[c] += coefficient * pillow_byte(sums[c]);
    }
    for (int c = 0; c < FRAME_CHANNELS; c++)
        levels[c] = (float)pillow_byte(totals[c]);
}

static void store(const resample_job *r, int64_t at, float value) {
    for (int time = 0; time < r->repeat; time++, at += r->output_time) {
        if (r->dtype == VISOPS_U8)
            ((uint8_t *)r->output)[at] = (uint8_t)vo_clamp(lrintf(value), 0, 255);
        else
            vo_scalar_store(r->dtype, r->output, at, value);
    }
}

static void preprocess_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const resample_job *r = argument;
    const int64_t tiles = vo_ceil_div(r->width, COLUMNS), image = task / tiles / r->height;
    const int32_t row = (int32_t)(task / tiles % r->height), y = row - r->top;
    const int32_t left = (int32_t)(task % tiles * COLUMNS);
    const int64_t start = image * r->output_image + resample_row_offset(r, row);
    for (int32_t column = left; column < vo_min(left + COLUMNS, r->width); column++) {
        const int32_t x = column - r->left;
        const bool is_inside = y >= 0 && y < r->y.out && x >= 0 && x < r->x.out;
        float levels[FRAME_CHANNELS] = {0};
        if (is_inside)
            (r->rounds ? round_pixel : filter_pixel)(r, image, y, x, levels);
        const int64_t pixel = start + resample_column_offset(r, column);
        for (int c = 0; c < FRAME_CHANNELS; c++)
            store(r, pixel + c * r->output_channel,
                  is_inside ? levels[c] * r->gain[c] + r->bias[c] : r->fill[c]);
    }
}

static visops_status prepare(vo_kernel *kernel) {
    const resample_job r = vo_resample_job(kernel->problem, NULL);
    kernel->guarantee.error_bound = vo_resample_error_bound(&r);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const resample_job r = vo_resample_job(kernel->problem, call);
    vo_parallel(kernel->device, kernel->device->threads,
                r.images * r.height * vo_ceil_div(r.width, COLUMNS), preprocess_task, &r);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_preprocess_pixels) = {
    .name = "pixels",
    .revision = 3,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .prepare = prepare,
    .run = run,
};
