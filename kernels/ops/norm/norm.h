// What the variants of the norms share.
#pragma once

#include "kernels/activation.h"
#include "kernels/addend.h"
#include "kernels/epilogue.h"
#include "visops/group_norm.h"
#include "visops/layer_norm.h"
#include "visops/layer_norm2d.h"
#include "visops/rms_norm.h"

enum { NORM_INPUT, NORM_GAMMA, NORM_BETA, NORM_OUTPUT };
enum {
    ROW_NORM_ADDEND = NORM_BETA + 1,
    ROW_NORM_BRANCH_GAMMA,
    ROW_NORM_OUTPUT_MIN,
    ROW_NORM_OUTPUT_MAX,
    ROW_NORM_OUTPUT,
    ROW_NORM_SUM
};

// A set is the elements that share their statistics. All operators come down to three forms.
typedef enum norm_form {
    NORM_ROWS,        // [images, groups, width, pixels]: a set is contiguous
    NORM_INTERLEAVED, // [images, pixels, groups, width]: a set is a group, over all pixels
    NORM_COLUMNS      // [images, width, pixels], with one group: a set is a pixel
} norm_form;

// Channel g * width + i is entry i of group g. The norms of rows, and layer_norm2d in NHWC, have
// each row or pixel as an image of its own. Rows have gaps only where their images are single
// pixels.
typedef struct norm_shape {
    int64_t images, groups, width, pixels;
    int64_t input_gap, output_gap; // the elements between one pixel's channels and the next's
    double eps;
    norm_form form;
    visops_activation act;
    visops_dtype weight_dtype; // that kernels read: the data's, or f32
    bool pitched;              // so a call may have gaps
    bool is_fused;             // it has an addend or a clip, or takes no mean
} norm_shape;

// From the first element of a tensor that is not empty to the end of its last.
static inline int64_t norm_extent(const norm_shape *shape, int64_t gap) {
    return shape->images * shape->pixels * (shape->groups * shape->width + gap) - gap;
}

// A call of layer_norm or rms_norm.
typedef struct row_norm_call {
    int64_t rows, width;
    vo_repeated_rows input, addend, output, sum;
    const void *gamma, *beta, *branch_gamma; // each may be NULL
    vo_clip clip;
    double eps;
    visops_dtype dtype, weight_dtype; // the second is the first, or f32
    visops_activation act;
    visops_add add;
    bool centres, is_sandwich;
} row_norm_call;

// On CUDA, a region is the whole sets that some blocks normalise together: a planar group, a
// channels-last image, or a band of such an image's groups.
typedef struct norm_regions {
    int64_t in_image, count;
    int64_t channels, sets, bytes; // of each
    int64_t period;                // the fewest packs after which the channels repeat
    bool interleaved;
    bool whole_packs; // it is interleaved, and each of its pixels is aligned packs
} norm_regions;

// How `cluster` divides a problem.
typedef struct norm_clusters {
    norm_regions regions;
    int band_bytes;
    int blocks; // of a region's cluster
} norm_clusters;

VO_BEGIN_C
extern const vo_operator vo_group_norm, vo_layer_norm2d, vo_layer_norm, vo_rms_norm;

extern const vo_variant vo_norm_rows_cuda, vo_norm_cluster_cuda, vo_norm_grid_cuda,
    vo_norm_passes_cuda, vo_norm_direct_cuda, vo_norm_columns_cuda, vo_norm_registers_cuda,
    vo_norm_fused_rows_cuda;
VO_DECLARE_CPU_VARIANT(vo_norm_short_rows);
VO_DECLARE_CPU_VARIANT(vo_norm_long_rows);
VO_DECLARE_CPU_VARIANT(vo_norm_interleaved);
VO_DECLARE_CPU_VARIANT(vo_norm_columns);
VO_DECLARE_CPU_VARIANT(vo_norm_long_columns);
VO_DECLARE_CPU_VARIANT(vo_norm_fused_rows);

void vo_norm_default_order(const vo_problem *problem, const vo_device *device,
                           const visops_preference *preference, vo_order *order);

// Only the gaps and the number of images depend on the call. Without one, there are no gaps, and as
// many images as the plan allows.
norm_shape vo_norm_shape(const vo_problem *problem, const vo_call *call);
row_norm_call vo_row_norm_call(const vo_kernel *kernel, const vo_call *call);
// With `band_bytes`, channels-last images are cut into the narrowest bands that have so many bytes
// in a pixel and are whole packs, if there are any.
norm_regions vo_norm_regions(const vo_problem *problem, int band_bytes);
norm_clusters vo_norm_default_clusters(const vo_problem *problem, const vo_device *device);
// Declines the other forms, and what is fused.
visops_status vo_norm_accept(const norm_shape *shape, norm_form form);
// For every `prepare`: asks the frame for the weights in the shape's `weight_dtype`.
void vo_norm_ask_for_weights(vo_kernel *kernel);
// For statistics whose longest chain of f32 sums or merges has `steps` steps.
double vo_norm_error_bound(const vo_problem *problem, int64_t steps);
// A variant that needs more declines.
int64_t vo_norm_workspace_budget(const vo_problem *problem);
VO_END_C

static inline bool norm_is_of_rows(const vo_problem *problem) {
    return problem->op == &vo_layer_norm || problem->op == &vo_rms_norm;
}

// Of layer_norm or rms_norm, whose descriptors are alike.
static inline const visops_layer_norm_desc *row_norm_desc_of(const vo_problem *problem) {
    return (const visops_layer_norm_desc *)&problem->desc;
}

// Such problems have their own instances of the kernels, which keeps the others short.
static inline bool row_norm_is_extended(const vo_problem *problem) {
    return row_norm_desc_of(problem)->sandwich || row_norm_desc_of(problem)->clip;
}

static inline int norm_output(const vo_problem *problem) {
    return norm_is_of_rows(problem) ? (int)ROW_NORM_OUTPUT : (int)NORM_OUTPUT;
}
