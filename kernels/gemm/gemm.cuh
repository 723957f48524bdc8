// The matrix product on tensor cores, as an operator launches it:
//
//     output [M, N] = clip(act(clip(A [M, K]) * B [N, K]^T + bias))
//
// Its epilogue may also have a gate, for which B has 2 N rows, a gain and an addend. In an implicit
// GEMM, A is the windows of images, and the epilogue has no clip, gate or gain. Each launcher
// proposes values for its knobs. `prepare` also sets the kernel's guarantee, and later calls may
// have a smaller M.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matrix.cuh"
#include "kernels/cuda/standardise.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/epilogue.h"
#include "kernels/gemm/scheduler.cuh"
#include "kernels/gemm/windows.cuh"

// The tile's M and N, and the cluster's shape: none; two tiles along M, along N, or both; two or
// four blocks that split K; or none, in the schedule for a single wave.
// clang-format off
#define VO_WGMMA_WIDTHS 64, 128, 160, 192, 208, 256
#define VO_COOPERATIVE_KNOBS {{"rows", 2, {64, 128}}, {"columns", 6, {VO_WGMMA_WIDTHS}}, {"cluster", 7, {0, 1, 2, 3, 4, 5, 6}}}
#define VO_IMPLICIT_KNOBS {{"rows", 2, {64, 128}}, {"columns", 4, {64, 128, 192, 256}}, {"cluster", 7, {0, 1, 2, 3, 4, 5, 6}}}
#define VO_SPLIT_KNOBS {{"rows", 2, {64, 128}}, {"columns", 2, {64, 128}}, {"cluster", 6, {0, 1, 2, 3, 4, 5}}}
#define VO_PING_PONG_KNOBS {{"cluster", 3, {0, 1, 2}}}
#define VO_MMA_KNOBS {{"rows", 2, {64, 128}}, {"columns", 3, {64, 128, 256}}}
// clang-format on

namespace vo {

struct GemmShape {
    visops_dtype dtype;
    int64_t m, n, k;
    visops_activation act;
    bool clips_a;
    bool combines, gates; // as its epilogue
    // The rows of addend and output are whole packs, and unless it is implicit the epilogue is
    // addend + gain * sums.
    bool is_residual;
    bool normalises_a; // on cooperative wgmma in 16 bits, without `clips_a` and `combines`
    bool is_implicit, is_planar, has_phases; // the last two as its Windows

    int halves() const { return gates ? 2 : 1; }
    int64_t k_bytes() const { return k * int64_t(visops_dtype_size(dtype)); }
    // Tiles that share their A must lie within one phase.
    bool phases_hold(int columns) const { return !has_phases || n / 4 % columns == 0; }
};

// The output is cut into panels of m by n, whose rows follow each other in memory, from the first
// row of panels to the last. In f32 there is only one.
struct Panels {
    void *data;
    int64_t pitch; // elements from row to row
    int64_t m, n;
    bool are_paired; // every second panel lies beside the one before, half a pitch further

    // Four quarters of the columns as the 2x2 pixels that a row becomes, in NHWC. The rows are an
    // image's pixels, `width` across.
    static Panels of_phases(void *data, int64_t pixel_pitch, int64_t width, int64_t channels) {
        const bool has_gaps = pixel_pitch != channels;
        return {data, 2 * pixel_pitch, width, has_gaps ? channels : 2 * channels, has_gaps};
    }
};

struct NormOfA {
    RowNorm row;
    float eps, share;    // the second is 1 / K
    const float2 *terms; // by column_terms.cuh; they have the bias in the epilogue's place
};

struct Gemm {
    GemmShape shape;
    Matrix a, b; // rows start on 16 bytes, and without TMA are padded with zeros to whole packs
    vo_clip a_clip;
    vo_epilogue epilogue; // its bias starts on 16 bytes
    Panels output;
    NormOfA norm;
    // The previous kernel writes neither B nor the bias, so their loads need not wait for it.
    bool weights_are_settled;
    Windows windows; // of an implicit GEMM, whose `a` gives the pixels
};

inline visops_status accept_16_bits(visops_dtype dtype) {
    return dtype == VISOPS_F32 ? vo_decline("it takes f16 and bf16") : VISOPS_OK;
}

namespace gemm {

struct Problem;
struct Arguments;

struct Tiling {
    int m, n;
    ClusterShape cluster;
    bool is_ping_pong;
    // Neighbouring blocks then share their B, and fetch the activation's code while they wait.
    bool expects_one_wave;

    // Whether f32 is in PairedTf32. Where blocks split K, there are too few tiles to keep the
    // tensor cores busy, so the third product of SplitTf32 costs little.
    bool pairs_parts() const { return cluster.k == 1; }
};

// A block's shared memory.
struct StageLayout {
    int count, bytes; // of a pipeline's stages
    int lead;         // k-blocks by which the first of two cooperative warpgroups ends ahead
    bool rehearses;   // whether those run their epilogue once while the first stages fill
    bool looks_ahead; // whether warps prefetch their next tile's addend
};

} // namespace gemm

// What the two schedules of sm_90a share.
class WgmmaGemm {
  public:
    static constexpr int kCapability = 90;

    bool pairs_parts() const { return tiling_.pairs_parts(); }
    visops_status operator()(const Gemm &gemm, void *stream) const;

  protected:
    visops_status prepare(vo_kernel *kernel, const GemmShape &shape, const gemm::Tiling &tiling);

  private:
    Launch<gemm::Arguments> launch_;
    TensorMapEncoder encode_;
    gemm::Tiling tiling_;
    gemm::StageLayout stages_;
    int resident_clusters_;
};

// In f32 it has VO_SPLIT_KNOBS, and B comes packed as in split_weights.cuh.
struct CooperativeGemm : WgmmaGemm {
    static visops_status propose(const GemmShape &shape, const vo_device *device,
                                 vo_config &config);
    visops_status prepare(vo_kernel *kernel, const GemmShape &shape);
};

// For 16 bits, and an A that needs no clipping.
struct PingPongGemm : WgmmaGemm {
    static visops_status propose(const GemmShape &shape, const vo_device *device,
                                 vo_config &config);
    visops_status prepare(vo_kernel *kernel, const GemmShape &shape);
};

class MmaGemm {
  public:
    static constexpr int kCapability = 80;

    static visops_status propose(const GemmShape &shape, const vo_device *device,
                                 vo_config &config);
    visops_status prepare(vo_kernel *kernel, const GemmShape &shape);
    bool pairs_parts() const { return false; }
    visops_status operator()(const Gemm &gemm, void *stream) const;

  private:
    Launch<gemm::Problem> launch_;
    gemm::Tiling tiling_;
    int resident_;
};

} // namespace vo
