// Adding a step: its line's operands, its problem, and its results.
#include "programs/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// A step's line, taken apart.
typedef struct step_line {
    const char *op, *module;
    char words[VO_MAX_TEXT], problem[VO_MAX_TEXT]; // the second has no operands
} step_line;

static bool is_flag(const char *value) {
    return !strcmp(value, "0") || !strcmp(value, "1") || !strcmp(value, "false") ||
           !strcmp(value, "true");
}

// A word without a key is the next input that checkpoints do not store. -1 is no operand, which
// "bias=1" is not either.
static int operand_named(const char *op, const vo_step *step, const char *key, const char *value) {
    for (int i = 0; i < step->operand_count; i++) {
        const visops_operand_info *operand = visops_catalogue_operand(op, i);
        if (key ? !strcmp(operand->name, key) && !is_flag(value)
                : operand->role == VISOPS_INPUT && !operand->stored_as[0] && !step->operands[i])
            return i;
    }
    return -1;
}

static visops_status read_word(visops_program *program, char *word, step_line *line,
                               vo_text *problem, vo_step *step) {
    const char *key = strchr(word, '=') ? strsep(&word, "=") : NULL;
    const int operand = operand_named(line->op, step, key, word);
    if (operand >= 0)
        return step->operands[operand] ? vo_invalid("%s is given twice", key)
                                       : vo_find_value(program, word, &step->operands[operand]);
    if (!key)
        return vo_invalid("%s has no further input for '%.64s'", line->op, word);
    if (strcmp(key, "weights") != 0) {
        vo_append(problem, " %s=%s", key, word);
    } else if (line->module) {
        return vo_invalid("weights is given twice");
    } else {
        line->module = word;
    }
    return VISOPS_OK;
}

static visops_status read_line(visops_program *program, step_line *line, vo_step *step) {
    static const char blanks[] = " \t\r\n";
    char *rest;
    vo_text problem = VO_TEXT(line->problem);
    line->op = strtok_r(line->words, blanks, &rest);
    while (step->operand_count < VO_MAX_STEP_OPERANDS &&
           visops_catalogue_operand(line->op, step->operand_count))
        step->operand_count++;
    if (!step->operand_count)
        return line->op ? vo_invalid("there is no such operator") : vo_invalid("it is blank");
    vo_append(&problem, "%s", line->op);
    for (char *word; (word = strtok_r(NULL, blanks, &rest));)
        VO_TRY(read_word(program, word, line, &problem, step));
    return line->module ? vo_bind_module(program, line->op, line->problem, line->module, step)
                        : VISOPS_OK;
}

