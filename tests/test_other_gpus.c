// Planning with the limits of other GPUs, and running those plans on this one.
#include "tests/records.h"
#include "tests/specimens.h"

#ifdef VO_WITH_CUDA
#include "arch/cublaslt.h"
#include "arch/cuda.h"
#include "tests/sm80_kernel.h"

typedef struct gpu {
    const char *name;
    int capability, units, shared_kib;
} gpu;

static const gpu gpus[] = {
    {"RTX 3090", 86, 82, 99}, {"Jetson Orin", 87, 8, 163}, {"L4", 89, 58, 99},
    {"B200", 100, 132, 227},  {"RTX 5070", 120, 48, 99},
};

static vo_device real;

static int restore_device(void **state) {
    (void)state;
    test_context->device = real;
    return 0;
}

static void pretend(const gpu *g) {
    vo_device *device = &test_context->device;
    if (real.compute_capability < 90)
        skip();
    device->compute_capability = g->capability;
    device->identity.units = (int32_t)vo_min(g->units, real.identity.units);
    device->shared_bytes = (int)vo_min(g->shared_kib * VO_KIB, real.shared_bytes);
}

static void every_variant_that_accepts_keeps_its_guarantee(void **state) {
    pretend(*state);
    for (const vo_operator *const *op = vo_operators; *op; op++)
        for (int i = 0; specimen(*op, i); i++)
            check_sparsely(specimen(*op, i));
}

static bool has_variant(const char *line, const char *name) {
    visops_plan **plans = plan_all(line);
    bool found = false;
    for (visops_plan **plan = plans; *plan; plan++)
        found |= !strcmp((*plan)->sku.fields.variant, name);
    release_all(plans);
    return found;
}

static void fused_kernels_still_fit(void **state) {
    pretend(*state);
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (const variant_case *c = record_of(*op)->other_gpus; c->line; c++) {
            if (!has_variant(c->line, c->variants))
                fail_msg("%s declines %s", c->variants, c->line);
            check_line(c->line);
        }
    }
}

// As the sm_90a kernels are on any other GPU.
static void a_kernel_without_code_leaves_no_error(void **state) {
    (void)state;
    if (real.compute_capability / 10 == 8)
        skip();
    assert_status(load_sm80_kernel(&real), VISOPS_UNSUPPORTED, "this build has no code for");
    assert_int_equal(cudaPeekAtLastError(), cudaSuccess);
}

static int knob(const visops_plan *plan, const char *name) {
    for (int i = 0; plan->kernel.variant->knobs[i].name; i++)
        if (!strcmp(plan->kernel.variant->knobs[i].name, name))
            return plan->kernel.config.values[i];
    return -1;
}

// Counts the plans that NVIDIA's release notes would warn of under MPS, and fails on the others.
static int count_large_clusters(const char *line) {
    enum { LAST_SMALL = CUBLASLT_CLUSTER_SHAPE_2x1x1, OTHER_SMALL = CUBLASLT_CLUSTER_SHAPE_1x2x1 };
    visops_plan **plans = plan_all(line);
    int count = 0;
    for (visops_plan **plan = plans; *plan; plan++) {
        if (knob(*plan, "algorithm") != 66)
            continue;
        const int64_t in = (*plan)->tensors[0].shape[1];
        assert_int_equal(in % vo_max(knob(*plan, "split_k"), 1), 0);
        count += knob(*plan, "cluster") > LAST_SMALL && knob(*plan, "cluster") != OTHER_SMALL;
    }
    release_all(plans);
    return count;
}

static void cublaslt_keeps_clear_of_its_known_faults(void **state) {
    (void)state;
    static const char *const lines[] = {"linear dtype=bf16 rows=64 in=5128 out=256 bias=1",
                                        "linear dtype=f16 rows=256 in=20008 out=128",
                                        "linear dtype=bf16 rows=512 in=4096 out=4096"};
    if (real.compute_capability != 90)
        skip();
    int without_mps = 0;
    for (int i = 0; i < VO_COUNT(lines); i++)
        without_mps += count_large_clusters(lines[i]);
    assert_true(without_mps > 0 || real.uses_mps);
    test_context->device.uses_mps = true;
    for (int i = 0; i < VO_COUNT(lines); i++) {
        assert_int_equal(count_large_clusters(lines[i]), 0);
        assert_true(has_variant(lines[i], "cublaslt"));
        check_sparsely(lines[i]);
    }
}

int test_other_gpus(void) {
    real = test_context->device;
    const struct CMUnitTest once[] = {
        cmocka_unit_test(a_kernel_without_code_leaves_no_error),
        cmocka_unit_test_teardown(cublaslt_keeps_clear_of_its_known_faults, restore_device)};
    const struct CMUnitTest each[] = {
        cmocka_unit_test_teardown(every_variant_that_accepts_keeps_its_guarantee, restore_device),
        cmocka_unit_test_teardown(fused_kernels_still_fit, restore_device)};
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (int i = 0; i < VO_COUNT(gpus); i++)
        failures += run_tests_on(each, VO_COUNT(each), &gpus[i], gpus[i].name);
    return failures;
}
#else
int test_other_gpus(void) {
    return EXIT_SKIPPED;
}
#endif
