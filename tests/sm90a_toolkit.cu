#include "tests/sm90a_toolkit.h"

#include "kernels/cuda/accumulator.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/cuda/tensor_map.cuh"

namespace vo {
namespace {

constexpr int kSteps = kSwizzleBytes / kStepBytes, kGroupBytes = 8 * kSwizzleBytes;
constexpr int kTileOfA = TOOLKIT_ROWS * kSwizzleBytes, kTileOfB = TOOLKIT_WIDEST * kSwizzleBytes;
constexpr int kTileOfV = TOOLKIT_KEYS * kSwizzleBytes;
constexpr int kStageBytes = kTileOfA + kTileOfB + 2 * kTileOfV;

// The rows of A are spread over two axes and those of B over four, to try TMA's ranks.
struct Arguments {
    CUtensorMap a, b, v;
    int rows_of_b;
    bool has_v;
    float *output;
};

__device__ uint32_t load_operands(const Arguments &arguments) {
    extern __shared__ __align__(1024) uint4 memory[];
    __shared__ Pipeline::Barriers barriers;
    const Pipeline pipeline = {shared_address(&barriers), shared_address(memory), 1, kStageBytes};
    if (threadIdx.x == 0) {
        pipeline.init(0, 1, 1);
        const Mbarrier full = pipeline.full({});
        const uint32_t a = pipeline.address({}), b = a + kTileOfA, v = b + kTileOfB;
        full.arrive_expect_tx(kTileOfA + arguments.rows_of_b * kSwizzleBytes +
                              arguments.has_v * 2 * kTileOfV);
        for (int i = 0; i < TOOLKIT_ROWS / 8; i++)
            tma_load(a + i * kGroupBytes, arguments.a, {0, 0, i}, full);
        for (int i = 0; i < arguments.rows_of_b / 8; i++)
            tma_load(b + i * kGroupBytes, arguments.b, {0, 0, i % 2, i / 2 % 4, i / 8}, full);
        for (int i = 0; i < 2 * arguments.has_v; i++)
            tma_load(v + i * kTileOfV, arguments.v, {64 * i, 0}, full);
    }
    __syncthreads();
    return pipeline.consumer_wait({});
}

template <typename Math, bool kInRegisters, int kN>
__device__ __forceinline__ Accumulator<kN> multiply(uint32_t stage) {
    Accumulator<kN> d;
#pragma unroll
    for (int i = 0; i < kN / 2; i++)
        d.values[i] = float(threadIdx.x + i); // which the product must replace
    Fragment a[kSteps];
    const auto b = MatrixDescriptor::swizzled(stage + kTileOfA);
    fence_registers(d.values);
    if constexpr (kInRegisters) {
        const uint32_t rows = stage + threadIdx.x / kWarp * kWarpRows * kSwizzleBytes;
#pragma unroll
        for (int step = 0; step < kSteps; step++)
            a[step] = ldmatrix(rows + fragment_offset() ^ step * kStepBytes);
        wgmma_group<Math>(d.values, a, b, false);
    } else {
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < kSteps; step++)
            wgmma<Math>(d.values, MatrixDescriptor::swizzled(stage) + step * kStepBytes,
                        b + step * kStepBytes, step);
        wgmma_commit_group();
    }
    wgmma_wait_group<0>();
    fence_registers(d.values);
    return d;
}

template <int kN>
__device__ __forceinline__ void write(Accumulator<kN> d, float *output, int pitch) {
    output += threadIdx.x / kWarp * kWarpRows * pitch;
#pragma unroll
    for (int i = 0; i < kN / 2; i++)
        output[d.row_of(i % 2) * pitch + d.column_of(i / 2)] = d.at(i % 2, i / 2);
}

template <typename Math, bool kInRegisters>
__global__ void at_every_width(const __grid_constant__ Arguments arguments) {
    const uint32_t stage = load_operands(arguments);
    float *output = arguments.output + blockIdx.x * TOOLKIT_ROWS * TOOLKIT_WIDEST;
#define AT_WIDTH(n)                                                                                \
    if (blockIdx.x == n / 8 - 1)                                                                   \
        return write(multiply<Math, kInRegisters, n>(stage), output, TOOLKIT_WIDEST);
    VO_EACH_N(AT_WIDTH)
#undef AT_WIDTH
}

__global__ void two_products(const __grid_constant__ Arguments arguments) {
    const uint32_t stage = load_operands(arguments);
    auto scores = multiply<__half, false, TOOLKIT_KEYS>(stage);
    Accumulator<TOOLKIT_VALUE_WIDTH> d;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const auto score = [&](int slot) { return scores.at(half, slot); };
        const float largest = row_max<scores.kSlots>(score);
#pragma unroll
        for (int slot = 0; slot < scores.kSlots; slot++)
            scores.at(half, slot) -= largest;
        const float sum = row_sum<scores.kSlots>(score);
#pragma unroll
        for (int slot = 0; slot < d.kSlots; slot++)
            d.at(half, slot) = sum;
    }
    auto p = as_operand<__half, TOOLKIT_KEYS / 16>(scores);
    const auto v = MatrixDescriptor::swizzled(stage + kTileOfA + kTileOfB, kGroupBytes, kTileOfV);
    for (Fragment &fragment : p.steps)
        fence_registers(fragment);
    fence_registers(d.values);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < TOOLKIT_KEYS / 16; step++)
        wgmma<__half, Major::kN>(d.values, p.steps[step], v + step * 16 * kSwizzleBytes, true);
    wgmma_commit_group();
    wgmma_wait_group<0>();
    fence_registers(d.values);
    write(d, arguments.output, TOOLKIT_VALUE_WIDTH);
}

