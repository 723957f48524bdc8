// Describing a program's sizes, values and outputs.
#include "programs/program.h"

#include "core/dtype.h"
#include "core/view.h"

#include <stdlib.h>
#include <string.h>

void visops_size(visops_program *program, const char *format, ...) {
    VO_FORMAT(text, format);
    if (!vo_is_open(program))
        return;
    if (status == VISOPS_OK)
        status = vo_add_size(&program->sizes, text);
    vo_note(program, status, "the size '%.200s'", text);
}

void visops_scope(visops_program *program, const char *format, ...) {
    VO_FORMAT(text, format);
    if (!vo_is_open(program))
        return;
    if (status == VISOPS_OK && strlen(text) >= sizeof program->scope)
        status = vo_invalid("it is longer than %zu bytes", sizeof program->scope - 1);
    if (status == VISOPS_OK)
        stpcpy(program->scope, text);
    vo_note(program, status, "the scope '%.200s'", text);
}

visops_status vo_new_value(visops_program *program, vo_kind kind, vo_value **value) {
    VO_TRY(vo_grow(&program->values, program->value_count));
    vo_value *made = *value = malloc(sizeof *made);
    if (!made)
        return vo_out_of_memory();
    *made = (vo_value){.kind = kind, .root = made, .port = -1, .slot = {.first = -1, .last = -1}};
    snprintf(made->name, sizeof made->name, "$%d", program->value_count);
    program->values[program->value_count++] = made;
    return VISOPS_OK;
}

void vo_settle_value(vo_value *value) {
    value->now = value->probes[VO_LARGEST];
    for (int probe = 0; probe < VO_PROBES; probe++)
        value->is_live |= memcmp(&value->probes[probe], &value->now, sizeof value->now) != 0;
}

visops_status vo_scoped_name(const visops_program *program, const char *name, const char *suffix,
                             char whole[VO_MAX_NAME]) {
    const char *const parts[] = {program->scope, name, suffix};
    vo_text text = vo_text_over(whole, VO_MAX_NAME);
    for (int i = 0; i < VO_COUNT(parts); i++)
        if (*parts[i])
            vo_append(&text, "%s%s", text.length && whole[text.length - 1] != '.' ? "." : "",
                      parts[i]);
    return text.length < VO_MAX_NAME - 1
               ? VISOPS_OK
               : vo_invalid("a name is longer than %d bytes", VO_MAX_NAME - 2);
}

visops_status vo_new_stored(visops_program *program, const vo_stack *stack, visops_dtype dtype,
                            vo_value **value) {
    vo_placed whole = {0};
    VO_TRY(vo_describe_stack(stack, dtype, &whole.tensor));
    VO_TRY(vo_new_value(program, VO_STORED, value));
    (*value)->stack = *stack;
    for (int probe = 0; probe < VO_PROBES; probe++)
        (*value)->probes[probe] = whole;
    vo_settle_value(*value);
    return VISOPS_OK;
}

static visops_status find_stored(visops_program *program, const char *name, visops_dtype dtype,
                                 vo_value **value) {
    char whole[VO_MAX_NAME];
    vo_stack stack;
    VO_TRY(vo_scoped_name(program, name, "", whole));
    VO_TRY(vo_find_stack(program->weights, whole, &stack));
    return vo_new_stored(program, &stack, dtype, value);
}

// As in "$12.count".
static visops_status find_sibling(const char *operand, vo_value **value) {
    const vo_step *step = (*value)->step;
    char op[VISOPS_MAX_PROBLEM] = "";
    if (step)
        strncat(op, step->problem, strcspn(step->problem, " "));
    for (int i = 0; step && i < step->operand_count; i++) {
        const visops_operand_info *info = visops_catalogue_operand(op, i);
        if (info->role == VISOPS_OUTPUT && step->operands[i] && !strcmp(info->name, operand)) {
            *value = step->operands[i];
            return VISOPS_OK;
        }
    }
    return vo_invalid("%s is of no step that has the output '%.64s'", (*value)->name, operand);
}

