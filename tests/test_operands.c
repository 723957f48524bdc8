// What every operator allows of its operands: offsets, live counts, absence and overlap.
#include "tests/specimens.h"

#include "core/dtype.h"
#include "kernels/dense.h"

#include <stdlib.h>

// With align=1 the fixture puts each operand one element past a wide boundary.
static void any_operand_may_be_offset_with_align_1(void **state) {
    const vo_operator *op = *state;
    const int count = vo_operand_count(op);
    for (int i = 0; specimen(op, i); i++) {
        kernel_case c = {.line = format("%s align=1", specimen(op, i)), .sparse = true};
        const vo_problem problem = parse(specimen(op, i)).problem;
        for (int moved = 0; moved < count; moved++) {
            if (vo_operand_role(&problem, moved) == VISOPS_UNUSED)
                continue;
            for (int k = 0; k < count; k++)
                c.shifts[k] = k == moved ? 0 : -1;
            check_kernels(&c);
        }
        for (int k = 0; k < count; k++)
            c.shifts[k] = (i + 5 * k + 2) % 15;
        c.sparse = false;
        check_kernels(&c);
    }
}

static void an_offset_operand_is_refused_without_align_1(void **state) {
    test_call c;
    open_call(test_context, specimen(*state, 0), &c);
    for (int i = 0; i < c.plan->operand_count; i++) {
        const int size = vo_dtypes[c.bound.tensors[i].dtype].size;
        c.bound.tensors[i].data = (char *)c.bound.tensors[i].data + size;
        if (!c.plan->problem.op->operands[i].unaligned &&
            vo_operand_role(&c.plan->problem, i) != VISOPS_UNUSED)
            assert_invalid(visops_run(c.plan, &c.bound.args),
                           format("%s has an alignment of %d bytes, expected 16",
                                  c.plan->operands[i].name, size));
        rebind_call(&c);
    }
    close_call(&c);
}

static void any_count_up_to_the_maximum(void **state) {
    const vo_operator *op = *state;
    int counts = 0;
    for (const vo_field *field = op->fields; field->name; field++) {
        if (!(field->flags & VO_LIVE))
            continue;
        counts++;
        const char *line;
        for (int i = 0; (line = specimen(op, i)); i++) {
            check_kernels(&(kernel_case){
                .line = line, .live_line = with_count(line, field, 0, 1), .sparse = true});
            check_kernels(&(kernel_case){.line = with_count(line, field, 70, 0),
                                         .live_line = with_count(line, field, 1, 1),
                                         .sparse = true});
        }
    }
    assert_true(counts > 0);
}

// Gives whether the call had nothing to write, and so ran without a workspace.
static bool runs_with_empty_operands(const char *line, const char *empty) {
    const vo_problem live = parse(empty).problem;
    visops_tensor tensors[VO_MAX_OPERANDS];
    live.op->describe(&live.desc, tensors);
    test_call c;
    open_call(test_context, line, &c);
    bool is_idle = true;
    for (int k = 0; k < c.plan->operand_count; k++) {
        if (!vo_tensor_elements(&tensors[k]))
            c.bound.tensors[k] = tensors[k];
        is_idle &= !vo_is_output(&c.fixture, k) || !c.bound.tensors[k].data;
    }
    if (is_idle)
        c.bound.args.workspace = NULL;
    assert_ok(visops_run(c.plan, &c.bound.args));
    assert_ok(test_context->device.ops->finish());
    close_call(&c);
    return is_idle;
}

// No count makes such an output empty.
static bool writes_a_scalar(const char *line) {
    const vo_problem problem = parse(line).problem;
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem.op->describe(&problem.desc, tensors);
    for (int i = 0; i < vo_operand_count(problem.op); i++)
        if (problem.op->operands[i].role == VISOPS_OUTPUT && vo_tensor_elements(&tensors[i]) == 1)
            return true;
    return false;
}

// Some counts leave an output to write, as a sequence of no steps still has a last state.
static void a_count_of_zero_needs_no_memory(void **state) {
    const vo_operator *op = *state;
    const char *line = specimen(op, 0);
    int idle = 0;
    for (const vo_field *field = op->fields; field->name; field++) {
        if (!(field->flags & VO_LIVE))
            continue;
        const char *empty = with_count(line, field, 0, 0);
        idle += runs_with_empty_operands(line, empty);
        idle += runs_with_empty_operands(empty, empty);
    }
    assert_true(idle >= 2 || writes_a_scalar(line));
}

static void only_optional_operands_may_be_left_out(void **state) {
    const vo_operator *op = *state;
    unsigned optional = 0;
    test_call c;
    open_call(test_context, specimen(op, 0), &c);
    for (int i = 0; i < c.plan->operand_count; i++) {
        const visops_operand *operand = visops_plan_operand(c.plan, i);
        optional |= (unsigned)op->operands[i].optional << i;
        c.bound.pointers[i] = NULL;
        assert_status(visops_can_implement(c.plan, &c.bound.args),
                      operand->optional ? VISOPS_OK : VISOPS_INVALID_ARGUMENT,
                      format("%s is missing", operand->name));
        rebind_call(&c);
    }
    close_call(&c);
    // Each check runs once with plain weights and once with packed ones.
    for (unsigned absent = optional; absent; absent = (absent - 1) & optional)
        for (int i = 0; specimen(op, i); i++)
            check_kernels(
                &(kernel_case){.line = specimen(op, i), .absent = absent, .sparse = true});
}

