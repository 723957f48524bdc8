// Bare runs for a sanitizer to watch: every buffer is an allocation that ends where it does, and
// what a kernel must write starts uninitialised. In each round, every problem runs one more
// configuration of each variant, until none is left or VISOPS_TESTS_ROUNDS have passed.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/specimens.h"

#include "core/dtype.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_PROBLEMS = 32, RANDOM_PROBLEMS = 4 };

static int64_t rounds = INT64_MAX;

typedef struct problem {
    visops_plan **plans;
    int plan_count;
    vo_fixture fixture; // only its host side
} problem;

// The allocations of one run: the operands, the workspace and the packed weights.
typedef struct buffers {
    void *starts[VO_MAX_OPERANDS + 2];
    int count;
} buffers;

static char *allocate(buffers *all, int64_t skew, int64_t bytes) {
    assert_ok(test_context->device.ops->allocate(skew + bytes, &all->starts[all->count]));
    return (char *)all->starts[all->count++] + skew;
}

// Initcheck does not see what TMA stores, and would report whoever reads it.
// cuBLASLt's tensor-core kernels use it too. The other suites' poison covers such buffers.
static bool cublaslt_may_store_by_tma(const visops_plan *plan) {
    const bool on_tensor_cores = plan->problem.desc.common.dtype != VISOPS_F32 ||
                                 plan->kernel.guarantee.math != VISOPS_MATH_FULL ||
                                 strstr(plan->sku.fields.configuration, "route:2");
    return plan->kernel.variant->backend == VISOPS_BACKEND_CUBLASLT && on_tensor_cores;
}

static bool may_store_output_by_tma(const visops_plan *plan) {
    const char *const *variant = record_of(plan->problem.op)->tma_stores;
    for (; *variant && test_context->device.compute_capability >= 90; variant++)
        if (!strcmp(plan->kernel.variant->name, *variant))
            return true;
    return cublaslt_may_store_by_tma(plan);
}

static void place_operands(const vo_fixture *fixture, const visops_plan *plan, buffers *all,
                           vo_bound_args *bound) {
    const vo_device_ops *ops = fixture->device->ops;
    const int align = fixture->problem.desc.common.align;
    for (int i = 0; i < fixture->operand_count; i++) {
        const visops_tensor *host = &fixture->host[i];
        if (!host->data && !vo_is_output(fixture, i))
            continue;
        const int64_t bytes = vo_tensor_bytes(host);
        bound->pointers[i] = &bound->tensors[i];
        bound->tensors[i] = *host;
        bound->tensors[i].data =
            allocate(all, align < 16 ? vo_max(align, vo_dtypes[host->dtype].size) : 0, bytes);
        if (host->data)
            assert_ok(ops->copy(bound->tensors[i].data, host->data, bytes, NULL));
        else if (may_store_output_by_tma(plan))
            assert_ok(ops->fill(bound->tensors[i].data, 0xff, bytes));
    }
}

// With a skew of 1, all but one byte of the slack for alignment lies before what a kernel gets.
static void pack_weights(const visops_plan *plan, buffers *all, visops_packed *packed,
                         vo_bound_args *bound) {
    const uint64_t size = visops_plan_packed_size(plan);
    assert_ok(visops_pack(plan, &bound->args, allocate(all, 1, (int64_t)size), size, packed));
    bound->args.packed = packed;
    for (int i = 0; i < plan->operand_count; i++)
        if (plan->operands[i].role == VISOPS_WEIGHT)
            bound->pointers[i] = NULL;
}

