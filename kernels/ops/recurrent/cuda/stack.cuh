// What all CUDA variants do around a layer's steps: packing its weights, and projecting the inputs
// of all steps in one product. As that has read the layer's input before the steps start, every
// layer writes into `output`.
#pragma once

#include "kernels/ops/recurrent/cuda/product.cuh"
#include "kernels/ops/recurrent/recurrent.h"

namespace vo::recurrent {

// One layer of a call, with both directions.
struct Layer {
    const float *projections; // [batch * seq, pitch], and in a row [direction, gate, unit]
    const char *weights;      // w_hh, as the variant packed it
    const void *b_ih, *b_hh, *h0;
    const int32_t *lengths;
    void *output, *hn;
    char *scratch;
    int64_t pitch;
    recurrent_shape shape;

    __device__ int64_t length_of(int64_t sequence) const {
        return lengths ? vo_clamp(lengths[sequence], 0, shape.seq) : shape.seq;
    }

    // The first gate's, in a bias or a row of projections.
    __device__ int64_t first_row(int direction, int64_t unit) const {
        return direction * shape.gates * shape.hidden + unit;
    }
};

template <typename T>
__device__ __forceinline__ float value_or_zero(const void *data, int64_t index) {
    return data ? float(static_cast<const T *>(data)[index]) : 0;
}

// The first knobs of a variant that uses cuBLASLt. Its version decides the products' algorithms.
enum { VERSION, ROUTE, OWN_KNOBS };

// Sets the version and the route.
visops_status propose_route(const recurrent_shape &shape, const vo_device *device,
                            const visops_preference *preference, vo_config &config);
visops_status accept_route(const vo_kernel *kernel, Route &route);
// Appends the first of the `count` configurations on both of f32's precise routes.
int add_other_routes(const recurrent_shape &shape, vo_config *configs, int count, int capacity);

// A variant's own work in a layer.
struct Needs {
    const char *layout;
    int64_t weight_bytes, scratch_bytes;
    int64_t product_bytes; // of cuBLASLt's workspace, which starts the plan's
};

// Where a stack's buffers start, in bytes.
struct StackLayout {
    // A packed layer starts with w_hh. Only the first has a size of its own.
    int64_t biases[2], w_ih;
    int64_t first_layer_bytes, layer_bytes;
    // The workspace starts with cuBLASLt's. The staged input and the steps' scratch take turns. The
    // room is for a layer's weights, if they come unpacked.
    int64_t projections, scratch, room;
    int64_t workspace_bytes;

    int64_t packed_offset(int64_t layer) const {
        return layer ? first_layer_bytes + (layer - 1) * layer_bytes : 0;
    }
};

ProductShape projection_of(const recurrent_shape &s, Route route, int64_t layer);

class Stack {
  public:
    // Sets the kernel's workspace, packed layout and guarantee.
    visops_status prepare(vo_kernel *kernel, Route route, Needs needs);

    // pack_steps(w_hh, packed) packs a layer's recurrent weights.
    template <typename PackSteps>
    visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed,
                       PackSteps pack_steps) const {
        const recurrent_shape s = vo_recurrent_shape(kernel->problem, call->desc);
        for (int64_t i = 0; i < s.layers && s.hidden; i++) {
            char *to = static_cast<char *>(packed) + layout_.packed_offset(i);
            VO_TRY(pack_weights(s, call, i, to, pack_steps));
            VO_TRY(pack_biases(s, call, i, to));
        }
        return VISOPS_OK;
    }

    // take_steps(layer) runs a layer from its projections.
    template <typename PackSteps, typename TakeSteps>
    visops_status run(const vo_kernel *kernel, const vo_call *call, PackSteps pack_steps,
                      TakeSteps take_steps) const {
        const recurrent_shape s = vo_recurrent_shape(kernel->problem, call->desc);
        char *room = static_cast<char *>(call->workspace) + layout_.room;
        for (int64_t i = 0; i < s.layers; i++) {
            const char *packed = room;
            if (call->packed)
                packed = static_cast<const char *>(call->packed) + layout_.packed_offset(i);
            else
                VO_TRY(pack_weights(s, call, i, room, pack_steps));
            VO_TRY(project(s, call, i, packed));
            VO_TRY(take_steps(layer_of(s, call, i, packed)));
        }
        return VISOPS_OK;
    }

    const Products &products() const { return products_; }
    int64_t product_bytes() const { return layout_.projections; }

  private:
    template <typename PackSteps>
    visops_status pack_weights(const recurrent_shape &s, const vo_call *call, int64_t layer,
                               char *to, PackSteps pack_steps) const {
        VO_TRY(pack_steps(at(call, RECURRENT_W_HH, layer * recurrent_rows(&s) * s.hidden), to));
        return products_.pack_weight(projection_of(s, route_, layer),
                                     at(call, RECURRENT_W_IH, recurrent_w_ih_offset(&s, layer)),
                                     to + layout_.w_ih, call->stream);
    }

    // Null if the operand is left out.
    static char *at(const vo_call *call, int operand, int64_t index);
    visops_status pack_biases(const recurrent_shape &s, const vo_call *call, int64_t layer,
                              char *to) const;
    visops_status project(const recurrent_shape &s, const vo_call *call, int64_t layer,
                          const char *packed) const;
    Layer layer_of(const recurrent_shape &s, const vo_call *call, int64_t layer,
                   const char *packed) const;

    Products products_;
    vo_lt_state algorithms_[2]; // of the first layer's projection, and of the others'
    Route route_;
    StackLayout layout_;
};

} // namespace vo::recurrent
