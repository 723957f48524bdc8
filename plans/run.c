// The entry points that take arguments: running, checking and packing.
#include "arch/float_mode.h"
#include "plans/arguments.h"
#include "plans/weights.h"

#include <inttypes.h>
#include <string.h>

// Kernels reach threads through their device, and a plan is shared. So a call that brings threads
// runs a copy of both.
typedef struct kernel_copy {
    vo_kernel kernel;
    vo_device device;
} kernel_copy;

static visops_status adopt_threads(vo_checked *checked, kernel_copy *copy) {
    const visops_threads *given = checked->args.threads;
    const vo_device *device = checked->kernel->device;
    if (!given || device->identity.kind != VISOPS_DEVICE_CPU)
        return VISOPS_OK;
    visops_threads threads = VISOPS_THREADS_INIT;
    VO_TRY(vo_import_struct("threads", given, VO_SIZE_THROUGH(visops_threads, count), &threads,
                            sizeof threads));
    if (threads.count < 0)
        return vo_invalid("threads has the count %" PRId64 ": must be 0 or more", threads.count);
    copy->device = *device;
    copy->device.thread_limit = (int)vo_min(threads.count, device->threads);
    if (threads.parallel_for) {
        copy->device.parallel_for = threads.parallel_for;
        copy->device.parallel_for_user = threads.parallel_for_user;
    }
    copy->kernel = *checked->kernel;
    copy->kernel.device = &copy->device;
    checked->kernel = &copy->kernel;
    return VISOPS_OK;
}

// What a checked call points to, besides its plan.
typedef struct call_storage {
    vo_rung fitted;
    kernel_copy copy;
    int step;
} call_storage;

static visops_status take_kernel(const visops_plan *plan, vo_checked *checked,
                                 call_storage *storage) {
    if (checked->call.desc) {
        const vo_rung *rung;
        VO_TRY(vo_climb(plan, checked->sizes, &storage->fitted, &rung, &storage->step));
        checked->kernel = &rung->kernel;
    }
    return adopt_threads(checked, &storage->copy);
}

visops_status visops_can_implement(const visops_plan *plan, const visops_args *args) {
    VO_DEFAULT_FLOAT_MODE;
    vo_checked checked;
    VO_TRY(vo_check_call(plan, args, &checked));
    call_storage storage;
    int previous;
    VO_TRY(vo_device_enter(plan->kernel.device, &previous));
    visops_status status = take_kernel(plan, &checked, &storage);
    if (status == VISOPS_OK)
        status = vo_check_places(plan, &checked.call);
    vo_device_leave(plan->kernel.device, previous);
    return status;
}

static visops_status launch(const visops_plan *plan, vo_checked *checked, call_storage *storage) {
    VO_TRY(take_kernel(plan, checked, storage));
    if (plan->ladder->calls)
        atomic_fetch_add_explicit(&plan->ladder->calls[storage->step], 1, memory_order_relaxed);
    VO_TRY(vo_supply_weights(plan, checked));
    return checked->kernel->variant->run(checked->kernel, &checked->call);
}

visops_status visops_run(const visops_plan *plan, const visops_args *args) {
    VO_DEFAULT_FLOAT_MODE;
    vo_checked checked;
    VO_TRY(vo_check_call(plan, args, &checked));
    call_storage storage;
    if (!checked.call.desc)
        return take_kernel(plan, &checked, &storage);
    int previous;
    VO_TRY(vo_device_enter(plan->kernel.device, &previous));
    const visops_status status = launch(plan, &checked, &storage);
    vo_device_leave(plan->kernel.device, previous);
    return status;
}

visops_status visops_describe_kernel(const visops_plan *plan, const visops_args *args,
                                     visops_kernel_info *info) {
    VO_DEFAULT_FLOAT_MODE;
    vo_checked checked;
    VO_TRY(vo_check_sizes(plan, args, &checked));
    if (!info || info->struct_size != sizeof *info)
        return vo_invalid("info is not set up with VISOPS_KERNEL_INFO_INIT");
    vo_rung fitted;
    const vo_rung *rung;
    int previous, step;
    VO_TRY(vo_device_enter(plan->kernel.device, &previous));
    const visops_status status = vo_climb(plan, checked.sizes, &fitted, &rung, &step);
    vo_device_leave(plan->kernel.device, previous);
    VO_TRY(status);
    vo_sku sku;
    vo_sku_describe(&rung->kernel, &sku);
    _Static_assert(sizeof info->sku == sizeof sku.text && sizeof info->problem == VO_MAX_KEY, "");
    *info = (visops_kernel_info){.struct_size = sizeof *info, .source = rung->source};
    stpcpy(info->sku, sku.text);
    vo_print_problem(&rung->problem, &vo_default_preference, info->problem);
    return VISOPS_OK;
}

visops_status visops_describe_output(const visops_plan *plan, const visops_args *args,
                                     int32_t index, visops_tensor *output) {
    VO_DEFAULT_FLOAT_MODE;
    vo_checked checked;
    VO_TRY(vo_check_sizes(plan, args, &checked));
    const visops_operand *operand = visops_plan_operand(plan, index);
    if (!operand || operand->role != VISOPS_OUTPUT)
        return vo_invalid("operand %" PRId32 " of %s is no output", index, plan->problem.op->name);
    if (!output || output->struct_size != sizeof *output)
        return vo_invalid("the tensor for %s is not set up with VISOPS_TENSOR_INIT", operand->name);
    checked.expected[index].data = output->data;
    *output = vo_output_like_input(plan, index, &checked);
    return VISOPS_OK;
}

