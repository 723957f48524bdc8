// Two launches for each step: the product of both directions' states with their weights, and the
// cells. It takes any size on any GPU. Launches limit it, and for wide layers reading the weights.
// `steps` multiplies on cuBLASLt, and `tiled` on the FMA units.
#include "kernels/ops/recurrent/cuda/cells.cuh"
#include "kernels/ops/recurrent/cuda/stack.cuh"

namespace vo::recurrent {
namespace {

constexpr int kThreads = 128;

struct Arguments {
    Layer layer;
    void *states;      // [direction, sequence, state_pitch]
    const float *sums; // [direction, sequence, sum_pitch]
    int64_t state_pitch, sum_pitch, step;
    WideDivisor hidden;
};

// The grid is [sequence and unit, direction].
template <typename T, typename Cell>
__global__ void __launch_bounds__(kThreads) advance(const Arguments a) {
    const Layer &layer = a.layer;
    const recurrent_shape &s = layer.shape;
    const int direction = blockIdx.y;
    const auto [sequence, unit] = divide(int64_t(blockIdx.x) * kThreads + threadIdx.x, a.hidden);
    await_turn();
    if (sequence >= s.batch)
        return;
    const int64_t length = layer.length_of(sequence), line = direction * s.batch + sequence;
    const int64_t row = sequence * s.seq + recurrent_position(a.step, length, direction);
    T next = 0;
    if (a.step < length) {
        typename Cell::Gates of_input, of_state;
#pragma unroll
        for (int gate = 0; gate < Cell::kGates; gate++) {
            const int64_t at = layer.first_row(direction, unit) + gate * s.hidden;
            of_input[gate] =
                layer.projections[row * layer.pitch + at] + value_or_zero<T>(layer.b_ih, at);
            of_state[gate] = a.sums[line * a.sum_pitch + gate * s.hidden + unit] +
                             value_or_zero<T>(layer.b_hh, at);
        }
        T &state = static_cast<T *>(a.states)[line * a.state_pitch + unit];
        state = next = Cell::advance(of_input, of_state, state);
    }
    static_cast<T *>(layer.output)[(row * s.directions + direction) * s.hidden + unit] = next;
}

struct State {
    Stack stack;
    vo_lt_state algorithm;
    Launch<Arguments> launch;
    Route route;

    // With few rows, three times the weights' bytes would cost more than splitting gains.
    ProductShape product(const recurrent_shape &s) const {
        return {s.dtype, route == Route::SPLIT ? Route::PLAIN : route, s.hidden, s.gates * s.hidden,
                s.directions};
    }

    int64_t state_bytes(const recurrent_shape &s) const {
        return vo_round_up(s.directions * s.batch * product(s).row_bytes(), VO_BUFFER_ALIGNMENT);
    }

    auto packer(const vo_kernel *kernel, const vo_call *call) const {
        const ProductShape shape = product(vo_recurrent_shape(kernel->problem, call->desc));
        return [=](const void *w_hh, char *packed) {
            return stack.products().pack_weight(shape, w_hh, packed, call->stream);
        };
    }

