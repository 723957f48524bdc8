// Finding a plan's weights in a checkpoint.
#include "plans/arguments.h"

#include <inttypes.h>
#include <string.h>

// The names of one module: its prefix, a dot unless that is empty or ends in one, and a weight's.
typedef struct module {
    visops_checkpoint checkpoint;
    const char *prefix, *dot;
} module;

static visops_status open_module(const visops_checkpoint *given, const char *prefix, module *m) {
    visops_checkpoint *all = &m->checkpoint;
    *all = (visops_checkpoint)VISOPS_CHECKPOINT_INIT;
    VO_TRY(vo_import_struct("checkpoint", given, VO_SIZE_THROUGH(visops_checkpoint, count), all,
                            sizeof *all));
    if (all->count < 0)
        return vo_invalid("the checkpoint's count is %" PRId64, all->count);
    if (all->count && (!all->names || !all->tensors))
        return vo_invalid("the checkpoint's %s is NULL", all->names ? "tensors" : "names");
    for (int64_t i = 0; i < all->count; i++)
        if (!all->names[i])
            return vo_invalid("the checkpoint's name %" PRId64 " is NULL", i);
    m->prefix = prefix ? prefix : "";
    m->dot = *m->prefix && m->prefix[strlen(m->prefix) - 1] != '.' ? "." : "";
    return VISOPS_OK;
}

// What follows `start` in `text`, or NULL.
static const char *after(const char *text, const char *start) {
    return text && !strncmp(text, start, strlen(start)) ? text + strlen(start) : NULL;
}

// The first entry from `first` on that has this name, or -1.
static int64_t find(const module *m, const char *name, int64_t first) {
    for (int64_t i = first; name && i < m->checkpoint.count; i++) {
        const char *rest = after(after(m->checkpoint.names[i], m->prefix), m->dot);
        if (rest && !strcmp(rest, name))
            return i;
    }
    return -1;
}

// The spelling of which the module has the most names, or -1 if it has none at all.
static int choose_spelling(const visops_plan *plan, const module *m) {
    int best = -1;
    for (int spelling = 0, most = 0; spelling < VO_MAX_SPELLINGS; spelling++) {
        int found = 0;
        for (int i = 0; i < plan->operand_count; i++)
            found += find(m, plan->problem.op->operands[i].stored_as[spelling], 0) >= 0;
        if (found > most) {
            most = found;
            best = spelling;
        }
    }
    return best;
}

static visops_status refuse_missing(const module *m, const vo_operand *operand, int spelling) {
    char names[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(names);
    for (int i = 0; i < VO_MAX_SPELLINGS && operand->stored_as[i]; i++)
        if (spelling < 0 || i == spelling)
            vo_append(&text, "%s'%s%s%s'", text.length ? " or " : "", m->prefix, m->dot,
                      operand->stored_as[i]);
    return vo_invalid("%s is missing: the checkpoint has no %s", operand->name, names);
}

static visops_status check_weight(const visops_plan *plan, int index, const char *name,
                                  const visops_tensor *tensor) {
    const visops_tensor *tensors[VO_MAX_OPERANDS] = {0};
    tensors[index] = tensor;
    const visops_args args = {
        .struct_size = sizeof args, .tensors = tensors, .tensor_count = plan->operand_count};
    vo_checked checked;
    if (vo_check_counts(plan, &args, &checked) == VISOPS_OK &&
        vo_check_operand(plan, index, &checked) == VISOPS_OK)
        return VISOPS_OK;
    char reason[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(reason);
    vo_append(&text, "%s", visops_last_error());
    return vo_invalid("'%s': %s", name, reason);
}

static visops_status find_weight(const visops_plan *plan, int index, const module *m, int spelling,
                                 const visops_tensor **tensor) {
    const vo_operand *operand = &plan->problem.op->operands[index];
    if (!operand->stored_as[0])
        return vo_invalid("%s does not bind its %s by name", plan->problem.op->name, operand->name);
    const int64_t entry = spelling < 0 ? -1 : find(m, operand->stored_as[spelling], 0);
    *tensor = entry < 0 ? NULL : &m->checkpoint.tensors[entry];
    // A module with none of its weights is a mistyped prefix, even if all are optional.
    if (entry < 0)
        return operand->optional && spelling >= 0 ? VISOPS_OK
                                                  : refuse_missing(m, operand, spelling);
    if (find(m, operand->stored_as[spelling], entry + 1) >= 0)
        return vo_invalid("the checkpoint has '%s' twice", m->checkpoint.names[entry]);
    return check_weight(plan, index, m->checkpoint.names[entry], *tensor);
}

visops_status visops_bind(const visops_plan *plan, const visops_checkpoint *checkpoint,
                          const char *prefix, const visops_tensor **tensors, int64_t tensor_count) {
    if (!plan || !tensors)
        return vo_invalid("%s is NULL", plan ? "tensors" : "the plan");
    module m;
    VO_TRY(open_module(checkpoint, prefix, &m));
    const int spelling = choose_spelling(plan, &m);
    const visops_tensor *found[VO_MAX_OPERANDS] = {0};
    for (int i = 0; i < plan->operand_count; i++) {
        if (plan->operands[i].role != VISOPS_WEIGHT)
            continue;
        VO_TRY(find_weight(plan, i, &m, spelling, &found[i]));
        if (found[i] && i >= tensor_count)
            return vo_invalid("there are %" PRId64 " tensors, and %s is number %d", tensor_count,
                              plan->operands[i].name, i + 1);
    }
    for (int i = 0; i < vo_min(plan->operand_count, tensor_count); i++)
        if (plan->operands[i].role == VISOPS_WEIGHT)
            tensors[i] = found[i];
    return VISOPS_OK;
}
