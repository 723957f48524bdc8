// Every operator, in the order of the alphabet. The table `vo_operators`, the typed entry points
// and the table of test records all come from this list.
#pragma once

#include "kernels/operator.h"

// X(name, weights). Every operator has visops_NAME_select, _can_implement and _run. PACK adds
// visops_NAME_pack, and BIND_AND_PACK also visops_NAME_bind.
#define VO_FOR_EACH_OPERATOR(X)                                                                    \
    X(arg_reduce, NO_WEIGHTS)                                                                      \
    X(attention, NO_WEIGHTS)                                                                       \
    X(combine, NO_WEIGHTS)                                                                         \
    X(conv2d, BIND_AND_PACK)                                                                       \
    X(conv_transpose2x2, BIND_AND_PACK)                                                            \
    X(copy, NO_WEIGHTS)                                                                            \
    X(gather, NO_WEIGHTS)                                                                          \
    X(gelu, NO_WEIGHTS)                                                                            \
    X(group_norm, BIND_AND_PACK)                                                                   \
    X(gru, PACK)                                                                                   \
    X(layer_norm, BIND_AND_PACK)                                                                   \
    X(layer_norm2d, BIND_AND_PACK)                                                                 \
    X(linear, BIND_AND_PACK)                                                                       \
    X(mask_postprocess, NO_WEIGHTS)                                                                \
    X(mask_upscale, BIND_AND_PACK)                                                                 \
    X(nms, NO_WEIGHTS)                                                                             \
    X(pixel_shuffle, NO_WEIGHTS)                                                                   \
    X(pool2d, NO_WEIGHTS)                                                                          \
    X(preprocess, NO_WEIGHTS)                                                                      \
    X(resize_bicubic, NO_WEIGHTS)                                                                  \
    X(resize_bilinear, NO_WEIGHTS)                                                                 \
    X(resize_nearest, NO_WEIGHTS)                                                                  \
    X(resize_nearest2x, NO_WEIGHTS)                                                                \
    X(reverse, NO_WEIGHTS)                                                                         \
    X(rgb_decode, NO_WEIGHTS)                                                                      \
    X(rgb_encode, NO_WEIGHTS)                                                                      \
    X(rms_norm, BIND_AND_PACK)                                                                     \
    X(rnn, PACK)                                                                                   \
    X(roi_align, NO_WEIGHTS)                                                                       \
    X(roi_align_backward, NO_WEIGHTS)                                                              \
    X(roi_align_fpn, NO_WEIGHTS)                                                                   \
    X(rope, BIND_AND_PACK)                                                                         \
    X(window_attention, BIND_AND_PACK)

#define VO_DECLARE_OPERATOR(name, weights) extern const vo_operator vo_##name;
VO_FOR_EACH_OPERATOR(VO_DECLARE_OPERATOR)
#undef VO_DECLARE_OPERATOR
