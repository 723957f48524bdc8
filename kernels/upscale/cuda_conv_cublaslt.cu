// conv_transpose2x2 on cuBLASLt, in NHWC. The left and right outputs of a pixel are contiguous, and
// evenly spaced down a column of all images. So each column is a batch, the upper and the lower
// outputs take one product each, and these write the interleaved result themselves.
#include "kernels/common/cublaslt.h"
#include "kernels/common/launch.cuh"
#include "kernels/upscale/upscale.h"

#include "core/dtype.h"

namespace vo {
namespace {

constexpr int kThreads = 256;

// Packed are the weight as [i][j, out][pitch], and then the bias as [j, out].
struct Packing {
    const void *weight, *bias;
    void *packed;
    int64_t c, out, pitch;

    __host__ __device__ int64_t weights() const { return 4 * out * pitch; }
    __host__ __device__ int64_t elements() const { return weights() + 2 * out; }
};

struct State {
    vo_lt_state lt;
    Launch<Packing> packer;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) pack_elements(const Packing p) {
    await_turn();
    const auto *weight = static_cast<const T *>(p.weight), *bias = static_cast<const T *>(p.bias);
    for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < p.elements();
         i += int64_t(gridDim.x) * kThreads) {
        const int64_t row = i / p.pitch, k = i % p.pitch;
        T value = 0;
        if (i < p.weights() && k < p.c)
            value = weight[(k * p.out + row % p.out) * 4 + row / p.out];
        else if (i >= p.weights() && bias)
            value = bias[(i - p.weights()) % p.out];
        static_cast<T *>(p.packed)[i] = value;
    }
}

Packing packing_of(const conv_desc *d) {
    return {.c = d->c, .out = d->out, .pitch = vo_round_up(d->c, 128 / vo_dtypes[d->dtype].size)};
}

vo_lt_product product_of(const conv_desc *d, int64_t images) {
    const int64_t offsets = d->align | (d->c | 2 * d->out) * vo_dtypes[d->dtype].size;
    return {.dtype = d->dtype,
            .align = int32_t(offsets & -offsets),
            .rows = images * d->h,
            .in = d->c,
            .out = 2 * d->out,
            .batches = d->w,
            .input_pitch = d->w * d->c,
            .weight_pitch = packing_of(d).pitch,
            .output_pitch = 4 * d->w * d->out,
            .input_step = d->c,
            .output_step = 2 * d->out,
            .has_bias = true};
}

visops_status uses_of(const vo_problem *problem, vo_lt_uses &uses) {
    const conv_desc *d = conv_desc_of(problem);
    uses = {{product_of(d, d->n), product_of(d, 1)}, 2};
    return d->layout == VISOPS_NHWC && d->act == VISOPS_ACT_NONE
               ? VISOPS_OK
               : vo_decline("it needs layout=nhwc and act=none");
}

visops_status propose(const vo_problem *problem, const vo_device *device,
                      const visops_preference *preference, vo_proposal *proposal) {
    vo_lt_uses uses;
    VO_TRY(uses_of(problem, uses));
    proposal->cost = 2;
    return vo_lt_propose(&uses, device, preference, &proposal->config);
}

int search(const vo_problem *problem, const vo_device *device, const visops_preference *preference,
           vo_config *configs, int capacity) {
    vo_lt_uses uses;
    return uses_of(problem, uses) == VISOPS_OK
               ? vo_lt_search(uses.products, device, preference, configs, capacity)
               : 0;
}

// Weights that come unpacked go at the start of the workspace.
visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    const int size = vo_dtypes[d->dtype].size;
    vo_lt_uses uses;
    VO_TRY(uses_of(kernel->problem, uses));
    VO_TRY(vo_lt_prepare(kernel, &uses));
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "rows by tap");
    kernel->packed_bytes = vo_round_up(packing_of(d).elements() * size, VO_BUFFER_ALIGNMENT);
    kernel->workspace_bytes += kernel->packed_bytes;
    return state_of<State>(kernel).packer.load(
        kernel->device, size == 4 ? pack_elements<uint32_t> : pack_elements<uint16_t>, kThreads, 0);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    Packing p = packing_of(conv_desc_of(kernel->problem));
    p.weight = call->data[CONV_WEIGHT];
    p.bias = call->data[CONV_BIAS];
    p.packed = packed;
    return state_of<State>(kernel).packer(strided_grid(vo_ceil_div(p.elements(), kThreads)),
                                          call->stream, p);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    if (!call->packed)
        VO_TRY(pack(kernel, call, call->workspace));
    const auto *packed = static_cast<const char *>(call->packed ? call->packed : call->workspace);
    const int64_t size = vo_dtypes[d->dtype].size, weight_bytes = packing_of(d).weights() * size;
    const vo_lt_product product = product_of(d, d->n);
    for (int i = 0; i < 2; i++) {
        const vo_lt_operands operands = {
            .input = call->data[CONV_INPUT],
            .weight = packed + i * weight_bytes / 2,
            .bias = packed + weight_bytes,
            .output = static_cast<char *>(call->data[CONV_OUTPUT]) + i * 2 * d->w * d->out * size,
            .workspace = static_cast<char *>(call->workspace) + kernel->packed_bytes,
            .workspace_bytes = kernel->workspace_bytes - kernel->packed_bytes};
        VO_TRY(vo_lt_run(kernel, &product, &operands, call->stream));
    }
    return VISOPS_OK;
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_cublaslt = {
    .name = "cublaslt",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUBLASLT,
    .knobs = VO_LT_KNOBS,
    .propose = vo::propose,
    .search = vo::search,
    .prepare = vo::prepare,
    .pack = vo::pack,
    .run = vo::run,
};
