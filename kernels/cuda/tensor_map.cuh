// Describing a tensor to TMA, on the host. Its boxes have the layout of swizzle.cuh.
#pragma once

#include "arch/cuda.h"
#include "kernels/cuda/swizzle.cuh"

#include <cudaTypedefs.h>

namespace vo {

class TensorMapEncoder {
  public:
    visops_status load() {
        VO_TRY_CUDA(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled",
                                                     reinterpret_cast<void **>(&encode_), 12000,
                                                     cudaEnableDefault));
        return encode_ ? VISOPS_OK : vo_decline("the driver has no tensor maps");
    }

    // An extent and the box's, in elements, and the stride in bytes.
    struct Axis {
        int64_t extent, stride;
        int box = 1;
    };

    // The innermost axis has `columns` dense elements of 2 or 4 bytes, of which a box takes one
    // swizzled row. The others follow outwards. Data and strides are multiples of 16 bytes.
    template <int kOuter>
    visops_status operator()(CUtensorMap &map, const void *data, int element_bytes, int64_t columns,
                             const Axis (&outer)[kOuter]) const {
        static_assert(kOuter < 5);
        cuuint64_t extents[kOuter + 1] = {cuuint64_t(columns)}, strides[kOuter];
        cuuint32_t box[kOuter + 1] = {cuuint32_t(kSwizzleBytes / element_bytes)};
        for (int i = 0; i < kOuter; i++) {
            extents[i + 1] = outer[i].extent;
            strides[i] = outer[i].stride;
            box[i + 1] = outer[i].box;
        }
        const cuuint32_t steps[] = {1, 1, 1, 1, 1};
        const CUresult result = encode_(
            &map,
            element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32,
            kOuter + 1, const_cast<void *>(data), extents, strides, box, steps,
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
        return result == CUDA_SUCCESS
                   ? VISOPS_OK
                   : vo_fail(VISOPS_DEVICE_ERROR, "cuTensorMapEncodeTiled: error %d", int(result));
    }

  private:
    PFN_cuTensorMapEncodeTiled_v12000 encode_;
};

} // namespace vo
