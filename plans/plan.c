// Making plans, their lifetime, and what they answer.
#include "plans/plan.h"

#include "plans/weights.h"

#include <stdlib.h>
#include <string.h>

const visops_choice vo_pinned_choice = {
    .source = VISOPS_SOURCE_PINNED, .database = -1, .reason = "the caller named its SKU"};

const char *const vo_source_names[] = {[VISOPS_SOURCE_DEFAULT] = "default",
                                       [VISOPS_SOURCE_TUNED] = "tuned",
                                       [VISOPS_SOURCE_PINNED] = "pinned",
                                       [VISOPS_SOURCE_BORROWED] = "borrowed"};

void vo_describe_operands(visops_plan *plan) {
    const vo_operator *op = plan->problem.op;
    plan->operand_count = vo_operand_count(op);
    op->describe(&plan->problem.desc, plan->tensors);
    for (int i = 0; i < plan->operand_count; i++) {
        const visops_role role = vo_operand_role(&plan->problem, i);
        plan->operands[i] =
            (visops_operand){.struct_size = sizeof(visops_operand),
                             .name = op->operands[i].name,
                             .tensor = &plan->tensors[i],
                             .role = role,
                             .optional = op->operands[i].optional || role == VISOPS_UNUSED};
        plan->replaceable[i] = vo_replaceable_operands(op, i);
        plan->views[i] = vo_operand_view(&plan->problem, i);
    }
}

visops_status vo_plan_create(visops_context *context, const vo_line *line, const vo_kernel *kernel,
                             const visops_choice *choice, visops_plan **plan) {
    const size_t reason_bytes = strlen(choice->reason) + 1;
    visops_plan *made = calloc(1, sizeof *made + reason_bytes);
    if (!made)
        return vo_out_of_memory();
    atomic_fetch_add(&context->references, 1);
    made->references = 1;
    made->context = context;
    made->problem = line->problem;
    made->range = line->range;
    made->guarantee = kernel->guarantee;
    made->kernel = *kernel;
    made->kernel.problem = &made->problem;
    vo_describe_operands(made);
    vo_describe_weights(made);
    made->workspace_size = vo_workspace_size(kernel);
    vo_sku_describe(&made->kernel, &made->sku);
    made->sku.fields.guarantee = &made->guarantee;
    vo_print_canonical(line, made->problem_text);
    made->choice = *choice;
    made->choice.struct_size = sizeof made->choice;
    made->choice.problem = made->problem_text;
    made->choice.source_name = vo_source_names[choice->source];
    made->choice.reason = memcpy(made->reason, choice->reason, reason_bytes);
    const visops_status status = vo_build_ladder(made, line->preference);
    if (status == VISOPS_OK)
        *plan = made;
    else
        visops_plan_release(made);
    return status;
}

visops_plan *visops_plan_retain(visops_plan *plan) {
    if (plan)
        atomic_fetch_add_explicit(&plan->references, 1, memory_order_relaxed);
    return plan;
}

void visops_plan_release(visops_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->references, 1) != 1)
        return;
    vo_context_drop_reference(plan->context);
    vo_ladder_free(plan->ladder);
    free(plan);
}

uint64_t visops_plan_workspace_size(const visops_plan *plan) {
    return plan ? plan->workspace_size : 0;
}

uint64_t visops_plan_packed_size(const visops_plan *plan) {
    return plan ? vo_with_slack(plan->packed_bytes) : 0;
}

const char *visops_plan_packed_layout(const visops_plan *plan) {
    return plan ? plan->packed_layout : NULL;
}

const visops_sku *visops_plan_sku(const visops_plan *plan) {
    return plan ? &plan->sku.fields : NULL;
}

const char *visops_plan_pin(const visops_plan *plan) {
    if (!plan)
        return NULL;
    return plan->ladder->is_one_kernel ? plan->sku.text : plan->ladder->pin;
}

const visops_guarantee *visops_plan_precision_guarantee(const visops_plan *plan) {
    return plan ? &plan->guarantee : NULL;
}

const visops_choice *visops_plan_choice(const visops_plan *plan) {
    return plan ? &plan->choice : NULL;
}

const visops_operand *visops_plan_operand(const visops_plan *plan, int32_t index) {
    return plan && index >= 0 && index < plan->operand_count ? &plan->operands[index] : NULL;
}
