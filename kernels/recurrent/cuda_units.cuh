// A thread's one or two units of one sequence, from h0 to hn.
#pragma once

#include "kernels/recurrent/cuda_slice.cuh"

namespace vo::recurrent {

template <typename Arithmetic, typename Cell>
class Units {
    using T = typename Arithmetic::Element;
    static constexpr int kGates = Cell::kGates, kUnits = Arithmetic::kUnits;
    static constexpr int kStepsAhead = 6; // by which the projections are brought into L2

  public:
    __device__ __forceinline__ Units(const Arguments &a, const Seat &seat)
        : a_(a), quad_(kept(own_quad())) {
        const Layer &layer = a.layer;
        const Position p(a, seat);
        has_second_ = p.count > 1;
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            const auto value = [&](const void *data, int64_t index) {
                return value_or_zero<T>(i < p.count ? data : nullptr, index + i);
            };
            states_[i] = value(layer.h0, p.state);
#pragma unroll
            for (int gate = 0; gate < kGates; gate++) {
                const int64_t row = layer.first_row(seat.direction, p.unit) + gate * hidden();
                input_biases_[i][gate] = value(layer.b_ih, row);
                state_biases_[i][gate] = value(layer.b_hh, row) +
                                         (gate < Cell::kSummedGates ? input_biases_[i][gate] : 0);
                projections_[i][gate] = 0;
            }
        }
#pragma unroll
        for (int gate = 0; gate < kGates; gate++)
            scales_[gate] =
                !Arithmetic::kScalesRows
                    ? 1
                    : value_or_zero<float>(p.count ? layer.weights : nullptr,
                                           a.fragments.scale_index(seat.direction, gate, p.unit));

        steps_left_ = p.count ? int(layer.length_of(p.sequence)) : 0;
        const int64_t first = recurrent_position(0, steps_left_, seat.direction);
        stride_ = kept_by_warp(seat.direction ? -1 : 1);
        from_ = layer.projections + (p.sequence * layer.shape.seq + first) * layer.pitch +
                layer.first_row(seat.direction, p.unit);
        to_ = p.output + first * output_pitch();
        ahead_ = kept(kStepsAhead * stride_ * int(layer.pitch) + own_quad() % kGates * hidden());
        fetch();
    }

    __device__ __forceinline__ void advance(const Shares<Arithmetic, kGates> &shares) {
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            typename Cell::Gates of_input, of_state;
#pragma unroll
            for (int gate = 0; gate < kGates; gate++) {
                of_input[gate] = gate < Cell::kSummedGates
                                     ? projections_[i][gate]
                                     : projections_[i][gate] + input_biases_[i][gate];
                of_state[gate] = fmaf(shares.of[gate][i], scales_[gate], state_biases_[i][gate]);
            }
            const float next = Cell::advance(of_input, of_state, states_[i]);
            states_[i] = steps_left_ > 0 ? next : states_[i];
        }
    }

    __device__ auto words() const {
        return Arithmetic::words_of(states_, quad_);
    }

    // Writes the step's output, and asks for the next one's projections.
    __device__ __forceinline__ void move_on() {
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            const T rounded = states_[i];
            states_[i] = rounded;
            if (steps_left_ > 0 && (!i || has_second_))
                to_[i] = rounded;
        }
        steps_left_--;
        to_ += stride_ * output_pitch();
        from_ += stride_ * int(a_.layer.pitch);
        fetch();
    }

    __device__ void finish(const Seat &seat) const {
        const Position p(a_, seat);
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            if (i >= p.count)
                return;
            static_cast<T *>(a_.layer.hn)[p.state + i] = states_[i];
#pragma unroll 1
            for (int64_t step = a_.layer.length_of(p.sequence); step < a_.layer.shape.seq; step++)
                p.output[step * output_pitch() + i] = 0;
        }
    }

  private:
    struct Position {
        int unit, sequence;
        int count; // of its units that exist
        int64_t state;
        T *output;

        __device__ Position(const Arguments &a, const Seat &seat) {
            const recurrent_shape &s = a.layer.shape;
            unit = (seat.tile * kQuads + own_quad()) * kUnits;
            sequence = seat.first_sequence + seat.group * a.team.group_size + seat.member;
            count =
                seat.sends && sequence < s.batch ? int(vo_clamp(s.hidden - unit, 0, kUnits)) : 0;
            state = (seat.direction * s.batch + sequence) * s.hidden + unit;
            output = static_cast<T *>(a.layer.output) +
                     (sequence * s.seq * s.directions + seat.direction) * s.hidden + unit;
        }
    };

    __device__ int hidden() const {
        return int(a_.layer.shape.hidden);
    }
    __device__ int output_pitch() const {
        return a_.layer.shape.directions * hidden();
    }

    __device__ __forceinline__ void fetch() {
#pragma unroll
        for (int i = 0; i < kUnits * kGates; i++)
            if (steps_left_ > 0 && (i < kGates || has_second_))
                projections_[i / kGates][i % kGates] =
                    __ldcs(from_ + i % kGates * hidden() + i / kGates);
        if (steps_left_ > kStepsAhead)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(from_ + ahead_));
    }

    const Arguments &a_;
    typename Cell::Gates projections_[kUnits], input_biases_[kUnits], state_biases_[kUnits],
        scales_;
    Pack<float, kUnits> states_;
    const float *from_;
    T *to_;
    int steps_left_, stride_, ahead_, quad_;
    bool has_second_;
};

} // namespace vo::recurrent
