// Tensors of more than 2^31 elements. Each repeats a small problem along one axis, so the device
// can fill it, and the small problem's reference holds for it. No period divides 2^31, so an offset
// that wraps around lands on another value.
#include "tests/cases.h"

#include "core/dtype.h"
#include "tuner/probe.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SAMPLES = 1 << 14 };

enum {
    ON_THE_CPU = 1,   // which takes seconds, and so runs the others only if VISOPS_TESTS_ALL is set
    DEFAULT_ONLY = 2, // other variants may leave one thread with all the work
    BEST_IS_LAST = 4  // for arg_reduce, whose last index is then its axis's last
};

typedef struct large_case {
    const char *pattern; // takes the extent that grows
    int64_t small, repeats;
    int flags;
} large_case;

#define GROWS "=%" PRId64

static const large_case cases[] = {
    {"arg_reduce dtype=f16 reduced=19 inner=1 index=i32 outer" GROWS, 1001, 113000, 0},
    {"arg_reduce dtype=f16 reduced=6625 inner=1 outer" GROWS, 11, 29500, 0},
    {"arg_reduce dtype=f16 outer=1 reduced=19 index=i32 inner" GROWS, 1001, 113000, 0},
    {"arg_reduce dtype=bf16 outer=1 inner=1 reduced" GROWS, 1001, 2146000,
     ON_THE_CPU | DEFAULT_ONLY | BEST_IS_LAST},
    {"conv_transpose2x2 dtype=f16 c=16 h=5 w=7 out=24 n" GROWS, 3, 213100, 0},
    {"conv_transpose2x2 dtype=bf16 layout=nhwc c=96 h=5 w=7 out=8 n" GROWS, 3, 213100, 0},
    {"conv_transpose2x2 dtype=f16 n=1 c=8 w=1000 out=24 h" GROWS, 3, 7500, 0},
    {"gelu dtype=bf16 count" GROWS, 1001, 2146000, 0},
    {"group_norm dtype=f16 c=6 h=25 w=31 groups=3 n" GROWS, 3, 154000, 0},
    {"group_norm dtype=f16 layout=nhwc c=60 h=32 w=32 groups=6 n" GROWS, 1, 35000, 0},
    {"group_norm dtype=bf16 n=1 c=3 w=1917 groups=1 h" GROWS, 3, 124500, DEFAULT_ONLY},
    {"group_norm dtype=bf16 layout=nhwc n=1 c=30 w=167 groups=3 h" GROWS, 3, 143000, DEFAULT_ONLY},
    {"gru dtype=f16 seq=4 input=512 hidden=16 batch" GROWS, 1001, 1048, 0},
    {"layer_norm2d dtype=f16 n=1 c=96 w=168 h" GROWS, 3, 44400, 0},
    {"layer_norm2d dtype=bf16 layout=nhwc c=96 h=5 w=7 n" GROWS, 3, 213100, 0},
    {"linear dtype=bf16 in=24 out=72 bias=1 clip=1 rows" GROWS, 1001, 29800, 0},
    {"mask_upscale dtype=bf16 c=256 h=3 w=5 skips=1 n" GROWS, 3, 93300, 0},
    {"mask_upscale dtype=f16 layout=nhwc c=256 h=3 w=5 masks=4 n" GROWS, 3, 186500, 0},
    // 1x1x32769x32768
    {"resize_nearest2x dtype=f16 n=1 c=1 w=32768 h" GROWS, 3, 10923, ON_THE_CPU},
    {"resize_nearest2x dtype=f16 layout=nhwc c=24 h=5 w=7 n" GROWS, 3, 852200, 0},
    {"reverse dtype=u8 axes=0 shape" GROWS, 1001, 4291000, 0},
    {"reverse dtype=u8 axes=0,2 shape" GROWS "x5x1917x3", 3, 24900, ON_THE_CPU},
    {"reverse dtype=f16 axes=1 shape" GROWS "x3x4000", 3, 59700, 0},
    {"rgb_decode dtype=f16 out=u8 h=6 w=1917 factor=3 n" GROWS, 1, 62300, 0},
    {"rgb_decode dtype=f16 n=1 w=3840 h" GROWS, 3, 62200, 0},
    {"rgb_encode dtype=f16 h=5 w=224 n" GROWS, 3, 213100, 0},
    {"rgb_encode dtype=f16 n=1 w=3840 factor=2 h" GROWS, 6, 31100, 0},
    {"rnn dtype=f16 seq=8 input=8 hidden=64 batch" GROWS, 1001, 4200, 0},
};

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
                                  vo_dtypes[large->dtype].size};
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

int test_large(void) {
    const struct CMUnitTest test =
        cmocka_unit_test_teardown(equals_the_small_problem, release_memory);
    const bool everything = on_cuda() || getenv("VISOPS_TESTS_ALL");
    int failures = 0;
    for (const large_case *c = cases; c < cases + VO_COUNT(cases); c++)
        if (everything || c->flags & ON_THE_CPU)
            failures += run_tests_on(&test, 1, c, format(c->pattern, large_extent(c)));
    return failures;
}
