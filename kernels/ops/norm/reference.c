// A set's mean, and then its variance about that mean; and the inputs to test and tune on.
#include "kernels/ops/norm/reference.h"

#include "core/dtype.h"
#include "kernels/variance.h"

#include <math.h>

enum { SPIKE_DISTANCE = 13 };

// A set spans so many adjacent channels and pixels.
typedef struct sets {
    const norm_desc *desc;
    int64_t channels, pixels;
    int64_t channel_stride, pixel_stride;
} sets;

typedef struct place {
    int64_t channel;
    int64_t first; // the offset of the set's first element
} place;

typedef struct statistics {
    double mean, variance;
} statistics;

static sets sets_of(const norm_desc *d, int64_t channels, int64_t pixels) {
    const bool planar = d->layout == VISOPS_NCHW;
    return (sets){d, channels, pixels, planar ? d->h * d->w : 1, planar ? 1 : d->c};
}

static sets group_sets(const void *untyped) {
    const visops_group_norm_desc *d = untyped;
    return sets_of(untyped, d->c / d->groups, d->h * d->w);
}

static sets pixel_sets(const norm_desc *d) {
    return sets_of(d, d->c, 1);
}

static place locate(sets s, int64_t offset) {
    const int64_t channel = offset / s.channel_stride % s.desc->c;
    const int64_t pixel = offset / s.pixel_stride % (s.desc->h * s.desc->w);
    return (place){channel, offset - channel % s.channels * s.channel_stride -
                                pixel % s.pixels * s.pixel_stride};
}

// Sums of the distances from `centre`, walked in memory's order.
static statistics measure_about(sets s, const void *input, int64_t first, double centre) {
    const bool planar = s.desc->layout == VISOPS_NCHW;
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < (planar ? s.channels : s.pixels); i++) {
        const int64_t start = first + i * (planar ? s.channel_stride : s.pixel_stride);
        for (int64_t k = 0; k < (planar ? s.pixels : s.channels); k++) {
            const double distance = vo_load(s.desc->dtype, input, start + k) - centre;
            sum += distance;
            squares += distance * distance;
        }
    }
    const double count = (double)(s.channels * s.pixels);
    return (statistics){centre + sum / count, squares / count};
}

static statistics measure(sets s, const void *input, int64_t first) {
    return measure_about(s, input, first, measure_about(s, input, first, 0).mean);
}

static double weight_or(const visops_tensor *weights, int64_t channel, double absent) {
    return weights->data ? vo_load(weights->dtype, weights->data, channel) : absent;
}

static void reference(sets s, const visops_tensor *tensors, vo_expected *elements, int64_t count) {
    const void *input = tensors[NORM_INPUT].data;
    statistics set = {0, 0};
    int64_t measured = -1;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const place at = locate(s, element->offset);
        if (at.first != measured)
            set = measure(s, input, measured = at.first);
        const double x = vo_load(s.desc->dtype, input, element->offset);
        const double gain = vo_norm_gain(set.variance, s.desc->eps), z = (x - set.mean) * gain;
        const double z_scale =
            (fabs(x) + sqrt(set.mean * set.mean + set.variance) + FLT_MIN) * gain + FLT_MIN;
        const double gamma = weight_or(&tensors[NORM_GAMMA], at.channel, 1),
                     beta = weight_or(&tensors[NORM_BETA], at.channel, 0);
        const double y = z * gamma + beta, y_scale = z_scale * fabs(gamma) + fabs(beta);
        element->value = vo_activation_reference(s.desc->act, y);
        element->scale = isinf(gamma) && vo_sign_is_in_doubt(VISOPS_F32, z, z_scale)
                             ? VO_SCALE_UNBOUNDED
                             : vo_activated_scale(s.desc->act, y, y_scale);
    }
}

// Plain noise would give every set, and every chunk of one, the same statistics, and so hide a
// kernel that mixes them up. Spikes whose height depends on the set and rises along memory do not.
static void generate(sets s, const visops_tensor *tensors, vo_random *random) {
    const visops_tensor *input = &tensors[NORM_INPUT];
    const uint64_t seed = vo_random_bits(random);
    const int64_t span = (s.channels - 1) * s.channel_stride + (s.pixels - 1) * s.pixel_stride + 1;
    for (int64_t offset = 0, end = vo_tensor_elements(input); offset < end;
         offset += SPIKE_DISTANCE) {
        const int64_t first = locate(s, offset).first;
        const double height = 8 * vo_random_normal(&(vo_random){seed + (uint64_t)first});
        vo_store(input->dtype, input->data, offset,
                 height * (double)(offset - first + 1) / (double)span);
    }
}

void vo_group_norm_generate(const void *desc, visops_tensor *tensors, vo_random *random) {
    generate(group_sets(desc), tensors, random);
}

void vo_group_norm_reference(const void *desc, const visops_tensor *tensors, int operand,
                             vo_expected *elements, int64_t count) {
    (void)operand;
    reference(group_sets(desc), tensors, elements, count);
}

int64_t vo_group_norm_cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return locate(group_sets(desc), offset).first;
}

void vo_layer_norm2d_generate(const void *desc, visops_tensor *tensors, vo_random *random) {
    generate(pixel_sets(desc), tensors, random);
}

void vo_layer_norm2d_reference(const void *desc, const visops_tensor *tensors, int operand,
                               vo_expected *elements, int64_t count) {
    (void)operand;
    reference(pixel_sets(desc), tensors, elements, count);
}

int64_t vo_layer_norm2d_cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return locate(pixel_sets(desc), offset).first;
}
