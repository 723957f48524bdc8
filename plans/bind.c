// Finding a plan's weights in a checkpoint.
#include "plans/bind.h"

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

// The first spelling in which the module has its first weight. For the sake of the error, it is
// else the one of which it has the most names, or -1 if none stands out.
static int choose_spelling(const vo_operator *op, const module *m) {
    int best = -1;
    for (int spelling = 0, most = 0; spelling < VO_MAX_SPELLINGS; spelling++) {
        int named = 0, found = 0;
        for (int i = 0; i < vo_operand_count(op); i++) {
            const char *name = op->operands[i].stored_as[spelling];
            named += name != NULL;
            found += find(m, name, 0) >= 0;
            if (named == 1 && found)
                return spelling;
        }
        if (found >= most)
            best = found > most ? spelling : -1;
        most = (int)vo_max(most, found);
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

static visops_status find_stored(const module *m, const vo_operand *operand, int spelling,
                                 vo_stored *stored) {
    const int64_t entry = spelling < 0 ? -1 : find(m, operand->stored_as[spelling], 0);
    if (entry < 0)
        return VISOPS_OK;
    *stored = (vo_stored){m->checkpoint.names[entry], &m->checkpoint.tensors[entry]};
    return find(m, operand->stored_as[spelling], entry + 1) < 0
               ? VISOPS_OK
               : vo_invalid("the checkpoint has '%s' twice", stored->name);
}

// An operand that a field switches on is needed where another with the same switch is there.
static bool is_needed(const vo_operator *op, const vo_stored *stored, int index) {
    const char *field = op->operands[index].switched_by;
    for (int i = 0; field && i < vo_operand_count(op); i++)
        if (stored[i].tensor && op->operands[i].switched_by &&
            !strcmp(op->operands[i].switched_by, field))
            return true;
    return !field && !op->operands[index].optional;
}

// A module that has the operand only in a spelling whose weight it lacks has mixed them up.
static bool is_astray(const vo_operator *op, const module *m, int index) {
    int first = 0;
    while (!op->operands[first].stored_as[0])
        first++;
    for (int spelling = 0; spelling < VO_MAX_SPELLINGS; spelling++)
        if (find(m, op->operands[index].stored_as[spelling], 0) >= 0 &&
            find(m, op->operands[first].stored_as[spelling], 0) < 0)
            return true;
    return false;
}

// With a plan, it is the plan that says which operands are needed.
static visops_status find_module(const vo_operator *op, const visops_plan *plan,
                                 const visops_checkpoint *checkpoint, const char *prefix,
                                 vo_stored stored[VO_MAX_OPERANDS]) {
    module m;
    VO_TRY(open_module(checkpoint, prefix, &m));
    const int spelling = choose_spelling(op, &m);
    memset(stored, 0, VO_MAX_OPERANDS * sizeof *stored);
    for (int i = 0; i < vo_operand_count(op); i++)
        VO_TRY(find_stored(&m, &op->operands[i], spelling, &stored[i]));
    for (int i = 0; i < vo_operand_count(op); i++) {
        const bool needed = plan ? !plan->operands[i].optional : is_needed(op, stored, i);
        // A module with none of its weights is a mistyped prefix, even if all are optional.
        if (op->operands[i].stored_as[0] && !stored[i].tensor &&
            (needed || spelling < 0 || is_astray(op, &m, i)))
            return refuse_missing(&m, &op->operands[i], spelling);
    }
    return VISOPS_OK;
}

visops_status vo_find_module(const vo_operator *op, const visops_checkpoint *checkpoint,
                             const char *prefix, vo_stored stored[VO_MAX_OPERANDS]) {
    return find_module(op, NULL, checkpoint, prefix, stored);
}

static visops_status check_stored(const visops_plan *plan, int index, vo_stored stored) {
    const visops_tensor *tensors[VO_MAX_OPERANDS] = {0};
    tensors[index] = stored.tensor;
    const visops_args args = {
        .struct_size = sizeof args, .tensors = tensors, .tensor_count = plan->operand_count};
    vo_checked checked;
    // A weight may be bound in order to be packed.
    const bool is_weight = plan->operands[index].role == VISOPS_WEIGHT;
    if (vo_check_sizes(plan, &args, &checked) == VISOPS_OK &&
        (is_weight ? vo_check_weight : vo_check_operand)(plan, index, &checked) == VISOPS_OK)
        return VISOPS_OK;
    char reason[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(reason);
    vo_append(&text, "%s", visops_last_error());
    return vo_invalid("'%s': %s", stored.name, reason);
}

visops_status visops_bind(const visops_plan *plan, const visops_checkpoint *checkpoint,
                          const char *prefix, const visops_tensor **tensors, int64_t tensor_count) {
    if (!plan || !tensors)
        return vo_invalid("%s is NULL", plan ? "tensors" : "the plan");
    const vo_operator *op = plan->problem.op;
    vo_stored stored[VO_MAX_OPERANDS];
    VO_TRY(find_module(op, plan, checkpoint, prefix, stored));
    for (int i = 0; i < plan->operand_count; i++) {
        if (op->operands[i].role == VISOPS_WEIGHT && !op->operands[i].stored_as[0])
            return vo_invalid("%s does not bind its %s by name", op->name, op->operands[i].name);
        if (!stored[i].tensor)
            continue;
        VO_TRY(check_stored(plan, i, stored[i]));
        if (i >= tensor_count)
            return vo_invalid("there are %" PRId64 " tensors, and %s is number %d", tensor_count,
                              plan->operands[i].name, i + 1);
    }
    for (int i = 0; i < vo_min(plan->operand_count, tensor_count); i++)
        if (op->operands[i].stored_as[0])
            tensors[i] = stored[i].tensor;
    return VISOPS_OK;
}
