// An operand of rows that may repeat, as an addend or a table of positions does.
#pragma once

#include "kernels/operator.h"
#include "visops/addend.h"

#define VO_ADD_FIELD(type, its_help)                                                               \
    {                                                                                              \
        VO_FIELD(type, add, VO_FIELD_CHOICE), .names = vo_add_names, .high = VISOPS_ADD_AFTER,     \
                                              .help = (its_help)                                   \
    }
// clang-format off
#define VO_ADDEND_OPERAND                                                                          \
    {"addend", .role = VISOPS_INPUT, .view = VO_ROWS, .folds = true, .repeats = true,              \
     .switched_by = "add"}
// clang-format on

typedef struct vo_repeated_rows {
    void *data; // NULL if the problem has no such operand
    int64_t count, pitch;
} vo_repeated_rows;

VO_BEGIN_C
extern const char *const vo_add_names[VISOPS_ADD_AFTER + 1];
VO_END_C

static inline vo_repeated_rows vo_call_rows(const vo_call *call, int operand) {
    const visops_tensor *matrix = &call->tensors[operand];
    const vo_repeated_rows rows = {call->data[operand], matrix->shape[0], matrix->strides[0]};
    return rows;
}

// In elements. Most operands have all rows, and are spared the division.
VO_INLINE int64_t vo_row_start(const vo_repeated_rows *rows, int64_t row) {
    return (row < rows->count ? row : row % rows->count) * rows->pitch;
}
