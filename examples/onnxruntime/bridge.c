// A library of custom operators for ONNX Runtime, on the CPU. Its one operator, Run in the domain
// "visops", runs any problem line at the sizes of each call's tensors, on the session's threads.
//
//   inputs         the operator's inputs and weights, in its order; "" leaves one out, and
//                  stands in an output's place where inputs follow it
//   outputs        the problem's outputs, in its order; the model must declare their types
//   problem        a line without what the tensors give, such as "group_norm groups=32 act=silu"
//   channels_last  optional: the positions of the operands that are stored as [n, h, w, c]
#include <onnxruntime_c_api.h>
#include <visops/visops.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { API_VERSION = 18, MAX_OPERANDS = 16, MAX_LINE = 4096 };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        OrtStatus *status_ = (call);                                                               \
        if (status_)                                                                               \
            return status_;                                                                        \
    } while (0)

// All sessions share these, from the first registration until the library is unloaded.
static const OrtApi *ort;
static visops_context *context;
static OrtCustomOpDomain *domain;

static OrtStatus *refuse(const char *message) {
    return ort->CreateStatus(ORT_INVALID_ARGUMENT, message);
}

static OrtStatus *from_visops(visops_status status) {
    if (status == VISOPS_OK)
        return NULL;
    return ort->CreateStatus(status == VISOPS_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                             visops_last_error());
}

// Threads

typedef struct phase {
    void (*task)(void *argument, int32_t index);
    void *argument;
} phase;

static void run_task(void *untyped, size_t index) {
    const phase *p = untyped;
    p->task(p->argument, (int32_t)index);
}

// ONNX Runtime refuses only before it has run a task.
static void parallel_for(void *kernel_context, int32_t count, void (*task)(void *, int32_t),
                         void *argument) {
    OrtStatus *refusal = ort->KernelContext_ParallelFor(kernel_context, run_task, (size_t)count, 0,
                                                        &(phase){task, argument});
    if (refusal)
        visops_serial_for(NULL, count, task, argument);
    ort->ReleaseStatus(refusal);
}

// Tensors

static const visops_dtype dtypes[] = {
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT] = VISOPS_F32,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16] = VISOPS_F16,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16] = VISOPS_BF16,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE] = VISOPS_F64,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8] = VISOPS_U8,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32] = VISOPS_I32,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64] = VISOPS_I64,
};

static OrtStatus *read_shape(const OrtTensorTypeAndShapeInfo *info, void *data, bool channels_last,
                             visops_tensor *tensor) {
    ONNXTensorElementDataType type;
    size_t rank;
    int64_t shape[VISOPS_MAX_RANK];
    TRY(ort->GetTensorElementType(info, &type));
    TRY(ort->GetDimensionsCount(info, &rank));
    if (type >= sizeof dtypes / sizeof *dtypes || !dtypes[type])
        return refuse("visops takes float, float16, bfloat16, double, uint8, int32 and int64");
    if (rank > VISOPS_MAX_RANK)
        return refuse("visops takes tensors of up to 8 axes");
    if (channels_last && rank != 4)
        return refuse("channels_last names a tensor that does not have 4 axes");
    TRY(ort->GetDimensions(info, shape, rank));
    *tensor = channels_last ? visops_image(data, dtypes[type], VISOPS_NHWC, shape[0], shape[3],
                                           shape[1], shape[2])
                            : visops_dense(data, dtypes[type], (int32_t)rank, shape);
    return NULL;
}

static OrtStatus *view(const OrtValue *value, bool channels_last, visops_tensor *tensor) {
    OrtTensorTypeAndShapeInfo *info;
    void *data;
    TRY(ort->GetTensorMutableData((OrtValue *)value, &data));
    TRY(ort->GetTensorTypeAndShape(value, &info));
    OrtStatus *status = read_shape(info, data, channels_last, tensor);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return status;
}

// Running

typedef struct packed_weights {
    visops_packed packed;
    char memory[];
} packed_weights;

// Runs of one session may share a node at the same time.
typedef struct node {
    char problem[MAX_LINE + 1];
    bool channels_last[MAX_OPERANDS], is_constant[MAX_OPERANDS];
    OrtAllocator *allocator;
    packed_weights *_Atomic weights;
} node;

typedef struct call {
    node *node;
    OrtKernelContext *kernel_context;
    visops_plan *plan;
    visops_args args;
    visops_tensor tensors[MAX_OPERANDS];
    const visops_tensor *operands[MAX_OPERANDS];
} call;

static OrtStatus *take(call *c, int32_t index, const OrtValue *value) {
    if (!value)
        return NULL;
    c->operands[index] = &c->tensors[index];
    if (index >= c->args.tensor_count)
        c->args.tensor_count = index + 1;
    return view(value, c->node->channels_last[index], &c->tensors[index]);
}

