// Where a CUDA call's memory lies, and which part of the GPU its stream has.
#include "tests/fake.h"
#include "tests/records.h"

#include "tuner/verify.h"

#include <stdlib.h>

#ifdef VO_WITH_CUDA
#include "arch/cuda.h"

#include <cuda.h>
#include <dlfcn.h>

enum { GREEN_UNITS = 16 };

static void *driver_function(const char *name) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    assert_non_null(function);
    return function;
}

static void host_memory_is_named(void **state) {
    (void)state;
    test_call c;
    visops_packed packed = VISOPS_PACKED_INIT;
    open_call(test_context, "conv_transpose2x2 dtype=f16 n=1 c=64 h=8 w=8 out=32", &c);
    const uint64_t size = visops_plan_packed_size(c.plan);
    void *on_host = malloc(size), *on_device;
    assert_ok(test_context->device.ops->allocate((int64_t)size, &on_device));
    assert_ok(visops_can_implement(c.plan, &c.bound.args));
    assert_invalid(visops_pack(c.plan, &c.bound.args, on_host, size, &packed),
                   "the memory to pack into is in the host's memory");
    c.bound.tensors[1].data = c.fixture.host[1].data;
    assert_invalid(visops_can_implement(c.plan, &c.bound.args), "weight is in the host's memory");
    assert_invalid(visops_pack(c.plan, &c.bound.args, on_device, size, &packed),
                   "weight is in the host's memory");
    test_context->device.ops->release(on_device);
    free(on_host);
    close_call(&c);
}

static void a_cpu_plan_names_gpu_memory(void **state) {
    (void)state;
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    visops_context *cpu;
    test_call on_cpu, on_gpu;
    options.device = "cpu";
    assert_ok(visops_context_create(&options, &cpu));
    open_call(cpu, "gelu dtype=f32 count=64", &on_cpu);
    open_call(test_context, "gelu dtype=f32 count=64", &on_gpu);
    assert_ok(visops_can_implement(on_cpu.plan, &on_cpu.bound.args));
    assert_invalid(visops_can_implement(on_cpu.plan, &on_gpu.bound.args),
                   "input is in a GPU's memory");
    close_call(&on_cpu);
    close_call(&on_gpu);
    visops_context_release(cpu);
}

