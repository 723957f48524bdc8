// The persistent kernel with one block for a team, which passes its states through shared memory.
// It suits small layers, for which the latency of a step is all.
#include "kernels/ops/recurrent/cuda/planning.cuh"

namespace vo::recurrent {
namespace {

template <typename Arithmetic, int>
class InBlock {
  public:
    static constexpr bool kPolls = false;

    __device__ InBlock(const Arguments &a, const Seat &seat)
        : place_(in_boxes(a.team, seat.place<Arithmetic>(a))), sends_(seat.sends) {}

    template <int kWords>
    __device__ void send(int step, Pack<uint32_t, kWords> words) const {
#pragma unroll
        for (int i = 0; i < kWords; i++)
            if (sends_)
                *in_shared<uint32_t>(place_.at(step) + i * kColumnBytes) = words[i];
    }

    __device__ void anticipate(int, int) const {}
    __device__ void receive(int, int) const {
        __syncthreads();
    }
    __device__ void close(int) const {}

  private:
    Alternating place_;
    bool sends_;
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
};

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_block_cuda =
    vo::recurrent::persistent_variant<vo::recurrent::kReach>("block", 80);
