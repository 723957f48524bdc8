// Preparing and launching kernels.
#pragma once

#include "arch/cuda.h"
#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/operator.h"

namespace vo {

constexpr int kWarp = 32, kWarpgroup = 4 * kWarp, kMaxThreads = 1024, kMaxGridY = 65535;

// For a kernel that strides through its blocks of work.
inline dim3 strided_grid(int64_t blocks) {
    return dim3(unsigned(vo_min(blocks, 1 << 30)));
}

// For a kernel that takes one block of work in each block.
inline visops_status accept_blocks(int64_t blocks) {
    if (blocks > INT32_MAX)
        return vo_decline("it needs %lld blocks, and a grid holds 2^31 - 1",
                          static_cast<long long>(blocks));
    return VISOPS_OK;
}

// With programmatic dependent launch (griddepcontrol), a kernel's blocks start while the stream's
// previous kernel is ending, which hides the gap between the two. Every kernel calls this before it
// touches global memory.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

// The next kernel's blocks may start when all of this one's have called this, or ended.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
}

__device__ __forceinline__ void await_turn() {
    await_previous_kernel();
    admit_next_kernel();
}

// A kernel that takes one struct, with the size of its blocks.
template <typename Arguments>
struct Launch {
    void (*function)(Arguments);
    int threads, shared_bytes;
    int code_version; // 90 for sm_90; a later GPU may run earlier PTX
    bool starts_early;
    bool cooperates; // all blocks are resident at once, and may wait for each other
    int cluster_blocks;

    // Also makes CUDA load the code now, and not in the first run.
    visops_status load(const vo_device *device, void (*chosen)(Arguments), int block_threads,
                       int64_t block_shared_bytes) {
        function = chosen;
        cudaFuncAttributes attributes;
        const cudaError_t error = cudaFuncGetAttributes(&attributes, address());
        if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction) {
            (void)cudaGetLastError(); // or the next library to ask would take it for its own
            return vo_decline("this build has no code for %s", device->identity.architecture);
        }
        VO_TRY(vo_cuda_status(error, "cudaFuncGetAttributes"));
        const int available = device->shared_bytes - int(attributes.sharedSizeBytes);
        if (block_shared_bytes > available)
            return vo_decline("it needs %lld bytes of shared memory, and a block has %d",
                              static_cast<long long>(block_shared_bytes), available);
        // Plans share the function, so its limit is the device's and not this plan's need.
        VO_TRY_CUDA(cudaFuncSetAttribute(address(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         available));
        *this = {chosen, block_threads, int(block_shared_bytes), attributes.ptxVersion,
                 device->early_launch && attributes.ptxVersion >= 90};
        return VISOPS_OK;
    }

    // The rest come after `load`.
    visops_status accept_code_from(int version) const {
        return code_version >= version ? VISOPS_OK
                                       : vo_decline("it needs code for sm_%d or later", version);
    }

    // Gives how many blocks the device holds at once.
    visops_status count_resident(const vo_device *device, int &resident) const {
        VO_TRY_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, address(), threads,
                                                                  shared_bytes));
        resident *= int(device->identity.units);
        return VISOPS_OK;
    }

    // Gives how many clusters, or lone blocks, the device holds at once.
    visops_status form_clusters(const vo_device *device, int blocks, int &resident) {
        if (blocks == 1)
            return count_resident(device, resident);
        VO_TRY(accept_code_from(90));
        VO_TRY_CUDA(
            cudaFuncSetAttribute(address(), cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
        cluster_blocks = blocks;
        cudaLaunchAttribute attributes[kMaxAttributes];
        const cudaLaunchConfig_t config = configure(dim3(blocks), nullptr, attributes);
        resident = 0;
        if (cudaOccupancyMaxActiveClusters(&resident, address(), &config) != cudaSuccess)
            (void)cudaGetLastError(); // a size that the device lacks
        return resident ? VISOPS_OK
                        : vo_decline("the device cannot hold its cluster of %d blocks", blocks);
    }

    // The device must be able to hold so many blocks at once.
    visops_status cooperate(const vo_device *device, int blocks) {
        int resident;
        VO_TRY(count_resident(device, resident));
        cooperates = true;
        return resident >= blocks
                   ? VISOPS_OK
                   : vo_decline("the device holds %d of its blocks, not %d", resident, blocks);
    }

    visops_status operator()(dim3 grid, void *stream, Arguments arguments) const {
        cudaLaunchAttribute attributes[kMaxAttributes];
        const cudaLaunchConfig_t config = configure(grid, stream, attributes);
        void *parameters[] = {&arguments};
        VO_TRY_CUDA(cudaLaunchKernelExC(&config, address(), parameters));
        return VISOPS_OK;
    }

  private:
    static constexpr int kMaxAttributes = 3;

    const void *address() const { return reinterpret_cast<const void *>(function); }

    cudaLaunchConfig_t configure(dim3 grid, void *stream, cudaLaunchAttribute *attributes) const {
        unsigned count = 0;
        const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue & {
            return (attributes[count++] = {.id = id}).val;
        };
        // Driver 580 can hang if a thread ends while its own stream holds such a launch.
        if (starts_early && stream != cudaStreamPerThread)
            add(cudaLaunchAttributeProgrammaticStreamSerialization)
                .programmaticStreamSerializationAllowed = 1;
        if (cooperates)
            add(cudaLaunchAttributeCooperative).cooperative = 1;
        if (cluster_blocks)
            add(cudaLaunchAttributeClusterDimension).clusterDim = {unsigned(cluster_blocks), 1, 1};
        return {grid,       dim3(threads), size_t(shared_bytes), static_cast<cudaStream_t>(stream),
                attributes, count};
    }
};

// Of the blocks or teams that fill the device, as many as fill a stream's share of it.
inline int64_t share_of_stream(int64_t count, const vo_device *device, void *stream) {
    return count * vo_cuda_stream_units(device->identity.units, stream) / device->identity.units;
}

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
