// A plan is selected as its node is added, since a ggml graph has fixed shapes. ggml then calls
// compute_node on each of its threads, and has a barrier between nodes.
#include "bridge.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_OPERANDS = 16, MAX_SOURCES = GGML_MAX_SRC - 1, MAX_ALIGN = 256 };

typedef struct node {
    struct node *previous;
    ggml_bridge *bridge;
    visops_plan *plan;
    int32_t ranks[MAX_OPERANDS]; // 0 for an operand that is left out
    int32_t output, count;
} node;

// Nodes run one at a time, so one workspace and one rendezvous serve them all.
struct ggml_bridge {
    visops_context *context;
    node *last;
    void *workspace;
    uint64_t workspace_size;
    visops_rendezvous rendezvous;
    char error[1024];
};

static const enum ggml_type types[] = {
    [VISOPS_F32] = GGML_TYPE_F32, [VISOPS_F16] = GGML_TYPE_F16, [VISOPS_BF16] = GGML_TYPE_BF16,
    [VISOPS_F64] = GGML_TYPE_F64, [VISOPS_U8] = GGML_TYPE_I8, // ggml has no unsigned type
    [VISOPS_I32] = GGML_TYPE_I32, [VISOPS_I64] = GGML_TYPE_I64};

static visops_dtype dtype_of(const struct ggml_tensor *tensor) {
    visops_dtype dtype = VISOPS_I64;
    while (dtype != VISOPS_DTYPE_NONE && types[dtype] != tensor->type)
        dtype--;
    return dtype;
}

static visops_tensor view(const struct ggml_tensor *from, int32_t rank) {
    visops_tensor tensor = VISOPS_TENSOR_INIT;
    tensor.data = from->data;
    tensor.dtype = dtype_of(from);
    tensor.rank = rank;
    for (int32_t axis = 0; axis < rank; axis++) {
        tensor.shape[axis] = from->ne[rank - 1 - axis];
        tensor.strides[axis] = (int64_t)(from->nb[rank - 1 - axis] / ggml_element_size(from));
    }
    return tensor;
}

static void record(ggml_bridge *bridge, const char *problem, const char *cause) {
    if (!bridge->error[0])
        snprintf(bridge->error, sizeof bridge->error, "%s: %s", problem, cause);
}

// The tensors come from the node, as ggml's allocator and scheduler may have changed them.
static void compute_node(struct ggml_tensor *output, int index, int count, void *user) {
    const node *n = user;
    ggml_bridge *bridge = n->bridge;
    visops_tensor tensors[MAX_OPERANDS];
    const visops_tensor *operands[MAX_OPERANDS] = {0};
    for (int32_t i = 0, source = 0; i < n->count; i++) {
        if (!n->ranks[i])
            continue;
        tensors[i] = view(i == n->output ? output : output->src[source++], n->ranks[i]);
        operands[i] = &tensors[i];
    }
    visops_args args = VISOPS_ARGS_INIT;
    args.workspace = bridge->workspace;
    args.workspace_size = bridge->workspace_size;
    args.tensors = operands;
    args.tensor_count = n->count;
    if (visops_run_as_worker(n->plan, &args, &bridge->rendezvous, index, count) != VISOPS_OK &&
        index == 0)
        record(bridge, visops_plan_choice(n->plan)->problem, visops_last_error());
}

// Gives why visops cannot take the tensor, or NULL.
static const char *view_input(ggml_operand input, visops_tensor *tensor) {
    static _Alignas(MAX_ALIGN) char aligned[MAX_ALIGN];
    const struct ggml_tensor *from = input.tensor;
    const int32_t rank = input.rank ? input.rank : ggml_n_dims(from);
    if (dtype_of(from) == VISOPS_DTYPE_NONE)
        return "visops takes the types f32, f16, bf16, f64, i8, i32 and i64";
    if (rank < ggml_n_dims(from) || rank > GGML_MAX_DIMS)
        return "an input's rank is above 4, or below its count of dimensions";
    for (int32_t axis = 0; axis < rank; axis++)
        if (from->nb[axis] % ggml_element_size(from))
            return "an input has a stride that is no multiple of its element's size";
    *tensor = view(from, rank);
    // A view's offset tells how it will be aligned once it has memory.
    if (!tensor->data)
        tensor->data = aligned + from->view_offs % MAX_ALIGN;
    return NULL;
}

