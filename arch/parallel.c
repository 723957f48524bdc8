// Sharing out a kernel's tasks, on the engine's threads, on PyTorch's or on the pool's.
#include "arch/device.h"
#include "arch/float_mode.h"
#include "arch/pool.h"
#include "arch/shares.h"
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

static int busy_workers(const vo_device *device, int workers, int64_t count) {
    return (int)vo_min(vo_min(workers, count),
                       device->thread_limit ? device->thread_limit : workers);
}

void vo_parallel(const vo_device *device, int workers, int64_t count,
                 void (*task)(const void *argument, int64_t index, int worker),
                 const void *argument) {
    task_queue queue = {task, argument, count, 0};
    workers = busy_workers(device, workers, count);
    if (workers <= 1)
        drain(&queue, 0);
    else if (device->parallel_for)
        drain_with_engine(&queue, workers, device);
    else if (!vo_torch_team_run(device->threads, workers, drain_on_torchs_thread, &queue))
        drain_with_pool(&queue, workers, device->threads);
}

enum { MOST_SHARES = 32 }; // further workers join the owners

// Its owners take tasks from the front, and the others from the back.
typedef struct share {
    _Alignas(64) atomic_int_fast64_t left, front, back;
} share;

typedef struct shared_tasks {
    void (*task)(const void *argument, int64_t index, int worker);
    const void *argument;
    share *shares;
    int share_count;
} shared_tasks;

// There are as many turns as tasks, so each finds one.
static void take_from_a_share(const void *argument, int64_t turn, int worker) {
    (void)turn;
    const shared_tasks *all = argument;
    for (int i = 0; i < all->share_count; i++) {
        share *s = &all->shares[(worker + i) % all->share_count];
        if (s->left > 0 && atomic_fetch_sub(&s->left, 1) > 0) {
            all->task(all->argument, i == 0 ? s->front++ : --s->back, worker);
            return;
        }
    }
}

void vo_parallel_in_shares(const vo_device *device, int workers, int64_t count,
                           void (*task)(const void *argument, int64_t index, int worker),
                           const void *argument) {
    share shares[MOST_SHARES];
    const int share_count = (int)vo_clamp(busy_workers(device, workers, count), 1, MOST_SHARES);
    for (int i = 0; i < share_count; i++) {
        const int64_t first = count * i / share_count, end = count * (i + 1) / share_count;
        atomic_init(&shares[i].left, end - first);
        atomic_init(&shares[i].front, first);
        atomic_init(&shares[i].back, end);
    }
    vo_parallel(device, workers, count, take_from_a_share,
                &(shared_tasks){task, argument, shares, share_count});
}