    visops_status take_steps(const Layer &layer, const vo_call *call) const {
        const recurrent_shape &s = layer.shape;
        const ProductShape shape = product(s);
        const int64_t lines = s.directions * s.batch, pitch = shape.padded_in();
        auto *sums = reinterpret_cast<float *>(layer.scratch + state_bytes(s));
        const vo_lt_operands operands = {layer.scratch, layer.weights,   nullptr,
                                         sums,          call->workspace, stack.product_bytes()};
        const dim3 grid(unsigned(vo_ceil_div(s.batch * s.hidden, kThreads)), s.directions);
        const Products &products = stack.products();
        VO_TRY(products.copy(
            {{layer.h0, s.hidden}, layer.h0 ? lines : 0, s.hidden, layer.scratch, lines, pitch},
            call->stream));
        Arguments a = {layer, layer.scratch,        sums, pitch, shape.padded_out(),
                       0,     WideDivisor(s.hidden)};
        for (; a.step < s.seq; a.step++) {
            VO_TRY(products.multiply(shape, algorithm, s.batch, operands, call->stream));
            VO_TRY(launch(grid, call->stream, a));
        }
        return products.copy({{layer.scratch, pitch}, lines, s.hidden, layer.hn, lines, s.hidden},
                             call->stream);
    }
};

// Of one layer, as the persistent variants give theirs.
double estimate_cycles(const recurrent_shape &s) {
    constexpr double kLaunchesCycles = 7000, kBytesPerCycle = 1500;
    const double rows = double(recurrent_rows(&s)), weights = rows * double(s.hidden);
    const double fmas_per_cycle = s.dtype == VISOPS_F32 ? 9000 : 80000;
    const double product = fmax(weights * double(vo_round_up(s.batch, 64)) / fmas_per_cycle,
                                weights * double(visops_dtype_size(s.dtype)) / kBytesPerCycle);
    const double cells = 2 * sizeof(float) * rows * double(s.batch) / kBytesPerCycle;
    // The states also take a launch to enter, and one to leave.
    return kLaunchesCycles + double(s.seq) * (kLaunchesCycles + product + cells);
}

visops_status propose_steps(const vo_problem *problem, const vo_device *device,
                            const visops_preference *preference, vo_proposal *proposal) {
    const recurrent_shape s = vo_recurrent_shape(problem, &problem->desc);
    proposal->cycles = estimate_cycles(s);
    return propose_route(s, device, preference, proposal->config);
}

int search(const vo_problem *problem, const vo_device *device, const visops_preference *preference,
           vo_config *configs, int capacity) {
    const recurrent_shape s = vo_recurrent_shape(problem, &problem->desc);
    configs[0] = {};
    return add_other_routes(
        s, configs, propose_route(s, device, preference, configs[0]) == VISOPS_OK, capacity);
}

template <bool kTiled>
visops_status prepare(vo_kernel *kernel) {
    const recurrent_shape s = vo_recurrent_shape(kernel->problem, &kernel->problem->desc);
    State &state = state_of<State>(kernel);
    state.route = Route::TILES;
    if (!kTiled)
        VO_TRY(accept_route(kernel, state.route));
    VO_TRY(accept_blocks(vo_ceil_div(s.batch * s.hidden, kThreads)));
    const ProductShape shape = state.product(s);
    Needs needs = {"rows", shape.weight_bytes(),
                   state.state_bytes(s) + s.directions * s.batch * shape.padded_out() * 4};
    VO_TRY(Products::prepare(kernel->device, shape, s.batch, state.algorithm, needs.product_bytes));
    VO_TRY(state.stack.prepare(kernel, state.route, needs));
    const auto function = with_float_type(s.dtype, [&](auto zero) {
        return with_cell(s.cell,
                         [](auto cell) { return &advance<decltype(zero), decltype(cell)>; });
    });
    return state.launch.load(kernel->device, function, kThreads, 0);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const State &state = state_of<State>(kernel);
    return state.stack.pack(kernel, call, packed, state.packer(kernel, call));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    return state.stack.run(kernel, call, state.packer(kernel, call),
                           [&](const Layer &layer) { return state.take_steps(layer, call); });
}

} // namespace
} // namespace vo::recurrent

extern "C" const vo_variant vo_recurrent_steps_cuda = {
    .name = "steps",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUBLASLT,
    .knobs = {{.name = "version"}, {.name = "route"}},
    .propose = vo::recurrent::propose_steps,
    .search = vo::recurrent::search,
    .prepare = vo::recurrent::prepare<false>,
    .pack = vo::recurrent::pack,
    .run = vo::recurrent::run,
};

extern "C" const vo_variant vo_recurrent_tiled_cuda = {
    .name = "tiled",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::recurrent::prepare<true>,
    .pack = vo::recurrent::pack,
    .run = vo::recurrent::run,
};
