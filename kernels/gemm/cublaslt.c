// cuBLASLt is column-major, and computes output^T [out, rows] = weight [out, in] * input^T.
#include "kernels/gemm/cublaslt.h"

#include "arch/cublaslt.h"
#include "core/dtype.h"

#include <math.h>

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
enum { SUGGESTIONS = 16 };
enum { OUTPUTS_FOR_SM = 2 * 128 * 128, LEAST_SPLIT_DEPTH = 128, MOST_PARTS = 32 };
enum { HOPPER_ALGORITHM = 66 }; // it rounds split sums once, as tests/test_linear.c checks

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

_Static_assert(sizeof(cublasLtMatmulAlgo_t) == sizeof((vo_lt_state *)0)->algorithm,
               "the state holds an algorithm");

// Built on the stack for each call, so that threads share no descriptor and nothing is allocated.
typedef struct descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weight, input, addend, output;
} descriptors;

static cudaDataType_t type_of(visops_dtype dtype) {
    return dtype == VISOPS_F32 ? CUDA_R_32F : dtype == VISOPS_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

static cudaDataType_t output_type(const vo_lt_product *desc) {
    return desc->keeps_f32 ? CUDA_R_32F : type_of(desc->dtype);
}

static cublasComputeType_t compute_type(bool tf32) {
    return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

static uint32_t pointer_alignment(const vo_lt_product *desc) {
    return (uint32_t)vo_max(desc->align, vo_dtypes[desc->dtype].size);
}

// The other schemes keep partial sums in the output's type.
static uint32_t allowed_reductions(const vo_lt_product *desc) {
    return desc->dtype == VISOPS_F32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                     : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
}

// Before 12.8.4, the epilogue can give wrong results for a single row. Its bias is a whole matrix,
// which the product can add, unless it has an addend.
enum { SOUND_EPILOGUE_VERSION = 120804 };
static bool adds_bias_as_matrix(const vo_lt_product *desc) {
    return desc->has_bias && !desc->addend_pitch && desc->rows == 1;
}

// As NVIDIA's release notes tell: under MPS, with a limit on the multiprocessors.
static bool cluster_may_go_wrong(const vo_device *device, const int32_t *values) {
    const int32_t shape = values[CLUSTER];
    return device->uses_mps && values[ALGORITHM] == HOPPER_ALGORITHM &&
           shape != CUBLASLT_CLUSTER_SHAPE_1x1x1 && shape != CUBLASLT_CLUSTER_SHAPE_2x1x1 &&
           shape != CUBLASLT_CLUSTER_SHAPE_1x2x1;
}

static visops_status describe_batches(const vo_cublaslt *lt, int32_t count, int64_t step,
                                      cublasLtMatrixLayout_t matrix) {
    VO_TRY_CUBLASLT(lt, MatrixLayoutSetAttribute, matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                    &count, sizeof count);
    VO_TRY_CUBLASLT(lt, MatrixLayoutSetAttribute, matrix,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step, sizeof step);
    return VISOPS_OK;
}

static visops_status describe(const vo_cublaslt *lt, const vo_lt_product *desc, bool tf32,
                              descriptors *p) {
    const cudaDataType_t type = type_of(desc->dtype);
    const int32_t transposed = CUBLAS_OP_T;
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    const uint64_t in = (uint64_t)desc->in, out = (uint64_t)desc->out, rows = (uint64_t)desc->rows;
    VO_TRY_CUBLASLT(lt, MatmulDescInit_internal, &p->operation, sizeof p->operation,
                    compute_type(tf32), CUDA_R_32F);
    VO_TRY_CUBLASLT(lt, MatmulDescSetAttribute, &p->operation, CUBLASLT_MATMUL_DESC_TRANSA,
                    &transposed, sizeof transposed);
    if (desc->has_bias && !adds_bias_as_matrix(desc))
        VO_TRY_CUBLASLT(lt, MatmulDescSetAttribute, &p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                        &epilogue, sizeof epilogue);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->weight, sizeof p->weight, type, in, out,
                    desc->weight_pitch);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->input, sizeof p->input, type, in, rows,
                    desc->input_pitch);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->output, sizeof p->output, output_type(desc),
                    out, rows, desc->output_pitch);
    VO_TRY_CUBLASLT(lt, MatrixLayoutInit_internal, &p->addend, sizeof p->addend, output_type(desc),
                    out, rows, desc->addend_pitch ? desc->addend_pitch : desc->output_pitch);
    if (desc->batches == 1)
        return VISOPS_OK;
    VO_TRY(describe_batches(lt, (int32_t)desc->batches, desc->weight_step, &p->weight));
    VO_TRY(describe_batches(lt, (int32_t)desc->batches, desc->input_step, &p->input));
    VO_TRY(describe_batches(lt, (int32_t)desc->batches,
                            adds_bias_as_matrix(desc) ? 0 : desc->output_step, &p->addend));
    return describe_batches(lt, (int32_t)desc->batches, desc->output_step, &p->output);
}