static visops_status write_packed(const visops_plan *plan, vo_checked *checked, char *data) {
    if (!plan->packed_bytes)
        return VISOPS_OK;
    VO_TRY(vo_check_places(plan, &checked->call));
    VO_TRY(vo_device_check_memory(plan->kernel.device, "the memory to pack into", data,
                                  checked->call.stream));
    return vo_pack_weights(plan, checked, data);
}

visops_status visops_pack(const visops_plan *plan, const visops_args *args, void *memory,
                          uint64_t size, visops_packed *packed) {
    VO_DEFAULT_FLOAT_MODE;
    vo_checked checked;
    VO_TRY(vo_check_sizes(plan, args, &checked));
    kernel_copy copy;
    VO_TRY(adopt_threads(&checked, &copy));
    if (!packed || packed->struct_size != sizeof *packed)
        return vo_invalid("packed is not set up with VISOPS_PACKED_INIT");
    const uint64_t needed = visops_plan_packed_size(plan);
    VO_TRY(vo_check_buffer("the memory to pack into", memory, size, needed));
    uint64_t absent = 0;
    for (int i = 0; i < plan->operand_count; i++) {
        if (plan->operands[i].role != VISOPS_WEIGHT)
            continue;
        VO_TRY(vo_check_weight(plan, i, &checked));
        if (!checked.call.data[i]) {
            absent |= UINT64_C(1) << i;
            continue;
        }
        const vo_footprint to = vo_buffer_footprint(memory, (int64_t)needed),
                           from = vo_buffer_footprint(checked.call.data[i],
                                                      vo_tensor_span(vo_given(&checked, i)));
        VO_TRY(vo_check_apart("the memory to pack into", &to, plan->operands[i].name, &from));
    }

    char *data = vo_align_up(memory, VO_BUFFER_ALIGNMENT);
    int previous;
    VO_TRY(vo_device_enter(plan->kernel.device, &previous));
    const visops_status status = write_packed(plan, &checked, data);
    vo_device_leave(plan->kernel.device, previous);
    VO_TRY(status);
    packed->data = data;
    packed->absent = absent;
    memcpy(packed->layout, plan->packed_layout, sizeof packed->layout);
    return VISOPS_OK;
}

// Gives `generic` a view of a caller's typed arguments, through `storage`.
static visops_status import_typed_args(const visops_plan *plan, const vo_operator *op,
                                       const void *given, vo_typed_args *storage,
                                       visops_args *generic) {
    if (!plan)
        return vo_invalid("the plan is NULL");
    if (plan->problem.op != op)
        return vo_invalid("the plan is for %s, not %s", plan->problem.op->name, op->name);
    // Members that an older caller's struct lacks stay NULL.
    const size_t head = offsetof(vo_typed_args, tensors);
    *storage = (vo_typed_args){0};
    VO_TRY(vo_import_struct("args", given, head, storage,
                            head + ((size_t)plan->operand_count + 1) * sizeof(void *)));
    const visops_tensor **threads_place =
        storage->tensors + plan->operand_count - op->operands_after_threads;
    const void *threads = *threads_place;
    memmove(threads_place, threads_place + 1, (size_t)op->operands_after_threads * sizeof(void *));
    *generic = (visops_args){.struct_size = sizeof *generic,
                             .workspace = storage->workspace,
                             .workspace_size = storage->workspace_size,
                             .stream = storage->stream,
                             .packed = storage->packed,
                             .tensors = storage->tensors,
                             .tensor_count = plan->operand_count,
                             .threads = threads};
    return VISOPS_OK;
}

visops_status vo_call_typed(visops_status (*entry)(const visops_plan *, const visops_args *),
                            const visops_plan *plan, const vo_operator *op, const void *args) {
    vo_typed_args storage;
    visops_args generic;
    VO_TRY(import_typed_args(plan, op, args, &storage, &generic));
    return entry(plan, &generic);
}

visops_status vo_bind_typed(const visops_plan *plan, const vo_operator *op,
                            const visops_checkpoint *checkpoint, const char *prefix, void *args) {
    vo_typed_args storage, *typed = args;
    visops_args generic;
    VO_TRY(import_typed_args(plan, op, args, &storage, &generic));
    const uint64_t room = (typed->struct_size - offsetof(vo_typed_args, tensors)) / sizeof(void *);
    return visops_bind(plan, checkpoint, prefix, typed->tensors,
                       vo_min((int64_t)room, plan->operand_count - op->operands_after_threads));
}

visops_status vo_pack_typed(const visops_plan *plan, const vo_operator *op, const void *args,
                            void *memory, uint64_t size, visops_packed *packed) {
    vo_typed_args storage;
    visops_args generic;
    VO_TRY(import_typed_args(plan, op, args, &storage, &generic));
    return visops_pack(plan, &generic, memory, size, packed);
}
