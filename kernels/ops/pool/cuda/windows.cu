// A team of threads pools one window for a pack of channels, straight from global memory; windows
// that overlap meet in L1 and L2. A small window is one thread's, with all its loads in flight at
// once. The members of a larger team interleave, and join in a fixed order. DRAM limits wide packs.
#include "kernels/ops/pool/cuda/modes.cuh"

namespace vo {
namespace {

enum { TEAM };
constexpr int kThreads = 256;
constexpr int kBatch = 9; // loads in flight
constexpr int kTeams[] = {1, 2, 4, 8, 16, 64, 256};

// A field among the bits of a thread's index.
struct BitField {
    int shift, width;

    __host__ __device__ int count() const { return 1 << width; }
    __device__ int of_thread() const { return int(threadIdx.x >> shift) & (count() - 1); }
};

struct Layout {
    BitField team, y, x; // which of the block's teams, and where in it
};

struct Arguments {
    pool_shape shape;
    Layout layout;
    const void *input;
    void *output;
    int64_t input_pitch, output_pitch;
    WideDivisor packs_in_pixel, columns, rows;
};

struct State {
    Launch<Arguments> launch;
    Layout layout;
    int elements; // of a pack
};

// How many of a span's taps fall to this thread.
__device__ __forceinline__ int own_taps(pool_span span, BitField field) {
    return (span.count - field.of_thread() + field.count() - 1) >> field.width;
}

// From sm_80 on, one instruction takes two maxima in 16 bits, which then need no widening.
template <typename T, typename Mode, int N>
__device__ __forceinline__ void take_batch(const pool_shape &s, Pack<float, N> &pooled,
                                           Bits<N * sizeof(T)> (&bits)[kBatch], int count) {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<Mode, Largest> && sizeof(T) == 2 && N > 1) {
        using Pairs =
            Pack<std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>, N / 2>;
        auto largest = bit_cast<Pairs>(bits[0]);
#pragma unroll
        for (int k = 1; k < kBatch; k++)
#pragma unroll
            for (int i = 0; i < N / 2; i++)
                if (k < count)
                    largest[i] = __hmax2_nan(largest[i], bit_cast<Pairs>(bits[k])[i]);
        bits[0] = bit_cast<Bits<N * sizeof(T)>>(largest);
        count = 1;
    }
#endif
#pragma unroll
    for (int k = 0; k < kBatch; k++) {
        if (k == count)
            break;
        const Pack<float, N> values = floats_of<T, N>(bits[k]);
#pragma unroll
        for (int i = 0; i < N; i++)
            pooled[i] = Mode::take(s, pooled[i], values[i]);
    }
}

template <typename Mode, int N>
__device__ __forceinline__ void join_team(Pack<float, N> &pooled, BitField team) {
    __shared__ float others[N][kThreads];
    const int members = (kThreads - 1) & ~((team.count() - 1) << team.shift);
#pragma unroll 1
    for (int left = members; left; left &= left - 1) {
        const int bit = left & -left;
        if (bit < kWarp) {
#pragma unroll
            for (int i = 0; i < N; i++)
                pooled[i] = Mode::join(pooled[i], __shfl_xor_sync(~0U, pooled[i], bit));
            continue;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++)
            others[i][threadIdx.x] = pooled[i];
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++)
            pooled[i] = Mode::join(pooled[i], others[i][threadIdx.x ^ bit]);
    }
}

