// GELU in one pass. A thread takes a few of the output's aligned packs, and the first block the
// edges. At 17 instructions an element, DRAM limits it in 16 bits too.
#include "kernels/common/activation.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ragged.cuh"
#include "kernels/gelu/gelu.h"

namespace vo {
namespace {

enum { PACKS }; // knobs
constexpr int kThreads = 256;

struct Arguments {
    const void *input;
    void *output;
    int64_t count;
};

template <typename T, visops_activation kAct, bool kAligned, int kPacks>
__global__ void __launch_bounds__(kThreads) packs(const Arguments a) {
    const T *input = static_cast<const T *>(a.input);
    T *output = static_cast<T *>(a.output);
    const Span span(output, a.count);
    const int64_t first = int64_t(blockIdx.x) * kThreads * kPacks;
    const Activation<kAct> gelu;
    await_turn();
    for_each_pack<kAligned, kPacks>(
        input + span.pack(first), kVector<T>, threadIdx.x,
        int(vo_min(kThreads * kPacks, span.packs - first)), kThreads,
        {input, a.count * int64_t(sizeof(T))}, [&](int index, uint4 bits) {
            reinterpret_cast<uint4 *>(output + span.pack(first))[index] =
                narrow<T>(gelu(widen<T>(bits)));
        });
    if (blockIdx.x == 0 && threadIdx.x < span.edges)
        output[span.edge(threadIdx.x)] = T(gelu(float(input[span.edge(threadIdx.x)])));
}

template <typename T, visops_activation kAct>
auto choose(bool aligned, int count) {
    if (aligned)
        return count == 1 ? packs<T, kAct, true, 1> : packs<T, kAct, true, 2>;
    return count == 1 ? packs<T, kAct, false, 1> : packs<T, kAct, false, 2>;
}

int64_t block_count(const vo_kernel *kernel, const visops_gelu_desc *desc) {

    return vo_ceil_div(desc->count * visops_dtype_size(desc->dtype),
                       kThreads * kernel->config.values[PACKS] * kPackBytes);
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{1}}, 1};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_gelu_desc *desc = gelu_desc_of(kernel->problem);
    VO_TRY(accept_blocks(block_count(kernel, desc)));
    kernel->guarantee.error_bound = vo_gelu_error_bound(desc);
    const auto function = with_float_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        return (desc->form == VISOPS_GELU_TANH
                    ? choose<T, VISOPS_ACT_GELU_TANH>
                    : choose<T, VISOPS_ACT_GELU>)(desc->align >= kPackBytes,
                                                  kernel->config.values[PACKS]);
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_gelu_desc *>(call->desc);
    return state_of<Launch<Arguments>>(kernel)(
        block_count(kernel, desc), call->stream,
        {call->data[GELU_INPUT], call->data[GELU_OUTPUT], desc->count});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_gelu_packs_cuda = {
    .name = "packs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 2, {1, 2}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
