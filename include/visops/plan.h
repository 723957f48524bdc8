/* Plans, and the generic entry that serves every operator. A plan is immutable: threads and streams
 * may share it, each with a workspace of its own. */
#ifndef VISOPS_PLAN_H
#define VISOPS_PLAN_H

#include "visops/context.h"
#include "visops/tensor.h"

typedef struct visops_plan visops_plan;

typedef int32_t visops_backend;
enum {
    VISOPS_BACKEND_ANY = 0,
    VISOPS_BACKEND_CPU = 1,
    VISOPS_BACKEND_CUDA = 2, /* visops's own kernels */
    VISOPS_BACKEND_CUBLASLT = 3
};

/* The precision of the factors in products. */
typedef int32_t visops_math;
enum {
    VISOPS_MATH_FULL = 0,
    VISOPS_MATH_TF32 = 1,
    /* In a guarantee only: f32 factors go through tensor cores in several parts, which is as
     * accurate as VISOPS_MATH_FULL and qualifies as such. */
    VISOPS_MATH_SPLIT = 2
};

/* Limits what select may choose. NULL stands for the defaults: any deterministic kernel at full
 * precision. */
typedef struct visops_preference {
    uint64_t struct_size;
    uint64_t max_workspace; /* the largest visops_plan_workspace_size to accept */
    visops_backend backend;
    visops_math math;      /* VISOPS_MATH_TF32 admits TF32 kernels too */
    int32_t deterministic; /* 0 admits kernels whose bits vary from run to run */
    int32_t strict;        /* 1 fails with VISOPS_NOT_TUNED unless the source is tuned */
    const char *pin;       /* a SKU's text or visops_plan_pin; it overrides the three above */
} visops_preference;

/* clang-format off */
#define VISOPS_PREFERENCE_INIT \
    {sizeof(visops_preference), UINT64_MAX, VISOPS_BACKEND_ANY, VISOPS_MATH_FULL, 1, 0, 0}
/* clang-format on */

typedef struct visops_guarantee {
    uint64_t struct_size;
    visops_math math;
    visops_dtype accumulator;
    /* The same plan on the same inputs gives the same bits on every run. With `align` below 16, an
     * output at another address may change low bits. */
    int32_t deterministic;
    /* So does the same SKU in any process on this device model, at any CPU thread count. */
    int32_t bit_stable_on_same_hardware;
    /* Each element is within error_bound * s of the f64 reference; docs/operators/ gives s. */
    double error_bound;
} visops_guarantee;

/* Which kernel a plan runs at its largest sizes. */
typedef struct visops_sku {
    uint64_t struct_size;
    const char *text; /* one line, which pins this kernel */
    const char *op;
    const char *category;
    visops_dtype dtype;
    visops_dtype auxiliary_dtype; /* of boxes, indices, lengths, frames or masks */
    visops_layout layout;
    visops_backend backend;
    const char *epilogue;
    const char *architecture;
    const char *variant;
    int64_t revision;
    const char *configuration;
    const visops_guarantee *guarantee;
} visops_sku;

typedef int32_t visops_source;
enum {
    VISOPS_SOURCE_DEFAULT = 0,
    VISOPS_SOURCE_TUNED = 1,
    VISOPS_SOURCE_PINNED = 2,
    VISOPS_SOURCE_BORROWED = 3 /* tuned for a nearby shape, or on a sibling device */
};

/* Where a plan's choice for its largest sizes came from. The times are the tuner's, and 0 unless
 * the source is tuned. */
typedef struct visops_choice {
    uint64_t struct_size;
    const char *problem; /* the canonical problem line */
    const char *source_name;
    visops_source source;
    int32_t database; /* the position of the database that held the row, or -1 */
    double time_us;
    double default_time_us;
    const char *reason; /* for people: which tuning it came from, or why none served */
} visops_choice;

/* Which kernel one call takes. */
typedef struct visops_kernel_info {
    uint64_t struct_size;
    visops_source source;
    int32_t reserved;
    char problem[512]; /* the line of the sizes that it was prepared for */
    char sku[640];     /* its SKU's text */
} visops_kernel_info;

/* clang-format off */
#define VISOPS_KERNEL_INFO_INIT {sizeof(visops_kernel_info), 0, 0, {0}, {0}}
/* clang-format on */

/* Weights as a plan's kernel wants them, in the caller's memory. It serves every plan that needs
 * the same `layout`; others refuse it. */
typedef struct visops_packed {
    uint64_t struct_size;
    const void *data;
    uint64_t absent; /* a bit for each operand that was an optional weight and left out */
    char layout[232];
} visops_packed;

/* clang-format off */
#define VISOPS_PACKED_INIT {sizeof(visops_packed), 0, 0, {0}}
/* clang-format on */

