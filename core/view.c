#include "core/view.h"

// The axes that lie outside a row, from the innermost.
typedef struct outer_axes {
    int count, axes[VISOPS_MAX_RANK];
} outer_axes;

static outer_axes outer_axes_of(const visops_tensor *tensor, vo_view view) {
    static const outer_axes fixed[] = {
        [VO_ROWS] = {1, {0}}, [VO_PIXELS] = {3, {3, 2, 0}}, [VO_FRAMES] = {2, {1, 0}}};
    if (view != VO_STRIDED)
        return fixed[view];
    // A token has two axes, unless the tensor has no further one.
    outer_axes outer = {0};
    for (int axis = tensor->rank == 2 ? 0 : tensor->rank - 3; axis >= 0; axis--)
        outer.axes[outer.count++] = axis;
    return outer;
}

int64_t vo_folded_extent(const visops_tensor *tensor, int rank, int axis) {
    const int last_leading = tensor->rank - rank;
    if (axis || !last_leading)
        return tensor->shape[last_leading + axis];
    int64_t extent = 1;
    for (int i = 0; i <= last_leading; i++)
        if (tensor->shape[i] < 0 || __builtin_mul_overflow(extent, tensor->shape[i], &extent))
            return -1;
    return extent;
}

int64_t vo_folded_stride(const visops_tensor *tensor, int rank, int axis) {
    int at = tensor->rank - rank + axis;
    while (!axis && at > 0 && tensor->shape[at] == 1)
        at--;
    return at < 0 ? 0 : tensor->strides[at];
}

visops_tensor vo_unfolded(const visops_tensor *tensor, const int64_t *extents, int count) {
    visops_tensor unfolded = visops_dense(tensor->data, tensor->dtype, 0, NULL);
    unfolded.rank = count + tensor->rank - 1;
    for (int axis = 1; axis < tensor->rank; axis++) {
        unfolded.shape[count + axis - 1] = tensor->shape[axis];
        unfolded.strides[count + axis - 1] = tensor->strides[axis];
    }
    uint64_t stride = (uint64_t)tensor->strides[0]; // an empty tensor's may wrap
    for (int axis = count - 1; axis >= 0; axis--) {
        unfolded.shape[axis] = extents[axis];
        unfolded.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)extents[axis];
    }
    return unfolded;
}

bool vo_same_strides(const visops_tensor *a, const visops_tensor *b) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

bool vo_is_permuted(const visops_tensor *tensor) {
    const int64_t elements = vo_tensor_elements(tensor);
    for (int64_t stride = 1, axis = 0; stride < elements; stride *= tensor->shape[axis]) {
        for (axis = 0; tensor->shape[axis] == 1 || tensor->strides[axis] != stride;)
            if (++axis == tensor->rank)
                return false;
    }
    return true;
}

vo_rows vo_rows_of(const visops_tensor *tensor, vo_view view) {
    const outer_axes outer = outer_axes_of(tensor, view);
    int64_t shape[VISOPS_MAX_RANK];
    vo_rows rows = {1, 1, 0};
    for (int axis = 0; axis < VISOPS_MAX_RANK; axis++)
        shape[axis] = axis < tensor->rank ? tensor->shape[axis] : 1;
    for (int i = 0; i < outer.count; i++) {
        rows.count *= shape[outer.axes[i]];
        shape[outer.axes[i]] = 1;
    }
    for (int axis = 0; axis < tensor->rank; axis++)
        rows.length *= shape[axis];
    rows.pitch = outer.count ? tensor->strides[outer.axes[0]] : rows.length;
    return rows;
}

int64_t vo_given_pitch(const visops_tensor *given, const visops_tensor *dense, vo_view view) {
    const outer_axes outer = outer_axes_of(dense, view);
    for (int i = 0; i < outer.count; i++)
        if (dense->shape[outer.axes[i]] > 1)
            return vo_folded_stride(given, dense->rank, outer.axes[i]);
    return vo_rows_of(dense, view).length;
}

void vo_set_pitch(visops_tensor *tensor, vo_view view, int64_t pitch) {
    const outer_axes outer = outer_axes_of(tensor, view);
    for (int i = 0; i < outer.count; i++) {
        tensor->strides[outer.axes[i]] = pitch;
        pitch *= tensor->shape[outer.axes[i]];
    }
}

typedef struct steps {
    int64_t count, stride;
} steps;

