// Finding the tensors of a step's `weights=` by the names that its operator has for them.
#include "programs/program.h"

#include <string.h>

typedef struct search {
    const visops_operand_info *operand;
    vo_stack stack;
    char name[VO_MAX_NAME];
} search;

// Whether the checkpoint has any part of it. What else is wrong shows once it is needed.
static bool look_for(const visops_program *program, const char *module, int spelling, search *s) {
    const char *suffix = s->operand->stored_as[spelling];
    s->stack.count = 0;
    if (suffix && vo_scoped_name(program, module, suffix, s->name) == VISOPS_OK)
        (void)vo_find_stack(program->weights, s->name, &s->stack);
    return vo_has_any_part(&s->stack);
}

// The one in which the module has its first operand. Even an optional one is needed, or a mistyped
// module would go unnoticed.
static visops_status choose_spelling(const visops_program *program, const char *module,
                                     search *first, int *spelling) {
    char names[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(names);
    for (*spelling = 0; *spelling < 2 && first->operand->stored_as[*spelling]; ++*spelling) {
        if (look_for(program, module, *spelling, first))
            return VISOPS_OK;
        vo_append(&text, "%s'%s'", text.length ? " or " : "", first->name);
    }
    return vo_invalid("the checkpoint has no %s", names);
}

// Operands that one key switches on come together.
static bool has_fellow(const visops_program *program, const char *op, const char *module,
                       int spelling, const visops_operand_info *operand) {
    search other;
    for (int i = 0; operand->switched_by && (other.operand = visops_catalogue_operand(op, i)); i++)
        if (other.operand->switched_by &&
            !strcmp(other.operand->switched_by, operand->switched_by) &&
            look_for(program, module, spelling, &other))
            return true;
    return false;
}

typedef enum position { OPEN, OFF, ON } position;

// Of a key, or else of the one that it follows.
static position position_of(const char *op, const char *problem, const char *key) {
    while (key) {
        char pair[64];
        const int length = snprintf(pair, sizeof pair, " %s=", key);
        const char *found = strstr(problem, pair);
        if (found)
            return found[length] == '0' || found[length] == 'f' ? OFF : ON;
        int index = 0;
        while (strcmp(visops_catalogue_key(op, index)->name, key) != 0)
            index++;
        key = visops_catalogue_key(op, index)->follows;
    }
    return OPEN;
}

visops_status vo_bind_module(visops_program *program, const char *op, const char *problem,
                             const char *module, vo_step *step) {
    vo_stack leader = {0};
    int spelling = -1;
    for (int i = 0; i < step->operand_count; i++) {
        search s = {.operand = visops_catalogue_operand(op, i)};
        const position its_switch = position_of(op, problem, s.operand->switched_by);
        if (!s.operand->stored_as[0] || step->operands[i] || its_switch == OFF)
            continue;
        const bool is_first = spelling < 0;
        if (is_first)
            VO_TRY(choose_spelling(program, module, &s, &spelling));
        const bool is_needed = its_switch == ON ||
                               (!s.operand->optional && !s.operand->switched_by) ||
                               has_fellow(program, op, module, spelling, s.operand);
        if (!s.operand->stored_as[spelling] ||
            (!look_for(program, module, spelling, &s) && !is_needed))
            continue;
        VO_TRY(vo_scoped_name(program, module, s.operand->stored_as[spelling], s.name));
        VO_TRY(vo_find_stack(program->weights, s.name, &s.stack));
        if (is_first)
            leader = s.stack;
        VO_TRY(s.operand->joins ? vo_match_parts(&s.stack, &leader) : vo_merge_parts(&s.stack));
        VO_TRY(vo_new_stored(program, &s.stack, program->dtype, &step->operands[i]));
    }
    return spelling < 0 ? vo_invalid("%s has no further operand that checkpoints store", op)
                        : VISOPS_OK;
}
