// Checks the bridge against ggml's own operators. With --time THREADS, times GroupNorm with SiLU.
#include "bridge.h"
#include "bridge_checks.h"

#include <ggml-alloc.h>
#include <ggml-cpu.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct ggml_tensor tensor;

static visops_context *context;

// As an engine builds one: without data, which ggml's allocator then places and reuses.
typedef struct graph {
    struct ggml_context *ctx;
    struct ggml_cgraph *nodes;
    ggml_gallocr_t allocator;
    ggml_bridge *bridge;
    struct ggml_cplan plan;
} graph;

static graph open_graph(void) {
    graph g = {.ctx = ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true}),
               .allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type()),
               .bridge = ggml_bridge_create(context)};
    g.nodes = ggml_new_graph(g.ctx);
    return g;
}

static void close_graph(graph *g) {
    free(g->plan.work_data);
    ggml_bridge_free(g->bridge);
    ggml_gallocr_free(g->allocator);
    ggml_free(g->ctx);
}

static tensor *input(graph *g, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    tensor *t = ggml_new_tensor_4d(g->ctx, GGML_TYPE_F32, ne0, ne1, ne2, ne3);
    ggml_set_input(t);
    ggml_set_output(t); // or its memory would be reused
    return t;
}

static tensor *output(graph *g, tensor *t) {
    if (!t)
        fail("%s", ggml_bridge_error(g->bridge));
    ggml_set_output(t);
    ggml_build_forward_expand(g->nodes, t);
    return t;
}

static void allocate_and_fill(graph *g) {
    check(ggml_gallocr_alloc_graph(g->allocator, g->nodes));
    uint32_t seed = 0;
    for (tensor *t = ggml_get_first_tensor(g->ctx); t; t = ggml_get_next_tensor(g->ctx, t))
        if (t->flags & GGML_TENSOR_FLAG_INPUT && t->data)
            fill_randomly(t->data, ggml_nelements(t), ++seed);
}

static void plan(graph *g, int threads, ggml_threadpool_t pool) {
    free(g->plan.work_data);
    g->plan = ggml_graph_plan(g->nodes, threads, pool);
    g->plan.work_data = host_allocate(g->plan.work_size);
}

static void compute(void *untyped) {
    graph *g = untyped;
    check(ggml_graph_compute(g->nodes, &g->plan) == GGML_STATUS_SUCCESS);
}

// The same graph, again and again, on more threads than the context has too.
static void check_same(graph *g, tensor *ours, tensor *theirs) {
    ours = output(g, ours ? ggml_cont(g->ctx, ours) : NULL);
    output(g, theirs);
    check(ggml_are_same_shape(ours, theirs));
    allocate_and_fill(g);
    const int counts[] = {TEST_THREADS, 1, TEST_THREADS + 2, 2};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        memset(ours->data, 0xff, ggml_nbytes(ours));
        plan(g, counts[i], NULL);
        compute(g);
        if (ggml_bridge_error(g->bridge))
            fail("%s", ggml_bridge_error(g->bridge));
        check_close(ours->data, theirs->data, ggml_nelements(ours));
    }
    close_graph(g);
}

#define ADD(g, problem, ...)                                                                       \
    ggml_bridge_add((g)->bridge, (g)->ctx, problem, (ggml_operand[]){__VA_ARGS__},                 \
                    sizeof((ggml_operand[]){__VA_ARGS__}) / sizeof(ggml_operand))

static tensor *bridged_group_norm(graph *g, tensor *x, tensor *gamma, tensor *beta) {
    return ADD(g, GROUP_NORM_LINE, {x, 4}, {gamma, 1}, {beta, 1});
}

static tensor *own_group_norm(graph *g, tensor *x, tensor *gamma, tensor *beta) {
    tensor *y =
        ggml_group_norm(g->ctx, ggml_is_contiguous(x) ? x : ggml_cont(g->ctx, x), 32, 1e-5F);
    if (gamma)
        y = ggml_mul(g->ctx, y, ggml_reshape_3d(g->ctx, gamma, 1, 1, x->ne[2]));
    if (beta)
        y = ggml_add(g->ctx, y, ggml_reshape_3d(g->ctx, beta, 1, 1, x->ne[2]));
    return ggml_silu(g->ctx, y);
}

