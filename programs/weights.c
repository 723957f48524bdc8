#include "programs/weights.h"

#include "visops/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

visops_status vo_heap_open(visops_context *context, const visops_allocator *allocator,
                           vo_heap *heap) {
    if (!context)
        return vo_invalid("the context is NULL");
    if (allocator) {
        VO_TRY(vo_import_struct("allocator", allocator, VO_SIZE_THROUGH(visops_allocator, user),
                                &heap->allocator, sizeof heap->allocator));
        if (!heap->allocator.allocate || !heap->allocator.release)
            return vo_invalid("an allocator needs both allocate and release");
    }
    atomic_fetch_add(&context->references, 1);
    heap->context = context;
    return VISOPS_OK;
}

void vo_heap_close(vo_heap *heap) {
    if (heap->context)
        vo_context_drop_reference(heap->context);
}

visops_status vo_heap_allocate(const vo_heap *heap, int64_t bytes, void **memory) {
    if (!heap->allocator.allocate)
        return visops_memory_allocate(heap->context, (uint64_t)bytes, memory);
    *memory = heap->allocator.allocate(heap->allocator.user, (uint64_t)vo_max(bytes, 1));
    if (!*memory)
        return vo_fail(VISOPS_OUT_OF_MEMORY, "the allocator has no %" PRId64 " bytes", bytes);
    const visops_status status =
        (uintptr_t)*memory % 256 ? vo_invalid("the allocator's memory is not aligned to 256 bytes")
                                 : vo_device_check_memory(&heap->context->device,
                                                          "what the allocator gave", *memory, NULL);
    if (status != VISOPS_OK) {
        vo_heap_release(heap, *memory);
        *memory = NULL;
    }
    return status;
}

void vo_heap_release(const vo_heap *heap, void *memory) {
    if (memory && heap->allocator.release)
        heap->allocator.release(heap->allocator.user, memory);
    else
        visops_memory_release(heap->context, memory);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const vo_named *)a)->name, ((const vo_named *)b)->name);
}

const vo_named *vo_find_named(const visops_weights *weights, const char *name) {
    return weights ? bsearch(&(vo_named){.name = name}, weights->entries, (size_t)weights->count,
                             sizeof(vo_named), by_name)
                   : NULL;
}

static visops_status index_checkpoint(const visops_checkpoint *checkpoint,
                                      visops_weights *weights) {
    for (int64_t i = 0; i < checkpoint->count; i++) {
        if (!checkpoint->names[i])
            return vo_invalid("the checkpoint's name %" PRId64 " is NULL", i);
        weights->entries[weights->count++] =
            (vo_named){checkpoint->names[i], &checkpoint->tensors[i]};
    }
    qsort(weights->entries, (size_t)weights->count, sizeof(vo_named), by_name);
    for (int64_t i = 1; i < weights->count; i++)
        if (!by_name(&weights->entries[i - 1], &weights->entries[i]))
            return vo_invalid("the checkpoint has '%s' twice", weights->entries[i].name);
    return VISOPS_OK;
}

visops_status visops_weights_create(visops_context *context, const visops_checkpoint *given,
                                    const visops_allocator *allocator, visops_weights **weights) {
    if (!weights)
        return vo_invalid("the address for the weights is NULL");
    *weights = NULL;
    visops_checkpoint checkpoint = VISOPS_CHECKPOINT_INIT;
    VO_TRY(vo_import_struct("checkpoint", given, VO_SIZE_THROUGH(visops_checkpoint, count),
                            &checkpoint, sizeof checkpoint));
    if (checkpoint.count < 0 || checkpoint.count > INT32_MAX)
        return vo_invalid("the checkpoint's count is %" PRId64, checkpoint.count);
    if (checkpoint.count && (!checkpoint.names || !checkpoint.tensors))
        return vo_invalid("the checkpoint's %s is NULL", checkpoint.names ? "tensors" : "names");
    visops_weights *made = calloc(1, sizeof *made + (size_t)checkpoint.count * sizeof(vo_named));
    if (!made)
        return vo_out_of_memory();
    made->references = 1;
    visops_status status = vo_heap_open(context, allocator, &made->heap);
    if (status == VISOPS_OK)
        status = index_checkpoint(&checkpoint, made);
    if (status == VISOPS_OK)
        *weights = made;
    else
        visops_weights_release(made);
    return status;
}

void vo_drop_residents(visops_weights *weights, const vo_resident *kept) {
    while (weights->residents != kept) {
        vo_resident *resident = weights->residents;
        weights->residents = resident->next;
        vo_heap_release(&weights->heap, resident->block);
        free(resident);
    }
}

void visops_weights_release(visops_weights *weights) {
    if (!weights || atomic_fetch_sub(&weights->references, 1) != 1)
        return;
    vo_drop_residents(weights, NULL);
    vo_heap_close(&weights->heap);
    free(weights);
}
