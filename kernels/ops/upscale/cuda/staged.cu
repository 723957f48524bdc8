// mask_upscale for any number of channels and any GPU, a batch of images at a time:
// conv_transpose2x2's own kernels twice, and after each a pass over the pixels if it has work. What
// lies between them goes through the workspace in `dtype`, so memory limits it.
#include "kernels/ops/upscale/cuda/passes.cuh"
#include "kernels/ops/upscale/cuda/precision.cuh"

#include <cstring>
#include <initializer_list>

namespace vo {
namespace {

// What is kept of a conv_transpose2x2 kernel.
struct Convolution {
    const vo_variant *variant;
    vo_config config;
    int64_t packed_bytes;
    uint64_t state[CONV_STATE_BYTES / sizeof(uint64_t)];
};

struct State {
    Convolution convolutions[2];
    Launch<passes::Arguments> passes[2];
    int64_t batch; // images
};

vo_problem conv_problem(const mask_desc *d, int step, int64_t images) {
    vo_problem problem = {&vo_conv_transpose2x2};
    const conv_desc desc = {sizeof desc,
                            d->dtype,
                            d->align,
                            d->layout,
                            step && !d->skips ? VISOPS_ACT_GELU : VISOPS_ACT_NONE,
                            images,
                            step ? d->c / 4 : d->c,
                            d->h << step,
                            d->w << step,
                            d->c / (4 << step),
                            false,
                            d->dtype};
    memcpy(&problem.desc, &desc, sizeof desc);
    return problem;
}

// The first of our own variants that serves, which come fastest first.
visops_status prepare_convolution(vo_kernel *kernel, const vo_problem &problem, Convolution &kept) {
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    preference.math = kernel->config.values[0] ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL;
    visops_status status = VISOPS_UNSUPPORTED;
    for (const vo_variant *variant :
         {&vo_conv_wgmma_cuda, &vo_conv_mma_cuda, &vo_conv_tiled_cuda}) {
        if (kernel->device->compute_capability < variant->least_capability)
            continue;
        vo_proposal proposal = {};
        if (variant->propose)
            VO_TRY(variant->propose(&problem, kernel->device, &preference, &proposal));
        vo_kernel conv = {&problem, kernel->device, variant, proposal.config};
        if ((status = variant->prepare(&conv)) == VISOPS_UNSUPPORTED)
            continue;
        kept = {variant, conv.config, vo_round_up(conv.packed_bytes, VO_BUFFER_ALIGNMENT)};
        memcpy(kept.state, conv.state, sizeof kept.state);
        if (conv.guarantee.math != VISOPS_MATH_FULL)
            kernel->guarantee.math = conv.guarantee.math;
        break;
    }
    return status;
}

// How a pass divides its image among threads.
struct PassShape {
    bool channels_last;
    int channels, run, team;
    int64_t plane;

    PassShape(const mask_desc *d, int step)
        : channels_last(d->layout == VISOPS_NHWC), channels(int(d->c / (4 << step))),
          plane(d->h * d->w << (2 + 2 * step)) {
        constexpr int kChannelsOfThread = 16;
        const bool is_wide = d->align >= passes::kWideRun * vo_dtypes[d->dtype].size &&
                             (channels_last ? channels : plane) % passes::kWideRun == 0;
        run = is_wide ? passes::kWideRun : 1;
        team = channels_last
                   ? int(vo_min(vo_power_of_two(vo_ceil_div(channels, kChannelsOfThread)), kWarp))
                   : 1;
    }

