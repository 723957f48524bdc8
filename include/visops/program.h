/* Programs: a model as a sequence of plans, with its weights, its memory and its CUDA graphs.
 *
 * Describe it from its sizes to its outputs, prepare it once, and run it at any of those sizes. The
 * functions that describe it take printf's formats, in the C locale, and return no status: the
 * first mistake makes the rest do nothing, and visops_program_prepare reports it.
 *
 * One thread at a time may use a program. docs/programs.md has the grammar of the texts. */
#ifndef VISOPS_PROGRAM_H
#define VISOPS_PROGRAM_H

#include "visops/checkpoint.h"

#define VISOPS_FORMAT(position) __attribute__((format(printf, position, (position) + 1)))

typedef struct visops_weights visops_weights;
typedef struct visops_program visops_program;

/* The name of a tensor within a program: one that a function here returned, which lasts as long as
 * the program, or that of a checkpoint's tensor within the scope. */
typedef const char *visops_value;

/* Aligned to 256 bytes; NULL if there is none. */
typedef void *(*visops_allocate_fn)(void *user, uint64_t size);
typedef void (*visops_release_fn)(void *user, void *memory);

/* An engine's own memory on the context's device. */
typedef struct visops_allocator {
    uint64_t struct_size;
    visops_allocate_fn allocate;
    visops_release_fn release;
    void *user;
} visops_allocator;

/* clang-format off */
#define VISOPS_ALLOCATOR_INIT {sizeof(visops_allocator), 0, 0, 0}
/* clang-format on */

/* A checkpoint in the host's memory, and what programs have packed of it on the device. They share
 * each packing that they have in common. Its tensors must be dense, and they, their names and both
 * arrays must last until the last of its programs is prepared. `allocator` may be NULL. */
VISOPS_API visops_status visops_weights_create(visops_context *context,
                                               const visops_checkpoint *checkpoint,
                                               const visops_allocator *allocator,
                                               visops_weights **weights);
/* Gives up the handle. Its programs stay valid. NULL is ignored. */
VISOPS_API void visops_weights_release(visops_weights *weights);

typedef struct visops_program_options {
    uint64_t struct_size;
    visops_weights *weights;             /* of the same context; NULL has none */
    const visops_preference *preference; /* for every plan; it cannot have a pin */
    const visops_allocator *allocator;   /* for the arena; NULL allocates on the device */
    visops_dtype dtype;                  /* what the checkpoint's floats are converted to */
    int32_t reserved;                    /* 0 */
} visops_program_options;

/* clang-format off */
#define VISOPS_PROGRAM_OPTIONS_INIT {sizeof(visops_program_options), 0, 0, 0, VISOPS_F32, 0}
/* clang-format on */

/* `options` may be NULL. The context's handle must last until the program is prepared. */
VISOPS_API visops_status visops_program_create(visops_context *context,
                                               const visops_program_options *options,
                                               visops_program **program);
/* With an allocator of the engine's, wait for its runs first. NULL is ignored. */
VISOPS_API void visops_program_release(visops_program *program);

/* Names a live size, "batch = 1..32", which each run takes from an input that has it as an axis; or
 * one that follows from others, "rows = height / 14". */
VISOPS_API void visops_size(visops_program *program, const char *format, ...) VISOPS_FORMAT(2);
/* Sets the module, such as "encoder.layer.3", that the checkpoint's names are within from now on.
 */
VISOPS_API void visops_scope(visops_program *program, const char *format, ...) VISOPS_FORMAT(2);

/* A tensor that each run brings, with a shape such as "batch, 3, height, width". */
VISOPS_API visops_value visops_input(visops_program *program, const char *name, visops_dtype dtype,
                                     const char *shape, ...) VISOPS_FORMAT(4);
/* Memory for steps to write, as "output=%s", whole or by slices. */
VISOPS_API visops_value visops_buffer(visops_program *program, visops_dtype dtype,
                                      const char *shape, ...) VISOPS_FORMAT(3);
/* A checkpoint's tensor, which must have this shape, with its floats as `dtype`. */
VISOPS_API visops_value visops_stored(visops_program *program, const char *name, visops_dtype dtype,
                                      const char *shape, ...) VISOPS_FORMAT(4);

/* Adds a problem line that also names its operands, and returns its first output:
 *     "linear %s weights=mlp.fc2 addend=%s add=after"
 * A value without a key is the next input. `weights` finds a module's tensors in the checkpoint,
 * and "weights=attn.{q,k,v}" joins several modules'. The keys left out follow from the operands. */
VISOPS_API visops_value visops_step(visops_program *program, const char *line, ...)
    VISOPS_FORMAT(2);

