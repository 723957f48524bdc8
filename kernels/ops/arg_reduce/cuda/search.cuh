// What the CUDA kernels of arg-reduce share. They always look for a maximum, and negate the values
// for a minimum. An axis that is too long for one block or cluster is cut into chunks, whose
// partial results go through the workspace to a second, small kernel.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/ragged.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops/arg_reduce/arg_reduce.h"

namespace vo {

// A value and its position, as one number that is larger for the better of two.
struct Winner {
    uint64_t key;

    Winner() = default;
    __device__ Winner(uint32_t rank, uint32_t position) : key(uint64_t(rank) << 32 | ~position) {}

    __device__ static Winner of(float value, int position) {
        const uint32_t bits = __float_as_uint(value + 0); // -0 ties with +0
        return {value != value ? ~0U : bits ^ (int(bits) >> 31 | 0x80000000), uint32_t(position)};
    }

    __device__ uint32_t rank() const { return uint32_t(key >> 32); }
    __device__ uint32_t position() const { return ~uint32_t(key); }
};

__device__ __forceinline__ Winner merge(Winner a, Winner b) {
    return a.key > b.key ? a : b;
}

// Two instructions in place of ten shuffles, which counts where there is one short row.
__device__ __forceinline__ Winner reduce_in_warp(Winner own, int lanes) {
#if __CUDA_ARCH__ >= 800
    if (lanes == kWarp) {
        const uint32_t rank = __reduce_max_sync(~0U, own.rank());
        return {rank, __reduce_min_sync(~0U, own.rank() == rank ? own.position() : ~0U)};
    }
#endif
    return reduce_in_warp<Winner>(own, lanes);
}

// Whether a later value takes the place of the best so far.
__device__ __forceinline__ bool beats(float value, float best) {
    return !(value <= best) && best == best;
}

struct Search {
    static constexpr int64_t kLongestChunk = 1 << 30;

    Bounds input;
    void *output;
    Winner *partials; // [outputs, chunks], if there are several chunks
    int64_t outputs, reduced, inner;
    int chunks, chunk_length;
    visops_dtype index;
    bool negates;

    // Cuts the axis into about `wanted` chunks, in multiples of `grain`. The pointers stay empty.
    static Search plan(const visops_arg_reduce_desc *d, int64_t wanted, int grain) {
        const int64_t length =
            vo_min(vo_round_up(vo_ceil_div(d->reduced, vo_max(wanted, 1)), grain), kLongestChunk);
        return {.outputs = d->outer * d->inner,
                .reduced = d->reduced,
                .inner = d->inner,
                .chunks = int(vo_ceil_div(d->reduced, length)),
                .chunk_length = int(length),
                .index = d->index,
                .negates = d->mode == VISOPS_ARG_MIN};
    }

    Search bind(const vo_call *call) const {
        Search bound = *this;
        bound.input = {call->data[ARG_INPUT], vo_tensor_bytes(&call->tensors[ARG_INPUT])};
        bound.output = call->data[ARG_OUTPUT];
        bound.partials = static_cast<Winner *>(call->workspace);
        bound.outputs = vo_tensor_elements(&call->tensors[ARG_OUTPUT]);
        return bound;
    }

    __device__ int length_of(int chunk) const {
        return int(vo_min(chunk_length, reduced - int64_t(chunk) * chunk_length));
    }

    template <typename T>
    __device__ __forceinline__ Floats<T> values(uint4 bits) const {
        const uint32_t signs = !negates ? 0 : sizeof(T) == 2 ? 0x80008000 : 0x80000000;
        return widen<T>({bits.x ^ signs, bits.y ^ signs, bits.z ^ signs, bits.w ^ signs});
    }

    __device__ void store_winner(int64_t offset, int chunk, Winner winner) const {
        if (chunks == 1)
            arg_store(index, output, offset, winner.position());
        else
            partials[offset * chunks + chunk] = winner;
    }
};

constexpr int kMergeThreads = 256;

// A block takes one output.
static __global__ void __launch_bounds__(kMergeThreads) merge_partials(const Search search) {
    const Winner *partials = search.partials + int64_t(blockIdx.x) * search.chunks;
    Winner own = {};
    uint32_t position = 0;
    await_turn();
    for (int chunk = threadIdx.x; chunk < search.chunks; chunk += kMergeThreads) {
        const Winner winner = partials[chunk];
        if (winner.rank() > own.rank()) {
            own = {winner.rank(), uint32_t(chunk)};
            position = winner.position();
        }
    }
    if (reduce_in_block(own, kMergeThreads).key == own.key)
        arg_store(search.index, search.output, blockIdx.x,
                  int64_t(own.position()) * search.chunk_length + position);
}

// A variant's own kernel, and the one that merges partials if it is needed.
template <typename Arguments>
struct SearchLaunches {
    Search search;
    Launch<Arguments> scan;
    Launch<Search> merge;

    visops_status load(vo_kernel *kernel, void (*function)(Arguments), int threads) {
        VO_TRY(scan.load(kernel->device, function, threads, 0));
        if (search.chunks == 1)
            return VISOPS_OK;
        kernel->workspace_bytes = search.outputs * search.chunks * sizeof(Winner);
        return merge.load(kernel->device, merge_partials, kMergeThreads, 0);
    }

    visops_status operator()(int64_t blocks, void *stream, const Arguments &arguments) const {
        VO_TRY(scan(blocks, stream, arguments));
        return search.chunks == 1 ? VISOPS_OK
                                  : merge(arguments.search.outputs, stream, arguments.search);
    }
};

} // namespace vo
