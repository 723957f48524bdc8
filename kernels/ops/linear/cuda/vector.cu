// The f32 linear layer for a few rows, on the weights that `split` packs, so that a plan can have
// both. The latency of DRAM limits it, so a block takes one output and starts its loads together.
#include "kernels/cuda/reduce.cuh"
#include "kernels/gemm/epilogue/element.cuh"
#include "kernels/gemm/problem.cuh"
#include "kernels/gemm/split_weights.cuh"
#include "kernels/ops/linear/cuda/parts.cuh"

namespace vo {
namespace {

constexpr int kMostRows = 8;
// A team makes one sum of each row, and a gate's block has two teams.
constexpr int kTeam = 128, kTeamWarps = kTeam / kWarp;
constexpr int kRun = kVector<float>, kRunsAtOnce = 2;

using Run = Floats<float>;
using PartsRun = Pack<uint32_t, kRun>;

struct Arguments {
    Matrix input, weight; // the rows of both are padded with zeros to whole runs
    float *output;
    int64_t output_pitch, in;
    int rows, out;
    vo_clip input_clip;
    const float *bias;
    vo_epilogue epilogue; // without the bias
};

// Adds this thread's share of the products with one row of the weight, times kSplitScale. Without
// that, each of the smallest products would round.
template <typename Math, int kRows>
__device__ __forceinline__ void add_products(const Arguments &a, int weight_row,
                                             float (&sums)[kRows]) {
    const uint32_t *high = static_cast<const uint32_t *>(a.weight.data) +
                           gemm::SplitWeights<Math>::row_of_high(weight_row) * a.weight.pitch;
    const uint32_t *second = high + gemm::kPartRows * a.weight.pitch;
    const float *input = static_cast<const float *>(a.input.data);
#pragma unroll 1
    for (int64_t first = threadIdx.x % kTeam * kRun; first < a.in;
         first += kRunsAtOnce * kTeam * kRun) {
        PartsRun highs[kRunsAtOnce] = {}, seconds[kRunsAtOnce] = {};
        Run inputs[kRunsAtOnce][kRows] = {};
#pragma unroll
        for (int run = 0; run < kRunsAtOnce; run++) {
            const int64_t k = first + run * kTeam * kRun;
            if (k < a.in) {
                highs[run] = load(reinterpret_cast<const PartsRun *>(high + k));
                seconds[run] = load(reinterpret_cast<const PartsRun *>(second + k));
            }
#pragma unroll
            for (int row = 0; row < kRows; row++)
                if (k < a.in && row < a.rows)
                    inputs[run][row] =
                        load(reinterpret_cast<const Run *>(input + row * a.input.pitch + k));
        }
        if (a.input_clip.low.data) {
#pragma unroll
            for (int i = 0; i < kRunsAtOnce * kRun; i++) {
                const auto limits = Limits<float>::at(
                    a.input_clip, first + i / kRun * kTeam * kRun + i % kRun, a.in);
#pragma unroll
                for (Run &run : inputs[i / kRun])
                    run[i % kRun] = __uint_as_float(limits(__float_as_uint(run[i % kRun])));
            }
        }
#pragma unroll
        for (int i = 0; i < kRunsAtOnce * kRun; i++) {
            const float weight =
                kSplitScale * recover<Math>(highs[i / kRun][i % kRun], seconds[i / kRun][i % kRun]);
#pragma unroll
            for (int row = 0; row < kRows; row++)
                sums[row] = fmaf(inputs[i / kRun][row][i % kRun], weight, sums[row]);
        }
    }
}

// The same share of one row, for when the scaled one is not finite.
template <typename Math>
__device__ __noinline__ float plain_share(const Arguments &a, int weight_row, int row) {
    const float *input = static_cast<const float *>(a.input.data) + row * a.input.pitch;
    double sum = 0;
#pragma unroll 1
    for (int first = threadIdx.x % kTeam * kRun; first < a.in; first += kTeam * kRun)
#pragma unroll 1
        for (int k = first; k < first + kRun && k < a.in; k++)
            sum += double(clipped<float>(a.input_clip, k, input[k])) *
                   gemm::SplitWeights<Math>::at(a.weight, weight_row, k);
    return float(sum);
}

template <typename Math, int kRows>
__global__ void __launch_bounds__(2 * kTeam) multiply_rows(const __grid_constant__ Arguments a) {
    __shared__ float of_warp[2 * kTeamWarps][kRows];
    const int column = blockIdx.x;
    const int weight_row =
        column + (threadIdx.x < kTeam ? 0 : gemm::SplitWeights<Math>::second_half(a.out));
    await_turn();
    // Here its miss overlaps those of the weight.
    const float bias = a.bias && threadIdx.x % kTeam == 0 ? a.bias[weight_row] : 0;
    float sums[kRows] = {};
    add_products<Math>(a, weight_row, sums);
#pragma unroll
    for (int row = 0; row < kRows; row++)
        sums[row] = isfinite(sums[row]) || row >= a.rows ? sums[row] / kSplitScale
                                                         : plain_share<Math>(a, weight_row, row);
#pragma unroll
    for (int row = 0; row < kRows; row++) {
        const float sum = combine_by_shuffles(sums[row], [](float x, float y) { return x + y; });
        if (threadIdx.x % kWarp == 0)
            of_warp[threadIdx.x / kWarp][row] = sum + bias;
    }
    __syncthreads();
    const int row = threadIdx.x;
    if (row >= a.rows)
        return;
    const auto sum_of = [&](int team) {
        float sum = 0;
#pragma unroll
        for (int warp = 0; warp < kTeamWarps; warp++)
            sum += of_warp[team * kTeamWarps + warp][row];
        return sum;
    };
    a.output[row * a.output_pitch + column] = RowEpilogue<float>(a.epilogue, row, a.out)(
        column, sum_of(0), a.epilogue.gates ? sum_of(1) : 0);
}

struct State {
    Launch<Arguments> launch;
    PartsStaging staging;
};

template <typename Math>
visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    const GemmShape shape = gemm_shape_of(d);
    State &state = state_of<State>(kernel);
    VO_TRY(accept_split(d));
    VO_TRY(gemm::accept(shape));
    if (d->rows > kMostRows)
        return vo_decline("it takes up to %d rows", kMostRows);
    const auto function = d->rows == 1   ? multiply_rows<Math, 1>
                          : d->rows <= 4 ? multiply_rows<Math, 4>
                                         : multiply_rows<Math, kMostRows>;
    VO_TRY(state.launch.load(kernel->device, function, shape.halves() * kTeam, 0));
    // After a thread's chain come the shuffles, the bias and the warps.
    const int64_t additions = kRun * vo_ceil_div(d->in, kTeam * kRun) + 5 + 1 + kTeamWarps;
    // Scaled products and each thread's share may be subnormal.
    const int64_t underflows = vo_ceil_div(d->in, int64_t(kSplitScale)) + kTeam;
    gemm::set_guarantee(kernel, shape, kSplitRoundings<Math> + additions + underflows);
    kernel->guarantee.error_bound = vo_linear_error_bound(d, kernel->guarantee.error_bound);
    return state.staging.prepare(kernel, std::is_same_v<Math, PairedTf32>);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).staging.pack(call, packed);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Gemm gemm;
    VO_TRY(state.staging.describe(call, gemm, false));
    Arguments a = {.input = gemm.a,
                   .weight = gemm.b,
                   .output = static_cast<float *>(gemm.output.data),
                   .output_pitch = gemm.output.pitch,
                   .in = gemm.shape.k,
                   .rows = int(gemm.shape.m),
                   .out = int(gemm.shape.n),
                   .input_clip = gemm.a_clip,
                   .bias = static_cast<const float *>(gemm.epilogue.bias),
                   .epilogue = gemm.epilogue};
    a.epilogue.bias = nullptr;
    return state.launch(dim3(unsigned(a.out)), call->stream, a);
}

// Each form of the parts is a variant, so that a step's default finds the one that its plan packs.
template <typename Math>
constexpr vo_variant variant_named(const char *name) {
    return {.name = name,
            .revision = 1,
            .backend = VISOPS_BACKEND_CUDA,
            .least_capability = CooperativeGemm::kCapability,
            .takes_pitches = true,
            .prepare = prepare<Math>,
            .pack = pack,
            .run = run};
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_vector_cuda = vo::variant_named<vo::SplitTf32>("vector");
extern "C" const vo_variant vo_linear_paired_cuda = vo::variant_named<vo::PairedTf32>("paired");
