// A program's lifetime, its first mistake, preparing it, and what it answers.
#include "programs/program.h"

#include "arch/float_mode.h"

#include <stdlib.h>
#include <string.h>

void vo_note(visops_program *program, visops_status status, const char *format, ...) {
    if (status == VISOPS_OK || program->status != VISOPS_OK)
        return;
    vo_text text = VO_TEXT(program->mistake);
    va_list arguments;
    va_start(arguments, format);
    vo_append_arguments(&text, format, arguments);
    va_end(arguments);
    vo_append(&text, "%s%s", text.length ? ": " : "", visops_last_error());
    program->status = status;
}

bool vo_is_open(visops_program *program) {
    if (program && program->is_prepared)
        vo_note(program, vo_invalid("it was described further after it was prepared"),
                "the program");
    return program && program->status == VISOPS_OK;
}

visops_status vo_format(char text[VO_MAX_TEXT], const char *format, va_list arguments) {
    VO_DEFAULT_FLOAT_MODE;
    vo_text formatted = vo_text_over(text, VO_MAX_TEXT);
    if (!format)
        return vo_invalid("its text is NULL");
    vo_append_arguments(&formatted, format, arguments);
    return formatted.length < VO_MAX_TEXT - 1
               ? VISOPS_OK
               : vo_invalid("its text is longer than %d bytes", VO_MAX_TEXT - 2);
}

// It doubles whenever the count is a power of two.
visops_status vo_grow(void *array, int count) {
    if (count & (count - 1))
        return VISOPS_OK;
    void *old;
    memcpy(&old, array, sizeof old);
    void *grown = count < 1 << 24 ? realloc(old, (size_t)(2 * count + 1) * sizeof(void *)) : NULL;
    if (!grown)
        return vo_out_of_memory();
    memcpy(array, &grown, sizeof grown);
    return VISOPS_OK;
}

static visops_status take_options(visops_context *context, const visops_program_options *given,
                                  visops_program *program) {
    visops_program_options options = VISOPS_PROGRAM_OPTIONS_INIT;
    if (given)
        VO_TRY(vo_import_struct("options", given, VO_SIZE_THROUGH(visops_program_options, reserved),
                                &options, sizeof options));
    VO_TRY(vo_heap_open(context, options.allocator, &program->heap));
    if (options.preference)
        VO_TRY(vo_import_struct("preference", options.preference,
                                VO_SIZE_THROUGH(visops_preference, pin), &program->preference,
                                sizeof program->preference));
    if (options.reserved)
        return vo_invalid("options: reserved must be 0");
    if (options.dtype != VISOPS_F32 && options.dtype != VISOPS_F16 && options.dtype != VISOPS_BF16)
        return vo_invalid("options: dtype must be f32, f16 or bf16");
    if (program->preference.pin)
        return vo_invalid("options: a pin is for one plan, not for a program");
    if (options.weights && options.weights->heap.context != context)
        return vo_invalid("options: the weights are of another context");
    if ((program->weights = options.weights))
        atomic_fetch_add(&program->weights->references, 1);
    program->dtype = options.dtype;
    program->streams = vo_streams_of(&context->device);
    program->workload = strdup("\n"); // so that a search finds whole lines
    return program->workload ? VISOPS_OK : vo_out_of_memory();
}

visops_status visops_program_create(visops_context *context, const visops_program_options *options,
                                    visops_program **program) {
    if (!program)
        return vo_invalid("the address for the program is NULL");
    if (!(*program = calloc(1, sizeof **program)))
        return vo_out_of_memory();
    (*program)->preference = (visops_preference)VISOPS_PREFERENCE_INIT;
    (*program)->memory.struct_size = sizeof(visops_program_memory);
    const visops_status status = take_options(context, options, *program);
    if (status != VISOPS_OK) {
        visops_program_release(*program);
        *program = NULL;
    }
    return status;
}