visops_status vo_find_value(visops_program *program, const char *name, vo_value **value) {
    if (!name)
        return vo_invalid("the value is NULL");
    if (*name != '$')
        return find_stored(program, name, program->dtype, value);
    char *end;
    const long index = strtol(name + 1, &end, 10);
    if (end == name + 1 || index < 0 || index >= program->value_count || (*end && *end != '.'))
        return vo_invalid("the program has no value '%.64s'", name);
    *value = program->values[index];
    return *end ? find_sibling(end + 1, value) : VISOPS_OK;
}

void vo_print_value(const visops_program *program, const vo_value *value, vo_text *text) {
    const vo_value *root = value->root;
    if (value != root && (root->stack.count || root->kind == VO_INPUT))
        vo_append(text, "a view of ");
    else
        root = value;
    if (root->stack.count) {
        vo_print_stack(&root->stack, text);
        return;
    }
    const visops_tensor *largest = &root->probes[VO_LARGEST].tensor;
    vo_append(text, "%s ", root->kind == VO_INPUT ? program->ports[root->port].name : root->name);
    vo_append_list(text, largest->shape, largest->rank);
}

visops_status vo_new_shaped(visops_program *program, vo_kind kind, vo_shaper shaper,
                            const char *text, vo_value *parent, visops_dtype dtype,
                            vo_value **value) {
    if (!parent && !visops_dtype_name(dtype))
        return vo_invalid("%d is no dtype", dtype);
    VO_TRY(vo_new_value(program, kind, value));
    vo_value *made = *value;
    made->shaper = shaper;
    made->parent = parent;
    made->root = parent ? parent->root : made;
    if (!(made->text = strdup(text)))
        return vo_out_of_memory();
    for (int probe = 0; probe < VO_PROBES; probe++) {
        made->probes[probe] = parent ? parent->probes[probe] : (vo_placed){.tensor.dtype = dtype};
        VO_TRY(shaper(text, vo_probe(&program->sizes, probe), &made->probes[probe]));
    }
    // The probes move all sizes together, so "height - width" may look fixed to them.
    made->is_live = (parent && parent->is_live) || vo_names_live_size(&program->sizes, text);
    vo_settle_value(made);
    return VISOPS_OK;
}

static visops_status add_port(visops_program *program, const char *name, vo_value *value) {
    if (!name)
        return vo_invalid("its name is NULL");
    for (int i = 0; i < program->port_count; i++)
        if (!strcmp(program->ports[i].name, name))
            return vo_invalid("an input or an output has that name already");
    if (program->port_count == VO_MAX_PORTS)
        return vo_invalid("a program has at most %d inputs and outputs", VO_MAX_PORTS);
    char *copy = strdup(name);
    if (!copy)
        return vo_out_of_memory();
    value->root->port = program->port_count;
    program->ports[program->port_count++] = (vo_port){copy, value};
    return VISOPS_OK;
}

static visops_value name_of(visops_status status, const vo_value *value) {
    return status == VISOPS_OK ? value->name : VO_NO_VALUE;
}

visops_value visops_input(visops_program *program, const char *name, visops_dtype dtype,
                          const char *shape, ...) {
    VO_FORMAT(text, shape);
    if (!vo_is_open(program))
        return VO_NO_VALUE;
    vo_value *value = NULL;
    if (status == VISOPS_OK)
        status = vo_new_shaped(program, VO_INPUT, vo_shape_anew, text, NULL, dtype, &value);
    if (status == VISOPS_OK)
        status = add_port(program, name, value);
    if (status == VISOPS_OK)
        vo_show_sizes(&program->sizes, text, value->port);
    vo_note(program, status, "the input %.200s [%.200s]", name ? name : "", text);
    return name_of(status, value);
}

visops_value visops_buffer(visops_program *program, visops_dtype dtype, const char *shape, ...) {
    VO_FORMAT(text, shape);
    if (!vo_is_open(program))
        return VO_NO_VALUE;
    vo_value *value = NULL;
    if (status == VISOPS_OK)
        status = vo_new_shaped(program, VO_BUFFER, vo_shape_anew, text, NULL, dtype, &value);
    vo_note(program, status, "the buffer [%.200s] before step %d", text, program->step_count);
    return name_of(status, value);
}

