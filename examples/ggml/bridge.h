// Any visops operator with one output, as a node of a ggml graph on the CPU, run by ggml's threads.
#pragma once

#include <ggml.h>
#include <visops/visops.h>

// What the visops nodes of one graph share. Graphs that are computed at the same time need one
// each, and may share the context.
typedef struct ggml_bridge ggml_bridge;

// ggml keeps no rank, so one image of [w, h, c, 1] needs a `rank` of 4. With 0, it is ggml_n_dims.
typedef struct ggml_operand {
    struct ggml_tensor *tensor; // NULL leaves the operand out
    int32_t rank;
} ggml_operand;

// The context is a CPU's, with the most threads that a graph is to use, and visops_serial_for as
// its parallel_for. This gives NULL if there is no memory.
ggml_bridge *ggml_bridge_create(visops_context *context);
// Once its graph will not be computed again.
void ggml_bridge_free(ggml_bridge *bridge);

// Adds a node for a problem line, which may leave out what the tensors give. `inputs` are the
// operator's inputs and weights in its order, with their axes in reverse, as is usual in ggml.
// Where inputs follow the output, its place is left out. They may be views, and need no data yet.
// It gives the output, or NULL on a failure.
struct ggml_tensor *ggml_bridge_add(ggml_bridge *bridge, struct ggml_context *ctx,
                                    const char *problem, const ggml_operand *inputs, int32_t count);

// The bridge's first failure, in adding or computing a node, or NULL. A custom operator cannot stop
// a graph, so ask after computing one.
const char *ggml_bridge_error(const ggml_bridge *bridge);