static void release_streams(visops_program *program) {
    int previous;
    if (!program->stream || vo_device_enter(vo_device_of(program), &previous) != VISOPS_OK)
        return;
    for (int i = 0; i < VO_GRAPHS; i++)
        program->streams->release_graph(program->replays[i].graph);
    program->streams->release(program->stream);
    vo_device_leave(vo_device_of(program), previous);
}

void visops_program_release(visops_program *program) {
    if (!program)
        return;
    vo_heap_release(&program->heap, program->arena);
    release_streams(program);
    for (int i = 0; i < program->step_count; i++) {
        visops_plan_release(program->steps[i]->plan);
        free(program->steps[i]);
    }
    for (int i = 0; i < program->recipe_count; i++)
        free(program->recipes[i]);
    for (int i = 0; i < program->value_count; i++) {
        free(program->values[i]->text);
        free(program->values[i]);
    }
    for (int i = 0; i < program->port_count; i++)
        free(program->ports[i].name);
    vo_free_sizes(&program->sizes);
    visops_weights_release(program->weights);
    vo_heap_close(&program->heap);
    free(program->steps);
    free(program->recipes);
    free(program->values);
    free(program->workload);
    free(program);
}

visops_status visops_program_status(const visops_program *program) {
    if (!program)
        return vo_invalid("the program is NULL");
    return program->status == VISOPS_OK ? VISOPS_OK
                                        : vo_fail(program->status, "%s", program->mistake);
}

static visops_status check_ends(const visops_program *program) {
    for (const vo_size *size = program->sizes.sizes;
         size < program->sizes.sizes + program->sizes.count; size++)
        if (!size->formula && size->port < 0 && size->least < size->most)
            return vo_invalid("no input has the size %s as an axis", size->name);
    bool has_output = false;
    for (const vo_port *port = program->ports; port < program->ports + program->port_count;
         port++) {
        const vo_value *root = port->value->root;
        if (root->kind != VO_INPUT && root->slot.first < 0)
            return vo_invalid("no step writes the output %s", port->name);
        has_output |= root->kind != VO_INPUT;
    }
    return has_output ? VISOPS_OK : vo_invalid("the program has no output");
}

static visops_status prepare_on_device(visops_program *program) {
    if (program->streams)
        VO_TRY(program->streams->create(&program->stream));
    for (int i = 0; i < program->step_count; i++) {
        vo_step *step = program->steps[i];
        VO_TRY(vo_blame_step(
            visops_select(program->heap.context, step->problem, &program->preference, &step->plan),
            step));
        step->info.plan = step->plan;
    }
    // First, so that their staging memory is gone before the arena comes.
    VO_TRY(vo_load_weights(program));
    VO_TRY(vo_lay_out_arena(program));
    VO_TRY(vo_check_steps(program));
    return vo_check_coverage(
        program); // last, as its time grows with sizes that memory may not hold
}

static visops_status prepare(visops_program *program) {
    VO_DEFAULT_FLOAT_MODE;
    VO_TRY(check_ends(program));
    int previous;
    VO_TRY(vo_device_enter(vo_device_of(program), &previous));
    const visops_status status = prepare_on_device(program);
    vo_device_leave(vo_device_of(program), previous);
    program->is_prepared = status == VISOPS_OK;
    return status;
}

visops_status visops_program_prepare(visops_program *program) {
    if (program && program->status == VISOPS_OK && !program->is_prepared)
        vo_note(program, prepare(program), "%s", "");
    return visops_program_status(program);
}

int32_t visops_program_step_count(const visops_program *program) {
    return program ? program->step_count : 0;
}

const visops_step_info *visops_program_step(const visops_program *program, int32_t index) {
    return program && index >= 0 && index < program->step_count ? &program->steps[index]->info
                                                                : NULL;
}

const char *visops_program_workload(const visops_program *program) {
    return program ? program->workload + 1 : NULL;
}

const visops_program_memory *visops_program_memory_use(const visops_program *program) {
    return program ? &program->memory : NULL;
}