// Says which values the operands are: the one that the cause starts with, or else all.
static visops_status explain(visops_status status, const visops_program *program, const char *op,
                             const vo_step *step) {
    char message[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(message);
    vo_append(&text, "%s", visops_last_error());
    const size_t word = strcspn(message, " ");
    int culprit = -1;
    for (int i = 0; i < step->operand_count; i++) {
        const char *name = visops_catalogue_operand(op, i)->name;
        if (step->operands[i] && strlen(name) == word && !strncmp(name, message, word))
            culprit = i;
    }
    for (int i = 0; i < step->operand_count; i++) {
        if (!step->operands[i] || (culprit >= 0 && i != culprit))
            continue;
        vo_append(&text, "; %s is ", visops_catalogue_operand(op, i)->name);
        vo_print_value(program, step->operands[i], &text);
    }
    return vo_fail(status, "%s", message);
}

// The step's calls, one for each probe. Of their addresses, only the alignment is real.
typedef struct calls {
    int count;
    visops_tensor tensors[VO_PROBES][VO_MAX_STEP_OPERANDS];
} calls;

static visops_status find_problem(const step_line *line, vo_step *step, calls *c) {
    static _Alignas(VO_ARENA_ALIGNMENT) char somewhere[VO_ARENA_ALIGNMENT];
    visops_tensor *pointers[VO_PROBES * VO_MAX_STEP_OPERANDS], **pointer = pointers;
    c->count = 1;
    for (int probe = 0; probe < VO_PROBES; probe++)
        for (int i = 0; i < step->operand_count; i++) {
            const vo_value *value = step->operands[i];
            visops_tensor *tensor = &c->tensors[probe][i];
            *tensor = value ? value->probes[probe].tensor : (visops_tensor)VISOPS_TENSOR_INIT;
            tensor->data =
                value ? somewhere + value->probes[probe].offset % VO_ARENA_ALIGNMENT : NULL;
            const bool is_output = visops_catalogue_operand(line->op, i)->role == VISOPS_OUTPUT;
            *pointer++ = value || is_output ? tensor : NULL;
            c->count = value && value->is_live ? VO_PROBES : c->count;
        }
    return visops_problem_for(line->problem, pointers, step->operand_count, c->count,
                              step->problem);
}

static visops_status add_result(visops_program *program, vo_step *step, int operand,
                                const calls *c) {
    VO_TRY(vo_new_value(program, step->depth ? VO_STORED : VO_RESULT, &step->operands[operand]));
    vo_value *result = step->operands[operand];
    result->step = step;
    result->operand = operand;
    for (int probe = 0; probe < VO_PROBES; probe++)
        result->probes[probe].tensor = c->tensors[probe % c->count][operand];
    vo_settle_value(result);
    return VISOPS_OK;
}

// Extends the lives of the operands in this role.
static visops_status touch(const char *op, vo_step *step, bool writes) {
    for (int i = 0; i < step->operand_count; i++) {
        const visops_operand_info *operand = visops_catalogue_operand(op, i);
        vo_value *root = step->operands[i] ? step->operands[i]->root : NULL;
        if (!root || (operand->role == VISOPS_OUTPUT) != writes)
            continue;
        if (writes && (root->kind == VO_INPUT || root->kind == VO_STORED))
            return vo_invalid("%s would overwrite an input or the checkpoint", operand->name);
        if (!writes && root->kind == VO_BUFFER && root->slot.first < 0)
            return vo_invalid("%s is read before any step has written it", operand->name);
        root->slot.first = root->slot.first < 0 ? step->index : root->slot.first;
        root->slot.last = step->index;
    }
    return VISOPS_OK;
}

static visops_status add_to_workload(visops_program *program, const char *problem) {
    char line[VISOPS_MAX_PROBLEM + 64];
    const visops_preference *preference = &program->preference;
    const int length = snprintf(
        line, sizeof line, "\n%s%s%s\n", problem,
        preference->math == VISOPS_MATH_TF32 && !strstr(problem, " math=") ? " math=tf32" : "",
        preference->deterministic || strstr(problem, " deterministic=") ? "" : " deterministic=0");
    if (strstr(program->workload, line))
        return VISOPS_OK;
    const size_t used = strlen(program->workload);
    char *longer = realloc(program->workload, used + (size_t)length);
    if (!longer)
        return vo_out_of_memory();
    program->workload = longer;
    stpcpy(longer + used, line + 1);
    return VISOPS_OK;
}

// A precomputing step may write only the value that it pads.
static visops_status check_sources(const char *op, vo_step *step, const vo_value *padded) {
    for (int i = 0; i < step->operand_count; i++) {
        const visops_operand_info *operand = visops_catalogue_operand(op, i);
        const vo_value *value = step->operands[i];
        if (!value || value->root == padded)
            continue;
        if (operand->role == VISOPS_OUTPUT)
            return vo_invalid("%s cannot be given, as precomputing makes it", operand->name);
        if (value->root->kind != VO_STORED || value->is_live)
            return vo_invalid("%s is not known before a run", operand->name);
        if (value->root->step)
            step->depth = (int)vo_max(step->depth, value->root->step->depth + 1);
    }
    return step->depth <= VO_MAX_DEPTH
               ? VISOPS_OK
               : vo_invalid("it follows %d others that precompute", VO_MAX_DEPTH);
}

// Too large for the stack of every host's thread.
typedef struct draft {
    step_line line;
    calls calls;
    vo_value *padded, *first_output;
} draft;

static visops_status complete_step(visops_program *program, draft *d, vo_step *step) {
    VO_TRY(read_line(program, &d->line, step));
    const char *op = d->line.op;
    visops_status status = find_problem(&d->line, step, &d->calls);
    if (status == VISOPS_OK)
        status = step->depth ? check_sources(op, step, d->padded) : touch(op, step, false);
    if (status != VISOPS_OK)
        return explain(status, program, op, step);
    for (int i = 0; i < step->operand_count; i++) {
        if (visops_catalogue_operand(op, i)->role != VISOPS_OUTPUT)
            continue;
        if (!step->operands[i] && d->calls.tensors[VO_LARGEST][i].dtype)
            VO_TRY(add_result(program, step, i, &d->calls));
        d->first_output = d->first_output ? d->first_output : step->operands[i];
    }
    if (!d->first_output)
        return vo_invalid("it has no output");
    if (d->padded)
        d->padded->step = step;
    if (step->depth)
        return VISOPS_OK;
    VO_TRY(touch(op, step, true));
    return add_to_workload(program, step->problem);
}

static visops_status new_step(visops_program *program, const char *line, bool precomputes,
                              vo_step **made) {
    vo_step ***list = precomputes ? &program->recipes : &program->steps;
    int *count = precomputes ? &program->recipe_count : &program->step_count;
    VO_TRY(vo_grow(list, *count));
    vo_step *step = *made = calloc(1, sizeof *step + strlen(line) + strlen(program->scope) + 2);
    if (!step)
        return vo_out_of_memory();
    char *scope = stpcpy(step->texts, line) + 1;
    stpcpy(scope, program->scope);
    step->info = (visops_step_info){sizeof step->info, step->texts, scope, step->problem, NULL};
    step->index = program->step_count;
    step->depth = precomputes;
    (*list)[(*count)++] = step;
    return VISOPS_OK;
}

visops_status vo_blame_step(visops_status status, const vo_step *step) {
    const visops_step_info *info = &step->info;
    return status == VISOPS_OK
               ? status
               : vo_fail(status, "%sstep %d (%.200s)%s%.200s: %s",
                         step->depth ? "precomputing for " : "", step->index, info->line,
                         *info->scope ? " in " : "", info->scope, visops_last_error());
}

static visops_value add_step(visops_program *program, visops_status status, const char *line,
                             bool precomputes, vo_value *padded) {
    if (!vo_is_open(program))
        return VO_NO_VALUE;
    draft *d = calloc(1, sizeof *d);
    vo_step *step = NULL;
    if (status == VISOPS_OK)
        status = d ? new_step(program, line, precomputes, &step) : vo_out_of_memory();
    vo_note(program, status, "step %d", program->step_count);
    if (status == VISOPS_OK) {
        stpcpy(d->line.words, line);
        d->padded = padded;
        status = complete_step(program, d, step);
        vo_note(program, vo_blame_step(status, step), "%s", "");
    }
    visops_value name =
        status == VISOPS_OK ? (padded ? padded : d->first_output)->name : VO_NO_VALUE;
    free(d);
    return name;
}

visops_value visops_step(visops_program *program, const char *line, ...) {
    VO_FORMAT(text, line);
    return add_step(program, status, text, false, NULL);
}

visops_value visops_precompute(visops_program *program, const char *line, ...) {
    VO_FORMAT(text, line);
    return add_step(program, status, text, true, NULL);
}

// A copy into the corner of a larger value. `text` is its shape, and becomes the step's line.
static visops_status describe_padding(visops_program *program, const char *name,
                                      char text[VO_MAX_TEXT], vo_value **padded) {
    vo_value *source, *corner;
    VO_TRY(vo_find_value(program, name, &source));
    const visops_tensor *from = &source->now.tensor;
    VO_TRY(vo_new_shaped(program, VO_STORED, vo_shape_anew, text, NULL, from->dtype, padded));
    if ((*padded)->is_live || (*padded)->now.tensor.rank != from->rank)
        return vo_invalid("the shape must have %d fixed extents", from->rank);
    vo_text line = vo_text_over(text, VO_MAX_TEXT);
    for (int axis = 0; axis < from->rank; axis++)
        vo_append(&line, "%s:%" PRId64, axis ? "," : "", from->shape[axis]);
    VO_TRY(vo_new_shaped(program, VO_VIEW, vo_slice, text, *padded, 0, &corner));
    line = vo_text_over(text, VO_MAX_TEXT);
    vo_append(&line, "copy %s output=%s", source->name, corner->name);
    return VISOPS_OK;
}

visops_value visops_pad(visops_program *program, visops_value value, const char *shape, ...) {
    VO_FORMAT(text, shape);
    vo_value *padded = NULL;
    if (vo_is_open(program) && status == VISOPS_OK) {
        status = describe_padding(program, value, text, &padded);
        vo_note(program, status, "the padding before step %d", program->step_count);
    }
    return add_step(program, status, text, true, padded);
}