static visops_status find_in_shape(visops_program *program, const char *name, visops_dtype dtype,
                                   const char *shape, vo_value **value) {
    if (!name)
        return vo_invalid("its name is NULL");
    if (!visops_dtype_name(dtype) || vo_dtypes[dtype].roundoff == 0)
        return vo_invalid("its dtype must be one of floats");
    vo_placed wanted = {.tensor.dtype = dtype};
    VO_TRY(vo_shape_anew(shape, vo_probe(&program->sizes, VO_LARGEST), &wanted));
    VO_TRY(find_stored(program, name, dtype, value));
    const visops_tensor *found = &(*value)->now.tensor;
    if (found->rank == wanted.tensor.rank &&
        !memcmp(found->shape, wanted.tensor.shape, sizeof found->shape))
        return VISOPS_OK;
    char parts[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(parts);
    vo_print_value(program, *value, &text);
    return vo_invalid("the checkpoint has %s", parts);
}

visops_value visops_stored(visops_program *program, const char *name, visops_dtype dtype,
                           const char *shape, ...) {
    VO_FORMAT(text, shape);
    if (!vo_is_open(program))
        return VO_NO_VALUE;
    vo_value *value = NULL;
    if (status == VISOPS_OK)
        status = find_in_shape(program, name, dtype, text, &value);
    vo_note(program, status, "%.200s [%.200s]", name ? name : "a stored tensor", text);
    return name_of(status, value);
}

static visops_value view(visops_program *program, visops_status status, const char *name,
                         const char *what, vo_shaper shaper, const char *text) {
    if (!vo_is_open(program))
        return VO_NO_VALUE;
    char described[VO_MAX_MESSAGE / 2];
    vo_text description = VO_TEXT(described);
    vo_value *parent = NULL, *value = NULL;
    if (status == VISOPS_OK)
        status = vo_find_value(program, name, &parent);
    if (status == VISOPS_OK &&
        (status = vo_new_shaped(program, VO_VIEW, shaper, text, parent, 0, &value)) != VISOPS_OK) {
        vo_append(&description, " of ");
        vo_print_value(program, parent, &description);
    }
    vo_note(program, status, "the %s [%.200s]%s before step %d", what, text, described,
            program->step_count);
    return name_of(status, value);
}

visops_value visops_reshape(visops_program *program, visops_value value, const char *shape, ...) {
    VO_FORMAT(text, shape);
    return view(program, status, value, "reshaping", vo_reshape, text);
}

visops_value visops_slice(visops_program *program, visops_value value, const char *indices, ...) {
    VO_FORMAT(text, indices);
    return view(program, status, value, "slice", vo_slice, text);
}

visops_value visops_permute(visops_program *program, visops_value value, const char *axes, ...) {
    VO_FORMAT(text, axes);
    return view(program, status, value, "permutation", vo_permute, text);
}

visops_value visops_expand(visops_program *program, visops_value value, const char *shape, ...) {
    VO_FORMAT(text, shape);
    return view(program, status, value, "expansion", vo_expand, text);
}

static visops_status add_output(visops_program *program, const char *name, const char *of) {
    vo_value *value;
    VO_TRY(vo_find_value(program, of, &value));
    const vo_value *root = value->root;
    if (root->kind != VO_BUFFER && root->kind != VO_RESULT)
        return vo_invalid("no step makes it, so it needs a copy");
    if (root->port >= 0)
        return vo_invalid("it is the output %s already", program->ports[root->port].name);
    for (int probe = 0; probe < VO_PROBES; probe++) {
        const visops_tensor *tensor = &value->probes[probe].tensor;
        const int64_t bytes = vo_tensor_bytes(tensor);
        if (bytes != vo_tensor_bytes(&root->probes[probe].tensor) ||
            (bytes && !vo_is_permuted(tensor)))
            return vo_invalid("it is not the whole of a result or a buffer, so it needs a copy");
    }
    return add_port(program, name, value);
}

void visops_output(visops_program *program, const char *name, visops_value value) {
    if (vo_is_open(program))
        vo_note(program, add_output(program, name, value), "the output %.200s", name ? name : "");
}
