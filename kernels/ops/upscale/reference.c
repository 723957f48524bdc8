// Each output element from the one input pixel under it; and the weights to test and tune on.
#include "kernels/ops/upscale/reference.h"

#include "core/dtype.h"
#include "kernels/variance.h"

#include <math.h>

// A number with the scale of its error, at worst and as a sum of squares.
typedef struct amount {
    double value, scale, squares;
    bool is_unbounded;
} amount;

typedef struct pixel {
    int64_t image, y, x;
} pixel;

static pixel parent_of(pixel p) {
    return (pixel){p.image, p.y / 2, p.x / 2};
}

static amount exact(double value) {
    return (amount){value, fabs(value), value * value, false};
}

static void add_product(amount *sum, amount term, double factor) {
    sum->value += term.value * factor;
    sum->scale += term.scale * fabs(factor);
    sum->squares += term.squares * factor * factor;
    sum->is_unbounded |= term.is_unbounded;
}

// For a term that has been rounded to `dtype` on its way.
static void add_rounded_product(amount *sum, amount term, double factor, visops_dtype dtype) {
    add_product(sum, term, factor);
    sum->is_unbounded |= isinf(factor) && vo_sign_is_in_doubt(dtype, term.value, term.scale);
}

// What one step hands to the next, in `dtype`.
static amount stored(amount x, visops_dtype dtype) {
    const vo_dtype_info *type = &vo_dtypes[dtype];
    const double reach = fabs(x.value) + 8 * type->roundoff * sqrt(x.squares);
    x.is_unbounded |= isfinite(x.scale) && (x.scale > FLT_MAX || reach > type->largest);
    x.scale = fmax(x.scale, type->smallest_normal);
    x.squares = fmax(x.squares + x.value * x.value, type->smallest_normal * type->smallest_normal);
    return x;
}

static void expect(vo_expected *element, visops_activation act, amount sum) {
    element->value = vo_activation_reference(act, sum.value);
    element->scale =
        sum.is_unbounded ? VO_SCALE_UNBOUNDED : vo_activated_scale(act, sum.value, sum.scale);
    element->spread = vo_activated_scale(act, sum.value, sqrt(sum.squares + sum.value * sum.value));
}

// These two give 0 for an operand that is left out.
static double element(const visops_tensor *tensor, int64_t index) {
    return tensor->data ? vo_load(tensor->dtype, tensor->data, index) : 0;
}

static double sample(const visops_tensor *images, pixel p, int64_t channel) {
    const int64_t *strides = images->strides, image = images->shape[0] > 1 ? p.image : 0;
    return element(images,
                   image * strides[0] + channel * strides[1] + p.y * strides[2] + p.x * strides[3]);
}

// The weight from channel `from` of a pixel's parent to its own channel `to`.
static double tap(const visops_tensor *weight, int64_t from, int64_t to, pixel p) {
    return element(weight, (from * weight->shape[1] + to) * 4 + p.y % 2 * 2 + p.x % 2);
}

// `operands` are the input, the weight and the bias.
static amount convolve(const visops_tensor *operands, pixel p, int64_t channel) {
    amount sum = exact(element(&operands[CONV_BIAS], channel));
    for (int64_t k = 0; k < operands[CONV_INPUT].shape[1]; k++)
        add_product(&sum, exact(sample(&operands[CONV_INPUT], parent_of(p), k)),
                    tap(&operands[CONV_WEIGHT], k, channel, p));
    return sum;
}

static pixel locate(const visops_tensor *images, int64_t offset, int64_t *channel) {
    int64_t position[VISOPS_MAX_RANK];
    vo_tensor_position(images, offset, position);
    *channel = position[1];
    return (pixel){position[0], position[2], position[3]};
}

void vo_conv_reference(const void *desc, const visops_tensor *tensors, int operand,
                       vo_expected *elements, int64_t count) {
    for (vo_expected *e = elements; e < elements + count; e++) {
        int64_t channel;
        const pixel p = locate(&tensors[operand], e->offset, &channel);
        expect(e, ((const conv_desc *)desc)->act, convolve(tensors, p, channel));
    }
}

static amount gelu(amount x, visops_dtype dtype) {
    if (x.value == -INFINITY)
        x.scale = x.squares = 0;
    x.value = vo_activation_reference(VISOPS_ACT_GELU, x.value);
    return stored(x, dtype);
}

