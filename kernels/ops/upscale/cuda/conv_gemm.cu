// conv_transpose2x2 on the wgmma GEMM, in NHWC. A row of pixels gives two rows of the output,
// which are two panels side by side. Its tiles are wider than slabs, so deep problems read the
// input less often.
#include "kernels/gemm/gemm.cuh"
#include "kernels/ops/upscale/cuda/taps.cuh"

namespace vo {
namespace {

template <typename Launcher>
struct State {
    Launcher gemm;
    Taps taps;
};

GemmShape shape_of(const conv_desc *d) {
    return {d->dtype, d->n * d->h * d->w, 4 * d->out, d->c, d->act};
}

visops_status accept(const conv_desc *d) {
    VO_TRY(accept_16_bits(d->dtype));
    return d->layout == VISOPS_NHWC && d->align >= 16 && d->c % 8 == 0
               ? VISOPS_OK
               : vo_decline("it needs layout=nhwc, and pixels that start on 16 bytes");
}

template <typename Launcher>
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const conv_desc *d = conv_desc_of(problem);
    VO_TRY(accept(d));
    return Launcher::propose(shape_of(d), device, proposal->config);
}

template <typename Launcher>
visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    auto &state = state_of<State<Launcher>>(kernel);
    VO_TRY(accept(d));
    VO_TRY(state.gemm.prepare(kernel, shape_of(d)));
    return state.taps.prepare(kernel);
}

template <typename Launcher>
visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State<Launcher>>(kernel).taps.pack(call, packed);
}

template <typename Launcher>
visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const auto &state = state_of<State<Launcher>>(kernel);
    const char *packed;
    VO_TRY(state.taps.find(call, packed));
    return state.gemm({.shape = shape_of(d),
                       .a = {call->data[CONV_INPUT], d->c},
                       .b = {packed, Taps::pitch(d)},
                       .epilogue = {packed + Taps::weight_bytes(d), d->act},
                       .output = call->data[CONV_OUTPUT],
                       .panel_m = d->w,
                       .panel_n = 2 * d->out},
                      call->stream);
}

template <typename Launcher>
constexpr vo_variant with_functions(vo_variant variant) {
    variant.backend = VISOPS_BACKEND_CUDA;
    variant.least_capability = Launcher::kCapability;
    variant.propose = propose<Launcher>;
    variant.prepare = prepare<Launcher>;
    variant.pack = pack<Launcher>;
    variant.run = run<Launcher>;
    return variant;
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_gemm_cuda = vo::with_functions<vo::CooperativeGemm>(
    {.name = "gemm", .revision = 2, .knobs = VO_COOPERATIVE_KNOBS});
extern "C" const vo_variant vo_conv_pingpong_cuda = vo::with_functions<vo::PingPongGemm>(
    {.name = "pingpong", .revision = 1, .knobs = VO_PING_PONG_KNOBS});
