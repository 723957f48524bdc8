// Launching a program's steps, replaying them as graphs, and timing them.
#include "programs/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef visops_status (*plan_entry)(const visops_plan *, const visops_args *);

static visops_status call_step(const visops_program *program, const vo_step *step, plan_entry entry,
                               const visops_threads *threads, void *stream) {
    const visops_tensor *tensors[VO_MAX_STEP_OPERANDS] = {0};
    for (int i = 0; i < step->operand_count; i++) {
        vo_value *value = step->operands[i];
        if (!value || step->packed_operands >> i & 1)
            continue;
        const vo_value *root = value->root;
        char *memory = root->port < 0 ? root->memory : program->binding.data[root->port];
        value->now.tensor.data = memory ? memory + value->now.offset : NULL;
        tensors[i] = &value->now.tensor;
    }
    const visops_args args = {.struct_size = sizeof args,
                              .workspace = program->arena + step->workspace.offset,
                              .workspace_size = (uint64_t)step->workspace.bytes,
                              .stream = stream,
                              .packed = step->packed,
                              .tensors = tensors,
                              .tensor_count = step->operand_count,
                              .threads = threads};
    return vo_blame_step(entry(step->plan, &args), step);
}

// The inputs and outputs have no memory yet, so it borrows some for them.
visops_status vo_check_steps(visops_program *program) {
    VO_TRY(vo_shape_values(program, program->sizes.probes[VO_LARGEST]));
    int64_t offsets[VO_MAX_PORTS + 1] = {0};
    for (int i = 0; i < program->port_count; i++)
        offsets[i + 1] = vo_round_up(
            offsets[i] + vo_tensor_bytes(&program->ports[i].value->now.tensor), VO_ARENA_ALIGNMENT);
    char *borrowed;
    VO_TRY(vo_heap_allocate(&program->heap, offsets[program->port_count], (void **)&borrowed));
    for (int i = 0; i < program->port_count; i++)
        program->binding.data[i] = borrowed + offsets[i];
    visops_status status = VISOPS_OK;
    for (int i = 0; status == VISOPS_OK && i < program->step_count; i++)
        status = call_step(program, program->steps[i], visops_can_implement, NULL, program->stream);
    vo_heap_release(&program->heap, borrowed);
    return status;
}

// Some steps under the program's binding.
typedef struct sequence {
    const visops_program *program;
    const visops_threads *threads;
    const int32_t *steps; // NULL: from the first on
    int32_t count;
} sequence;

static visops_status launch(void *argument, void *stream) {
    const sequence *s = argument;
    for (int32_t i = 0; i < s->count; i++)
        VO_TRY(call_step(s->program, s->program->steps[s->steps ? s->steps[i] : i], visops_run,
                         s->threads, stream));
    return VISOPS_OK;
}

// A plan's run does not ask where its memory is, and a kernel that faults spoils the process.
static visops_status check_places(const visops_program *program, void *stream) {
    for (int i = 0; i < program->port_count; i++)
        VO_TRY(vo_device_check_memory(vo_device_of(program), program->ports[i].name,
                                      program->binding.data[i], stream));
    return VISOPS_OK;
}

// The one that has the binding, or else the one that has been idle longest.
static vo_replay *find_replay(visops_program *program, bool *is_known) {
    vo_replay *idlest = program->replays;
    for (vo_replay *replay = idlest; replay < program->replays + VO_GRAPHS; replay++) {
        *is_known = replay->last_run &&
                    !memcmp(&replay->binding, &program->binding, sizeof replay->binding);
        if (*is_known)
            return replay;
        idlest = replay->last_run < idlest->last_run ? replay : idlest;
    }
    return idlest;
}

