#include "kernels/ops/combine/combine.h"

#include "core/dtype.h"

#include <math.h>

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(visops_gather_desc, rows), .flags = VO_REQUIRED | VO_LIVE,
     .live_operand = GATHER_INDEX, .help = "most indices in a call"},
    {VO_EXTENT(visops_gather_desc, table), .flags = VO_REQUIRED, .help = "rows of the table"},
    {VO_EXTENT(visops_gather_desc, c), .flags = VO_REQUIRED, .help = "elements of a row"},
    VO_ADD_FIELD(visops_gather_desc, "before and after both add an addend"),
    VO_PITCHED_FIELD(visops_gather_desc,
                     "gaps between the rows of the table, the addend and the output"),
    {0},
};

static visops_status settle(void *untyped) {
    visops_gather_desc *d = untyped;
    d->add = d->add ? VISOPS_ADD_AFTER : VISOPS_ADD_NONE;
    return VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_gather_desc *d = untyped;
    tensors[GATHER_TABLE] = visops_matrix(NULL, d->dtype, d->table, d->c);
    tensors[GATHER_INDEX] = visops_vector(NULL, VISOPS_I32, d->rows);
    tensors[GATHER_ADDEND] = visops_matrix(NULL, d->dtype, d->add ? d->rows : 0, d->c);
    tensors[GATHER_OUTPUT] = visops_matrix(NULL, d->dtype, d->rows, d->c);
}

// A few lie just outside the table.
static void generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const visops_gather_desc *d = untyped;
    for (int64_t row = 0; row < d->rows; row++)
        vo_store(VISOPS_I32, tensors[GATHER_INDEX].data, row,
                 (double)(vo_random_below(random, vo_min(d->table + 2, INT32_MAX)) - 1));
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_gather_desc *d = untyped;
    const visops_tensor *index = &tensors[GATHER_INDEX], *addend = &tensors[GATHER_ADDEND];
    for (vo_expected *element = elements; element < elements + count; element++) {
        const double row = vo_load(index->dtype, index->data, element->offset / d->c);
        const double x = row >= 0 && row < (double)d->table
                             ? vo_load(d->dtype, tensors[GATHER_TABLE].data,
                                       (int64_t)row * d->c + element->offset % d->c)
                             : 0;
        const double y =
            d->add ? vo_load(d->dtype, addend->data, element->offset % vo_tensor_elements(addend))
                   : -0.0;
        element->value = x + y;
        element->scale = fabs(x) + fabs(y);
    }
}

static vo_cost cost(const void *desc, const visops_tensor *tensors) {
    (void)desc;
    const int64_t output = vo_tensor_bytes(&tensors[GATHER_OUTPUT]);
    return (vo_cost){(double)(vo_min(vo_tensor_bytes(&tensors[GATHER_TABLE]), output) +
                              vo_tensor_bytes(&tensors[GATHER_INDEX]) +
                              vo_tensor_bytes(&tensors[GATHER_ADDEND]) + output),
                     0};
}

const vo_operator vo_gather = {
    .name = "gather",
    .category = "movement",
    .summary = "looks up rows of a table",
    .defaults = &(const visops_gather_desc)VISOPS_GATHER_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_gather_desc, pitched),
    .fields = fields,
    .operands = {{"table", .role = VISOPS_INPUT, .sizes = "table c", .view = VO_ROWS},
                 {"index", .role = VISOPS_INPUT, .sizes = "rows", .folds = true,
                  .other_dtypes = 1U << VISOPS_I64, .unaligned = true},
                 VO_ADDEND_OPERAND,
                 {"output", .role = VISOPS_OUTPUT, .view = VO_ROWS, .folds = true,
                  .in_place_of = "addend"}},
    .variants = vo_combine_variants,
    .settle = settle,
    .describe = describe,
    .generate = generate,
    .reference = reference,
    .cost = cost,
};
