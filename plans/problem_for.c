// The problem line that serves several calls, found and checked without a device.
#include "arch/float_mode.h"
#include "plans/arguments.h"
#include "plans/deduce.h"
#include "visops/select_for.h"

#include <inttypes.h>
#include <string.h>

typedef struct call_tensors {
    visops_tensor *const *tensors;
    int64_t tensor_count;
} call_tensors;

static call_tensors nth_call(call_tensors first, int64_t index) {
    first.tensors += index * first.tensor_count;
    return first;
}

// An output that is yet to be described.
static bool is_blank(const vo_operator *op, call_tensors call, int operand) {
    const visops_tensor *tensor = operand < call.tensor_count ? call.tensors[operand] : NULL;
    return tensor && op->operands[operand].role == VISOPS_OUTPUT && !tensor->dtype && !tensor->rank;
}

static visops_status gather(const vo_operator *op, call_tensors call,
                            const visops_tensor *operands[VO_MAX_OPERANDS]) {
    VO_TRY(vo_gather_tensors(op, (const visops_tensor *const *)call.tensors, call.tensor_count,
                             operands));
    for (int i = 0; i < call.tensor_count; i++)
        if (is_blank(op, call, i))
            operands[i] = NULL;
    return VISOPS_OK;
}

// Makes the two ends take in one more call's problem.
static void widen(vo_problem *least, vo_problem *most, const vo_problem *call) {
    for (const vo_field *field = call->op->fields; field->name; field++) {
        if (!strcmp(field->name, "pitched") && vo_is_pitched(call)) {
            vo_field_set_integer(field, &least->desc, 1);
            vo_field_set_integer(field, &most->desc, 1);
        }
        for (int entry = 0; entry < vo_field_entry_count(field, &most->desc); entry++) {
            const int64_t value = vo_field_entry(field, &call->desc, entry);
            vo_field_set_entry(field, &least->desc, entry,
                               vo_min(vo_field_entry(field, &least->desc, entry), value));
            vo_field_set_entry(field, &most->desc, entry,
                               vo_max(vo_field_entry(field, &most->desc, entry), value));
        }
    }
    most->desc.common.align = least->desc.common.align;
}

// The sizes that the line gives mean what they do in any line.
static void keep_given_ranges(const vo_keys *keys, vo_problem *least) {
    for (const vo_field *field = least->op->fields; field->name; field++) {
        const uint64_t bit = UINT64_C(1) << (field - least->op->fields);
        if (keys->ranged & bit)
            memcpy((char *)&least->desc + field->offset,
                   (const char *)&keys->least.desc + field->offset, field->size);
        else if (keys->given & bit && field->flags & VO_LIVE)
            vo_field_set_entry(field, &least->desc, 0, 0);
    }
}

static visops_status deduce_range(vo_line *line, const vo_keys *keys, call_tensors first,
                                  int64_t count) {
    const vo_problem given = line->problem;
    vo_problem least = given;
    for (int64_t i = 0; i < count; i++) {
        const visops_tensor *operands[VO_MAX_OPERANDS] = {0};
        vo_problem call = given;
        VO_TRY(gather(given.op, nth_call(first, i), operands));
        VO_TRY(vo_deduce(&call, keys->given, operands));
        if (!i)
            least = line->problem = call;
        widen(&least, &line->problem, &call);
    }
    keep_given_ranges(keys, &least);
    return vo_range_settle(&least, &line->problem, &line->range);
}

// `draft` is a plan without a kernel.
static visops_status check_and_describe(const visops_plan *draft, call_tensors call) {
    static _Alignas(VO_BUFFER_ALIGNMENT) char aligned; // stands for data that is NULL
    const visops_tensor *operands[VO_MAX_OPERANDS] = {0};
    visops_tensor placed[VO_MAX_OPERANDS];
    VO_TRY(gather(draft->problem.op, call, operands));
    for (int i = 0; i < draft->operand_count; i++)
        if (operands[i] && !operands[i]->data) {
            placed[i] = *operands[i];
            placed[i].data = &aligned;
            operands[i] = &placed[i];
        }
    const visops_args args = {
        .struct_size = sizeof args, .tensors = operands, .tensor_count = draft->operand_count};
    vo_checked checked;
    VO_TRY(vo_check_sizes(draft, &args, &checked));
    for (int i = 0; i < draft->operand_count; i++) {
        const visops_role role = draft->operands[i].role;
        if (role == VISOPS_WEIGHT)
            VO_TRY(vo_check_weight(draft, i, &checked));
        else if (role == VISOPS_INPUT || operands[i])
            VO_TRY(vo_check_operand(draft, i, &checked));
    }
    for (int i = 0; i < draft->operand_count; i++)
        if (draft->operands[i].role == VISOPS_OUTPUT && is_blank(draft->problem.op, call, i))
            *call.tensors[i] = vo_output_like_input(draft, i, &checked);
    return VISOPS_OK;
}

visops_status visops_problem_for(const char *problem, visops_tensor *const *tensors,
                                 int64_t tensor_count, int64_t call_count,
                                 char text[VISOPS_MAX_PROBLEM]) {
    _Static_assert((int)VISOPS_MAX_PROBLEM == (int)VO_MAX_KEY, "");
    if (!problem || !tensors || !text)
        return vo_invalid("%s is NULL", !problem  ? "the problem line"
                                        : tensors ? "line"
                                                  : "tensors");
    if (call_count < 1)
        return vo_invalid("call_count is %" PRId64 ": must be 1 or more", call_count);
    VO_DEFAULT_FLOAT_MODE;
    vo_line line;
    vo_keys keys;
    VO_TRY(vo_line_parse_keys(problem, &vo_default_preference, &line, &keys));
    if (!line.problem.op)
        return vo_invalid("the problem line is blank");
    const call_tensors first = {tensors, tensor_count};
    VO_TRY(deduce_range(&line, &keys, first, call_count));
    visops_plan draft = {.problem = line.problem, .range = line.range};
    vo_describe_operands(&draft);
    for (int64_t i = 0; i < call_count; i++)
        VO_TRY(check_and_describe(&draft, nth_call(first, i)));
    vo_print_canonical(&line, text);
    return VISOPS_OK;
}
