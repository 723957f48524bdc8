// The loader of an implicit GEMM, by cp.async. A thread's pack of a k-block lies within one tap, so
// a tap is padded only to whole packs, and few channels waste no products.
#pragma once

#include "kernels/gemm/mma/loader.cuh"

namespace vo::gemm {

template <typename T, typename Shape>
class WindowLoader : PackOfThread<T, Shape> {
    using Own = PackOfThread<T, Shape>;

  public:
    __device__ WindowLoader(const Problem &p, Limits<T>) : p_(p) {}

    __device__ __forceinline__ void move_to(Tile tile) {
        const int phase = divide(tile.column, p_.windows.phase_columns).quotient;
#pragma unroll
        for (int i = 0; i < Own::kOfA; i++)
            corners_[i] =
                p_.windows.corner_of(tile.row + Own::own_row() + i * Own::kRowsAtOnce, phase);
        b_ = typename Own::Rows(p_.b, tile.column, p_.n);
    }

    // As CpAsyncLoader's.
    template <int kShares = 1>
    __device__ __forceinline__ void load(int k_block, uint32_t stage, int share = 0) const {
        const int k = k_block * Own::kBlockElements;
        const bool exists = k < p_.k - Own::own_k();
        const auto [tap, channel] = divide(k + Own::own_k(), p_.windows.tap_depth);
        const auto [down, across] = divide(tap, p_.windows.x.kernel);
        const T *a = opaque(static_cast<const T *>(p_.a.data) + channel);
        const auto is_due = [=](int copy) { return copy * kShares / Own::kCopies == share; };
#pragma unroll
        for (int i = 0; i < Own::kOfA; i++) {
            const int pixel = p_.windows.pixel_at(corners_[i], down, across);
            if (is_due(i))
                cp_async<16>(Own::own_pack(stage, i),
                             a + uint64_t(uint32_t(pixel)) * uint32_t(p_.a.pitch),
                             exists & (pixel >= 0));
        }
#pragma unroll
        for (int i = Own::kOfA; i < Own::kCopies; i++) {
            const int row = (i - Own::kOfA) * Own::kRowsAtOnce;
            if (is_due(i))
                cp_async<16>(Own::own_pack(stage, i), b_.first + k + row * p_.b.pitch,
                             exists & (row < b_.left));
        }
    }

    __device__ void finish(int, uint32_t) const {}

  private:
    const Problem &p_;
    Windows::Corner corners_[Own::kOfA];
    typename Own::Rows b_;
};

} // namespace vo::gemm