static void launch(const vo_fixture *fixture, const visops_plan *plan, bool packs) {
    // A sanitizer's report follows the run that it is about.
    print_message("%s: %s %s%s\n", plan->problem_text, plan->sku.fields.variant,
                  plan->sku.fields.configuration, packs ? ", packed" : "");
    fflush(stdout);
    const vo_device_ops *ops = fixture->device->ops;
    const uint64_t workspace_size = visops_plan_workspace_size(plan);
    buffers all = {.count = 0};
    visops_packed packed = VISOPS_PACKED_INIT;
    vo_bound_args bound = {.args = {.struct_size = sizeof(visops_args),
                                    .workspace = allocate(&all, 1, (int64_t)workspace_size),
                                    .workspace_size = workspace_size,
                                    .tensor_count = fixture->operand_count}};
    bound.args.tensors = bound.pointers;
    if (cublaslt_may_store_by_tma(plan))
        assert_ok(ops->fill(bound.args.workspace, 0xff, (int64_t)workspace_size));
    place_operands(fixture, plan, &all, &bound);
    if (packs)
        pack_weights(plan, &all, &packed, &bound);
    assert_ok(visops_run(plan, &bound.args));
    assert_ok(ops->finish());

    // Initcheck reports a copy of what was never written.
    void *copy = malloc(output_bytes(fixture) + 1);
    for (int i = 0; i < fixture->operand_count; i++)
        if (vo_is_output(fixture, i))
            assert_ok(
                ops->copy(copy, bound.tensors[i].data, vo_tensor_bytes(&bound.tensors[i]), NULL));
    free(copy);
    while (all.count)
        ops->release(all.starts[--all.count]);
    note_run(plan);
}

// The variant's first plan from `start` on, in a circle, that has not run.
static const visops_plan *next_plan(const problem *p, const vo_variant *variant, int start,
                                    bool may_repeat) {
    const visops_plan *repeated = NULL;
    for (int i = 0; i < p->plan_count; i++) {
        const visops_plan *plan = p->plans[(start + i) % p->plan_count];
        if (plan->kernel.variant != variant)
            continue;
        if (!has_run(plan))
            return plan;
        repeated = repeated ? repeated : plan;
    }
    return may_repeat ? repeated : NULL;
}

static bool is_left_out(const vo_variant *variant) {
    const char *names = getenv("VISOPS_TESTS_WITHOUT");
    return names && strstr(format(" %s ", names), format(" %s ", variant->name));
}

// In the first round every problem runs, as other dtypes and layouts have other code.
static bool launch_round(const problem *problems, int count, bool is_first, vo_random *random) {
    bool launched = false;
    for (const problem *p = problems; p < problems + count; p++) {
        for (const vo_variant *const *v = p->fixture.problem.op->variants; *v; v++) {
            if (is_left_out(*v))
                continue;
            const visops_plan *plan = next_plan(p, *v, draw(random, 0, 1 << 20), is_first);
            if (plan)
                launch(&p->fixture, plan, visops_plan_packed_size(plan) && draw(random, 0, 1));
            launched |= plan != NULL;
        }
    }
    return launched;
}

static void add_problem(const char *line, problem *problems, int *count) {
    assert_true(*count < MAX_PROBLEMS);
    problem *p = &problems[(*count)++];
    *p = (problem){.plans = plan_all(line)};
    while (p->plans[p->plan_count])
        p->plan_count++;
    assert_ok(vo_fixture_create(&test_context->device, &p->plans[0]->problem, 1, &p->fixture));
}

static void every_variant_runs(void **state) {
    const vo_operator *op = *state;
    problem problems[MAX_PROBLEMS];
    int count = 0;
    vo_random random = {1};
    for (int i = 0; specimen(op, i); i++) {
        add_problem(specimen(op, i), problems, &count);
        add_problem(format("%s align=1", specimen(op, i)), problems, &count);
    }
    for (int i = 0; i < RANDOM_PROBLEMS; i++)
        add_problem(random_line(op, &random), problems, &count);

    forget_runs();
    for (int64_t round = 0; round < rounds && launch_round(problems, count, !round, &random);)
        round++;
    print_runs(op, count);
    while (count--) {
        vo_fixture_destroy(&problems[count].fixture);
        release_all(problems[count].plans);
    }
    for (const vo_variant *const *variant = op->variants; *variant; variant++)
        if (vo_variant_serves(*variant, &test_context->device) && !is_left_out(*variant) &&
            !count_exercised(*variant))
            fail_msg("no specimen of %s reaches %s", op->name, (*variant)->name);
}

int test_launches(void) {
    const char *given = getenv("VISOPS_TESTS_ROUNDS");
    if (given && (!vo_parse_integer(given, &rounds) || rounds < 1)) {
        fputs("VISOPS_TESTS_ROUNDS must be a number from 1\n", stderr);
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_variant_runs)};
    return run_for_each_operator(tests, VO_COUNT(tests));
}
