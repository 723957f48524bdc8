// Filtering pixel by pixel in floating point, sharing no code with the kernels.
#include "kernels/ops/resample/reference.h"

#include "core/dtype.h"

static bool repeats_edges(vo_filtering how) {
    return how.curve == VISOPS_FILTER_BICUBIC && !how.antialias;
}

static int lobes_of(vo_filtering how) {
    return how.curve == VISOPS_FILTER_BILINEAR ? 1 : how.curve == VISOPS_FILTER_BICUBIC ? 2 : 3;
}

static long double curve_at(const vo_filter *f, int64_t pixel) {
    const long double x = fabsl(((long double)pixel + 0.5L) * f->pixel - f->centre) / f->lobe;
    const long double a = f->how.antialias ? -0.5L : -0.75L;
    if (x >= lobes_of(f->how) || x == (int)x)
        return x == 0;
    if (f->how.curve == VISOPS_FILTER_BILINEAR)
        return 1 - x;
    if (f->how.curve == VISOPS_FILTER_BICUBIC)
        return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
    const double angle = M_PI * (double)x;
    return 3 * sin(angle) * sin(angle / 3) / (angle * angle);
}

static long double height_at(const vo_filter *f, int64_t pixel) {
    long double height = curve_at(f, pixel);
    for (int beyond = 1; beyond <= 2 && repeats_edges(f->how); beyond++)
        height += (pixel == 0 ? curve_at(f, -beyond) : 0) +
                  (pixel == f->in - 1 ? curve_at(f, pixel + beyond) : 0);
    return height;
}

vo_filter vo_filter_for(vo_filtering how, int64_t in, int64_t out, int64_t position) {
    const long double step = !how.corners ? in : out > 1 ? in - 1 : 0; // between outputs
    vo_filter f = {.how = how, .in = in, .pixel = how.corners && out > 1 ? out - 1 : out};
    f.centre = (long double)position * step + (how.corners && !how.antialias ? f.pixel : step) / 2;
    f.lobe = how.antialias ? fmaxl(step, f.pixel) : f.pixel;
    f.first = vo_max((int64_t)((f.centre - lobes_of(how) * f.lobe) / f.pixel) - 1, 0);
    f.end = vo_min((int64_t)((f.centre + lobes_of(how) * f.lobe) / f.pixel) + 2, in);
    while (height_at(&f, f.first) == 0)
        f.first++;
    while (height_at(&f, f.end - 1) == 0)
        f.end--;
    for (int64_t pixel = f.first; pixel < f.end; pixel++)
        f.sum += height_at(&f, pixel);
    return f;
}

double vo_filter_weight(const vo_filter *filter, int64_t pixel) {
    return (double)(height_at(filter, pixel) / filter->sum);
}

vo_expected vo_filter_plane(const vo_plane *plane, const vo_filter *y, const vo_filter *x,
                            double slack) {
    enum { HELD = 256 };
    long double sum = 0, magnitude = 0;
    for (int64_t left = x->first; left < x->end; left += HELD) {
        const int64_t count = vo_min(HELD, x->end - left);
        double across[HELD];
        for (int64_t i = 0; i < count; i++)
            across[i] = vo_filter_weight(x, left + i);
        for (int64_t row = y->first; row < y->end; row++) {
            const double down = vo_filter_weight(y, row);
            for (int64_t i = 0; i < count; i++) {
                const double weight = down * across[i], value = plane->at(plane, row, left + i);
                sum += weight * value;
                magnitude += fabs(weight) * (fabs(value) + slack);
            }
        }
    }
    return (vo_expected){.value = (double)sum, .scale = (double)magnitude};
}

static double element_at(const vo_plane *plane, int64_t y, int64_t x) {
    const visops_tensor *input = &plane->tensors[RESAMPLE_INPUT];
    const int64_t *strides = input->strides;
    return vo_load(input->dtype, input->data,
                   plane->image * strides[0] + plane->channel * strides[1] + y * strides[2] +
                       x * strides[3]);
}

void vo_resize_reference(visops_frame_filter curve, const void *desc, const visops_tensor *tensors,
                         vo_expected *elements, int64_t count) {
    const visops_resize_bilinear_desc *d = desc;
    const vo_filtering how = {curve, d->antialias, d->corners};
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[RESAMPLE_OUTPUT], element->offset, at);
        const vo_filter y = vo_filter_for(how, d->h, d->size[0], at[2]),
                        x = vo_filter_for(how, d->w, d->size[1], at[3]);
        const vo_expected pixel =
            vo_filter_plane(&(vo_plane){element_at, d, tensors, at[0], at[1]}, &y, &x, 0);
        element->value = pixel.value;
        element->scale = pixel.scale;
    }
}
