// What the variants of nearest-neighbour upscaling share.
#pragma once

#include "kernels/operator.h"
#include "visops/resize_nearest2x.h"

enum { NEAREST_INPUT, NEAREST_OUTPUT };

// The input in either layout: `rows` rows of `width` pixels, each of `depth` adjacent elements.
// Row r becomes the output's rows 2r and 2r + 1.
typedef struct nearest_shape {
    int64_t rows, width, depth;
} nearest_shape;

VO_BEGIN_C
extern const vo_operator vo_resize_nearest2x;

extern const vo_variant vo_resize_nearest2x_direct_cuda, vo_resize_nearest2x_tiles_cuda,
    vo_resize_nearest2x_slices_cuda;
VO_DECLARE_CPU_VARIANT(vo_resize_nearest2x_windows);
VO_DECLARE_CPU_VARIANT(vo_resize_nearest2x_pixels);

void vo_nearest_default_order(const vo_problem *problem, const vo_device *device,
                              const visops_preference *preference, vo_order *order);

nearest_shape vo_nearest_shape(const void *desc);
int64_t vo_nearest_output_bytes(const vo_problem *problem);
// The most bytes of a pixel, up to 16, that are aligned wherever it lies.
int vo_nearest_unit_bytes(const void *desc);
// Whether pixels are adjacent single elements, of which a thread can load 8 bytes and store 16.
bool vo_nearest_doubles_in_registers(const void *desc);
VO_END_C
