// From a run's tensors to the program's sizes, and from those to every value's shape.
#include "programs/program.h"

#include "core/view.h"

#include <inttypes.h>
#include <string.h>

static bool is_input(const vo_port *port) {
    return port->value->kind == VO_INPUT;
}

static int find_port(const visops_program *program, const char *name) {
    for (int i = 0; name && i < program->port_count; i++)
        if (!strcmp(program->ports[i].name, name))
            return i;
    return -1;
}

// Puts the tensors in the order of the ports.
static visops_status sort_tensors(const visops_program *program, const visops_program_args *given,
                                  visops_program_args *args, const visops_tensor **tensors) {
    VO_TRY(visops_program_status(program));
    if (!program->is_prepared)
        return vo_invalid("the program is not prepared");
    *args = (visops_program_args)VISOPS_PROGRAM_ARGS_INIT;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the last field is a pointer
    VO_TRY(vo_import_struct("args", given, VO_SIZE_THROUGH(visops_program_args, threads), args,
                            sizeof *args));
    if (args->count > 0 && (!args->names || !args->tensors))
        return vo_invalid("%s is NULL", args->names ? "tensors" : "names");
    for (int64_t i = 0; i < args->count; i++) {
        const char *name = args->names[i];
        const visops_tensor *tensor = &args->tensors[i];
        const int port = find_port(program, name);
        if (port < 0)
            return vo_invalid("the program has no input or output '%.200s'", name ? name : "");
        if (tensors[port])
            return vo_invalid("%s is given twice", name);
        if (tensor->struct_size != sizeof *tensor || tensor->rank < 0 ||
            tensor->rank > VISOPS_MAX_RANK)
            return vo_invalid("%s is not set up as a visops_tensor", name);
        tensors[port] = tensor;
    }
    return VISOPS_OK;
}

