// Laying values and workspaces into one allocation, by their lifetimes.
#include "programs/program.h"

#include <stdlib.h>

static bool is_in_arena(const vo_value *value) {
    return (value->kind == VO_BUFFER || value->kind == VO_RESULT) && value->port < 0 &&
           value->slot.first >= 0;
}

static int larger_first(const void *a, const void *b) {
    const vo_slot *x = *(vo_slot *const *)a, *y = *(vo_slot *const *)b;
    return x->bytes != y->bytes ? (x->bytes < y->bytes) - (x->bytes > y->bytes)
                                : x->first - y->first;
}

// Each slot, the largest first, takes the lowest gap among those that live beside it. The slots
// that have a place are kept in the order of their offsets. Returns the end of the last.
static int64_t place(vo_slot **slots, int count) {
    int64_t end = 0;
    qsort(slots, (size_t)count, sizeof(vo_slot *), larger_first);
    for (int placed = 0; placed < count; placed++) {
        vo_slot *slot = slots[placed];
        slot->offset = 0;
        for (int i = 0; i < placed && slots[i]->offset < slot->offset + slot->bytes; i++)
            if (slots[i]->first <= slot->last && slot->first <= slots[i]->last)
                slot->offset = vo_max(slot->offset, vo_round_up(slots[i]->offset + slots[i]->bytes,
                                                                VO_ARENA_ALIGNMENT));
        end = vo_max(end, slot->offset + slot->bytes);
        int position = placed;
        for (; position && slots[position - 1]->offset > slot->offset; position--)
            slots[position] = slots[position - 1];
        slots[position] = slot;
    }
    return end;
}

static int64_t most_live(vo_slot *const *slots, int count) {
    int64_t most = 0;
    for (int i = 0; i < count; i++) {
        int64_t live = 0;
        for (int k = 0; k < count; k++)
            if (slots[k]->first <= slots[i]->first && slots[i]->first <= slots[k]->last)
                live += slots[k]->bytes;
        most = vo_max(most, live);
    }
    return most;
}

visops_status vo_lay_out_arena(visops_program *program) {
    vo_slot **slots =
        calloc((size_t)program->value_count + (size_t)program->step_count, sizeof(vo_slot *));
    if (!slots)
        return vo_out_of_memory();
    int count = 0;
    for (int i = 0; i < program->value_count; i++) {
        vo_value *value = program->values[i];
        if (!is_in_arena(value))
            continue;
        for (int probe = 0; probe < VO_PROBES; probe++)
            value->slot.bytes =
                vo_max(value->slot.bytes, vo_tensor_bytes(&value->probes[probe].tensor));
        slots[count++] = &value->slot;
    }
    program->memory.live = (uint64_t)most_live(slots, count);
    for (int i = 0; i < program->step_count; i++) {
        vo_step *step = program->steps[i];
        step->workspace = (vo_slot){i, i, (int64_t)visops_plan_workspace_size(step->plan), 0};
        if (step->workspace.bytes)
            slots[count++] = &step->workspace;
    }
    program->memory.arena = (uint64_t)place(slots, count);
    free(slots);

    VO_TRY(
        vo_heap_allocate(&program->heap, (int64_t)program->memory.arena, (void **)&program->arena));
    for (int i = 0; i < program->value_count; i++)
        if (is_in_arena(program->values[i]))
            program->values[i]->memory = program->arena + program->values[i]->slot.offset;
    return VISOPS_OK;
}
