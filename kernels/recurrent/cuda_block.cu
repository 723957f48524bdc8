// The persistent kernel with one block for a team, which passes its states through shared memory.
// It suits small layers, for which the latency of a turn is all.
#include "kernels/recurrent/cuda_planning.cuh"

namespace vo::recurrent {
namespace {

template <typename Arithmetic, int>
class InBlock {
  public:
    __device__ InBlock(const Arguments &a, const Seat &seat)
        : boxes_(a.team), place_(kept(seat.place<Arithmetic>(a))) {}

    template <int kWords>
    __device__ void send(int turn, Pack<uint32_t, kWords> words) const {
#pragma unroll
        for (int i = 0; i < kWords; i++)
            if (place_ >= 0)
                *in_shared<uint32_t>(boxes_.of(turn) + place_ + i * kColumnBytes) = words[i];
    }

    __device__ uint32_t receive(int turn) const {
        __syncthreads();
        return boxes_.of(turn);
    }

  private:
    Boxes boxes_;
    int place_;
};

visops_status gather(Launch<Arguments> &launch, const vo_device *device, int, int &resident) {
    return launch.count_resident(device, resident);
}

constexpr Reach kReach = {
    .kernel_for = kernel_for<InBlock>,
    .least_blocks = 1,
    .most_blocks = 1,
    .most_groups = 1,
    .gather = gather,
    .cycles = 50,
};

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_block_cuda =
    vo::recurrent::persistent_variant<vo::recurrent::kReach>("block", 80);