// Steps 1 and 2 for one pixel. To first order, errors of e * scale in the channels move a
// normalised one by its own, by their mean, and by their root mean square times itself.
static void compute_hidden(const mask_desc *d, const visops_tensor *tensors, pixel p,
                           amount *hidden) {
    const int64_t channels = d->c / 4;
    double mean = 0, variance = 0, mean_square_scale = 0, mean_squares = 0;
    bool is_unbounded = false;
    for (int64_t m = 0; m < channels; m++) {
        hidden[m] = stored(convolve(tensors, p, m), d->dtype);
        add_product(&hidden[m], exact(sample(&tensors[MASK_SKIP1], p, m)), 1);
        is_unbounded |= stored(hidden[m], d->dtype).is_unbounded;
        mean += hidden[m].value;
        mean_square_scale += hidden[m].scale * hidden[m].scale / (double)channels;
        mean_squares += hidden[m].squares / (double)channels;
    }
    mean /= (double)channels;
    for (int64_t m = 0; m < channels; m++)
        variance += (hidden[m].value - mean) * (hidden[m].value - mean) / (double)channels;
    const double gain = vo_norm_gain(variance, d->eps);
    for (int64_t m = 0; m < channels; m++) {
        const double z = (hidden[m].value - mean) * gain;
        const amount normalised = {
            z, (hidden[m].scale + (1 + fabs(z)) * sqrt(mean_square_scale)) * gain,
            (hidden[m].squares + (1 + z * z) * mean_squares) * gain * gain, is_unbounded};
        amount y = exact(element(&tensors[MASK_BETA], m));
        add_rounded_product(&y, normalised, element(&tensors[MASK_GAMMA], m), d->dtype);
        hidden[m] = gelu(y, d->dtype);
    }
}

// Step 3 up to its GELU, from the channels of the pixel's parent.
static amount convolve_again(const mask_desc *d, const visops_tensor *tensors, const amount *hidden,
                             pixel p, int64_t channel) {
    amount sum = exact(element(&tensors[MASK_CONV2_BIAS], channel));
    for (int64_t m = 0; m < d->c / 4; m++)
        add_rounded_product(&sum, hidden[m], tap(&tensors[MASK_CONV2_WEIGHT], m, channel, p),
                            d->dtype);
    sum = stored(sum, d->dtype);
    add_product(&sum, exact(sample(&tensors[MASK_SKIP0], p, channel)), 1);
    return sum;
}

static amount logit(const mask_desc *d, const visops_tensor *tensors, const amount *hidden, pixel p,
                    int64_t mask) {
    amount sum = exact(0);
    for (int64_t o = 0; o < d->c / 8; o++)
        add_rounded_product(
            &sum, gelu(convolve_again(d, tensors, hidden, p, o), d->dtype),
            element(&tensors[MASK_HYPER], (p.image * d->masks + mask) * (d->c / 8) + o), d->dtype);
    return sum;
}

// The pixel of step 1 that an element comes from.
int64_t vo_mask_cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    const mask_desc *d = desc;
    const int64_t channels = d->masks ? d->masks : d->c / 8, plane = 16 * d->h * d->w;
    const int64_t at = (d->masks || d->layout == VISOPS_NCHW ? offset : offset / channels) % plane;
    return (offset / (channels * plane) * 2 * d->h + at / (8 * d->w)) * 2 * d->w +
           at % (4 * d->w) / 2;
}

void vo_mask_reference(const void *desc, const visops_tensor *tensors, int operand,
                       vo_expected *elements, int64_t count) {
    const mask_desc *d = desc;
    amount hidden[MASK_MAX_CHANNELS / 4] = {{.value = 0}};
    for (vo_expected *e = elements; e < elements + count; e++) {
        int64_t channel;
        const pixel p = locate(&tensors[operand], e->offset, &channel);
        if (e == elements ||
            vo_mask_cohort(d, operand, e->offset) != vo_mask_cohort(d, operand, e[-1].offset))
            compute_hidden(d, tensors, parent_of(p), hidden);
        if (d->masks)
            expect(e, VISOPS_ACT_NONE, logit(d, tensors, hidden, p, channel));
        else
            expect(e, VISOPS_ACT_GELU, convolve_again(d, tensors, hidden, p, channel));
    }
}

// Shrinks all but every `period`th element, counted so that each row and column keeps some. The
// last term of each sum stays too, as that is the one which a kernel would drop.
static void thin_out(const visops_tensor *matrix, int64_t columns, bool sums_rows, int64_t period,
                     int64_t turn) {
    const int64_t count = matrix->data ? vo_tensor_elements(matrix) : 0;
    for (int64_t i = 0; i < count; i++) {
        const bool is_last = sums_rows ? i % columns == columns - 1 : i >= count - columns;
        if (!is_last && (i / columns + i % columns + turn) % period)
            vo_store(matrix->dtype, matrix->data, i, element(matrix, i) / (double)(2 * period));
    }
}

// Through three sums of equal terms with random signs, the scale would outgrow the results so far
// that a wrong kernel could pass. So a few terms dominate each sum.
void vo_mask_generate(const void *desc, visops_tensor *tensors, vo_random *random) {
    const int64_t c = ((const mask_desc *)desc)->c, turn = vo_random_below(random, c);
    thin_out(&tensors[MASK_CONV1_WEIGHT], c, false, c / 2, turn);
    thin_out(&tensors[MASK_CONV2_WEIGHT], c / 2, false, c / 8, turn);
    thin_out(&tensors[MASK_HYPER], c / 8, true, vo_max(c / 16, 1), turn);
}
