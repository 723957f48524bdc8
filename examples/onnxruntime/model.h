// Small ONNX models for the bridge's test, built in memory. Any failure ends the program.
#pragma once

#include <onnxruntime_c_api.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
// The two arguments for an array of integers and its length.
#define INTS(...) (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

#define F32 ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define I32 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
#define I64 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64

extern const OrtApi *ort;

void require_ort(OrtStatus *status);
// The sessions that follow have so many threads. Without an arena, a leak checker sees each block.
void start_onnxruntime(int threads, bool has_arena);
void stop_onnxruntime(void);

// Tensors of their own, to release with ReleaseValue.
OrtValue *new_tensor(ONNXTensorElementDataType type, const int64_t *shape, size_t rank);
OrtValue *random_tensor(uint32_t seed, const int64_t *shape, size_t rank);
OrtValue *integer_vector(const int64_t *values, size_t count);
OrtValue *scalar(float value);
// A tensor in the caller's memory.
OrtValue *tensor_at(float *data, const int64_t *shape, size_t rank);
void *data_of(const OrtValue *value);
// Gives the count of elements. `shape` has room for 8 extents, of which the unused become 0.
int64_t shape_of(const OrtValue *value, int64_t *shape);

enum { MAX_ENDS = 16 };

typedef struct message {
    unsigned char *bytes;
    size_t size;
} message;

// It starts as zeros.
typedef struct model {
    message graph, node; // the last node is still open for attributes
    OrtSession *session;
    size_t input_count, output_count;
    const char *inputs[MAX_ENDS], *outputs[MAX_ENDS];
} model;

// These leave the shapes free.
void add_input(model *m, const char *name, ONNXTensorElementDataType type);
void add_output(model *m, const char *name, ONNXTensorElementDataType type);
void add_type(model *m, const char *name, ONNXTensorElementDataType type);
// It releases the value.
void add_constant(model *m, const char *name, OrtValue *value);
void add_node(model *m, const char *op, const char *const *inputs, const char *const *outputs);
// Attributes of the last node.
void set_text(model *m, const char *name, const char *text);
void set_integer(model *m, const char *name, int64_t integer);
void set_integers(model *m, const char *name, const int64_t *integers, size_t count);

// Makes a session, with the bridge's library registered. "Run" is that library's operator, and
// "Empty" gives each thread a task that does nothing.
OrtStatus *open_model(model *m);
// It makes the outputs that are NULL.
OrtStatus *run_model(const model *m, OrtValue *const *inputs, OrtValue **outputs);
void close_model(model *m);
