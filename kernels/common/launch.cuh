// Preparing and launching kernels, and the index arithmetic that they share.
#pragma once

#include "arch/cuda.h"
#include "kernels/common/operator.h"
#include "kernels/common/pack.cuh"

namespace vo {

constexpr int kWarp = 32, kMaxGridY = 65535;

// Division by a multiplication. Exact while dividend * divisor < 2^31.
struct Divisor {
    int value;
    uint32_t reciprocal;

    Divisor() = default;
    __host__ __device__ explicit Divisor(int divisor)
        : value(divisor), reciprocal(0x80000000U / uint32_t(divisor) + 1) {}
};

struct Division {
    int quotient, remainder;
};

__device__ __forceinline__ Division divide(int dividend, Divisor divisor) {
    const int quotient = int(__umulhi(2 * uint32_t(dividend), divisor.reciprocal));
    return {quotient, dividend - quotient * divisor.value};
}

// For a kernel that strides through its blocks of work.
inline dim3 strided_grid(int64_t blocks) {
    return dim3(unsigned(vo_min(blocks, 1 << 30)));
}

// Every kernel calls this before it touches global memory. From sm_90 on, its blocks start while
// the stream's previous kernel is ending, which hides the gap between the two.
__device__ __forceinline__ void await_turn() {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// A kernel that takes one struct, with the size of its blocks.
template <typename Arguments>
struct Launch {
    void (*function)(Arguments);
    int threads, shared_bytes;
    bool starts_early; // whether await_turn was compiled to anything

    // Also makes CUDA load the code now, and not in the first run.
    visops_status load(const vo_device *device, void (*chosen)(Arguments), int block_threads,
                       int64_t block_shared_bytes) {
        const void *address = reinterpret_cast<const void *>(chosen);
        cudaFuncAttributes attributes;
        const cudaError_t error = cudaFuncGetAttributes(&attributes, address);
        if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction)
            return vo_decline("this build has no code for %s", device->identity.architecture);
        VO_TRY(vo_cuda_status(error, "cudaFuncGetAttributes"));
        const int available = device->shared_bytes - int(attributes.sharedSizeBytes);
        if (block_shared_bytes > available)
            return vo_decline("it needs %lld bytes of shared memory, and a block has %d",
                              static_cast<long long>(block_shared_bytes), available);
        // Plans share the function, so its limit is the device's and not this plan's need.
        VO_TRY_CUDA(
            cudaFuncSetAttribute(address, cudaFuncAttributeMaxDynamicSharedMemorySize, available));
        *this = {chosen, block_threads, int(block_shared_bytes), attributes.ptxVersion >= 90};
        return VISOPS_OK;
    }

    visops_status operator()(dim3 grid, void *stream, Arguments arguments) const {
        cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config = {
            grid,   dim3(threads), size_t(shared_bytes), static_cast<cudaStream_t>(stream),
            &early, starts_early};
        void *parameters[] = {&arguments};
        VO_TRY_CUDA(
            cudaLaunchKernelExC(&config, reinterpret_cast<const void *>(function), parameters));
        return VISOPS_OK;
    }
};

// What `prepare` leaves in a kernel for `run`.
template <typename State>
State &state_of(vo_kernel *kernel) {
    static_assert(sizeof(State) <= sizeof kernel->state && std::is_trivially_copyable_v<State>);
    return *reinterpret_cast<State *>(kernel->state);
}

template <typename State>
const State &state_of(const vo_kernel *kernel) {
    return *reinterpret_cast<const State *>(kernel->state);
}

} // namespace vo
