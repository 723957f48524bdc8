// A program as its parts see it.
#pragma once

#include "arch/stream.h"
#include "programs/stack.h"
#include "programs/views.h"
#include "visops/catalogue.h"
#include "visops/select_for.h"

enum { VO_MAX_PORTS = 32, VO_MAX_STEP_OPERANDS = 16, VO_MAX_TEXT = 4096, VO_GRAPHS = 8 };
enum { VO_ARENA_ALIGNMENT = 256, VO_MAX_DEPTH = 8 }; // the second: of precomputing steps in a row

typedef enum vo_kind {
    VO_INPUT,
    VO_STORED, // a checkpoint's, or precomputed by its `step`
    VO_BUFFER,
    VO_RESULT, // of a step
    VO_VIEW
} vo_kind;

typedef struct vo_value vo_value;
typedef struct vo_step vo_step;

// Memory of the arena, from one step through another.
typedef struct vo_slot {
    int first, last; // -1 until a step touches it
    int64_t bytes, offset;
} vo_slot;

struct vo_value {
    char name[16];
    vo_kind kind;
    vo_value *root; // whose memory it lies in: itself, unless it is a view
    vo_placed probes[VO_PROBES];
    bool is_live;  // it may differ from run to run
    vo_placed now; // at the sizes of the last run

    // What gives its shape: a text, which for a view applies to its parent, or a step's operand.
    vo_shaper shaper;
    char *text;
    const vo_value *parent;
    const vo_step *step;
    int operand;

    // A root's memory: a port's, the arena's, or for one that is stored, the weights'.
    int port; // -1 if it has none
    vo_slot slot;
    vo_stack stack;
    char *memory;
};

struct vo_step {
    visops_step_info info;
    char problem[VISOPS_MAX_PROBLEM];
    int index, operand_count;
    int depth; // of a precomputing one: 1 if it reads only the checkpoint
    vo_value *operands[VO_MAX_STEP_OPERANDS];
    visops_plan *plan;
    unsigned packed_operands; // a bit for each
    const visops_packed *packed;
    vo_slot workspace;
    char texts[]; // the line and the scope
};

// An input or an output.
typedef struct vo_port {
    char *name;
    vo_value *value;
} vo_port;

// All that a run's launches depend on.
typedef struct vo_binding {
    int64_t sizes[VO_MAX_SIZES];
    void *data[VO_MAX_PORTS];
} vo_binding;

typedef struct vo_replay {
    vo_binding binding;
    void *graph; // NULL until the binding has come twice
    int64_t last_run;
} vo_replay;

struct visops_program {
    vo_heap heap;
    visops_weights *weights;
    visops_preference preference;
    visops_dtype dtype;
    visops_status status;
    char mistake[VO_MAX_MESSAGE];

    char scope[VO_MAX_NAME];
    vo_sizes sizes;
    int value_count, step_count, recipe_count, port_count;
    vo_value **values;          // each after those that it is made from
    vo_step **steps, **recipes; // the second are those that precompute
    vo_port ports[VO_MAX_PORTS];
    char *workload;

    bool is_prepared, is_shaped; // the second: each value's `now` is for the binding's sizes
    visops_program_memory memory;
    char *arena;
    const vo_stream_ops *streams; // NULL on a CPU
    void *stream;                 // its own, to pack, capture and time on
    vo_binding binding;
    int64_t runs;
    vo_replay replays[VO_GRAPHS];
};

static inline const vo_device *vo_device_of(const visops_program *program) {
    return &program->heap.context->device;
}

// Whether it can be described further. If not, it keeps the reason as its mistake.
bool vo_is_open(visops_program *program);
// Keeps the first failure, with what it was in.
VO_PRINTF(3) void vo_note(visops_program *program, visops_status status, const char *format, ...);
visops_status vo_format(char text[VO_MAX_TEXT], const char *format, va_list arguments);
// Declares `text` as a variadic function's format and arguments, and `status` as the outcome.
#define VO_FORMAT(text, format)                                                                    \
    char text[VO_MAX_TEXT];                                                                        \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    visops_status status = vo_format(text, format, arguments);                                     \
    va_end(arguments)
// Makes room for one more in an array of pointers.
visops_status vo_grow(void *array, int count);

// The value that a failed call returns.
#define VO_NO_VALUE "$?"

visops_status vo_new_value(visops_program *program, vo_kind kind, vo_value **value);
// Once its probes are set.
void vo_settle_value(vo_value *value);
// A name that a function returned, or one of the checkpoint.
visops_status vo_find_value(visops_program *program, const char *name, vo_value **value);
// The name within the scope.
visops_status vo_scoped_name(const visops_program *program, const char *name, const char *suffix,
                             char whole[VO_MAX_NAME]);
visops_status vo_new_stored(visops_program *program, const vo_stack *stack, visops_dtype dtype,
                            vo_value **value);
// Of `parent`, or else of new memory in `dtype`.
visops_status vo_new_shaped(visops_program *program, vo_kind kind, vo_shaper shaper,
                            const char *text, vo_value *parent, visops_dtype dtype,
                            vo_value **value);
// Its name for people, and its largest shape.
void vo_print_value(const visops_program *program, const vo_value *value, vo_text *text);

// Gives a module's tensors to the operands that a step has not named, and `problem` not switched
// off.
visops_status vo_bind_module(visops_program *program, const char *op, const char *problem,
                             const char *module, vo_step *step);
// Puts the step's number, line and scope before the cause.
visops_status vo_blame_step(visops_status status, const vo_step *step);

visops_status vo_load_weights(visops_program *program);
visops_status vo_lay_out_arena(visops_program *program);

// Tries the steps at the largest sizes, for what only their addresses show.
visops_status vo_check_steps(visops_program *program);

// That steps write all that is read of each buffer, at the values' present shapes.
visops_status vo_check_coverage(const visops_program *program);

// Sets each value's `now`, for VO_MAX_SIZES sizes.
visops_status vo_shape_values(visops_program *program, const int64_t *sizes);
// Checks a run's tensors, and makes them the program's binding.
visops_status vo_bind_run(visops_program *program, const visops_program_args *given,
                          visops_program_args *args);
