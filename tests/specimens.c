#include "tests/specimens.h"

#include "tests/records.h"

const char *specimen(const vo_operator *op, int index) {
    const char *const *line = record_of(op)->specimens;
    while (*line && index--)
        line++;
    if (*line && parse(*line).problem.op != op)
        fail_msg("%s is no specimen of %s", *line, op->name);
    return *line;
}

visops_plan *plan_for_variant(const vo_operator *op, const vo_variant *variant) {
    visops_plan *found = NULL;
    for (int i = 0; specimen(op, i); i++) {
        visops_plan **plans = plan_all(specimen(op, i));
        for (visops_plan **plan = plans; *plan; plan++) {
            if ((*plan)->kernel.variant != variant ||
                (found && vo_tensor_bytes(found->tensors) >= vo_tensor_bytes((*plan)->tensors)))
                continue;
            visops_plan_release(found);
            found = visops_plan_retain(*plan);
        }
        release_all(plans);
    }
    if (!found)
        fail_msg("no specimen of %s reaches %s", op->name, variant->name);
    return found;
}

int run_for_each_operator(const struct CMUnitTest *tests, int count) {
    int failures = 0;
    for (const vo_operator *const *op = vo_operators; *op; op++)
        failures += run_tests_on(tests, count, *op, (*op)->name);
    return failures;
}
