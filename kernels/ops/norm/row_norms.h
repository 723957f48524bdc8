// What the descriptions of layer_norm and rms_norm share. Their descriptors are alike.
#pragma once

#include "kernels/ops/norm/norm.h"

typedef visops_layer_norm_desc row_norm_desc;
_Static_assert(sizeof(visops_rms_norm_desc) == sizeof(row_norm_desc), "one layout");

// clang-format off
#define ROW_NORM_ROWS .view = VO_ROWS, .folds = true
#define ROW_NORM_BOUND                                                                             \
    .role = VISOPS_INPUT, .switched_by = "clip", .broadcasts = 1,                                  \
    .other_dtypes = 1U << VISOPS_F32, .unaligned = true
#define ROW_NORM_MEMBERS                                                                           \
    .category = "normalisation",                                                                   \
    .first_desc_size = VO_SIZE_THROUGH(row_norm_desc, reserved),                                   \
    .fields = vo_row_norm_fields,                                                                  \
    .operands = {                                                                                  \
        {"input", .role = VISOPS_INPUT, .sizes = "rows c", ROW_NORM_ROWS},                         \
        {"gamma", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"weight"}},               \
        {"beta", .role = VISOPS_WEIGHT, .optional = true, .stored_as = {"bias"}},                  \
        VO_ADDEND_OPERAND,                                                                         \
        {"branch_gamma", .role = VISOPS_INPUT, .optional = true, .switched_by = "sandwich"},       \
        {"output_min", ROW_NORM_BOUND},                                                            \
        {"output_max", ROW_NORM_BOUND},                                                            \
        {"output", .role = VISOPS_OUTPUT, ROW_NORM_ROWS, .in_place_of = "input addend"},           \
        {"sum", .role = VISOPS_OUTPUT, ROW_NORM_ROWS, .in_place_of = "input addend",               \
         .switched_by = "sum"}},                                                                   \
    .never_borrows = true,                                                                         \
    .settle = vo_row_norm_settle,                                                                  \
    .describe = vo_row_norm_describe,                                                              \
    .classify = vo_row_norm_classify,                                                              \
    .generate = vo_row_norm_generate,                                                              \
    .cohort = vo_row_norm_cohort
// clang-format on

extern const vo_field vo_row_norm_fields[];

visops_status vo_row_norm_settle(void *desc);
void vo_row_norm_describe(const void *desc, visops_tensor *tensors);
void vo_row_norm_classify(const void *desc, visops_sku *sku);
norm_shape vo_row_norm_shape(const vo_problem *problem, const vo_call *call);

void vo_row_norm_generate(const void *desc, visops_tensor *tensors, vo_random *random);
void vo_row_norm_reference(bool centres, const row_norm_desc *desc, const visops_tensor *tensors,
                           int operand, vo_expected *elements, int64_t count);
int64_t vo_row_norm_cohort(const void *desc, int operand, int64_t offset);
