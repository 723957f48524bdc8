// The process's threads, as /proc shows them, and starting threads of our own.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#define VO_THREAD_NAME "visops"

static inline pid_t vo_thread_id(void) {
    return (pid_t)syscall(SYS_gettid);
}

// For each turn of a loop that spins.
static inline void vo_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

// The caller frees `ids`.
typedef struct vo_threads {
    pid_t *ids;
    int count;
} vo_threads;

// Empty if the system will not tell. While threads come and go, it may miss some.
vo_threads vo_list_threads(void);
// Whether the thread has a CPU or waits for one, and is not ours.
bool vo_is_running_host_thread(pid_t thread);
// Whether the main thread has ended, and exactly `count` others are left.
bool vo_main_thread_has_left(int count);

// Gives an errno. The thread has at least that stack, and takes none of the host's signals.
int vo_start_thread(pthread_t *thread, size_t stack_bytes, void *(*body)(void *), void *argument);
// Whether so many more threads could exist at once. It starts and ends them to find out.
bool vo_can_start_threads(int count, size_t stack_bytes);

// Joining a thread and reading a file are cancellation points. It gives the state to restore.
static inline int vo_forbid_cancelling(void) {
    int previous;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
    return previous;
}
