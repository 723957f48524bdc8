// The linear layer on cuBLASLt. A configuration is an algorithm's attributes with the library's
// version, so a stored one means the same kernel or is refused.
//
// cuBLASLt is column-major, and computes output^T [out, rows] = weight [out, in] * input^T.
#include "kernels/linear/linear.h"

#include "arch/cublaslt.h"
#include "arch/cuda.h"
#include "core/dtype.h"

enum {
    VERSION,
    TF32,
    ALGORITHM,
    TILE,
    STAGES,
    SPLIT_K,
    REDUCTION,
    SWIZZLE,
    CUSTOM,
    INNER,
    CLUSTER
};

#define MAX_WORKSPACE (32 * VO_MIB - VO_BUFFER_ALIGNMENT)
enum { SUGGESTIONS = 16, ROW_ALIGNMENT = 128 };
enum { OUTPUTS_FOR_SM = 2 * 128 * 128, LEAST_SPLIT_DEPTH = 128, MOST_PARTS = 32 };

static const struct {
    cublasLtMatmulAlgoConfigAttributes_t name;
    size_t size;
} attributes[] = {
    [ALGORITHM] = {CUBLASLT_ALGO_CONFIG_ID, sizeof(int32_t)},
    [TILE] = {CUBLASLT_ALGO_CONFIG_TILE_ID, sizeof(uint32_t)},
    [STAGES] = {CUBLASLT_ALGO_CONFIG_STAGES_ID, sizeof(uint32_t)},
    [SPLIT_K] = {CUBLASLT_ALGO_CONFIG_SPLITK_NUM, sizeof(int32_t)},
    [REDUCTION] = {CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, sizeof(uint32_t)},
    [SWIZZLE] = {CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, sizeof(uint32_t)},
    [CUSTOM] = {CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, sizeof(uint32_t)},
    [INNER] = {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, sizeof(uint16_t)},
    [CLUSTER] = {CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, sizeof(uint16_t)},
};

typedef struct state {
    const vo_cublaslt *lt;
    cublasLtMatmulAlgo_t algorithm;
} state;

// Built on the stack for each call, so that threads share no descriptor and nothing is allocated.
typedef struct product {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weight, input, output;
} product;

static cudaDataType_t type_of(visops_dtype dtype) {
    return dtype == VISOPS_F32 ? CUDA_R_32F : dtype == VISOPS_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

static cublasComputeType_t compute_type(bool tf32) {
    return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// Packing starts each row of the weight on a cache line, so that no tile reads two.
static int64_t packed_pitch(const visops_linear_desc *desc) {
    return vo_round_up(desc->in, ROW_ALIGNMENT / vo_dtypes[desc->dtype].size);
}

static uint32_t pointer_alignment(const visops_linear_desc *desc) {
    return (uint32_t)vo_max(desc->align, vo_dtypes[desc->dtype].size);
}

// The other schemes keep partial sums in the output's type.
static uint32_t allowed_reductions(const visops_linear_desc *desc) {
    return desc->dtype == VISOPS_F32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                     : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
}

static visops_status describe(const vo_cublaslt *lt, const visops_linear_desc *desc, bool tf32,
                              int64_t weight_pitch, product *p) {
    const cudaDataType_t type = type_of(desc->dtype);
    const int32_t transposed = CUBLAS_OP_T;
    const uint64_t in = (uint64_t)desc->in, out = (uint64_t)desc->out, rows = (uint64_t)desc->rows;
    VO_TRY_CUBLASLT(lt, MatmulDescInit_internal, &p->operation, sizeof p->operation,
                    compute_type(tf32), CUDA_R_32F);
    VO_TRY_CUBLASLT(lt, MatmulDescSetAttribute, &p->operation, CUBLASLT_MATMUL_DESC_TRANSA,
                    &transposed, sizeof transposed);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->weight, sizeof p->weight, type, in, out,
                    weight_pitch);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->input, sizeof p->input, type, in, rows,
                    desc->in);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->output, sizeof p->output, type, out, rows,
                    desc->out);
    return VISOPS_OK;
}

static visops_status open_for(const visops_linear_desc *desc, const vo_device *device,
                              const vo_cublaslt **lt) {
    if (!desc->rows || !desc->in || !desc->out)
        return vo_decline("it takes no empty matrix");
    if (vo_max(vo_max(desc->rows, desc->out), packed_pitch(desc)) > INT32_MAX)
        return vo_decline("it takes extents below 2^31");
    return vo_cublaslt_get(device, lt);
}

