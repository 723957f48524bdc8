#include "plans/weights.h"

#include "core/dtype.h"
#include "kernels/dense.h"
#include "plans/candidates.h"

#include <string.h>

static bool is_weight(const vo_kernel *kernel, int operand) {
    return kernel->problem->op->operands[operand].role == VISOPS_WEIGHT &&
           vo_operand_role(kernel->problem, operand) == VISOPS_WEIGHT;
}

// In the type that the kernel reads, up to where the next buffer may start.
static int64_t room_for(const vo_kernel *kernel, int operand, const visops_tensor *weight) {
    return vo_round_up(vo_tensor_elements(weight) * vo_dtypes[kernel->weight_dtypes[operand]].size,
                       VO_BUFFER_ALIGNMENT);
}

visops_status vo_prepare_widening(const vo_kernel *kernel) {
    const vo_operator *op = kernel->problem->op;
    visops_tensor tensors[VO_MAX_OPERANDS];
    op->describe(&kernel->problem->desc, tensors);
    for (int i = 0; i < vo_operand_count(op); i++) {
        const visops_dtype dtype = kernel->weight_dtypes[i];
        if (!is_weight(kernel, i) || tensors[i].dtype == dtype)
            continue;
        if (dtype != VISOPS_F32)
            return vo_decline("it needs weight_dtype=%s", vo_dtypes[dtype].name);
        const visops_tensor nothing = visops_vector(NULL, tensors[i].dtype, 0);
        VO_TRY(vo_make_dense(kernel->device, &nothing, dtype, NULL, NULL));
    }
    return VISOPS_OK;
}

uint64_t vo_workspace_size(const vo_kernel *kernel) {
    const vo_operator *op = kernel->problem->op;
    visops_tensor tensors[VO_MAX_OPERANDS];
    op->describe(&kernel->problem->desc, tensors);
    int64_t bytes = kernel->workspace_bytes;
    for (int i = 0; i < vo_operand_count(op); i++)
        if (is_weight(kernel, i) && tensors[i].dtype != kernel->weight_dtypes[i])
            bytes = vo_round_up(bytes, VO_BUFFER_ALIGNMENT) + room_for(kernel, i, &tensors[i]);
    return vo_with_slack(bytes);
}

static bool read_same_dtypes(const vo_kernel *a, const vo_kernel *b) {
    return !memcmp(a->weight_dtypes, b->weight_dtypes, sizeof a->weight_dtypes);
}

bool vo_packs_alike(const vo_kernel *a, const vo_kernel *b) {
    return !strcmp(a->packed_layout, b->packed_layout) && a->packed_bytes == b->packed_bytes &&
           read_same_dtypes(a, b);
}

static void add_plain_copies(visops_plan *plan, vo_text *layout) {
    for (int i = 0; i < plan->operand_count; i++) {
        if (!is_weight(&plan->kernel, i))
            continue;
        plan->plain_offsets[i] = vo_round_up(plan->packed_bytes, VO_BUFFER_ALIGNMENT);
        plan->packed_bytes = plan->plain_offsets[i] + vo_tensor_bytes(&plan->tensors[i]);
        vo_append(layout, " +%s", vo_dtypes[plan->tensors[i].dtype].name);
    }
}

// The layout's text holds all that the packed bytes depend on, and where they lie.
void vo_describe_weights(visops_plan *plan) {
    const vo_kernel *kernel = &plan->kernel;
    const bool is_copy = !kernel->packed_layout[0];
    vo_text text = VO_TEXT(plan->packed_layout);
    vo_append(&text, "%s %s on %s:%d,", plan->problem.op->name,
              is_copy ? "plain" : kernel->packed_layout,
              kernel->device->identity.kind == VISOPS_DEVICE_CUDA ? "cuda" : "cpu",
              kernel->device->ordinal);
    plan->packed_bytes = kernel->packed_bytes;
    for (int i = 0; i < plan->operand_count; i++) {
        const visops_tensor *tensor = &plan->tensors[i];
        if (!is_weight(kernel, i))
            continue;
        vo_append(&text, " %s ", vo_dtypes[kernel->weight_dtypes[i]].name);
        vo_append_extents(&text, tensor->shape, tensor->rank);
        if (is_copy) {
            plan->packed_offsets[i] = plan->packed_bytes;
            plan->packed_bytes += room_for(kernel, i, tensor);
        }
    }
    if (plan->range.has_extents)
        add_plain_copies(plan, &text);
}

void vo_offer_packing(visops_plan *plan, const vo_kernel *kernel) {
    if (plan->second_packing.kernel.variant || !kernel->packed_layout[0] ||
        vo_packs_alike(kernel, &plan->kernel) || !read_same_dtypes(kernel, &plan->kernel))
        return;
    plan->second_packing.problem = *kernel->problem;
    plan->second_packing.kernel = *kernel;
    plan->second_packing.kernel.problem = &plan->second_packing.problem;
    plan->second_packing.offset = vo_round_up(plan->packed_bytes, VO_BUFFER_ALIGNMENT);
    plan->packed_bytes = plan->second_packing.offset + kernel->packed_bytes;
    const size_t length = strlen(plan->packed_layout);
    vo_text text = vo_text_over(plan->packed_layout + length, sizeof plan->packed_layout - length);
    vo_append(&text, " +%s", kernel->packed_layout);
}

