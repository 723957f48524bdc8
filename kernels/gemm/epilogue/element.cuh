// A whole epilogue, for kernels that take one element at a time.
#pragma once

#include "kernels/gemm/clip.cuh"

namespace vo {

// Of one row of `n` columns.
template <typename T>
class RowEpilogue {
  public:
    __device__ RowEpilogue(const vo_epilogue &e, int64_t row, int64_t n)
        : e_(e), n_(n), addend_(static_cast<const T *>(e.addend.data) +
                                (e.add ? vo_row_start(&e.addend, row) : 0)) {}

    // Only a gate reads the second sum.
    __device__ __forceinline__ T operator()(int64_t column, float sum, float second) const {
        const float addend = e_.add ? float(addend_[column]) : 0;
        float y = sum + bias_at(column);
        if (e_.add == VISOPS_ADD_BEFORE)
            y += addend;
        if (e_.gates)
            y = clipped<T>(e_.clip, column, y);
        with_activation(e_.act, [&](auto activate) { y = activate(y); });
        y = e_.gates ? y * clipped<T>(e_.clip, n_ + column, second + bias_at(n_ + column))
                     : clipped<T>(e_.clip, column, y);
        if (e_.gain)
            y *= float(static_cast<const T *>(e_.gain)[column]);
        return T(e_.add == VISOPS_ADD_AFTER ? y + addend : y);
    }

  private:
    __device__ float bias_at(int64_t index) const {
        return e_.bias ? float(static_cast<const T *>(e_.bias)[index]) : 0;
    }

    const vo_epilogue &e_;
    int64_t n_;
    const T *addend_;
};

} // namespace vo