static visops_status set_limits(const vo_cublaslt *lt, const visops_linear_desc *desc,
                                uint64_t max_workspace, cublasLtMatmulPreference_t limits) {
    // Left alone, the heuristic assumes 256-byte pointers and may keep partial sums in 16 bits.
    const uint32_t alignment = pointer_alignment(desc), scheme = allowed_reductions(desc);
    uint64_t workspace =
        max_workspace > VO_BUFFER_ALIGNMENT ? max_workspace - VO_BUFFER_ALIGNMENT : 0;
    workspace = workspace < MAX_WORKSPACE ? workspace : MAX_WORKSPACE;
    VO_TRY_CUBLASLT(lt, MatmulPreferenceInit_internal, limits, sizeof *limits);
    VO_TRY_CUBLASLT(lt, MatmulPreferenceSetAttribute, limits,
                    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
    VO_TRY_CUBLASLT(lt, MatmulPreferenceSetAttribute, limits,
                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &scheme, sizeof scheme);
    for (unsigned matrix = 0; matrix < 4; matrix++)
        VO_TRY_CUBLASLT(lt, MatmulPreferenceSetAttribute, limits,
                        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + matrix, &alignment,
                        sizeof alignment);
    return VISOPS_OK;
}

// Appends the heuristic's suggestions, best first, while there is room.
static visops_status suggest(const vo_cublaslt *lt, const visops_linear_desc *desc, bool tf32,
                             uint64_t max_workspace, vo_config *configs, int capacity, int *count) {
    product p;
    cublasLtMatmulPreferenceOpaque_t limits;
    cublasLtMatmulHeuristicResult_t results[SUGGESTIONS];
    int found = 0;
    VO_TRY(describe(lt, desc, tf32, desc->in, &p));
    VO_TRY(set_limits(lt, desc, max_workspace, &limits));
    VO_TRY_CUBLASLT(lt, MatmulAlgoGetHeuristic, lt->handle, &p.operation, &p.weight, &p.input,
                    &p.output, &p.output, &limits, SUGGESTIONS, results, &found);
    for (int i = 0; i < found && *count < capacity; i++) {
        if (results[i].state != CUBLAS_STATUS_SUCCESS)
            continue;
        vo_config config = {{[VERSION] = lt->version, [TF32] = tf32}};
        // CUDA's hosts are little-endian, so a 16-bit attribute fills the low half.
        for (int knob = ALGORITHM; knob < VO_COUNT(attributes); knob++)
            VO_TRY_CUBLASLT(lt, MatmulAlgoConfigGetAttribute, &results[i].algo,
                            attributes[knob].name, &config.values[knob], attributes[knob].size,
                            &(size_t){0});
        configs[(*count)++] = config;
    }
    return VISOPS_OK;
}

static bool wants_tf32(const visops_linear_desc *desc, const vo_device *device,
                       const visops_preference *preference) {
    return desc->dtype == VISOPS_F32 && preference->math == VISOPS_MATH_TF32 &&
           device->compute_capability >= 80;
}

static visops_status build_algorithm(const vo_cublaslt *lt, const visops_linear_desc *desc,
                                     const int32_t *values, cublasLtMatmulAlgo_t *algorithm) {
    if (values[VERSION] != lt->version)
        return vo_decline("it is for cuBLASLt %d, but %d is loaded", values[VERSION], lt->version);
    if (values[TF32] < 0 || values[TF32] > (desc->dtype == VISOPS_F32))
        return vo_decline("tf32:%d does not suit %s", values[TF32], vo_dtypes[desc->dtype].name);
    if ((uint32_t)values[REDUCTION] & ~allowed_reductions(desc) ||
        (values[REDUCTION] == CUBLASLT_REDUCTION_SCHEME_NONE && values[SPLIT_K] > 1))
        return vo_decline("its partial sums are not kept in f32");

    const cudaDataType_t type = type_of(desc->dtype);
    VO_TRY_CUBLASLT(lt, MatmulAlgoInit, lt->handle, compute_type(values[TF32]), CUDA_R_32F, type,
                    type, type, type, values[ALGORITHM], algorithm);
    for (int knob = ALGORITHM + 1; knob < VO_COUNT(attributes); knob++)
        VO_TRY_CUBLASLT(lt, MatmulAlgoConfigSetAttribute, algorithm, attributes[knob].name,
                        &values[knob], attributes[knob].size);
    // cublasLtMatmulAlgoCheck does not look at pointers.
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        uint32_t needed;
        VO_TRY_CUBLASLT(lt, MatmulAlgoCapGetAttribute, algorithm,
                        CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES + matrix, &needed, sizeof needed,
                        &(size_t){0});
        if (needed > pointer_alignment(desc))
            return vo_decline("it needs pointers aligned to %u bytes", needed);
    }
    return VISOPS_OK;
}

