// The convolution in f64, tap by tap, sharing no code with the kernels.
#include "kernels/ops/conv/conv.h"

#include "core/dtype.h"
#include "kernels/expected.h"

#include <math.h>

static double load(const visops_tensor *tensor, int64_t index) {
    return vo_load(tensor->dtype, tensor->data, index);
}

static double load_at(const visops_tensor *t, int64_t image, int64_t channel, int64_t y,
                      int64_t x) {
    return load(t, image * t->strides[0] + channel * t->strides[1] + y * t->strides[2] +
                       x * t->strides[3]);
}

// The input's row or column under a tap, or -1 in the padding.
static int64_t source_of(const visops_conv2d_desc *d, int axis, int64_t output, int64_t tap) {
    const int64_t at = output * d->stride[axis] - d->padding[axis] + tap * d->dilation[axis];
    return at < 0 || at >> d->upsample >= (axis ? d->w : d->h) ? -1 : at >> d->upsample;
}

// A kernel may skip the padding or multiply its zeros, which differs if a weight is not finite.
static vo_expected sum_at(const visops_conv2d_desc *d, const visops_tensor *tensors,
                          const int64_t *at, double addend, bool *is_in_doubt) {
    const int64_t channels = d->c / d->groups, first = at[1] / (d->out / d->groups) * channels;
    const double bias = d->bias ? load(&tensors[CONV2D_BIAS], at[1]) : 0;
    double sum = bias + addend, scale = fabs(bias) + fabs(addend);
    double squares = bias * bias + addend * addend;
    for (int64_t i = 0; i < d->kernel[0]; i++)
        for (int64_t j = 0; j < d->kernel[1]; j++) {
            const int64_t y = source_of(d, 0, at[2], i), x = source_of(d, 1, at[3], j);
            for (int64_t c = 0; c < channels; c++) {
                const double weight = load_at(&tensors[CONV2D_WEIGHT], at[1], c, i, j);
                if (y < 0 || x < 0) {
                    *is_in_doubt |= !isfinite(weight);
                    continue;
                }
                const double term =
                    weight * load_at(&tensors[CONV2D_INPUT], at[0], first + c, y, x);
                sum += term;
                scale += fabs(term);
                squares += term * term;
            }
        }
    return (vo_expected){.value = sum, .scale = scale, .spread = sqrt(squares + sum * sum)};
}

void vo_conv2d_reference(const void *desc, const visops_tensor *tensors, int operand,
                         vo_expected *elements, int64_t count) {
    const visops_conv2d_desc *d = desc;
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[4];
        vo_tensor_position(&tensors[operand], element->offset, at);
        const double addend =
            d->add ? load_at(&tensors[CONV2D_ADDEND], at[0], at[1], at[2], at[3]) : 0;
        bool is_in_doubt = false;
        vo_expected y = vo_expected_activation(
            d->act, sum_at(d, tensors, at, d->add == VISOPS_ADD_BEFORE ? addend : 0, &is_in_doubt));
        if (d->add == VISOPS_ADD_AFTER)
            y = vo_expected_plus(y, addend);
        y.scale = is_in_doubt ? VO_SCALE_UNBOUNDED : y.scale;
        y.offset = element->offset;
        *element = y;
    }
}