visops_status launch(const vo_device *device, void (*kernel)(Arguments), int size, const void *a,
                     const void *b, int rows_of_b, const void *v, float *output) {
    Arguments arguments = {.rows_of_b = rows_of_b, .has_v = v != nullptr, .output = output};
    TensorMapEncoder encode;
    const TensorMapEncoder::Axis group = {8, kSwizzleBytes, 8};
    VO_TRY(encode.load());
    VO_TRY(encode(arguments.a, a, size, kSwizzleBytes / size, {group, {8, kGroupBytes}}));
    VO_TRY(encode(arguments.b, b, size, kSwizzleBytes / size,
                  {group, {2, kGroupBytes}, {4, 2 * kGroupBytes}, {4, 8 * kGroupBytes}}));
    if (v)
        VO_TRY(encode(arguments.v, v, 2, TOOLKIT_VALUE_WIDTH,
                      {{TOOLKIT_KEYS, 2 * TOOLKIT_VALUE_WIDTH, TOOLKIT_KEYS}}));
    Launch<Arguments> launcher;
    VO_TRY(launcher.load(device, kernel, kWarpgroup, kStageBytes));
    VO_TRY(launcher(v ? 1 : TOOLKIT_WIDEST / 8, nullptr, arguments));
    return device->ops->finish();
}

} // namespace
} // namespace vo

visops_status multiply_at_every_width(const vo_device *device, visops_dtype dtype,
                                      bool a_in_registers, const void *a, const void *b,
                                      float *products) {
    const auto kernel = vo::with_float_type(dtype, [=](auto zero) {
        using Math = std::conditional_t<sizeof zero == 4, vo::Tf32, decltype(zero)>;
        return a_in_registers ? &vo::at_every_width<Math, true> : &vo::at_every_width<Math, false>;
    });
    return vo::launch(device, kernel, int(visops_dtype_size(dtype)), a, b, TOOLKIT_WIDEST, nullptr,
                      products);
}

visops_status chain_two_products(const vo_device *device, const void *q, const void *k,
                                 const void *v, float *output) {
    return vo::launch(device, vo::two_products, 2, q, k, TOOLKIT_KEYS, v, output);
}