/* A step on the checkpoint's tensors alone, such as one that folds a norm into a weight. Preparing
 * runs it, and its results count as the checkpoint's. */
VISOPS_API visops_value visops_precompute(visops_program *program, const char *line, ...)
    VISOPS_FORMAT(2);
/* Likewise: such a value, with zeros after the end of each axis up to a shape. */
VISOPS_API visops_value visops_pad(visops_program *program, visops_value value, const char *shape,
                                   ...) VISOPS_FORMAT(3);

/* Views, which copy nothing: with a shape such as "batch, -1, 64"; */
VISOPS_API visops_value visops_reshape(visops_program *program, visops_value value,
                                       const char *shape, ...) VISOPS_FORMAT(3);
/* by indices such as ":, 1:, 0"; */
VISOPS_API visops_value visops_slice(visops_program *program, visops_value value,
                                     const char *indices, ...) VISOPS_FORMAT(3);
/* with the axes in an order such as "0, 3, 1, 2"; */
VISOPS_API visops_value visops_permute(visops_program *program, visops_value value,
                                       const char *axes, ...) VISOPS_FORMAT(3);
/* and with axes of extent 1 repeated to fill a shape. */
VISOPS_API visops_value visops_expand(visops_program *program, visops_value value,
                                      const char *shape, ...) VISOPS_FORMAT(3);

/* Makes it an output, whose memory each run brings. It is the whole of a step's result or a buffer.
 */
VISOPS_API void visops_output(visops_program *program, const char *name, visops_value value);

/* The first mistake so far, if any, with its cause in visops_last_error. */
VISOPS_API visops_status visops_program_status(const visops_program *program);
/* Selects the plans, packs the weights and allocates the arena. It waits for its work on a GPU. */
VISOPS_API visops_status visops_program_prepare(visops_program *program);

/* A run's inputs and outputs, by name and in any order. They are on the program's device and
 * aligned to 16 bytes. Inputs are dense, outputs are as visops_program_describe_output has them,
 * and no output overlaps another of these tensors. */
typedef struct visops_program_args {
    uint64_t struct_size;
    const char *const *names;
    const visops_tensor *tensors;
    int64_t count;
    void *stream;                  /* as in visops_args */
    const visops_threads *threads; /* likewise */
} visops_program_args;

/* clang-format off */
#define VISOPS_PROGRAM_ARGS_INIT {sizeof(visops_program_args), 0, 0, 0, 0, 0}
/* clang-format on */

/* Sets dtype, shape and strides of an output for the shapes of `args`' inputs. `output` must be set
 * up, as by VISOPS_TENSOR_INIT, and keeps its data. */
VISOPS_API visops_status visops_program_describe_output(visops_program *program,
                                                        const visops_program_args *args,
                                                        const char *name, visops_tensor *output);
/* Queues the steps on the stream, or on a CPU does them. It does not wait, and can be captured. On
 * a GPU, sizes and addresses that come again are captured in a graph, and replayed from then on.
 * Runs share the arena, so each must be ordered after the last. */
VISOPS_API visops_status visops_program_run(visops_program *program,
                                            const visops_program_args *args);

/* Gives the median of `samples` times of these steps in a row, on a GPU as one graph. Before each,
 * the steps up to the first of them run untimed. It waits, and spoils the outputs. */
VISOPS_API visops_status visops_program_time(visops_program *program,
                                             const visops_program_args *args, const int32_t *steps,
                                             int32_t step_count, int32_t samples, double *time_us);

typedef struct visops_step_info {
    uint64_t struct_size;
    const char *line; /* as it was given */
    const char *scope;
    const char *problem;     /* the canonical line, with the ranges of its sizes */
    const visops_plan *plan; /* NULL until the program is prepared */
} visops_step_info;

/* Bytes of a prepared program's device memory, at its largest sizes. */
typedef struct visops_program_memory {
    uint64_t struct_size;
    uint64_t weights; /* those that it uses, shared or not */
    uint64_t arena;   /* its values and workspaces, without its inputs and outputs */
    uint64_t live;    /* the most that values in the arena hold at one step */
} visops_program_memory;

/* What these return lasts until the program gains a step. A NULL program gives 0 or NULL. */
VISOPS_API int32_t visops_program_step_count(const visops_program *program);
/* NULL past the last step. */
VISOPS_API const visops_step_info *visops_program_step(const visops_program *program,
                                                       int32_t index);
/* Its distinct problems, a line each, for visops-tune. It need not be prepared. */
VISOPS_API const char *visops_program_workload(const visops_program *program);
VISOPS_API const visops_program_memory *visops_program_memory_use(const visops_program *program);

#endif