template <typename T, int N, typename Mode>
__global__ void __launch_bounds__(kThreads) windows(const __grid_constant__ Arguments a) {
    const pool_shape &s = a.shape;
    const Layout &layout = a.layout;
    const auto [pixel, pack] = divide(
        (int64_t(blockIdx.x) << layout.team.width) + layout.team.of_thread(), a.packs_in_pixel);
    const auto [row, x] = divide(pixel, a.columns);
    const auto [image, y] = divide(row, a.rows);
    const pool_span rows = pool_span_at(&s.y, y), columns = pool_span_at(&s.x, x);
    const int own_columns = own_taps(columns, layout.x);
    const T *tap = static_cast<const T *>(a.input) + pack * N +
                   ((image * s.y.input + rows.first + layout.y.of_thread()) * s.x.input +
                    columns.first + layout.x.of_thread()) *
                       a.input_pitch;
    const int64_t across = a.input_pitch << layout.x.width;
    const int64_t down = (a.input_pitch * s.x.input << layout.y.width) - (own_columns - 1) * across;
    int64_t left = image < s.images ? int64_t(own_taps(rows, layout.y)) * own_columns : 0;
    Pack<float, N> pooled;
#pragma unroll
    for (int i = 0; i < N; i++)
        pooled[i] = Mode::kNeutral;

    await_turn();
    for (int column = 0; left > 0; left -= kBatch) {
        const int count = int(vo_min(left, kBatch));
        Bits<N * sizeof(T)> bits[kBatch];
#pragma unroll
        for (int k = 0; k < kBatch; k++) {
            if (k < count)
                bits[k] = *reinterpret_cast<const Bits<N * sizeof(T)> *>(tap);
            column = column + 1 == own_columns ? 0 : column + 1;
            tap += column ? across : down;
        }
        take_batch<T, Mode>(s, pooled, bits, count);
    }
    join_team<Mode>(pooled, layout.team);
    if (image >= s.images || layout.y.of_thread() || layout.x.of_thread())
        return;
#pragma unroll
    for (int i = 0; i < N; i++)
        pooled[i] = Mode::finish(s, pooled[i]);
    store(reinterpret_cast<Pack<T, N> *>(static_cast<T *>(a.output) + pixel * a.output_pitch) +
              pack,
          convert<T>(pooled));
}

int bits_for(int64_t count) {
    return __builtin_ctzll(vo_power_of_two(count));
}

// Neighbouring threads read neighbouring memory: other channels, or else the window's next columns.
Layout layout_of(const pool_shape &s, int team) {
    const int bits = bits_for(team), teams = bits_for(kThreads) - bits;
    if (s.depth == 1) {
        const int x = int(vo_min(bits, bits_for(s.x.kernel)));
        return {{x, teams}, {x + teams, bits - x}, {0, x}};
    }
    const int y = int(vo_min(bits, bits_for(s.y.kernel)));
    return {{0, teams}, {teams + bits - y, y}, {teams, bits - y}};
}

// 16 bytes, 8, or an element.
int pack_elements(const vo_problem *problem) {
    const int size = int(visops_dtype_size(problem->desc.common.dtype));
    const int64_t limits = vo_pool_shape(&problem->desc).depth * size | problem->desc.common.align;
    return limits % 16 == 0 ? 16 / size : limits % 8 == 0 ? 8 / size : 1;
}

// A team grows while its members have more than a batch each, until the GPU is full and a row of a
// plane's window is read by neighbours.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const pool_shape s = vo_pool_shape(&problem->desc);
    const int64_t teams = pool_output_pixels(&s) * s.depth / pack_elements(problem);
    for (const int team : kTeams) {
        proposal->config.values[TEAM] = team;
        const bool coalesces = s.depth > 1 || team >= vo_min(s.x.kernel, kWarp / 2);
        if (pool_taps(&s) <= kBatch * team ||
            (coalesces && teams * team >= device->identity.units * kMaxThreads / 2))
            break;
    }
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const pool_shape s = vo_pool_shape(&kernel->problem->desc);
    const int team = kernel->config.values[TEAM];
    if (team > pool_taps(&s))
        return vo_decline("a window has fewer elements than its team has threads");
    State &state = state_of<State>(kernel);
    state = {{}, layout_of(s, team), pack_elements(kernel->problem)};
    VO_TRY(accept_blocks(
        vo_ceil_div(pool_output_pixels(&s) * s.depth / state.elements, kThreads / team)));
    kernel->guarantee.error_bound = vo_pool_error_bound(kernel->problem);
    return with_type_and_mode(kernel->problem, [&](auto zero, auto mode) {
        using T = decltype(zero);
        using Mode = decltype(mode);
        constexpr int N = kVector<T>;
        return state.launch.load(kernel->device,
                                 state.elements == N   ? windows<T, N, Mode>
                                 : state.elements == 1 ? windows<T, 1, Mode>
                                                       : windows<T, N / 2, Mode>,
                                 kThreads, 0);
    });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const pool_shape s = vo_pool_shape(call->desc);
    const int64_t packs = s.depth / state.elements;
    return state.launch(
        unsigned(vo_ceil_div(pool_output_pixels(&s) * packs, state.layout.team.count())),
        call->stream,
        {s, state.layout, call->data[POOL_INPUT], call->data[POOL_OUTPUT],
         vo_pool_pitch(call, POOL_INPUT), vo_pool_pitch(call, POOL_OUTPUT), WideDivisor(packs),
         WideDivisor(s.x.output), WideDivisor(s.y.output)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_pool_windows_cuda = {
    .name = "windows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"team", 7, {1, 2, 4, 8, 16, 64, 256}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
