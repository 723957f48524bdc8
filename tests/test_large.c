// Tensors of more than 2^31 elements. Each repeats a small problem along one axis, so the device
// can fill it, and the small problem's reference holds for it. No period divides 2^31, so an offset
// that wraps around lands on another value.
#include "tests/records.h"
#include "tests/specimens.h"

#include "core/dtype.h"
#include "tuner/probe.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SAMPLES = 1 << 14 };

static int64_t large_extent(const large_case *c) {
    return c->small * c->repeats;
}

// Memory falls into blocks: the growing axis with all that lies inside it.
typedef struct repetition {
    int64_t small, large; // elements in a block
} repetition;

static repetition repetition_of(const visops_tensor *small, const visops_tensor *large) {
    for (int axis = 0; axis < small->rank; axis++)
        if (small->shape[axis] != large->shape[axis])
            return (repetition){small->shape[axis] * small->strides[axis],
                                large->shape[axis] * large->strides[axis]};
    return (repetition){vo_tensor_elements(small), vo_tensor_elements(small)};
}

static void repeat_into(const visops_tensor *small, const visops_tensor *large) {
    const vo_device_ops *ops = test_context->device.ops;
    const repetition r = repetition_of(small, large);
    const int64_t size = vo_dtypes[small->dtype].size;
    for (int64_t block = 0; block < vo_tensor_elements(small) / r.small; block++) {
        char *to = (char *)large->data + block * r.large * size;
        assert_ok(
            ops->copy(to, (char *)small->data + block * r.small * size, r.small * size, NULL));
        for (int64_t done = r.small; done < r.large; done *= 2)
            assert_ok(ops->copy(to + done * size, to, vo_min(done, r.large - done) * size, NULL));
    }
}

// A quarter each from the start, the end, around 2^31 and anywhere.
static int64_t sample_offset(int sample, int64_t count) {
    const int64_t near = sample / 4;
    const int64_t offsets[] = {near, count - 1 - near % count,
                               (INT64_C(1) << 31) - SAMPLES / 8 + near,
                               (int64_t)(vo_mix((uint64_t)sample) >> 1)};
    return offsets[sample % 4] % count;
}

// `expected` is in the order of the small output's memory.
static void check_samples(const visops_plan *plan, const visops_tensor *small,
                          const visops_tensor *large, const vo_expected *expected) {
    static uint64_t picks[SAMPLES];
    const repetition r = repetition_of(small, large);
    const vo_elements elements = {large->data, vo_tensor_elements(large),
                                  vo_dtypes[large->dtype].size, 0, 0};
    for (int i = 0; i < SAMPLES; i++)
        picks[i] = (uint64_t)sample_offset(i, elements.count);
    assert_ok(vo_pick(&test_context->device, elements, picks, SAMPLES));
    for (int i = 0; i < SAMPLES; i++) {
        const int64_t offset = sample_offset(i, elements.count);
        const vo_expected *wanted = &expected[offset / r.large * r.small + offset % r.small];
        const double value = vo_load(large->dtype, &picks[i], 0); // little-endian
        const double scale = fmax(wanted->scale, vo_dtypes[large->dtype].smallest_normal);
        if (!(fabs(value - wanted->value) <= plan->kernel.guarantee.error_bound * scale))
            fail_msg("%s\nelement %" PRId64 " is %.10g, expected %.10g", plan->sku.text, offset,
                     value, wanted->value);
    }
}

static int compare_offsets(const void *left, const void *right) {
    const int64_t a = ((const vo_expected *)left)->offset, b = ((const vo_expected *)right)->offset;
    return (a > b) - (a < b);
}

// Outside the tests, so that one that fails does not keep its gigabytes.
static void *memory[VO_MAX_OPERANDS + 1];

static int release_memory(void **state) {
    (void)state;
    for (int i = 0; i < VO_COUNT(memory); i++) {
        test_context->device.ops->release(memory[i]);
        memory[i] = NULL;
    }
    return 0;
}

