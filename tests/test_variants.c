// Every variant and configuration of every operator against its reference.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/specimens.h"

static void at_random(void **state) {
    const test_record *record = record_of(*state);
    vo_random random = {7};
    for (int i = 0; i < record->random_lines; i++)
        (record->in_all_configurations ? check_line
                                       : check_random_line)(random_line(*state, &random));
}

static int count_configurations(const vo_operator *op, const vo_variant *variant) {
    int count = 1;
    for (int i = 0; i < VO_MAX_KNOBS && variant->knobs[i].name; i++)
        count *= variant->knobs[i].count;
    const test_record *record = record_of(op);
    return record->count_unreachable ? count - record->count_unreachable(variant, count) : count;
}

// The last test: a kernel that no case above reaches is a kernel that nobody has checked.
static void nothing_was_left_out(void **state) {
    const vo_operator *op = *state;
    int serving = 0, incomplete = 0;
    for (int i = 0; specimen(op, i); i++)
        check_line(specimen(op, i));
    for (const vo_variant *const *variant = op->variants; *variant; variant++) {
        if (!vo_variant_serves(*variant, &test_context->device))
            continue;
        serving++;
        // A search may list configurations that then decline, and other GPUs than sm_90 lack the
        // clusters or the shared memory for some.
        const bool takes_all = !on_cuda() || test_context->device.compute_capability == 90;
        const int wanted =
            (*variant)->search || !takes_all ? 1 : count_configurations(op, *variant);
        if (count_exercised(*variant) < wanted) {
            print_error("%s: only %d of %d configurations ran\n", (*variant)->name,
                        count_exercised(*variant), wanted);
            incomplete++;
        }
    }
    assert_true(serving > 0);
    assert_int_equal(incomplete, 0);
}

int test_variants(void) {
    const struct CMUnitTest last[] = {
        cmocka_unit_test(at_random),
        cmocka_unit_test(nothing_was_left_out),
    };
    int failures = 0;
    for (const vo_operator *const *op = vo_operators; *op; op++)
        failures += run_record_tests(record_of(*op)->sweep, *op);
    return failures + run_for_each_operator(last, VO_COUNT(last));
}
