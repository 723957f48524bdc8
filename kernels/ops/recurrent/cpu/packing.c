// Lays out the recurrent weights as panels, a task for each. Memory limits it.
#include "kernels/ops/recurrent/cpu/recurrent.h"

typedef struct job {
    const recurrent_shape *shape;
    const void *w_hh, *b_hh;
    recurrent_weights to;
} job;

// `units` rows of w_hh from `row` on become a column of a panel, which is padded with zeros.
VO_INLINE void pack_column_as(visops_dtype dtype, visops_dtype panel_dtype, job work, int64_t row,
                              int64_t units, void *column) {
    const int64_t depth = work.shape->hidden;
    vo_vec_store(panel_dtype, column, 0,
                 vo_vec_load_some(dtype, work.b_hh, row, work.b_hh ? units : 0));
    for (int64_t k = 0; k < depth; k += VO_LANES) {
        vo_vec block[VO_LANES];
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            block[i] = vo_vec_load_some(dtype, work.w_hh, (row + i) * depth + k,
                                        i < units ? depth - k : 0);
        }
        vo_transpose(block);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            if (k + i < depth)
                vo_vec_store(panel_dtype, column, (1 + k + i) * PANEL_WIDTH, block[i]);
        }
    }
}

static void pack_panel(const void *argument, int64_t panel, int worker) {
    (void)worker;
    const job *work = argument;
    const recurrent_shape *s = work->shape;
    const visops_dtype panel_dtype = work->to.dtype;
    const int64_t direction = panel / recurrent_panels(s);
    for (int64_t i = 0; i < PANEL_COLUMNS; i++) {
        const int64_t column = panel % recurrent_panels(s) * PANEL_COLUMNS + i;
        const int64_t unit = column / s->gates * VO_LANES;
        const int64_t row = (direction * s->gates + column % s->gates) * s->hidden + unit;
        char *to = work->to.panels + panel * recurrent_panel_bytes(s, panel_dtype) +
                   i * VO_LANES * vo_element_bytes(panel_dtype);
        VO_WITH_CONSTANT_DTYPE(
            s->dtype, pack_column_as(DTYPE, panel_dtype == VISOPS_F32 ? panel_dtype : DTYPE, *work,
                                     row, s->hidden - unit, to));
    }
}

void vo_recurrent_pack_panels(const recurrent_shape *shape, const vo_device *device,
                              const void *w_hh, const void *b_hh, recurrent_weights to) {
    const job work = {shape, w_hh, b_hh, to};
    vo_parallel(device, device->threads, shape->directions * recurrent_panels(shape), pack_panel,
                &work);
}