// The algorithm must take the weight packed or not, and any count of rows; the ends stand for all.
static visops_status check_uses(vo_kernel *kernel) {
    const state *s = (const state *)kernel->state;
    for (int use = 0; use < 4; use++) {
        visops_linear_desc desc = *linear_desc_of(kernel->problem);
        desc.rows = use / 2 ? 1 : desc.rows;
        product p;
        cublasLtMatmulHeuristicResult_t result;
        VO_TRY(describe(s->lt, &desc, kernel->config.values[TF32],
                        use % 2 ? packed_pitch(&desc) : desc.in, &p));
        VO_TRY_CUBLASLT(s->lt, MatmulAlgoCheck, s->lt->handle, &p.operation, &p.weight, &p.input,
                        &p.output, &p.output, &s->algorithm, &result);
        if (result.workspaceSize > MAX_WORKSPACE)
            return vo_decline("it needs over 32 MiB of workspace");
        kernel->workspace_bytes = vo_max(kernel->workspace_bytes, (int64_t)result.workspaceSize);
    }
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    state *s = (state *)kernel->state;
    VO_TRY(open_for(desc, kernel->device, &s->lt));
    // A stored configuration can make cuBLASLt give any error; all mean that it does not apply.
    if (build_algorithm(s->lt, desc, kernel->config.values, &s->algorithm) != VISOPS_OK ||
        check_uses(kernel) != VISOPS_OK)
        return VISOPS_UNSUPPORTED;

    // The order of the sums is not documented, and tensor cores truncate, which counts double.
    const bool tf32 = kernel->config.values[TF32];
    const bool truncates = tf32 || desc->dtype != VISOPS_F32;
    kernel->guarantee.error_bound =
        vo_error_bound(desc->dtype, (desc->in + 1) * (truncates ? 2 : 1));
    if (tf32) {
        kernel->guarantee.math = VISOPS_MATH_TF32;
        kernel->guarantee.error_bound += 2 * 0x1p-10; // both factors, cut to 10 bits
    }
    if (packed_pitch(desc) != desc->in) {
        vo_text layout = VO_TEXT(kernel->packed_layout);
        vo_append(&layout, "rows on %d bytes", ROW_ALIGNMENT);
        kernel->packed_bytes = desc->out * packed_pitch(desc) * vo_dtypes[desc->dtype].size;
    }
    return VISOPS_OK;
}

static bool serves(const vo_problem *problem, const vo_device *device, vo_config config) {
    return prepare(&(vo_kernel){.problem = problem, .device = device, .config = config}) ==
           VISOPS_OK;
}

// Into how many parts each sum must be split to fill the GPU, which the heuristic leaves mostly
// idle for strict f32. Only there may splits be added: Hopper's tensor-core kernels accept any
// count, but with some they drop terms.
static int64_t filling_parts(const visops_linear_desc *desc, const vo_device *device, bool tf32) {
    if (desc->dtype != VISOPS_F32 || tf32 || desc->rows == 1)
        return 1;
    const int64_t outputs = vo_round_up(desc->rows, 64) * vo_round_up(desc->out, 64);
    return vo_clamp(
        vo_min(OUTPUTS_FOR_SM * device->identity.units / outputs, desc->in / LEAST_SPLIT_DEPTH), 1,
        MOST_PARTS);
}

