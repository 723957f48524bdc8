// Sharing out a kernel's tasks, on the engine's threads, on PyTorch's or on the pool's.
#include "arch/device.h"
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

static void drain_on_torchs_thread(void *queue, int32_t worker) {
    VO_DEFAULT_FLOAT_MODE;
    drain(queue, worker);
}

static void start_with_own_task(void *argument, int32_t worker) {
    VO_DEFAULT_FLOAT_MODE;
    task_queue *queue = argument;
    queue->task(queue->argument, worker, worker);
    drain(queue, worker);
}

// An engine runs every worker, so each can have a first task of its own. Its threads come in any
// order, and would otherwise seldom meet the data that their caches hold.
static void drain_with_engine(task_queue *queue, int workers, const vo_device *device) {
    atomic_init(&queue->next, workers);
    device->parallel_for(device->parallel_for_user, workers, start_with_own_task, queue);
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

void vo_parallel(const vo_device *device, int workers, int64_t count,
                 void (*task)(const void *argument, int64_t index, int worker),
                 const void *argument) {
    task_queue queue = {task, argument, count, 0};
    workers =
        (int)vo_min(vo_min(workers, count), device->thread_limit ? device->thread_limit : workers);
    if (workers <= 1)
        drain(&queue, 0);
    else if (device->parallel_for)
        drain_with_engine(&queue, workers, device);
    else if (!vo_torch_team_run(device->threads, workers, drain_on_torchs_thread, &queue))
        drain_with_pool(&queue, workers, device->threads);
}
