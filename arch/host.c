// The host's memory, clock and threads.
#include "arch/device.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double vo_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

typedef struct task_queue {
    void (*task)(const void *argument, int64_t index, int worker);
    const void *argument;
    int64_t count;
    atomic_int_fast64_t next;
} task_queue;

static void drain(void *argument, int32_t worker) {
    task_queue *queue = argument;
    for (int64_t index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;)
        queue->task(queue->argument, index, worker);
}

// In a forked child, OpenMP would wait for ever for the threads that it had in the parent.
static bool has_lost_openmp;

static void lose_openmp(void) {
    has_lost_openmp = true;
}

static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, lose_openmp);
}

void vo_parallel(const vo_device *device, int workers, int64_t count,
                 void (*task)(const void *argument, int64_t index, int worker),
                 const void *argument) {
    task_queue queue = {task, argument, count, 0};
    workers = (int)vo_min(workers, count);
    if (workers <= 1 || (has_lost_openmp && !device->parallel_for)) {
        drain(&queue, 0);
    } else if (device->parallel_for) {
        device->parallel_for(device->parallel_for_user, workers, drain, &queue);
    } else {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, watch_for_forks);
        // A team of constant size, as OpenMP would otherwise end and start threads between calls.
#pragma omp parallel for num_threads(device->threads) schedule(static, 1)
        for (int worker = 0; worker < workers; worker++)
            drain(&queue, worker);
    }
}

static visops_status allocate(int64_t bytes, void **memory) {
    if (posix_memalign(memory, 256, (size_t)vo_max(bytes, 1)))
        return vo_fail(VISOPS_OUT_OF_MEMORY, "the host cannot allocate %" PRId64 " bytes", bytes);
    return VISOPS_OK;
}

static visops_status copy(void *to, const void *from, int64_t bytes, void *stream) {
    (void)stream;
    if (bytes)
        memcpy(to, from, (size_t)bytes);
    return VISOPS_OK;
}

static visops_status fill(void *memory, int byte, int64_t bytes) {
    memset(memory, byte, (size_t)bytes);
    return VISOPS_OK;
}

static visops_status finish(void) {
    return VISOPS_OK;
}

static visops_status time_work(vo_timer *timer, double *seconds) {
    const double start = vo_seconds();
    VO_TRY(timer->work(timer->argument, NULL));
    *seconds = vo_seconds() - start;
    return VISOPS_OK;
}

static void release_timer(vo_timer *timer) {
    (void)timer;
}

const vo_device_ops vo_host_ops = {allocate, free, copy, fill, finish, time_work, release_timer};
