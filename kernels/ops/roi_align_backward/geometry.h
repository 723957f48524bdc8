// From a run of pixels to the bins and taps that fall on it, for the kernels of both backends.
#pragma once

#include "kernels/ops/roi_align/geometry.h"
#include "kernels/ops/roi_align_backward/roi_align_backward.h"

VO_INLINE bool roi_spans_meet(roi_span a, roi_span b) {
    return a.count && a.first < b.first + b.count && b.first < a.first + a.count;
}

// How many bins, counted from the lowest on the map, have windows that start before `pixel`, or
// else that end at or before it.
ROI_GENERIC VO_INLINE int32_t roi_bins_before(const ROI_TYPE(roi_axis) * axis, int32_t pixel,
                                              bool by_start) {
    int32_t count = 0;
    for (int32_t end = axis->bins; count < end;) {
        const int32_t middle = count + (end - count) / 2;
        const int32_t bin = axis->bin < 0 ? axis->bins - 1 - middle : middle;
        const roi_span window = roi_window_of(axis, bin, bin);
        if (window.first + (by_start ? 1 : window.count) <= pixel)
            count = middle + 1;
        else
            end = middle;
    }
    return count;
}

// The bins whose windows meet the pixels.
ROI_GENERIC VO_INLINE roi_span roi_bins_on(const ROI_TYPE(roi_axis) * axis, roi_span pixels) {
    const int32_t low = roi_bins_before(axis, pixels.first, false);
    const int32_t high = roi_bins_before(axis, pixels.first + pixels.count, true);
    const roi_span bins = {axis->bin < 0 ? axis->bins - high : low, high - low};
    return bins;
}

ROI_GENERIC VO_INLINE ROI_TYPE(roi_walk)
    roi_walk_onto(const ROI_TYPE(roi_axis) * axis, int32_t bin, roi_span pixels) {
    return roi_walk_from(axis, bin, pixels.first - 1);
}

// False after the last tap on the pixels. The tap's pixel counts from their first.
ROI_GENERIC VO_INLINE bool roi_next_tap_on(ROI_TYPE(roi_walk) * walk, roi_span pixels,
                                           ROI_TYPE(roi_tap) * tap) {
    while (roi_next_tap(walk, tap)) {
        tap->pixel -= pixels.first;
        if (tap->pixel >= 0)
            return tap->pixel < pixels.count;
    }
    return false;
}