// `room` holds any operand, so that what is moved there overlaps nothing else.
static void check_overlaps_of(test_call *c, int output, char *room) {
    const vo_operator *op = c->plan->problem.op;
    const unsigned replaceable = vo_replaceable_operands(op, output);
    assert_int_equal(!replaceable, !op->operands[output].in_place_of);
    const int replaced = replaceable ? __builtin_ctz(replaceable) : -1;
    const bool runs_in_place = replaced >= 0 && c->plan->operands[replaced].role != VISOPS_UNUSED;
    for (int i = 0; i < c->plan->operand_count; i++) {
        const visops_role role = c->plan->operands[i].role;
        if (role == VISOPS_UNUSED || (role == VISOPS_OUTPUT && i >= output))
            continue;
        const char *words = format("overlaps %s", op->operands[i < output ? i : output].name);
        const int64_t bytes = vo_tensor_bytes(&c->bound.tensors[output]);
        const bool may_replace = replaceable >> i & 1;
        for (int distance = 0; distance <= 16 && distance < bytes; distance += 16) {
            c->bound.tensors[output].data = room;
            c->bound.tensors[i].data = room + distance;
            assert_status(visops_can_implement(c->plan, &c->bound.args),
                          may_replace && !distance ? VISOPS_OK : VISOPS_INVALID_ARGUMENT, words);
            rebind_call(c);
        }
        if (!runs_in_place || may_replace)
            continue;
        // Running in place exempts no other operand.
        c->bound.tensors[i].data = c->bound.tensors[output].data = c->bound.tensors[replaced].data =
            room;
        assert_invalid(visops_can_implement(c->plan, &c->bound.args), words);
        rebind_call(c);
    }
}

static void an_output_overlaps_nothing_unless_it_is_in_place(void **state) {
    test_call c;
    open_call(test_context, specimen(*state, 0), &c);
    void *room;
    assert_ok(test_context->device.ops->allocate(c.fixture.set_bytes, &room));
    for (int i = 0; i < c.plan->operand_count; i++)
        if (vo_is_output(&c.fixture, i))
            check_overlaps_of(&c, i, room);
    test_context->device.ops->release(room);
    close_call(&c);
}

// With its axes in the opposite order and a gap after each element, from an odd one on.
static void *scatter(const visops_tensor *weight, visops_tensor *view) {
    const int64_t count = vo_tensor_elements(weight), size = vo_dtypes[weight->dtype].size;
    for (int64_t axis = 0, stride = 2; axis < view->rank; stride *= view->shape[axis++])
        view->strides[axis] = stride;
    char *spread = malloc((size_t)(2 * count * size) + 1), *memory;
    memset(spread, 0xff, (size_t)(2 * count * size));
    for (int64_t i = 0; i < count; i++)
        memcpy(spread + (1 + vo_strided_offset(view, i)) * size, (char *)weight->data + i * size,
               (size_t)size);
    assert_ok(test_context->device.ops->allocate(2 * count * size, (void **)&memory));
    assert_ok(test_context->device.ops->copy(memory, spread, 2 * count * size, NULL));
    free(spread);
    view->data = memory + size;
    return memory;
}

static void *pack_and_run(const visops_plan *plan, const vo_fixture *fixture,
                          const visops_args *weights) {
    const uint64_t size = visops_plan_packed_size(plan);
    visops_packed packed = VISOPS_PACKED_INIT;
    vo_bound_args bound;
    void *memory;
    assert_ok(fixture->device->ops->allocate((int64_t)size, &memory));
    assert_ok(visops_pack(plan, weights, memory, size, &packed));
    vo_fixture_bind(fixture, 0, &packed, &bound);
    void *outputs = run_and_download(plan, fixture, &bound);
    fixture->device->ops->release(memory);
    return outputs;
}

static void check_packing_of_views(const char *line) {
    test_call c;
    vo_bound_args views;
    void *memory[VO_MAX_OPERANDS] = {0};
    open_call(test_context, line, &c);
    vo_fixture_bind(&c.fixture, 0, NULL, &views);
    for (int i = 0; i < c.plan->operand_count; i++)
        if (c.plan->operands[i].role == VISOPS_WEIGHT)
            memory[i] = scatter(&c.fixture.host[i], &views.tensors[i]);
    visops_plan **plans = plan_all(line);
    for (int i = 0; plans[i]; i++) {
        if (!is_first_of_its_variant(plans, i) || !plans[i]->kernel.guarantee.deterministic)
            continue;
        void *expected = pack_and_run(plans[i], &c.fixture, &c.bound.args);
        void *got = pack_and_run(plans[i], &c.fixture, &views.args);
        assert_memory_equal(got, expected, output_bytes(&c.fixture));
        free(expected);
        free(got);
    }
    release_all(plans);
    for (int i = 0; i < VO_MAX_OPERANDS; i++)
        test_context->device.ops->release(memory[i]);
    close_call(&c);
}

static void packing_takes_weights_at_any_strides_and_address(void **state) {
    const vo_operator *op = *state;
    if (!vo_field_find(op->fields, "weight_dtype"))
        skip();
    for (int i = 0; specimen(op, i); i++)
        check_packing_of_views(specimen(op, i));
}

int test_operands(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_operand_may_be_offset_with_align_1),
        cmocka_unit_test(an_offset_operand_is_refused_without_align_1),
        cmocka_unit_test(any_count_up_to_the_maximum),
        cmocka_unit_test(a_count_of_zero_needs_no_memory),
        cmocka_unit_test(only_optional_operands_may_be_left_out),
        cmocka_unit_test(an_output_overlaps_nothing_unless_it_is_in_place),
        cmocka_unit_test(packing_takes_weights_at_any_strides_and_address),
    };
    return run_for_each_operator(tests, VO_COUNT(tests));
}
