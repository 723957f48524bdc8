// The loader of plain matrices, by cp.async. A thread keeps its pack within the k-block, and copies
// it for every few rows of the tile. With a gate, B's halves take turns of 8 rows, so a thread
// stays in one.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/gemm/clip.cuh"
#include "kernels/gemm/problem.cuh"

namespace vo::gemm {

// What a thread copies of a stage.
template <typename T, typename Shape>
struct PackOfThread {
    static constexpr int kRowPacks = kSwizzleBytes / 16, kRowsAtOnce = Shape::kThreads / kRowPacks;
    static constexpr int kBlockElements = kSwizzleBytes / sizeof(T);
    static constexpr int kOfA = Shape::kM / kRowsAtOnce, kCopies = kOfA + Shape::kN / kRowsAtOnce;

    __device__ static int own_row() { return threadIdx.x / kRowPacks; }
    __device__ static int own_k() { return threadIdx.x % kRowPacks * kVector<T>; }

    __device__ static uint32_t own_pack(uint32_t stage, int copy) {
        return stage + swizzled(own_row(), threadIdx.x % kRowPacks) +
               copy * kRowsAtOnce * kSwizzleBytes;
    }

    struct Rows {
        const T *first;
        int left;

        Rows() = default;
        __device__ Rows(const Matrix &matrix, int row, int end)
            : first(static_cast<const T *>(matrix.data) + (row + own_row()) * matrix.pitch +
                    own_k()),
              left(end - row - own_row()) {}
    };
};

template <typename T, typename Shape, bool kMayGate>
class CpAsyncLoader : PackOfThread<T, Shape> {
    using Own = PackOfThread<T, Shape>;
    using Own::kBlockElements, Own::kCopies, Own::kOfA, Own::kRowsAtOnce;
    using Own::own_k, Own::own_pack, Own::own_row;
    using typename Own::Rows;

  public:
    __device__ CpAsyncLoader(const Problem &p, Limits<T> limits) : p_(p), limits_(limits) {}

    __device__ __forceinline__ void move_to(Tile tile) {
        a_ = Rows(p_.a, tile.row, p_.m);
        b_ = Rows(p_.b, tile.column, p_.n);
        if (gates()) {
            const int column = tile.column / 2 + own_row() / 16 * 8 + own_row() % 8;
            b_.first = static_cast<const T *>(p_.b.data) +
                       (own_row() / 8 % 2 * p_.n + column) * p_.b.pitch + own_k();
            b_.left = 2 * (p_.n - column);
        }
    }

    // Starts one of kShares equal shares of a k-block. What lies beyond the matrices is zeros.
    template <int kShares = 1>
    __device__ __forceinline__ void load(int k_block, uint32_t stage, int share = 0) const {
        const int k = k_block * kBlockElements;
        const bool exists = k < p_.k - own_k();
#pragma unroll
        for (int i = share * kCopies / kShares; i < (share + 1) * kCopies / kShares; i++) {
            const Rows &rows = i < kOfA ? a_ : b_;
            const int row = (i < kOfA ? i : i - kOfA) * kRowsAtOnce;
            const int64_t pitch = i < kOfA ? p_.a.pitch : p_.b.pitch >> gates();
            cp_async<16>(own_pack(stage, i), rows.first + k + row * pitch,
                         exists && row < rows.left);
        }
    }

    // Once the thread's copies have landed, and before the block's barrier.
    __device__ __forceinline__ void finish(int k_block, uint32_t stage) const {
        if (__builtin_expect(!p_.a_clip.low.data, 1))
            return;
        const bool varies = varies_by_column(p_.a_clip) || limits_.spoil_padding();
        Limits<T> limits[4] = {limits_, limits_, limits_, limits_};
        if (__builtin_expect(varies, 0)) {
#pragma unroll
            for (int word = 0; word < 4; word++)
                limits[word] = Limits<T>::at(
                    p_.a_clip, int64_t(k_block) * kBlockElements + own_k() + word * kVector<T> / 4,
                    p_.k);
        }
#pragma unroll
        for (int i = 0; i < kOfA; i++) {
            auto *pack = in_shared<Pack<uint32_t, 4>>(own_pack(stage, i));
            Pack<uint32_t, 4> words = vo::load(pack);
#pragma unroll
            for (int word = 0; word < 4; word++)
                words[word] = limits[word](words[word]);
            store(pack, words);
        }
    }

  private:
    __device__ bool gates() const {
        return kMayGate && p_.epilogue.gates;
    }

    const Problem &p_;
    Rows a_, b_;
    Limits<T> limits_;
};

} // namespace vo::gemm
