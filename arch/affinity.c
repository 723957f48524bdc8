#include "arch/affinity.h"

#include "arch/quota.h"
#include "arch/threads.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

vo_mutex vo_affinity_lock;

// A thread that has just ended adds nothing.
static void add_thread(pid_t thread, vo_cpus *cpus) {
    vo_cpus own = {0};
    if (!sched_getaffinity(thread, sizeof own, own.set))
        CPU_OR_S(sizeof own, cpus->set, cpus->set, own.set);
}

static void add_threads(vo_cpus *cpus) {
    add_thread(0, cpus);
    add_thread(getpid(), cpus);
    const vo_threads threads = vo_list_threads();
    for (int i = 0; i < threads.count; i++)
        add_thread(threads.ids[i], cpus);
    free(threads.ids);
}

static void add_places(void *openmp, vo_cpus *cpus) {
    int (*count_places)(void), (*count_ids)(int place);
    void (*get_ids)(int place, int *ids);
    *(void **)&count_places = dlsym(openmp, "omp_get_num_places");
    *(void **)&count_ids = dlsym(openmp, "omp_get_place_num_procs");
    *(void **)&get_ids = dlsym(openmp, "omp_get_place_proc_ids");
    for (int place = 0; count_places && count_ids && get_ids && place < count_places(); place++) {
        const int count = count_ids(place);
        int *ids = calloc((size_t)count + 1, sizeof *ids);
        if (!ids)
            return;
        get_ids(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET_S((size_t)ids[i], sizeof *cpus, cpus->set);
        free(ids);
    }
}

// Wheels bring copies under names of their own.
static int find_libgomp(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    const char *name = strrchr(library->dlpi_name, '/');
    if (!name || strncmp(name, "/libgomp", strlen("/libgomp")) != 0)
        return 0;
    *(char **)path = strdup(library->dlpi_name);
    return 1;
}

// With one of these variables, a host's libgomp pins the first thread as soon as it is loaded.
// Until it starts its other threads, it alone knows which CPUs the process had.
static void add_openmp_places(vo_cpus *cpus) {
    if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY"))
        return;
    char *path = NULL;
    vo_hold_forks();
    dl_iterate_phdr(find_libgomp, &path);
    void *libgomp = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (libgomp) {
        add_places(libgomp, cpus);
        dlclose(libgomp);
    }
    vo_allow_forks();
    free(path);
}

static int count_cpus(const vo_cpus *cpus) {
    return CPU_COUNT_S(sizeof *cpus, cpus->set);
}

void vo_read_allowance(vo_allowance *allowed) {
    vo_cpus *cpus = &allowed->cpus;
    *cpus = (vo_cpus){0};
    vo_lock(&vo_affinity_lock);
    add_threads(cpus);
    vo_unlock(&vo_affinity_lock);
    add_openmp_places(cpus);
    if (!count_cpus(cpus))
        memset(cpus, 0xff, sizeof *cpus);
    allowed->busy_threads = (int)vo_min(count_cpus(cpus), vo_cgroup_quota());
}
