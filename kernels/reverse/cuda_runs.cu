// Reverse where the innermost axis, a run, holds a pack or more. A thread makes aligned packs of
// the output. Each comes from one run, or from the ends of two, and is turned round in registers if
// the runs are flipped. DRAM limits it.
#include "kernels/common/ragged.cuh"
#include "kernels/reverse/cuda_mirror.cuh"

namespace vo {
namespace {

enum { PACKS }; // knobs
constexpr int kThreads = 256;

struct Arguments {
    Bounds input;
    char *output;
    WideDivisor run_bytes;
    Mirror<WideDivisor> runs;
    int unit;
    bool flips;

    // The source of `bytes` bytes from `offset` on in a run of the output. They may overhang it.
    __device__ const char *source(int64_t run, int64_t offset, int bytes) const {
        return input.begin + runs.source(run) * run_bytes.value +
               (flips ? run_bytes.value - offset - bytes : offset);
    }

    __device__ uint4 orient(uint4 bits) const {
        if (!flips)
            return bits;
        if (unit == 8)
            return {bits.z, bits.w, bits.x, bits.y};
        const int order = unit == 1 ? 0x0123 : unit == 2 ? 0x1032 : 0x3210;
        return {__byte_perm(bits.w, 0, order), __byte_perm(bits.z, 0, order),
                __byte_perm(bits.y, 0, order), __byte_perm(bits.x, 0, order)};
    }
};

// The first `count` bytes of `front`, and the rest of `back`.
__device__ uint4 splice(uint4 front, uint4 back, int count) {
    const auto word = [count](uint32_t a, uint32_t b, int start) {
        const uint32_t mask = __funnelshift_lc(~0U, 0, 8 * max(count - start, 0));
        return (a & mask) | (b & ~mask);
    };
    return {word(front.x, back.x, 0), word(front.y, back.y, 4), word(front.z, back.z, 8),
            word(front.w, back.w, 12)};
}

// kAligned: the tensors and the runs are whole packs.
template <bool kAligned, int kPacks>
__global__ void __launch_bounds__(kThreads) runs(const __grid_constant__ Arguments a) {
    const Span span(a.output, a.input.end - a.input.begin);
    const int64_t first = int64_t(blockIdx.x) * kThreads * kPacks + threadIdx.x;
    Window<kAligned> fronts[kPacks], backs[kPacks];
    int left[kPacks]; // bytes to the end of the run
    await_turn();
#pragma unroll
    for (int i = 0; i < kPacks; i++) {
        const bool wanted = first + i * kThreads < span.packs;
        const auto [run, offset] = divide(span.pack(first + i * kThreads), a.run_bytes);
        left[i] =
            kAligned || !wanted ? kPackBytes : int(vo_min(a.run_bytes.value - offset, kPackBytes));
        fronts[i] = {a.source(run, offset, kPackBytes), a.input, wanted};
        if (left[i] < kPackBytes)
            backs[i] = {a.source(run + 1, -left[i], kPackBytes), a.input};
    }
#pragma unroll
    for (int i = 0; i < kPacks; i++) {
        uint4 bits = a.orient(fronts[i].bits(a.input));
        if (left[i] < kPackBytes)
            bits = splice(bits, a.orient(backs[i].bits(a.input)), left[i]);
        if (first + i * kThreads < span.packs)
            *reinterpret_cast<uint4 *>(a.output + span.pack(first + i * kThreads)) = bits;
    }
    if (!kAligned && first < span.edges) {
        const auto [run, offset] = divide(span.edge(int(first)), a.run_bytes);
        const int within = int(offset) & (a.unit - 1);
        a.output[span.edge(int(first))] = a.source(run, offset - within, a.unit)[within];
    }
}

// A lone axis shrinks with the live count, and may then end inside a pack.
bool is_aligned(const vo_problem *problem, const reverse_shape &shape) {
    const auto *desc = reinterpret_cast<const visops_reverse_desc *>(&problem->desc);
    const int64_t grain =
        shape.rank > 1 ? shape.extents[0] * shape.unit : shape.bytes / vo_max(desc->shape[0], 1);
    return desc->align >= kPackBytes && grain % kPackBytes == 0;
}

int64_t block_count(const vo_kernel *kernel, const reverse_shape &shape) {
    return vo_ceil_div(shape.bytes, kThreads * kernel->config.values[PACKS] * kPackBytes);
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    *proposal = {{{1}}, 1};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const reverse_shape shape = vo_reverse_shape(&kernel->problem->desc);
    if (shape.rank > 1 && shape.extents[0] * shape.unit < kPackBytes)
        return vo_decline("it needs the innermost axes that move alike to hold %d bytes",
                          kPackBytes);
    VO_TRY(accept_blocks(block_count(kernel, shape)));
    const bool single = kernel->config.values[PACKS] == 1;
    const auto function = is_aligned(kernel->problem, shape)
                              ? (single ? runs<true, 1> : runs<true, 2>)
                              : (single ? runs<false, 1> : runs<false, 2>);
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const reverse_shape shape = vo_reverse_shape(call->desc);
    return state_of<Launch<Arguments>>(kernel)(block_count(kernel, shape), call->stream,
                                               {{call->data[REVERSE_INPUT], shape.bytes},
                                                static_cast<char *>(call->data[REVERSE_OUTPUT]),
                                                WideDivisor(shape.extents[0] * shape.unit),
                                                {shape, 1, shape.rank - 1},
                                                shape.unit,
                                                shape.flips_innermost});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_reverse_runs_cuda = {
    .name = "runs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 2, {1, 2}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
