// What the resampling kernels share on the way to a writer.
#pragma once

#include "kernels/cpu/stream.h"
#include "kernels/ops/resample/resample.h"

// It sets the knob VO_STREAM alone.
static inline visops_status propose_streaming(const vo_problem *problem, const vo_device *device,
                                              const visops_preference *preference,
                                              vo_proposal *proposal) {
    (void)preference;
    const resample_job r = vo_resample_job(problem, NULL);
    const int64_t bytes = r.images * r.output_image * vo_dtypes[r.dtype].size;
    proposal->config.values[VO_STREAM] = vo_should_stream(device, bytes);
    return VISOPS_OK;
}

static inline vo_outlet outlet_for(const vo_kernel *kernel, const resample_job *job) {
    return vo_outlet_of(job->output, job->dtype, VISOPS_ACT_NONE, kernel->config.values[VO_STREAM]);
}
