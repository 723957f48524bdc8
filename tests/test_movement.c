// reverse and resize_nearest2x move bits, whatever they mean, in every kernel.
#include "tests/specimens.h"

#include "core/dtype.h"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"
#include "kernels/ops/reverse/reverse.h"

// A quarter each of -0, NaNs of both kinds with any payload, subnormals, and any bits at all.
static void put_fragile_values(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[0];
    const int size = vo_dtypes[x->dtype].size;
    const uint64_t exponent = vo_dtypes[x->dtype].exponent_bits;
    vo_random random = {1};
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++) {
        const uint64_t any = vo_random_bits(&random);
        const uint64_t kinds[] = {UINT64_C(1) << (8 * size - 1), any | exponent, any & ~exponent,
                                  any};
        memcpy((char *)x->data + i * size, &ONE_OF(&random, kinds), (size_t)size); // little-endian
    }
}

// The reference goes through f64, which would change a NaN's bits.
static void move_bits(const vo_fixture *fixture, void *output) {
    const visops_tensor *from = &fixture->host[0], *to = &fixture->host[1];
    const visops_reverse_desc *desc = (const visops_reverse_desc *)&fixture->problem.desc;
    const bool reverses = fixture->problem.op == &vo_reverse;
    const int size = vo_dtypes[to->dtype].size;
    for (int64_t i = 0, end = vo_tensor_elements(to); i < end; i++) {
        int64_t at[VISOPS_MAX_RANK], source = 0;
        vo_tensor_position(to, i, at);
        for (int k = 0; reverses && k < desc->axis_count; k++)
            at[desc->axes[k]] = to->shape[desc->axes[k]] - 1 - at[desc->axes[k]];
        for (int axis = 0; axis < to->rank; axis++)
            source += at[axis] / (to->shape[axis] / from->shape[axis]) * from->strides[axis];
        memcpy((char *)output + i * size, (const char *)from->data + source * size, (size_t)size);
    }
}

static void nan_payloads_and_negative_zero_survive(void **state) {
    const char *line;
    for (int i = 0; (line = specimen(*state, i)); i++)
        check_kernels(
            &(kernel_case){.line = line, .arrange = put_fragile_values, .oracle = move_bits});
}

// With a count of 1 the first axis drops out, and its neighbours may merge.
static void reverse_flips_the_live_part_of_the_first_axis(void **state) {
    (void)state;
    static const char *const rests[] = {" axes=0",         "x3 axes=0",     "x3 axes=0,1",
                                        "x640 axes=0",     "x640 axes=1",   "x1x1 axes=0,2",
                                        "x167x3 axes=0,2", "x167x3 axes=1", "x5x7 axes=0,1"};
    static const int counts[] = {1, 2, 77};
    for (int i = 0; i < VO_COUNT(rests); i++) {
        for (int k = 0; k < VO_COUNT(counts); k++) {
            const char *dtype = (i + k) % 2 ? "u8" : "f32";
            check_kernels(&(kernel_case){
                .line = format("reverse dtype=%s shape=4096%s", dtype, rests[i]),
                .live_line = format("reverse dtype=%s shape=%d%s", dtype, counts[k], rests[i])});
        }
    }
}

int test_movement(void) {
    const struct CMUnitTest each[] = {cmocka_unit_test(nan_payloads_and_negative_zero_survive)};
    const struct CMUnitTest once[] = {
        cmocka_unit_test(reverse_flips_the_live_part_of_the_first_axis)};
    int failures = run_tests_on(each, VO_COUNT(each), &vo_reverse, "reverse");
    failures += run_tests_on(each, VO_COUNT(each), &vo_resize_nearest2x, "resize_nearest2x");
    return failures + cmocka_run_group_tests(once, NULL, NULL);
}
