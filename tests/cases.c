#include "tests/cases.h"

#include "core/dtype.h"
#include "tuner/board.h"
#include "tuner/probe.h"
#include "tuner/verify.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/file.h>

// An output of up to WHOLE elements meets the reference everywhere, and a larger one at samples.
enum { WHOLE = 1 << 16, SAMPLES = 1 << 14 };

// On the CPU, inputs of more elements are checked in one dtype only, or not at all. The sanitizers
// are some five times slower, and the optimised build has run what they leave out.
#ifdef __SANITIZE_ADDRESS__
enum { ONE_DTYPE_ABOVE = 1 << 10, NO_DTYPE_ABOVE = 1 << 18 };
#else
enum { ONE_DTYPE_ABOVE = 1 << 17, NO_DTYPE_ABOVE = 1 << 30 };
#endif

// The configurations that have run, and how often.
static struct tally {
    vo_candidate candidate;
    int runs;
} * tallies;
static int tally_count;

static struct tally *tally_of(const visops_plan *plan) {
    const vo_candidate candidate = {plan->kernel.variant, plan->kernel.config};
    for (int i = 0; i < tally_count; i++)
        if (vo_same_candidate(&tallies[i].candidate, &candidate))
            return &tallies[i];
    return NULL;
}

bool has_run(const visops_plan *plan) {
    return tally_of(plan) != NULL;
}

void note_run(const visops_plan *plan) {
    struct tally *known = tally_of(plan);
    if (known) {
        known->runs++;
        return;
    }
    struct tally *more = realloc(tallies, ((size_t)tally_count + 1) * sizeof *more);
    assert_non_null(more);
    tallies = more;
    tallies[tally_count++] = (struct tally){{plan->kernel.variant, plan->kernel.config}, 1};
}

void forget_runs(void) {
    tally_count = 0;
}

int count_exercised(const vo_variant *variant) {
    int count = 0;
    for (int i = 0; i < tally_count; i++)
        count += tallies[i].candidate.variant == variant;
    return count;
}

void print_runs(const vo_operator *op, int problems) {
    char details[512];
    vo_text text = VO_TEXT(details);
    int plans = 0, configurations = 0;
    for (const vo_variant *const *variant = op->variants; *variant; variant++) {
        if (!vo_variant_serves(*variant, &test_context->device))
            continue;
        int runs = 0;
        for (int i = 0; i < tally_count; i++)
            runs += tallies[i].candidate.variant == *variant ? tallies[i].runs : 0;
        vo_append(&text, "%s %s %d", text.length ? "," : "", (*variant)->name, runs);
        plans += runs;
        configurations += count_exercised(*variant);
    }
    print_message("%s ran %d problems, %d plans, %d configurations:%s\n", op->name, problems, plans,
                  configurations, details);
}

visops_plan **plan_all(const char *line) {
    static vo_board board;
    board.line = parse(line);
    if (vo_board_list(&board, &test_context->device) != VISOPS_OK)
        fail_msg("%s\n%s", line, visops_last_error());
    visops_plan **plans = calloc((size_t)board.trial_count + 1, sizeof(visops_plan *));
    for (int i = 0, count = 0; i < board.trial_count; i++)
        if (board.trials[i].verdict == VO_PENDING)
            assert_ok(vo_board_plan(&board, i, test_context, &plans[count++]));
    assert_non_null(plans[0]);
    return plans;
}

void release_all(visops_plan **plans) {
    for (visops_plan **plan = plans; *plan; plan++)
        visops_plan_release(*plan);
    free(plans);
}

bool is_first_of_its_variant(visops_plan *const *plans, int index) {
    for (int i = 0; i < index; i++)
        if (plans[i]->kernel.variant == plans[index]->kernel.variant)
            return false;
    return true;
}

int operand_named(const vo_fixture *fixture, const char *name) {
    for (int i = 0; i < fixture->operand_count; i++)
        if (!strcmp(fixture->problem.op->operands[i].name, name))
            return i;
    fail_msg("%s has no operand %s", fixture->problem.op->name, name);
    return 0;
}

void *download(const vo_fixture *fixture, int set, int operand) {
    const int64_t bytes = vo_tensor_bytes(&fixture->host[operand]);
    void *copy = malloc((size_t)bytes + 1);
    assert_ok(vo_fixture_read(fixture, set, operand, copy));
    return copy;
}