// Appends the kernels that suit the parts of a split product when these lie side by side.
static visops_status suggest_split(const vo_cublaslt *lt, const visops_linear_desc *desc,
                                   int64_t parts, vo_config *configs, int capacity, int *count) {
    visops_linear_desc wide = *desc;
    wide.out *= parts;
    const int first = *count;
    VO_TRY(suggest(lt, &wide, false, 0, configs, capacity, count));
    for (int i = first; i < *count; i++) {
        configs[i].values[SPLIT_K] = (int32_t)parts;
        configs[i].values[REDUCTION] = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    }
    return VISOPS_OK;
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    const visops_linear_desc *desc = linear_desc_of(problem);
    const bool tf32 = wants_tf32(desc, device, preference);
    const vo_cublaslt *lt;
    vo_config configs[2 * SUGGESTIONS];
    int count = 0;
    VO_TRY(open_for(desc, device, &lt));
    const int64_t parts = filling_parts(desc, device, tf32);
    if (parts > 1 && preference->max_workspace >= 32 * VO_MIB)
        VO_TRY(suggest_split(lt, desc, parts, configs, VO_COUNT(configs), &count));
    VO_TRY(suggest(lt, desc, tf32, preference->max_workspace, configs, VO_COUNT(configs), &count));
    // A suggestion need not serve every row count.
    for (int i = 0; i < count; i++) {
        *proposal = (vo_proposal){configs[i], 1.4};
        if (serves(problem, device, configs[i]))
            return VISOPS_OK;
    }
    return vo_decline("cuBLASLt suggests no algorithm that serves");
}

// The heuristic is weakest on how tiles divide a shape, so its ideas for nearby shapes compete too.
static int search(const vo_problem *problem, const vo_device *device,
                  const visops_preference *preference, vo_config *configs, int capacity) {
    static const double row_factors[] = {0.5, 0.75, 0.9, 1.1, 1.25, 1.5, 2};
    const visops_linear_desc *desc = linear_desc_of(problem);
    const bool tf32 = wants_tf32(desc, device, preference);
    const vo_cublaslt *lt;
    int count = 0;
    if (open_for(desc, device, &lt) != VISOPS_OK)
        return 0;
    // A query that fails only adds nothing.
    (void)suggest(lt, desc, tf32, UINT64_MAX, configs, capacity, &count);
    (void)suggest(lt, desc, tf32, 0, configs, capacity, &count);
    for (int64_t parts = filling_parts(desc, device, tf32); parts > 1; parts = parts * 2 / 3)
        (void)suggest_split(lt, desc, parts, configs, capacity, &count);
    if (tf32)
        (void)suggest(lt, desc, false, UINT64_MAX, configs, capacity, &count);
    for (int i = 0; i < VO_COUNT(row_factors); i++) {
        visops_linear_desc nearby = *desc;
        nearby.rows = vo_clamp((int64_t)(row_factors[i] * (double)desc->rows), 1, INT32_MAX);
        (void)suggest(lt, &nearby, tf32, UINT64_MAX, configs, capacity, &count);
    }
    return count;
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    const size_t size = visops_dtype_size(desc->dtype), row_bytes = (size_t)desc->in * size;
    VO_TRY_CUDA(cudaMemcpy2DAsync(packed, (size_t)packed_pitch(desc) * size,
                                  call->data[LINEAR_WEIGHT], row_bytes, row_bytes,
                                  (size_t)desc->out, cudaMemcpyDeviceToDevice, call->stream));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_linear_desc *desc = call->desc;
    const state *s = (const state *)kernel->state;
    const float one = 1, zero = 0;
    void *output = call->data[LINEAR_OUTPUT];
    product p;
    VO_TRY(describe(s->lt, desc, kernel->config.values[TF32],
                    call->packed ? packed_pitch(desc) : desc->in, &p));
    VO_TRY_CUBLASLT(s->lt, Matmul, s->lt->handle, &p.operation, &one,
                    call->packed ? call->packed : call->data[LINEAR_WEIGHT], &p.weight,
                    call->data[LINEAR_INPUT], &p.input, &zero, output, &p.output, output, &p.output,
                    &s->algorithm, call->workspace, (size_t)kernel->workspace_bytes, call->stream);
    return VISOPS_OK;
}

const vo_variant vo_linear_cublaslt = {
    .name = "cublaslt",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUBLASLT,
    .knobs = {{.name = "version"},
              {.name = "tf32"},
              {.name = "algorithm"},
              {.name = "tile"},
              {.name = "stages"},
              {.name = "split_k"},
              {.name = "reduction"},
              {.name = "swizzle"},
              {.name = "custom"},
              {.name = "inner"},
              {.name = "cluster"}},
    .propose = propose,
    .search = search,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
