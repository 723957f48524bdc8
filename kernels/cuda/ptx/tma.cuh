// Copies of boxes of 16-bit elements by the tensor memory accelerator of sm_90. In shared memory a
// box starts on 1,024 bytes, and its rows of 128 bytes are swizzled. What lies outside the tensor
// loads as zeros, and is not stored.
#pragma once

#include "arch/cuda.h"
#include "kernels/cuda/ptx/mbarrier.cuh"

#include <cudaTypedefs.h>

namespace vo {

constexpr int kBoxColumns = 64, kBoxRowBytes = 128;

// Where a box keeps 16 bytes of a row.
__device__ __forceinline__ int swizzled(int row, int pack) {
    return row * kBoxRowBytes + (pack ^ row % 8) * 16;
}

class TensorMap {
  public:
    using Encoder = PFN_cuTensorMapEncodeTiled_v12000;

    static visops_status find(Encoder &encoder) {
        VO_TRY_CUDA(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled",
                                                     reinterpret_cast<void **>(&encoder), 12000,
                                                     cudaEnableDefault));
        return encoder ? VISOPS_OK : vo_decline("the driver has no tensor maps");
    }

    // The innermost axis comes first, and has no pitch. Those of the others are in bytes.
    template <int kRank>
    visops_status describe(Encoder encode, const void *data, const cuuint64_t (&extents)[kRank],
                           const cuuint64_t (&pitches)[kRank - 1], int box_rows) {
        const cuuint32_t box[] = {kBoxColumns, cuuint32_t(box_rows), 1, 1}, steps[] = {1, 1, 1, 1};
        const CUresult result =
            encode(&map_, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, const_cast<void *>(data), extents,
                   pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
        return result == CUDA_SUCCESS
                   ? VISOPS_OK
                   : vo_fail(VISOPS_DEVICE_ERROR, "cuTensorMapEncodeTiled: error %d", int(result));
    }

    // The rest are for one thread, on a map among the kernel's __grid_constant__ arguments.
    __device__ void warm_up() const {
        asm volatile("prefetch.tensormap [%0];" ::"l"(&map_) : "memory");
    }

    __device__ void load(uint32_t box, int column, int row, Mbarrier arrivals) const {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(box),
                     "l"(&map_), "r"(column), "r"(row), "r"(arrivals.address)
                     : "memory");
    }

    // To the same place in each block of the cluster that has a bit in `blocks`.
    __device__ void load(uint32_t box, int column, int row, Mbarrier arrivals,
                         uint16_t blocks) const {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(box),
                     "l"(&map_), "r"(column), "r"(row), "r"(arrivals.address), "h"(blocks)
                     : "memory");
    }

    __device__ void store(uint32_t box, int4 position) const {
        asm volatile(
            "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];\n"
            "cp.async.bulk.commit_group;" ::"l"(&map_),
            "r"(box), "r"(position.x), "r"(position.y), "r"(position.z), "r"(position.w)
            : "memory");
    }

    // Until this thread's stores have read their boxes.
    __device__ static void await_stores() {
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }

  private:
    CUtensorMap map_;
};

} // namespace vo
