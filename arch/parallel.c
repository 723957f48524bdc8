// Sharing out a kernel's tasks, on the engine's threads, on PyTorch's or on the pool's.
#include "arch/parallel.h"

#include "arch/float_mode.h"
#include "arch/pool.h"
#include "arch/torch_team.h"

#include <stdatomic.h>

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

static void drain_on_engines_thread(void *queue, int32_t worker) {
    VO_DEFAULT_FLOAT_MODE;
    drain(queue, worker);
}

static void drain_with_pool(task_queue *queue, int workers, int threads) {
    vo_team team = {.work = drain, .argument = queue, .wanted = workers - 1};
    vo_team_form(&team, threads);
    for (int64_t index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;) {
        if (team.hired < team.wanted)
            vo_team_grow(&team);
        queue->task(queue->argument, index, 0);
    }
    vo_team_disband(&team);
}

static void share_out(task_queue *queue, int workers, const vo_thread_source *source, int threads) {
    if (source->limit)
        workers = (int)vo_min(workers, source->limit);
    if (workers <= 1)
        drain(queue, 0);
    else if (source->parallel_for)
        source->parallel_for(source->user, workers, drain_on_engines_thread, queue);
    else if (!vo_torch_team_run(threads, workers, drain_on_engines_thread, queue))
        drain_with_pool(queue, workers, threads);
}

void vo_parallel(const vo_device *device, int workers, int64_t count,
                 void (*task)(const void *argument, int64_t index, int worker),
                 const void *argument) {
    task_queue queue = {task, argument, count, 0};
    const vo_thread_source source = {device->parallel_for, device->parallel_for_user, 0};
    share_out(&queue, (int)vo_min(workers, count), &source, device->threads);
}

// The parallel_for of a call's device, which vo_parallel alone calls. It may leave indices out, as
// any one of them drains the whole queue.
static void share_out_for_call(void *user, int32_t workers, void (*task)(void *, int32_t),
                               void *queue) {
    (void)task;
    const vo_call_device *call = user;
    share_out(queue, workers, &call->source, call->device.threads);
}

void vo_call_device_init(vo_call_device *call, const vo_device *device, vo_thread_source source) {
    if (!source.parallel_for) {
        source.parallel_for = device->parallel_for;
        source.user = device->parallel_for_user;
    }
    call->source = source;
    call->device = *device;
    call->device.parallel_for = share_out_for_call;
    call->device.parallel_for_user = call;
}
