// From a box to its taps, for the kernels of both backends.
//
// A bin's average of bilinear samples is separable, and the same for every channel: along each axis
// it comes down to a short list of taps, each a pixel and a weight. Samples are placed by the very
// operations that torchvision uses, so these files are compiled without contraction to FMA.
//
// In C, `real` is a typedef from arch/simd.h. In CUDA it is a template parameter.
#pragma once

#include "kernels/ops/roi_align/roi_align.h"

#ifdef __CUDACC__
#define ROI_GENERIC template <typename real>
#define ROI_TYPE(name) name<real>
#else
#include "arch/simd.h"
#include <tgmath.h>
#define ROI_GENERIC
#define ROI_TYPE(name) struct name
#endif

ROI_GENERIC struct roi_axis {
    real start, bin;
    int32_t grid; // samples in a bin; 0 for a box that gives zeros
    int32_t bins, size;
};

ROI_GENERIC struct roi_box {
    int32_t image; // 0 for a box that gives zeros
    int32_t level;
    ROI_TYPE(roi_axis) y, x;
};

ROI_GENERIC struct roi_tap {
    int32_t pixel __attribute__((aligned(2 * sizeof(real))));
    real weight;
};

// A run of pixels, or of a table's taps.
typedef struct roi_span {
    int32_t first __attribute__((aligned(8)));
    int32_t count;
} roi_span;

// Gives a bin's taps one by one, in rising order.
ROI_GENERIC struct roi_walk {
    ROI_TYPE(roi_axis) axis;
    real origin, share;
    int32_t next;  // the next sample's number
    int32_t below; // the pixel at or below the current sample; -1 after the last one
    real fraction;
    int32_t carry_pixel; // -1, or the upper neighbour of the samples before
    real carry;
};

ROI_GENERIC VO_INLINE int32_t roi_level_of(const roi_shape *shape, const real *row) {
    int32_t level = 0;
    while (level + 1 < shape->level_count &&
           (row[3] - row[1]) * (row[4] - row[2]) >= (real)shape->levels[level + 1].least_area)
        level++;
    return level;
}

ROI_GENERIC VO_INLINE ROI_TYPE(roi_axis)
    roi_axis_of(const roi_shape *shape, const roi_level *level, const real *row, bool is_down) {
    const real scale = (real)level->scale, shift = shape->aligned ? (real)0.5 : 0;
    const real low = row[1 + is_down], high = row[3 + is_down];
    const int32_t bins = is_down ? shape->bins_y : shape->bins_x;
    ROI_TYPE(roi_axis) axis = {low * scale - shift, 0, 0, bins, is_down ? level->h : level->w};
    const real length = high * scale - shift - axis.start;
    if (!isfinite(length))
        return axis;
    axis.bin = (shape->aligned || length > 1 ? length : 1) / (real)bins;
    if (shape->sampling)
        axis.grid = shape->sampling;
    else if (axis.bin > 0)
        axis.grid = axis.bin < (real)ROI_MAX_GRID ? (int32_t)ceil(axis.bin) : (int32_t)ROI_MAX_GRID;
    return axis;
}

// -1 if the row names no image.
ROI_GENERIC VO_INLINE int32_t roi_image_of(const roi_shape *shape, const real *row) {
    const real image = row[0];
    return image > -1 && image < (real)INT32_MAX && (int32_t)image < shape->n ? (int32_t)image : -1;
}

ROI_GENERIC VO_INLINE ROI_TYPE(roi_box)
    roi_box_of(const roi_shape *shape, const real *rois, int64_t index) {
    const real *row = rois + index * shape->box_pitch;
    const int32_t level = roi_level_of(shape, row);
    ROI_TYPE(roi_box)
    box = {roi_image_of(shape, row), level, roi_axis_of(shape, &shape->levels[level], row, true),
           roi_axis_of(shape, &shape->levels[level], row, false)};
    if (box.image < 0 || !box.y.grid || !box.x.grid)
        box.image = box.y.grid = box.x.grid = 0;
    return box;
}

ROI_GENERIC VO_INLINE real roi_origin(const ROI_TYPE(roi_axis) * axis, int32_t bin) {
    return axis->start + (real)bin * axis->bin;
}

ROI_GENERIC VO_INLINE real roi_sample(const ROI_TYPE(roi_axis) * axis, real origin, int32_t i) {
    const real scaled = ((real)i + (real)0.5) * axis->bin;
    // The usual grids need no division to get the same bits.
    return origin + (axis->grid == 1   ? scaled
                     : axis->grid == 2 ? scaled * (real)0.5
                                       : scaled / (real)axis->grid);
}

// The pixel at or below a position, within the map.
ROI_GENERIC VO_INLINE int32_t roi_pixel(const ROI_TYPE(roi_axis) * axis, real position) {
    if (!(position > 0))
        return 0;
    const int32_t pixel = position < (real)axis->size ? (int32_t)position : axis->size;
    return pixel < axis->size ? pixel : axis->size - 1;
}

