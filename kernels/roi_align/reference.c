// RoIAlign sample by sample, sharing no code with the kernels; and the boxes to test and tune on.
#include "kernels/roi_align/roi_align.h"

#include "core/dtype.h"

#include <math.h>
#include <stdlib.h>

typedef struct axis {
    bool in_f64;
    double start, bin;
    int64_t grid, size;
} axis;

// Rounding a double operation on floats gives exactly the float operation.
static double rounded(const axis *a, double value) {
    return a->in_f64 ? value : (double)(float)value;
}

// False if the box is not finite along this axis.
static bool make_axis(const visops_roi_align_desc *desc, double low, double high, int64_t size,
                      int64_t bins, axis *a) {
    *a = (axis){.in_f64 = desc->dtype == VISOPS_F64, .size = size};
    const double scale = rounded(a, desc->scale), shift = desc->aligned ? 0.5 : 0;
    a->start = rounded(a, rounded(a, low * scale) - shift);
    const double length = rounded(a, rounded(a, rounded(a, high * scale) - shift) - a->start);
    if (!isfinite(length))
        return false;
    a->bin = rounded(a, (desc->aligned ? length : fmax(length, 1)) / (double)bins);
    a->grid = desc->sampling ? desc->sampling : (int64_t)fmin(fmax(ceil(a->bin), 0), ROI_MAX_GRID);
    return true;
}

// The box's image, or -1 if the row gives zeros.
static int64_t read_box(const visops_roi_align_desc *desc, const visops_tensor *rois, int64_t box,
                        axis *y, axis *x) {
    double row[ROI_BOX_VALUES];
    for (int i = 0; i < ROI_BOX_VALUES; i++)
        row[i] = vo_load(rois->dtype, rois->data, box * ROI_BOX_VALUES + i);
    if (!(row[0] > -1 && row[0] < (double)desc->n) ||
        !make_axis(desc, row[2], row[4], desc->h, desc->pooled[0], y) ||
        !make_axis(desc, row[1], row[3], desc->w, desc->pooled[1], x) || !y->grid || !x->grid)
        return -1;
    return (int64_t)row[0];
}

static double sample_at(const axis *a, int64_t bin, int64_t i) {
    const double origin = rounded(a, a->start + rounded(a, (double)bin * a->bin));
    const double cell = rounded(a, rounded(a, (double)i) + 0.5);
    return rounded(a, origin + rounded(a, rounded(a, cell * a->bin) / rounded(a, (double)a->grid)));
}

// How many of a bin's rising samples are at most `limit`.
static int64_t samples_up_to(const axis *a, int64_t bin, double limit) {
    int64_t count = 0;
    for (int64_t step = ROI_MAX_GRID; step; step /= 2)
        if (count + step <= a->grid && sample_at(a, bin, count + step - 1) <= limit)
            count += step;
    return count;
}

typedef struct range {
    int64_t first, end;
} range;

// Covers all samples that lie in the map, and skips the billions of a huge box that do not.
static range samples_near_map(const axis *a, int64_t bin) {
    if (a->bin < 0 || a->grid <= 16)
        return (range){0, a->grid};
    return (range){samples_up_to(a, bin, -2), samples_up_to(a, bin, 2 * (double)a->size)};
}

typedef struct neighbours {
    int64_t pixel[2];
    double weight[2];
} neighbours;

static bool locate(const axis *a, double position, neighbours *found) {
    if (position < -1 || position > rounded(a, (double)a->size))
        return false;
    position = fmin(fmax(position, 0), (double)(a->size - 1));
    const double below = floor(position);
    *found = (neighbours){{(int64_t)below, vo_min((int64_t)below + 1, a->size - 1)},
                          {1 - (position - below), position - below}};
    return true;
}

static void pool_bin(const visops_tensor *input, int64_t plane, const axis *y, const axis *x,
                     const int64_t bin[2], vo_expected *element) {
    long double sum = 0, magnitude = 0;
    const range rows = samples_near_map(y, bin[0]), columns = samples_near_map(x, bin[1]);
    for (int64_t i = rows.first; i < rows.end; i++) {
        neighbours down, across;
        if (!locate(y, sample_at(y, bin[0], i), &down))
            continue;
        for (int64_t j = columns.first; j < columns.end; j++) {
            if (!locate(x, sample_at(x, bin[1], j), &across))
                continue;
            for (int corner = 0; corner < 4; corner++) {
                const int64_t offset = plane + down.pixel[corner / 2] * input->strides[2] +
                                       across.pixel[corner % 2] * input->strides[3];
                const long double term = (long double)down.weight[corner / 2] *
                                         across.weight[corner % 2] *
                                         vo_load(input->dtype, input->data, offset);
                sum += term;
                magnitude += fabsl(term);
            }
        }
    }
    element->value = (double)(sum / (y->grid * x->grid));
    element->scale = (double)(magnitude / (y->grid * x->grid));
}