/* The threads of one call on the CPU, in place of the context's. */
typedef struct visops_threads {
    uint64_t struct_size;
    visops_parallel_for_fn parallel_for; /* NULL takes the context's threads */
    void *parallel_for_user;
    int64_t count; /* the most to use; 0 is the context's count, which also bounds it */
} visops_threads;

/* clang-format off */
#define VISOPS_THREADS_INIT {sizeof(visops_threads), 0, 0, 0}
/* clang-format on */

/* The arguments of any plan. An operator's own struct has the same fields up to `packed`, then its
 * operands by name, and `threads`. A call has read these structs when it returns; the memory that
 * they point to on a GPU must last until the stream's work is done. */
typedef struct visops_args {
    uint64_t struct_size;
    void *workspace; /* visops_plan_workspace_size bytes, at any alignment, with any contents */
    uint64_t workspace_size;
    void *stream;                /* a cudaStream_t; NULL is the legacy one; CPU plans ignore it */
    const visops_packed *packed; /* in place of the weights, which are then NULL */
    const visops_tensor *const *tensors; /* in the order of visops_plan_operand */
    int64_t tensor_count;                /* operands beyond it are NULL */
    const visops_threads *threads;       /* NULL takes the context's; CUDA plans ignore it */
} visops_args;

/* clang-format off */
#define VISOPS_ARGS_INIT {sizeof(visops_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

typedef int32_t visops_role;
enum {
    VISOPS_INPUT = 0,
    VISOPS_WEIGHT = 1,
    VISOPS_OUTPUT = 2,
    VISOPS_UNUSED = 3 /* switched off in this problem: a call must leave it NULL */
};

typedef struct visops_operand {
    uint64_t struct_size;
    const char *name;
    const visops_tensor *tensor; /* dtype, shape and strides at the largest sizes; no data */
    visops_role role;
    int32_t optional; /* 1 if a call may leave it NULL */
} visops_operand;

/* Selects a plan for a problem line, whose `math` and `deterministic` override the preference's.
 * The caller releases the plan. On a failure, *plan is NULL.
 *
 * A size in the line may be a range, as in h=64..2160. An operator's own select_range takes the two
 * ends as descriptors, which differ in those sizes alone. */
VISOPS_API visops_status visops_select(visops_context *context, const char *problem,
                                       const visops_preference *preference, visops_plan **plan);
/* Says whether visops_run would take these arguments, and if not, why. */
VISOPS_API visops_status visops_can_implement(const visops_plan *plan, const visops_args *args);
/* Queues the work on the stream, or on a CPU does it. It never allocates or synchronises, and can
 * be captured in a CUDA graph from its first call. */
VISOPS_API visops_status visops_run(const visops_plan *plan, const visops_args *args);

/* Sets dtype, shape and strides of the output at `index` for the live sizes of `args`' inputs.
 * `output` must be set up, as by VISOPS_TENSOR_INIT, and keeps its data. */
VISOPS_API visops_status visops_describe_output(const visops_plan *plan, const visops_args *args,
                                                int32_t index, visops_tensor *output);
/* Says which kernel a run would take. It reads only the shapes of the tensors that are there. */
VISOPS_API visops_status visops_describe_kernel(const visops_plan *plan, const visops_args *args,
                                                visops_kernel_info *info);

/* Packs the weights among `args`' tensors into `memory`, on `args`' stream. `memory` lies on the
 * plan's device, at any alignment, and holds visops_plan_packed_size bytes. The weights may have
 * any strides that are not negative, and lie at any element's address. */
VISOPS_API visops_status visops_pack(const visops_plan *plan, const visops_args *args, void *memory,
                                     uint64_t size, visops_packed *packed);

/* A plan lasts until its last reference is released. `retain` returns it. Both ignore NULL. */
VISOPS_API visops_plan *visops_plan_retain(visops_plan *plan);
VISOPS_API void visops_plan_release(visops_plan *plan);

/* What these return lives as long as the plan. A NULL plan gives 0 or NULL. */
VISOPS_API uint64_t visops_plan_workspace_size(const visops_plan *plan);
VISOPS_API uint64_t visops_plan_packed_size(const visops_plan *plan);
/* The `layout` of the packed weights that it takes. */
VISOPS_API const char *visops_plan_packed_layout(const visops_plan *plan);
VISOPS_API const visops_sku *visops_plan_sku(const visops_plan *plan);
/* Pins each of the plan's kernels at its own sizes, where a SKU's text pins one for all. */
VISOPS_API const char *visops_plan_pin(const visops_plan *plan);
VISOPS_API const visops_guarantee *visops_plan_precision_guarantee(const visops_plan *plan);
VISOPS_API const visops_choice *visops_plan_choice(const visops_plan *plan);
/* NULL past the last operand. */
VISOPS_API const visops_operand *visops_plan_operand(const visops_plan *plan, int32_t index);

#endif
