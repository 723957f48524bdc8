// Which variant of the linear layer runs when nothing is tuned.
#include "kernels/ops/linear/linear.h"

#include "core/dtype.h"
#include "kernels/gemm/defaults.h"

static bool has_aligned_rows(const visops_linear_desc *d) {
    const int64_t size = vo_dtypes[d->dtype].size;
    return d->align >= 16 && d->in * size % 16 == 0 && d->out * size % 16 == 0;
}

// Around cuBLASLt, each of these adds a pass over memory; a lone addend does if it is the output.
static bool needs_passes(const visops_linear_desc *d) {
    return d->clip || d->norm || d->act != VISOPS_ACT_NONE || linear_combines(d);
}

// With few rows, cuBLASLt is done before a weight that comes unpacked has been split, unless that
// is small and cuBLASLt needs a pass too. For one row it has a kernel without split-K.
static bool splitting_pays(const visops_linear_desc *d) {
    const bool is_small = (double)d->in * (double)d->out <= 1 << 20;
    return d->rows >= (is_small && needs_passes(d) ? 2 : 48);
}

// mma.sync is the best that sm_8x and sm_12x have. Those between have tcgen05, which only cuBLASLt
// uses. With few rows, cuBLASLt's split-K gains more than its passes lose.
static bool mma_beats_passes(const visops_linear_desc *d, const vo_device *device) {
    const bool has_tcgen05 = device->compute_capability >= 100 && device->compute_capability < 120;
    return !has_tcgen05 && d->dtype != VISOPS_F32 && d->rows >= 128 && needs_passes(d);
}

void vo_linear_default_order(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_order *order) {
    if (device->identity.kind == VISOPS_DEVICE_CPU)
        return;
    const visops_linear_desc *d = linear_desc_of(problem);
    const bool allows_tf32 = preference->math == VISOPS_MATH_TF32;

    // For full f32, cuBLASLt has only the FMA units, which split factors on tensor cores outrun.
    if (splitting_pays(d) && !allows_tf32)
        VO_PREFER(order, "split");
    if (linear_fuses_norm(d))
        VO_PREFER(order, "wgmma");
    if (vo_ping_pong_pays(d->rows, linear_sums(d), device))
        VO_PREFER(order, "pingpong");
    // Otherwise cuBLASLt has the fastest bare GEMM.
    if (!needs_passes(d) && has_aligned_rows(d))
        VO_PREFER(order, "cublaslt");
    VO_PREFER(order, "wgmma");
    if (mma_beats_passes(d, device))
        VO_PREFER(order, "mma");
    // Its tensor-core kernels need rows that are aligned to 16 bytes, and repay a padded copy.
    if (d->dtype != VISOPS_F32 || allows_tf32)
        VO_PREFER(order, "padded");
    VO_PREFER(order, "cublaslt");
    // A step whose plan has split weights cannot take cuBLASLt.
    VO_PREFER(order, "vector", "paired", "split", "padded");
}
