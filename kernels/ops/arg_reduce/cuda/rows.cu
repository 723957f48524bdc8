// Arg-reduce along contiguous rows. A team of threads reads a row in aligned packs. Each thread
// keeps the pack with its best value, and looks inside it only at the end. The variants differ in
// the team: some threads of a block, a cluster, or a block for each chunk of a row. DRAM limits
// them, and latency where there are few rows.
#include "kernels/cuda/cluster.cuh"
#include "kernels/ops/arg_reduce/cuda/search.cuh"

namespace vo {
namespace {

enum { LANES };           // knobs of `rows`
enum { BLOCKS, THREADS }; // of `cluster`; `parts` has the first, for each multiprocessor
constexpr int kThreads = 256, kBatch = 4;

struct Arguments {
    Search search;
    int lanes;  // of a team in each block
    int blocks; // of a team
    bool prefetches;
};

template <typename T>
__device__ Winner scan(const Search &search, const T *row, int length, int lane, int lanes) {
    const Span span(row, length);
    const uint4 *packs = reinterpret_cast<const uint4 *>(row + span.head);
    Winner winner = {};
    const auto edge_value = [&](int edge) { return row[span.edge(edge)]; };
    T edge = lane < span.edges ? edge_value(lane) : T(); // in flight during the packs

    float best = -INFINITY;
    uint4 best_bits = {};
    int best_pack = lane;
    for_each_pack<true, kBatch>(packs, 1, lane, int(span.packs), lanes, {},
                                [&](int pack, uint4 bits) {
                                    const Floats<T> values = search.values<T>(bits);
                                    float largest = values[0];
#pragma unroll
                                    for (int i = 1; i < kVector<T>; i++)
                                        largest = max_or_nan(largest, values[i]);
                                    if (pack == lane || beats(largest, best)) {
                                        best = largest;
                                        best_bits = bits;
                                        best_pack = pack;
                                    }
                                });
    if (lane < span.packs) {
        const Floats<T> values = search.values<T>(best_bits);
        int within = 0;
#pragma unroll
        for (int i = kVector<T> - 1; i >= 0; i--)
            within = values[i] < best || (best != best && values[i] == values[i]) ? within : i;
        winner = Winner::of(best, int(span.pack(best_pack)) + within);
    }
    for (int index = lane; index < span.edges; index += lanes) {
        const float value = index == lane ? edge : edge_value(index);
        winner = merge(winner, Winner::of(search.negates ? -value : value, int(span.edge(index))));
    }
    return winner;
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads) rows(const Arguments a) {
    const Search &search = a.search;
    const int lanes = a.lanes * a.blocks;
    const int64_t thread = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const int64_t team = thread >> (__ffs(lanes) - 1);
    const int lane = int(thread) & (lanes - 1);
    const int64_t row = search.chunks == 1 ? team : unsigned(team) / unsigned(search.chunks);
    const int chunk = int(team - row * search.chunks);
    const T *start = reinterpret_cast<const T *>(search.input.begin) + row * search.reduced +
                     int64_t(chunk) * search.chunk_length;
    const Cluster cluster(a.blocks);
    // With programmatic dependent launch, this overlaps the previous kernel. L2 is never stale.
    if (a.prefetches && row < search.outputs && lane < search.length_of(chunk) / kVector<T>)
        prefetch_to_l2(start + lane * kVector<T>);
    await_turn();
    Winner winner =
        row < search.outputs ? scan(search, start, search.length_of(chunk), lane, lanes) : Winner{};
    winner = reduce_in_block(winner, a.lanes);
    winner = cluster.reduce(winner);
    if (lane == 0 && row < search.outputs)
        search.store_winner(row, chunk, winner);
}

struct State : SearchLaunches<Arguments> {
    int lanes, blocks, resident;

