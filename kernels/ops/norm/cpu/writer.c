// Activates what is staged, in place, and hands it to the slice writer.
#include "kernels/ops/norm/cpu/writer.h"

#include "kernels/cpu/activation.h"

_Static_assert(VO_STAGE_BLOCK >= VO_BATCH * VO_VECTOR_BYTES,
               "the stage has room for a batch's rubbish");

VO_INLINE void activate(visops_activation act, char *at, const char *end) {
    for (; at < end; at += (int64_t)VO_BATCH * VO_VECTOR_BYTES) {
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int64_t i = 0; i < VO_BATCH; i++) {
            x[i] = vo_vec_load(VISOPS_F32, at, i * VO_LANES);
        }
        vo_activate(act, x);
        VO_UNROLL for (int64_t i = 0; i < VO_BATCH; i++) {
            vo_vec_store(VISOPS_F32, at, i * VO_LANES, x[i]);
        }
    }
}

void vo_norm_drain_pixels(norm_writer *writer) {
    vo_writer *plain = &writer->slices.writer;
    char *first = plain->stage + writer->activated, *end = plain->stage + plain->fill;
    const visops_activation act = plain->outlet.act;
    if (act == VISOPS_ACT_RELU)
        activate(VISOPS_ACT_RELU, first, end);
    else if (act == VISOPS_ACT_SILU)
        activate(VISOPS_ACT_SILU, first, end);
    else if (act == VISOPS_ACT_GELU)
        activate(VISOPS_ACT_GELU, first, end);
    else if (act == VISOPS_ACT_GELU_TANH)
        activate(VISOPS_ACT_GELU_TANH, first, end);
    else if (act == VISOPS_ACT_SIGMOID)
        activate(VISOPS_ACT_SIGMOID, first, end);
    else if (act == VISOPS_ACT_QUICK_GELU)
        activate(VISOPS_ACT_QUICK_GELU, first, end);
    vo_slices_drain(&writer->slices);
    writer->activated = plain->fill;
}
