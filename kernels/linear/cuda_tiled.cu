// The linear layer where cuBLASLt is missing or declines: any size and alignment, no workspace.
#include "kernels/common/fma_tiles.cuh"
#include "kernels/linear/linear.h"

namespace vo {
namespace {

struct Arguments {
    const void *input, *weight;
    void *output;
    int64_t rows, in, out;
};

template <typename T>
__global__ void __launch_bounds__(FmaTiles::kThreads) tiled(const Arguments a) {
    await_turn();
    const auto rows_of = [&](const void *matrix) {
        return [=](int64_t row) { return Line<T>{static_cast<const T *>(matrix) + row * a.in, 1}; };
    };
    FmaTiles{a.rows, a.out, a.in}.multiply(
        rows_of(a.input), rows_of(a.weight), [&](int64_t row, int64_t column, FmaTiles::Sums sums) {
#pragma unroll
            for (int i = 0; i < FmaTiles::kPart; i++)
                if (column + i < a.out)
                    static_cast<T *>(a.output)[row * a.out + column + i] = T(sums[i]);
        });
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
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, FmaTiles::kThreads,
                                                    0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_linear_desc *>(call->desc);
    return state_of<Launch<Arguments>>(kernel)(FmaTiles{desc->rows, desc->out}.grid(), call->stream,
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