    int64_t blocks(int64_t images) const {
        return vo_ceil_div(channels_last ? images * plane * team : images * plane / run,
                           passes::kThreads);
    }
};

template <typename T, bool kChannelsLast, int kRun>
auto pass_function(int step) {
    using Share = passes::Share<T, kChannelsLast, kRun>;
    return step ? &passes::conclude<Share> : &passes::normalise<Share>;
}

auto pass_function(const mask_desc *d, int step) {
    const PassShape shape(d, step);
    return with_float_type(d->dtype, [&](auto zero) {
        using T = decltype(zero);
        if (shape.run == 1)
            return shape.channels_last ? pass_function<T, true, 1>(step)
                                       : pass_function<T, false, 1>(step);
        return shape.channels_last ? pass_function<T, true, passes::kWideRun>(step)
                                   : pass_function<T, false, passes::kWideRun>(step);
    });
}

int64_t hidden_bytes(const mask_desc *d, int64_t images) {
    return vo_round_up(images * d->c * d->h * d->w * vo_dtypes[d->dtype].size, VO_BUFFER_ALIGNMENT);
}

visops_status propose(const vo_problem *problem, const vo_device *,
                      const visops_preference *preference, vo_proposal *proposal) {
    proposal->config = {{wants_tf32(problem->desc.common.dtype, preference)}};
    return VISOPS_OK;
}

// The workspace holds the hidden image, the features if they are not the output, and the weights.
visops_status prepare(vo_kernel *kernel) {
    const mask_desc *d = mask_desc_of(kernel->problem);
    const bool tf32 = kernel->config.values[0];
    VO_TRY(accept_tf32(d->dtype, tf32));
    State &state = state_of<State>(kernel);
    const int64_t copies = d->masks ? 3 : 1;
    state.batch =
        vo_clamp(MASK_BATCH_BYTES / vo_max(copies * hidden_bytes(d, 1), 1), 1, vo_max(d->n, 1));
    VO_TRY(accept_blocks(state.batch * d->h * d->w));
    kernel->workspace_bytes = copies * hidden_bytes(d, state.batch);
    for (int step = 0; step < 2; step++) {
        VO_TRY(prepare_convolution(kernel, conv_problem(d, step, state.batch),
                                   state.convolutions[step]));
        kernel->workspace_bytes += state.convolutions[step].packed_bytes;
        VO_TRY(
            state.passes[step].load(kernel->device, pass_function(d, step), passes::kThreads, 0));
    }
    upscale_losses losses = tensor_core_losses(d->dtype, tf32);
    losses.stored = vo_dtypes[d->dtype].roundoff;
    losses.factors += losses.stored; // for storing the sums
    kernel->guarantee.error_bound = vo_mask_error_bound(d, losses);
    return VISOPS_OK;
}

// Packs the weights for the first batch, if the variant wants that.
visops_status convolve(const vo_kernel *kernel, const Convolution &kept, const vo_problem &problem,
                       vo_call call, bool is_first) {
    vo_kernel conv = {&problem, kernel->device, kept.variant, kept.config};
    memcpy(conv.state, kept.state, sizeof kept.state);
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem.op->describe(&problem.desc, tensors);
    call.desc = &problem.desc;
    call.tensors = tensors;
    call.packed = is_first ? nullptr : call.workspace;
    return kept.variant->run(&conv, &call);
}

visops_status run_batch(const vo_kernel *kernel, const vo_call *call, int64_t first,
                        int64_t images) {
    const auto *d = static_cast<const mask_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    const auto start_of = [&](int operand) -> void * {
        char *data = static_cast<char *>(call->data[operand]);
        return data ? data + first * upscale_image_pitch(call, operand) * vo_dtypes[d->dtype].size
                    : nullptr;
    };
    char *workspace = static_cast<char *>(call->workspace);
    const int64_t bytes = hidden_bytes(d, state.batch);
    void *const stages[] = {start_of(MASK_INPUT), workspace,
                            d->masks ? workspace + bytes : start_of(MASK_OUTPUT)};
    char *weights = workspace + (d->masks ? 3 : 1) * bytes;
    for (int step = 0; step < 2; weights += state.convolutions[step++].packed_bytes) {
        void *const *own = call->data + (step ? MASK_CONV2_WEIGHT : MASK_CONV1_WEIGHT);
        // The norm adds the first bias, since a large one would cost the stored sums their digits.
        void *const conv_bias = step ? own[1] : nullptr, *const pass_bias = step ? nullptr : own[1];
        VO_TRY(convolve(kernel, state.convolutions[step], conv_problem(d, step, images),
                        {.data = {stages[step], own[0], conv_bias, stages[step + 1]},
                         .workspace = weights,
                         .stream = call->stream},
                        first == 0));
        if (step && !d->skips && !d->masks)
            break;
        const int skip = step ? MASK_SKIP0 : MASK_SKIP1;
        const PassShape shape(d, step);
        VO_TRY(state.passes[step](dim3(unsigned(shape.blocks(images))), call->stream,
                                  {stages[step + 1], start_of(MASK_OUTPUT), start_of(skip),
                                   pass_bias, call->data[MASK_GAMMA], call->data[MASK_BETA],
                                   start_of(MASK_HYPER), images * shape.plane,
                                   upscale_image_pitch(call, skip), WideDivisor(shape.plane),
                                   shape.channels, int(d->masks), shape.team, d->eps}));
    }
    return VISOPS_OK;
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const int64_t n = static_cast<const mask_desc *>(call->desc)->n,
                  batch = state_of<State>(kernel).batch;
    for (int64_t first = 0; first < n; first += batch)
        VO_TRY(run_batch(kernel, call, first, vo_min(batch, n - first)));
    return VISOPS_OK;
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_mask_staged_cuda = {
    .name = "staged",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"tf32", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
