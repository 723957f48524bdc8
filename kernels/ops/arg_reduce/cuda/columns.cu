// Arg-reduce along a strided axis. A thread takes a pack of columns and every `lanes`-th row. The
// threads' winners are reduced in shared memory, from where the indices are stored in order. DRAM
// limits it.
#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/ops/arg_reduce/cuda/search.cuh"

namespace vo {
namespace {

enum { LANES, BATCH, PREFETCH }; // knobs
constexpr int kThreads = 256, kPrefetchedRows = 4;

struct Arguments {
    Search search;
    WideDivisor row_packs;
    int across;      // packs of columns in a block; a power of two
    int prefetchers; // the first wave, which may overlap the previous kernel
};

template <typename T, bool kAligned, int kBatch, bool kStreams = false>
__global__ void __launch_bounds__(kThreads) columns(const Arguments a) {
    constexpr int N = kVector<T>;
    __shared__ Winner winners[N][kThreads + 1];
    __shared__ int64_t offsets[kThreads];
    __shared__ int widths[kThreads];
    const Search &search = a.search;
    const int x = threadIdx.x & (a.across - 1), lane = threadIdx.x / a.across,
              lanes = kThreads / a.across;
    const int block = blockIdx.x / search.chunks, chunk = blockIdx.x % search.chunks;
    const auto [outer, pack] = divide(int64_t(block) * a.across + x, a.row_packs);
    const int64_t offset = outer * search.inner + pack * N;
    const int length = offset < search.outputs ? search.length_of(chunk) : 0;
    const T *start =
        reinterpret_cast<const T *>(search.input.begin) +
        (outer * search.reduced + int64_t(chunk) * search.chunk_length) * search.inner + pack * N;

    float best[N];
    int best_row[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        best[i] = -INFINITY;
        best_row[i] = lane;
    }
    if (int(blockIdx.x) < a.prefetchers)
        for (int i = 0, row = lane; i < kPrefetchedRows && row < length; i++, row += lanes)
            prefetch_to_l2(start + row * search.inner);
    await_turn();
    for_each_pack<kAligned, kBatch, kStreams>(
        start, search.inner, lane, length, lanes, search.input, [&](int row, uint4 bits) {
            const Floats<T> values = search.values<T>(bits);
#pragma unroll
            for (int i = 0; i < N; i++) {
                best_row[i] = beats(values[i], best[i]) ? row : best_row[i];
                best[i] = max_or_nan(best[i], values[i]);
            }
        });

    // A thread without rows reports -inf at a row past the end, which loses every tie.
#pragma unroll
    for (int i = 0; i < N; i++)
        winners[i][threadIdx.x] = Winner::of(best[i], best_row[i]);
    offsets[threadIdx.x] = offset;
    widths[threadIdx.x] = length ? int(vo_min(N, search.inner - pack * N)) : 0;
    __syncthreads();
    for (unsigned column = threadIdx.x; column < a.across * N; column += kThreads) {
        const int owner = column / N, i = column % N;
        Winner winner = winners[i][owner];
        for (int other = owner + a.across; other < kThreads; other += a.across)
            winner = merge(winner, winners[i][other]);
        if (i < widths[owner])
            search.store_winner(offsets[owner] + i, chunk, winner);
    }
}

struct State : SearchLaunches<Arguments> {
    int across, prefetchers;
};

int64_t row_packs(const visops_arg_reduce_desc *desc) {
    return vo_ceil_div(desc->inner * visops_dtype_size(desc->dtype), kPackBytes);
}

int64_t column_blocks(const visops_arg_reduce_desc *desc, int across) {
    return vo_ceil_div(desc->outer * row_packs(desc), across);
}

// More lanes until the device is full, while each has some rows and a warp reads whole cache lines.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_arg_reduce_desc *desc = arg_desc_of(problem);
    int lanes = 1;
    const auto rows = [&] { return vo_ceil_div(desc->reduced, lanes); };
    const auto blocks_in_sm = [&] {
        return column_blocks(desc, kThreads / lanes) / device->identity.units;
    };
    while (lanes < 32 &&
           (8 * lanes <= desc->reduced ? blocks_in_sm() < 3 : rows() > 2 && blocks_in_sm() == 0))
        lanes *= 2;
    // A deep batch takes more registers, and pays where it makes a lane's rows one trip to memory.
    const bool deep = blocks_in_sm() < 3 && rows() > 4 && rows() <= 8;
    proposal->config = {{lanes, deep ? 8 : 4, 1}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    // Chunks this long keep the workspace under a hundredth of the input.
    constexpr int kChunkGrain = 512;
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    if (desc->inner == 1)
        return vo_decline("it needs inner above 1");
    State &state = state_of<State>(kernel);
    state.across = int(vo_min(kThreads / kernel->config.values[LANES],
                              vo_power_of_two(desc->outer * row_packs(desc))));
    const int64_t blocks = column_blocks(desc, state.across);
    state.search =
        Search::plan(desc, 4 * kernel->device->identity.units / vo_max(blocks, 1), kChunkGrain);
    VO_TRY(accept_blocks(blocks * state.search.chunks));
    // Streaming loads are faster only where the output is small beside the input.
    const bool streams = desc->reduced * visops_dtype_size(desc->dtype) >= 128;
    const auto function = with_float_type(desc->dtype, [&](auto zero) {
        using T = decltype(zero);
        const bool deep = kernel->config.values[BATCH] == 8;
        if (desc->align < kPackBytes || desc->inner % kVector<T>)
            return deep ? columns<T, false, 4> : columns<T, false, 2>;
        if (streams)
            return deep ? columns<T, true, 8, true> : columns<T, true, 4, true>;
        return deep ? columns<T, true, 8> : columns<T, true, 4>;
    });
    VO_TRY(state.load(kernel, function, kThreads));
    state.prefetchers = 0;
    return kernel->config.values[PREFETCH]
               ? state.scan.count_resident(kernel->device, state.prefetchers)
               : VISOPS_OK;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_arg_reduce_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    return state(
        column_blocks(desc, state.across) * state.search.chunks, call->stream,
        {state.search.bind(call), WideDivisor(row_packs(desc)), state.across, state.prefetchers});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_arg_reduce_columns_cuda = {
    .name = "columns",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"lanes", 6, {1, 2, 4, 8, 16, 32}}, {"batch", 2, {4, 8}}, {"prefetch", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