static OrtStatus *take_inputs(call *c) {
    size_t count;
    TRY(ort->KernelContext_GetInputCount(c->kernel_context, &count));
    for (size_t i = 0; i < count; i++) {
        const OrtValue *value;
        TRY(ort->KernelContext_GetInput(c->kernel_context, i, &value));
        TRY(take(c, (int32_t)i, value));
    }
    return NULL;
}

static OrtStatus *make_output(call *c, int32_t index, size_t position) {
    visops_tensor output = VISOPS_TENSOR_INIT;
    TRY(from_visops(visops_describe_output(c->plan, &c->args, index, &output)));
    const int64_t *shape = output.shape, nhwc[4] = {shape[0], shape[2], shape[3], shape[1]};
    if (c->node->channels_last[index] && output.rank == 4)
        shape = nhwc;
    OrtValue *value;
    TRY(ort->KernelContext_GetOutput(c->kernel_context, position, shape, (size_t)output.rank,
                                     &value));
    return take(c, index, value);
}

static OrtStatus *make_outputs(call *c) {
    size_t count, made = 0;
    TRY(ort->KernelContext_GetOutputCount(c->kernel_context, &count));
    for (int32_t i = 0; made < count; i++) {
        const visops_operand *operand = visops_plan_operand(c->plan, i);
        if (!operand)
            return refuse("the node has more outputs than its problem");
        if (operand->role != VISOPS_OUTPUT)
            continue;
        if (c->operands[i])
            return refuse("the node has more inputs than its operator has before its output");
        TRY(make_output(c, i, made++));
    }
    return NULL;
}

// After the first call at these sizes, this is a look-up in the context's cache.
static OrtStatus *select_plan(call *c) {
    visops_plan_release(c->plan);
    return from_visops(visops_select_for(context, c->node->problem, c->operands,
                                         c->args.tensor_count, NULL, &c->plan));
}

// If first runs pack at the same time, the earliest to finish serves all.
static OrtStatus *pack_weights(call *c) {
    const uint64_t size = visops_plan_packed_size(c->plan);
    packed_weights *weights = malloc(sizeof *weights + size), *none = NULL;
    if (!weights)
        return ort->CreateStatus(ORT_FAIL, "there is no memory to pack the weights into");
    weights->packed = (visops_packed)VISOPS_PACKED_INIT;
    const visops_status status =
        visops_pack(c->plan, &c->args, weights->memory, size, &weights->packed);
    if (status != VISOPS_OK || !atomic_compare_exchange_strong(&c->node->weights, &none, weights))
        free(weights);
    return from_visops(status);
}

// Initializers are packed once. A plan that needs another layout reads them as they are.
static OrtStatus *run(call *c) {
    const visops_tensor *others[MAX_OPERANDS];
    bool can_pack = visops_plan_packed_size(c->plan) > 0;
    for (int32_t i = 0; i < c->args.tensor_count; i++) {
        const bool is_weight = visops_plan_operand(c->plan, i)->role == VISOPS_WEIGHT;
        others[i] = is_weight ? NULL : c->operands[i];
        can_pack &= !is_weight || !c->operands[i] || c->node->is_constant[i];
    }
    if (can_pack) {
        if (!c->node->weights)
            TRY(pack_weights(c));
        visops_args args = c->args;
        args.tensors = others;
        args.packed = &c->node->weights->packed;
        if (visops_run(c->plan, &args) == VISOPS_OK)
            return NULL;
    }
    return from_visops(visops_run(c->plan, &c->args));
}

// The outputs have a say in the plan too: a caller may have bound one at any address.
static OrtStatus *prepare_and_run(call *c) {
    TRY(take_inputs(c));
    TRY(select_plan(c));
    TRY(make_outputs(c));
    TRY(select_plan(c));
    c->args.workspace_size = visops_plan_workspace_size(c->plan);
    if (c->args.workspace_size)
        TRY(ort->AllocatorAlloc(c->node->allocator, c->args.workspace_size, &c->args.workspace));
    return run(c);
}

static OrtStatus *compute(void *kernel, OrtKernelContext *kernel_context) {
    visops_threads threads = VISOPS_THREADS_INIT;
    threads.parallel_for = parallel_for;
    threads.parallel_for_user = kernel_context;
    call c = {.node = kernel, .kernel_context = kernel_context, .args = VISOPS_ARGS_INIT};
    c.args.tensors = c.operands;
    c.args.threads = &threads;
    OrtStatus *status = prepare_and_run(&c);
    if (c.args.workspace)
        c.node->allocator->Free(c.node->allocator, c.args.workspace);
    visops_plan_release(c.plan);
    return status;
}

// Nodes