static visops_status refuse(const char *name, const char *what, const int64_t *given,
                            int given_count, const int64_t *expected, int count) {
    char message[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(message);
    vo_append_list(&text, given, given_count);
    vo_append(&text, ", expected ");
    vo_append_list(&text, expected, count);
    return vo_invalid("%s has %s %s", name, what, message);
}

static visops_status read_sizes(const visops_program *program, const visops_tensor *const *tensors,
                                int64_t *values) {
    for (int i = 0; i < program->port_count; i++) {
        const vo_port *port = &program->ports[i];
        if (is_input(port) && !tensors[i])
            return vo_invalid("the input %s is missing", port->name);
        if (is_input(port) && tensors[i]->rank != port->value->now.tensor.rank)
            return vo_invalid("%s has rank %" PRId32 ", expected [%s]", port->name,
                              tensors[i]->rank, port->value->text);
    }
    for (int i = 0; i < program->sizes.count; i++) {
        const vo_size *size = &program->sizes.sizes[i];
        const visops_tensor *shown_by = size->port < 0 ? NULL : tensors[size->port];
        values[i] = shown_by ? shown_by->shape[size->axis] : size->most;
    }
    return vo_complete_sizes(&program->sizes, values);
}

static visops_status describe_result(vo_value *result) {
    const vo_step *step = result->step;
    const visops_tensor *tensors[VO_MAX_STEP_OPERANDS] = {0};
    for (int i = 0; i < step->operand_count; i++)
        if (step->operands[i] && step->operands[i]->step != step)
            tensors[i] = &step->operands[i]->now.tensor;
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = tensors;
    args.tensor_count = step->operand_count;
    return vo_blame_step(
        visops_describe_output(step->plan, &args, result->operand, &result->now.tensor), step);
}

static visops_status shape_value(vo_value *value, vo_point point) {
    if (value->kind == VO_RESULT) {
        VO_TRY(describe_result(value));
    } else if (value->shaper) {
        value->now = value->parent ? value->parent->now : value->now;
        if (value->shaper(value->text, point, &value->now) != VISOPS_OK)
            return vo_invalid("at these sizes, [%s]: %s", value->text, visops_last_error());
    }
    const bool is_in_arena = value->memory && value->kind != VO_STORED;
    if (is_in_arena && vo_tensor_bytes(&value->now.tensor) > value->slot.bytes)
        return vo_invalid("%s is larger at these sizes than at the largest", value->name);
    return VISOPS_OK;
}

visops_status vo_shape_values(visops_program *program, const int64_t *sizes) {
    int64_t *current = program->binding.sizes;
    if (program->is_shaped && !memcmp(current, sizes, sizeof program->binding.sizes))
        return VISOPS_OK;
    program->is_shaped = false;
    memcpy(current, sizes, sizeof program->binding.sizes);
    for (int i = 0; i < program->value_count; i++)
        VO_TRY(shape_value(program->values[i], (vo_point){&program->sizes, current}));
    if (program->is_prepared)
        VO_TRY(vo_check_coverage(program));
    program->is_shaped = true;
    return VISOPS_OK;
}

static visops_status check_shape(const vo_port *port, const visops_tensor *given) {
    const visops_tensor *expected = &port->value->now.tensor;
    if (!given)
        return vo_invalid("the output %s is missing", port->name);
    if (given->dtype != expected->dtype)
        return vo_invalid("%s has dtype %s, expected %s", port->name,
                          visops_dtype_name(given->dtype) ? visops_dtype_name(given->dtype)
                                                          : "none",
                          visops_dtype_name(expected->dtype));
    if (given->rank != expected->rank ||
        memcmp(given->shape, expected->shape, (size_t)given->rank * sizeof *given->shape) != 0)
        return refuse(port->name, "shape", given->shape, given->rank, expected->shape,
                      expected->rank);
    return VISOPS_OK;
}

static visops_status take_shapes(visops_program *program, const visops_program_args *given,
                                 visops_program_args *args, const visops_tensor **tensors) {
    int64_t sizes[VO_MAX_SIZES] = {0};
    VO_TRY(sort_tensors(program, given, args, tensors));
    VO_TRY(read_sizes(program, tensors, sizes));
    VO_TRY(vo_shape_values(program, sizes));
    for (int i = 0; i < program->port_count; i++)
        if (is_input(&program->ports[i]))
            VO_TRY(check_shape(&program->ports[i], tensors[i]));
    return VISOPS_OK;
}

visops_status visops_program_describe_output(visops_program *program,
                                             const visops_program_args *given, const char *name,
                                             visops_tensor *output) {
    visops_program_args args;
    const visops_tensor *tensors[VO_MAX_PORTS] = {0};
    VO_TRY(take_shapes(program, given, &args, tensors));
    const int port = find_port(program, name);
    if (port < 0 || is_input(&program->ports[port]))
        return vo_invalid("the program has no output '%.200s'", name ? name : "");
    if (!output || output->struct_size != sizeof *output)
        return vo_invalid("the tensor for %s is not set up with VISOPS_TENSOR_INIT", name);
    void *data = output->data;
    *output = program->ports[port].value->now.tensor;
    output->data = data;
    return VISOPS_OK;
}

static visops_status check_memory(const visops_program *program, int index,
                                  const visops_tensor *const *tensors) {
    const vo_port *port = &program->ports[index];
    const visops_tensor *given = tensors[index], *expected = &port->value->now.tensor;
    const int64_t bytes = vo_tensor_bytes(expected);
    if (!bytes)
        return VISOPS_OK;
    if (!vo_same_strides(given, expected))
        return refuse(port->name, "strides", given->strides, given->rank, expected->strides,
                      expected->rank);
    if (!given->data || (uintptr_t)given->data % 16)
        return vo_invalid("%s %s", port->name,
                          given->data ? "is not aligned to 16 bytes" : "has no data");
    const vo_footprint own = vo_buffer_footprint(given->data, bytes);
    for (int i = 0; i < index; i++) {
        const vo_footprint other =
            vo_buffer_footprint(tensors[i]->data, vo_tensor_bytes(tensors[i]));
        if (!(is_input(port) && is_input(&program->ports[i])) && other.length &&
            vo_overlap(&own, &other))
            return vo_invalid("%s overlaps %s", port->name, program->ports[i].name);
    }
    return VISOPS_OK;
}

visops_status vo_bind_run(visops_program *program, const visops_program_args *given,
                          visops_program_args *args) {
    const visops_tensor *tensors[VO_MAX_PORTS] = {0};
    VO_TRY(take_shapes(program, given, args, tensors));
    for (int i = 0; i < program->port_count; i++) {
        if (!is_input(&program->ports[i]))
            VO_TRY(check_shape(&program->ports[i], tensors[i]));
        VO_TRY(check_memory(program, i, tensors));
        program->binding.data[i] = vo_tensor_elements(tensors[i]) ? tensors[i]->data : NULL;
    }
    return VISOPS_OK;
}
