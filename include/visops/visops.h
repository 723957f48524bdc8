/* The whole public API: create a context, select a plan for each kind of call, and run it.
 *
 * Every struct starts with its own size, so a program keeps working when a later release appends
 * fields. Set up your own with their _INIT macros; a later release may also add enum values.
 *
 * Each operator has a descriptor, an argument struct, and `select`, `can_implement` and `run`,
 * which behave as the generic ones in plan.h. One with weights also has `pack`, and `bind` if
 * checkpoints store them as it takes them. In every descriptor:
 *   - Fields start as 0, f32, NCHW or an enum's first value, unless a comment names a default.
 *   - `align` is a power of two up to 256, by default 16. With 1, any element's address will do.
 *   - "The most in a call" is a maximum. A call takes its count, from 0 up, from the tensors.
 *   - Extents may be 0 unless a comment says otherwise, and a tensor may have up to 2^48 bytes. */
#ifndef VISOPS_VISOPS_H
#define VISOPS_VISOPS_H

#include "visops/catalogue.h"
#include "visops/checkpoint.h"
#include "visops/context.h"
#include "visops/memory.h"
#include "visops/plan.h"
#include "visops/program.h"
#include "visops/select_for.h"
#include "visops/status.h"
#include "visops/tensor.h"
#include "visops/workers.h"

#include "visops/arg_reduce.h"
#include "visops/attention.h"
#include "visops/combine.h"
#include "visops/conv2d.h"
#include "visops/conv_transpose2x2.h"
#include "visops/copy.h"
#include "visops/gather.h"
#include "visops/gelu.h"
#include "visops/group_norm.h"
#include "visops/gru.h"
#include "visops/layer_norm.h"
#include "visops/layer_norm2d.h"
#include "visops/linear.h"
#include "visops/mask_postprocess.h"
#include "visops/mask_upscale.h"
#include "visops/nms.h"
#include "visops/pixel_shuffle.h"
#include "visops/pool2d.h"
#include "visops/preprocess.h"
#include "visops/resize_bicubic.h"
#include "visops/resize_bilinear.h"
#include "visops/resize_nearest.h"
#include "visops/resize_nearest2x.h"
#include "visops/reverse.h"
#include "visops/rgb_decode.h"
#include "visops/rgb_encode.h"
#include "visops/rms_norm.h"
#include "visops/rnn.h"
#include "visops/roi_align.h"
#include "visops/roi_align_backward.h"
#include "visops/roi_align_fpn.h"
#include "visops/rope.h"
#include "visops/window_attention.h"

#endif