// A capture costs more than one run's launches, so only a binding that comes again gets a graph.
static visops_status run_on_gpu(visops_program *program, sequence *all, void *stream) {
    const vo_stream_ops *streams = program->streams;
    bool is_captured, is_known;
    VO_TRY(streams->is_capturing(stream, &is_captured));
    vo_replay *replay = find_replay(program, &is_known);
    if (is_captured || !is_known) {
        VO_TRY(check_places(program, stream));
        VO_TRY(launch(all, stream));
    }
    if (is_captured)
        return VISOPS_OK;
    replay->last_run = ++program->runs;
    if (!is_known) {
        streams->release_graph(replay->graph);
        replay->graph = NULL;
        replay->binding = program->binding;
        return VISOPS_OK;
    }
    if (!replay->graph)
        VO_TRY(streams->capture(launch, all, program->stream, &replay->graph));
    return streams->launch(replay->graph, stream);
}

visops_status visops_program_run(visops_program *program, const visops_program_args *given) {
    visops_program_args args;
    VO_TRY(vo_bind_run(program, given, &args));
    sequence all = {program, args.threads, NULL, program->step_count};
    if (!program->streams)
        return launch(&all, NULL);
    int previous;
    VO_TRY(vo_device_enter(vo_device_of(program), &previous));
    const visops_status status = run_on_gpu(program, &all, args.stream);
    vo_device_leave(vo_device_of(program), previous);
    return status;
}

static visops_status time_on_cpu(sequence *before, sequence *timed, double *seconds, int samples) {
    for (int i = 0; i < samples; i++) {
        VO_TRY(launch(before, NULL));
        const double start = vo_seconds();
        VO_TRY(launch(timed, NULL));
        seconds[i] = vo_seconds() - start;
    }
    return VISOPS_OK;
}

static visops_status time_graphs(const visops_program *program, sequence *before, sequence *timed,
                                 double *seconds, int samples) {
    const vo_stream_ops *streams = program->streams;
    void *graphs[2] = {0};
    visops_status status = streams->capture(launch, before, program->stream, &graphs[0]);
    if (status == VISOPS_OK)
        status = streams->capture(launch, timed, program->stream, &graphs[1]);
    for (int i = 0; status == VISOPS_OK && i < samples; i++)
        if ((status = streams->launch(graphs[0], program->stream)) == VISOPS_OK)
            status = streams->time(graphs[1], program->stream, &seconds[i]);
    streams->release_graph(graphs[0]);
    streams->release_graph(graphs[1]);
    return status;
}

static visops_status time_on_gpu(const visops_program *program, void *stream, sequence *before,
                                 sequence *timed, double *seconds, int samples) {
    int previous;
    VO_TRY(vo_device_enter(vo_device_of(program), &previous));
    visops_status status = check_places(program, stream);
    if (status == VISOPS_OK)
        status = program->streams->wait(stream);
    if (status == VISOPS_OK)
        status = time_graphs(program, before, timed, seconds, samples);
    vo_device_leave(vo_device_of(program), previous);
    return status;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

visops_status visops_program_time(visops_program *program, const visops_program_args *given,
                                  const int32_t *steps, int32_t step_count, int32_t samples,
                                  double *time_us) {
    visops_program_args args;
    VO_TRY(vo_bind_run(program, given, &args));
    if (!steps || !time_us)
        return vo_invalid("%s is NULL", steps ? "the address for the time" : "steps");
    if (step_count < 1 || samples < 1)
        return vo_invalid("%s must be 1 or more", samples < 1 ? "samples" : "step_count");
    for (int32_t i = 0; i < step_count; i++)
        if (steps[i] < 0 || steps[i] >= program->step_count)
            return vo_invalid("the program has no step %" PRId32, steps[i]);
    double *seconds = calloc((size_t)samples, sizeof *seconds);
    if (!seconds)
        return vo_out_of_memory();
    sequence before = {program, args.threads, NULL, steps[0]};
    sequence timed = {program, args.threads, steps, step_count};
    const visops_status status =
        program->streams ? time_on_gpu(program, args.stream, &before, &timed, seconds, samples)
                         : time_on_cpu(&before, &timed, seconds, samples);
    qsort(seconds, (size_t)samples, sizeof *seconds, ascending);
    *time_us = 1e6 * seconds[samples / 2];
    free(seconds);
    return status;
}
