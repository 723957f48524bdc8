// The CPU's matrix product: output [rows, columns] = epilogue(clip(input [rows, depth]) * weight
// [columns, depth]^T), summed in f32. Its bits depend on the block depth and on nothing else that
// can be chosen.
#pragma once

#include "arch/simd.h"
#include "kernels/epilogue.h"

typedef struct vo_gemm_blocks {
    int64_t depth, rows, columns;
    bool keeps_sums; // from one block of depth to the next; else the panels share their tiles
} vo_gemm_blocks;

// All three matrices are dense and of one dtype, unless `output_is_f32`.
typedef struct vo_gemm {
    visops_dtype dtype;
    int64_t rows, columns, depth;
    const void *input, *weight;
    const float *packed; // in place of `weight`
    void *output;
    bool output_is_f32;
    vo_clip input_clip;
    vo_epilogue epilogue;
} vo_gemm;

#define vo_gemm_block VO_ISA_NAME(vo_gemm_block)
#define vo_gemm_roundings VO_ISA_NAME(vo_gemm_roundings)
#define vo_gemm_workspace_bytes VO_ISA_NAME(vo_gemm_workspace_bytes)
#define vo_gemm_packed_bytes VO_ISA_NAME(vo_gemm_packed_bytes)
#define vo_gemm_pack VO_ISA_NAME(vo_gemm_pack)
#define vo_gemm_run VO_ISA_NAME(vo_gemm_run)

// Blocks of at most `depth`, whose part of the input fills `l2_percent` of the L2 cache.
vo_gemm_blocks vo_gemm_block(const vo_gemm *gemm, const vo_device *device, int depth,
                             int l2_percent);
// The most roundings that a product goes through on its way into a sum.
int64_t vo_gemm_roundings(const vo_gemm *gemm, const vo_gemm_blocks *blocks);
int64_t vo_gemm_workspace_bytes(const vo_gemm_blocks *blocks, const vo_device *device);

// The packed weights suit any blocks on this instruction set.
int64_t vo_gemm_packed_bytes(const vo_gemm *gemm);
void vo_gemm_pack(const vo_gemm *gemm, const vo_device *device, float *packed);

// The blocks may have been made for more rows.
void vo_gemm_run(const vo_gemm *gemm, const vo_gemm_blocks *blocks, const vo_device *device,
                 void *workspace);
