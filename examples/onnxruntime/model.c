#include "model.h"

#include "bridge_checks.h"

const OrtApi *ort;
static OrtEnv *environment;
static OrtSessionOptions *options;
static OrtCustomOpDomain *test_domain;
static size_t thread_count;

void require_ort(OrtStatus *status) {
    if (status)
        fail("ONNX Runtime: %s", ort->GetErrorMessage(status));
}

static void do_nothing(void *user, size_t index) {
    (void)user, (void)index;
}

static OrtStatus *run_empty_tasks(void *kernel, OrtKernelContext *kernel_context) {
    return ort->KernelContext_ParallelFor(kernel_context, do_nothing, thread_count, 0, kernel);
}

static OrtStatus *create_nothing(const OrtCustomOp *op, const OrtApi *api,
                                 const OrtKernelInfo *info, void **kernel) {
    (void)op, (void)api, (void)info;
    *kernel = NULL;
    return NULL;
}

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

ANSWER(empty_name, const char *, "Empty")
ANSWER(provider, const char *, "CPUExecutionProvider")
ANSWER(one, size_t, 1)
ANSWER_FOR_EACH(floats, ONNXTensorElementDataType, F32)
ANSWER_FOR_EACH(required, OrtCustomOpInputOutputCharacteristic, INPUT_OUTPUT_REQUIRED)
ANSWER_FOR_EACH(memory_type, OrtMemType, OrtMemTypeDefault)

static const OrtCustomOp empty_op = {.version = 18,
                                     .GetName = empty_name,
                                     .GetExecutionProviderType = provider,
                                     .GetInputTypeCount = one,
                                     .GetInputType = floats,
                                     .GetInputCharacteristic = required,
                                     .GetInputMemoryType = memory_type,
                                     .GetOutputTypeCount = one,
                                     .GetOutputType = floats,
                                     .GetOutputCharacteristic = required,
                                     .CreateKernelV2 = create_nothing,
                                     .KernelComputeV2 = run_empty_tasks,
                                     .KernelDestroy = free};

void start_onnxruntime(int threads, bool has_arena) {
    check((ort = OrtGetApiBase()->GetApi(18)));
    require_ort(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &environment));
    require_ort(ort->CreateSessionOptions(&options));
    require_ort(ort->SetIntraOpNumThreads(options, threads));
    if (!has_arena)
        require_ort(ort->DisableCpuMemArena(options));
    require_ort(ort->RegisterCustomOpsLibrary_V2(options, BRIDGE_LIBRARY));
    thread_count = (size_t)threads;
    require_ort(ort->CreateCustomOpDomain("test", &test_domain));
    require_ort(ort->CustomOpDomain_Add(test_domain, &empty_op));
    require_ort(ort->AddCustomOpDomain(options, test_domain));
}

void stop_onnxruntime(void) {
    ort->ReleaseSessionOptions(options);
    ort->ReleaseCustomOpDomain(test_domain);
    ort->ReleaseEnv(environment);
}

OrtValue *new_tensor(ONNXTensorElementDataType type, const int64_t *shape, size_t rank) {
    OrtAllocator *allocator;
    OrtValue *value;
    require_ort(ort->GetAllocatorWithDefaultOptions(&allocator));
    require_ort(ort->CreateTensorAsOrtValue(allocator, shape, rank, type, &value));
    return value;
}

OrtValue *random_tensor(uint32_t seed, const int64_t *shape, size_t rank) {
    OrtValue *value = new_tensor(F32, shape, rank);
    fill_randomly(data_of(value), shape_of(value, (int64_t[8]){0}), seed);
    return value;
}

OrtValue *integer_vector(const int64_t *values, size_t count) {
    OrtValue *value = new_tensor(I64, INTS((int64_t)count));
    memcpy(data_of(value), values, count * sizeof *values);
    return value;
}

OrtValue *scalar(float value) {
    OrtValue *tensor = new_tensor(F32, INTS(1));
    *(float *)data_of(tensor) = value;
    return tensor;
}

OrtValue *tensor_at(float *data, const int64_t *shape, size_t rank) {
    OrtMemoryInfo *memory;
    OrtValue *value;
    size_t bytes = sizeof *data;
    for (size_t axis = 0; axis < rank; axis++)
        bytes *= (size_t)shape[axis];
    require_ort(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    require_ort(ort->CreateTensorWithDataAsOrtValue(memory, data, bytes, shape, rank, F32, &value));
    ort->ReleaseMemoryInfo(memory);
    return value;
}

void *data_of(const OrtValue *value) {
    void *data;
    require_ort(ort->GetTensorMutableData((OrtValue *)value, &data));
    return data;
}

int64_t shape_of(const OrtValue *value, int64_t *shape) {
    OrtTensorTypeAndShapeInfo *info;
    size_t count;
    memset(shape, 0, 8 * sizeof *shape);
    require_ort(ort->GetTensorTypeAndShape(value, &info));
    require_ort(ort->GetDimensions(info, shape, 8));
    require_ort(ort->GetTensorShapeElementCount(info, &count));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return (int64_t)count;
}

// The protocol buffers' wire format, with the numbers of the fields in onnx.proto.
enum {
    MODEL_IR_VERSION = 1,
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    OPSET_DOMAIN = 1,
    OPSET_VERSION = 2
};
enum {
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_VALUE = 13
};
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_INT = 3, ATTRIBUTE_TEXT = 4, ATTRIBUTE_INTS = 8 };
enum { ATTRIBUTE_TYPE = 20, TYPE_INT = 2, TYPE_TEXT = 3, TYPE_INTS = 7 };
enum { TENSOR_EXTENT = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_DATA = 9 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1 };

