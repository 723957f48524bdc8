// A problem's data: inputs on the host, sets of all operands on the device, and what the outputs
// must be.
#pragma once

#include "plans/plan.h"

#define VO_GUARD_BYTES (4 * VO_KIB)
enum { VO_NO_GAP = -1 };

typedef struct vo_fixture {
    const vo_device *device;
    vo_problem problem;
    int operand_count;
    visops_tensor host[VO_MAX_OPERANDS]; // no data in outputs, nor in operands that are left out
    bool is_arranged;                    // they are no longer as they were drawn
    // Before placing: the gap after each row of an operand that may have pitches, in the least
    // steps that it allows. 0 leaves it to the fixture, and VO_NO_GAP makes the operand dense.
    int gaps[VO_MAX_OPERANDS];

    char *memory; // on the device: each operand of each set between guard bands
    void *stream; // for its calls
    int sets;
    int64_t set_bytes, offsets[VO_MAX_OPERANDS];
    vo_rows rows[VO_MAX_OPERANDS];

    vo_expected *expected[VO_MAX_OPERANDS];
    int64_t expected_count[VO_MAX_OPERANDS];
} vo_fixture;

// Arguments that point into their own struct.
typedef struct vo_bound_args {
    visops_args args;
    visops_tensor tensors[VO_MAX_OPERANDS];
    const visops_tensor *pointers[VO_MAX_OPERANDS];
} vo_bound_args;

// Draws the inputs, which may be changed before the next steps. Destroy it even if this fails.
visops_status vo_fixture_create(const vo_device *device, const vo_problem *problem, uint64_t seed,
                                vo_fixture *fixture);
void vo_fixture_destroy(vo_fixture *fixture);

// Runs the reference on each output: all of it, or `limit` sampled and edge elements.
visops_status vo_fixture_expect(vo_fixture *fixture, int64_t limit);

// Puts one set on the device, at no better alignment than the problem promises.
visops_status vo_fixture_place_for_checking(vo_fixture *fixture);
// Puts well-aligned sets on the device, enough to flush its cache several times.
visops_status vo_fixture_place_for_timing(vo_fixture *fixture);

// An operand of a set as it lies on the device, and the bytes from its start to its end.
visops_tensor vo_fixture_placed(const vo_fixture *fixture, int set, int operand);
int64_t vo_fixture_span(const vo_fixture *fixture, int operand);
// These move an operand from and to a dense array on the host. Writing puts NaN in the gaps.
visops_status vo_fixture_write(const vo_fixture *fixture, int operand, const void *dense);
visops_status vo_fixture_read(const vo_fixture *fixture, int set, int operand, void *dense);

// With `packed`, the weights are left out in its favour.
void vo_fixture_bind(const vo_fixture *fixture, int set, const visops_packed *packed,
                     vo_bound_args *bound);

static inline bool vo_is_output(const vo_fixture *fixture, int operand) {
    return vo_operand_role(&fixture->problem, operand) == VISOPS_OUTPUT;
}
