// The linear layer where cuBLASLt is missing or declines: any size and alignment, no workspace. A
// block takes 64x64 tiles of the output through shared memory and a thread 4x4 of each, on the
// plain FMA units. Shared-memory loads limit it.
#include "kernels/common/launch.cuh"
#include "kernels/linear/linear.h"

namespace vo {
namespace {

constexpr int kTile = 64, kDepth = 16, kPart = 4;
constexpr int kAcross = kTile / kPart, kThreads = kAcross * kAcross;

struct Arguments {
    const void *input, *weight;
    void *output;
    int64_t rows, in, out;
};

using Slice = Pack<float, kPart>[kDepth][kAcross + 1];

template <typename T>
__device__ void load_slice(Slice &slice, const void *matrix, int64_t rows, int64_t in,
                           int64_t first_row, int64_t first_k) {
    for (int i = threadIdx.x; i < kTile * kDepth; i += kThreads) {
        const int row = i / kDepth, k = i % kDepth;
        const bool inside = first_row + row < rows && first_k + k < in;
        slice[k][row / kPart][row % kPart] =
            inside ? float(static_cast<const T *>(matrix)[(first_row + row) * in + first_k + k])
                   : 0;
    }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) tiled(const Arguments a) {
    __shared__ Slice inputs, weights;
    await_turn();
    const int y = threadIdx.x / kAcross, x = threadIdx.x % kAcross;
    const int64_t across = vo_ceil_div(a.out, kTile);
    for (int64_t tile = blockIdx.x; tile < vo_ceil_div(a.rows, kTile) * across; tile += gridDim.x) {
        const int64_t first_row = tile / across * kTile, first_column = tile % across * kTile;
        Pack<float, kPart> sums[kPart] = {};
        for (int64_t first_k = 0; first_k < a.in; first_k += kDepth) {
            load_slice<T>(inputs, a.input, a.rows, a.in, first_row, first_k);
            load_slice<T>(weights, a.weight, a.out, a.in, first_column, first_k);
            __syncthreads();
#pragma unroll
            for (int k = 0; k < kDepth; k++)
#pragma unroll
                for (int i = 0; i < kPart; i++)
                    accumulate(sums[i], inputs[k][y][i], weights[k][x]);
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < kPart * kPart; i++) {
            const int64_t row = first_row + y * kPart + i / kPart;
            const int64_t column = first_column + x * kPart + i % kPart;
            if (row < a.rows && column < a.out)
                static_cast<T *>(a.output)[row * a.out + column] = T(sums[i / kPart][i % kPart]);
        }
    }
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->cost = 30;
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    kernel->guarantee.error_bound = vo_error_bound(desc->dtype, desc->in);
    const auto function =
        with_float_type(desc->dtype, [](auto zero) { return &tiled<decltype(zero)>; });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_linear_desc *>(call->desc);
    const int64_t tiles = vo_ceil_div(desc->rows, kTile) * vo_ceil_div(desc->out, kTile);
    return state_of<Launch<Arguments>>(kernel)(strided_grid(tiles), call->stream,
                                               {call->data[LINEAR_INPUT], call->data[LINEAR_WEIGHT],
                                                call->data[LINEAR_OUTPUT], desc->rows, desc->in,
                                                desc->out});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_tiled_cuda = {
    .name = "tiled",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
