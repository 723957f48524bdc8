// Describing channels-last images to TMA, for boxes without a swizzle.
#pragma once

#include "kernels/ops/conv/cuda/halo/arguments.cuh"

#include <cudaTypedefs.h>

namespace vo::halo {

class PixelMaps {
  public:
    // Of the images, and of a box. What a pixel of the box has beyond its group's is outside.
    struct Shape {
        int64_t images, height, width, groups, group_bytes;
    };
    struct Box {
        int height, width, stride, pixel_bytes;
    };

    visops_status load() {
        VO_TRY_CUDA(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled",
                                                     reinterpret_cast<void **>(&encode_), 12000,
                                                     cudaEnableDefault));
        return encode_ ? VISOPS_OK : vo_decline("the driver has no tensor maps");
    }

    // A coordinate within a pixel counts words, whatever the dtype, as a box has 256 elements at
    // most.
    visops_status operator()(CUtensorMap &map, const Images &images, Shape shape, Box box) const {
        const cuuint64_t extents[] = {cuuint64_t(shape.group_bytes / 4), cuuint64_t(shape.groups),
                                      cuuint64_t(shape.width), cuuint64_t(shape.height),
                                      cuuint64_t(shape.images)};
        const cuuint64_t strides[] = {cuuint64_t(shape.group_bytes), cuuint64_t(images.pixel),
                                      cuuint64_t(images.row), cuuint64_t(images.image)};
        const cuuint32_t spans[] = {cuuint32_t(box.pixel_bytes / 4), 1,
                                    cuuint32_t(box.width * box.stride), cuuint32_t(box.height), 1};
        const cuuint32_t steps[] = {1, 1, cuuint32_t(box.stride), 1, 1};
        const CUresult result = encode_(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT32, VO_COUNT(extents), images.data, extents, strides,
            spans, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
        return result == CUDA_SUCCESS
                   ? VISOPS_OK
                   : vo_fail(VISOPS_DEVICE_ERROR, "encoding a tensor map: error %d", int(result));
    }

  private:
    PFN_cuTensorMapEncodeTiled_v12000 encode_;
};

} // namespace vo::halo
