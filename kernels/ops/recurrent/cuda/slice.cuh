// A warp's slice of K in the recurrent product, and the reduction of a tile's partial sums.
#pragma once

#include "kernels/ops/recurrent/cuda/team.cuh"

namespace vo::recurrent {

// The state's share in each gate, for a thread's units.
template <typename Arithmetic, int kGates>
struct Shares {
    Pack<float, Arithmetic::kUnits> of[kGates];
};

template <typename Arithmetic, int kGates, int kSteps>
class Slice {
  public:
    struct Sums {
        Pack<float, 4> of[kGates];

        __device__ Shares<Arithmetic, kGates> shares(int half) const {
            Shares<Arithmetic, kGates> folded;
#pragma unroll
            for (int gate = 0; gate < kGates; gate++)
                folded.of[gate] = Arithmetic::fold(of[gate], half);
            return folded;
        }
    };

    __device__ __forceinline__ Slice(const Arguments &a, const Seat &seat)
        : column_(
              in_boxes(a.team, seat.slice * kSteps * kStepChunks * kChunkBytes + own_column())) {
        const int lane = threadIdx.x % kWarp, first = seat.slice * kSteps;
        const uint4 *packs = reinterpret_cast<const uint4 *>(a.layer.weights) +
                             a.fragments.first_pack(seat.direction, seat.tile, first) + lane;
        const int steps = seat.tile < a.fragments.tiles ? a.fragments.steps - first : 0;
#pragma unroll
        for (int i = 0; i < kSteps * kGates; i++)
            weights_[i / kGates][i % kGates] =
                bit_cast<Pack<uint32_t, 4>>(i / kGates < steps ? packs[i * kWarp] : uint4());
    }

    __device__ __forceinline__ Sums multiply(int step, int offset) const {
        // A product's latency is that of four, so as many are independent as the registers allow.
        constexpr int kChains = kGates == 1 && kSteps > 4 ? 4 : kGates == 1 || kSteps < 16 ? 2 : 1;
        Sums chains[kChains] = {};
#pragma unroll
        for (int first = 0; first < kSteps; first += 2) {
            const Pack<uint32_t, 4> states =
                ldmatrix(column_.at(step) + offset + first * kStepChunks * kChunkBytes);
#pragma unroll
            for (int i = 0; i < 2 * kGates; i++) {
                const int second = i / kGates, gate = i % kGates;
                mma_sync<typename Arithmetic::Math>(
                    chains[(first + second) % kChains].of[gate].values,
                    weights_[first + second][gate], states[2 * second], states[2 * second + 1]);
            }
        }
#pragma unroll
        for (int distance = 1; distance < kChains; distance *= 2)
#pragma unroll
            for (int chain = 0; chain < kChains; chain += 2 * distance)
#pragma unroll
                for (int i = 0; i < 4 * kGates; i++)
                    chains[chain].of[i / 4][i % 4] += chains[chain + distance].of[i / 4][i % 4];
        return chains[0];
    }

  private:
    __device__ static int own_column() {
        return threadIdx.x % kWarp / kColumns * kChunkBytes +
               Arithmetic::column_at(threadIdx.x % kColumns) * kColumnBytes;
    }

    Pack<uint32_t, 4> weights_[kSteps][kGates];
    Alternating column_;
};

// Of one copy.
inline int partials_bytes(const Team &t, const Fragments &f) {
    return t.slices > 1 ? t.tiles * t.owners() * t.even_slices() * f.gates * kWarp * 8 / f.parts
                        : 0;
}

// The slices' shares in shared memory, as [copy, tile, owner, slice, gate, lane].
template <typename Arithmetic, int kGates>
class Partials {
    using Own = Shares<Arithmetic, kGates>;
    using Share = Pack<float, Arithmetic::kUnits>;
    static constexpr int kSliceBytes = kGates * kWarp * sizeof(Share);

  public:
    __device__ Partials(const Arguments &a, const Seat &seat)
        : team_(a.team), given_(at(a, seat, 0, seat.slice)), taken_(at(a, seat, seat.slice, 0)) {}

    __device__ __forceinline__ void give(int step, int owner, const Own &shares) const {
        Share *to = in_shared<Share>(given_.at(step) + owner * team_.even_slices() * kSliceBytes);
#pragma unroll
        for (int gate = 0; gate < kGates; gate++)
            to[gate * kWarp] = shares.of[gate];
    }

    __device__ __forceinline__ Own take(int step) const {
        const uint32_t first = taken_.at(step);
        Own sum = pair(first);
#pragma unroll 1
        for (int slice = 2; slice < team_.slices; slice += 2) {
            const Own more = pair(first + slice * kSliceBytes);
#pragma unroll
            for (int gate = 0; gate < kGates; gate++)
                accumulate(sum.of[gate], 1.0F, more.of[gate]);
        }
        return sum;
    }

  private:
    __device__ static Alternating at(const Arguments &a, const Seat &seat, int owner, int slice) {
        const Team &t = a.team;
        const int index = (seat.own_tile * t.owners() + owner) * t.even_slices() + slice;
        return {uint32_t(shared_memory() + t.partials + index * kSliceBytes +
                         threadIdx.x % kWarp * sizeof(Share)),
                (t.notes - t.partials) / kCopies};
    }

    __device__ __forceinline__ static Own pair(uint32_t address) {
        const Share *from = in_shared<Share>(address);
        Own sum;
#pragma unroll
        for (int gate = 0; gate < kGates; gate++)
            accumulate(sum.of[gate] = from[gate * kWarp], 1.0F,
                       Share(from[(kGates + gate) * kWarp]));
        return sum;
    }

    const Team &team_;
    Alternating given_, taken_;
};

} // namespace vo::recurrent
