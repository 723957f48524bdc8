// Arg-reduce along a short strided axis. A thread walks down one whole column, and a warp's loads
// are adjacent. So rows may start anywhere, and threads exchange nothing. DRAM limits it in f32,
// and instructions in 16 bits.
#include "kernels/ops/arg_reduce/cuda/search.cuh"

namespace vo {
namespace {

enum { BATCH, STREAMS }; // knobs: the rows in flight, and whether caches drop them first
constexpr int kThreads = 256, kMostRows = 1024;

struct Arguments {
    Search search;
    WideDivisor inner;
    int rows;
    uint32_t pitch;
};

template <typename T, int kBatch, bool kStreams>
__global__ void __launch_bounds__(kThreads) elements(const Arguments a) {
    const Search &search = a.search;
    const int64_t offset = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    const auto [outer, x] = divide(vo_min(offset, search.outputs - 1), a.inner);
    const auto *column = reinterpret_cast<const Bits<sizeof(T)> *>(search.input.begin) +
                         outer * a.rows * a.pitch + x;
    const float sign = search.negates ? -1 : 1;
    float best = -INFINITY;
    int best_row = 0;
    await_turn();
    for (int top = 0; top < a.rows; top += kBatch) {
        Bits<sizeof(T)> loaded[kBatch];
        // Loads past the end repeat the last row, which cannot beat itself.
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const auto *from = column + uint64_t(uint32_t(min(top + i, a.rows - 1))) * a.pitch;
            loaded[i] = kStreams ? __ldcs(from) : *from;
        }
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const float value = sign * float(bit_cast<T>(loaded[i]));
            best_row = beats(value, best) ? top + i : best_row;
            best = max_or_nan(best, value);
        }
    }
    if (offset < search.outputs)
        arg_store(search.index, search.output, offset, best_row);
}

template <typename T, bool kStreams>
auto elements_for(int batch) {
    return batch == 4   ? elements<T, 4, kStreams>
           : batch == 8 ? elements<T, 8, kStreams>
                        : elements<T, ARG_DEEPEST_BATCH, kStreams>;
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_arg_reduce_desc *desc = arg_desc_of(problem);
    const int64_t columns = desc->outer * desc->inner;
    // Few threads cannot hide each other's trips to memory, so each makes only one.
    const bool deep = desc->reduced > 8 && columns < kThreads * device->identity.units;
    // On a large input, streaming loads are faster only where the output is small beside it.
    const int64_t column_bytes = desc->reduced * visops_dtype_size(desc->dtype);
    const bool streams =
        column_bytes >= 128 || columns * column_bytes <= vo_last_level_cache(device);
    proposal->config = {{desc->reduced <= 4 ? 4 : deep ? ARG_DEEPEST_BATCH : 8, streams}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    if (desc->inner == 1 || desc->inner > UINT32_MAX || desc->reduced > kMostRows)
        return vo_decline("it needs inner from 2 to 2^32 - 1, and reduced up to %d", kMostRows);
    VO_TRY(accept_blocks(vo_ceil_div(desc->outer * desc->inner, kThreads)));
    const int32_t *knobs = kernel->config.values;
    const auto function = with_float_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        return knobs[STREAMS] ? elements_for<T, true>(knobs[BATCH])
                              : elements_for<T, false>(knobs[BATCH]);
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_arg_reduce_desc *>(call->desc);
    const Search search = Search::plan(desc, 1, 1).bind(call);
    return state_of<Launch<Arguments>>(kernel)(
        vo_ceil_div(search.outputs, kThreads), call->stream,
        {search, WideDivisor(desc->inner), int(desc->reduced), uint32_t(desc->inner)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_arg_reduce_elements_cuda = {
    .name = "elements",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"batch", 3, {4, 8, ARG_DEEPEST_BATCH}}, {"streams", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
