// GELU in one pass. A thread takes one of the output's aligned packs, and the first block the
// edges. At 17 instructions an element, DRAM limits it in 16 bits too.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ragged.cuh"
#include "kernels/ops/gelu/gelu.h"

namespace vo {
namespace {

constexpr int kThreads = 256;

struct Arguments {
    const void *input;
    void *output;
    int64_t count;
};

template <typename T, visops_activation kAct, bool kAligned>
__global__ void __launch_bounds__(kThreads) packs(const Arguments a) {
    const T *input = static_cast<const T *>(a.input);
    T *output = static_cast<T *>(a.output);
    const Span span(output, a.count);
    const int64_t first = int64_t(blockIdx.x) * kThreads;
    const Activation<kAct> gelu;
    await_turn();
    for_each_pack<kAligned, 1>(input + span.pack(first), kVector<T>, threadIdx.x,
                               int(vo_min(kThreads, span.packs - first)), kThreads,
                               {input, a.count * int64_t(sizeof(T))}, [&](int index, uint4 bits) {
                                   reinterpret_cast<uint4 *>(output + span.pack(first))[index] =
                                       narrow<T>(gelu(widen<T>(bits)));
                               });
    if (blockIdx.x == 0 && threadIdx.x < span.edges)
        output[span.edge(threadIdx.x)] = T(gelu(float(input[span.edge(threadIdx.x)])));
}

template <typename T, visops_activation kAct>
auto choose(bool aligned) {
    return aligned ? packs<T, kAct, true> : packs<T, kAct, false>;
}

int64_t block_count(const visops_gelu_desc *desc) {
    return vo_ceil_div(desc->count * visops_dtype_size(desc->dtype), kThreads * kPackBytes);
}

visops_status prepare(vo_kernel *kernel) {
    const visops_gelu_desc *desc = gelu_desc_of(kernel->problem);
    VO_TRY(accept_blocks(block_count(desc)));
    kernel->guarantee.error_bound = vo_gelu_error_bound(desc);
    const auto function = with_float_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        const bool aligned = desc->align >= kPackBytes;
        return desc->form == VISOPS_GELU_TANH ? choose<T, VISOPS_ACT_GELU_TANH>(aligned)
                                              : choose<T, VISOPS_ACT_GELU>(aligned);
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_gelu_desc *>(call->desc);
    return state_of<Launch<Arguments>>(kernel)(
        block_count(desc), call->stream,
        {call->data[GELU_INPUT], call->data[GELU_OUTPUT], desc->count});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_gelu_packs_cuda = {
    .name = "packs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