size_t output_bytes(const vo_fixture *fixture) {
    int64_t bytes = 0;
    for (int i = 0; i < fixture->operand_count; i++)
        bytes += vo_is_output(fixture, i) ? vo_tensor_bytes(&fixture->host[i]) : 0;
    return (size_t)bytes;
}

void *download_outputs(const vo_fixture *fixture) {
    char *copy = malloc(output_bytes(fixture) + 1), *next = copy;
    for (int i = 0; i < fixture->operand_count; i++) {
        if (!vo_is_output(fixture, i))
            continue;
        assert_ok(vo_fixture_read(fixture, 0, i, next));
        next += vo_tensor_bytes(&fixture->host[i]);
    }
    return copy;
}

void *run_and_download(const visops_plan *plan, const vo_fixture *fixture, vo_bound_args *bound) {
    const vo_device_ops *ops = fixture->device->ops;
    const visops_tensor *output = &bound->tensors[last_operand(fixture)];
    bound->args.workspace_size = visops_plan_workspace_size(plan);
    assert_ok(ops->allocate((int64_t)bound->args.workspace_size, &bound->args.workspace));
    assert_ok(
        ops->fill(output->data, 0xff, vo_tensor_elements(output) ? vo_tensor_span(output) : 0));
    assert_ok(visops_run(plan, &bound->args));
    void *outputs = download_outputs(fixture);
    ops->release(bound->args.workspace);
    return outputs;
}

void *reference_bits(vo_fixture *fixture) {
    const int operand = last_operand(fixture);
    const visops_tensor *output = &fixture->host[operand];
    void *bits = malloc((size_t)vo_tensor_bytes(output) + 1);
    assert_ok(vo_fixture_expect(fixture, INT64_MAX));
    for (int64_t i = 0; i < fixture->expected_count[operand]; i++)
        vo_store(output->dtype, bits, fixture->expected[operand][i].offset,
                 fixture->expected[operand][i].value);
    return bits;
}

void open_call(visops_context *context, const char *line, test_call *c) {
    const vo_device *device = &context->device;
    assert_ok(visops_select(context, line, NULL, &c->plan));
    assert_ok(vo_fixture_create(device, &c->plan->problem, 1, &c->fixture));
    assert_ok(vo_fixture_place_for_checking(&c->fixture));
    assert_ok(device->ops->allocate((int64_t)visops_plan_workspace_size(c->plan), &c->workspace));
    rebind_call(c);
}

void rebind_call(test_call *c) {
    vo_fixture_bind(&c->fixture, 0, NULL, &c->bound);
    c->bound.args.workspace = c->workspace;
    c->bound.args.workspace_size = visops_plan_workspace_size(c->plan);
    assert_ok(visops_can_implement(c->plan, &c->bound.args));
}

void close_call(test_call *c) {
    c->fixture.device->ops->release(c->workspace);
    vo_fixture_destroy(&c->fixture);
    visops_plan_release(c->plan);
}

// One case's data, and the first fault of the plan that is being checked.
typedef struct hearing {
    const kernel_case *c;
    vo_fixture fixture;
    void *bits; // of the last output, if it is exact
    vo_text fault;
    char fault_text[VO_MAX_MESSAGE];
} hearing;

static void compare_value(hearing *h, int64_t offset, double value, double wanted,
                          double tolerance) {
    if (!h->fault.length &&
        !(value == wanted || fabs(value - wanted) <= tolerance || (isnan(value) && isnan(wanted))))
        vo_append(&h->fault, "element %" PRId64 " is %.9g, expected %.9g within %.3g", offset,
                  value, wanted, tolerance);
}

static void compare_bits(hearing *h, const visops_tensor *tensor, const void *output) {
    if (!memcmp(output, h->bits, (size_t)vo_tensor_bytes(tensor)))
        return;
    const int64_t count = vo_tensor_elements(tensor);
    const int size = vo_dtypes[tensor->dtype].size;
    for (int64_t i = 0; i < count && !h->fault.length; i++) {
        const uint64_t got = vo_element_bits((vo_elements){output, count, size, 0, 0}, i);
        const uint64_t wanted = vo_element_bits((vo_elements){h->bits, count, size, 0, 0}, i);
        const bool any_nan_will_do = !h->c->oracle && isnan(vo_load(tensor->dtype, h->bits, i));
        if (got != wanted && !(any_nan_will_do && isnan(vo_load(tensor->dtype, output, i))))
            vo_append(&h->fault,
                      "element %" PRId64 " has the bits %#" PRIx64 ", expected %#" PRIx64, i, got,
                      wanted);
    }
}