static void *allocate(int slot, int64_t bytes) {
    test_context->device.ops->release(memory[slot]);
    memory[slot] = NULL;
    const visops_status status = test_context->device.ops->allocate(bytes, &memory[slot]);
    if (status == VISOPS_OUT_OF_MEMORY)
        skip();
    assert_ok(status);
    // Faults on small pages would take most of the CPU's time.
    if (!on_cuda() && bytes > 4 * VO_MIB)
        madvise(vo_align_up(memory[slot], 2 * VO_MIB), (size_t)(bytes - 2 * VO_MIB), MADV_HUGEPAGE);
    return memory[slot];
}

static void equals_the_small_problem(void **state) {
    const large_case *c = *state;
    const vo_device *device = &test_context->device;
    visops_plan **plans = plan_all(format(c->pattern, large_extent(c)));
    const vo_problem small = parse(format(c->pattern, c->small)).problem;
    const int last = plans[0]->operand_count - 1;
    const visops_tensor *shapes = plans[0]->tensors;
    int64_t most_elements = 0, bytes = 0;
    for (int i = 0; i <= last; i++) {
        most_elements = vo_max(most_elements, vo_tensor_elements(&shapes[i]));
        bytes += vo_tensor_bytes(&shapes[i]);
    }
    assert_true(most_elements > INT32_MAX);
    // Linux would grant the memory, and end the process once it is touched.
    if (bytes > device->memory_bytes / 3 * 2)
        skip();

    vo_fixture fixture;
    vo_bound_args bound;
    assert_ok(vo_fixture_create(device, &small, 1, &fixture));
    assert_ok(vo_fixture_expect(&fixture, INT64_MAX));
    for (int i = 0; i <= last; i++)
        if (vo_is_output(&fixture, i))
            qsort(fixture.expected[i], (size_t)fixture.expected_count[i], sizeof(vo_expected),
                  compare_offsets);
    assert_ok(vo_fixture_place_for_checking(&fixture));
    vo_fixture_bind(&fixture, 0, NULL, &bound);
    visops_tensor *input = &bound.tensors[0];
    for (int i = 0; i <= last; i++) {
        bound.tensors[i] = shapes[i];
        bound.tensors[i].data = allocate(i, vo_tensor_bytes(&shapes[i]));
        if (fixture.host[i].data)
            repeat_into(&fixture.host[i], &bound.tensors[i]);
    }
    if (c->flags & BEST_IS_LAST) {
        const uint16_t best = vo_float_to_bf16(100);
        assert_ok(device->ops->copy((uint16_t *)input->data + large_extent(c) - 1, &best, 2, NULL));
        fixture.expected[last]->value = (double)(large_extent(c) - 1);
    }

    for (int i = 0; plans[i] && (!i || (on_cuda() && !(c->flags & DEFAULT_ONLY))); i++) {
        if (!is_first_of_its_variant(plans, i))
            continue;
        bound.args.workspace_size = visops_plan_workspace_size(plans[i]);
        bound.args.workspace = allocate(last + 1, (int64_t)bound.args.workspace_size);
        for (int k = 0; k <= last; k++)
            if (vo_is_output(&fixture, k))
                assert_ok(
                    device->ops->fill(bound.tensors[k].data, 0xff, vo_tensor_bytes(&shapes[k])));
        assert_ok(visops_run(plans[i], &bound.args));
        assert_ok(device->ops->finish());
        for (int k = 0; k <= last; k++)
            if (vo_is_output(&fixture, k))
                check_samples(plans[i], &fixture.host[k], &bound.tensors[k], fixture.expected[k]);
    }
    vo_fixture_destroy(&fixture);
    release_all(plans);
}

// Linux backs only the pages that the rows touch.
static void *reserve(int64_t bytes) {
    void *start = NULL;
    if (on_cuda()) {
        assert_ok(test_context->device.ops->allocate(bytes, &start));
        return start;
    }
    start = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(start != MAP_FAILED);
    madvise(start, (size_t)bytes, MADV_NOHUGEPAGE);
    return start;
}

static void copy_rows(const visops_tensor *to, const visops_tensor *from, vo_view view) {
    const vo_rows rows = vo_rows_of(from, view);
    const int64_t size = vo_dtypes[from->dtype].size, pitch = vo_rows_of(to, view).pitch;
    for (int64_t i = 0; i < rows.count; i++)
        assert_ok(test_context->device.ops->copy((char *)to->data + i * pitch * size,
                                                 (char *)from->data + i * rows.pitch * size,
                                                 rows.length * size, NULL));
}

