// Short windows and sequences on wgmma, in 16 bits. A block is one warpgroup. It gathers all of a
// window's keys and values once, and takes its queries 64 at a time, each with a softmax in one
// pass. Nothing is pipelined within it, as the multiprocessor's other blocks fill the gaps.
#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/cuda/swizzle.cuh"
#include "kernels/ops/attention/cuda/copier.cuh"
#include "kernels/ops/attention/cuda/launcher.cuh"
#include "kernels/ops/attention/cuda/relative.cuh"
#include "kernels/ops/attention/cuda/rows.cuh"

#include <algorithm>

namespace vo::attention {
namespace {

enum { QUERIES }; // the knob: the most of a block

constexpr int kMostWidth = kBoxColumns + 16;
constexpr int kFewestKeys = 64; // of a tile; those kernels also take segments
// With a relative bias, a window's keys have this pitch, so a lane meets the same columns in each
// row.
constexpr int kPitch = 16, kTableRows = 2 * kPitch, kMostRelativeRows = 14;

// B in shared memory: 64 swizzled columns, and then those of one more step as plain core matrices.
template <int kWidth>
struct Tile {
    static constexpr bool kHasTail = kWidth > kBoxColumns;

    uint32_t box, tail;
    int rows; // of the tile that this may be the end of

    __device__ Tile(uint32_t address, int count)
        : box(address), tail(address + count * kSwizzleBytes), rows(count) {}

    __device__ Tile from(int row) const {
        Tile rest = *this;
        rest.box += row * kSwizzleBytes, rest.tail += row * 16;
        return rest;
    }

    __device__ uint32_t at(int row, int pack) const {
        return kHasTail && pack >= 8 ? tail + ((pack - 8) * rows + row) * 16
                                     : box + swizzled(row, pack);
    }

    // d += a * tile^T, or without `accumulates` d = a * tile^T
    template <typename T, int kN>
    __device__ __forceinline__ void score(Accumulator<kN> &d, Operand<kWidth / 16> &a,
                                          bool accumulates) const {
        fence_registers(d.values);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < kWidth / 16; step++)
            wgmma<T>(d.values, a.steps[step],
                     step < 4 ? MatrixDescriptor::swizzled(box) + step * kStepBytes
                              : MatrixDescriptor::unswizzled(tail, rows * 16, 128),
                     accumulates || step);
        wgmma_commit_group();
        wgmma_wait_group<0>();
        fence_registers(d.values);
    }

    // The same with a * tile.
    template <typename T, int kSteps>
    __device__ __forceinline__ void average(Accumulator<kWidth> &d, Operand<kSteps> &a,
                                            bool accumulates) const {
        auto &left = reinterpret_cast<float(&)[kBoxColumns / 2]>(d.values[0]);
        auto &right = reinterpret_cast<float(&)[8]>(d.values[kWidth / 2 - 8]);
#pragma unroll
        for (int step = 0; step < kSteps; step++)
            fence_registers(a.steps[step]);
        fence_registers(d.values);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < kSteps; step++) {
            wgmma<T, Major::kN>(left, a.steps[step],
                                MatrixDescriptor::swizzled(box) + step * 16 * kSwizzleBytes,
                                accumulates || step);
            if constexpr (kHasTail)
                wgmma<T, Major::kN>(right, a.steps[step],
                                    MatrixDescriptor::unswizzled(tail, 128, rows * 16) +
                                        step * 16 * 16,
                                    accumulates || step);
        }
        wgmma_commit_group();
        wgmma_wait_group<0>();
        fence_registers(d.values);
    }
};

// A warp's queries pass through a buffer of its own, and then their relative bias does.
template <int kWidth, int kKeys, bool kIsRelative>
struct Layout {
    static constexpr int kTileBytes = (kKeys * 2 * kWidth + 1023) / 1024 * 1024;
    static constexpr int kTablesBytes = kIsRelative * 2 * kTableRows * 2 * kWidth;
    static constexpr int kQueryPitch = Rows::pitch_for(2 * kWidth);
    static constexpr int kBufferBytes =
        std::max(kWarpRows * kQueryPitch, (kPitch + kMostRelativeRows) * AxisBias::kBytesOfKey);
    static constexpr int kBytes = 2 * kTileBytes + kTablesBytes + 4 * kBufferBytes;
    // As many as a multiprocessor has the shared memory for, or with the fewest keys the registers.
    static constexpr int kBlocks = std::min(228 * 1024 / (kBytes + 1024), 5);
};