static const char *find_output(node *n, int32_t input_count) {
    while (visops_plan_operand(n->plan, n->output)->role != VISOPS_OUTPUT)
        n->output++;
    const visops_operand *operand;
    for (int32_t i = n->output + 1; (operand = visops_plan_operand(n->plan, i)); i++)
        if (operand->role == VISOPS_OUTPUT && !operand->optional)
            return "a ggml node has one output, and this problem has more";
    n->count = input_count > n->output ? input_count : n->output + 1;
    return n->ranks[n->output] ? "there are more inputs than the operator has before its output"
                               : NULL;
}

static const char *reserve_workspace(ggml_bridge *bridge, uint64_t size) {
    if (size <= bridge->workspace_size)
        return NULL;
    void *workspace = malloc(size);
    if (!workspace)
        return "there is no memory for the workspace";
    free(bridge->workspace);
    bridge->workspace = workspace;
    bridge->workspace_size = size;
    return NULL;
}

// Selects the node's plan and describes its output, or gives why it cannot.
static const char *plan_node(node *n, const char *problem, const ggml_operand *inputs,
                             int32_t count, visops_tensor *output) {
    visops_tensor tensors[MAX_OPERANDS];
    const visops_tensor *operands[MAX_OPERANDS] = {0};
    const char *cause;
    if (count < 0 || count > MAX_OPERANDS)
        return "the count of inputs must be from 0 to 16";
    for (int32_t i = 0, sources = 0; i < count; i++) {
        if (!inputs[i].tensor)
            continue;
        if (++sources > MAX_SOURCES)
            return "a ggml node takes up to 9 inputs";
        if ((cause = view_input(inputs[i], &tensors[i])))
            return cause;
        operands[i] = &tensors[i];
        n->ranks[i] = tensors[i].rank;
    }
    if (visops_select_for(n->bridge->context, problem, operands, count, NULL, &n->plan))
        return visops_last_error();
    if ((cause = find_output(n, count)))
        return cause;
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = operands;
    args.tensor_count = count;
    if (visops_describe_output(n->plan, &args, n->output, output))
        return visops_last_error();
    if (output->rank < 1 || output->rank > GGML_MAX_DIMS)
        return "the output must have from 1 to 4 axes";
    n->ranks[n->output] = output->rank;
    return reserve_workspace(n->bridge, visops_plan_workspace_size(n->plan));
}

static struct ggml_tensor *make_tensor(node *n, struct ggml_context *ctx,
                                       const ggml_operand *inputs, int32_t count,
                                       const visops_tensor *output) {
    struct ggml_tensor *sources[MAX_SOURCES];
    int source_count = 0;
    for (int32_t i = 0; i < count; i++)
        if (inputs[i].tensor)
            sources[source_count++] = inputs[i].tensor;
    int64_t ne[GGML_MAX_DIMS] = {1, 1, 1, 1};
    for (int32_t axis = 0; axis < output->rank; axis++)
        ne[axis] = output->shape[output->rank - 1 - axis];
    struct ggml_tensor *tensor =
        ggml_custom_4d(ctx, types[output->dtype], ne[0], ne[1], ne[2], ne[3], sources, source_count,
                       compute_node, GGML_N_TASKS_MAX, n);
    // An image in NHWC lies as ggml_permute would give it.
    for (int32_t axis = 0; axis < output->rank; axis++)
        tensor->nb[axis] =
            (size_t)output->strides[output->rank - 1 - axis] * ggml_element_size(tensor);
    return tensor;
}

struct ggml_tensor *ggml_bridge_add(ggml_bridge *bridge, struct ggml_context *ctx,
                                    const char *problem, const ggml_operand *inputs,
                                    int32_t count) {
    visops_tensor output = VISOPS_TENSOR_INIT;
    const char *cause = "there is no memory for the node";
    node *n = malloc(sizeof *n);
    if (n) {
        *n = (node){.previous = bridge->last, .bridge = bridge};
        bridge->last = n;
        cause = plan_node(n, problem, inputs, count, &output);
    }
    if (!cause)
        return make_tensor(n, ctx, inputs, count, &output);
    record(bridge, problem ? problem : "NULL", cause);
    return NULL;
}

ggml_bridge *ggml_bridge_create(visops_context *context) {
    ggml_bridge *bridge = malloc(sizeof *bridge);
    if (bridge)
        *bridge = (ggml_bridge){.context = context, .rendezvous = VISOPS_RENDEZVOUS_INIT};
    return bridge;
}

void ggml_bridge_free(ggml_bridge *bridge) {
    if (!bridge)
        return;
    for (node *n = bridge->last, *previous; n; n = previous) {
        previous = n->previous;
        visops_plan_release(n->plan);
        free(n);
    }
    free(bridge->workspace);
    free(bridge);
}

const char *ggml_bridge_error(const ggml_bridge *bridge) {
    return bridge->error[0] ? bridge->error : NULL;
}
