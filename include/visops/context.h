/* A context holds one device, its tuning rows and a cache of plans. Threads may share it. */
#ifndef VISOPS_CONTEXT_H
#define VISOPS_CONTEXT_H

#include "visops/status.h"

typedef struct visops_context visops_context;

/* Calls task(argument, i) once for each i below `count`, in any order and on any threads, and
 * returns when all have returned. They may run one after another: a task waits only for work that
 * another has begun. */
typedef void (*visops_parallel_for_fn)(void *user, int32_t count,
                                       void (*task)(void *argument, int32_t index), void *argument);

typedef struct visops_context_options {
    uint64_t struct_size;
    /* "cpu", "cuda" or "cuda:N". NULL is cuda:0 where it works, else the CPU. */
    const char *device;
    /* Tuned databases, earlier ones first. NULL reads the colon-separated list in VISOPS_DB. */
    const char *const *databases;
    int32_t database_count;
    /* CPU threads. 0 reads VISOPS_THREADS, else takes one for each core that the process may use,
     * but no more than OMP_NUM_THREADS, OMP_THREAD_LIMIT or its cgroup's CPU quota. */
    int32_t threads;
    /* Forces "avx512", "avx2" or "portable". NULL reads VISOPS_ISA, else takes the best. */
    const char *isa;
    /* Replaces the library's threads. It must work while the context or one of its plans is used.
     */
    visops_parallel_for_fn parallel_for;
    void *parallel_for_user;
    /* The most plans that the cache holds, up to 2^24; by default 1024. */
    int64_t cache_capacity;
    /* The bytes of one more database, which ranks below the files. Creation alone reads them. */
    const void *embedded_database;
    uint64_t embedded_database_size;
    /* 1 makes a missing, damaged, foreign or too new database a warning, and goes on without it. */
    int32_t skip_bad_databases;
    /* The most lines of one operator that the recording takes; by default 4096. */
    int32_t record_limit;
    /* A workload file that gets each distinct untuned problem. NULL reads VISOPS_RECORD, and ""
     * records nothing. */
    const char *record;
    /* 1 lets a kernel start while the stream's previous one is ending (programmatic dependent
     * launch, from sm_90). It is a promise to wait for each stream's work before destroying it. */
    int32_t early_launch;
    int32_t reserved; /* 0 */
} visops_context_options;

/* clang-format off */
#define VISOPS_CONTEXT_OPTIONS_INIT \
    {sizeof(visops_context_options), 0, 0, 0, 0, 0, 0, 0, 1024, 0, 0, 0, 4096, 0, 0, 0}
/* clang-format on */

typedef int32_t visops_device_kind;
enum { VISOPS_DEVICE_CPU = 1, VISOPS_DEVICE_CUDA = 2 };

typedef struct visops_device_info {
    uint64_t struct_size;
    visops_device_kind kind;
    int32_t ordinal;
    const char *model;
    const char *architecture; /* "sm_90", "avx2" */
    const char *identity;     /* what databases know the device by */
    int64_t units;            /* multiprocessors, or threads */
} visops_device_info;

/* `options` may be NULL, and its strings need not outlast the call. The databases are read here,
 * and closed again. That needs no write access, except to undo a commit in which a tuner was
 * killed. A CPU context's threads start here too. On a failure, *context is NULL. */
VISOPS_API visops_status visops_context_create(const visops_context_options *options,
                                               visops_context **context);
/* Gives up the handle, once no thread selects from it. Its plans stay valid. NULL is ignored. */
VISOPS_API void visops_context_release(visops_context *context);
/* Adds the calls that its plans have counted to the recording, as releasing the context does too.
 * For an engine that runs until it is killed. Any thread may call it. NULL is ignored. */
VISOPS_API void visops_context_flush_recording(visops_context *context);
/* Valid as long as the context or one of its plans. */
VISOPS_API const visops_device_info *visops_context_device(const visops_context *context);

#endif
