// What the descriptions of attention and window_attention share.
#pragma once

#include "kernels/ops/attention/attention.h"

// clang-format off
#define ATTENTION_HEAD_FIELDS(type)                                                                \
    {VO_EXTENT(type, heads), .flags = VO_REQUIRED, .help = "heads of a token"},                    \
    {VO_EXTENT(type, width), .low = 1, .flags = VO_REQUIRED, .help = "elements of a head"}
#define ATTENTION_SCALE_FIELD(type)                                                                \
    {VO_FIELD(type, scale, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,                \
     .help = "factor of the scores; 0 means 1/sqrt(width)"}
// clang-format on

// Refuses one that f32 cannot hold.
visops_status vo_attention_accept_scale(double scale);
double vo_attention_scale(double given, int64_t width);
// Of an operand whose last two axes are a token, after a batch and a sequence or a grid.
attention_tokens vo_attention_tokens(const visops_tensor *tensors, void *const *given, int operand);

// These take the tensors' data from `data`, or without it from the tensors.
attention_shape vo_sequence_shape(const void *desc);
attention_call vo_sequence_call(const void *desc, const visops_tensor *tensors, void *const *data);
attention_shape vo_window_shape(const void *desc);
attention_call vo_window_call(const void *desc, const visops_tensor *tensors, void *const *data);

void vo_attention_default_order(const vo_problem *problem, const vo_device *device,
                                const visops_preference *preference, vo_order *order);
vo_headroom vo_attention_headroom(const vo_problem *largest, const vo_device *device);
// The tables of a relative bias have `table_dtype`.
void vo_attention_reference(const attention_call *call, visops_dtype table_dtype,
                            vo_expected *elements, int64_t count);

static inline void *attention_data(const visops_tensor *tensors, void *const *data, int operand) {
    return data ? data[operand] : tensors[operand].data;
}
