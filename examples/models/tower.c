#include "tower.h"

#include <inttypes.h>
#include <string.h>

visops_tensor argument(const request *r, const char *name, int32_t rank) {
    const visops_tensor *tensor = find_tensor(&r->inputs, name);
    if (!tensor)
        fail("%s: it has no tensor '%s'", r->path, name);
    if (tensor->rank != rank || !elements_of(tensor))
        fail("%s: '%s' is %s, but must have %d axes, none empty", r->path, name, shape_of(tensor),
             rank);
    if (!tensor->dtype)
        fail("%s: '%s' has a type that visops does not read", r->path, name);
    return *tensor;
}

visops_tensor integer_argument(const request *r, const char *name, int32_t rank, int64_t last) {
    const visops_tensor tensor = argument(r, name, rank);
    if ((tensor.dtype != VISOPS_I32 && tensor.dtype != VISOPS_I64) ||
        tensor.shape[rank - 1] != last)
        fail("%s: '%s' is %s %s, but must be i32 or i64, with %" PRId64 " along its last axis",
             r->path, name, visops_dtype_name(tensor.dtype), shape_of(&tensor), last);
    return tensor;
}

static void find_range(const tower *t, const char *name, int axis, int64_t ends[2]) {
    ends[0] = INT64_MAX;
    ends[1] = 0;
    for (int i = 0; i < t->request_count; i++) {
        const int64_t extent = find_tensor(&t->requests[i].inputs, name)->shape[axis];
        ends[0] = extent < ends[0] ? extent : ends[0];
        ends[1] = extent > ends[1] ? extent : ends[1];
    }
}

void live_size(const tower *t, const char *size, const char *tensor, int axis) {
    int64_t ends[2];
    find_range(t, tensor, axis, ends);
    visops_size(t->program, "%s = %" PRId64 "..%" PRId64, size, ends[0], ends[1]);
}

visops_value input(tower *t, const char *name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *shape = text_of(format, arguments);
    va_end(arguments);
    t->inputs[t->input_count++] = name;
    return visops_input(t->program, name, find_tensor(&t->requests->inputs, name)->dtype, "%s",
                        shape);
}

const char *segment_keys(tower *t, const char *name) {
    int64_t ends[2];
    find_range(t, name, 0, ends);
    if (ends[1] == 2)
        return "";
    for (request *r = t->requests; r < t->requests + t->request_count; r++) {
        const visops_tensor few = argument(r, name, 1);
        int32_t *all = add_table(&r->inputs, name, VISOPS_I32, 1, &ends[1]);
        for (int64_t i = 0; i < ends[1]; i++)
            all[i] = (int32_t)integer_at(&few, i < few.shape[0] ? i : few.shape[0] - 1);
    }
    return text("starts=%s", input(t, name, "%" PRId64, ends[1]));
}

void output(tower *t, const char *name, visops_value value) {
    visops_output(t->program, name, value);
    t->outputs[t->output_count++] = name;
}

void result(tower *t, const char *name, visops_value value) {
    output(t, name, visops_step(t->program, "copy %s dtype=f32", value));
}

void stage(tower *t, const char *name) {
    t->stages[t->stage_count++] = (struct stage){name, visops_program_step_count(t->program)};
}

void scope(tower *t, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    t->module = text("%s%s", t->prefix, text_of(format, arguments));
    va_end(arguments);
    check(visops_program_status(t->program)); // so that a mistake ends a loop over many layers
    visops_scope(t->program, "%s", t->module);
}

static const visops_tensor *in_scope(const tower *t, const char *name) {
    return find_tensor(&t->checkpoint, text("%s.%s", t->module, name));
}

bool is_stored(const tower *t, const char *name) {
    return in_scope(t, name);
}

bool are_equal(const tower *t, const char *a, const char *b) {
    const visops_tensor *x = in_scope(t, a), *y = in_scope(t, b);
    return x && y && x->dtype == y->dtype && bytes_of(x) == bytes_of(y) &&
           !memcmp(x->data, y->data, bytes_of(x));
}

const char *activation(config c, const char *key, const char *otherwise) {
    static const char *const names[][2] = {{"gelu", "gelu"},
                                           {"gelu_python", "gelu"},
                                           {"gelu_pytorch_tanh", "gelu_tanh"},
                                           {"gelu_python_tanh", "gelu_tanh"},
                                           {"gelu_new", "gelu_tanh"},
                                           {"quick_gelu", "quick_gelu"},
                                           {"relu", "relu"},
                                           {"silu", "silu"},
                                           {"swish", "silu"},
                                           {"sigmoid", "sigmoid"}};
    const char *name = config_text(c, key, otherwise);
    for (int i = 0; i < COUNT(names); i++)
        if (!strcmp(names[i][0], name))
            return names[i][1];
    refuse_option(c, key, "which is not implemented");
}

int config_divisor(config c, const char *key, int otherwise, int whole) {
    const int count = config_count(c, key, otherwise);
    if (whole % count)
        refuse_option(c, key, text("which does not divide %d", whole));
    return count;
}

double rope_theta(config c, double otherwise) {
    const config rope = config_section(c, "rope_parameters");
    const char *type = config_text(rope, "rope_type", "default");
    if (strcmp(type, "default") != 0 && strcmp(type, "axial") != 0)
        refuse_option(rope, "rope_type", "which is not implemented");
    if (config_item(c, "rope_scaling"))
        refuse_option(c, "rope_scaling", "which is not implemented");
    const config holder = config_item(rope, "rope_theta") ? rope : c;
    const double theta = config_real(holder, "rope_theta", otherwise);
    if (theta == 0)
        refuse_option(holder, "rope_theta", "but must be above 0");
    return theta;
}
