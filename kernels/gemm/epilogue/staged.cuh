// Ping-pong's epilogue for an addend of whole packs. The warp's buffer holds its whole part of the
// tile: cp.async brings the addend there during the main loop, and the results replace it. So
// nothing waits for a load or for TMA, whose stores queue behind the producers' loads.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/gemm/epilogue/epilogue.cuh"

namespace vo::gemm {

template <typename T, int kN>
class StagedEpilogue : public Epilogue<LinearSteps<T, true, false>, kN> {
    static constexpr int kSlices = 2, kAcross = kN / kBoxColumns;

  public:
    static constexpr int kBufferBoxes = kSlices * kAcross;

    __device__ StagedEpilogue(const Problem &p, Limits<T> limits)
        : StagedEpilogue::Epilogue(p, limits), p_(p) {}

    __device__ __forceinline__ void fetch_slices(int row, int row_step, int column,
                                                 uint32_t buffer) const {
        const int pack = threadIdx.x % kRowPacks, first = column + pack * kVector<T>;
        tma_store_wait_read();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kSlices * kLanePacks; i++) {
            const int slice = i / kLanePacks, within = row_of_pack(i % kLanePacks);
            const T *from = addend_row<T>(p_, row + slice * row_step + within) + first;
#pragma unroll
            for (int box = 0; box < kAcross; box++)
                cp_async<16>(buffer + (slice * kAcross + box) * kBoxBytes + swizzled(within, pack),
                             from + box * kBoxColumns, first + box * kBoxColumns < p_.n);
        }
        cp_async_commit_group();
    }

    __device__ __forceinline__ void prefetch_slices(int row, int row_step, int column) const {
#pragma unroll
        for (int slice = 0; slice < kSlices; slice++)
            gemm::prefetch_addend<T>(p_, row + slice * row_step, column, min(column + kN, p_.n));
    }

    __device__ __forceinline__ void finish(Accumulator<kN> (&d)[kSlices], int row, int row_step,
                                           int column, uint32_t buffer) const {
        cp_async_wait_group<0>();
        __syncwarp();
#pragma unroll 1
        for (int slice = 0; slice < kSlices; slice++, buffer += kAcross * kBoxBytes) {
            const Place at = {row + slice * row_step, column, column + kN};
            const AddBoxes add = {buffer};
            d[0] =
                chain(only_if(p_.epilogue.add == VISOPS_ADD_BEFORE, add), Activate{p_.epilogue.act},
                      only_if(p_.epilogue.add == VISOPS_ADD_AFTER, add))(d[0], at);
            __syncwarp();
#pragma unroll
            for (int box = 0; box < kAcross; box++)
                stage_box(Round<T>()(columns_of<kBoxColumns>(d[0], box * kBoxColumns), at),
                          buffer + box * kBoxBytes);
            store_by_tma<kAcross>(p_.output, at, buffer);
            d[0] = d[1];
        }
    }

  private:
    struct AddBoxes {
        uint32_t buffer;

        __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> d, Place at) const {
#pragma unroll
            for (int box = 0; box < kAcross; box++) {
                const auto sums = Add<T>{buffer + box * kBoxBytes}(
                    columns_of<kBoxColumns>(d, box * kBoxColumns), at);
#pragma unroll
                for (int i = 0; i < kBoxColumns / 2; i++)
                    d.values[box * kBoxColumns / 2 + i] = sums.values[i];
            }
            return d;
        }
    };

    const Problem &p_;
};

} // namespace vo::gemm
