#include "kernels/ops/arg_reduce/arg_reduce.h"
#include "kernels/ops/gelu/gelu.h"
#include "kernels/ops/linear/linear.h"
#include "kernels/ops/nms/nms.h"
#include "kernels/ops/norm/norm.h"
#include "kernels/ops/recurrent/recurrent.h"
#include "kernels/ops/resample/resample.h"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"
#include "kernels/ops/reverse/reverse.h"
#include "kernels/ops/rgb/rgb.h"
#include "kernels/ops/roi_align/roi_align.h"
#include "kernels/ops/roi_align_backward/roi_align_backward.h"
#include "kernels/ops/upscale/upscale.h"
#include "plans/line.h"

const vo_operator *const vo_operators[] = {
    &vo_arg_reduce,
    &vo_conv_transpose2x2,
    &vo_gelu,
    &vo_group_norm,
    &vo_gru,
    &vo_layer_norm2d,
    &vo_linear,
    &vo_mask_postprocess,
    &vo_mask_upscale,
    &vo_nms,
    &vo_preprocess,
    &vo_resize_bilinear,
    &vo_resize_nearest2x,
    &vo_reverse,
    &vo_rgb_decode,
    &vo_rgb_encode,
    &vo_rnn,
    &vo_roi_align,
    &vo_roi_align_backward,
    &vo_roi_align_fpn,
    NULL,
};
