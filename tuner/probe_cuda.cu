// The probes of probe.h on a CUDA device. Both stride through their input; the census is limited by
// its hash, which is still far quicker than a copy to the host.
#include "tuner/probe.h"

#include "arch/cuda.h"

namespace {

constexpr int kThreads = 256, kMaxBlocks = 2048, kPicksAtOnce = 1 << 16;

// The tuner and the tests probe from one thread at a time.
__device__ vo_census total;
__device__ uint64_t picked[kPicksAtOnce];

__device__ void add_warp(uint64_t *sum, uint64_t value) {
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_down_sync(~0U, value, distance);
    if (threadIdx.x % 32 == 0 && value)
        atomicAdd(reinterpret_cast<unsigned long long *>(sum), value);
}

__global__ void take_census(vo_elements elements, int poison, uint64_t exponent_bits) {
    vo_census census = {};
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < elements.count;
         i += gridDim.x * kThreads)
        vo_census_count(&census, elements, i, poison, exponent_bits);
    add_warp(&total.hash, census.hash);
    add_warp(&total.poisoned, census.poisoned);
    add_warp(&total.not_finite, census.not_finite);
}

__global__ void pick(vo_elements elements, int count) {
    for (int i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads)
        picked[i] = vo_element_bits(elements, int64_t(picked[i]));
}

unsigned blocks_for(int64_t count) {
    return unsigned(vo_clamp(vo_ceil_div(count, kThreads), 1, kMaxBlocks));
}

} // namespace

visops_status vo_take_census_cuda(vo_elements elements, int poison, uint64_t exponent_bits,
                                  vo_census *census) {
    *census = {};
    VO_TRY_CUDA(cudaMemcpyToSymbol(total, census, sizeof *census));
    take_census<<<blocks_for(elements.count), kThreads>>>(elements, poison, exponent_bits);
    VO_TRY_CUDA(cudaGetLastError());
    VO_TRY_CUDA(cudaMemcpyFromSymbol(census, total, sizeof *census));
    return VISOPS_OK;
}

visops_status vo_pick_cuda(vo_elements elements, uint64_t *picks, int64_t count) {
    for (int64_t first = 0; first < count; first += kPicksAtOnce) {
        const int batch = int(vo_min(kPicksAtOnce, count - first));
        VO_TRY_CUDA(cudaMemcpyToSymbol(picked, picks + first, batch * sizeof *picks));
        pick<<<blocks_for(batch), kThreads>>>(elements, batch);
        VO_TRY_CUDA(cudaGetLastError());
        VO_TRY_CUDA(cudaMemcpyFromSymbol(picks + first, picked, batch * sizeof *picks));
    }
    return VISOPS_OK;
}
