/* Stacked Elman layers by PyTorch's equations, batch first. With D directions and H hidden units:
 * input [batch, seq, input] -> output [batch, seq, D * H], hn [layers * D, batch, H].
 * The state is rounded to `dtype` after every step. */
#ifndef VISOPS_RNN_H
#define VISOPS_RNN_H

#include "visops/plan.h"

typedef int32_t visops_rnn_activation;
enum { VISOPS_RNN_TANH = 0, VISOPS_RNN_RELU = 1 };

typedef struct visops_rnn_desc {
    uint64_t struct_size;
    visops_dtype dtype;        /* f32, f16 or bf16 */
    int32_t align;             /* of the tensors' data, in bytes */
    int64_t batch, seq;        /* the most in a call, below 2^31 */
    int64_t input;             /* features, up to 2^30 */
    int64_t hidden;            /* H, up to 2^20 */
    int64_t layers;            /* from 1, the default, to 1024 */
    int32_t bidirectional;     /* 1 makes D 2 */
    visops_rnn_activation act; /* not a visops_activation */
    visops_dtype weight_dtype; /* by default `dtype`; with f32, also f16 or bf16 */
    int32_t reserved;          /* 0 */
} visops_rnn_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_rnn_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of the weights and biases */
    const visops_tensor *input;
    /* A vector of [H, width] blocks by layer, then direction. The width is `input` in the first
     * layer, and D * H in the others. */
    const visops_tensor *w_ih;
    const visops_tensor *w_hh;        /* [layers * D, H, H] */
    const visops_tensor *b_ih, *b_hh; /* [layers * D, H], or NULL for zeros */
    const visops_tensor *h0;          /* as `hn`, whose very memory it may be, or NULL for zeros */
    const visops_tensor *lengths;     /* i32 [batch], clamped to 0...seq, or NULL for seq */
    const visops_tensor *output, *hn;
    const visops_threads *threads;
} visops_rnn_args;

/* clang-format off */
#define VISOPS_RNN_DESC_INIT \
    {sizeof(visops_rnn_desc), VISOPS_F32, 16, 0, 0, 0, 0, 1, 0, VISOPS_RNN_TANH, 0, 0}
#define VISOPS_RNN_ARGS_INIT {sizeof(visops_rnn_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_rnn_select(visops_context *context, const visops_rnn_desc *desc,
                                           const visops_preference *preference, visops_plan **plan);
VISOPS_API visops_status visops_rnn_select_range(visops_context *context,
                                                 const visops_rnn_desc *least,
                                                 const visops_rnn_desc *most,
                                                 const visops_preference *preference,
                                                 visops_plan **plan);
VISOPS_API visops_status visops_rnn_can_implement(const visops_plan *plan,
                                                  const visops_rnn_args *args);
VISOPS_API visops_status visops_rnn_run(const visops_plan *plan, const visops_rnn_args *args);
/* visops_pack for `args`' weights and biases. There is no `bind`, as checkpoints split them up. */
VISOPS_API visops_status visops_rnn_pack(const visops_plan *plan, const visops_rnn_args *args,
                                         void *memory, uint64_t size, visops_packed *packed);

#endif
