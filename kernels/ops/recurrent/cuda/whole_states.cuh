// The way around the parts, for a step whose states or weights they cannot hold. Each owner also
// leaves its f32 state in the workspace, off the critical path, and a thread that cannot trust its
// sums computes them again from those. A state carries its step, so the reader polls for it.
#pragma once

#include "kernels/ops/recurrent/cuda/team.cuh"

namespace vo::recurrent {

// [direction, sequence, unit, copy]
class WholeStates {
  public:
    struct alignas(8) Entry {
        float state;
        int step;
    };

    __host__ __device__ static int64_t bytes(const recurrent_shape &s) {
        const int64_t entries =
            s.dtype == VISOPS_F32 ? s.directions * s.batch * s.hidden * kCopies : 0;
        return vo_round_up(entries * sizeof(Entry), VO_BUFFER_ALIGNMENT);
    }

    WholeStates() = default;
    // For the thread's own unit. The team must meet before anyone multiplies.
    __device__ WholeStates(const Layer &layer, int64_t index, float first_state)
        : own_(reinterpret_cast<Entry *>(layer.scratch) + index * kCopies) {
        post(0, first_state);
        post(-1, 0); // over what an earlier launch has left
    }

    __device__ __forceinline__ void post(int step, float state) const {
        asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(own_ + (step & 1)),
                     "l"(bit_cast<uint64_t>(Entry{state, step})));
    }

    // The share of one of the layer's rows, without its bias. The warp's other lanes may be
    // elsewhere.
    __device__ __forceinline__ float multiply(const Arguments &a, int step, int row) const {
        constexpr int kAtOnce = 4;
        const int hidden = a.fragments.hidden, unit = row % hidden;
        const float *weights =
            reinterpret_cast<const float *>(a.layer.weights) + a.fragments.plain_index(0, 0, row);
        const Entry *entries = own_ - unit * kCopies + (step & 1);
        float sum = 0;
#pragma unroll 1
        for (int first = 0; first < hidden && !isnan(sum);) {
            float more = sum;
            bool have_arrived = true;
#pragma unroll
            for (int k = first; k < first + kAtOnce; k++) {
                const Entry entry = read(entries + min(k, hidden - 1) * kCopies);
                have_arrived &= entry.step == step;
                more = k < hidden ? fmaf(weights[k], entry.state, more) : more;
            }
            sum = have_arrived ? more : sum;
            first += have_arrived ? kAtOnce : 0;
        }
        return sum;
    }

  private:
    __device__ static Entry read(const Entry *entry) {
        uint64_t bits;
        asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(bits) : "l"(entry));
        return bit_cast<Entry>(bits);
    }

    Entry *own_;
};

} // namespace vo::recurrent
