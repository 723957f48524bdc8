#include "tests/programs.h"

#include "core/dtype.h"

#include <stdlib.h>

typedef struct stored {
    const char *name;
    int32_t rank;
    int64_t shape[2];
    double bound; // the value of a scalar
} stored;

#define CLIPS(module, input, output)                                                               \
    {module ".input_min", .bound = -(input)}, {module ".input_max", .bound = (input)},             \
        {module ".output_min", .bound = -(output)}, {                                              \
        module ".output_max", .bound = (output)                                                    \
    }

// clang-format off
static const stored entries[] = {
    {"block.norm.weight", 1, {WIDTH}, 0},
    {"block.gate.linear.weight", 2, {HIDDEN, WIDTH}, 0}, CLIPS("block.gate", 1, 2),
    {"block.up.linear.weight", 2, {HIDDEN, WIDTH}, 0}, CLIPS("block.up", 1, 0.5),
    {"block.other.linear.weight", 2, {HIDDEN, WIDTH}, 0}, CLIPS("block.other", 3, 2),
    {"block.down.weight", 2, {WIDTH, HIDDEN}, 0},
    {"block.down.bias", 1, {WIDTH}, 0},
    {"block.half.weight", 2, {WIDTH, WIDTH}, 0},
    {"block.half.input_min", .bound = 0},
};
// clang-format on

enum { ENTRIES = VO_COUNT(entries) };

static uint16_t values[ENTRIES][HIDDEN * WIDTH];
static vo_random random_values;

static double draw_value(void) {
    return draw(&random_values, -1000, 1000) / 1000.0;
}

visops_weights *open_weights(const visops_allocator *allocator) {
    static const char *names[ENTRIES];
    static visops_tensor tensors[ENTRIES];
    static _Alignas(2) char file[ENTRIES][sizeof *values + 2];
    for (int i = 0; i < ENTRIES && !names[ENTRIES - 1]; i++) {
        names[i] = entries[i].name;
        tensors[i] = visops_dense(file[i] + 1, VISOPS_F16, entries[i].rank, entries[i].shape);
        for (int64_t k = 0; k < vo_tensor_elements(&tensors[i]); k++)
            vo_store(VISOPS_F16, values[i], k, entries[i].rank ? draw_value() : entries[i].bound);
        memcpy(tensors[i].data, values[i], sizeof *values);
    }
    const visops_checkpoint checkpoint = {sizeof checkpoint, names, tensors, ENTRIES};
    visops_weights *weights;
    assert_ok(visops_weights_create(test_context, &checkpoint, allocator, &weights));
    return weights;
}

double stored_at(const char *name, int64_t index) {
    int i = 0;
    while (strcmp(entries[i].name + strlen("block."), name) != 0)
        i++;
    return vo_load(VISOPS_F16, values[i], index);
}

visops_program *start_program(visops_weights *weights, const visops_allocator *allocator) {
    visops_program_options options = VISOPS_PROGRAM_OPTIONS_INIT;
    options.weights = weights;
    options.allocator = allocator;
    visops_program *program;
    assert_ok(visops_program_create(test_context, &options, &program));
    visops_size(program, "batch = 1..%d", MOST_BATCH);
    visops_size(program, "tokens = 2..%d", MOST_TOKENS);
    assert_string_equal(visops_input(program, "x", VISOPS_F32, "batch, tokens, %d", WIDTH), "$0");
    visops_scope(program, "block");
    return program;
}

static void allocate(visops_tensor *tensor) {
    assert_ok(
        visops_memory_allocate(test_context, (uint64_t)vo_tensor_bytes(tensor), &tensor->data));
}

void open_run(visops_program *program, int64_t batch, int64_t tokens, program_call *call) {
    static const char *const names[] = {"x", "y"};
    call->tensors[0] = visops_dense(NULL, VISOPS_F32, 3, (int64_t[]){batch, tokens, WIDTH});
    call->tensors[1] = (visops_tensor)VISOPS_TENSOR_INIT;
    call->args = (visops_program_args){sizeof call->args, names, call->tensors, 1, NULL, NULL};
    assert_ok(visops_program_describe_output(program, &call->args, "y", &call->tensors[1]));
    call->args.count = 2;
    allocate(&call->tensors[0]);
    allocate(&call->tensors[1]);
    redraw_input(call);
}

void redraw_input(program_call *call) {
    for (int i = 0; i < VO_COUNT(call->x); i++)
        call->x[i] = (float)draw_value();
    assert_ok(visops_memory_copy(test_context, call->tensors[0].data, call->x,
                                 (uint64_t)vo_tensor_bytes(&call->tensors[0]), call->args.stream));
}

float *download_output(const program_call *call) {
    const uint64_t bytes = (uint64_t)vo_tensor_bytes(&call->tensors[1]);
    float *y = malloc(bytes);
    assert_ok(visops_memory_copy(test_context, y, call->tensors[1].data, bytes, call->args.stream));
    return y;
}

void close_run(program_call *call) {
    visops_memory_release(test_context, call->tensors[0].data);
    visops_memory_release(test_context, call->tensors[1].data);
}
