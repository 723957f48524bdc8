// The CPU's GEMM: output [m, n] = epilogue(clip(input [m, k]) * weight [n, k]^T), accumulated in
// f32. Of all that can be chosen, only the blocks' `kc` changes its bits. With a gate, the weight
// has two halves of n rows.
#pragma once

#include "arch/simd.h"
#include "kernels/epilogue.h"

// The cache blocking.
typedef struct vo_gemm_blocks {
    int64_t mc, nc, kc;
    bool keeps_c; // from one block of K to the next; else all panels of B share their tiles
    bool reads_a_in_place;
    int halves; // of the weight, each with tiles of its own
} vo_gemm_blocks;

typedef struct vo_gemm {
    visops_dtype dtype;        // of the input, and of the output unless `output_is_f32`
    visops_dtype weight_dtype; // also when packed
    visops_dtype bias_dtype;
    int64_t m, n, k;
    int64_t input_pitch, output_pitch; // the weight is dense
    const void *input, *weight;
    const void *packed; // in place of `weight`
    void *output;
    bool output_is_f32;
    bool clips_input;
    vo_clip input_clip;
    vo_epilogue epilogue;
} vo_gemm;

#define vo_gemm_block VO_ISA_NAME(vo_gemm_block)
#define vo_gemm_roundings VO_ISA_NAME(vo_gemm_roundings)
#define vo_gemm_workspace_bytes VO_ISA_NAME(vo_gemm_workspace_bytes)
#define vo_gemm_packed_bytes VO_ISA_NAME(vo_gemm_packed_bytes)
#define vo_gemm_pack VO_ISA_NAME(vo_gemm_pack)
#define vo_widen_vectors VO_ISA_NAME(vo_widen_vectors)
#define vo_gemm_run VO_ISA_NAME(vo_gemm_run)

// Blocks of at most `kc`, whose packed input fills `l2_percent` of the L2 cache.
vo_gemm_blocks vo_gemm_block(const vo_gemm *gemm, const vo_device *device, int kc, int l2_percent);
// The most roundings that a product goes through on its way into a sum.
int64_t vo_gemm_roundings(const vo_gemm *gemm, const vo_gemm_blocks *blocks);
int64_t vo_gemm_workspace_bytes(const vo_gemm_blocks *blocks, const vo_device *device);

// The packed weights suit any blocks on this instruction set.
int64_t vo_gemm_packed_bytes(const vo_gemm *gemm);
void vo_gemm_pack(const vo_gemm *gemm, const vo_device *device, void *packed);
// Packed weights into f32. `count` is a multiple of VO_LANES.
void vo_widen_vectors(visops_dtype dtype, const void *from, int64_t count, float *to);

// The blocks may have been made for a larger `m`.
void vo_gemm_run(const vo_gemm *gemm, const vo_gemm_blocks *blocks, const vo_device *device,
                 void *workspace);
