// Which variant of resize_bilinear and preprocess runs when nothing is tuned: `lines`, unless one
// that works along the channels suits the problem better.
#include "kernels/ops/resample/resample.h"

// Waves of tiny images leave most threads of `lines` idle, and a few pixels of many channels most
// of its blocks.
static bool lines_underfills_device(const resample_job *job, int64_t units) {
    const double products = (double)job->height * job->width * (double)job->channels *
                            resample_most_taps(job->y) * resample_most_taps(job->x);
    return (job->images > 8 * units && products < 2048) ||
           (job->channels > RESAMPLE_FEW_CHANNELS &&
            (double)job->images * products < 8192 * (double)units);
}

// A thread of `columns` takes its taps one after another, so it needs wide loads and few of them.
// If an image grows mainly across, many threads load the same pixels, and use them only briefly.
static bool suits_columns(const vo_problem *problem, const resample_job *job) {
    const bool grows_across = job->x.out >= 2 * job->x.in && job->y.out < 2 * job->y.in;
    return resample_pack_length(problem, job) > 1 && resample_most_taps(job->y) <= 8 &&
           !grows_across;
}

// `pixels` sums four vectors of channels at once. With many taps, `lines` repays its
// transpositions by summing down once for all columns. It also reads whole rows, which memory
// delivers faster than the scattered taps of an image that shrinks, unless those are very few.
static bool suits_pixels(const resample_job *job, vo_isa isa) {
    const int lanes = isa == VO_ISA_AVX512 ? 16 : isa == VO_ISA_AVX2 ? 8 : 4;
    const double shrinkage = (double)job->y.in * job->x.in / ((double)job->y.out * job->x.out);
    return job->channels >= 4 * (int64_t)lanes && resample_most_taps(job->x) <= 2 &&
           (shrinkage <= 1 || shrinkage > 64);
}

void vo_resample_default_order(const vo_problem *problem, const vo_device *device,
                               const visops_preference *preference, vo_order *order) {
    (void)preference;
    const resample_job job = vo_resample_job(problem, NULL);
    if (device->identity.kind == VISOPS_DEVICE_CPU) {
        if (suits_pixels(&job, device->isa))
            VO_PREFER(order, "pixels");
    } else if (suits_columns(problem, &job) ||
               lines_underfills_device(&job, device->identity.units)) {
        VO_PREFER(order, "columns");
    }
}
