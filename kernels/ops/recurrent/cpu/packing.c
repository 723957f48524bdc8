// Packs the recurrent weights as panels of B, a task for each. Memory limits it.
#include "kernels/cpu/packing.h"
#include "kernels/ops/recurrent/cpu/recurrent.h"

typedef struct job {
    const recurrent_shape *shape;
    const void *w_hh, *b_hh;
    recurrent_weights to;
} job;

// `units` rows of b_hh and w_hh, from `row` on, become vector `j` of each of a panel's rows.
VO_INLINE void pack_vectors_as(visops_dtype dtype, visops_dtype panel_dtype, job work, int64_t row,
                               int64_t units, int64_t j, char *panel) {
    const int64_t k = work.shape->hidden;
    vo_vec_store(panel_dtype, panel, j * VO_LANES,
                 vo_vec_load_some(dtype, work.b_hh, row, work.b_hh ? units : 0));
    const vo_panel_source from = {dtype,           work.w_hh,     .first = row * k,
                                  .row_stride = k, .rows = units, .k = k};
    vo_pack_b_vectors(from, false, NR, j, panel_dtype, panel + NR * vo_element_bytes(panel_dtype));
}

static void pack_panel(const void *argument, int64_t panel, int worker) {
    (void)worker;
    const job *work = argument;
    const recurrent_shape *s = work->shape;
    const visops_dtype panel_dtype = work->to.dtype;
    const int64_t direction = panel / recurrent_panels(s);
    char *to = work->to.panels + panel * recurrent_panel_bytes(s, panel_dtype);
    for (int64_t j = 0; j < NR_VECTORS; j++) {
        const int64_t vector = panel % recurrent_panels(s) * NR_VECTORS + j;
        const int64_t unit = vector / s->gates * VO_LANES;
        const int64_t row = (direction * s->gates + vector % s->gates) * s->hidden + unit;
        VO_WITH_CONSTANT_DTYPE(
            s->weight_dtype, pack_vectors_as(DTYPE, panel_dtype == VISOPS_F32 ? panel_dtype : DTYPE,
                                             *work, row, s->hidden - unit, j, to));
    }
}

void vo_recurrent_pack_panels(const recurrent_shape *shape, const vo_device *device,
                              const void *w_hh, const void *b_hh, recurrent_weights to) {
    const job work = {shape, w_hh, b_hh, to};
    vo_parallel(device, device->threads, shape->directions * recurrent_panels(shape), pack_panel,
                &work);
}
