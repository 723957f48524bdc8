// The shape and place of a tensor that a text describes, at one point of the sizes.
#pragma once

#include "programs/sizes.h"

// A tensor within the memory of another.
typedef struct vo_placed {
    visops_tensor tensor;
    int64_t offset; // in bytes
} vo_placed;

// Each turns `view` into what the text says.
typedef visops_status (*vo_shaper)(const char *text, vo_point point, vo_placed *view);

// A dense tensor of the view's dtype.
visops_status vo_shape_anew(const char *shape, vo_point point, vo_placed *view);
visops_status vo_reshape(const char *shape, vo_point point, vo_placed *view);
visops_status vo_slice(const char *indices, vo_point point, vo_placed *view);
visops_status vo_permute(const char *axes, vo_point point, vo_placed *view);
visops_status vo_expand(const char *shape, vo_point point, vo_placed *view);
