// What the descriptions of gru and rnn share.
#pragma once

#include "kernels/ops/recurrent/reference.h"

// A length is an i32. The other limits keep w_ih's length below 2^54, so that it can be worked out
// before it is checked. All steps' gates in f32 take at most 6 times the bytes of the output.
#define RECURRENT_MAX_COUNT INT32_MAX
#define RECURRENT_MAX_INPUT (INT64_C(1) << 30)
#define RECURRENT_MAX_HIDDEN (INT64_C(1) << 20)
#define RECURRENT_MAX_LAYERS 1024

// clang-format off
#define RECURRENT_SIZE(type, member) VO_FIELD(type, member, VO_FIELD_INTEGER)
#define RECURRENT_FIELDS(type)                                                                     \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {RECURRENT_SIZE(type, batch), .high = RECURRENT_MAX_COUNT, .flags = VO_REQUIRED | VO_LIVE,     \
     .live_operand = RECURRENT_INPUT, .help = "most sequences in a call"},                         \
    {RECURRENT_SIZE(type, seq), .high = RECURRENT_MAX_COUNT, .flags = VO_REQUIRED | VO_LIVE,       \
     .live_operand = RECURRENT_INPUT, .live_axis = 1, .help = "most steps in a call"},             \
    {RECURRENT_SIZE(type, input), .high = RECURRENT_MAX_INPUT, .flags = VO_REQUIRED,               \
     .help = "input features"},                                                                    \
    {RECURRENT_SIZE(type, hidden), .high = RECURRENT_MAX_HIDDEN, .flags = VO_REQUIRED,             \
     .help = "hidden units in each direction"},                                                    \
    {RECURRENT_SIZE(type, layers), .low = 1, .high = RECURRENT_MAX_LAYERS,                         \
     .help = "stacked layers"},                                                                    \
    {VO_FIELD(type, bidirectional, VO_FIELD_FLAG), .help = "1 adds the backward direction"}
#define RECURRENT_OPERANDS                                                                         \
    {{"input", .role = VISOPS_INPUT, .sizes = "batch seq input"},                                  \
     {"w_ih", .role = VISOPS_WEIGHT},                                                              \
     {"w_hh", .role = VISOPS_WEIGHT, .sizes = "layers - hidden"},                                  \
     {"b_ih", .role = VISOPS_WEIGHT, .optional = true},                                            \
     {"b_hh", .role = VISOPS_WEIGHT, .optional = true},                                            \
     {"h0", .role = VISOPS_INPUT, .optional = true},                                               \
     {"lengths", .role = VISOPS_INPUT, .optional = true},                                          \
     {"output", .role = VISOPS_OUTPUT},                                                            \
     {"hn", .role = VISOPS_OUTPUT, .in_place_of = "h0"}}
#define RECURRENT_SHAPE(desc, its_cell, its_gates)                                                 \
    (recurrent_shape){(desc)->dtype, (desc)->align, its_cell, its_gates,                           \
                      1 + (desc)->bidirectional, (desc)->batch, (desc)->seq, (desc)->input,        \
                      (desc)->hidden, (desc)->layers, (desc)->weight_dtype}
// clang-format on

extern const vo_variant *const vo_recurrent_variants[];

recurrent_shape vo_gru_shape(const void *desc);
recurrent_shape vo_rnn_shape(const void *desc);

void vo_recurrent_describe(recurrent_shape shape, visops_tensor *tensors);
void vo_recurrent_generate(recurrent_shape shape, visops_tensor *tensors, vo_random *random);
double vo_recurrent_flops(recurrent_shape shape);

// Defines an operator's functions on its descriptor, from those on a shape.
#define RECURRENT_ADAPTERS(shape_of)                                                               \
    static visops_status settle(void *desc) {                                                      \
        return vo_accept_narrow_weights(shape_of(desc).dtype, shape_of(desc).weight_dtype);        \
    }                                                                                              \
    static void describe(const void *desc, visops_tensor *tensors) {                               \
        vo_recurrent_describe(shape_of(desc), tensors);                                            \
    }                                                                                              \
    static void generate(const void *desc, visops_tensor *tensors, vo_random *random) {            \
        vo_recurrent_generate(shape_of(desc), tensors, random);                                    \
    }                                                                                              \
    static void reference(const void *desc, const visops_tensor *tensors, int operand,             \
                          vo_expected *elements, int64_t count) {                                  \
        const recurrent_shape shape = shape_of(desc);                                              \
        vo_recurrent_reference(&shape, tensors, operand, elements, count);                         \
    }                                                                                              \
    static int64_t cohort(const void *desc, int operand, int64_t offset) {                         \
        const recurrent_shape shape = shape_of(desc);                                              \
        return vo_recurrent_cohort(&shape, operand, offset);                                       \
    }                                                                                              \
    static double flops(const void *desc) {                                                        \
        return vo_recurrent_flops(shape_of(desc));                                                 \
    }