    int64_t block_count(const Search &live) const {
        return vo_ceil_div(live.outputs * live.chunks * lanes, scan.threads) * blocks;
    }
};

visops_status prepare_teams(vo_kernel *kernel, int threads, int lanes, int blocks, int64_t chunks) {
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    if (desc->inner != 1)
        return vo_decline("it needs inner=1");
    State &state = state_of<State>(kernel);
    state.search =
        Search::plan(desc, chunks, kThreads * kPackBytes / int(visops_dtype_size(desc->dtype)));
    state.lanes = lanes;
    state.blocks = blocks;
    VO_TRY(state.load(kernel,
                      with_float_type(desc->dtype, [](auto zero) { return &rows<decltype(zero)>; }),
                      threads));
    VO_TRY(accept_blocks(state.block_count(state.search)));
    VO_TRY(state.scan.form_clusters(kernel->device, blocks, state.resident));
    state.resident *= blocks;
    return VISOPS_OK;
}

int64_t row_packs(const vo_problem *problem) {
    const visops_arg_reduce_desc *desc = arg_desc_of(problem);
    return vo_ceil_div(desc->reduced * visops_dtype_size(desc->dtype), kPackBytes);
}

visops_status propose_rows(const vo_problem *problem, const vo_device *device,
                           const visops_preference *, vo_proposal *proposal) {
    const int64_t packs = row_packs(problem), rows = arg_desc_of(problem)->outer;
    int lanes = int(vo_min(vo_power_of_two(vo_ceil_div(packs, 3 * kBatch)), kThreads));
    if (lanes > 2 * kWarp)
        lanes = rows < 16 * device->identity.units ? kThreads : 2 * kWarp;
    // Few rows take as long as one of them, so they spread over idle threads.
    for (const int wider : {2, 4, 8, 16, kWarp, 2 * kWarp, kThreads})
        if (wider < 2 * vo_max(packs, kWarp) && rows <= 384 * device->identity.units / wider)
            lanes = int(vo_max(lanes, wider));
    proposal->config = {{lanes}};
    return VISOPS_OK;
}

visops_status prepare_rows(vo_kernel *kernel) {
    return prepare_teams(kernel, kThreads, kernel->config.values[LANES], 1, 1);
}

// Up to two blocks for each multiprocessor. One that has its own to itself may be larger.
visops_status propose_cluster(const vo_problem *problem, const vo_device *device,
                              const visops_preference *, vo_proposal *proposal) {
    const int64_t rows = arg_desc_of(problem)->outer, units = device->identity.units;
    int blocks = 8;
    while (blocks > 2 && blocks * rows > 2 * units)
        blocks /= 2;
    const bool is_large = blocks * rows <= units && row_packs(problem) > blocks * kThreads * kBatch;
    proposal->config = {{blocks, is_large ? 2 * kThreads : kThreads}};
    return VISOPS_OK;
}

visops_status prepare_cluster(vo_kernel *kernel) {
    const int32_t *knobs = kernel->config.values;
    return prepare_teams(kernel, knobs[THREADS], knobs[THREADS], knobs[BLOCKS], 1);
}

visops_status propose_parts(const vo_problem *, const vo_device *, const visops_preference *,
                            vo_proposal *proposal) {
    proposal->config = {{4}};
    return VISOPS_OK;
}

visops_status prepare_parts(vo_kernel *kernel) {
    const int64_t blocks = kernel->config.values[BLOCKS] * kernel->device->identity.units;
    return prepare_teams(kernel, kThreads, kThreads, 1,
                         blocks / vo_max(arg_desc_of(kernel->problem)->outer, 1));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Search search = state.search.bind(call);
    const int64_t blocks = state.block_count(search);
    return state(blocks, call->stream,
                 {search, state.lanes, state.blocks, blocks <= state.resident});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_arg_reduce_rows_cuda = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"lanes", 8, {1, 2, 4, 8, 16, 32, 64, 256}}},
    .propose = vo::propose_rows,
    .prepare = vo::prepare_rows,
    .run = vo::run,
};

extern "C" const vo_variant vo_arg_reduce_cluster_cuda = {
    .name = "cluster",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 90,
    .knobs = {{"blocks", 3, {2, 4, 8}}, {"threads", 2, {256, 512}}},
    .propose = vo::propose_cluster,
    .prepare = vo::prepare_cluster,
    .run = vo::run,
};

extern "C" const vo_variant vo_arg_reduce_parts_cuda = {
    .name = "parts",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"blocks", 2, {4, 8}}},
    .propose = vo::propose_parts,
    .prepare = vo::prepare_parts,
    .run = vo::run,
};
