#include "arch/threads.h"

#include "core/futex.h"
#include "core/sizes.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POLL_MICROSECONDS = 50, PATIENCE_POLLS = 2000 };

// Another namespace's /proc has numbers that mean other threads here.
static bool is_proc_ours(void) {
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

vo_threads vo_list_threads(void) {
    vo_threads threads = {0};
    DIR *folder = is_proc_ours() ? opendir("/proc/self/task") : NULL;
    if (!folder)
        return threads;
    int capacity = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (threads.count == capacity) {
            capacity = 2 * capacity + 64;
            pid_t *ids = realloc(threads.ids, (size_t)capacity * sizeof *ids);
            if (!ids)
                break;
            threads.ids = ids;
        }
        if (entry->d_name[0] != '.')
            threads.ids[threads.count++] = (pid_t)strtol(entry->d_name, NULL, 10);
    }
    closedir(folder);
    return threads;
}

// "ID (NAME) STATE ...", as far as the 20th field, which counts the process's threads.
typedef struct stat_line {
    char text[512];
    const char *from_state;
} stat_line;

static bool read_stat(const char *path, stat_line *line) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    const ssize_t length = read(file, line->text, sizeof line->text - 1);
    close(file);
    line->text[vo_max(length, 0)] = '\0';
    const char *end_of_name = strrchr(line->text, ')');
    if (!end_of_name || !end_of_name[1])
        return false;
    line->from_state = end_of_name + 2;
    return true;
}

bool vo_is_running_host_thread(pid_t thread) {
    char path[48];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    stat_line line;
    return read_stat(path, &line) && *line.from_state == 'R' &&
           !strstr(line.text, "(" VO_THREAD_NAME ")");
}

// The link goes with the main thread, and reading it takes no descriptor from under the host. That
// thread then stays as a zombie, which counts.
bool vo_main_thread_has_left(int count) {
    char target;
    stat_line line;
    if (readlink("/proc/self/exe", &target, 1) > 0 || !read_stat("/proc/self/stat", &line) ||
        *line.from_state != 'Z')
        return false;
    const char *field = line.from_state;
    for (int number = 3; field && number < 20; number++)
        field = strchr(field + 1, ' ');
    return field && strtol(field, NULL, 10) == count + 1;
}

// The signals of faults stay open, as a blocked one would end the process without its handler.
int vo_start_thread(pthread_t *thread, size_t stack_bytes, void *(*body)(void *), void *argument) {
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked, callers;
    sigfillset(&blocked);
    for (int i = 0; i < VO_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_attr_t attributes;
    size_t default_bytes = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &default_bytes);
    if (default_bytes < stack_bytes)
        pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_sigmask(SIG_SETMASK, &blocked, &callers);
    const int error = pthread_create(thread, &attributes, body, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    pthread_attr_destroy(&attributes);
    if (!error)
        pthread_setname_np(*thread, VO_THREAD_NAME);
    return error;
}

typedef struct placeholder {
    pthread_t thread;
    pid_t id;
    atomic_uint *may_end;
} placeholder;

static void *hold_place(void *untyped) {
    placeholder *p = untyped;
    p->id = vo_thread_id();
    while (!*p->may_end)
        vo_futex_wait(p->may_end, false, VO_ANY_SLEEPER);
    return NULL;
}

// A thread counts against the system's limits for a moment after it has been joined.
static bool await_release(pid_t thread) {
    for (int polls = 0; polls < PATIENCE_POLLS; polls++) {
        if (syscall(SYS_tgkill, getpid(), thread, 0))
            return true;
        usleep(POLL_MICROSECONDS);
    }
    return false;
}

bool vo_can_start_threads(int count, size_t stack_bytes) {
    placeholder *places = calloc((size_t)count, sizeof *places);
    atomic_uint may_end = false;
    int started = 0;
    for (; places && started < count; started++) {
        places[started].may_end = &may_end;
        if (vo_start_thread(&places[started].thread, stack_bytes, hold_place, &places[started]))
            break;
    }
    may_end = true;
    vo_futex_wake(&may_end, INT_MAX, VO_ANY_SLEEPER);
    bool can = started == count;
    for (int i = 0; i < started; i++) {
        pthread_join(places[i].thread, NULL);
        can = can && await_release(places[i].id);
    }
    free(places);
    return can;
}
