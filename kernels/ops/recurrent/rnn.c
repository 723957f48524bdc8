#include "kernels/ops/recurrent/shared.h"

static const char *const activation_names[] = {"tanh", "relu"};

static const vo_field fields[] = {
    RECURRENT_FIELDS(visops_rnn_desc),
    {VO_FIELD(visops_rnn_desc, act, VO_FIELD_CHOICE), .names = activation_names,
     .high = VISOPS_RNN_RELU, .help = "the cell's activation"},
    VO_WEIGHT_DTYPE_FIELD(visops_rnn_desc, VO_NARROW_WEIGHTS),
    {0},
};

recurrent_shape vo_rnn_shape(const void *untyped) {
    const visops_rnn_desc *desc = untyped;
    return RECURRENT_SHAPE(desc, desc->act == VISOPS_RNN_RELU ? RECURRENT_RELU : RECURRENT_TANH, 1);
}

RECURRENT_ADAPTERS(vo_rnn_shape)

static void classify(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = VISOPS_I32;
    sku->epilogue = activation_names[((const visops_rnn_desc *)desc)->act];
}

const vo_operator vo_rnn = {
    .name = "rnn",
    .category = "recurrent",
    .summary = "runs stacked Elman layers over a batch of sequences",
    .defaults = &(const visops_rnn_desc)VISOPS_RNN_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rnn_desc, act),
    .fields = fields,
    .operands = RECURRENT_OPERANDS,
    .variants = vo_recurrent_variants,
    .default_order = vo_recurrent_default_order,
    .never_borrows = true, // a neighbour's teams of blocks may not fit the device at once
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .generate = generate,
    .reference = reference,
    .cohort = cohort,
    .flops = flops,
};