static void check_group_norm(graph *g, tensor *x, bool has_gamma, bool has_beta) {
    tensor *gamma = has_gamma ? input(g, x->ne[2], 1, 1, 1) : NULL;
    tensor *beta = has_beta ? input(g, x->ne[2], 1, 1, 1) : NULL;
    check_same(g, bridged_group_norm(g, x, gamma, beta), own_group_norm(g, x, gamma, beta));
}

static void check_size(void *unused, int index) {
    (void)unused;
    graph g = open_graph();
    check_group_norm(&g, input(&g, 31 + index, 40, 64 << index % 2, 1 + index / 2), true, true);
}

static void group_norm_at_several_sizes(void) {
    for (int i = 0; i < 4; i++)
        check_size(NULL, i);
}

static void graphs_at_the_same_time(void) {
    run_concurrently(check_size, NULL);
}

static void optional_inputs(void) {
    for (int present = 0; present < 3; present++) {
        graph g = open_graph();
        check_group_norm(&g, input(&g, 9, 7, 64, 2), present & 1, present & 2);
    }
}

static void a_view_at_an_odd_address(void) {
    graph g = open_graph();
    tensor *odd = ggml_view_1d(g.ctx, input(&g, 16385, 1, 1, 1), 16384, sizeof(float));
    check_group_norm(&g, ggml_reshape_4d(g.ctx, odd, 16, 16, 64, 1), true, true);
}

static void channels_last(void) {
    graph g = open_graph();
    check_group_norm(&g, ggml_permute(g.ctx, input(&g, 64, 20, 10, 2), 2, 0, 1, 3), true, true);
}

// The middle third of a fused projection, [batch, tokens, channels], through two nodes.
static void linear_layers_on_a_slice(void) {
    graph g = open_graph();
    tensor *fused = input(&g, 144, 50, 2, 1), *bias = input(&g, 40, 1, 1, 1);
    tensor *first = input(&g, 48, 40, 1, 1), *second = input(&g, 40, 24, 1, 1);
    tensor *x =
        ggml_view_3d(g.ctx, fused, 48, 50, 2, fused->nb[1], fused->nb[2], 48 * sizeof(float));
    tensor *ours = ADD(&g, "linear act=silu", {x, 0}, {first, 0}, {bias, 0});
    ours = ADD(&g, "linear", {ggml_scale(g.ctx, ours, 0.25F), 0}, {second, 0});
    tensor *theirs = ggml_silu(g.ctx, ggml_add(g.ctx, ggml_mul_mat(g.ctx, first, x), bias));
    check_same(&g, ours, ggml_mul_mat(g.ctx, second, ggml_scale(g.ctx, theirs, 0.25F)));
}

static void an_addend_follows_the_outputs_place(void) {
    graph g = open_graph();
    tensor *x = input(&g, 48, 50, 1, 1), *weight = input(&g, 48, 40, 1, 1);
    tensor *skip = input(&g, 40, 50, 1, 1);
    tensor *ours = ADD(&g, "linear add=after", {x, 0}, {weight, 0}, [8] = {skip, 0});
    check_same(&g, ours, ggml_add(g.ctx, ggml_mul_mat(g.ctx, weight, x), skip));
}

static void the_work_is_on_ggmls_threads(void) {
    graph g = open_graph();
    tensor *y = output(&g, bridged_group_norm(&g, input(&g, 64, 64, 128, 1), NULL, NULL));
    allocate_and_fill(&g);
    y->data = watch_writers(ggml_nbytes(y));
    plan(&g, TEST_THREADS, NULL);
    compute(&g);
    check_hosts_threads_wrote();
    close_graph(&g);
}

static void check_refused(graph *g, const tensor *node, const char *words) {
    check(!node);
    check_message(ggml_bridge_error(g->bridge), words);
    close_graph(g);
    *g = open_graph();
}

static void errors_in_adding_a_node(void) {
    graph g = open_graph();
    check_refused(&g, ADD(&g, "grup_norm", {input(&g, 4, 4, 32, 1), 4}), "grup_norm");
    check_refused(&g, bridged_group_norm(&g, input(&g, 4, 4, 33, 1), NULL, NULL), "groups");
    check_refused(&g, ADD(&g, "gelu", {input(&g, 4, 4, 1, 1), 1}), "rank");
    check_refused(&g, ADD(&g, "gelu", {ggml_new_tensor_1d(g.ctx, GGML_TYPE_Q4_0, 32), 0}), "types");
    check_refused(&g, ADD(&g, "gelu", {input(&g, 4, 1, 1, 1), 0}, {input(&g, 4, 1, 1, 1), 0}),
                  "more inputs");
    check_refused(&g, ADD(&g, "nms", {input(&g, 4, 9, 1, 1), 0}, {input(&g, 9, 1, 1, 1), 0}),
                  "one output");
    close_graph(&g);
}