// Each score starts as the sum of its two biases, which also mask the padding.
template <int kKeys>
__device__ __forceinline__ void
begin_with_bias(Accumulator<kKeys> &scores, const Accumulator<2 * kTableRows> &products,
                const Work &work, const Task &task, int first_query, uint32_t buffer) {
    const AxisBias across(buffer), down(buffer + kPitch * AxisBias::kBytesOfKey);
    const int height = int(work.call.shape.window_rows),
              width = int(work.call.shape.window_columns);
    const Point upper = task.queries.at(first_query + scores.row_of(0)),
                lower = task.queries.at(first_query + scores.row_of(1));
    down.file(columns_of<kTableRows>(products), 0, {upper.y + height - 1, lower.y + height - 1},
              task.keys.rows, work.bias_gain);
    across.file(columns_of<kTableRows>(products, kTableRows), 0,
                {upper.x + width - 1, lower.x + width - 1}, task.keys.columns, work.bias_gain);
    down.mask(task.keys.rows, kKeys / kPitch);
    across.mask(task.keys.columns, kPitch);
    __syncwarp();
    RowPair of_column[kPitch / 4];
#pragma unroll
    for (int slot = 0; slot < kPitch / 4; slot++)
        of_column[slot] = across.at(scores.column_of(slot));
#pragma unroll
    for (int slot = 0; slot < scores.kSlots; slot++) {
        const RowPair of_row = down.at(slot / (kPitch / 4));
#pragma unroll
        for (int half = 0; half < 2; half++)
            scores.at(half, slot) = of_row[half] + of_column[slot % (kPitch / 4)][half];
    }
}

__device__ __forceinline__ void await_tiles() {
    cp_async_commit_group();
    cp_async_wait_group<0>();
    fence_proxy_async();
    __syncthreads();
}

template <typename T, int kWidth, int kKeys, bool kIsRelative>
__global__ void __launch_bounds__(kWarpgroup, Layout<kWidth, kKeys, kIsRelative>::kBlocks)
    windows(const __grid_constant__ Work work) {
    using Own = Layout<kWidth, kKeys, kIsRelative>;
    extern __shared__ __align__(1024) uint4 tile_memory[];
    const uint32_t memory = shared_address(tile_memory);
    const Tile<kWidth> keys(memory, kKeys), values(memory + Own::kTileBytes, kKeys),
        tables(memory + 2 * Own::kTileBytes, 2 * kTableRows);
    // A window's last queries may leave warps idle, which should not all share a scheduler.
    const int slice = kept((threadIdx.x / kWarp + blockIdx.x) % 4);
    const Rows queries = {tables.box + Own::kTablesBytes + slice * Own::kBufferBytes,
                          Own::kQueryPitch};

    await_turn();
    const int number = work.tasks.latest_first(work.call.shape, blockIdx.x);
    const Task task = kKeys == kFewestKeys ? work.tasks.at(work.call, number)
                                           : work.tasks.outside_segments(work.call.shape, number);
    if (task.is_empty())
        return;
    const Copier<T, kWidth> of_warp(work.call, task, 1, threadIdx.x % kWarp, kWarp),
        of_block(work.call, task, 1, threadIdx.x, kWarpgroup);
    constexpr Reuse kReuse = kKeys == kFewestKeys ? Reuse::kOnce : Reuse::kShared;
    of_warp.template fetch_queries<kReuse>(queries, task.first_query + slice * kWarpRows,
                                           kWarpRows);
    if (kIsRelative)
        of_block.fetch_tables(tables, tables.from(kTableRows), 0, kTableRows);
    of_block.template fetch_keys<kReuse>(keys, values, 0, kKeys);
    await_tiles();

    const int count = min(work.tasks.cut().queries, task.queries.count() - task.first_query);
#pragma unroll 1
    for (int first = 0; first < count; first += kWarpgroupRows) {
        const int row = first + slice * kWarpRows;
        auto q = queries.as_a<kWidth / 16>();
        Accumulator<kKeys> scores;
        if constexpr (kIsRelative) {
            Accumulator<2 * kTableRows> products;
            tables.template score<T>(products, q, false);
            __syncwarp();
            begin_with_bias(scores, products, work, task, task.first_query + row, queries.address);
        }
        keys.template score<T>(scores, q, kIsRelative);
        __syncwarp();
        if (row + kWarpgroupRows < count)
            of_warp.fetch_queries(queries, task.first_query + row + kWarpgroupRows, kWarpRows);
        cp_async_commit_group();

        OnlineSoftmax<T> softmax;
        if (row < count) {
            if (!kIsRelative && task.end_key < kKeys - 16)
                mask_from(scores, task.end_key);
            else if (!kIsRelative)
                mask_from<kKeys - 16>(scores, task.end_key);
            softmax.weigh(scores, work.factor);
        }
        auto weights = as_operand<T, kKeys / 16>(scores);
        Accumulator<kWidth> sums;
        values.template average<T>(sums, weights, false);
        // A longer segment has its block to these queries. Few keys at a time spare registers.
#pragma unroll 1
        for (int key = kKeys; kKeys == kFewestKeys && key < task.end_key; key += 16) {
            if (key % kKeys == 0) {
                __syncthreads();
                of_block.fetch_keys(keys, values, key, kKeys);
                await_tiles();
            }
            Accumulator<16> more;
            q = queries.as_a<kWidth / 16>();
            keys.from(key % kKeys).template score<T>(more, q, false);
            mask_from(more, task.end_key - key);
            scale_rows(sums, softmax.weigh(more, work.factor));
            auto further = as_operand<T, 1>(more);
            values.from(key % kKeys).template average<T>(sums, further, true);
        }
        if (row < count)
            store_results(work.call, task, row, 0, 0, softmax, sums);
        cp_async_wait_group<0>();
        __syncwarp();
    }
}

