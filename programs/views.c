#include "programs/views.h"

#include <inttypes.h>

static visops_status make_dense(const int64_t *shape, int32_t rank, visops_tensor *tensor) {
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] < 0)
            return vo_invalid("axis %d would have the extent %" PRId64, axis, shape[axis]);
    *tensor = visops_dense(NULL, tensor->dtype, rank, shape);
    return vo_tensor_fits(tensor) ? VISOPS_OK : vo_invalid("it is above the limit of 2^48 bytes");
}

visops_status vo_shape_anew(const char *text, vo_point point, vo_placed *view) {
    int64_t shape[VISOPS_MAX_RANK];
    int32_t rank;
    VO_TRY(vo_read_list(text, point, shape, &rank));
    return make_dense(shape, rank, &view->tensor);
}

// From the innermost axis out, each new one takes its elements from a run of old axes that follow
// each other in memory.
static bool find_strides(const visops_tensor *from, visops_tensor *to) {
    int old = from->rank;
    int64_t left = 1, stride = 1; // of the run
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        while (left % to->shape[axis]) {
            if (from->shape[--old] == 1)
                continue;
            if (left == 1)
                stride = from->strides[old];
            else if (from->strides[old] != stride * left)
                return false;
            left *= from->shape[old];
        }
        to->strides[axis] = stride;
        stride *= to->shape[axis];
        left /= to->shape[axis];
    }
    return true;
}

visops_status vo_reshape(const char *text, vo_point point, vo_placed *view) {
    const int64_t elements = vo_tensor_elements(&view->tensor);
    int64_t shape[VISOPS_MAX_RANK];
    int32_t rank, open = 0;
    VO_TRY(vo_read_list(text, point, shape, &rank));
    while (open < rank && shape[open] != -1)
        open++;
    visops_tensor reshaped = view->tensor;
    if (open < rank) {
        shape[open] = 1;
        VO_TRY(make_dense(shape, rank, &reshaped));
        if (!vo_tensor_elements(&reshaped))
            return vo_invalid("-1 could be any extent where another is 0");
        shape[open] = elements / vo_tensor_elements(&reshaped);
    }
    VO_TRY(make_dense(shape, rank, &reshaped));
    if (vo_tensor_elements(&reshaped) != elements)
        return vo_invalid("it has %" PRId64 " elements, and that shape %" PRId64, elements,
                          vo_tensor_elements(&reshaped));
    if (elements && !find_strides(&view->tensor, &reshaped))
        return vo_invalid("its strides allow no such view, so it needs a copy");
    view->tensor = reshaped;
    return VISOPS_OK;
}

// Leaves `bound` as it is where the text gives none. A negative one counts from the end.
static visops_status take_bound(const char **text, vo_point point, int64_t extent, int64_t *bound) {
    if (vo_take(text, "") && (!**text || **text == ':' || **text == ','))
        return VISOPS_OK;
    VO_TRY(vo_take_expression(text, point, bound));
    *bound += *bound < 0 ? extent : 0;
    return VISOPS_OK;
}

visops_status vo_slice(const char *text, vo_point point, vo_placed *view) {
    const visops_tensor whole = view->tensor;
    visops_tensor *part = &view->tensor;
    *part = visops_dense(NULL, whole.dtype, 0, NULL);
    bool has_more = true;
    for (int axis = 0; axis < whole.rank; axis++) {
        const int64_t extent = whole.shape[axis];
        int64_t start = 0, end = extent;
        bool is_kept = true;
        if (has_more) {
            if (vo_take(&text, "") && (!*text || *text == ','))
                return vo_invalid("axis %d has no index", axis);
            VO_TRY(take_bound(&text, point, extent, &start));
            if ((is_kept = vo_take(&text, ":")))
                VO_TRY(take_bound(&text, point, extent, &end));
            else
                end = start + 1;
            has_more = vo_take(&text, ",");
        }
        if (start < 0 || start > end || end > extent)
            return vo_invalid("axis %d has no elements from %" PRId64 " to %" PRId64, axis, start,
                              end);
        view->offset += start * whole.strides[axis] * (int64_t)visops_dtype_size(whole.dtype);
        if (is_kept) {
            part->shape[part->rank] = end - start;
            part->strides[part->rank++] = whole.strides[axis];
        }
    }
    return has_more ? vo_invalid("there are more indices than axes") : vo_expect_end(text);
}

static visops_status read_one_for_each_axis(const char *text, vo_point point,
                                            const visops_tensor *tensor, int64_t *numbers) {
    int32_t count;
    VO_TRY(vo_read_list(text, point, numbers, &count));
    return count == tensor->rank
               ? VISOPS_OK
               : vo_invalid("it has %" PRId32 " axes, not %" PRId32, tensor->rank, count);
}

visops_status vo_permute(const char *text, vo_point point, vo_placed *view) {
    const visops_tensor from = view->tensor;
    int64_t order[VISOPS_MAX_RANK];
    VO_TRY(read_one_for_each_axis(text, point, &from, order));
    for (int axis = 0, seen = 0; axis < from.rank; axis++) {
        if (order[axis] < 0 || order[axis] >= from.rank || seen >> order[axis] & 1)
            return vo_invalid("each axis from 0 to %" PRId32 " must come once", from.rank - 1);
        seen |= 1 << order[axis];
        view->tensor.shape[axis] = from.shape[order[axis]];
        view->tensor.strides[axis] = from.strides[order[axis]];
    }
    return VISOPS_OK;
}

visops_status vo_expand(const char *text, vo_point point, vo_placed *view) {
    const visops_tensor from = view->tensor;
    int64_t shape[VISOPS_MAX_RANK];
    VO_TRY(read_one_for_each_axis(text, point, &from, shape));
    VO_TRY(make_dense(shape, from.rank, &view->tensor));
    for (int axis = 0; axis < from.rank; axis++) {
        if (from.shape[axis] != shape[axis] && from.shape[axis] != 1)
            return vo_invalid("axis %d has neither 1 element nor %" PRId64, axis, shape[axis]);
        view->tensor.strides[axis] = from.shape[axis] == shape[axis] ? from.strides[axis] : 0;
    }
    return VISOPS_OK;
}