// Holds every tap of these bins. Rounding is monotonic, so the outermost samples bound the others.
ROI_GENERIC VO_INLINE roi_span roi_window_of(const ROI_TYPE(roi_axis) * axis, int32_t first_bin,
                                             int32_t last_bin) {
    roi_span window = {0, 0};
    if (!axis->grid)
        return window;
    // Where a bin's later samples overflow, the others are so coarse that only 0 lies on the map.
    if (!isfinite((real)axis->grid * axis->bin)) {
        window.count = axis->size < 2 ? 1 : 2;
        return window;
    }
    const int32_t a = roi_pixel(axis, roi_sample(axis, roi_origin(axis, first_bin), 0));
    const int32_t b = roi_pixel(axis, roi_sample(axis, roi_origin(axis, last_bin), axis->grid - 1));
    const int32_t last = a < b ? b : a;
    window.first = a < b ? a : b;
    window.count = last - window.first + (last + 1 < axis->size ? 2 : 1);
    return window;
}

ROI_GENERIC VO_INLINE roi_span roi_window(const ROI_TYPE(roi_axis) * axis) {
    return roi_window_of(axis, 0, axis->bins - 1);
}

// A box with its corners swapped has falling samples, which are taken from the last to the first.
ROI_GENERIC VO_INLINE real roi_rising_sample(const ROI_TYPE(roi_walk) * walk, int32_t i) {
    return roi_sample(&walk->axis, walk->origin, walk->axis.bin < 0 ? walk->axis.grid - 1 - i : i);
}

ROI_GENERIC VO_INLINE void roi_step(ROI_TYPE(roi_walk) * walk) {
    walk->below = -1;
    if (walk->next == walk->axis.grid)
        return;
    const real position = roi_rising_sample(walk, walk->next++);
    if (position > (real)walk->axis.size)
        return;
    walk->below = roi_pixel(&walk->axis, position);
    walk->fraction =
        position > 0 && walk->below < walk->axis.size - 1 ? position - (real)walk->below : 0;
}

// Leaves out the samples before `pixel`, so only the taps after that one are sure to be whole.
ROI_GENERIC VO_INLINE ROI_TYPE(roi_walk)
    roi_walk_from(const ROI_TYPE(roi_axis) * axis, int32_t bin, int32_t pixel) {
    ROI_TYPE(roi_walk) walk = {*axis, roi_origin(axis, bin), 1 / (real)axis->grid, 0, -1, 0, -1, 0};
    // By bisection: a huge box has billions before the map.
    const bool skips = pixel > 0 || walk.origin < -1 || axis->bin < 0;
    for (int32_t end = skips ? axis->grid : 0; walk.next < end;) {
        const int32_t middle = walk.next + (end - walk.next) / 2;
        const real position = roi_rising_sample(&walk, middle);
        if (position < -1 || (pixel > 0 && roi_pixel(axis, position) < pixel))
            walk.next = middle + 1;
        else
            end = middle;
    }
    roi_step(&walk);
    return walk;
}

ROI_GENERIC VO_INLINE ROI_TYPE(roi_walk)
    roi_walk_bin(const ROI_TYPE(roi_axis) * axis, int32_t bin) {
    return roi_walk_from(axis, bin, 0);
}

// False after the last tap.
ROI_GENERIC VO_INLINE bool roi_next_tap(ROI_TYPE(roi_walk) * walk, ROI_TYPE(roi_tap) * tap) {
    tap->pixel = walk->carry_pixel >= 0 ? walk->carry_pixel : walk->below;
    if (tap->pixel < 0)
        return false;
    real weight = walk->carry;
    walk->carry = 0;
    walk->carry_pixel = -1;
    for (; walk->below == tap->pixel; roi_step(walk)) {
        weight += 1 - walk->fraction;
        walk->carry += walk->fraction;
        if (tap->pixel + 1 < walk->axis.size)
            walk->carry_pixel = tap->pixel + 1;
    }
    tap->weight = weight * walk->share;
    return true;
}

// The room that a table needs for one axis of a box whose window has `extent` pixels.
//
// Each bin finds its place without knowing the others' counts. With fixed sampling they all get the
// same room. Adaptive bins are placed by their first pixel, the even ones and the odd ones in two
// halves, since rounding may carry a bin's samples into the next bin but not through it.
VO_INLINE int32_t roi_taps_in_bin(int32_t sampling, int32_t size) {
    return 2 * sampling < size ? 2 * sampling : size;
}

VO_INLINE int64_t roi_table_room(int32_t sampling, int32_t bins, int32_t size, int32_t extent) {
    if (sampling)
        return (int64_t)bins * roi_taps_in_bin(sampling, size);
    const int32_t both_halves = 2 * (extent + 3 * ((bins + 1) / 2));
    return both_halves;
}

ROI_GENERIC VO_INLINE int32_t roi_table_place(const ROI_TYPE(roi_walk) * walk, int32_t sampling,
                                              roi_span window, int32_t bin) {
    if (sampling)
        return bin * roi_taps_in_bin(sampling, walk->axis.size);
    const int32_t half = (int32_t)roi_table_room(0, walk->axis.bins, 0, window.count) / 2;
    return bin % 2 * half + walk->below - window.first + 3 * (bin / 2);
}