static void an_error_in_computing(void) {
    graph g = open_graph();
    output(&g, bridged_group_norm(&g, input(&g, 4, 4, 64, 1), input(&g, 32, 1, 1, 1), NULL));
    allocate_and_fill(&g);
    plan(&g, TEST_THREADS, NULL);
    for (int i = 0; i < 2; i++) {
        compute(&g);
        check_message(ggml_bridge_error(g.bridge), "gamma has shape [32]");
    }
    close_graph(&g);
}

// What ggml itself takes to start and end a graph on all its threads.
static void do_nothing(tensor *t, int index, int count, void *user) {
    (void)t, (void)index, (void)count, (void)user;
}

static void time_shape(const int64_t *shape, int threads) {
    struct ggml_threadpool_params parameters = ggml_threadpool_params_default(threads);
    ggml_threadpool_t pool = ggml_threadpool_new(&parameters);
    graph graphs[2] = {open_graph(), open_graph()};
    float *data[4];
    for (int is_ours = 0; is_ours < 2; is_ours++) {
        graph *g = &graphs[is_ours];
        tensor *t[4] = {input(g, shape[3], shape[2], shape[1], shape[0]),
                        input(g, shape[1], 1, 1, 1), input(g, shape[1], 1, 1, 1)};
        t[3] = output(g, (is_ours ? bridged_group_norm : own_group_norm)(g, t[0], t[1], t[2]));
        allocate_and_fill(g);
        plan(g, threads, pool);
        for (int i = 0; i < 4; i++)
            data[i] = t[i]->data;
    }
    graph chain = open_graph();
    tensor *x = input(&chain, shape[3], shape[2], shape[1], shape[0]);
    tensor *gamma = input(&chain, shape[1], 1, 1, 1), *beta = input(&chain, shape[1], 1, 1, 1);
    for (int i = 0; i < CHAIN; i++)
        x = bridged_group_norm(&chain, x, gamma, beta);
    output(&chain, x);
    allocate_and_fill(&chain);
    plan(&chain, threads, pool);
    graph empty = open_graph();
    output(&empty, ggml_custom_4d(empty.ctx, GGML_TYPE_F32, 1, 1, 1, 1, NULL, 0, do_nothing,
                                  GGML_N_TASKS_MAX, NULL));
    allocate_and_fill(&empty);
    plan(&empty, threads, pool);
    const contender contenders[] = {{"bridge", compute, &graphs[1], false},
                                    {"bridge chain", compute, &chain, true},
                                    {"empty node", compute, &empty, false},
                                    {"ggml", compute, &graphs[0], false}};
    time_group_norm(shape, data, threads, contenders, 4);
    check(!ggml_bridge_error(graphs[1].bridge) && !ggml_bridge_error(chain.bridge));
    close_graph(&graphs[0]);
    close_graph(&graphs[1]);
    close_graph(&chain);
    close_graph(&empty);
    ggml_threadpool_free(pool);
}

int main(int argc, char **argv) {
    const int timed_threads = threads_to_time(argc, argv);
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = timed_threads ? timed_threads : TEST_THREADS;
    options.parallel_for = visops_serial_for;
    require(visops_context_create(&options, &context));
    ggml_cpu_init();
    printf("ggml %s, with %s\n", ggml_version(),
           ggml_cpu_has_avx512() ? "AVX-512"
           : ggml_cpu_has_avx2() ? "AVX2"
                                 : "no AVX2");
    if (timed_threads) {
        for (int i = 0; i < TIMED_SHAPES; i++)
            time_shape(timed_shapes[i], timed_threads);
    } else {
        RUN_TEST(group_norm_at_several_sizes);
        RUN_TEST(graphs_at_the_same_time);
        RUN_TEST(optional_inputs);
        RUN_TEST(a_view_at_an_odd_address);
        RUN_TEST(channels_last);
        RUN_TEST(linear_layers_on_a_slice);
        RUN_TEST(an_addend_follows_the_outputs_place);
        RUN_TEST(the_work_is_on_ggmls_threads);
        RUN_TEST(errors_in_adding_a_node);
        RUN_TEST(an_error_in_computing);
    }
    visops_context_release(context);
    return EXIT_SUCCESS;
}
