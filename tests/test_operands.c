// What every operator allows of its operands: offsets, live counts, absence and overlap.
#include "tests/specimens.h"

#include "core/dtype.h"

#include <stdlib.h>

// A sound call on an operator's first specimen, for a test to spoil.
typedef struct call {
    visops_plan *plan;
    vo_fixture fixture;
    vo_bound_args bound;
    void *workspace;
} call;

static void rebind(call *c) {
    vo_fixture_bind(&c->fixture, 0, NULL, &c->bound);
    c->bound.args.workspace = c->workspace;
    c->bound.args.workspace_size = visops_plan_workspace_size(c->plan);
    assert_ok(visops_can_implement(c->plan, &c->bound.args));
}

static void open_call(const char *line, call *c) {
    const vo_device *device = &test_context->device;
    assert_ok(visops_select(test_context, line, NULL, &c->plan));
    assert_ok(vo_fixture_create(device, &c->plan->problem, 1, &c->fixture));
    assert_ok(vo_fixture_place_for_checking(&c->fixture));
    assert_ok(device->ops->allocate((int64_t)visops_plan_workspace_size(c->plan), &c->workspace));
    rebind(c);
}

static void close_call(call *c) {
    test_context->device.ops->release(c->workspace);
    vo_fixture_destroy(&c->fixture);
    visops_plan_release(c->plan);
}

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
    call c;
    open_call(specimen(*state, 0), &c);
    for (int i = 0; i < c.plan->operand_count; i++) {
        const int size = vo_dtypes[c.bound.tensors[i].dtype].size;
        c.bound.tensors[i].data = (char *)c.bound.tensors[i].data + size;
        if (!c.plan->problem.op->operands[i].unaligned)
            assert_invalid(visops_run(c.plan, &c.bound.args),
                           format("%s has an alignment of %d bytes, expected 16",
                                  c.plan->operands[i].name, size));
        rebind(&c);
    }
    close_call(&c);
}

// The line with its last live count c changed to c * times + plus.
static const char *with_count(const char *line, int times, int plus) {
    vo_line parsed = parse(line);
    size_t offset = 0;
    for (const vo_field *field = parsed.problem.op->fields; field->name; field++)
        if (field->flags & VO_LIVE)
            offset = field->offset;
    assert_true(offset > 0);
    int64_t *count = (int64_t *)((char *)&parsed.problem.desc + offset);
    *count = *count * times + plus;
    char text[VO_MAX_KEY];
    vo_print_problem(&parsed.problem, &parsed.preference, text);
    return format("%s", text);
}

static void any_count_up_to_the_maximum(void **state) {
    const char *line;
    for (int i = 0; (line = specimen(*state, i)); i++) {
        check_kernels(
            &(kernel_case){.line = line, .live_line = with_count(line, 0, 1), .sparse = true});
        check_kernels(&(kernel_case){
            .line = with_count(line, 70, 0), .live_line = with_count(line, 1, 1), .sparse = true});
    }
}

static void a_count_of_zero_needs_no_memory(void **state) {
    const char *line = specimen(*state, 0), *empty = with_count(line, 0, 0);
    const vo_problem live = parse(empty).problem;
    for (int i = 0; i < 2; i++) {
        call c;
        open_call(i ? empty : line, &c);
        visops_tensor tensors[VO_MAX_OPERANDS];
        live.op->describe(&live.desc, tensors);
        for (int k = 0; k < c.plan->operand_count; k++)
            if (!vo_tensor_elements(&tensors[k]))
                c.bound.tensors[k] = tensors[k];
        c.bound.args.workspace = NULL;
        assert_null(c.bound.tensors[last_operand(&c.fixture)].data);
        assert_ok(visops_run(c.plan, &c.bound.args));
        close_call(&c);
    }
}

static void only_optional_operands_may_be_left_out(void **state) {
    const vo_operator *op = *state;
    unsigned optional = 0;
    call c;
    open_call(specimen(op, 0), &c);
    for (int i = 0; i < c.plan->operand_count; i++) {
        const visops_operand *operand = visops_plan_operand(c.plan, i);
        optional |= (unsigned)operand->optional << i;
        c.bound.pointers[i] = NULL;
        assert_status(visops_can_implement(c.plan, &c.bound.args),
                      operand->optional ? VISOPS_OK : VISOPS_INVALID_ARGUMENT,
                      format("%s is missing", operand->name));
        rebind(&c);
    }
    close_call(&c);
    // Each check runs once with plain weights and once with packed ones.
    for (unsigned absent = optional; absent; absent = (absent - 1) & optional)
        for (int i = 0; specimen(op, i); i++)
            check_kernels(
                &(kernel_case){.line = specimen(op, i), .absent = absent, .sparse = true});
}

static void an_output_overlaps_nothing_unless_it_is_in_place(void **state) {
    const vo_operator *op = *state;
    call c;
    open_call(specimen(op, 0), &c);
    const int last = last_operand(&c.fixture);
    // Room for any operand, so that the pair overlaps nothing else. Nobody touches it.
    char *room = aligned_alloc(256, (size_t)vo_round_up(c.fixture.set_bytes, 256));
    for (int i = 0; i < last; i++) {
        for (int distance = 0; distance <= 16; distance += 16) {
            const bool in_place = op->operands[last].in_place && !i && !distance;
            c.bound.tensors[last].data = room;
            c.bound.tensors[i].data = room + distance;
            assert_status(visops_can_implement(c.plan, &c.bound.args),
                          in_place ? VISOPS_OK : VISOPS_INVALID_ARGUMENT,
                          format("overlaps %s", op->operands[i].name));
            rebind(&c);
        }
    }
    free(room);
    // Running in place exempts no other operand.
    for (int i = 1; i < last && op->operands[last].in_place; i++) {
        c.bound.tensors[i].data = c.bound.tensors[last].data = c.bound.tensors[0].data;
        assert_invalid(visops_can_implement(c.plan, &c.bound.args),
                       format("overlaps %s", op->operands[i].name));
        rebind(&c);
    }
    close_call(&c);
}

int test_operands(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_operand_may_be_offset_with_align_1),
        cmocka_unit_test(an_offset_operand_is_refused_without_align_1),
        cmocka_unit_test(any_count_up_to_the_maximum),
        cmocka_unit_test(a_count_of_zero_needs_no_memory),
        cmocka_unit_test(only_optional_operands_may_be_left_out),
        cmocka_unit_test(an_output_overlaps_nothing_unless_it_is_in_place),
    };
    return run_for_each_operator(tests, VO_COUNT(tests));
}
