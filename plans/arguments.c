#include "plans/arguments.h"

#include <inttypes.h>
#include <string.h>

static visops_status import_args(const visops_plan *plan, const visops_args *given,
                                 visops_args *args) {
    if (!plan)
        return vo_invalid("the plan is NULL");
    *args = (visops_args)VISOPS_ARGS_INIT;
    VO_TRY(vo_import_struct("args", given, VO_SIZE_THROUGH(visops_args, tensor_count), args,
                            sizeof *args));
    if (args->tensor_count < 0 || args->tensor_count > plan->operand_count)
        return vo_invalid("tensor_count is %" PRId64 ", but %s has %d operands", args->tensor_count,
                          plan->problem.op->name, plan->operand_count);
    if (args->tensor_count && !args->tensors)
        return vo_invalid("tensors is NULL");
    for (int i = 0; i < args->tensor_count; i++) {
        const visops_tensor *tensor = args->tensors[i];
        if (!tensor)
            continue;
        if (plan->operands[i].role == VISOPS_UNUSED)
            return vo_invalid("%s is given, but the plan has %s=%" PRId64, plan->operands[i].name,
                              plan->problem.op->operands[i].switched_by,
                              vo_operand_switch(&plan->problem, i));
        if (tensor->struct_size != sizeof *tensor)
            return vo_invalid("%s has struct_size %" PRIu64 ", expected %zu",
                              plan->operands[i].name, tensor->struct_size, sizeof *tensor);
        VO_TRY(vo_check_rank(plan, i, tensor));
    }
    return VISOPS_OK;
}

