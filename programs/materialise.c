// NOLINTBEGIN(misc-no-recursion): a value is at most VO_MAX_DEPTH steps from the checkpoint
#include "programs/materialise.h"

#include "visops/memory.h"

#include <inttypes.h>
#include <stdlib.h>

// Operands that the step reads, and not those that it writes.
static bool is_source(const vo_step *step, int operand) {
    return step->operands[operand] && step->operands[operand]->root->step != step;
}

void vo_print_contents(const visops_weights *weights, const vo_value *value, vo_text *text) {
    const visops_tensor *tensor = &value->now.tensor;
    const vo_value *root = value->root;
    vo_append(text, " %s+%" PRId64, visops_dtype_name(tensor->dtype), value->now.offset);
    vo_append_list(text, tensor->shape, tensor->rank);
    vo_append_list(text, tensor->strides, tensor->rank);
    for (int i = 0; i < root->stack.count; i++)
        vo_append(text, " %td*%" PRId64, root->stack.parts[i].entry - weights->entries,
                  root->stack.parts[i].repeats);
    if (!root->step)
        return;
    vo_append_list(text, root->now.tensor.shape, root->now.tensor.rank);
    vo_append(text, "(%d of %s", root->operand, root->step->problem);
    for (int i = 0; i < root->step->operand_count && text->length < text->capacity - 1; i++) {
        vo_append(text, ";");
        if (is_source(root->step, i))
            vo_print_contents(weights, root->step->operands[i], text);
    }
    vo_append(text, ")");
}

static visops_status clear(const visops_program *program, char *memory, int64_t bytes) {
    void *zeros = calloc(1, (size_t)bytes + 1);
    const visops_status status = zeros ? visops_memory_copy(program->heap.context, memory, zeros,
                                                            (uint64_t)bytes, program->stream)
                                       : vo_out_of_memory();
    free(zeros);
    return status;
}

// `scratch` has the workspace, and then each other operand's root.
static visops_status run_step(const visops_program *program, const vo_value *root,
                              const visops_plan *plan, char *scratch, char *to) {
    const vo_step *step = root->step;
    visops_tensor tensors[VO_MAX_STEP_OPERANDS];
    const visops_tensor *pointers[VO_MAX_STEP_OPERANDS] = {0};
    const visops_args args = {sizeof args,         scratch, visops_plan_workspace_size(plan),
                              program->stream,     NULL,    pointers,
                              step->operand_count, NULL};
    scratch += vo_round_up((int64_t)args.workspace_size, VO_ARENA_ALIGNMENT);
    for (int i = 0; i < step->operand_count; i++) {
        const vo_value *value = step->operands[i];
        if (!value)
            continue;
        if (is_source(step, i))
            VO_TRY(vo_materialise(program, value->root, scratch));
        else if (value != root && value->root == root) // the rest is padding
            VO_TRY(clear(program, to, vo_tensor_bytes(&root->now.tensor)));
        tensors[i] = value->now.tensor;
        tensors[i].data = (value->root == root ? to : scratch) + value->now.offset;
        pointers[i] = &tensors[i];
        scratch += value->root == root ? 0 : vo_room_for(value->root);
    }
    VO_TRY(vo_blame_step(visops_run(plan, &args), step));
    return program->streams ? program->streams->wait(program->stream) : VISOPS_OK;
}

visops_status vo_materialise(const visops_program *program, const vo_value *root, char *to) {
    const vo_step *step = root->step;
    if (!step)
        return vo_upload_stack(&root->stack, root->now.tensor.dtype, program->heap.context, to,
                               program->stream);
    visops_plan *plan;
    VO_TRY(vo_blame_step(visops_select(program->heap.context, step->problem, NULL, &plan), step));
    int64_t bytes = vo_round_up((int64_t)visops_plan_workspace_size(plan), VO_ARENA_ALIGNMENT);
    for (int i = 0; i < step->operand_count; i++)
        if (step->operands[i] && step->operands[i]->root != root)
            bytes += vo_room_for(step->operands[i]->root);
    void *scratch = NULL;
    visops_status status = vo_heap_allocate(&program->weights->heap, bytes, &scratch);
    if (status == VISOPS_OK)
        status = run_step(program, root, plan, scratch, to);
    vo_heap_release(&program->weights->heap, scratch);
    visops_plan_release(plan);
    return status;
}
// NOLINTEND(misc-no-recursion)
