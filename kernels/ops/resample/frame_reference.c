// preprocess element by element. Of the kernels' code it shares only what defines bytes: Pillow's
// coefficients and NV12's fixed point, which the Python tests hold to Pillow and OpenCV.
#include "kernels/ops/resample/shared.h"

typedef visops_preprocess_desc frame_desc;

// By the standards' own steps.
static double colour_of(const frame_desc *d, int64_t colour, double y, double u, double v) {
    const bool is_709 = d->matrix == VISOPS_MATRIX_BT709, is_full = d->range == VISOPS_RANGE_FULL;
    const double red_share = is_709 ? 0.2126 : 0.299, blue_share = is_709 ? 0.0722 : 0.114;
    const double luma = is_full ? y / 255 : ((is_709 ? y : fmax(y, 16)) - 16) / 219;
    const double swing = is_full ? 255 : 224;
    const double red = luma + 2 * (1 - red_share) * (v - 128) / swing;
    const double blue = luma + 2 * (1 - blue_share) * (u - 128) / swing;
    const double green =
        (luma - red_share * red - blue_share * blue) / (1 - red_share - blue_share);
    return 255 * fmin(fmax(colour == 0 ? red : colour == 1 ? green : blue, 0), 1);
}

typedef struct frame_plane {
    vo_plane plane;
    const resample_job *job;
} frame_plane;

static double colour_at(const vo_plane *plane, int64_t y, int64_t x) {
    const frame_desc *d = plane->desc;
    const visops_tensor *input = &plane->tensors[RESAMPLE_INPUT],
                        *chroma = &plane->tensors[FRAME_CHROMA];
    const uint8_t *pixel = (const uint8_t *)input->data + plane->image * input->strides[0] +
                           y * input->strides[1] + x * input->strides[2];
    if (d->format == VISOPS_FORMAT_GREY8)
        return *pixel;
    if (d->format != VISOPS_FORMAT_NV12)
        return pixel[d->order == VISOPS_ORDER_BGR ? 2 - plane->channel : plane->channel];
    const uint8_t *uv = (const uint8_t *)chroma->data + plane->image * chroma->strides[0] +
                        y / 2 * chroma->strides[1] + x / 2 * chroma->strides[2];
    if (d->round == VISOPS_ROUND_NONE)
        return colour_of(d, plane->channel, *pixel, uv[0], uv[1]);
    const resample_job *job = ((const frame_plane *)plane)->job;
    return yuv_byte(&job->to_bytes, (int)plane->channel, *pixel, uv[0], uv[1]);
}

typedef struct pass {
    resample_axis axis;
    pillow_filter filter;
    double sum;
} pass;

static pass pass_for(resample_axis axis, int64_t position) {
    const pillow_filter filter = pillow_filter_of(axis, (int32_t)position);
    return (pass){axis, filter, pillow_sum(axis, filter)};
}

static int64_t coefficient_of(const pass *p, int64_t pixel) {
    return pillow_coefficient(pillow_height(p->axis, p->filter, (int32_t)pixel), p->sum);
}

static int64_t byte_of(int64_t sum) {
    return vo_clamp((sum + PILLOW_HALF) >> PILLOW_BITS, 0, 255);
}

static double pillow_level(const frame_plane *frame, int64_t y, int64_t x) {
    enum { HELD = 256 };
    const resample_job *job = frame->job;
    const bool is_down_first = pillow_goes_down_first(job->y, job->x);
    const pass down = pass_for(job->y, y), across = pass_for(job->x, x);
    const pass *first = is_down_first ? &down : &across, *second = is_down_first ? &across : &down;
    int64_t total = 0;
    for (int64_t line = second->filter.first; line < second->filter.end; line += HELD) {
        const int64_t count = vo_min(HELD, second->filter.end - line);
        int64_t sums[HELD];
        memset(sums, 0, (size_t)count * sizeof *sums);
        for (int64_t pixel = first->filter.first; pixel < first->filter.end; pixel++) {
            const int64_t coefficient = coefficient_of(first, pixel);
            for (int64_t i = 0; i < count; i++)
                sums[i] += coefficient * (int64_t)colour_at(&frame->plane,
                                                            is_down_first ? pixel : line + i,
                                                            is_down_first ? line + i : pixel);
        }
        for (int64_t i = 0; i < count; i++)
            total += coefficient_of(second, line + i) * byte_of(sums[i]);
    }
    return (double)byte_of(total);
}

// From 0 to 255, but for a filter's overshoot.
static vo_expected resized_level(const frame_plane *frame, int64_t y, int64_t x) {
    const frame_desc *d = frame->plane.desc;
    if (d->round == VISOPS_ROUND_PILLOW) {
        const double level = pillow_level(frame, y, x);
        return (vo_expected){.value = level, .scale = level};
    }
    const vo_filtering how = {d->filter, d->antialias, false};
    const vo_filter down = vo_filter_for(how, d->h, d->size[0], y),
                    across = vo_filter_for(how, d->w, d->size[1], x);
    // The terms of a dark colour cancel.
    return vo_filter_plane(&frame->plane, &down, &across,
                           d->format == VISOPS_FORMAT_NV12 ? 255 : 0);
}

// Its image, channel, row and column.
static void locate(const frame_desc *d, const visops_tensor *output, int64_t offset, int64_t *at) {
    vo_tensor_position(output, offset, at);
    if (!d->patch)
        return;
    const int64_t side = d->patch, merge = d->merge, patch = at[1], feature = at[2];
    const int64_t block = patch / (merge * merge), blocks_across = d->canvas[1] / side / merge;
    const bool is_hwc = d->patch_order == VISOPS_PATCH_HWC;
    const int64_t pixel = (is_hwc ? feature / FRAME_CHANNELS : feature) % (side * side);
    at[1] = is_hwc ? feature % FRAME_CHANNELS : feature / (d->repeat * side * side);
    at[2] = (block / blocks_across * merge + patch / merge % merge) * side + pixel / side;
    at[3] = (block % blocks_across * merge + patch % merge) * side + pixel % side;
}

void vo_preprocess_reference(const void *untyped, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count) {
    const frame_desc *d = untyped;
    const resample_job job = vo_preprocess_job(d, tensors);
    const double bound = vo_resample_error_bound(&job);
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        locate(d, &tensors[operand], element->offset, at);
        const int64_t c = at[1], y = at[2] - d->offset[0], x = at[3] - d->offset[1];
        element->value = d->fills[c];
        element->scale = fabs(d->fills[c]);
        if (y < 0 || y >= d->size[0] || x < 0 || x >= d->size[1])
            continue;
        const vo_expected level =
            resized_level(&(frame_plane){{colour_at, d, tensors, at[0], c}, &job}, y, x);
        if (d->dtype == VISOPS_U8) { // the scale allows for the rounding's half a level
            element->value = fmin(fmax(level.value, 0), 255);
            element->scale = level.scale + (bound > 0 ? 0.5 / bound : 0);
        } else {
            element->value = (level.value / 255 - d->mean[c]) / d->std[c];
            element->scale = (level.scale / 255 + fabs(d->mean[c])) / fabs(d->std[c]);
        }
    }
}