static void all_memory_within_reach_is_taken(void **state) {
    (void)state;
    test_call c;
    void *pinned, *managed, *pooled;
    cudaStream_t stream;
    cudaGraph_t graph;
    open_call(test_context, "gelu dtype=f32 count=64", &c);
    assert_int_equal(cudaMallocHost(&pinned, 256), cudaSuccess);
    assert_int_equal(cudaMallocManaged(&managed, 256, cudaMemAttachGlobal), cudaSuccess);
    c.bound.tensors[0].data = pinned, c.bound.tensors[1].data = managed;
    assert_ok(visops_can_implement(c.plan, &c.bound.args));

    // A graph's own memory is not mapped until the graph runs.
    assert_int_equal(cudaStreamCreate(&stream), cudaSuccess);
    assert_int_equal(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    assert_int_equal(cudaMallocAsync(&pooled, 256, stream), cudaSuccess);
    c.bound.tensors[1].data = pooled, c.bound.args.stream = stream;
    const visops_status status = visops_can_implement(c.plan, &c.bound.args);
    assert_int_equal(cudaFreeAsync(pooled, stream), cudaSuccess);
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    assert_ok(status);
    cudaGraphDestroy(graph), cudaStreamDestroy(stream), cudaFree(managed), cudaFreeHost(pinned);
    close_call(&c);
}

// In a graph, an early launch is an edge of a type of its own.
static size_t count_early_launches(visops_context *context) {
    test_call c;
    cudaStream_t stream;
    cudaGraph_t graph;
    open_call(context, "gelu dtype=f32 count=4096", &c);
    assert_int_equal(cudaStreamCreate(&stream), cudaSuccess);
    assert_int_equal(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    c.bound.args.stream = stream;
    for (int i = 0; i < 2; i++)
        assert_ok(visops_run(c.plan, &c.bound.args));
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    CUgraphNode from, to;
    CUgraphEdgeData edge;
    size_t count = 1;
    CUresult (*get_edges)(CUgraph, CUgraphNode *, CUgraphNode *, CUgraphEdgeData *, size_t *) =
        __extension__(__typeof__(get_edges)) driver_function("cuGraphGetEdges_v2");
    assert_int_equal(get_edges(graph, &from, &to, &edge, &count), CUDA_SUCCESS);
    assert_int_equal(count, 1);
    cudaGraphDestroy(graph), cudaStreamDestroy(stream);
    close_call(&c);
    return edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
}

static void kernels_start_early_only_on_request(void **state) {
    (void)state;
    visops_context_options options = test_options;
    visops_context *eager;
    options.early_launch = 1;
    assert_ok(visops_context_create(&options, &eager));
    assert_int_equal(count_early_launches(test_context), 0);
    assert_int_equal(count_early_launches(eager), test_context->device.compute_capability >= 90);
    visops_context_release(eager);
}

// With a database in which cuBLASLt, the default, is so far ahead of the first of the others.
static visops_backend backend_after_tuning(double lead_us, int32_t early_launch) {
    static vo_board board;
    const char *line = "linear dtype=bf16 rows=64 in=256 out=256";
    const char *path = scratch_path(format("%g_%d.db", lead_us, early_launch));
    board.identity = test_context->device.identity;
    board.line = parse(line);
    assert_ok(vo_board_list(&board, &test_context->device));
    int own = 0;
    while (board.trials[own].candidate.variant->backend != VISOPS_BACKEND_CUDA)
        own++;
    board.trials[1] = board.trials[own];
    board.trial_count = 2;
    for (int i = 0; i < 2; i++) {
        board.trials[i].verdict = VO_PASSED;
        board.trials[i].median_us = 10 + i * lead_us;
    }
    vo_db *db;
    assert_ok(vo_db_open_for_writing(path, &db));
    assert_ok(vo_db_begin(db));
    assert_ok(vo_db_end(db, vo_put_board(db, &board, 1, "today")));
    vo_db_close(db);

    visops_context_options options = test_options;
    options.databases = &path;
    options.database_count = 1;
    options.early_launch = early_launch;
    visops_context *context;
    visops_plan *plan;
    assert_ok(visops_context_create(&options, &context));
    assert_ok(visops_select(context, line, NULL, &plan));
    assert_int_equal(visops_plan_choice(plan)->source, VISOPS_SOURCE_TUNED);
    const visops_backend backend = visops_plan_sku(plan)->backend;
    visops_plan_release(plan);
    visops_context_release(context);
    return backend;
}

static void early_launches_outweigh_a_small_lead_of_cublaslt(void **state) {
    (void)state;
    if (test_context->device.compute_capability < 90)
        skip();
    assert_int_equal(backend_after_tuning(2, 0), VISOPS_BACKEND_CUBLASLT);
    assert_int_equal(backend_after_tuning(2, 1), VISOPS_BACKEND_CUDA);
    assert_int_equal(backend_after_tuning(4, 1), VISOPS_BACKEND_CUBLASLT);
}

#define DRIVER(function, ...)                                                                      \
    assert_int_equal(                                                                              \
        (__extension__(__typeof__(function) *) driver_function(#function))(__VA_ARGS__),           \
        CUDA_SUCCESS)

static CUgreenCtx create_green_context(void) {
    CUdevResource whole = {0}, part = {0};
    CUdevResourceDesc description;
    CUgreenCtx green;
    DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER(cuDevSmResourceSplitByCount, &part, &(unsigned){1}, &whole, NULL, 0, GREEN_UNITS);
    DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
    DRIVER(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    return green;
}

static void check_on_stream(const variant_case *green, CUstream stream) {
    test_call c;
    open_call(test_context, green->line, &c);
    assert_ok(vo_fixture_expect(&c.fixture, 4096));
    c.fixture.stream = stream;
    visops_plan **plans = plan_all(green->line);
    for (int k = 0; plans[k]; k++) {
        const char *variant = plans[k]->sku.fields.variant;
        if (!is_first_of_its_variant(plans, k) || !strstr(green->variants, variant))
            continue;
        vo_finding finding;
        assert_ok(vo_verify(&c.fixture, plans[k], &finding));
        if (*finding.fault)
            fail_msg("%s, %s: %s", green->line, variant, finding.fault);
    }
    release_all(plans);
    close_call(&c);
}

static void a_green_stream_runs_plans_for_the_whole_gpu(void **state) {
    (void)state;
    CUgreenCtx green = create_green_context();
    CUstream stream;
    DRIVER(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    for (const vo_operator *const *op = vo_operators; *op; op++)
        for (const variant_case *c = record_of(*op)->green; c->line; c++)
            if (*c->variants)
                check_on_stream(c, stream);
    cudaStreamDestroy(stream);
    DRIVER(cuGreenCtxDestroy, green);
}

static void a_context_plans_for_the_current_green_context(void **state) {
    (void)state;
    CUgreenCtx green = create_green_context();
    CUcontext primary, narrow;
    visops_context *whole = test_context;
    DRIVER(cuCtxGetCurrent, &primary);
    DRIVER(cuCtxFromGreenCtx, &narrow, green);
    DRIVER(cuCtxSetCurrent, narrow);
    assert_ok(open_test_context());
    assert_int_equal(test_context->device.identity.units, GREEN_UNITS);
    for (const vo_operator *const *op = vo_operators; *op; op++)
        for (const variant_case *c = record_of(*op)->green; c->line; c++)
            check_sparsely(c->line);
    visops_context_release(test_context);
    test_context = whole;
    DRIVER(cuCtxSetCurrent, primary);
    DRIVER(cuGreenCtxDestroy, green);
}

int test_places(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_memory_is_named),
        cmocka_unit_test(a_cpu_plan_names_gpu_memory),
        cmocka_unit_test(all_memory_within_reach_is_taken),
        cmocka_unit_test(kernels_start_early_only_on_request),
        cmocka_unit_test(early_launches_outweigh_a_small_lead_of_cublaslt),
        cmocka_unit_test(a_green_stream_runs_plans_for_the_whole_gpu),
        cmocka_unit_test(a_context_plans_for_the_current_green_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int test_places(void) {
    return EXIT_SKIPPED;
}
#endif