void vo_roi_align_reference(const void *desc, const visops_tensor *tensors, int operand,
                            vo_expected *elements, int64_t count) {
    const visops_tensor *input = &tensors[ROI_INPUT];
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        axis y, x;
        vo_tensor_position(&tensors[operand], element->offset, at);
        const int64_t image = read_box(desc, &tensors[ROI_BOXES], at[0], &y, &x);
        element->value = element->scale = 0;
        if (image >= 0)
            pool_bin(input, image * input->strides[0] + at[1] * input->strides[1], &y, &x, at + 2,
                     element);
    }
}

static double log_uniform(vo_random *random, double low, double high) {
    return low * pow(high / low, vo_random_uniform(random));
}

// A detector's boxes: the side log-uniform from 4 to 28 cells (to 40 on a coarse map, which serves
// objects of every size), the aspect from 1/2 to 2, the centre uniform, clipped to the image.
void vo_roi_align_generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const visops_roi_align_desc *desc = untyped;
    const visops_tensor *rois = &tensors[ROI_BOXES];
    for (int64_t box = 0; box < desc->rois; box++) {
        const double side = log_uniform(random, 4, desc->scale <= 1.0 / 16 ? 40 : 28);
        const double stretch = sqrt(log_uniform(random, 0.5, 2));
        const double sizes[2] = {(double)desc->w, (double)desc->h};
        const double halves[2] = {side * stretch / 2, side / stretch / 2};
        const int64_t row = box * ROI_BOX_VALUES, image = box * desc->n / desc->rois;
        vo_store(rois->dtype, rois->data, row, (double)image);
        for (int i = 0; i < 2; i++) {
            const double centre = sizes[i] * vo_random_uniform(random);
            vo_store(rois->dtype, rois->data, row + 1 + i,
                     fmax(centre - halves[i], 0) / desc->scale);
            vo_store(rois->dtype, rois->data, row + 3 + i,
                     fmin(centre + halves[i], sizes[i]) / desc->scale);
        }
    }
}

// The pixels from the first sample's neighbours to the last one's.
static range pixels_under(const axis *a, int64_t bins) {
    const double first = sample_at(a, 0, 0), last = sample_at(a, bins - 1, a->grid - 1);
    const double size = (double)a->size;
    return (range){(int64_t)fmin(fmax(fmin(first, last), 0), size - 1),
                   (int64_t)fmin(fmax(fmax(first, last) + 2, 1), size)};
}

// The output, and each pixel under a box once.
vo_cost vo_roi_align_cost(const void *untyped, const visops_tensor *tensors) {
    const visops_roi_align_desc *desc = untyped;
    bool *seen = calloc((size_t)(desc->n * desc->h * desc->w) + 1, sizeof *seen);
    int64_t pixels = seen ? 0 : desc->n * desc->h * desc->w;
    for (int64_t box = 0; seen && box < desc->rois; box++) {
        axis y, x;
        const int64_t image = read_box(desc, &tensors[ROI_BOXES], box, &y, &x);
        if (image < 0)
            continue;
        const range rows = pixels_under(&y, desc->pooled[0]);
        const range columns = pixels_under(&x, desc->pooled[1]);
        for (int64_t row = rows.first; row < rows.end; row++) {
            bool *flags = seen + (image * desc->h + row) * desc->w;
            for (int64_t column = columns.first; column < columns.end; column++) {
                pixels += !flags[column];
                flags[column] = true;
            }
        }
    }
    free(seen);
    return (vo_cost){.bytes = (double)(pixels * desc->c * vo_dtypes[desc->dtype].size +
                                       vo_tensor_bytes(&tensors[ROI_BOXES]) +
                                       vo_tensor_bytes(&tensors[ROI_OUTPUT])),
                     .flops = 8.0 * (double)vo_tensor_elements(&tensors[ROI_OUTPUT])};
}
