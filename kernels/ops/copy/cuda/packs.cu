// Threads follow the output's memory, in packs that are as wide as the call's addresses and strides
// allow. A thread finds its place once, and takes several packs that lie apart along the outermost
// axis alone, so short rows do not pay a division of each axis for each pack. DRAM limits wide
// packs.
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/copy/copy.h"

#include <algorithm>

namespace vo {
namespace {

enum { PACKS };
constexpr int kThreads = 256, kMostPacks = 4;
constexpr int kWidths = 4; // packs of 1, 2, 4 and 8 elements

// Along the row, extents and strides go by packs.
struct Arguments {
    copy_call call;
    WideDivisor wide[VISOPS_MAX_RANK - 1]; // the extents of all axes but the outermost
    ExactDivisor<int> narrow[VISOPS_MAX_RANK - 1];
    int64_t threads;
    int64_t step;   // between a thread's packs, along the outermost axis
    int64_t ragged; // the pack that the row ends within, or -1
    int rest;       // its elements
};

// Which width fits is known only in a call.
struct State {
    Launch<Arguments> launches[kWidths];
    int widest;
};

struct Place {
    int64_t input, output; // but for the outermost axis
    int64_t in_row, outermost;
};

template <typename Integer>
__device__ __forceinline__ Place place_of(Integer index, const copy_call &call,
                                          const ExactDivisor<Integer> *extents) {
    Place place = {};
#pragma unroll 1
    for (int i = 0; i < call.rank - 1; i++) {
        const auto [rest, at] = divide(index, extents[i]);
        place.input += at * call.axes[i].input;
        place.output += at * call.axes[i].output;
        place.in_row = i ? place.in_row : at;
        index = rest;
    }
    place.outermost = index;
    return place;
}

template <typename To, typename From, int N>
__device__ __forceinline__ Pack<To, N> converted(const copy_call &call, Pack<From, N> pack) {
    if constexpr (std::is_same_v<To, From>)
        if (call.moves_bits)
            return pack;
    Pack<float, N> x = convert<float>(pack);
#pragma unroll
    for (int i = 0; i < N; i++)
        x[i] = fmaf(x[i], call.scale, call.shift);
    if constexpr (N == 1) {
        return convert<To>(x);
    } else {
        Pack<uint32_t, N * sizeof(To) / 4> words;
#pragma unroll
        for (int i = 0; i < int(sizeof words / 4); i++)
            words[i] = word_of<To>([&](int k) { return x[k]; }, i);
        return bit_cast<Pack<To, N>>(words);
    }
}

template <typename To, typename From>
__device__ __forceinline__ void copy_elements(const copy_call &call, To *to, const From *from,
                                              int count) {
#pragma unroll 1
    for (int i = 0; i < count; i++)
        to[i] = converted<To>(call, Pack<From, 1>{from[i]})[0];
}

template <typename To, typename From, int N>
__global__ void __launch_bounds__(kThreads) packs(const __grid_constant__ Arguments a) {
    const copy_call &call = a.call;
    const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    const Place place = a.threads <= INT32_MAX - kThreads ? place_of(int(index), call, a.narrow)
                                                          : place_of(index, call, a.wide);
    const copy_axis outermost = call.axes[call.rank - 1];
    const From *from =
        static_cast<const From *>(call.input) + place.input + place.outermost * outermost.input;
    To *to = static_cast<To *>(call.output) + place.output + place.outermost * outermost.output;
    const int64_t from_step = a.step * outermost.input, to_step = a.step * outermost.output;

    await_turn();
    if (index >= a.threads)
        return;
    bool exists[kMostPacks], is_whole[kMostPacks];
    Bits<N * sizeof(From)> bits[kMostPacks];
#pragma unroll
    for (int p = 0; p < kMostPacks; p++) {
        const int64_t at = place.outermost + p * a.step;
        exists[p] = at < outermost.extent;
        is_whole[p] = exists[p] && (N == 1 || (call.rank == 1 ? at : place.in_row) != a.ragged);
        if (is_whole[p])
            bits[p] = *reinterpret_cast<const Bits<N * sizeof(From)> *>(from + p * from_step);
    }
#pragma unroll
    for (int p = 0; p < kMostPacks; p++) {
        if (is_whole[p])
            store(reinterpret_cast<Pack<To, N> *>(to + p * to_step),
                  converted<To>(call, bit_cast<Pack<From, N>>(bits[p])));
        else if (exists[p])
            copy_elements(call, to + p * to_step, from + p * from_step, a.rest);
    }
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->config.values[PACKS] = kMostPacks;
    return VISOPS_OK;
}

template <typename To, typename From, int kWidth = 0>
visops_status load_widths(const vo_device *device, State &state) {
    constexpr int N = 1 << kWidth;
    state.widest = kWidth;
    VO_TRY(state.launches[kWidth].load(device, packs<To, From, N>, kThreads, 0));
    if constexpr (N < kVector<To> && N < kVector<From>)
        return load_widths<To, From, kWidth + 1>(device, state);
    else
        return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const auto &desc = reinterpret_cast<const visops_copy_desc &>(kernel->problem->desc);
    VO_TRY(accept_blocks(vo_ceil_div(vo_copy_elements(kernel->problem), kThreads)));
    kernel->guarantee.error_bound = vo_copy_error_bound(kernel->problem);
    return with_float_type(desc.dtype, [&](auto to) {
        return with_float_type(desc.from, [&](auto from) {
            return load_widths<decltype(to), decltype(from)>(kernel->device,
                                                             state_of<State>(kernel));
        });
    });
}

// The log2 of the most elements to which the start of every row is aligned.
int aligned_width(const vo_call *call, const copy_call &own, int widest) {
    uint64_t limits = 1U << widest;
    for (const int operand : {COPY_INPUT, COPY_OUTPUT})
        limits |= reinterpret_cast<uintptr_t>(call->data[operand]) /
                  visops_dtype_size(call->tensors[operand].dtype);
    for (int i = 1; i < own.rank; i++)
        limits |= own.axes[i].input | own.axes[i].output;
    return __builtin_ctzll(limits);
}

// A short outermost axis, such as a batch of two, would leave each thread too few packs.
void move_a_long_axis_outermost(copy_call &own) {
    for (int i = own.rank - 1; i > 0; i--) {
        const int64_t extent = own.axes[i].extent;
        if (4 * vo_round_up(extent, kMostPacks) <= 5 * extent) {
            std::rotate(own.axes + i, own.axes + i + 1, own.axes + own.rank);
            return;
        }
    }
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Arguments a = {vo_copy_call(call)};
    move_a_long_axis_outermost(a.call);
    const int width = aligned_width(call, a.call, state.widest), elements = 1 << width;
    const int64_t length = a.call.axes[0].extent;
    a.call.axes[0] = {vo_ceil_div(length, elements), elements, elements};
    a.rest = int(length % elements);
    a.ragged = a.rest ? length / elements : -1;
    a.threads = a.step =
        vo_ceil_div(a.call.axes[a.call.rank - 1].extent, kernel->config.values[PACKS]);
    for (int i = 0; i < a.call.rank - 1; i++) {
        const int64_t extent = a.call.axes[i].extent;
        a.wide[i] = WideDivisor(extent);
        a.narrow[i] = ExactDivisor<int>(int(vo_min(extent, INT32_MAX)));
        a.threads *= extent;
    }
    return state.launches[width](unsigned(vo_ceil_div(a.threads, kThreads)), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_copy_packs_cuda = {
    .name = "packs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"packs", 3, {1, 2, 4}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
