// A warp's part in the recurrent product, and how the parts of a tile come together.
#pragma once

#include "kernels/recurrent/cuda_team.cuh"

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

    __device__ __forceinline__ Slice(const Arguments &a, const Seat &seat) {
        const int lane = threadIdx.x % kWarp, first = seat.slice * kSteps;
        const uint4 *packs = reinterpret_cast<const uint4 *>(a.layer.weights) +
                             a.fragments.first_pack(seat.direction, seat.tile, first) + lane;
        const int steps = seat.tile < a.fragments.tiles ? a.fragments.steps - first : 0;
#pragma unroll
        for (int i = 0; i < kSteps * kGates; i++)
            weights_[i / kGates][i % kGates] =
                bit_cast<Pack<uint32_t, 4>>(i / kGates < steps ? packs[i * kWarp] : uint4());
        column_ = kept((first * kStepChunks + lane / kColumns) * kChunkBytes +
                       Arithmetic::column_at(lane % kColumns) * kColumnBytes);
    }

    __device__ __forceinline__ Sums multiply(uint32_t box) const {
        // A product's latency is that of four, so as many are independent as the registers allow.
        constexpr int kChains = kGates == 1                              ? (kSteps > 4 ? 4 : 2)
                                : kSteps < 16 && Arithmetic::kUnits == 1 ? 2
                                                                         : 1;
        Sums chains[kChains] = {};
#pragma unroll
        for (int first = 0; first < kSteps; first += 2) {
            const Pack<uint32_t, 4> states =
                load_matrices(box + column_ + first * kStepChunks * kChunkBytes);
#pragma unroll
            for (int i = 0; i < 2 * kGates; i++) {
                const int step = i / kGates, gate = i % kGates;
                multiply_step<typename Arithmetic::Math>(
                    chains[(first + step) % kChains].of[gate].values, weights_[first + step][gate],
                    states[2 * step], states[2 * step + 1]);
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
    Pack<uint32_t, 4> weights_[kSteps][kGates];
    uint32_t column_;
};

inline int partials_bytes(const Team &t, const Fragments &f) {
    return t.slices > 1
               ? t.tiles * kBoxes * t.halves * t.even_slices() * f.gates * kWarp * 8 / f.parts
               : 0;
}

// The slices' shares in shared memory, as [tile, half, box, slice, gate, lane].
template <typename Arithmetic, int kGates>
class Partials {
    using Own = Shares<Arithmetic, kGates>;
    using Share = Pack<float, Arithmetic::kUnits>;
    static constexpr int kSliceBytes = kGates * kWarp * sizeof(Share);

  public:
    __device__ Partials(const Team &team, const Seat &seat)
        : team_(team), box_bytes_(team.even_slices() * kSliceBytes) {
        const uint32_t tile = shared_memory() + team.partials_offset() +
                              seat.own_tile * team.halves * kBoxes * box_bytes_ +
                              threadIdx.x % kWarp * sizeof(Share);
        given_ = kept(tile + seat.slice * kSliceBytes);
        taken_ = kept(tile + seat.member / kQuadLanes * kBoxes * box_bytes_);
    }

    __device__ __forceinline__ void give(int turn, int half, const Own &shares) const {
#pragma unroll
        for (int gate = 0; gate < kGates; gate++)
            in_shared<Share>(given_ + (half * kBoxes + box_of(turn)) * box_bytes_)[gate * kWarp] =
                shares.of[gate];
    }

    __device__ __forceinline__ Own take(int turn) const {
        const uint32_t first = taken_ + box_of(turn) * box_bytes_;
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
    int box_bytes_;
    uint32_t given_, taken_;
};

} // namespace vo::recurrent
