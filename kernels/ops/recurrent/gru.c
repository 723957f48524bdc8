#include "kernels/ops/recurrent/shared.h"

static const vo_field fields[] = {
    RECURRENT_FIELDS(visops_gru_desc),
    VO_WEIGHT_DTYPE_FIELD(visops_gru_desc, VO_NARROW_WEIGHTS),
    {0},
};

recurrent_shape vo_gru_shape(const void *untyped) {
    const visops_gru_desc *desc = untyped;
    return RECURRENT_SHAPE(desc, RECURRENT_GRU, 3);
}

RECURRENT_ADAPTERS(vo_gru_shape)

static void classify(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_I32;
}

const vo_operator vo_gru = {
    .name = "gru",
    .category = "recurrent",
    .summary = "runs stacked GRU layers over a batch of sequences",
    .defaults = &(const visops_gru_desc)VISOPS_GRU_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_gru_desc, weight_dtype),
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
