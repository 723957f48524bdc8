// conv_transpose2x2 on the Hopper product, in NHWC. A row of pixels gives two rows of the output,
// which are two sheets side by side. Its tiles are wider than slabs, so deep problems read the
// input less often.
#include "kernels/gemm/gemm.cuh"
#include "kernels/ops/upscale/cuda/taps.cuh"

namespace vo {
namespace {

struct State {
    GemmLaunch gemm;
    Taps taps;
};

GemmShape shape_of(const conv_desc *d) {
    return {d->dtype, d->n * d->h * d->w, 4 * d->out, d->c};
}

visops_status accept(const conv_desc *d) {
    VO_TRY(accept_16_bits(d->dtype));
    return d->layout == VISOPS_NHWC && d->align >= 16 && d->c % 8 == 0
               ? VISOPS_OK
               : vo_decline("it needs layout=nhwc, and pixels that start on 16 bytes");
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const conv_desc *d = conv_desc_of(problem);
    VO_TRY(accept(d));
    // Where a box of the output spans sheets, threads copy it, and only a deep product hides that.
    // But slabs fare worse still when a wide pixel is not whole packs.
    const bool holds_boxes = d->w % 16 == 0 && d->out % 32 == 0;
    proposal->cost = holds_boxes || d->c > 768 || (d->out > 8 && d->out % 8) ? 1.2 : 1.6;
    return GemmLaunch::propose(shape_of(d), device, proposal->config);
}

visops_status prepare(vo_kernel *kernel) {
    const conv_desc *d = conv_desc_of(kernel->problem);
    State &state = state_of<State>(kernel);
    VO_TRY(accept(d));
    VO_TRY(state.gemm.prepare(kernel, shape_of(d), d->act));
    return state.taps.prepare(kernel);
}

visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    return state_of<State>(kernel).taps.pack(call, packed);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const conv_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    const char *packed;
    VO_TRY(state.taps.find(call, packed));
    return state.gemm(kernel->config,
                      {.shape = shape_of(d),
                       .input = {call->data[CONV_INPUT], d->c},
                       .weight = {packed, Taps::pitch(d)},
                       .epilogue = {packed + Taps::weight_bytes(d), d->act},
                       .output = call->data[CONV_OUTPUT],
                       .sheet_rows = d->w,
                       .sheet_columns = 2 * d->out},
                      call->stream);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_conv_gemm_cuda = {
    .name = "gemm",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = vo::GemmLaunch::kCapability,
    .knobs = VO_GEMM_KNOBS,
    .propose = vo::propose,
    .prepare = vo::prepare,
    .pack = vo::pack,
    .run = vo::run,
};