// Those of the axes but the last that have more than one element, by rising stride.
static int sort_outer_axes(const visops_tensor *tensor, steps *sorted) {
    int count = 0;
    for (int axis = 0; axis < tensor->rank - 1; axis++) {
        if (tensor->shape[axis] <= 1)
            continue;
        int at = count++;
        for (; at > 0 && sorted[at - 1].stride > tensor->strides[axis]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = (steps){tensor->shape[axis], tensor->strides[axis]};
    }
    return count;
}

bool vo_is_nested(const visops_tensor *tensor) {
    steps axes[VISOPS_MAX_RANK];
    int64_t span = tensor->shape[tensor->rank - 1];
    for (const steps *a = axes, *end = axes + sort_outer_axes(tensor, axes); a < end; a++) {
        if (a->stride < span)
            return false;
        span += (a->count - 1) * a->stride;
    }
    return true;
}

static vo_footprint strided_footprint(const visops_tensor *tensor, int64_t size, const void *data) {
    steps axes[VISOPS_MAX_RANK], levels[2];
    int64_t length = tensor->shape[tensor->rank - 1], span = length;
    int used = 0;
    for (const steps *a = axes, *end = axes + sort_outer_axes(tensor, axes); a < end; a++) {
        if (used && a->stride == levels[used - 1].count * levels[used - 1].stride) {
            levels[used - 1].count *= a->count;
        } else if (a->stride < span + !used) { // it leaves no gap of its own
            length = span + (a->count - 1) * a->stride;
            used = 0;
        } else {
            if (used == 2) {
                length += (levels[0].count - 1) * levels[0].stride;
                levels[0] = levels[--used];
            }
            levels[used++] = *a;
        }
        span += (a->count - 1) * a->stride;
    }
    for (; used < 2; used++)
        levels[used] = (steps){1, span};
    return (vo_footprint){(uintptr_t)data,         length * size,   levels[0].count,
                          levels[0].stride * size, levels[1].count, levels[1].stride * size};
}

vo_footprint vo_footprint_of(const visops_tensor *tensor, vo_view view, const void *data) {
    const int64_t size = (int64_t)visops_dtype_size(tensor->dtype);
    if (view == VO_DENSE)
        return vo_buffer_footprint(data, vo_tensor_bytes(tensor));
    if (view == VO_STRIDED)
        return strided_footprint(tensor, size, data);
    const vo_rows rows = vo_rows_of(tensor, view);
    const int64_t images = view == VO_FRAMES ? tensor->shape[0] : 1;
    return (vo_footprint){
        (uintptr_t)data, rows.length * size,       rows.count / images, rows.pitch * size,
        images,          tensor->strides[0] * size};
}

static int64_t image_span(const vo_footprint *f) {
    return (f->count - 1) * f->pitch + f->length;
}

int64_t vo_footprint_span(const vo_footprint *f) {
    return (f->images - 1) * f->image_pitch + image_span(f);
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// The first of some runs that ends after `offset`, which is counted from their start.
static int64_t first_past(int64_t offset, int64_t length, int64_t pitch) {
    return offset < length ? 0 : (offset - length) / pitch + 1;
}

// Of one image each, where b's starts `distance` bytes after a's.
static bool images_overlap(const vo_footprint *a, const vo_footprint *b, int64_t distance) {
    // Columns of one array, which is the usual case, are apart in every period of the two pitches.
    const int64_t period = greatest_common_divisor(a->pitch, b->pitch);
    const int64_t phase = (distance % period + period) % period;
    if (phase >= a->length && phase + b->length <= period)
        return false;
    const int64_t end = distance + image_span(b);
    for (int64_t i = first_past(distance, a->length, a->pitch); i < a->count && i * a->pitch < end;
         i++) {
        const int64_t start = i * a->pitch - distance, j = first_past(start, b->length, b->pitch);
        if (j < b->count && j * b->pitch < start + a->length)
            return true;
    }
    return false;
}

bool vo_overlap(const vo_footprint *a, const vo_footprint *b) {
    if (!a->length || !b->length || a->start >= b->start + (uintptr_t)vo_footprint_span(b) ||
        b->start >= a->start + (uintptr_t)vo_footprint_span(a))
        return false;
    for (int64_t i = 0; i < a->images; i++) {
        const int64_t start = (int64_t)(a->start - b->start) + i * a->image_pitch;
        for (int64_t j = b->images > 1 ? first_past(start, image_span(b), b->image_pitch) : 0;
             j < b->images && j * b->image_pitch < start + image_span(a); j++)
            if (images_overlap(a, b, j * b->image_pitch - start))
                return true;
    }
    return false;
}
