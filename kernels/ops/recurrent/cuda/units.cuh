// A thread's one or two units of one sequence, from h0 to hn.
#pragma once

#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/ops/recurrent/cuda/slice.cuh"
#include "kernels/ops/recurrent/cuda/whole_states.cuh"

#include <cfloat>

namespace vo::recurrent {

// An owner's notes in shared memory are [line, gate, lane, unit]. The first lines are a ring of
// projections, which are fetched so many steps ahead, and the constants that follow spare
// registers.
constexpr int kStepsAhead = 4;
enum { INPUT_BIASES = kStepsAhead, STATE_BIASES, STATE_SCALES, ROWS, NOTE_LINES };

__host__ __device__ constexpr int notes_bytes(int gates, int parts) {
    return NOTE_LINES * gates * kWarp * 8 / parts;
}

template <typename Arithmetic, typename Cell>
class Units {
    using T = typename Arithmetic::Element;
    static constexpr int kGates = Cell::kGates, kUnits = Arithmetic::kUnits;
    static constexpr bool kHasParts = Arithmetic::kParts > 1;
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
        if (kHasParts && p.count)
            whole_states_ = WholeStates(layer_, p.state, states_[0]);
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
            if (kHasParts) {
                note(STATE_SCALES, gate) =
                    p.values(layer_.weights, a.fragments.scale_index(seat.direction, gate, p.unit));
                note(ROWS, gate) = {float(row)};
            }
        }
    }

    __device__ __forceinline__ void advance(const Arguments &a, int step,
                                            const Shares<Arithmetic, kGates> &shares) {
        cp_async_wait_group<kStepsAhead - 1>();
        typename Cell::Gates of_input[kUnits], of_state[kUnits];
        bool is_trusted = true;
#pragma unroll
        for (int gate = 0; gate < kGates; gate++) {
            const Values projection = note(step & (kStepsAhead - 1), gate),
                         input_bias = note(INPUT_BIASES, gate),
                         state_bias = note(STATE_BIASES, gate);
            const float scale = kHasParts ? Values(note(STATE_SCALES, gate))[0] : 1;
#pragma unroll
            for (int i = 0; i < kUnits; i++) {
                of_input[i][gate] = projection[i] + input_bias[i];
                of_state[i][gate] = fmaf(shares.of[gate][i], scale, state_bias[i]);
            }
            if constexpr (kHasParts) {
                const float size = fabsf(of_input[0][gate]) + fabsf(of_state[0][gate]);
                const float least =
                    fmaf(scale, Arithmetic::kLeastTrusted, -Cell::error_floor(gate));
                is_trusted &= size >= least && size <= FLT_MAX;
            }
        }
        Values next;
#pragma unroll
        for (int i = 0; i < kUnits; i++)
            next[i] = Cell::advance(of_input[i], of_state[i], states_[i]);
        if (__builtin_expect(!is_trusted && step < length_, 0))
            next[0] = advance_without_parts(a, step);
#pragma unroll
        for (int i = 0; i < kUnits; i++)
            states_[i] = step < length_ && (!i || has_second_) ? next[i] : states_[i];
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
        if (kHasParts && step < length_)
            whole_states_.post(step + 1, states_[0]);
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

    // The sums take the place of the step's projections, which spares registers.
    __device__ __forceinline__ float advance_without_parts(const Arguments &a, int step) const {
        typename Cell::Gates of_input, of_state;
        const int line = step & (kStepsAhead - 1);
#pragma unroll
        for (int gate = 0; gate < kGates; gate++)
            of_input[gate] = note(line, gate)[0] + note(INPUT_BIASES, gate)[0];
#pragma unroll 1
        for (int gate = 0; gate < kGates; gate++)
            note(line, gate)[0] = whole_states_.multiply(a, step, int(note(ROWS, gate)[0]));
#pragma unroll
        for (int gate = 0; gate < kGates; gate++)
            of_state[gate] = note(line, gate)[0] + note(STATE_BIASES, gate)[0];
        return Cell::advance(of_input, of_state, states_[0]);
    }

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
                cp_async_if<sizeof(Values)>(step < length_, note_address(line, gate),
                                            from_ + gate * hidden());
        } else {
#pragma unroll
            for (int i = 0; i < kGates * kUnits; i++)
                cp_async_if<sizeof(float)>(step < length_ && (i < kGates || has_second_),
                                           note_address(line, i % kGates) + i / kGates * 4,
                                           from_ + i % kGates * hidden() + i / kGates);
        }
        cp_async_commit_group();
        from_ += from_stride_;
    }

    const Layer &layer_;
    int quad_;
    uint32_t notes_;
    Values states_;
    WholeStates whole_states_;
    const float *from_;
    T *to_;
    int length_, from_stride_, to_stride_;
    bool has_second_;
};

} // namespace vo::recurrent