static void put_raw(message *m, const void *bytes, size_t size) {
    unsigned char *grown = realloc(m->bytes, m->size + size + 1);
    check(grown);
    memcpy(grown + m->size, bytes, size);
    *m = (message){grown, m->size + size};
}

static void put_varint(message *m, uint64_t value) {
    for (; value > 0x7f; value >>= 7)
        put_raw(m, &(unsigned char){(unsigned char)(value | 0x80)}, 1);
    put_raw(m, &(unsigned char){(unsigned char)value}, 1);
}

static void put_integer(message *m, unsigned field, int64_t value) {
    put_varint(m, field << 3);
    put_varint(m, (uint64_t)value);
}

static void put_bytes(message *m, unsigned field, const void *bytes, size_t size) {
    put_varint(m, field << 3 | 2);
    put_varint(m, size);
    put_raw(m, bytes, size);
}

static void put_text(message *m, unsigned field, const char *text) {
    put_bytes(m, field, text, strlen(text));
}

// It frees the part.
static void put_message(message *m, unsigned field, message part) {
    put_bytes(m, field, part.bytes, part.size);
    free(part.bytes);
}

static void declare(model *m, unsigned field, const char *name, ONNXTensorElementDataType element) {
    message tensor = {0}, type = {0}, value = {0};
    put_integer(&tensor, TYPE_ELEMENT, element);
    put_message(&type, TYPE_TENSOR, tensor);
    put_text(&value, VALUE_NAME, name);
    put_message(&value, VALUE_TYPE, type);
    put_message(&m->graph, field, value);
}

void add_input(model *m, const char *name, ONNXTensorElementDataType type) {
    declare(m, GRAPH_INPUT, m->inputs[m->input_count++] = name, type);
}

void add_output(model *m, const char *name, ONNXTensorElementDataType type) {
    declare(m, GRAPH_OUTPUT, m->outputs[m->output_count++] = name, type);
}

void add_type(model *m, const char *name, ONNXTensorElementDataType type) {
    declare(m, GRAPH_VALUE, name, type);
}

void add_constant(model *m, const char *name, OrtValue *value) {
    OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type;
    require_ort(ort->GetTensorTypeAndShape(value, &info));
    require_ort(ort->GetTensorElementType(info, &type));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    int64_t shape[8];
    const size_t count = (size_t)shape_of(value, shape);
    message tensor = {0};
    for (int axis = 0; shape[axis]; axis++)
        put_integer(&tensor, TENSOR_EXTENT, shape[axis]);
    put_integer(&tensor, TENSOR_TYPE, type);
    put_text(&tensor, TENSOR_NAME, name);
    put_bytes(&tensor, TENSOR_DATA, data_of(value), count * (type == I64 ? 8 : 4));
    put_message(&m->graph, GRAPH_INITIALIZER, tensor);
    ort->ReleaseValue(value);
}

void add_node(model *m, const char *op, const char *const *inputs, const char *const *outputs) {
    if (m->node.size)
        put_message(&m->graph, GRAPH_NODE, m->node);
    m->node = (message){0};
    put_text(&m->node, NODE_OP, op);
    put_text(&m->node, NODE_DOMAIN,
             !strcmp(op, "Run")     ? "visops"
             : !strcmp(op, "Empty") ? "test"
                                    : "");
    for (; *inputs; inputs++)
        put_text(&m->node, NODE_INPUT, *inputs);
    for (; *outputs; outputs++)
        put_text(&m->node, NODE_OUTPUT, *outputs);
}

static void add_attribute(model *m, const char *name, int type, message attribute) {
    put_text(&attribute, ATTRIBUTE_NAME, name);
    put_integer(&attribute, ATTRIBUTE_TYPE, type);
    put_message(&m->node, NODE_ATTRIBUTE, attribute);
}

void set_text(model *m, const char *name, const char *text) {
    message value = {0};
    put_text(&value, ATTRIBUTE_TEXT, text);
    add_attribute(m, name, TYPE_TEXT, value);
}

void set_integer(model *m, const char *name, int64_t integer) {
    message value = {0};
    put_integer(&value, ATTRIBUTE_INT, integer);
    add_attribute(m, name, TYPE_INT, value);
}

void set_integers(model *m, const char *name, const int64_t *integers, size_t count) {
    message value = {0};
    for (size_t i = 0; i < count; i++)
        put_integer(&value, ATTRIBUTE_INTS, integers[i]);
    add_attribute(m, name, TYPE_INTS, value);
}

static void import_opset(message *file, const char *domain, int version) {
    message opset = {0};
    put_text(&opset, OPSET_DOMAIN, domain);
    put_integer(&opset, OPSET_VERSION, version);
    put_message(file, MODEL_OPSET, opset);
}

OrtStatus *open_model(model *m) {
    message file = {0};
    put_integer(&file, MODEL_IR_VERSION, 10);
    import_opset(&file, "", 21);
    import_opset(&file, "visops", 1);
    import_opset(&file, "test", 1);
    put_message(&m->graph, GRAPH_NODE, m->node);
    put_message(&file, MODEL_GRAPH, m->graph);
    OrtStatus *status =
        ort->CreateSessionFromArray(environment, file.bytes, file.size, options, &m->session);
    free(file.bytes);
    return status;
}

OrtStatus *run_model(const model *m, OrtValue *const *inputs, OrtValue **outputs) {
    return ort->Run(m->session, NULL, m->inputs, (const OrtValue *const *)inputs, m->input_count,
                    m->outputs, m->output_count, outputs);
}

void close_model(model *m) {
    ort->ReleaseSession(m->session);
}
