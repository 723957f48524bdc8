#include "kernels/ops/recurrent/shared.h"

#include "core/dtype.h"

#include <math.h>

recurrent_shape vo_recurrent_shape(const vo_problem *problem, const void *desc) {
    return problem->op == &vo_gru ? vo_gru_shape(desc) : vo_rnn_shape(desc);
}

void vo_recurrent_describe(recurrent_shape s, visops_tensor *tensors) {
    const int64_t cells = s.layers * s.directions, sums = s.gates * s.hidden;
    tensors[RECURRENT_INPUT] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){s.batch, s.seq, s.input});
    tensors[RECURRENT_W_IH] =
        visops_vector(NULL, s.weight_dtype, recurrent_w_ih_offset(&s, s.layers));
    tensors[RECURRENT_W_HH] =
        visops_dense(NULL, s.weight_dtype, 3, (const int64_t[]){cells, sums, s.hidden});
    tensors[RECURRENT_B_IH] = tensors[RECURRENT_B_HH] =
        visops_matrix(NULL, s.weight_dtype, cells, sums);
    tensors[RECURRENT_H0] = tensors[RECURRENT_HN] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){cells, s.batch, s.hidden});
    tensors[RECURRENT_LENGTHS] = visops_vector(NULL, VISOPS_I32, s.batch);
    tensors[RECURRENT_OUTPUT] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){s.batch, s.seq, s.directions * s.hidden});
}

static void fill_uniform(const visops_tensor *tensor, double limit, vo_random *random) {
    const int64_t count = vo_tensor_elements(tensor);
    for (int64_t i = 0; i < count; i++)
        vo_store(tensor->dtype, tensor->data, i, limit * (2 * vo_random_uniform(random) - 1));
}

// PyTorch's initial weights, except that a small w_hh is smaller still: by chance it could make a
// ReLU's state grow without end. Three sequences in four have the full length, as these are timed.
void vo_recurrent_generate(recurrent_shape s, visops_tensor *tensors, vo_random *random) {
    for (int i = RECURRENT_W_IH; i <= RECURRENT_B_HH; i++) {
        const int64_t units = vo_max(s.hidden, i == RECURRENT_W_HH ? 16 : 1);
        fill_uniform(&tensors[i], 1 / sqrt((double)units), random);
    }
    fill_uniform(&tensors[RECURRENT_H0], 0.99, random);
    int32_t *lengths = tensors[RECURRENT_LENGTHS].data;
    for (int64_t b = 0; b < s.batch; b++)
        lengths[b] = (int32_t)(s.seq - (b % 4 == 2 ? vo_random_below(random, s.seq / 2 + 1) : 0));
}

double vo_recurrent_flops(recurrent_shape s) {
    const int64_t weights =
        recurrent_w_ih_offset(&s, s.layers) + s.layers * recurrent_rows(&s) * s.hidden;
    return 2.0 * (double)s.batch * (double)s.seq * (double)weights;
}

const vo_variant *const vo_recurrent_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_recurrent_block_cuda,
    &vo_recurrent_cluster_cuda,
    &vo_recurrent_grid_cuda,
    &vo_recurrent_steps_cuda,
    &vo_recurrent_tiled_cuda,
#endif
    VO_CPU_VARIANT(vo_recurrent_panels),
    NULL,
};
