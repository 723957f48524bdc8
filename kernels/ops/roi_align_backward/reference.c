// For each element of grad_input, the samples that read it in the forward direction.
#include "kernels/ops/roi_align_backward/roi_align_backward.h"

#include "kernels/ops/roi_align/samples.h"

#include <float.h>
#include <stdlib.h>

typedef struct gathering {
    int64_t at[4];
    long double sum, magnitude, squares;
} gathering;

// False if no sample of the bin reads the pixel. One that reads it with the weight 0 passes on NaN.
static bool weigh(const axis *a, int64_t bin, int64_t pixel, long double *weight) {
    const range samples = samples_near(a, bin, (range){pixel, pixel + 1});
    bool is_read = false;
    *weight = 0;
    for (int64_t i = samples.first; i < samples.end; i++) {
        neighbours found;
        if (!locate(a, sample_at(a, bin, i), &found))
            continue;
        for (int k = 0; k < 2; k++) {
            is_read |= found.pixel[k] == pixel;
            *weight += found.pixel[k] == pixel ? (long double)found.weight[k] / a->grid : 0;
        }
    }
    return is_read;
}

static void add_box(const visops_tensor *pooled, int64_t box, const axis *y, const axis *x,
                    gathering *g) {
    const int64_t *strides = pooled->strides;
    long double down, across;
    for (int64_t i = 0; i < pooled->shape[2]; i++) {
        if (!weigh(y, i, g->at[2], &down))
            continue;
        for (int64_t j = 0; j < pooled->shape[3]; j++) {
            if (!weigh(x, j, g->at[3], &across))
                continue;
            const int64_t offset =
                box * strides[0] + g->at[1] * strides[1] + i * strides[2] + j * strides[3];
            const long double term = down * across * vo_load(pooled->dtype, pooled->data, offset);
            g->sum += term;
            g->magnitude += fabsl(term);
            g->squares += term * term;
        }
    }
}

static bool contains(range pixels, int64_t pixel) {
    return pixel >= pixels.first && pixel < pixels.end;
}

void vo_roi_backward_reference(const void *untyped, const visops_tensor *tensors, int operand,
                               vo_expected *elements, int64_t count) {
    const visops_roi_align_desc *desc = untyped;
    gathering *all = calloc((size_t)count + 1, sizeof *all);
    if (!all) {
        elements->scale = VO_SCALE_OUT_OF_MEMORY;
        return;
    }
    for (int64_t i = 0; i < count; i++)
        vo_tensor_position(&tensors[operand], elements[i].offset, all[i].at);
    for (int64_t box = 0; box < desc->rois; box++) {
        axis y, x;
        const int64_t image = read_box(desc, &tensors[GRAD_BOXES], box, &y, &x);
        if (image < 0)
            continue;
        const range rows = pixels_under(&y, desc->pooled[0]),
                    columns = pixels_under(&x, desc->pooled[1]);
        for (gathering *g = all; g < all + count; g++)
            if (g->at[0] == image && contains(rows, g->at[2]) && contains(columns, g->at[3]))
                add_box(&tensors[GRAD_OUTPUT], box, &y, &x, g);
    }
    for (int64_t i = 0; i < count; i++) {
        elements[i].value = (double)all[i].sum;
        const bool overflows = all[i].magnitude > DBL_MAX && all[i].magnitude < INFINITY;
        elements[i].scale = overflows ? VO_SCALE_UNBOUNDED : (double)all[i].magnitude;
        elements[i].spread = (double)sqrtl(all[i].squares + all[i].sum * all[i].sum);
    }
    free(all);
}