static void check_output(hearing *h, int operand) {
    const kernel_case *c = h->c;
    const bool is_last = operand == last_operand(&h->fixture);
    if (!c->counts[operand] && !(is_last && (h->bits || c->allowance)))
        return;
    const visops_tensor *tensor = &h->fixture.host[operand];
    void *output = download(&h->fixture, 0, operand);
    if (is_last && h->bits)
        compare_bits(h, tensor, output);
    for (int64_t i = 0; i < c->counts[operand]; i++)
        compare_value(h, i, vo_load(tensor->dtype, output, i), c->values[operand][i], c->tolerance);
    for (int64_t i = 0; is_last && c->allowance && i < h->fixture.expected_count[operand]; i++) {
        const vo_expected *expected = &h->fixture.expected[operand][i];
        compare_value(h, expected->offset, vo_load(tensor->dtype, output, expected->offset),
                      expected->value, c->allowance(expected, tensor->dtype));
    }
    free(output);
}

// Prints the fault of a plan that fails.
static bool passes(hearing *h, const visops_plan *plan) {
    h->fault = VO_TEXT(h->fault_text);
    vo_finding finding;
    const visops_status status = vo_verify(&h->fixture, plan, &finding);
    vo_append(&h->fault, "%s", status == VISOPS_OK ? finding.fault : visops_last_error());
    for (int i = 0; i < h->fixture.operand_count && !h->fault.length; i++)
        if (vo_is_output(&h->fixture, i))
            check_output(h, i);
    note_run(plan);
    if (h->fault.length)
        print_error("%s %s: %s\n", plan->sku.fields.variant, plan->sku.fields.configuration,
                    h->fault_text);
    return !h->fault.length;
}

static void set_inputs(const kernel_case *c, vo_fixture *fixture) {
    if (c->arrange)
        c->arrange(fixture, c->detail);
    fixture->is_arranged = c->arrange != NULL;
    for (int i = 0; i < fixture->operand_count; i++) {
        visops_tensor *tensor = &fixture->host[i];
        assert_true(c->counts[i] <= vo_tensor_elements(tensor));
        for (int64_t k = 0; k < c->counts[i] && tensor->data; k++)
            vo_store(tensor->dtype, tensor->data, k, c->values[i][k]);
        if (c->shared >> i & 1)
            tensor->shape[0] = 1;
        if (c->absent >> i & 1) {
            vo_host_ops.release(tensor->data);
            tensor->data = NULL;
        }
    }
}

static void expect_outputs(hearing *h, bool is_exact) {
    const visops_tensor *output = &h->fixture.host[last_operand(&h->fixture)];
    if (h->c->oracle)
        h->c->oracle(&h->fixture, h->bits = malloc((size_t)vo_tensor_bytes(output) + 1));
    else if (is_exact && vo_tensor_elements(output) <= INT32_MAX)
        h->bits = reference_bits(&h->fixture);
    const bool whole = !h->bits && vo_tensor_elements(output) <= WHOLE;
    assert_ok(vo_fixture_expect(&h->fixture, whole ? WHOLE : SAMPLES));
}

static void place_operands(const kernel_case *c, vo_fixture *fixture) {
    memcpy(fixture->gaps, c->gaps, sizeof c->gaps);
    assert_ok(vo_fixture_place_for_checking(fixture));
    for (int i = 0; i < fixture->operand_count; i++) {
        const visops_tensor *tensor = &fixture->host[i];
        if (!c->shifts[i])
            continue;
        const int64_t bytes = vo_fixture_span(fixture, i);
        assert_ok(fixture->device->ops->fill(fixture->memory + fixture->offsets[i], 0xff, bytes));
        fixture->offsets[i] += (int64_t)c->shifts[i] * vo_dtypes[tensor->dtype].size;
        if (tensor->data)
            assert_ok(vo_fixture_write(fixture, i, tensor->data));
    }
}

// Which of each variant's configurations a case runs: one in every `stride`, and at least one.
typedef struct selection {
    uint64_t stride, turn;
} selection;

static bool is_selected(visops_plan *const *plans, int index, selection s) {
    uint64_t before = 0, count = 1;
    for (int i = 0; plans[i]; i++) {
        const bool is_sibling = plans[i]->kernel.variant == plans[index]->kernel.variant;
        before += is_sibling && i < index;
        count += is_sibling && i != index;
    }
    return (before + s.turn) % (count < s.stride ? count : s.stride) == 0;
}

