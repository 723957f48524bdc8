// Arg-reduce along a short strided axis. A thread walks down a few whole columns, an element at a
// time, and a warp's loads are adjacent. So rows may start anywhere, and threads exchange nothing.
// DRAM limits it in f32, and instructions in 16 bits.
#include "kernels/ops/arg_reduce/cuda/search.cuh"

namespace vo {
namespace {

enum { COLUMNS, BATCH, STREAMS }; // knobs: of a thread, and the rows that it has in flight
constexpr int kThreads = 256, kMostRows = 1024;

struct Arguments {
    Search search;
    WideDivisor inner;
    int rows;
    uint32_t pitch;
};

template <typename T, int kColumns, int kBatch, bool kStreams>
__global__ void __launch_bounds__(kThreads) elements(const Arguments a) {
    const Search &search = a.search;
    const int64_t first = int64_t(blockIdx.x) * kColumns * kThreads + threadIdx.x;
    const Bits<sizeof(T)> *columns[kColumns];
    float best[kColumns];
    int best_row[kColumns];
#pragma unroll
    for (int c = 0; c < kColumns; c++) {
        const auto [outer, x] = divide(vo_min(first + c * kThreads, search.outputs - 1), a.inner);
        columns[c] = reinterpret_cast<const Bits<sizeof(T)> *>(search.input.begin) +
                     outer * a.rows * a.pitch + x;
        best[c] = -INFINITY;
        best_row[c] = 0;
    }
    const float sign = search.negates ? -1 : 1;
    await_turn();
    for (int top = 0; top < a.rows; top += kBatch) {
        Bits<sizeof(T)> loaded[kBatch][kColumns];
        // Loads past the end repeat the last row, which cannot beat itself.
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const uint64_t offset = uint64_t(uint32_t(min(top + i, a.rows - 1))) * a.pitch;
#pragma unroll
            for (int c = 0; c < kColumns; c++)
                loaded[i][c] = kStreams ? __ldcs(columns[c] + offset) : columns[c][offset];
        }
#pragma unroll
        for (int i = 0; i < kBatch; i++)
#pragma unroll
            for (int c = 0; c < kColumns; c++) {
                const float value = sign * float(bit_cast<T>(loaded[i][c]));
                best_row[c] = beats(value, best[c]) ? top + i : best_row[c];
                best[c] = max_or_nan(best[c], value);
            }
    }
#pragma unroll
    for (int c = 0; c < kColumns; c++)
        if (first + c * kThreads < search.outputs)
            arg_store(search.index, search.output, first + c * kThreads, best_row[c]);
}

template <typename T, int kColumns, bool S>
auto elements_for(int batch) {
    return batch == 4    ? elements<T, kColumns, 4, S>
           : batch == 8  ? elements<T, kColumns, 8, S>
           : batch == 12 ? elements<T, kColumns, 12, S>
                         : elements<T, kColumns, 24, S>;
}

int64_t block_count(const vo_kernel *kernel, int64_t outputs) {
    return vo_ceil_div(outputs, kernel->config.values[COLUMNS] * kThreads);
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->config = {{2, 8, 1}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    if (desc->inner == 1 || desc->inner > UINT32_MAX || desc->reduced > kMostRows)
        return vo_decline("it needs inner from 2 to 2^32 - 1, and reduced up to %d", kMostRows);
    VO_TRY(accept_blocks(block_count(kernel, desc->outer * desc->inner)));
    const int32_t *knobs = kernel->config.values;
    const auto function = with_float_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        if (knobs[STREAMS])
            return knobs[COLUMNS] == 1   ? elements_for<T, 1, true>(knobs[BATCH])
                   : knobs[COLUMNS] == 2 ? elements_for<T, 2, true>(knobs[BATCH])
                                         : elements_for<T, 4, true>(knobs[BATCH]);
        return knobs[COLUMNS] == 1   ? elements_for<T, 1, false>(knobs[BATCH])
               : knobs[COLUMNS] == 2 ? elements_for<T, 2, false>(knobs[BATCH])
                                     : elements_for<T, 4, false>(knobs[BATCH]);
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_arg_reduce_desc *>(call->desc);
    const Search search = Search::plan(desc, 1, 1).bind(call);
    return state_of<Launch<Arguments>>(kernel)(
        block_count(kernel, search.outputs), call->stream,
        {search, WideDivisor(desc->inner), int(desc->reduced), uint32_t(desc->inner)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_arg_reduce_elements_cuda = {
    .name = "elements",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"columns", 3, {1, 2, 4}}, {"batch", 4, {4, 8, 12, 24}}, {"streams", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