struct Instance {
    int width, keys;
    bool is_relative;
    int shared_bytes;
    void (*in_f16)(Work), (*in_bf16)(Work);
};

template <int kWidth, int kKeys, bool kIsRelative = false>
constexpr Instance instance = {kWidth,
                               kKeys,
                               kIsRelative,
                               Layout<kWidth, kKeys, kIsRelative>::kBytes,
                               windows<__half, kWidth, kKeys, kIsRelative>,
                               windows<__nv_bfloat16, kWidth, kKeys, kIsRelative>};

// The cheapest first.
const Instance kInstances[] = {
    instance<kBoxColumns, kFewestKeys>,
    instance<kMostWidth, kFewestKeys>,
    instance<kBoxColumns, 208>,
    instance<kMostWidth, 208>,
    instance<kBoxColumns, kMostRelativeRows * kPitch, true>,
    instance<kMostWidth, kMostRelativeRows * kPitch, true>,
};

visops_status find_instance(const vo_problem *problem, const Instance *&found) {
    VO_TRY(accept(problem, kMostWidth));
    const attention_shape s = vo_attention_shape(problem);
    if (s.dtype == VISOPS_F32 || s.has_bias)
        return vo_decline("it takes f16 and bf16, without `bias`");
    for (const Instance &i : kInstances) {
        const bool has_room = s.is_relative
                                  ? s.window_columns <= kPitch && s.window_rows <= kMostRelativeRows
                                  : s.segments || attention_most_keys(&s) <= i.keys;
        if (found = &i; has_room && i.width >= s.width && i.is_relative == s.is_relative)
            return VISOPS_OK;
    }
    return vo_decline("it takes up to 208 keys, or with relative=1 windows of up to 14x16");
}

Cut cut_of(const Instance &i, int queries) {
    return {queries, 1, 1, i.keys, 1, i.is_relative ? kPitch : 1};
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const Instance *i;
    VO_TRY(find_instance(problem, i));
    const attention_shape s = vo_attention_shape(problem);
    int queries = s.segments ? kWarpgroupRows : 4 * kWarpgroupRows;
    while (queries > kWarpgroupRows &&
           Tasks::count_of(s, cut_of(*i, queries)) < 1.5 * device->identity.units)
        queries /= 2;
    proposal->config = {{queries}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const Instance *i;
    VO_TRY(find_instance(kernel->problem, i));
    if (vo_attention_shape(kernel->problem).segments &&
        kernel->config.values[QUERIES] > kWarpgroupRows)
        return vo_decline("in segments, a block takes 64 queries");
    UnsplitState &state = state_of<UnsplitState>(kernel);
    VO_TRY(state.launcher.prepare(kernel, cut_of(*i, kernel->config.values[QUERIES])));
    return state.launch.load(
        kernel->device, kernel->problem->desc.common.dtype == VISOPS_F16 ? i->in_f16 : i->in_bf16,
        kWarpgroup, i->shared_bytes);
}

} // namespace
} // namespace vo::attention

extern "C" const vo_variant vo_attention_windows_cuda = {
    .name = "windows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 90,
    .knobs = {{"queries", 3, {64, 128, 256}}},
    .propose = vo::attention::propose,
    .prepare = vo::attention::prepare,
    .run = vo::attention::run_unsplit,
};
