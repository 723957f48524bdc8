#include "kernels/operator.h"

#include "core/dtype.h"
#include "kernels/activation.h"

#include <math.h>

const char *const vo_layout_names[VISOPS_NHWC + 1] = {"none", "nchw", "nhwc"};

bool vo_variant_serves(const vo_variant *variant, const vo_device *device) {
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return variant->backend == VISOPS_BACKEND_CPU && variant->isa == device->isa;
    return variant->backend != VISOPS_BACKEND_CPU &&
           device->compute_capability >= variant->least_capability;
}

void vo_prefer(vo_order *order, const char *const *names) {
    for (; *names; names++) {
        int at = 0;
        while (at < order->count && strcmp(order->names[at], *names) != 0)
            at++;
        if (at == order->count && at < VO_MAX_VARIANTS)
            order->names[order->count++] = *names;
    }
}

int vo_operand_count(const vo_operator *op) {
    int count = 0;
    while (count < VO_MAX_OPERANDS && op->operands[count].name)
        count++;
    return count;
}

int64_t vo_operand_switch(const vo_problem *problem, int operand) {
    const vo_operator *op = problem->op;
    return vo_field_integer(vo_field_find(op->fields, op->operands[operand].switched_by),
                            &problem->desc);
}

visops_role vo_operand_role(const vo_problem *problem, int operand) {
    const vo_operand *o = &problem->op->operands[operand];
    return o->switched_by && vo_operand_switch(problem, operand) <= o->unused_up_to ? VISOPS_UNUSED
                                                                                    : o->role;
}

bool vo_is_pitched(const vo_problem *problem) {
    const vo_field *field = vo_field_find(problem->op->fields, "pitched");
    return field && vo_field_integer(field, &problem->desc);
}

vo_view vo_operand_view(const vo_problem *problem, int operand) {
    const vo_view view = problem->op->operands[operand].view;
    return vo_needs_no_key(view) || vo_is_pitched(problem) ? view : VO_DENSE;
}

// Rows keep the alignment that they would have without gaps, so a kernel plans for both alike.
int64_t vo_pitch_step(const vo_problem *problem, int operand, visops_dtype dtype, int64_t length) {
    const vo_operand *o = &problem->op->operands[operand];
    const int64_t size = vo_dtypes[dtype].size;
    const int64_t limits = length * size | problem->desc.common.align | 16;
    return o->unaligned || o->view == VO_FRAMES ? 1 : vo_max((limits & -limits) / size, 1);
}

visops_status vo_accept_narrow_weights(visops_dtype dtype, visops_dtype weight_dtype) {
    if (weight_dtype != dtype && dtype != VISOPS_F32)
        return vo_invalid("weight_dtype=%s needs dtype=f32: products in %s would round the weights",
                          vo_dtypes[weight_dtype].name, vo_dtypes[dtype].name);
    return VISOPS_OK;
}

visops_dtype vo_affine_dtype(visops_dtype dtype, visops_dtype weight_dtype) {
    return weight_dtype == dtype ? dtype : VISOPS_F32;
}

unsigned vo_replaceable_operands(const vo_operator *op, int output) {
    unsigned operands = 0;
    for (const char *name = op->operands[output].in_place_of; name && *name;) {
        const size_t length = strcspn(name, " ");
        for (int i = 0; i < vo_operand_count(op); i++)
            if (!strncmp(op->operands[i].name, name, length) && !op->operands[i].name[length])
                operands |= 1U << i;
        name += length + (name[length] == ' ');
    }
    return operands;
}

int vo_counting_operand(const vo_operator *op, int operand, const visops_tensor *const *tensors,
                        int64_t count) {
    for (int i = operand; op->operands[operand].broadcasts && i < count; i++)
        if ((op->operands[i].broadcasts || op->operands[i].role == VISOPS_OUTPUT) && tensors[i] &&
            tensors[i]->rank > 0 && tensors[i]->shape[0] != 1)
            return i;
    return operand;
}

double vo_activated_error_bound(visops_dtype dtype, visops_activation act, double error) {
    if (act != VISOPS_ACT_NONE)
        error = VO_ACTIVATION_SLOPE * error + VO_ACTIVATION_ROUNDINGS * VO_ROUNDING;
    return error + (1 + error) * vo_dtypes[dtype].roundoff;
}

double vo_error_bound(visops_dtype dtype, int64_t roundings) {
    return vo_activated_error_bound(dtype, VISOPS_ACT_NONE, (double)roundings * VO_ROUNDING);
}

bool vo_sign_is_in_doubt(visops_dtype dtype, double value, double scale) {
    return scale > 0 && isfinite(value) && fabs(value) <= 8 * vo_dtypes[dtype].roundoff * scale;
}

vo_cost vo_problem_cost(const vo_problem *problem, const visops_tensor *tensors) {
    if (problem->op->cost)
        return problem->op->cost(&problem->desc, tensors);
    vo_cost cost = {0, problem->op->flops ? problem->op->flops(&problem->desc) : 0};
    for (int i = 0; i < vo_operand_count(problem->op); i++)
        cost.bytes += (double)vo_tensor_bytes(&tensors[i]);
    return cost;
}

// A later release may give a meaning to the padding after the last field.
static visops_status check_reserved(const vo_problem *problem) {
    size_t end = 0;
    for (const vo_field *field = problem->op->fields; field->name; field++)
        end = (size_t)vo_max((int64_t)end, (int64_t)(field->offset + field->size));
    for (; end % sizeof(uint64_t); end++)
        if (((const char *)&problem->desc)[end])
            return vo_invalid("reserved must be 0");
    return VISOPS_OK;
}

static visops_status check_pitched(const vo_problem *problem) {
    const vo_operator *op = problem->op;
    for (int i = 0; i < vo_operand_count(op); i++)
        if (vo_operand_view(problem, i) == VO_PIXELS &&
            vo_field_integer(vo_field_find(op->fields, "layout"), &problem->desc) != VISOPS_NHWC)
            return vo_invalid("pitched=1 needs layout=nhwc");
    return VISOPS_OK;
}

visops_status vo_problem_settle(vo_problem *problem) {
    const vo_operator *op = problem->op;
    VO_TRY(vo_fields_settle(op->fields, op->defaults, &problem->desc));
    VO_TRY(check_reserved(problem));
    VO_TRY(check_pitched(problem));
    if (op->settle)
        VO_TRY(op->settle(&problem->desc));

    visops_tensor tensors[VO_MAX_OPERANDS];
    op->describe(&problem->desc, tensors);
    for (int i = 0; i < vo_operand_count(op); i++) {
        if (vo_tensor_fits(&tensors[i]))
            continue;
        char shape[192];
        vo_text text = VO_TEXT(shape);
        vo_append_extents(&text, tensors[i].shape, tensors[i].rank);
        return vo_invalid("%s would be %s, above the limit of 2^48 bytes", op->operands[i].name,
                          shape);
    }
    return VISOPS_OK;
}
