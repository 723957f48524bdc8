// mask_postprocess pixel by pixel in floating point, sharing no code with the kernels.
#include "kernels/ops/resample/reference.h"

#include "core/dtype.h"

#include <float.h>
#include <stdlib.h>

typedef visops_mask_postprocess_desc logits_desc;

// Every way from a mask's pixel to a logit along one axis, through the canvas if there is one.
typedef struct paths {
    int count;
    int64_t pixels[4];
    double weights[4];
} paths;

static paths paths_for(const logits_desc *d, int axis, int64_t position) {
    const vo_filtering bilinear = {VISOPS_FILTER_BILINEAR, false, false};
    const int64_t in = axis ? d->w : d->h, canvas = d->canvas[0] ? d->canvas[axis] : in;
    const vo_filter last =
        vo_filter_for(bilinear, d->canvas[0] ? d->crop[axis] : in, d->size[axis], position);
    paths p = {0};
    for (int64_t i = last.first; i < last.end; i++) {
        const vo_filter first = vo_filter_for(bilinear, in, canvas, d->offset[axis] + i);
        for (int64_t j = first.first; j < first.end; j++) {
            p.pixels[p.count] = j;
            p.weights[p.count++] = vo_filter_weight(&last, i) * vo_filter_weight(&first, j);
        }
    }
    return p;
}

// A logit, and the same sum over magnitudes.
typedef struct logit {
    double value, scale;
} logit;

static logit sum_down(const visops_tensor *input, int64_t mask, const paths *y, int64_t column) {
    logit sum = {0, 0};
    for (int i = 0; i < y->count; i++) {
        const double term = y->weights[i] * vo_load(input->dtype, input->data,
                                                    mask * input->strides[0] +
                                                        y->pixels[i] * input->strides[1] + column);
        sum = (logit){sum.value + term, sum.scale + fabs(term)};
    }
    return sum;
}

static logit add_tap(logit sum, double weight, logit tap) {
    return (logit){sum.value + weight * tap.value, sum.scale + weight * tap.scale};
}

// Results come as a pair: if every pixel within the error bound of a threshold falls below it, and
// if every one falls above.
enum { SURELY, POSSIBLY };

static bool is_above(const logits_desc *d, logit pixel, double shift, int how, double bound) {
    const double scale = pixel.scale + fabs(d->threshold) + fabs(shift);
    const double slack =
        scale == 0 || isinf(scale) ? 0 : bound * (scale > FLT_MIN ? scale : FLT_MIN);
    return pixel.value > d->threshold + shift + (how == SURELY ? slack : -slack);
}

// An element that may be anything between two integers gets the scale that allows just that.
static void expect_between(vo_expected *element, int64_t a, int64_t b) {
    element->value = (double)(a + b) / 2;
    element->scale = a == b ? 1 : ((double)llabs(a - b) / 2 + 0.25) / vo_logit_error_bound();
}

static void expect_byte(const logits_desc *d, const visops_tensor *tensors, vo_expected *element) {
    const int pixels = d->out == VISOPS_MASK_BITS ? 8 : 1;
    int64_t at[3], byte[2] = {0, 0};
    vo_tensor_position(&tensors[RESAMPLE_OUTPUT], element->offset, at);
    const paths y = paths_for(d, 0, at[1]);
    for (int bit = 0; bit < pixels && at[2] * pixels + bit < d->size[1]; bit++) {
        const paths x = paths_for(d, 1, at[2] * pixels + bit);
        logit pixel = {0, 0};
        for (int i = 0; i < x.count; i++)
            pixel = add_tap(pixel, x.weights[i],
                            sum_down(&tensors[RESAMPLE_INPUT], at[0], &y, x.pixels[i]));
        for (int how = SURELY; how <= POSSIBLY; how++)
            byte[how] |= is_above(d, pixel, 0, how, vo_logit_error_bound()) << (pixels - 1 - bit);
    }
    expect_between(element, byte[SURELY], byte[POSSIBLY]);
}

static void count_pixel(const logits_desc *d, logit pixel, int64_t x, int64_t y, int how,
                        int64_t *stats) {
    const double bound = vo_logit_error_bound();
    stats[VISOPS_MASK_ABOVE_HIGH] += is_above(d, pixel, d->margin, how, bound);
    stats[VISOPS_MASK_ABOVE_LOW] += is_above(d, pixel, -d->margin, how, bound);
    if (!is_above(d, pixel, 0, how, bound))
        return;
    const bool is_first = !stats[VISOPS_MASK_AREA]++;
    stats[VISOPS_MASK_X1] = is_first ? x : vo_min(stats[VISOPS_MASK_X1], x);
    stats[VISOPS_MASK_Y1] = is_first ? y : stats[VISOPS_MASK_Y1];
    stats[VISOPS_MASK_X2] = vo_max(stats[VISOPS_MASK_X2], x);
    stats[VISOPS_MASK_Y2] = y;
}

// `columns` has the paths of every column, and `line` room for a row of logits.
static void count_mask(const logits_desc *d, const visops_tensor *input, int64_t mask,
                       const paths *columns, logit *line, int64_t stats[2][VISOPS_MASK_STATS]) {
    memset(stats, 0, 2 * sizeof *stats);
    for (int64_t y = 0; y < d->size[0]; y++) {
        const paths down = paths_for(d, 0, y);
        for (int64_t column = 0; column < d->w; column++)
            line[column] = sum_down(input, mask, &down, column);
        for (int64_t x = 0; x < d->size[1]; x++) {
            logit pixel = {0, 0};
            for (int i = 0; i < columns[x].count; i++)
                pixel = add_tap(pixel, columns[x].weights[i], line[columns[x].pixels[i]]);
            count_pixel(d, pixel, x, y, SURELY, stats[SURELY]);
            count_pixel(d, pixel, x, y, POSSIBLY, stats[POSSIBLY]);
        }
    }
    // A mask that may be empty may also be any one of its pixels.
    for (int i = 0; i < 2 && !stats[SURELY][VISOPS_MASK_AREA]; i++)
        stats[POSSIBLY][VISOPS_MASK_X1 + i] = stats[POSSIBLY][VISOPS_MASK_X2 + i];
}

static void expect_stats(const logits_desc *d, const visops_tensor *input, vo_expected *elements,
                         int64_t count) {
    paths *columns = calloc((size_t)d->size[1], sizeof *columns);
    logit *line = calloc((size_t)d->w, sizeof *line);
    for (int64_t x = 0; columns && x < d->size[1]; x++)
        columns[x] = paths_for(d, 1, x);
    int64_t stats[2][VISOPS_MASK_STATS] = {{0}}, counted = -1;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t mask = element->offset / VISOPS_MASK_STATS,
                      i = element->offset % VISOPS_MASK_STATS;
        if (!columns || !line) {
            element->scale = VO_SCALE_OUT_OF_MEMORY;
            continue;
        }
        if (mask != counted)
            count_mask(d, input, counted = mask, columns, line, stats);
        expect_between(element, stats[SURELY][i], stats[POSSIBLY][i]);
    }
    free(columns);
    free(line);
}

void vo_postprocess_reference(const void *desc, const visops_tensor *tensors, int operand,
                              vo_expected *elements, int64_t count) {
    if (operand == MASK_STATS)
        expect_stats(desc, &tensors[RESAMPLE_INPUT], elements, count);
    for (int64_t i = 0; operand != MASK_STATS && i < count; i++)
        expect_byte(desc, tensors, &elements[i]);
}
