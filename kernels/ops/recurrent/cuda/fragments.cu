// Packs w_hh. A block takes a tile, and a warp one step of its K at a time. It gathers single
// elements, whose latency limits it.
#include "kernels/ops/recurrent/cuda/fragments.cuh"

namespace vo::recurrent {

struct FragmentPacker::Arguments {
    const void *w_hh;
    char *packed;
    Fragments fragments;
};

namespace {

constexpr int kThreads = kQuads * kWarp;

// The grid is [tile, gate, direction].
template <typename Arithmetic>
__global__ void __launch_bounds__(kThreads) pack_tile(const FragmentPacker::Arguments a) {
    using Factor = typename Arithmetic::Factor;
    constexpr int kPerWord = 4 / sizeof(Factor), kUnits = Arithmetic::kUnits;
    const Fragments &f = a.fragments;
    const int tile = blockIdx.x, gate = blockIdx.y, direction = blockIdx.z;
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    const auto weight = [&](int row, int k) {
        const int unit = tile * kQuads * kUnits + row;
        return value_or_zero<typename Arithmetic::Element>(
            unit < f.hidden && k < f.hidden ? a.w_hh : nullptr,
            ((direction * f.gates + gate) * f.hidden + unit) * f.hidden + k);
    };
    await_turn();

    float scale = 1;
    if constexpr (Arithmetic::kParts > 1) {
        __shared__ int exponents[kQuads];
        float *packed = reinterpret_cast<float *>(a.packed);
        const int unit = tile * kQuads + warp;
        const RowRange range = RowRange::of(
            [&](int64_t k) {
                const float value = weight(warp, int(k));
                if (unit < f.hidden)
                    packed[f.plain_index(direction, gate, unit) + k] = value;
                return value;
            },
            f.hidden);
        if (lane == 0) {
            exponents[warp] = range.exponent();
            // A pruned unit's sums are then always trusted.
            packed[f.scale_index(direction, gate, unit)] =
                range.largest == 0 ? 0 : power_of_two(-range.exponent()) / Arithmetic::kStateScale;
        }
        __syncthreads();
        scale = power_of_two(exponents[own_quad()]);
    }

    for (int step = warp; step < f.steps; step += kThreads / kWarp) {
        Factor pack[2][2][kPerWord]; // [chunk, row]
#pragma unroll
        for (int i = 0; i < kStepChunks * kPerWord; i++) {
            const int chunk = i / kPerWord, within = i % kPerWord;
            const int k =
                ((step * kStepChunks + chunk) * kQuadLanes + lane % kQuadLanes) * kPerWord + within;
            Pack<float, kUnits> weights;
#pragma unroll
            for (int unit = 0; unit < kUnits; unit++)
                weights[unit] = weight(own_quad() * kUnits + unit, k) * scale;
            const auto rows = Arithmetic::rows_of(weights);
            pack[chunk][0][within] = rows[0];
            pack[chunk][1][within] = rows[1];
        }
        uint4 bits;
        memcpy(&bits, pack, sizeof bits);
        reinterpret_cast<uint4 *>(
            a.packed)[f.first_pack(direction, tile, step) + gate * kWarp + lane] = bits;
    }
}

} // namespace

Fragments::Fragments(const recurrent_shape &s)
    : directions(s.directions), gates(s.gates), hidden(int(s.hidden)) {
    with_arithmetic(s, [&](auto arithmetic, auto) {
        const int units = kQuads * arithmetic.kUnits;
        parts = arithmetic.kParts;
        tile_chunks = units / kVector<typename decltype(arithmetic)::Factor>;
        tiles = int(vo_ceil_div(s.hidden, units));
    });
    steps = int(vo_ceil_div(tiles * tile_chunks, kStepChunks));
}

visops_status FragmentPacker::load(const vo_device *device, const recurrent_shape &s) {
    const auto function =
        with_arithmetic(s, [](auto arithmetic, auto) { return &pack_tile<decltype(arithmetic)>; });
    return launch_.load(device, function, kThreads, 0);
}

visops_status FragmentPacker::operator()(const recurrent_shape &s, const void *w_hh, char *packed,
                                         void *stream) const {
    const Fragments f(s);
    return launch_(dim3(f.tiles, f.gates, f.directions), stream, {w_hh, packed, f});
}

} // namespace vo::recurrent
