// Describing a tensor to TMA, on the host. Unless said otherwise, its boxes have the layout of
// swizzle.cuh.
#pragma once

#include "arch/cuda.h"
#include "kernels/cuda/swizzle.cuh"

#include <cudaTypedefs.h>

namespace vo {

class TensorMapEncoder {
  public:
    visops_status load() {
        VO_TRY(find("cuTensorMapEncodeTiled", encode_));
        return find("cuTensorMapEncodeIm2col", encode_im2col_);
    }

    // An extent and the box's, in elements, and the stride in bytes. A box takes every `step`-th.
    struct Axis {
        int64_t extent, stride;
        int box = 1, step = 1;
    };

    // The innermost axis has `columns` dense elements of 2 or 4 bytes, of which a box takes one
    // swizzled row. The others follow outwards. Data and strides are multiples of 16 bytes.
    template <int kOuter>
    visops_status operator()(CUtensorMap &map, const void *data, int element_bytes, int64_t columns,
                             const Axis (&outer)[kOuter]) const {
        return tiled(map, data, element_bytes, {columns, 0, kSwizzleBytes / element_bytes}, outer,
                     CU_TENSOR_MAP_SWIZZLE_128B);
    }

    // Without a swizzle, and with rows of any length. Those count in words, as a box has at most
    // 256 elements along an axis.
    template <int kOuter>
    visops_status unswizzled(CUtensorMap &map, const void *data, int64_t row_bytes, int box_bytes,
                             const Axis (&outer)[kOuter]) const {
        return tiled(map, data, 4, {row_bytes / 4, 0, box_bytes / 4}, outer,
                     CU_TENSOR_MAP_SWIZZLE_NONE);
    }

    // For im2col mode. The box's pixels go from `first` to `last` by `step`, and may lie outside.
    struct PixelAxis {
        static constexpr int kMostStep = 8, kMostOverhang = 127, kMostOffset = 255;

        int64_t extent, stride;
        int first, last, step;
    };

    // Channels-last images, of which a box takes one swizzled row from each of `pixels`.
    visops_status im2col(CUtensorMap &map, const void *data, int element_bytes, int64_t channels,
                         PixelAxis x, PixelAxis y, Axis images, int pixels) const {
        const cuuint64_t extents[] = {cuuint64_t(channels), cuuint64_t(x.extent),
                                      cuuint64_t(y.extent), cuuint64_t(images.extent)};
        const cuuint64_t strides[] = {cuuint64_t(x.stride), cuuint64_t(y.stride),
                                      cuuint64_t(images.stride)};
        const int lower[] = {x.first, y.first};
        const int upper[] = {int(x.last - (x.extent - 1)), int(y.last - (y.extent - 1))};
        const cuuint32_t steps[] = {1, cuuint32_t(x.step), cuuint32_t(y.step), 1};
        return checked(
            encode_im2col_(&map, type_of(element_bytes), 4, const_cast<void *>(data), extents,
                           strides, lower, upper, kSwizzleBytes / element_bytes, pixels, steps,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    }

  private:
    template <int kOuter>
    visops_status tiled(CUtensorMap &map, const void *data, int element_bytes, Axis inner,
                        const Axis (&outer)[kOuter], CUtensorMapSwizzle swizzle) const {
        static_assert(kOuter < 5);
        cuuint64_t extents[kOuter + 1], strides[kOuter + 1];
        cuuint32_t spans[kOuter + 1], steps[kOuter + 1];
        for (int i = 0; i <= kOuter; i++) {
            const Axis &axis = i ? outer[i - 1] : inner;
            extents[i] = axis.extent;
            strides[i] = axis.stride;
            spans[i] = axis.box * axis.step;
            steps[i] = axis.step;
        }
        return checked(encode_(&map, type_of(element_bytes), kOuter + 1, const_cast<void *>(data),
                               extents, strides + 1, spans, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                               swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    }

    template <typename Function>
    static visops_status find(const char *name, Function &function) {
        VO_TRY_CUDA(cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void **>(&function),
                                                     12000, cudaEnableDefault));
        return function ? VISOPS_OK : vo_decline("the driver has no tensor maps");
    }

    static CUtensorMapDataType type_of(int element_bytes) {
        return element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    }

    static visops_status checked(CUresult result) {
        return result == CUDA_SUCCESS
                   ? VISOPS_OK
                   : vo_fail(VISOPS_DEVICE_ERROR, "encoding a tensor map: error %d", int(result));
    }

    PFN_cuTensorMapEncodeTiled_v12000 encode_;
    PFN_cuTensorMapEncodeIm2col_v12000 encode_im2col_;
};

} // namespace vo