// The call then has the copy in place of the weight.
static visops_status gather(const visops_tensor *weight, int operand, vo_checked *checked,
                            char *to) {
    const visops_dtype dtype = checked->kernel->weight_dtypes[operand];
    checked->call.data[operand] = to;
    checked->expected[operand].dtype = dtype;
    return vo_make_dense(checked->kernel->device, weight, dtype, to, checked->call.stream);
}

static void take_plain_copies(const visops_plan *plan, vo_checked *checked) {
    const visops_packed *packed = checked->args.packed;
    checked->call.packed = NULL;
    for (int i = 0; i < plan->operand_count; i++) {
        if (plan->operands[i].role != VISOPS_WEIGHT)
            continue;
        checked->expected[i].dtype = plan->tensors[i].dtype;
        checked->call.data[i] =
            packed->absent >> i & 1 ? NULL : (char *)packed->data + plan->plain_offsets[i];
    }
}

static void take_second_packing(const visops_plan *plan, vo_checked *checked) {
    checked->call.packed = (const char *)checked->args.packed->data + plan->second_packing.offset;
    for (int i = 0; i < plan->operand_count; i++)
        if (plan->operands[i].role == VISOPS_WEIGHT)
            checked->call.data[i] = NULL;
}

visops_status vo_supply_weights(const visops_plan *plan, vo_checked *checked) {
    const vo_kernel *kernel = checked->kernel;
    if (checked->args.packed) {
        if (!plan->range.has_extents || vo_packs_alike(kernel, &plan->kernel))
            return VISOPS_OK;
        if (plan->second_packing.kernel.variant &&
            vo_packs_alike(kernel, &plan->second_packing.kernel)) {
            take_second_packing(plan, checked);
            return VISOPS_OK;
        }
        take_plain_copies(plan, checked);
    }
    int64_t offset = vo_round_up(kernel->workspace_bytes, VO_BUFFER_ALIGNMENT);
    for (int i = 0; i < plan->operand_count; i++) {
        if (plan->operands[i].role != VISOPS_WEIGHT || !checked->call.data[i] ||
            checked->expected[i].dtype == kernel->weight_dtypes[i])
            continue;
        visops_tensor weight = checked->expected[i];
        weight.data = checked->call.data[i];
        VO_TRY(gather(&weight, i, checked, (char *)checked->call.workspace + offset));
        offset += room_for(kernel, i, &plan->tensors[i]);
    }
    return VISOPS_OK;
}

// Whether the kernel's own packing could not read the weight as it lies.
static bool needs_gathering(const visops_plan *plan, int operand, const vo_checked *checked) {
    const visops_tensor *given = vo_given(checked, operand);
    return checked->call.data[operand] &&
           (given->dtype != plan->kernel.weight_dtypes[operand] ||
            (uintptr_t)given->data % (uintptr_t)plan->problem.desc.common.align ||
            !vo_same_strides(given, &checked->expected[operand]));
}

// The call's weights must be as kernels read them.
static visops_status write_second_packing(const visops_plan *plan, const vo_checked *checked,
                                          char *packed) {
    vo_kernel kernel = plan->second_packing.kernel;
    kernel.device = checked->kernel->device; // which has the call's threads
    return kernel.variant
               ? kernel.variant->pack(&kernel, &checked->call, packed + plan->second_packing.offset)
               : VISOPS_OK;
}

static visops_status pack_through(const visops_plan *plan, vo_checked *checked, char *staging,
                                  char *packed) {
    for (int i = 0; i < plan->operand_count; i++) {
        if (!needs_gathering(plan, i, checked))
            continue;
        VO_TRY(gather(vo_given(checked, i), i, checked, staging));
        staging += room_for(&plan->kernel, i, &plan->tensors[i]);
    }
    VO_TRY(plan->kernel.variant->pack(checked->kernel, &checked->call, packed));
    return write_second_packing(plan, checked, packed);
}

visops_status vo_pack_weights(const visops_plan *plan, vo_checked *checked, char *packed) {
    const vo_kernel *kernel = &plan->kernel;
    for (int i = 0; i < plan->operand_count && plan->range.has_extents; i++)
        if (checked->call.data[i])
            VO_TRY(vo_make_dense(checked->kernel->device, vo_given(checked, i),
                                 plan->tensors[i].dtype, packed + plan->plain_offsets[i],
                                 checked->call.stream));
    if (!kernel->packed_layout[0]) {
        for (int i = 0; i < plan->operand_count; i++)
            if (checked->call.data[i])
                VO_TRY(gather(vo_given(checked, i), i, checked, packed + plan->packed_offsets[i]));
        return write_second_packing(plan, checked, packed);
    }
    int64_t bytes = 0;
    for (int i = 0; i < plan->operand_count; i++)
        bytes += needs_gathering(plan, i, checked) ? room_for(kernel, i, &plan->tensors[i]) : 0;
    void *staging = NULL;
    if (bytes)
        VO_TRY(kernel->device->ops->allocate(bytes, &staging));
    const visops_status status = pack_through(plan, checked, staging, packed);
    if (bytes)
        kernel->device->ops->release_after(staging, checked->call.stream);
    return status;
}