static uint64_t hash_of(const char *text) {
    uint64_t hash = 0;
    while (*text)
        hash = vo_mix(hash + (unsigned char)*text++);
    return hash;
}

// A check waits for the GPU dozens of times, and among several processes each wait can cost a
// switch of contexts. So those of one program take turns by whole cases.
static void lock_gpu(int operation) {
    static int program = -1;
    if (!on_cuda())
        return;
    if (program < 0)
        program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    flock(program, operation); // without the lock, tests are only slower
}

static bool plans_pass(visops_plan *const *plans, const kernel_case *c, selection s) {
    // The line gives the seed, so that a case fails alike when its test is run alone.
    const char *live_line = c->live_line ? c->live_line : c->line;
    const uint64_t seed = hash_of(live_line);
    const vo_line live = parse(live_line);
    hearing h = {.c = c};
    assert_ok(vo_fixture_create(&test_context->device, &live.problem, seed, &h.fixture));
    set_inputs(c, &h.fixture);
    expect_outputs(&h, visops_plan_precision_guarantee(plans[0])->error_bound == 0);
    lock_gpu(LOCK_EX);
    place_operands(c, &h.fixture);

    static uint64_t sparse_cases;
    if (c->sparse)
        s = (selection){UINT64_MAX, vo_mix(++sparse_cases)};
    const vo_variant *failed = NULL;
    for (int i = 0; plans[i]; i++)
        if (plans[i]->kernel.variant != failed && is_selected(plans, i, s) && !passes(&h, plans[i]))
            failed = plans[i]->kernel.variant;
    vo_fixture_destroy(&h.fixture);
    lock_gpu(LOCK_UN);
    free(h.bits);
    if (failed)
        print_error("%s%s%s\n", c->line, c->live_line ? "\ncalled as " : "",
                    c->live_line ? c->live_line : "");
    return !failed;
}

static bool selection_passes(const kernel_case *c, selection s) {
    visops_plan **plans = plan_all(c->line);
    const bool all_pass = plans_pass(plans, c, s);
    release_all(plans);
    return all_pass;
}

static void check_selection(const kernel_case *c, selection s) {
    if (!selection_passes(c, s))
        fail();
}

bool passes_in_turn(visops_plan *const *plans, const kernel_case *c, uint64_t turn) {
    return plans_pass(plans, c, (selection){UINT64_MAX, turn});
}

void check_kernels(const kernel_case *c) {
    check_selection(c, (selection){1, 0});
}

void check_random_line(const char *line) {
    check_selection(&(kernel_case){.line = line}, (selection){on_cuda() ? 4 : 1, hash_of(line)});
}

void check_line(const char *line) {
    check_kernels(&(kernel_case){.line = line});
}

void check_sparsely(const char *line) {
    check_kernels(&(kernel_case){.line = line, .sparse = true});
}

void check_in_float_dtypes(const kernel_case *c) {
    const vo_problem problem = parse(format("%s dtype=f32", c->line)).problem;
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem.op->describe(&problem.desc, tensors);
    if (!on_cuda() && vo_tensor_elements(tensors) > NO_DTYPE_ABOVE)
        return;
    const bool once = !on_cuda() && vo_tensor_elements(tensors) > ONE_DTYPE_ABOVE;
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++) {
        if (once && hash_of(c->line) % 3 != (uint64_t)(dtype - VISOPS_F32))
            continue;
        kernel_case typed = *c;
        typed.line = format("%s dtype=%s", c->line, vo_dtypes[dtype].name);
        if (c->live_line)
            typed.live_line = format("%s dtype=%s", c->live_line, vo_dtypes[dtype].name);
        check_selection(&typed,
                        (selection){on_cuda() ? 3 : 1, hash_of(c->line) / 2 + (uint64_t)dtype});
    }
}

visops_kernel_info kernel_for(const visops_plan *plan, const vo_problem *call) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    const visops_tensor *pointers[VO_MAX_OPERANDS];
    call->op->describe(&call->desc, tensors);
    for (int i = 0; i < plan->operand_count; i++)
        pointers[i] = plan->operands[i].role == VISOPS_UNUSED ? NULL : &tensors[i];
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = pointers;
    args.tensor_count = plan->operand_count;
    visops_kernel_info info = VISOPS_KERNEL_INFO_INIT;
    if (visops_describe_kernel(plan, &args, &info) != VISOPS_OK)
        fail_msg("%s: %s", plan->problem_text, visops_last_error());
    return info;
}
