// RoIAlign sample by sample, and the boxes to test and tune on.
#include "kernels/ops/roi_align/samples.h"

#include <float.h>
#include <stdlib.h>

// Rounded weights can add up to more than 1, but a mean of finite numbers is finite.
static double narrowed(long double mean) {
    return (double)(isfinite(mean) ? fminl(fmaxl(mean, -DBL_MAX), DBL_MAX) : mean);
}

static void pool_bin(const visops_tensor *input, int64_t plane, const axis *y, const axis *x,
                     const int64_t bin[2], vo_expected *element) {
    long double sum = 0, magnitude = 0;
    bool is_unbounded = false;
    const range rows = samples_near(y, bin[0], (range){0, y->size}),
                columns = samples_near(x, bin[1], (range){0, x->size});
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
                const long double weight =
                    (long double)down.weight[corner / 2] * across.weight[corner % 2];
                const double pixel = vo_load(input->dtype, input->data, offset);
                // A kernel may multiply that by 0, or leave it out.
                const bool is_idle_infinity = weight == 0 && isinf(pixel);
                const long double term = is_idle_infinity ? 0 : weight * pixel;
                is_unbounded |= is_idle_infinity;
                sum += term;
                magnitude += fabsl(term);
            }
        }
    }
    element->value = narrowed(sum / (y->grid * x->grid));
    element->scale = is_unbounded ? VO_SCALE_UNBOUNDED : narrowed(magnitude / (y->grid * x->grid));
}

// `at` is the element's position in the output.
static void pool_element(const visops_roi_align_desc *desc, const visops_tensor *input,
                         const visops_tensor *rois, const int64_t at[4], vo_expected *element) {
    axis y, x;
    const int64_t image = read_box(desc, rois, at[0], &y, &x);
    element->value = element->scale = 0;
    if (image >= 0)
        pool_bin(input, image * input->strides[0] + at[1] * input->strides[1], &y, &x, at + 2,
                 element);
}

void vo_roi_align_reference(const void *desc, const visops_tensor *tensors, int operand,
                            vo_expected *elements, int64_t count) {
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[operand], element->offset, at);
        pool_element(desc, &tensors[ROI_INPUT], &tensors[ROI_BOXES], at, element);
    }
}

int vo_fpn_level_for(const visops_roi_align_fpn_desc *desc, double area) {
    const axis *a = &(axis){.in_f64 = desc->dtype == VISOPS_F64};
    const double ratio = rounded(a, rounded(a, sqrt(area)) / rounded(a, desc->canonical_size));
    const double k =
        rounded(a, rounded(a, desc->canonical_level + rounded(a, log2(ratio))) + rounded(a, 1e-6));
    return (int)fmin(fmax(floor(k) - round(-log2(desc->scale)), 0), desc->levels - 1);
}

static int level_of_box(const visops_roi_align_fpn_desc *desc, const visops_tensor *rois,
                        int64_t box) {
    const axis *a = &(axis){.in_f64 = desc->dtype == VISOPS_F64};
    double sides[2];
    for (int i = 0; i < 2; i++)
        sides[i] = rounded(a, vo_load(rois->dtype, rois->data, box * ROI_BOX_VALUES + 3 + i) -
                                  vo_load(rois->dtype, rois->data, box * ROI_BOX_VALUES + 1 + i));
    return vo_fpn_level_for(desc, rounded(a, sides[0] * sides[1]));
}

void vo_fpn_reference(const void *pyramid, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[operand], element->offset, at);
        const int level = level_of_box(pyramid, &tensors[FPN_BOXES], at[0]);
        const visops_roi_align_desc desc = vo_fpn_level_desc(pyramid, level);
        pool_element(&desc, &tensors[level], &tensors[FPN_BOXES], at, element);
    }
}

static double log_uniform(vo_random *random, double low, double high) {
    return low * pow(high / low, vo_random_uniform(random));
}

// A detector's boxes: the side log-uniform from `least` to `most` cells, the aspect from 1/2 to 2,
// the centre uniform, clipped to the image.
static void draw_boxes(const visops_roi_align_desc *desc, double least, double most,
                       const visops_tensor *rois, vo_random *random) {
    for (int64_t box = 0; box < desc->rois; box++) {
        const double side = log_uniform(random, least, most);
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

// A coarse map serves objects of every size.
void vo_roi_align_generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const visops_roi_align_desc *desc = untyped;
    draw_boxes(desc, 4, desc->scale <= 1.0 / 16 ? 40 : 28, &tensors[ROI_BOXES], random);
}

// From 16 to 700 pixels, at the usual canonical size of 224.
void vo_fpn_generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const visops_roi_align_fpn_desc *pyramid = untyped;
    const double pixel = pyramid->scale * pyramid->canonical_size / 224;
    draw_boxes(untyped, 16 * pixel, 700 * pixel, &tensors[FPN_BOXES], random);
}

// Under the boxes of one level of a pyramid, or under all boxes if there is none.
static int64_t count_covered_pixels(const visops_roi_align_desc *desc, const visops_tensor *rois,
                                    const visops_roi_align_fpn_desc *pyramid, int level) {
    bool *seen = calloc((size_t)(desc->n * desc->h * desc->w) + 1, sizeof *seen);
    int64_t pixels = seen ? 0 : desc->n * desc->h * desc->w;
    for (int64_t box = 0; seen && box < desc->rois; box++) {
        axis y, x;
        const int64_t image = read_box(desc, rois, box, &y, &x);
        if (image < 0 || (pyramid && level_of_box(pyramid, rois, box) != level))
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
    return pixels;
}

// The output, and each pixel under a box once.
static vo_cost cost_of(int64_t pixels, const visops_tensor *rois, const visops_tensor *output) {
    return (vo_cost){.bytes = (double)(pixels * output->shape[1] * vo_dtypes[output->dtype].size +
                                       vo_tensor_bytes(rois) + vo_tensor_bytes(output)),
                     .flops = 8.0 * (double)vo_tensor_elements(output)};
}

vo_cost vo_roi_align_cost(const void *desc, const visops_tensor *tensors) {
    return cost_of(count_covered_pixels(desc, &tensors[ROI_BOXES], NULL, 0), &tensors[ROI_BOXES],
                   &tensors[ROI_OUTPUT]);
}

vo_cost vo_fpn_cost(const void *untyped, const visops_tensor *tensors) {
    const visops_roi_align_fpn_desc *pyramid = untyped;
    int64_t pixels = 0;
    for (int level = 0; level < pyramid->levels; level++) {
        const visops_roi_align_desc desc = vo_fpn_level_desc(pyramid, level);
        pixels += count_covered_pixels(&desc, &tensors[FPN_BOXES], pyramid, level);
    }
    return cost_of(pixels, &tensors[FPN_BOXES], &tensors[FPN_OUTPUT]);
}