static OrtStatus *read_channels_last(const OrtKernelInfo *info, node *n) {
    int64_t positions[MAX_OPERANDS];
    size_t count = 0;
    OrtStatus *absence =
        ort->KernelInfoGetAttributeArray_int64(info, "channels_last", NULL, &count);
    ort->ReleaseStatus(absence);
    if (!count)
        return NULL;
    count = MAX_OPERANDS;
    TRY(ort->KernelInfoGetAttributeArray_int64(info, "channels_last", positions, &count));
    for (size_t i = 0; i < count; i++) {
        if (positions[i] < 0 || positions[i] >= MAX_OPERANDS)
            return refuse("channels_last holds a number that is no operand's position");
        n->channels_last[positions[i]] = true;
    }
    return NULL;
}

static OrtStatus *read_node(const OrtKernelInfo *info, node *n) {
    size_t inputs;
    TRY(ort->KernelInfoGetAttribute_string(info, "problem", n->problem,
                                           &(size_t){sizeof n->problem}));
    TRY(read_channels_last(info, n));
    TRY(ort->KernelInfo_GetInputCount(info, &inputs));
    for (size_t i = 0; i < inputs; i++) {
        int is_constant;
        const OrtValue *value;
        TRY(ort->KernelInfoGetConstantInput_tensor(info, i, &is_constant, &value));
        n->is_constant[i] = is_constant;
    }
    return ort->KernelInfoGetAllocator(info, OrtMemTypeDefault, &n->allocator);
}

static void destroy_node(void *kernel) {
    node *n = kernel;
    ort->ReleaseAllocator(n->allocator);
    free(n->weights);
    free(n);
}

static OrtStatus *create_node(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info,
                              void **kernel) {
    (void)op;
    node *n = calloc(1, sizeof *n);
    if (!n)
        return api->CreateStatus(ORT_FAIL, "there is no memory for the node");
    OrtStatus *status = read_node(info, n);
    if (status)
        destroy_node(n);
    else
        *kernel = n;
    return status;
}

// The schema: optional inputs of any types, and one or more outputs of any types.

#define ANSWER(name, type, value)                                                                  \
    static type name(const OrtCustomOp *op) {                                                      \
        (void)op;                                                                                  \
        return value;                                                                              \
    }
#define ANSWER_FOR_EACH(name, type, value)                                                         \
    static type name(const OrtCustomOp *op, size_t index) {                                        \
        (void)op, (void)index;                                                                     \
        return value;                                                                              \
    }

ANSWER(op_name, const char *, "Run")
ANSWER(provider, const char *, "CPUExecutionProvider")
ANSWER(input_count, size_t, MAX_OPERANDS)
ANSWER(output_count, size_t, 1)
ANSWER(least_outputs, int, 1)
ANSWER(are_outputs_of_one_type, int, false)
ANSWER_FOR_EACH(any_type, ONNXTensorElementDataType, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED)
ANSWER_FOR_EACH(optional, OrtCustomOpInputOutputCharacteristic, INPUT_OUTPUT_OPTIONAL)
ANSWER_FOR_EACH(variadic, OrtCustomOpInputOutputCharacteristic, INPUT_OUTPUT_VARIADIC)
ANSWER_FOR_EACH(memory_type, OrtMemType, OrtMemTypeDefault)

static const OrtCustomOp run_op = {.version = API_VERSION,
                                   .GetName = op_name,
                                   .GetExecutionProviderType = provider,
                                   .GetInputTypeCount = input_count,
                                   .GetInputType = any_type,
                                   .GetInputCharacteristic = optional,
                                   .GetInputMemoryType = memory_type,
                                   .GetOutputTypeCount = output_count,
                                   .GetOutputType = any_type,
                                   .GetOutputCharacteristic = variadic,
                                   .GetVariadicOutputMinArity = least_outputs,
                                   .GetVariadicOutputHomogeneity = are_outputs_of_one_type,
                                   .CreateKernelV2 = create_node,
                                   .KernelComputeV2 = compute,
                                   .KernelDestroy = destroy_node};

__attribute__((destructor)) static void stop(void) {
    if (domain)
        ort->ReleaseCustomOpDomain(domain);
    visops_context_release(context);
    domain = NULL;
    context = NULL;
}

// A kernel cannot ask how many threads its session has. The context's default is the same as a
// session's, one for each core, and VISOPS_THREADS sets another.
static OrtStatus *start(const OrtApi *api) {
    ort = api;
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = "cpu";
    options.parallel_for = visops_serial_for;
    TRY(from_visops(visops_context_create(&options, &context)));
    TRY(ort->CreateCustomOpDomain("visops", &domain));
    return ort->CustomOpDomain_Add(domain, &run_op);
}

// What RegisterCustomOpsLibrary_V2, or Python's register_custom_ops_library, calls.
VISOPS_API OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base);

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const OrtApi *api = base->GetApi(API_VERSION);
    if (!api)
        return base->GetApi(1)->CreateStatus(ORT_FAIL, "visops needs ONNX Runtime 1.18 or later");
    pthread_mutex_lock(&lock);
    OrtStatus *status = domain ? NULL : start(api);
    if (status)
        stop();
    pthread_mutex_unlock(&lock);
    return status ? status : ort->AddCustomOpDomain(options, domain);
}
