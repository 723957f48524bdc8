// preprocess pixel by pixel without workspace, for any size and either order of the passes. Its
// scalar arithmetic limits it.
#include "arch/simd.h"
#include "kernels/ops/resample/resample.h"

enum { COLUMNS = 1024, HELD = 256 }; // of a task, and the taps whose weights are kept

// One output's filter along one axis. A double holds a weight, or Pillow's sums exactly.
typedef struct pass {
    resample_axis axis;
    resample_taps taps;
    bool rounds;
    pillow_filter filter;
    double sum, held[HELD];
} pass;

static double work_out_weight(const pass *p, int32_t tap) {
    if (!p->rounds)
        return resample_weight(p->axis, p->taps, tap);
    return pillow_coefficient(pillow_height(p->axis, p->filter, p->taps.first + tap), p->sum);
}

static void start_pass(pass *p, bool rounds, resample_axis axis, int32_t output) {
    p->axis = axis;
    p->rounds = rounds;
    p->taps = rounds ? resample_reach_of(axis, output) : resample_taps_of(axis, output);
    if (rounds) {
        p->filter = pillow_filter_of(axis, output);
        p->sum = pillow_sum(axis, p->filter);
    }
    for (int32_t tap = 0; tap < vo_min(p->taps.count, HELD); tap++)
        p->held[tap] = work_out_weight(p, tap);
}

VO_INLINE double weight_of(const pass *p, int32_t tap) {
    return tap < HELD ? p->held[tap] : work_out_weight(p, tap);
}

VO_INLINE double level_of(const pass *p, double sum) {
    return p->rounds ? pillow_byte((int32_t)sum + PILLOW_HALF) : sum;
}

static void resize_pixel(const resample_job *r, int64_t image, const pass *down, const pass *across,
                         float *levels) {
    const bool is_down_first = r->rounds && pillow_goes_down_first(r->y, r->x);
    const pass *first = is_down_first ? down : across, *second = is_down_first ? across : down;
    double totals[FRAME_CHANNELS] = {0};
    for (int32_t i = 0; i < second->taps.count; i++) {
        double sums[FRAME_CHANNELS] = {0};
        for (int32_t j = 0; j < first->taps.count; j++) {
            const int32_t y = down->taps.first + (is_down_first ? j : i),
                          x = across->taps.first + (is_down_first ? i : j);
            const double weight = weight_of(first, j);
            VO_UNROLL for (int c = 0; c < FRAME_CHANNELS; c++) {
                sums[c] += weight * frame_colour(r, image, y, x, c);
            }
        }
        const double weight = weight_of(second, i);
        for (int c = 0; c < FRAME_CHANNELS; c++)
            totals[c] += weight * level_of(first, sums[c]);
    }
    for (int c = 0; c < FRAME_CHANNELS; c++)
        levels[c] = (float)level_of(second, totals[c]);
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
    const bool is_covered = y >= 0 && y < r->y.out;
    pass down, across;
    if (is_covered)
        start_pass(&down, r->rounds, r->y, y);
    for (int32_t column = left; column < vo_min(left + COLUMNS, r->width); column++) {
        const int32_t x = column - r->left;
        const bool is_inside = is_covered && x >= 0 && x < r->x.out;
        float levels[FRAME_CHANNELS] = {0};
        if (is_inside) {
            start_pass(&across, r->rounds, r->x, x);
            resize_pixel(r, image, &down, &across, levels);
        }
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
