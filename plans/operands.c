#include "plans/operands.h"

#include "core/dtype.h"

#include <inttypes.h>

static const vo_operand *operand_of(const visops_plan *plan, int index) {
    return &plan->problem.op->operands[index];
}

// A weight matrix may keep the axes that a checkpoint gives its rows, as a patch embedding's does.
static bool is_to_be_flattened(const visops_plan *plan, int index, const visops_tensor *given) {
    return plan->operands[index].role == VISOPS_WEIGHT && plan->tensors[index].rank == 2 &&
           given->rank > 2 && given->rank <= VISOPS_MAX_RANK;
}

visops_status vo_check_rank(const visops_plan *plan, int index, const visops_tensor *given) {
    const vo_operand *operand = operand_of(plan, index);
    const visops_tensor *expected = &plan->tensors[index];
    if (given->rank == expected->rank || is_to_be_flattened(plan, index, given) ||
        (operand->broadcasts && expected->rank == 1 && !given->rank) ||
        (operand->folds && given->rank >= expected->rank - 1 && given->rank <= VISOPS_MAX_RANK))
        return VISOPS_OK;
    // Live counts may change the shapes of the other operands, but not a weight's.
    char shape[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(shape);
    if (operand->role == VISOPS_WEIGHT) {
        vo_append(&text, ", with the shape ");
        vo_append_list(&text, expected->shape, expected->rank);
    }
    return vo_invalid("%s has rank %" PRId32 ", expected %" PRId32 "%s", operand->name, given->rank,
                      expected->rank, shape);
}

// A weight may be wider than its fellows only up to the data's type.
static bool has_choice_of(const visops_plan *plan, int index, visops_dtype dtype) {
    const vo_operand *operand = operand_of(plan, index);
    return (uint32_t)dtype < VO_DTYPE_COUNT && operand->other_dtypes >> dtype & 1 &&
           (operand->role != VISOPS_WEIGHT || dtype == plan->problem.desc.common.dtype);
}

static bool are_all_weights(const visops_plan *plan, const vo_checked *checked,
                            visops_dtype dtype) {
    for (int i = 0; i < plan->operand_count; i++) {
        const visops_tensor *given = vo_given(checked, i);
        if (given && plan->operands[i].role == VISOPS_WEIGHT && given->dtype != dtype &&
            !has_choice_of(plan, i, given->dtype))
            return false;
    }
    return true;
}

static visops_status refuse_dtype(const visops_plan *plan, int index, const vo_checked *checked) {
    const visops_dtype given = vo_given(checked, index)->dtype;
    const vo_operand *operand = operand_of(plan, index);
    const visops_dtype expected = plan->tensors[index].dtype;
    const char *name = visops_dtype_name(given) ? visops_dtype_name(given) : "none";
    char choices[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(choices);
    for (visops_dtype dtype = VISOPS_F32; dtype < VO_DTYPE_COUNT; dtype++)
        if (dtype != expected && has_choice_of(plan, index, dtype))
            vo_append(&text, " or %s", vo_dtypes[dtype].name);
    const vo_field *key = vo_field_find(plan->problem.op->fields, "weight_dtype");
    if (key && operand->role == VISOPS_WEIGHT) {
        vo_problem other = plan->problem;
        vo_field_set_integer(key, &other.desc, given);
        if (!are_all_weights(plan, checked, given))
            vo_append(&text, " (weight_dtype is that of all weights)");
        else if (given && vo_problem_settle(&other) == VISOPS_OK)
            vo_append(&text, " (weight_dtype=%s takes it)", name);
    }
    return vo_invalid("%s has dtype %s, expected %s%s", operand->name, name,
                      vo_dtypes[expected].name, choices);
}

static visops_status refuse_shape(const char *name, const visops_tensor *given,
                                  const char *relation, const visops_tensor *expected,
                                  const char *choice) {
    char message[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(message);
    vo_append_list(&text, given->shape, given->rank);
    vo_append(&text, ", %s ", relation);
    vo_append_list(&text, expected->shape, expected->rank);
    return vo_invalid("%s has shape %s%s", name, message, choice);
}

// Gives the expected matrix the axes of the given weight.
static visops_status unflatten(const char *name, const visops_tensor *given,
                               visops_tensor *matrix) {
    const visops_tensor row = visops_dense(NULL, given->dtype, given->rank - 1, given->shape + 1);
    if (given->shape[0] != matrix->shape[0] || vo_folded_extent(&row, 1, 0) != matrix->shape[1] ||
        !vo_tensor_fits(given))
        return refuse_shape(name, given, "which does not flatten to", matrix, "");
    *matrix = visops_dense(NULL, matrix->dtype, given->rank, given->shape);
    return VISOPS_OK;
}

// The first operand that folds, whose leading axes the others follow, or -1.
static int leader_of(const visops_plan *plan) {
    for (int i = 0; i < plan->operand_count; i++)
        if (operand_of(plan, i)->folds)
            return i;
    return -1;
}

static int leading_axes(const visops_plan *plan, int index, const visops_tensor *given) {
    return given ? given->rank - plan->tensors[index].rank + 1 : 1;
}

// Whether each leading axis of `part` spans the next of `whole`'s, from the innermost, until only
// axes of extent 1 are left. A single one may span several.
static bool ends_like(const visops_tensor *part, int part_axes, const visops_tensor *whole,
                      int whole_axes) {
    const bool is_flat = part_axes == 1;
    for (int64_t left = vo_folded_extent(part, part->rank - part_axes + 1, 0); left > 1;) {
        const int64_t extent = whole_axes ? whole->shape[--whole_axes] : 0;
        if (!extent || (is_flat ? left % extent : part->shape[--part_axes] != extent))
            return false;
        left /= extent;
    }
    return true;
}

// An operand that repeats may have any count of rows that divides the call's. Yet [batch, 1, c]
// or [batch, c] beside [batch, tokens, c] is refused, as its caller wants each row several times in
// turn.
static visops_status take_period(const visops_plan *plan, int index, vo_checked *checked) {
    const char *name = plan->operands[index].name;
    const visops_tensor *given = vo_given(checked, index),
                        *first = vo_given(checked, leader_of(plan));
    visops_tensor *expected = &checked->expected[index];
    const int64_t rows = expected->shape[0], period = vo_folded_extent(given, expected->rank, 0);
    if (period == rows || period < 0)
        return VISOPS_OK;
    if (!period || rows % period)
        return vo_invalid("%s has %" PRId64 " rows, expected a divisor of %" PRId64, name, period,
                          rows);
    const int part_axes = leading_axes(plan, index, given),
              whole_axes = leading_axes(plan, leader_of(plan), first);
    if (rows && whole_axes > 1 && !ends_like(given, part_axes, first, whole_axes))
        return refuse_shape(name, given, "which does not repeat to fill", first, "");
    expected->shape[0] = period;
    return vo_tensor_fits(expected) ? VISOPS_OK : vo_invalid("%s has too many elements", name);
}

// Where the operand leaves the call a choice, the expected tensor takes the given one's.
static visops_status take_dtype_and_shape(const visops_plan *plan, int index, vo_checked *checked) {
    const vo_operand *operand = operand_of(plan, index);
    const visops_tensor *given = vo_given(checked, index);
    visops_tensor *expected = &checked->expected[index];
    if (given->dtype != expected->dtype && !has_choice_of(plan, index, given->dtype))
        return refuse_dtype(plan, index, checked);
    expected->dtype = given->dtype;
    if (is_to_be_flattened(plan, index, given))
        return unflatten(operand->name, given, expected);
    for (int axis = 0; axis < operand->broadcasts; axis++)
        if (!given->rank || given->shape[axis] == 1)
            expected->shape[axis] = 1;
    if (operand->repeats)
        VO_TRY(take_period(plan, index, checked));
    for (int axis = 0; axis < expected->rank; axis++)
        if (vo_folded_extent(given, expected->rank, axis) != expected->shape[axis])
            return refuse_shape(
                operand->name, given,
                given->rank == expected->rank ? "expected" : "which does not fold to", expected,
                axis >= operand->broadcasts ? ""
                : axis                      ? ", or a second extent of 1"
                                            : ", or a first extent of 1");
    return VISOPS_OK;
}

static visops_tensor with_axes_of(const visops_tensor *given, const visops_tensor *expected) {
    return vo_unfolded(expected, given->shape, given->rank - expected->rank + 1);
}

static bool lies_as(const visops_tensor *given, const visops_tensor *expected) {
    if (given->rank == expected->rank)
        return vo_same_strides(given, expected);
    const visops_tensor unfolded = with_axes_of(given, expected);
    return vo_same_strides(given, &unfolded);
}

// `steps` of them must stay within a tensor's limit, after the `span` that lies before them.
static visops_status check_pitch(const char *name, const char *part, int64_t pitch, int64_t span,
                                 int64_t steps) {
    if (pitch < span)
        return vo_invalid("%s has %s pitch of %" PRId64 " elements, expected at least %" PRId64,
                          name, part, pitch, span);
    if (pitch > VO_MAX_TENSOR_BYTES / vo_max(steps, 1))
        return vo_invalid("%s has %s pitch of %" PRId64
                          " elements, which takes it past the limit of 2^48",
                          name, part, pitch);
    return VISOPS_OK;
}

static visops_status check_stride(const char *name, int axis, int64_t stride, int64_t steps) {
    if (steps && (stride < 0 || stride > VO_MAX_TENSOR_BYTES / steps))
        return vo_invalid("%s has a stride of %" PRId64 " along axis %d, which %s", name, stride,
                          axis, stride < 0 ? "is negative" : "takes it past the limit of 2^48");
    return VISOPS_OK;
}

static visops_status take_frames_pitches(const char *name, const visops_tensor *given,
                                         visops_tensor *frames) {
    static const char *const parts[] = {"an image", "a row"};
    const int64_t *within = given->strides + given->rank - 2;
    if (frames->rank == 3 && frames->shape[2] > 1 && within[1] != 1)
        return vo_invalid("%s has a stride of %" PRId64 " within a row, expected 1", name,
                          within[1]);
    if (frames->rank == 4 &&
        (within[1] != 1 || (frames->shape[2] > 1 && within[0] != frames->shape[3])))
        return vo_invalid("%s has strides [%" PRId64 ", %" PRId64
                          "] within a row, expected [%" PRId64 ", 1]",
                          name, within[0], within[1], frames->shape[3]);
    int64_t span = frames->strides[1];
    for (int axis = 1; axis >= 0; axis--) {
        const int64_t steps = frames->shape[axis] - 1;
        const int64_t pitch = steps ? vo_folded_stride(given, frames->rank, axis) : span;
        VO_TRY(check_pitch(name, parts[axis], pitch, span, steps));
        frames->strides[axis] = pitch;
        span += steps * pitch;
    }
    return VISOPS_OK;
}

// An input may repeat its elements, as PyTorch's `expand` makes it do.
static visops_status take_free_strides(const vo_problem *problem, int index,
                                       const visops_tensor *given, visops_tensor *expected) {
    const vo_operand *operand = &problem->op->operands[index];
    const int last = expected->rank - 1;
    if (expected->shape[last] > 1 && given->strides[given->rank - 1] != 1)
        return vo_invalid("%s has a stride of %" PRId64 " along its last axis, expected 1",
                          operand->name, given->strides[given->rank - 1]);
    const int64_t step = vo_pitch_step(problem, index, given->dtype, expected->shape[last]);
    for (int axis = 0; axis < last; axis++) {
        const int64_t steps = expected->shape[axis] - 1;
        if (!steps)
            continue;
        const int64_t stride = vo_folded_stride(given, expected->rank, axis);
        VO_TRY(check_stride(operand->name, axis, stride, steps));
        if (stride % step)
            return vo_invalid("%s has a stride of %" PRId64
                              " along axis %d, expected a multiple of %" PRId64
                              " (align=1 takes any)",
                              operand->name, stride, axis, step);
        expected->strides[axis] = stride;
    }
    if (operand->role == VISOPS_OUTPUT && !vo_is_nested(expected))
        return vo_invalid("%s has strides that make it overlap or interleave with itself",
                          operand->name);
    return VISOPS_OK;
}

// Gives `expected` the given pitches, if the problem's view of the operand has any.
static visops_status take_pitches(const vo_problem *problem, int index, vo_view view,
                                  const visops_tensor *given, visops_tensor *expected) {
    const char *name = problem->op->operands[index].name;
    if (view == VO_DENSE)
        return VISOPS_OK;
    if (view == VO_FRAMES)
        return take_frames_pitches(name, given, expected);
    if (view == VO_STRIDED)
        return take_free_strides(problem, index, given, expected);
    const vo_rows rows = vo_rows_of(expected, view);
    const int64_t pitch = vo_given_pitch(given, expected, view);
    // Another order of the axes is no matter of pitches, and is refused for its strides.
    if (rows.length > 1 && vo_folded_stride(given, expected->rank, 1) != 1)
        return VISOPS_OK;
    const char *part = view == VO_PIXELS ? "a pixel" : "a row";
    if (pitch > vo_max(rows.length, VO_MAX_PITCH))
        return vo_invalid("%s has %s pitch of %" PRId64 " elements, above the limit of 2^30", name,
                          part, pitch);
    VO_TRY(check_pitch(name, part, pitch, rows.length, rows.count - 1));
    const int64_t step = vo_pitch_step(problem, index, given->dtype, rows.length);
    if (pitch % step)
        return vo_invalid("%s has %s pitch of %" PRId64 " elements, expected a multiple of %" PRId64
                          " (align=1 takes any)",
                          name, part, pitch, step);
    vo_set_pitch(expected, view, pitch);
    return VISOPS_OK;
}

// Whether the problem takes the strides of all the call's tensors, weights apart.
static bool takes_strides(vo_problem problem, const vo_checked *checked) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    if (vo_problem_settle(&problem) != VISOPS_OK)
        return false;
    problem.op->describe(&problem.desc, tensors);
    for (int i = 0; i < checked->args.tensor_count; i++) {
        const visops_tensor *given = vo_given(checked, i);
        if (!given || problem.op->operands[i].role == VISOPS_WEIGHT ||
            given->rank + 1 < tensors[i].rank || !vo_tensor_elements(&tensors[i]))
            continue;
        if (problem.op->operands[i].repeats)
            tensors[i].shape[0] =
                vo_clamp(vo_folded_extent(given, tensors[i].rank, 0), 1, tensors[i].shape[0]);
        if (take_pitches(&problem, i, vo_operand_view(&problem, i), given, &tensors[i]) !=
                VISOPS_OK ||
            !lies_as(given, &tensors[i]))
            return false;
    }
    return true;
}

// Names the fewest keys that would take the call: another layout, pitches, or pitches at any
// alignment.
static void suggest_keys(const vo_checked *checked, vo_text *text) {
    const vo_field *fields = checked->live.op->fields, *pitched = vo_field_find(fields, "pitched");
    const bool has_pitches = vo_is_pitched(&checked->live);
    const char *const further[] = {"", has_pitches ? "" : " pitched=1",
                                   has_pitches ? " align=1" : " pitched=1 align=1"};
    vo_problem problem = checked->live;
    for (int step = 0; step < (pitched ? VO_COUNT(further) : 1); step++) {
        if (step == 1)
            vo_field_set_integer(pitched, &problem.desc, 1);
        if (step == 2)
            problem.desc.common.align = 1;
        if (*further[step] && takes_strides(problem, checked)) {
            vo_append(text, " (%s takes them)", further[step] + 1);
            return;
        }
        for (const vo_field *field = fields; field->name; field++) {
            if (field->names != vo_layout_names)
                continue;
            const int64_t layout =
                VISOPS_NCHW + VISOPS_NHWC - vo_field_integer(field, &problem.desc);
            vo_problem other = problem;
            vo_field_set_integer(field, &other.desc, layout);
            if (takes_strides(other, checked)) {
                vo_append(text, " (%s=%s%s takes them)", field->name, vo_layout_names[layout],
                          further[step]);
                return;
            }
        }
    }
}

static visops_status refuse_strides(const visops_plan *plan, int index, const vo_checked *checked,
                                    const visops_tensor *expected) {
    const visops_tensor *given = vo_given(checked, index), wanted = with_axes_of(given, expected);
    char message[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(message);
    vo_append_list(&text, given->strides, given->rank);
    vo_append(&text, ", expected ");
    vo_append_list(&text, wanted.strides, given->rank);
    if (plan->operands[index].role == VISOPS_WEIGHT)
        vo_append(&text, " (packing takes any that are not negative)");
    else
        suggest_keys(checked, &text);
    return vo_invalid("%s has strides %s", plan->operands[index].name, message);
}

// The first operand of an elementwise call, if its axes lie in memory in an order of their own.
static const visops_tensor *permuted_input(const visops_plan *plan, const vo_checked *checked) {
    const visops_tensor *input = vo_given(checked, 0);
    return plan->problem.op->is_elementwise && input && vo_tensor_elements(checked->expected) &&
                   !lies_as(input, checked->expected) && vo_is_permuted(input)
               ? input
               : NULL;
}

static visops_status check_strides(const visops_plan *plan, int index, vo_checked *checked) {
    const visops_tensor *given = vo_given(checked, index), *like = permuted_input(plan, checked);
    visops_tensor *expected = &checked->expected[index];
    if (like && (given->rank != like->rank ||
                 memcmp(given->shape, like->shape, (size_t)like->rank * sizeof *like->shape) != 0))
        return refuse_shape(plan->operands[index].name, given,
                            "and as the input is not row-major, must have its", like, "");
    VO_TRY(take_pitches(&plan->problem, index, plan->views[index], given, expected));
    like = like ? like : expected;
    return lies_as(given, like) ? VISOPS_OK : refuse_strides(plan, index, checked, like);
}

static visops_status take_data(const visops_plan *plan, int index, int32_t align,
                               vo_checked *checked) {
    const char *name = plan->operands[index].name;
    const visops_tensor *given = vo_given(checked, index);
    if (!given->data)
        return vo_invalid("%s has no data", name);
    const int64_t alignment = vo_max(align, vo_dtypes[given->dtype].size);
    if ((uintptr_t)given->data & (uintptr_t)(alignment - 1))
        return vo_invalid("%s has an alignment of %d bytes, expected %" PRId64 "%s", name,
                          1 << __builtin_ctzll((uintptr_t)given->data), alignment,
                          (uintptr_t)given->data % (uintptr_t)vo_dtypes[given->dtype].size ? ""
                          : plan->operands[index].role == VISOPS_WEIGHT
                              ? " (align=1 and packing take any element's address)"
                              : " (align=1 takes any element's address)");
    checked->call.data[index] = given->data;
    return VISOPS_OK;
}

static visops_status accept_absence(const visops_plan *plan, int index) {
    const visops_operand *operand = &plan->operands[index];
    return operand->optional ? VISOPS_OK : vo_invalid("%s is missing", operand->name);
}

visops_status vo_check_operand(const visops_plan *plan, int index, vo_checked *checked) {
    const visops_tensor *given = vo_given(checked, index);
    if (!given)
        return accept_absence(plan, index);
    VO_TRY(take_dtype_and_shape(plan, index, checked));
    if (!vo_tensor_elements(&checked->expected[index]))
        return VISOPS_OK;
    VO_TRY(check_strides(plan, index, checked));
    return take_data(plan, index,
                     operand_of(plan, index)->unaligned ? 1 : plan->problem.desc.common.align,
                     checked);
}

visops_status vo_check_weight(const visops_plan *plan, int index, vo_checked *checked) {
    const visops_tensor *given = vo_given(checked, index);
    if (!given)
        return accept_absence(plan, index);
    VO_TRY(take_dtype_and_shape(plan, index, checked));
    if (!vo_tensor_elements(&checked->expected[index]))
        return VISOPS_OK;
    for (int axis = 0; axis < given->rank; axis++)
        VO_TRY(check_stride(plan->operands[index].name, axis, given->strides[axis],
                            given->shape[axis] - 1));
    return take_data(plan, index, 1, checked);
}

visops_tensor vo_output_like_input(const visops_plan *plan, int index, const vo_checked *checked) {
    const visops_tensor *output = &checked->expected[index];
    const int leader = leader_of(plan);
    if (!operand_of(plan, index)->folds || plan->operands[leader].role == VISOPS_OUTPUT ||
        !vo_given(checked, leader))
        return *output;
    const visops_tensor *input = vo_given(checked, leader);
    const int axes = leading_axes(plan, leader, input);
    if (axes + output->rank - 1 > VISOPS_MAX_RANK)
        return *output;
    visops_tensor like = vo_unfolded(output, input->shape, axes);
    if (permuted_input(plan, checked))
        memcpy(like.strides, input->strides, (size_t)input->rank * sizeof *like.strides);
    return like;
}
