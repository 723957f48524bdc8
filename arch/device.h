// A device: who it is, what it has, and how to use its memory, clock and threads.
#pragma once

#include "core/sizes.h"
#include "visops/context.h"

#include <sched.h>

typedef enum vo_isa { VO_ISA_PORTABLE, VO_ISA_AVX2, VO_ISA_AVX512, VO_ISA_COUNT } vo_isa;

enum { VO_MAX_THREADS = 4096, VO_MAX_CPUS = 8192 }; // the CPUs are as many as Linux can have

// For the CPU_*_S macros, with a size of sizeof(vo_cpus).
typedef struct vo_cpus {
    cpu_set_t set[VO_MAX_CPUS / CPU_SETSIZE];
} vo_cpus;

// What the host allows the process.
typedef struct vo_allowance {
    vo_cpus cpus;
    int busy_threads; // one for each of those CPUs, unless its cgroup's quota is less
} vo_allowance;

// Work that can be timed again and again. CUDA captures it once, in a graph.
typedef struct vo_timer {
    visops_status (*work)(void *argument, void *stream);
    void *argument;
    void *graph;
} vo_timer;

typedef struct vo_device_ops {
    visops_status (*allocate)(int64_t bytes, void **memory); // aligned to 256 bytes
    void (*release)(void *memory);
    void (*release_after)(void *memory, void *stream); // waits for the stream's work
    // In any direction. A copy to the host has finished when this returns.
    visops_status (*copy)(void *to, const void *from, int64_t bytes, void *stream);
    visops_status (*fill)(void *memory, int byte, int64_t bytes);
    visops_status (*finish)(void);
    visops_status (*time)(vo_timer *timer, double *seconds);
    void (*release_timer)(vo_timer *timer);
} vo_device_ops;

// Plain data, so that it can be stored and can cross between processes.
typedef struct vo_identity {
    visops_device_kind kind;
    char model[96];
    char architecture[16];
    int64_t units;          // multiprocessors, or threads
    int64_t cache_bytes[3]; // L1 data, L2 and L3; 0 where absent or unknown
    char text[256];         // all of the above
    int driver_version;
} vo_identity;

typedef struct vo_device {
    vo_identity identity;
    const vo_device_ops *ops;
    int64_t memory_bytes;

    int ordinal;
    int compute_capability; // 90 for 9.0
    int shared_bytes;       // the most that a block can ask for
    bool uses_mps;          // and so may be limited to a part of the multiprocessors
    double cycles_per_byte; // of the multiprocessors' clock, at DRAM's peak rate
    bool early_launch;      // kernels may use programmatic dependent launch

    vo_isa isa;
    int threads;          // on the host, for a CUDA device too
    vo_allowance allowed; // when the device was opened
    visops_parallel_for_fn parallel_for;
    void *parallel_for_user;
    // 0, or the most that a call allows. `threads` still divides the work, so this changes no bit.
    int thread_limit;
} vo_device;

VO_BEGIN_C
extern const char *const vo_isa_names[VO_ISA_COUNT];
extern const vo_device_ops vo_host_ops;

visops_status vo_device_open(const visops_context_options *options, vo_device *device);
int64_t vo_last_level_cache(const vo_device *device);
// Fills in the identity's text from its other fields.
void vo_identity_name(vo_identity *identity);

// Makes the device current for this thread; vo_device_leave restores `previous`.
visops_status vo_device_enter(const vo_device *device, int *previous);
void vo_device_leave(const vo_device *device, int previous);
// Refuses memory that the device's kernels cannot reach. The device must be current.
visops_status vo_device_check_memory(const vo_device *device, const char *name, const void *memory,
                                     void *stream);

// Calls task(argument, index, worker) for each index below `count`. No two tasks that run at once
// have the same `worker`, which is below `workers`.
void vo_parallel(const vo_device *device, int workers, int64_t count,
                 void (*task)(const void *argument, int64_t index, int worker),
                 const void *argument);

// A monotonic clock.
double vo_seconds(void);

// 0 until something has used cuBLASLt.
int vo_cublaslt_loaded_version(void);

visops_status vo_cpu_open(const visops_context_options *options, vo_device *device);
// Looks for a driver that the process has loaded, and loads none.
void vo_cuda_find_driver(void);
int vo_cuda_device_count(void);
visops_status vo_cuda_open(int ordinal, vo_device *device);
VO_END_C
