// A thread's one or two units of one sequence, from h0 to hn.
#pragma once

#include "kernels/common/copies.cuh"
#include "kernels/recurrent/cuda_slice.cuh"

namespace vo::recurrent {

// An owner's notes in shared memory are [line, gate, lane, unit]. The first lines are a ring of
// projections, which are fetched so many steps ahead, and the constants that follow spare
// registers.
constexpr int kStepsAhead = 4;
enum { INPUT_BIASES = kStepsAhead, STATE_BIASES, INPUT_SCALES, STATE_SCALES, NOTE_LINES };

__host__ __device__ constexpr int notes_bytes(int gates, int parts) {
    return NOTE_LINES * gates * kWarp * 8 / parts;
}

template <typename Arithmetic, typename Cell>
class Units {
    using T = typename Arithmetic::Element;
    static constexpr int kGates = Cell::kGates, kUnits = Arithmetic::kUnits;
    using Values = Pack<float, kUnits>;

  public:
    __device__ __forceinline__ Units(const Arguments &a, const Seat &seat)
        : layer_(a.layer), quad_(kept_by_lane(own_quad())),
          notes_(kept_by_lane(shared_memory() + a.team.notes +
                              threadIdx.x / kWarp * notes_bytes(kGates, Arithmetic::kParts) +
                              threadIdx.x % kWarp * uint32_t(sizeof(Values)))) {
        const Position p(a, seat);
        states_ = p.values(layer_.h0, p.state);
        length_ = p.count ? int(layer_.length_of(p.sequence)) : 0;
        has_second_ = p.count > 1;
        const int64_t first = recurrent_position(0, length_, seat.direction);
        const int64_t first_row = layer_.first_row(seat.direction, p.unit);
        from_ =
            layer_.projections + (p.sequence * layer_.shape.seq + first) * layer_.pitch + first_row;
        to_ = p.output + first * output_pitch();
        from_stride_ = kept((seat.direction ? -1 : 1) * int(layer_.pitch));
        to_stride_ = kept((seat.direction ? -1 : 1) * output_pitch());
        for (int step = 0; step < kStepsAhead; step++)
            fetch(step);

#pragma unroll
        for (int gate = 0; gate < kGates; gate++) {
            if (!p.count)
                break;
            const int64_t row = first_row + gate * hidden();
            note(INPUT_BIASES, gate) = p.values(layer_.b_ih, row);
            note(STATE_BIASES, gate) = p.values(layer_.b_hh, row);
            if constexpr (Arithmetic::kScalesRows) {
                note(INPUT_SCALES, gate) = {layer_.scale_of(row)};
                note(STATE_SCALES, gate) =
                    p.values(layer_.weights, a.fragments.scale_index(seat.direction, gate, p.unit));
            }
        }
    }

    __device__ __forceinline__ void advance(int step, const Shares<Arithmetic, kGates> &shares) {
        await_copies<kStepsAhead - 1>();
        typename Cell::Gates of_input[kUnits], of_state[kUnits];
#pragma unroll
        for (int gate = 0; gate < kGates; gate++) {
            const auto finish = [&](Values sums, int scales, int biases, auto &to) {
                const Values scale = note(scales, gate), bias = note(biases, gate);
#pragma unroll
                for (int i = 0; i < kUnits; i++)
                    to[i][gate] = fmaf(sums[i], Arithmetic::kScalesRows ? scale[i] : 1, bias[i]);
            };
            finish(note(step & (kStepsAhead - 1), gate), INPUT_SCALES, INPUT_BIASES, of_input);
            finish(shares.of[gate], STATE_SCALES, STATE_BIASES, of_state);
        }
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            const float next = Cell::advance(of_input[i], of_state[i], states_[i]);
            states_[i] = step < length_ && (!i || has_second_) ? next : states_[i];
        }
    }

    __device__ auto words() const {
        return Arithmetic::words_of(states_, quad_);
    }

    // What can wait until the states are on their way.
    __device__ __forceinline__ void move_on(int step) {
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            const T rounded = states_[i];
            states_[i] = rounded;
            if (step < length_ && (!i || has_second_))
                to_[i] = rounded;
        }
        to_ += to_stride_;
        fetch(step + kStepsAhead);
    }

    // Loads return in order, so a fetch from DRAM would hold up an exchange that polls.
    __device__ __forceinline__ void warm_cache(int step) const {
        if (step + 1 + 2 * kStepsAhead < length_ && quad_ < kGates)
            prefetch_to_l2(from_ + (kStepsAhead * from_stride_ + quad_ * hidden()));
    }

    __device__ void finish(const Arguments &a) const {
        const Position p(a, Seat(a));
#pragma unroll
        for (int i = 0; i < kUnits; i++) {
            if (i >= p.count)
                return;
            static_cast<T *>(layer_.hn)[p.state + i] = states_[i];
#pragma unroll 1
            for (int64_t step = length_; step < layer_.shape.seq; step++)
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

        __device__ Values values(const void *data, int64_t index) const {
            Values loaded;
#pragma unroll
            for (int i = 0; i < kUnits; i++)
                loaded[i] = value_or_zero<T>(i < count ? data : nullptr, index + i);
            return loaded;
        }
    };

    __device__ int hidden() const {
        return int(layer_.shape.hidden);
    }
    __device__ int output_pitch() const {
        return layer_.shape.directions * hidden();
    }
    __device__ uint32_t note_address(int line, int gate) const {
        return notes_ + (line * kGates + gate) * kWarp * uint32_t(sizeof(Values));
    }
    __device__ Values &note(int line, int gate) const {
        return *in_shared<Values>(note_address(line, gate));
    }

    // A load into registers would stall the next step, as the compiler waits for it there.
    __device__ __forceinline__ void fetch(int step) {
        const int line = step & (kStepsAhead - 1);
        if (kUnits == 1 || hidden() % kUnits == 0) {
#pragma unroll
            for (int gate = 0; gate < kGates; gate++)
                start_copy_if<sizeof(Values)>(step < length_, note_address(line, gate),
                                              from_ + gate * hidden());
        } else {
#pragma unroll
            for (int i = 0; i < kGates * kUnits; i++)
                start_copy_if<sizeof(float)>(step < length_ && (i < kGates || has_second_),
                                             note_address(line, i % kGates) + i / kGates * 4,
                                             from_ + i % kGates * hidden() + i / kGates);
        }
        end_group_of_copies();
        from_ += from_stride_;
    }

    const Layer &layer_;
    int quad_;
    uint32_t notes_;
    Values states_;
    const float *from_;
    T *to_;
    int length_, from_stride_, to_stride_;
    bool has_second_;
};

} // namespace vo::recurrent
