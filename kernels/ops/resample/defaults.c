// Which variant of the filtered resizes and of preprocess runs when nothing is tuned.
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

static int64_t lanes_of(vo_isa isa) {
    return isa == VO_ISA_AVX512 ? 16 : isa == VO_ISA_AVX2 ? 8 : 4;
}

static double shrinkage_of(resample_axis axis) {
    return (double)axis.in / axis.out;
}

// `pixels` sums four vectors of channels at once. With many taps, `lines` repays its
// transpositions by summing down once for all columns. It also reads whole rows, which memory
// delivers faster than pairs of pixels from two rows in turn, unless those are few.
static bool suits_pixels(const resample_job *job, vo_isa isa) {
    const double down = shrinkage_of(job->y), across = shrinkage_of(job->x);
    const int32_t taps = resample_most_taps(job->x);
    return job->channels >= 4 * lanes_of(isa) && vo_max(taps, resample_most_taps(job->y)) <= 4 &&
           (taps > 2 || (across <= 4.0 / 3 && down <= 2) || across >= 3.5);
}

// Short rows leave `lines` little to share its work on each among. `planes` needs a vector's worth
// of planes for each thread, and room for them, unless they are tiny.
static bool suits_planes(const vo_problem *problem, const resample_job *job,
                         const vo_device *device) {
    const int64_t side = vo_max(job->x.in, job->x.out), lanes = lanes_of(device->isa);
    const int64_t elements = job->input_image + job->output_image, planes = lanes * device->threads;
    return side <= 32 ? job->images >= lanes / 4
                      : side <= 144 && elements <= 12288 && job->images >= planes &&
                            elements <= vo_resample_budget(problem) / (2 * planes);
}

// `lines` goes down first, and the others across, so each gains where its first axis shrinks more.
// `gathered` alone skips the pixels between taps, and `transposed` converts each pixel once.
static void order_for_frames(const resample_job *job, vo_isa isa, vo_order *order) {
    const double down = shrinkage_of(job->y), across = shrinkage_of(job->x);
    const bool has_two_taps = resample_most_taps(job->x) <= 2;
    const bool is_curved = job->x.filter != RESAMPLE_TRIANGLE && job->y.lobe > 2 * job->y.outputs;
    if (isa != VO_ISA_PORTABLE && down >= 1.6 &&
        (has_two_taps ? across < 1.6 : down >= (is_curved ? 1 : 0.5) * across))
        VO_PREFER(order, "lines");
    if (fmax(down, across) >= 2 || (across > 1 && job->format != VISOPS_FORMAT_NV12))
        VO_PREFER(order, "gathered");
    VO_PREFER(order, "transposed");
}

static void order_for_cpu(const vo_problem *problem, const resample_job *job,
                          const vo_device *device, vo_order *order) {
    if (job->input_dtype == VISOPS_U8)
        order_for_frames(job, device->isa, order);
    else if (suits_pixels(job, device->isa))
        VO_PREFER(order, "pixels");
    else if (suits_planes(problem, job, device))
        VO_PREFER(order, "planes");
}

void vo_resample_default_order(const vo_problem *problem, const vo_device *device,
                               const visops_preference *preference, vo_order *order) {
    (void)preference;
    const resample_job job = vo_resample_job(problem, NULL);
    if (device->identity.kind == VISOPS_DEVICE_CPU) {
        order_for_cpu(problem, &job, device, order);
        return;
    }
    if (job.channels == 1 && job.images >= device->identity.units && job.output_image <= 2048)
        VO_PREFER(order, "planes");
    // `lines` shares each row's sum among the columns, which pays only for RGB that grows.
    if (job.format == VISOPS_FORMAT_NV12 || job.x.in > job.x.out || job.y.in > job.y.out)
        VO_PREFER(order, "taps");
    VO_PREFER(order, "packs");
    // Under a curve's many taps, it would sum each row across for several outputs.
    if (job.x.filter == RESAMPLE_TRIANGLE &&
        (suits_columns(problem, &job) || lines_underfills_device(&job, device->identity.units)))
        VO_PREFER(order, "columns");
}
