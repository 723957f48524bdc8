/* The whole public API. Every struct starts with its own size and is set up by its _INIT macro, so
 * a program keeps working when a later release appends fields. */
#ifndef VISOPS_VISOPS_H
#define VISOPS_VISOPS_H

#include "visops/checkpoint.h"
#include "visops/context.h"
#include "visops/plan.h"
#include "visops/status.h"
#include "visops/tensor.h"

#include "visops/arg_reduce.h"
#include "visops/conv_transpose2x2.h"
#include "visops/gelu.h"
#include "visops/group_norm.h"
#include "visops/gru.h"
#include "visops/layer_norm2d.h"
#include "visops/linear.h"
#include "visops/mask_postprocess.h"
#include "visops/mask_upscale.h"
#include "visops/nms.h"
#include "visops/preprocess.h"
#include "visops/resize_bilinear.h"
#include "visops/resize_nearest2x.h"
#include "visops/reverse.h"
#include "visops/rgb_decode.h"
#include "visops/rgb_encode.h"
#include "visops/rnn.h"
#include "visops/roi_align.h"
#include "visops/roi_align_backward.h"
#include "visops/roi_align_fpn.h"

#endif
