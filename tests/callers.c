#include "tests/callers.h"

#include "tuner/verify.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef VO_WITH_CUDA
#include "arch/cuda.h"
#endif

enum { THREADS = 8, SAMPLES = 4096 };

static void *open_stream(bool created) {
#ifdef VO_WITH_CUDA
    cudaStream_t stream = cudaStreamPerThread;
    if (created && on_cuda())
        assert_int_equal(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    return stream;
#else
    (void)created;
    return NULL;
#endif
}

static void close_stream(void *stream) {
#ifdef VO_WITH_CUDA
    if (stream != cudaStreamPerThread)
        assert_int_equal(cudaStreamDestroy(stream), cudaSuccess);
#else
    (void)stream;
#endif
}

typedef struct caller {
    const visops_plan *plan;
    vo_fixture fixture;
    vo_bound_args bound;
    int calls;
    visops_status status;
    char error[256]; // messages belong to the thread
} caller;

static void *call_often(void *argument) {
    caller *c = argument;
    for (int i = 0; i < c->calls && c->status == VISOPS_OK; i++)
        c->status = visops_run(c->plan, &c->bound.args);
    snprintf(c->error, sizeof c->error, "%s", visops_last_error());
    return NULL;
}

void *serial_result(const vo_fixture *fixture, const visops_plan *plan) {
    vo_finding finding;
    assert_ok(vo_verify(fixture, plan, &finding));
    assert_string_equal(finding.fault, "");
    return download_outputs(fixture);
}

void call_from_threads(const visops_plan *plan, int calls, int rounds, caller_streams streams) {
    const vo_device_ops *ops = test_context->device.ops;
    caller callers[THREADS];
    pthread_t threads[THREADS];
    void *serial[THREADS];
    for (int i = 0; i < THREADS; i++) {
        caller *c = &callers[i];
        *c = (caller){.plan = plan, .calls = calls};
        assert_ok(
            vo_fixture_create(&test_context->device, &plan->problem, (uint64_t)i, &c->fixture));
        if (!i)
            assert_ok(vo_fixture_expect(&c->fixture, SAMPLES));
        assert_ok(vo_fixture_place_for_checking(&c->fixture));
        serial[i] = serial_result(&c->fixture, plan);
        vo_fixture_bind(&c->fixture, 0, NULL, &c->bound);
        c->bound.args.stream = open_stream(streams == MIXED_STREAMS && i % 2);
        c->bound.args.workspace_size = visops_plan_workspace_size(plan);
        assert_ok(ops->allocate((int64_t)c->bound.args.workspace_size, &c->bound.args.workspace));
        for (int k = 0; k < plan->operand_count; k++)
            if (vo_is_output(&c->fixture, k))
                assert_ok(
                    ops->fill(c->bound.tensors[k].data, 0xff, vo_tensor_bytes(&plan->tensors[k])));
    }
    assert_ok(ops->finish());
    while (rounds--) {
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, call_often, &callers[i]), 0);
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        assert_ok(ops->finish());
    }
    for (int i = 0; i < THREADS; i++) {
        if (callers[i].status != VISOPS_OK)
            fail_msg("%s\n%s", plan->sku.text, callers[i].error);
        void *result = download_outputs(&callers[i].fixture);
        assert_memory_equal(result, serial[i], output_bytes(&callers[i].fixture));
        free(result);
        free(serial[i]);
        close_stream(callers[i].bound.args.stream);
        ops->release(callers[i].bound.args.workspace);
        vo_fixture_destroy(&callers[i].fixture);
    }
}