static visops_status refuse_size(const char *name, const vo_live_size *size, int64_t extent,
                                 bool is_folded) {
    char message[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(message);
    if (!is_folded)
        vo_append(&text, "%s has %" PRId64 " along axis %d", name, extent, size->axis);
    else if (extent >= 0)
        vo_append(&text, "%s has %" PRId64 " along its leading axes", name, extent);
    else
        vo_append(&text, "%s has a negative extent or too many elements", name);
    vo_append(&text, ", but the plan is for ");
    vo_print_size_name(size, &text);
    vo_append(&text, " from %" PRId64 " to %" PRId64, size->least, size->most);
    if (size->times > 1)
        vo_append(&text, ", with %" PRId64 " for each", size->times);
    if (size->over > 1)
        vo_append(&text, ", with one for every %" PRId64, size->over);
    return vo_invalid("%s", message);
}

// A size whose tensor is not there is at its most.
static visops_status read_size(const visops_plan *plan, const vo_checked *checked,
                               const vo_live_size *size, int64_t *value) {
    const int operand =
        size->axis ? size->operand
                   : vo_counting_operand(plan->problem.op, size->operand, checked->args.tensors,
                                         checked->args.tensor_count);
    const visops_tensor *tensor = vo_given(checked, operand), *largest = &plan->tensors[operand];
    const int64_t most = largest->shape[size->axis];
    const int64_t extent = tensor ? vo_folded_extent(tensor, largest->rank, size->axis) : most;
    *value = size->most;
    if (extent == most)
        return VISOPS_OK;
    const char *name = plan->operands[operand].name;
    if (extent < 0 || extent > most || extent * size->over < size->least * size->times)
        return refuse_size(name, size, extent, !size->axis && tensor->rank != largest->rank);
    if (extent % size->times)
        return vo_invalid("%s has %" PRId64 " along axis %d, expected a multiple of %" PRId64, name,
                          extent, size->axis, size->times);
    *value = extent / size->times * size->over;
    return VISOPS_OK;
}

visops_status vo_check_sizes(const visops_plan *plan, const visops_args *args,
                             vo_checked *checked) {
    VO_TRY(import_args(plan, args, &checked->args));
    const vo_operator *op = plan->problem.op;
    checked->live = plan->problem;
    checked->kernel = &plan->kernel;
    for (int i = 0; i < plan->range.count; i++) {
        VO_TRY(read_size(plan, checked, &plan->range.sizes[i], &checked->sizes[i]));
        vo_set_size(&checked->live, &plan->range.sizes[i], checked->sizes[i]);
    }
    if (plan->range.has_extents && op->settle) {
        vo_problem settled = checked->live;
        VO_TRY(op->settle(&settled.desc));
    }
    op->describe(&checked->live.desc, checked->expected);
    checked->call = (vo_call){
        .desc = &checked->live.desc, .tensors = checked->expected, .stream = checked->args.stream};
    return VISOPS_OK;
}

visops_status vo_check_buffer(const char *name, const void *buffer, uint64_t size,
                              uint64_t needed) {
    if (size < needed)
        return vo_invalid("%s has %" PRIu64 " bytes, expected %" PRIu64, name, size, needed);
    if (needed && !buffer)
        return vo_invalid("%s is NULL, expected %" PRIu64 " bytes", name, needed);
    return VISOPS_OK;
}

visops_status vo_check_apart(const char *name, const vo_footprint *footprint,
                             const char *other_name, const vo_footprint *other) {
    if (vo_overlap(footprint, other))
        return vo_invalid("%s (%" PRId64 " bytes at %#" PRIxPTR ") overlaps %s (%" PRId64
                          " bytes at %#" PRIxPTR ")",
                          name, vo_footprint_span(footprint), footprint->start, other_name,
                          vo_footprint_span(other), other->start);
    return VISOPS_OK;
}

static visops_status check_packed(const visops_plan *plan, vo_checked *checked) {
    const visops_packed *packed = checked->args.packed;
    if (packed->struct_size != sizeof *packed)
        return vo_invalid("packed has struct_size %" PRIu64 ", expected %zu", packed->struct_size,
                          sizeof *packed);
    if (strncmp(packed->layout, plan->packed_layout, sizeof packed->layout) != 0)
        return vo_invalid("packed has the layout '%.*s', expected '%s'", (int)sizeof packed->layout,
                          packed->layout, plan->packed_layout);
    if (plan->packed_bytes && (!packed->data || (uintptr_t)packed->data % VO_BUFFER_ALIGNMENT))
        return vo_invalid("packed has data at %p, which visops_pack did not set", packed->data);
    if (plan->kernel.packed_layout[0])
        checked->call.packed = packed->data;
    for (int i = 0; i < plan->operand_count; i++) {
        if (plan->operands[i].role != VISOPS_WEIGHT)
            continue;
        if (vo_given(checked, i))
            return vo_invalid("%s is given as a tensor and packed too", plan->operands[i].name);
        checked->expected[i].dtype = plan->kernel.weight_dtypes[i];
        if (!plan->kernel.packed_layout[0] && plan->packed_bytes && !(packed->absent >> i & 1))
            checked->call.data[i] = (char *)packed->data + plan->packed_offsets[i];
    }
    return VISOPS_OK;
}

static bool is_replaced(const visops_plan *plan, const vo_checked *checked, int input) {
    for (int i = 0; i < plan->operand_count; i++)
        if (plan->replaceable[i] >> input & 1 &&
            checked->call.data[i] == checked->call.data[input] &&
            checked->expected[i].shape[0] == checked->expected[input].shape[0] &&
            vo_same_strides(&checked->expected[i], &checked->expected[input]))
            return true;
    return false;
}

// Nothing that a run writes may overlap anything else that it touches.
static visops_status check_overlaps(const visops_plan *plan, const vo_checked *checked) {
    const visops_args *args = &checked->args;
    struct touched {
        const char *name;
        vo_footprint footprint;
        bool written;
    } touched[VO_MAX_OPERANDS + 2], *end = touched;
    if (plan->workspace_size)
        *end++ = (struct touched){
            "workspace", vo_buffer_footprint(args->workspace, (int64_t)plan->workspace_size), true};
    if (args->packed)
        *end++ = (struct touched){
            "packed", vo_buffer_footprint(args->packed->data, plan->packed_bytes), false};
    // In place, the output stands for the input too.
    for (int i = 0; i < plan->operand_count; i++)
        if (checked->call.data[i] && !is_replaced(plan, checked, i))
            *end++ = (struct touched){
                plan->operands[i].name,
                vo_footprint_of(&checked->expected[i], plan->views[i], checked->call.data[i]),
                plan->operands[i].role == VISOPS_OUTPUT};
    for (const struct touched *a = touched; a < end; a++)
        for (const struct touched *b = touched; b < a; b++)
            if (a->written || b->written)
                VO_TRY(vo_check_apart(a->name, &a->footprint, b->name, &b->footprint));
    return VISOPS_OK;
}

visops_status vo_check_call(const visops_plan *plan, const visops_args *given,
                            vo_checked *checked) {
    VO_TRY(vo_check_sizes(plan, given, checked));
    const visops_args *args = &checked->args;
    bool has_work = false;
    for (int i = 0; i < plan->operand_count; i++) {
        if (!args->packed || plan->operands[i].role != VISOPS_WEIGHT)
            VO_TRY(vo_check_operand(plan, i, checked));
        has_work |= plan->operands[i].role == VISOPS_OUTPUT && checked->call.data[i];
    }
    if (args->packed)
        VO_TRY(check_packed(plan, checked));
    if (!has_work) {
        checked->call.desc = NULL;
        return VISOPS_OK;
    }
    VO_TRY(vo_check_buffer("workspace", args->workspace, args->workspace_size,
                           visops_plan_workspace_size(plan)));
    checked->call.workspace = vo_align_up(args->workspace, VO_BUFFER_ALIGNMENT);
    return check_overlaps(plan, checked);
}

visops_status vo_check_places(const visops_plan *plan, const vo_call *call) {
    const vo_device *device = plan->kernel.device;
    for (int i = 0; i < plan->operand_count; i++)
        VO_TRY(vo_device_check_memory(device, plan->operands[i].name, call->data[i], call->stream));
    if (plan->packed_bytes)
        VO_TRY(vo_device_check_memory(device, "packed", call->packed, call->stream));
    if (plan->workspace_size)
        VO_TRY(vo_device_check_memory(device, "workspace", call->workspace, call->stream));
    return VISOPS_OK;
}
