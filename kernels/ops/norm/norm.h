// What the variants of group_norm and layer_norm2d share.
#pragma once

#include "kernels/activation.h"
#include "kernels/operator.h"
#include "visops/group_norm.h"
#include "visops/layer_norm2d.h"

enum { NORM_INPUT, NORM_GAMMA, NORM_BETA, NORM_OUTPUT };

// A set is the elements that share their statistics. Both operators come down to three forms.
typedef enum norm_form {
    NORM_ROWS,        // [images, groups, width, pixels]: a set is contiguous
    NORM_INTERLEAVED, // [images, pixels, groups, width]: a set is a group, over all pixels
    NORM_COLUMNS      // [images, width, pixels], with one group: a set is a pixel
} norm_form;

// Channel g * width + i is entry i of group g. layer_norm2d in NHWC is rows, with each pixel as an
// image of its own.
typedef struct norm_shape {
    int64_t images, groups, width, pixels;
    norm_form form;
    visops_activation act;
    double eps;
} norm_shape;

VO_BEGIN_C
extern const vo_operator vo_group_norm, vo_layer_norm2d;

extern const vo_variant vo_norm_rows_cuda, vo_norm_cluster_cuda, vo_norm_grid_cuda,
    vo_norm_passes_cuda, vo_norm_direct_cuda, vo_norm_columns_cuda;
VO_DECLARE_CPU_VARIANT(vo_norm_short_rows);
VO_DECLARE_CPU_VARIANT(vo_norm_long_rows);
VO_DECLARE_CPU_VARIANT(vo_norm_interleaved);
VO_DECLARE_CPU_VARIANT(vo_norm_columns);
VO_DECLARE_CPU_VARIANT(vo_norm_long_columns);

// Without a call, the images are as many as the plan allows. Only their number depends on the call.
norm_shape vo_norm_shape(const vo_problem *problem, const vo_call *call);
// Declines the other forms.
visops_status vo_norm_accept(const norm_shape *shape, norm_form form);
// For statistics whose longest chain of f32 sums or merges has `steps` steps.
double vo_norm_error_bound(const vo_problem *problem, int64_t steps);
// A variant that needs more declines.
int64_t vo_norm_workspace_budget(const vo_problem *problem);
VO_END_C