// Each variant must give the bits that it gives with a short pitch.
static void check_far_rows(visops_plan *const *plans, test_call *c, int operand, int64_t reach) {
    const vo_view view = c->plan->views[operand];
    const visops_tensor near = c->bound.tensors[operand];
    const vo_rows rows = vo_rows_of(&near, view);
    const int64_t gap = reach / vo_max(rows.count - 1, 8);
    visops_tensor far = near;
    vo_set_pitch(&far, view, rows.pitch + vo_round_up(gap, 256));
    const int64_t span = vo_tensor_span(&far);
    far.data = (char *)reserve(span + 256) + (uintptr_t)near.data % 256;
    for (int i = 0; plans[i]; i++) {
        if (!is_first_of_its_variant(plans, i) || !plans[i]->kernel.guarantee.deterministic)
            continue;
        void *expected = run_and_download(plans[i], &c->fixture, &c->bound);
        for (int k = 0; k < c->plan->operand_count; k++)
            if (vo_is_output(&c->fixture, k))
                assert_ok(test_context->device.ops->fill(c->bound.tensors[k].data, 0xff,
                                                         vo_fixture_span(&c->fixture, k)));
        copy_rows(&far, &near, view);
        c->bound.tensors[operand] = far;
        c->bound.args.workspace = allocate(0, (int64_t)c->bound.args.workspace_size);
        assert_ok(visops_run(plans[i], &c->bound.args));
        c->bound.tensors[operand] = near;
        copy_rows(&near, &far, view);
        void *got = download_outputs(&c->fixture);
        if (memcmp(got, expected, output_bytes(&c->fixture)) != 0)
            fail_msg("%s: %s with far rows of %s", plans[i]->problem_text,
                     plans[i]->sku.fields.variant, c->plan->operands[operand].name);
        free(expected);
        free(got);
    }
    void *start = (char *)far.data - (uintptr_t)near.data % 256;
    if (on_cuda())
        test_context->device.ops->release(start);
    else
        munmap(start, (size_t)span + 256);
}

static void a_pitch_may_take_offsets_past_32_bits(void **state) {
    const vo_operator *op = *state;
    if (!vo_field_find(op->fields, "pitched") ||
        (on_cuda() && test_context->device.memory_bytes < 40 * VO_KIB * VO_MIB))
        skip();
    int checked = 0;
    for (int i = 0; specimen(op, i); i++) {
        test_call c;
        open_call(test_context, specimen(op, i), &c);
        visops_plan **plans = plan_all(specimen(op, i));
        for (int k = 0; k < c.plan->operand_count; k++) {
            if (c.plan->views[k] == VO_DENSE || !c.bound.pointers[k] ||
                c.fixture.rows[k].count > 5000)
                continue;
            check_far_rows(plans, &c, k, INT64_C(1) << 32);
            // Just within 2 GiB, up to which cuBLASLt gets the pitch itself.
            check_far_rows(plans, &c, k,
                           (INT32_MAX / 20 * 19) / vo_dtypes[c.bound.tensors[k].dtype].size);
            checked++;
        }
        release_all(plans);
        close_call(&c);
    }
    assert_true(checked > 0);
}

int test_large(void) {
    const struct CMUnitTest test =
        cmocka_unit_test_teardown(equals_the_small_problem, release_memory);
    const bool everything = on_cuda() || getenv("VISOPS_TESTS_ALL");
    const struct CMUnitTest pitched =
        cmocka_unit_test_teardown(a_pitch_may_take_offsets_past_32_bits, release_memory);
    int failures = run_for_each_operator(&pitched, 1);
    for (const vo_operator *const *op = vo_operators; *op; op++)
        for (const large_case *c = record_of(*op)->large; c->pattern; c++)
            if (everything || c->flags & ON_THE_CPU)
                failures += run_tests_on(&test, 1, c, format(c->pattern, large_extent(c)));
    return failures;
}
