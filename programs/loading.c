// Bringing a program's weights to the device: packed for its steps, or plain, and each only once.
#include "programs/materialise.h"

#include <stdlib.h>
#include <string.h>

// What a step packs, or else the copy of a value.
typedef struct load {
    int step;
    vo_value *value;
    vo_resident *resident;
    bool is_new, is_repeat; // the second: an earlier load of this program has that resident
} load;

typedef struct loader {
    visops_program *program;
    load *loads;
    int count;
    int64_t new_bytes, staging_bytes;
} loader;

static bool is_packed(const vo_step *step, int operand) {
    return step->packed_operands >> operand & 1;
}

// All of a step's weights or none: one that a step computes must come with each call.
static unsigned packable_operands(const vo_step *step) {
    unsigned operands = 0;
    for (int i = 0; i < step->operand_count; i++) {
        const vo_value *value = step->operands[i];
        if (!value || visops_plan_operand(step->plan, i)->role != VISOPS_WEIGHT)
            continue;
        if (value->root->kind != VO_STORED || value->is_live)
            return 0;
        operands |= 1U << i;
    }
    return operands;
}

static visops_status add_load(loader *l, load wanted, const vo_text *key, int64_t bytes) {
    visops_weights *weights = l->program->weights;
    if (key->length == key->capacity - 1)
        return vo_invalid("its weights are made of too many tensors and precomputing steps");
    vo_resident *resident = weights->residents;
    while (resident && strcmp(resident->key, key->data) != 0)
        resident = resident->next;
    if ((wanted.is_new = !resident)) {
        if (!(resident = malloc(sizeof *resident + key->length + 1)))
            return vo_out_of_memory();
        *resident = (vo_resident){weights->residents, NULL, VISOPS_PACKED_INIT,
                                  vo_round_up(bytes, VO_ARENA_ALIGNMENT)};
        memcpy(resident->key, key->data, key->length + 1);
        weights->residents = resident;
        l->new_bytes += resident->bytes;
    }
    wanted.resident = resident;
    for (int i = 0; !wanted.is_new && i < l->count; i++)
        wanted.is_repeat |= l->loads[i].resident == resident;
    l->program->memory.weights += wanted.is_repeat ? 0 : (uint64_t)resident->bytes;
    l->loads[l->count++] = wanted;
    return VISOPS_OK;
}

static visops_status list_loads(loader *l, int index) {
    vo_step *step = l->program->steps[index];
    char keys[2][VO_MAX_TEXT];
    vo_text packing = VO_TEXT(keys[0]);
    int64_t staging_bytes = 0;
    step->packed_operands = packable_operands(step);
    vo_append(&packing, "%s", visops_plan_packed_layout(step->plan));
    for (int i = 0; i < step->operand_count; i++) {
        vo_value *root = step->operands[i] ? step->operands[i]->root : NULL;
        vo_text plain = VO_TEXT(keys[1]);
        if (root && is_packed(step, i)) {
            vo_append(&packing, "; %d", i);
            vo_print_contents(l->program->weights, step->operands[i], &packing);
            staging_bytes += vo_room_for(root);
        } else if (root && root->kind == VO_STORED) {
            vo_print_contents(l->program->weights, root, &plain);
            VO_TRY(add_load(l, (load){index, root, NULL, false, false}, &plain, vo_room_for(root)));
        }
    }
    if (!step->packed_operands)
        return VISOPS_OK;
    VO_TRY(
        add_load(l, (load){.step = index}, &packing, (int64_t)visops_plan_packed_size(step->plan)));
    if (l->loads[l->count - 1].is_new)
        l->staging_bytes = vo_max(l->staging_bytes, staging_bytes);
    return VISOPS_OK;
}

static visops_status pack(const visops_program *program, const load *wanted, char *staging,
                          char *to) {
    const vo_step *step = program->steps[wanted->step];
    visops_tensor tensors[VO_MAX_STEP_OPERANDS];
    const visops_tensor *pointers[VO_MAX_STEP_OPERANDS] = {0};
    for (int i = 0; i < step->operand_count; i++) {
        if (!is_packed(step, i))
            continue;
        const vo_value *value = step->operands[i];
        VO_TRY(vo_materialise(program, value->root, staging));
        tensors[i] = value->now.tensor;
        tensors[i].data = staging + value->now.offset;
        pointers[i] = &tensors[i];
        staging += vo_room_for(value->root);
    }
    visops_args args = VISOPS_ARGS_INIT;
    args.stream = program->stream;
    args.tensors = pointers;
    args.tensor_count = step->operand_count;
    return visops_pack(step->plan, &args, to, (uint64_t)wanted->resident->bytes,
                       &wanted->resident->packed);
}

// The new residents share one block, which the first of them owns.
static visops_status fill_residents(const loader *l, char *staging) {
    const visops_program *program = l->program;
    char *to = NULL;
    for (const load *wanted = l->loads; wanted < l->loads + l->count; wanted++) {
        vo_resident *resident = wanted->resident;
        if (!wanted->is_new)
            continue;
        if (!to) {
            VO_TRY(vo_heap_allocate(&program->weights->heap, l->new_bytes, &resident->block));
            to = resident->block;
        }
        resident->packed.data = to;
        VO_TRY(vo_blame_step(wanted->value ? vo_materialise(program, wanted->value, to)
                                           : pack(program, wanted, staging, to),
                             program->steps[wanted->step]));
        to += resident->bytes;
    }
    return VISOPS_OK;
}

static visops_status load_all(loader *l) {
    visops_program *program = l->program;
    for (int i = 0; i < program->step_count; i++)
        VO_TRY(vo_blame_step(list_loads(l, i), program->steps[i]));
    void *staging = NULL;
    if (l->staging_bytes)
        VO_TRY(vo_heap_allocate(&program->weights->heap, l->staging_bytes, &staging));
    const visops_status status = fill_residents(l, staging);
    const visops_status waited =
        program->streams ? program->streams->wait(program->stream) : VISOPS_OK;
    vo_heap_release(&program->weights->heap, staging);
    VO_TRY(status);
    VO_TRY(waited);
    for (const load *done = l->loads; done < l->loads + l->count; done++)
        if (done->value)
            done->value->memory = (char *)done->resident->packed.data;
        else
            program->steps[done->step]->packed = &done->resident->packed;
    return VISOPS_OK;
}

visops_status vo_load_weights(visops_program *program) {
    visops_weights *weights = program->weights;
    if (!weights)
        return VISOPS_OK;
    loader l = {program, calloc((size_t)program->step_count * VO_MAX_STEP_OPERANDS, sizeof(load)),
                0, 0, 0};
    if (!l.loads)
        return vo_out_of_memory();
    if (vo_lock(&weights->mutex)) // a fork left another thread's residents half made
        weights->residents = NULL;
    const vo_resident *earlier = weights->residents;
    const visops_status status = load_all(&l);
    if (status != VISOPS_OK)
        vo_drop_residents(weights, earlier);
    vo_unlock(&weights->mutex);
    free(l.loads);
    return status;
}