static visops_status accept(const vo_lt_product *desc) {
    if (!desc->rows || !desc->in || !desc->out || !desc->batches)
        return vo_decline("it takes no empty matrix");
    if (vo_max(vo_max(desc->rows, desc->output_pitch),
               vo_max(desc->input_pitch, desc->weight_pitch)) > INT32_MAX)
        return vo_decline("it takes extents below 2^31");
    if (desc->batches > UINT16_MAX)
        return vo_decline("it takes up to 65,535 batches");
    return VISOPS_OK;
}

static visops_status open_for(const vo_lt_uses *uses, const vo_device *device,
                              const vo_cublaslt **lt) {
    for (int i = 0; i < uses->count; i++)
        VO_TRY(accept(&uses->products[i]));
    return vo_cublaslt_get(device, lt);
}

static visops_status set_limits(const vo_cublaslt *lt, const vo_lt_product *desc,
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
static visops_status suggest(const vo_cublaslt *lt, const vo_lt_product *desc, bool tf32,
                             uint64_t max_workspace, vo_config *configs, int capacity, int *count) {
    descriptors p;
    cublasLtMatmulPreferenceOpaque_t limits;
    cublasLtMatmulHeuristicResult_t results[SUGGESTIONS];
    int found = 0;
    VO_TRY(describe(lt, desc, tf32, &p));
    VO_TRY(set_limits(lt, desc, max_workspace, &limits));
    VO_TRY_CUBLASLT(lt, MatmulAlgoGetHeuristic, lt->handle, &p.operation, &p.weight, &p.input,
                    &p.addend, &p.output, &limits, SUGGESTIONS, results, &found);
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

static bool wants_tf32(const vo_lt_product *desc, const vo_device *device,
                       const visops_preference *preference) {
    return desc->dtype == VISOPS_F32 && preference->math == VISOPS_MATH_TF32 &&
           device->compute_capability >= 80;
}

static visops_status build_algorithm(const vo_cublaslt *lt, const vo_device *device,
                                     const vo_lt_product *desc, const int32_t *values,
                                     cublasLtMatmulAlgo_t *algorithm) {
    if (values[VERSION] != lt->version)
        return vo_decline("it is for cuBLASLt %d, but %d is loaded", values[VERSION], lt->version);
    if (values[TF32] < 0 || values[TF32] > (desc->dtype == VISOPS_F32))
        return vo_decline("tf32:%d does not suit %s", values[TF32], vo_dtypes[desc->dtype].name);
    if ((uint32_t)values[REDUCTION] & ~allowed_reductions(desc) ||
        (values[REDUCTION] == CUBLASLT_REDUCTION_SCHEME_NONE && values[SPLIT_K] > 1))
        return vo_decline("its partial sums are not kept in f32");
    if (values[ALGORITHM] == HOPPER_ALGORITHM && values[SPLIT_K] > 1 && desc->in % values[SPLIT_K])
        return vo_decline("cuBLASLt can go wrong where its split does not divide the sum");
    if (cluster_may_go_wrong(device, values))
        return vo_decline("cuBLASLt can go wrong with such clusters under MPS");
    if (desc->has_bias && desc->addend_pitch && lt->version < SOUND_EPILOGUE_VERSION)
        return vo_decline(
            "before 12.8.4, cuBLASLt cannot add both a bias and an addend to one row");
    if (desc->addend_pitch && desc->dtype != VISOPS_F32 && values[ALGORITHM] != HOPPER_ALGORITHM)
        return vo_decline("it may round its sums before it adds the addend");
    const bool adds = desc->has_bias || desc->addend_pitch;
    if (values[SPLIT_K] > 1 && adds && desc->dtype != VISOPS_F32) {
        // No attribute tells of either.
        if (values[ALGORITHM] != HOPPER_ALGORITHM)
            return vo_decline("it may round its split sums before it adds to them");
        if (desc->align < 16)
            return vo_decline("its split sums need an aligned bias");
    }

    const cudaDataType_t type = type_of(desc->dtype);
    VO_TRY_CUBLASLT(lt, MatmulAlgoInit, lt->handle, compute_type(values[TF32]), CUDA_R_32F, type,
                    type, output_type(desc), output_type(desc), values[ALGORITHM], algorithm);
    for (int knob = ALGORITHM + 1; knob < VO_COUNT(attributes); knob++)
        VO_TRY_CUBLASLT(lt, MatmulAlgoConfigSetAttribute, algorithm, attributes[knob].name,
                        &values[knob], attributes[knob].size);
    // cublasLtMatmulAlgoCheck does not look at pointers.
    int32_t adds_other_matrix;
    VO_TRY_CUBLASLT(lt, MatmulAlgoCapGetAttribute, algorithm,
                    CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT, &adds_other_matrix,
                    sizeof adds_other_matrix, &(size_t){0});
    if (adds && !adds_other_matrix)
        return vo_decline("it cannot add another matrix, such as a single row's bias");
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

static visops_status check_uses(vo_kernel *kernel, const vo_lt_uses *uses) {
    const vo_lt_state *s = (const vo_lt_state *)kernel->state;
    for (int i = 0; i < uses->count; i++) {
        descriptors p;
        cublasLtMatmulHeuristicResult_t result;
        VO_TRY(describe(s->lt, &uses->products[i], kernel->config.values[TF32], &p));
        VO_TRY_CUBLASLT(s->lt, MatmulAlgoCheck, s->lt->handle, &p.operation, &p.weight, &p.input,
                        &p.addend, &p.output, (const cublasLtMatmulAlgo_t *)s->algorithm, &result);
        if (result.workspaceSize > MAX_WORKSPACE)
            return vo_decline("it needs over 32 MiB of workspace");
        kernel->workspace_bytes = vo_max(kernel->workspace_bytes, (int64_t)result.workspaceSize);
    }
    return VISOPS_OK;
}

visops_status vo_lt_prepare(vo_kernel *kernel, const vo_lt_uses *uses, visops_activation act) {
    const vo_lt_product *desc = uses->products;
    vo_lt_state *s = (vo_lt_state *)kernel->state;
    VO_TRY(open_for(uses, kernel->device, &s->lt));
    // A stored configuration can make cuBLASLt give any error; all mean that it does not apply.
    if (build_algorithm(s->lt, kernel->device, desc, kernel->config.values,
                        (cublasLtMatmulAlgo_t *)s->algorithm) != VISOPS_OK ||
        check_uses(kernel, uses) != VISOPS_OK)
        return VISOPS_UNSUPPORTED;

    // The order of the sums is not documented, and tensor cores truncate, which counts double.
    const bool tf32 = s->tf32 = kernel->config.values[TF32];
    const bool truncates = tf32 || desc->dtype != VISOPS_F32;
    double error = (double)(desc->in + 2) * (truncates ? 2 : 1) * VO_ROUNDING;
    if (tf32) {
        kernel->guarantee.math = VISOPS_MATH_TF32;
        error += 2 * 0x1p-10; // both factors, cut to 10 bits
    }
    kernel->guarantee.error_bound = vo_activated_error_bound(desc->dtype, act, error);
    return VISOPS_OK;
}

// How many splits of K it takes to fill the GPU, which the heuristic leaves mostly
// idle for strict f32. Only there may splits be added: Hopper's tensor-core kernels accept any
// count, but with some they drop terms.
static int64_t filling_splits(const vo_lt_product *desc, const vo_device *device, bool tf32) {
    if (desc->dtype != VISOPS_F32 || tf32 || desc->rows == 1 || desc->batches > 1)
        return 1;
    const int64_t outputs = vo_round_up(desc->rows, 64) * vo_round_up(desc->out, 64);
    return vo_clamp(
        vo_min(OUTPUTS_FOR_SM * device->identity.units / outputs, desc->in / LEAST_SPLIT_DEPTH), 1,
        MOST_PARTS);
}

// Appends the kernels that suit split-K with its partial sums side by side.
static visops_status suggest_split(const vo_cublaslt *lt, const vo_lt_product *desc, int64_t splits,
                                   vo_config *configs, int capacity, int *count) {
    vo_lt_product wide = *desc;
    wide.out *= splits;
    wide.output_pitch *= splits;
    const int first = *count;
    VO_TRY(suggest(lt, &wide, false, 0, configs, capacity, count));
    for (int i = first; i < *count; i++) {
        configs[i].values[SPLIT_K] = (int32_t)splits;
        configs[i].values[REDUCTION] = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    }
    return VISOPS_OK;
}

visops_status vo_lt_propose(const vo_lt_uses *uses, const vo_device *device,
                            const visops_preference *preference, vo_config *config) {
    const vo_lt_product *desc = uses->products;
    const bool tf32 = wants_tf32(desc, device, preference);
    const vo_cublaslt *lt;
    vo_config configs[2 * SUGGESTIONS];
    int count = 0;
    VO_TRY(open_for(uses, device, &lt));
    const int64_t splits = filling_splits(desc, device, tf32);
    if (splits > 1 && preference->max_workspace >= 32 * VO_MIB)
        VO_TRY(suggest_split(lt, desc, splits, configs, VO_COUNT(configs), &count));
    VO_TRY(suggest(lt, desc, tf32, preference->max_workspace, configs, VO_COUNT(configs), &count));
    // A suggestion need not serve every row count.
    for (int i = 0; i < count; i++) {
        *config = configs[i];
        if (cluster_may_go_wrong(device, config->values))
            config->values[CLUSTER] = CUBLASLT_CLUSTER_SHAPE_2x1x1;
        if (vo_lt_prepare(&(vo_kernel){.device = device, .config = *config}, uses,
                          VISOPS_ACT_NONE) == VISOPS_OK)
            return VISOPS_OK;
    }
    return vo_decline("cuBLASLt suggests no algorithm that serves");
}

// The heuristic is weakest on how tiles divide a shape, so its ideas for nearby shapes compete too.
int vo_lt_search(const vo_lt_product *desc, const vo_device *device,
                 const visops_preference *preference, vo_config *configs, int capacity) {
    static const double row_factors[] = {0.5, 0.75, 0.9, 1.1, 1.25, 1.5, 2};
    const bool tf32 = wants_tf32(desc, device, preference);
    const vo_cublaslt *lt;
    int count = 0;
    if (accept(desc) != VISOPS_OK || vo_cublaslt_get(device, &lt) != VISOPS_OK)
        return 0;
    // A query that fails only adds nothing.
    (void)suggest(lt, desc, tf32, UINT64_MAX, configs, capacity, &count);
    (void)suggest(lt, desc, tf32, 0, configs, capacity, &count);
    for (int64_t splits = filling_splits(desc, device, tf32); splits > 1; splits = splits * 2 / 3)
        (void)suggest_split(lt, desc, splits, configs, capacity, &count);
    if (tf32)
        (void)suggest(lt, desc, false, UINT64_MAX, configs, capacity, &count);
    for (int i = 0; i < VO_COUNT(row_factors); i++) {
        vo_lt_product nearby = *desc;
        nearby.rows = vo_clamp((int64_t)(row_factors[i] * (double)desc->rows), 1, INT32_MAX);
        (void)suggest(lt, &nearby, tf32, UINT64_MAX, configs, capacity, &count);
    }
    return count;
}

visops_status vo_lt_prepare_proposal(const vo_lt_uses *uses, const vo_device *device, bool tf32,
                                     vo_lt_state *state, int64_t *workspace_bytes) {
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    preference.math = tf32 ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL;
    vo_kernel kernel = {.device = device, .workspace_bytes = *workspace_bytes};
    VO_TRY(vo_lt_propose(uses, device, &preference, &kernel.config));
    VO_TRY(vo_lt_prepare(&kernel, uses, VISOPS_ACT_NONE));
    *state = *(const vo_lt_state *)kernel.state;
    *workspace_bytes = kernel.workspace_bytes;
    return VISOPS_OK;
}

visops_status vo_lt_version(const vo_device *device, int32_t *version) {
    const vo_cublaslt *lt;
    VO_TRY(vo_cublaslt_get(device, &lt));
    *version = lt->version;
    return VISOPS_OK;
}

visops_status vo_lt_run(const vo_lt_state *s, const vo_lt_product *product,
                        const vo_lt_operands *operands, void *stream) {
    const bool adds_matrix = adds_bias_as_matrix(product);
    const void *matrix = adds_matrix             ? operands->bias
                         : product->addend_pitch ? operands->addend
                                                 : NULL;
    const float alpha = ldexpf(1, product->exponent), beta = matrix ? 1 : 0;
    descriptors p;
    VO_TRY(describe(s->lt, product, s->tf32, &p));
    if (product->has_bias && !adds_matrix)
        VO_TRY_CUBLASLT(s->lt, MatmulDescSetAttribute, &p.operation,
                        CUBLASLT_MATMUL_DESC_BIAS_POINTER, &operands->bias, sizeof operands->bias);
    VO_TRY_CUBLASLT(s->lt, Matmul, s->lt->handle, &p.operation, &alpha, operands->weight, &p.weight,
                    operands->input, &p.input, &beta, matrix ? matrix : operands->output, &p.addend,
                    operands->output, &p.output, (const cublasLtMatmulAlgo_t *)s->algorithm,
                    operands->workspace, (size_t)operands->workspace_bytes, stream);
    return VISOPS_OK;
}
