// Running every kernel that takes a problem, and holding it to its guarantee.
#pragma once

#include "tests/support.h"

typedef struct kernel_case kernel_case;
struct kernel_case {
    const char *line;

    // The rest is optional.
    const char *live_line; // the call's problem, with counts below the plan's
    // Values for the start of each operand. Those of an output are what it must hold.
    const double *values[VO_MAX_OPERANDS];
    int64_t counts[VO_MAX_OPERANDS];
    double tolerance;

    // Changes the fixture's inputs on the host.
    void (*arrange)(vo_fixture *fixture, const void *detail);
    const void *detail;
    // How far the last output may be from the reference, where the guarantee is too lenient.
    double (*allowance)(const vo_expected *expected, visops_dtype dtype);
    // Writes the bits that the last output must hold, those of NaNs included.
    void (*oracle)(const vo_fixture *fixture, void *output);

    unsigned absent;             // a bit for each optional operand to leave out
    unsigned shared;             // a bit for each operand that has one image for all
    int shifts[VO_MAX_OPERANDS]; // elements from where the fixture puts each operand; -1 or more
    int gaps[VO_MAX_OPERANDS];   // as the fixture's
    bool sparse;                 // one configuration of each variant, another with each case
};

#define VALUES(operand, ...)                                                                       \
    .values[operand] = (const double[]){__VA_ARGS__},                                              \
    .counts[operand] = VO_COUNT(((const double[]){__VA_ARGS__}))

// A kernel with an error bound of 0 must give the reference's bits in every element.
void check_kernels(const kernel_case *c);
void check_line(const char *line);
void check_sparsely(const char *line);
// CUDA variants have many configurations, so there it runs a quarter of them.
void check_random_line(const char *line);
// Appends each of f32, f16 and bf16 to the case's lines. On CUDA the three share each variant's
// configurations among them; the CPU takes a large case in one of them only.
void check_in_float_dtypes(const kernel_case *c);
// Of the line's plans, checks one for each variant, which `turn` picks. It prints faults, and goes
// on.
bool passes_in_turn(visops_plan *const *plans, const kernel_case *c, uint64_t turn);

// The checks above note each plan that they run. Operators may share a variant, and its notes.
void note_run(const visops_plan *plan);
void forget_runs(void);
// Whether the plan's configuration has, for any problem.
bool has_run(const visops_plan *plan);
// How many of the variant's configurations have.
int count_exercised(const vo_variant *variant);
// One line, with the runs of each variant that serves the device.
void print_runs(const vo_operator *op, int problems);

// A plan for each candidate that takes the line, the default first; a NULL ends the list.
visops_plan **plan_all(const char *line);
void release_all(visops_plan **plans);
bool is_first_of_its_variant(visops_plan *const *plans, int index);
// An operand of the fixture, on the host. The caller frees it.
void *download(const vo_fixture *fixture, int set, int operand);
// All outputs of its first set, one after another. The caller frees them.
void *download_outputs(const vo_fixture *fixture);
// Runs on a workspace of its own, after filling the last output with NaN, and downloads them too.
void *run_and_download(const visops_plan *plan, const vo_fixture *fixture, vo_bound_args *bound);
size_t output_bytes(const vo_fixture *fixture);
// All of the last output by the reference, in its dtype. The caller frees it.
void *reference_bits(vo_fixture *fixture);

// A sound call of a line's default plan, for a test to run or to spoil.
typedef struct test_call {
    visops_plan *plan;
    vo_fixture fixture;
    vo_bound_args bound;
    void *workspace;
} test_call;

void open_call(visops_context *context, const char *line, test_call *c);
// Makes `bound` sound again.
void rebind_call(test_call *c);
void close_call(test_call *c);

// What a plan would run for a call of this problem.
visops_kernel_info kernel_for(const visops_plan *plan, const vo_problem *call);

// What a call at the largest counts runs, for a test to spoil.
static inline vo_kernel *largest_kernel(const visops_plan *plan) {
    return &plan->ladder->rungs[plan->ladder->steps.count - 1].kernel;
}

// The last output that is switched on.
static inline int last_operand(const vo_fixture *fixture) {
    int operand = fixture->operand_count - 1;
    while (!vo_is_output(fixture, operand))
        operand--;
    return operand;
}

// The index of the operand with this name.
int operand_named(const vo_fixture *fixture, const char *name);

static inline bool on_cuda(void) {
    return test_context->info.kind == VISOPS_DEVICE_CUDA;
}
