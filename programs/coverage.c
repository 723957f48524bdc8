// Checking that steps have written each element of a buffer before it is read. The rest of a buffer
// holds whatever the arena last did.
#include "programs/program.h"

#include <stdlib.h>
#include <string.h>

// A view's elements, as runs of neighbours. The axes go from the least stride to the largest.
typedef struct runs {
    int64_t start, length, rank;
    int64_t extents[VISOPS_MAX_RANK], strides[VISOPS_MAX_RANK];
} runs;

// The axis that steps next above `stride`, or -1. One of stride 0 only repeats elements.
static int axis_above(const visops_tensor *tensor, int64_t stride) {
    int next = -1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] > stride &&
            (next < 0 || tensor->strides[axis] < tensor->strides[next]))
            next = axis;
    return next;
}

// In their fewest axes, so that views of the same elements compare equal.
static runs runs_of(const vo_value *value) {
    const visops_tensor *tensor = &value->now.tensor;
    runs r = {.start = value->now.offset / (int64_t)visops_dtype_size(tensor->dtype),
              .length = vo_tensor_elements(tensor) > 0};
    int64_t *last = &r.length, last_stride = 1;
    for (int axis = axis_above(tensor, 0); r.length && axis >= 0;
         axis = axis_above(tensor, tensor->strides[axis])) {
        if (tensor->strides[axis] != *last * last_stride) {
            last_stride = r.strides[r.rank] = tensor->strides[axis];
            last = &r.extents[r.rank++];
            *last = 1;
        }
        *last *= tensor->shape[axis];
    }
    return r;
}

// How many elements from `at` on lie in one of the runs.
static int64_t reach_from(const runs *r, int64_t at) {
    at -= r->start;
    for (int64_t axis = r->rank - 1; axis >= 0 && at >= 0; axis--)
        at -= vo_min(at / r->strides[axis], r->extents[axis] - 1) * r->strides[axis];
    return at < 0 ? 0 : vo_max(r->length - at, 0);
}

static bool covers(const runs *writes, int count, const runs *read) {
    for (int i = 0; i < count; i++)
        if (!memcmp(&writes[i], read, sizeof *read))
            return true;
    for (int64_t run = 0;; run++) {
        int64_t at = read->start, rest = run;
        for (int axis = 0; axis < read->rank; rest /= read->extents[axis++])
            at += rest % read->extents[axis] * read->strides[axis];
        if (rest)
            return true;
        for (int64_t end = at + read->length, reach = 0; at < end; at += reach) {
            for (int i = 0; i < count && !(reach = reach_from(&writes[i], at));)
                i++;
            if (!reach)
                return false;
        }
    }
}

// By the steps before `end`.
static visops_status check_read(const visops_program *program, const vo_value *value, int end,
                                const char *name) {
    const vo_value *root = value->root;
    if (root->kind != VO_BUFFER)
        return VISOPS_OK;
    runs *writes = NULL;
    int count = 0;
    for (int index = root->slot.first; index < end; index++) {
        const vo_step *step = program->steps[index];
        for (int i = 0; i < step->operand_count; i++) {
            if (!step->operands[i] || step->operands[i]->root != root ||
                visops_plan_operand(step->plan, i)->role != VISOPS_OUTPUT)
                continue;
            runs *more = realloc(writes, (size_t)(count + 1) * sizeof *writes);
            if (!more) {
                free(writes);
                return vo_out_of_memory();
            }
            writes = more;
            writes[count++] = runs_of(step->operands[i]);
        }
    }
    const runs read = runs_of(value);
    const bool is_covered = covers(writes, count, &read);
    free(writes);
    return is_covered ? VISOPS_OK
                      : vo_invalid("%.200s has elements that no step has written", name);
}

visops_status vo_check_coverage(const visops_program *program) {
    for (int index = 0; index < program->step_count; index++) {
        const vo_step *step = program->steps[index];
        for (int i = 0; i < step->operand_count; i++) {
            const visops_operand *operand = visops_plan_operand(step->plan, i);
            if (step->operands[i] && operand->role != VISOPS_OUTPUT)
                VO_TRY(vo_blame_step(check_read(program, step->operands[i], index, operand->name),
                                     step));
        }
    }
    for (const vo_port *port = program->ports; port < program->ports + program->port_count; port++)
        VO_TRY(check_read(program, port->value, program->step_count, port->name));
    return VISOPS_OK;
}
