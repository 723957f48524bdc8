// The host processor's identity: model, caches and cores from hwloc, instructions from CPUID.
#include "arch/device.h"

#include "arch/affinity.h"
#include "arch/quota.h"
#include "core/text.h"

#include <errno.h>
#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

const char *const vo_isa_names[VO_ISA_COUNT] = {"portable", "avx2", "avx512"};

// These checks include the operating system's support for the registers.
static vo_isa best_isa(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return VO_ISA_PORTABLE;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
               ? VO_ISA_AVX512
               : VO_ISA_AVX2;
#else
    return VO_ISA_PORTABLE;
#endif
}

static visops_status choose_isa(const char *name, vo_isa *isa) {
    *isa = best_isa();
    if (!name)
        name = getenv("VISOPS_ISA");
    if (!name || !*name)
        return VISOPS_OK;
    for (vo_isa forced = 0; forced < VO_ISA_COUNT; forced++) {
        if (strcmp(name, vo_isa_names[forced]) != 0)
            continue;
        if (forced > *isa)
            return vo_fail(VISOPS_NO_DEVICE, "isa '%s': this processor has only %s", name,
                           vo_isa_names[*isa]);
        *isa = forced;
        return VISOPS_OK;
    }
    return vo_invalid("isa '%s' (the option, or VISOPS_ISA): must be avx512, avx2 or portable",
                      name);
}

// 0 leaves the count to the topology.
static visops_status requested_threads(int option, int *threads) {
    const char *variable = getenv("VISOPS_THREADS");
    int64_t count = option;
    if (!option && variable && *variable && !vo_parse_integer(variable, &count))
        count = -1;
    if (count < 0 || count > VO_MAX_THREADS)
        return vo_invalid("threads (the option, or VISOPS_THREADS) must be from 0 to %d",
                          VO_MAX_THREADS);
    *threads = (int)count;
    return VISOPS_OK;
}

static int add_cpus(hwloc_cpuset_t allowed, const vo_cpus *cpus) {
    int failed = 0;
    for (unsigned cpu = 0; cpu < VO_MAX_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof *cpus, cpus->set))
            failed |= hwloc_bitmap_set(allowed, cpu);
    return failed;
}

static int count_cores(hwloc_topology_t topology, hwloc_const_cpuset_t allowed) {
    int cores = 0;
    hwloc_obj_t core = NULL;
    const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    while ((core = hwloc_get_next_obj_covering_cpuset_by_depth(topology, allowed, depth, core)))
        cores++;
    return (int)vo_clamp(cores, 1, VO_MAX_THREADS);
}

static void describe(hwloc_topology_t topology, hwloc_const_cpuset_t allowed, vo_device *device) {
    vo_identity *identity = &device->identity;
    const char *model = NULL;
    hwloc_obj_t object =
        hwloc_get_next_obj_covering_cpuset_by_type(topology, allowed, HWLOC_OBJ_PU, NULL);
    for (; object; object = object->parent) {
        if (hwloc_obj_type_is_dcache(object->type) &&
            object->attr->cache.depth <= (unsigned)VO_COUNT(identity->cache_bytes))
            identity->cache_bytes[object->attr->cache.depth - 1] =
                (int64_t)object->attr->cache.size;
        if (!model)
            model = hwloc_obj_get_info_by_name(object, "CPUModel");
    }
    if (!device->threads)
        device->threads = (int)vo_min(count_cores(topology, allowed),
                                      vo_min(device->allowed.busy_threads, vo_openmp_limit()));
    device->memory_bytes = (int64_t)hwloc_get_root_obj(topology)->total_memory;

    vo_text text = VO_TEXT(identity->model);
    vo_append(&text, "%s", model ? model : "unknown CPU");
    while (text.length && text.data[text.length - 1] == ' ')
        text.data[--text.length] = '\0';
    text = VO_TEXT(identity->architecture);
    vo_append(&text, "%s", vo_isa_names[device->isa]);
    identity->kind = VISOPS_DEVICE_CPU;
    identity->units = device->threads;
    vo_identity_name(identity);
}

// On x86, hwloc binds the thread to each CPU in turn.
static int load(hwloc_topology_t topology) {
    vo_lock(&vo_affinity_lock);
    const int failed = hwloc_topology_load(topology);
    vo_unlock(&vo_affinity_lock);
    return failed;
}

static visops_status read_topology(vo_device *device) {
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology))
        return vo_out_of_memory();
    visops_status status = VISOPS_OK;
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (!allowed || add_cpus(allowed, &device->allowed.cpus) || load(topology))
        status = vo_fail(VISOPS_DEVICE_ERROR, "hwloc cannot read the processor's topology: %s",
                         strerror(errno));
    else
        describe(topology, allowed, device);
    hwloc_bitmap_free(allowed);
    hwloc_topology_destroy(topology);
    return status;
}

visops_status vo_cpu_open(const visops_context_options *options, vo_device *device) {
    *device = (vo_device){.ops = &vo_host_ops,
                          .parallel_for = options->parallel_for,
                          .parallel_for_user = options->parallel_for_user};
    VO_TRY(choose_isa(options->isa, &device->isa));
    VO_TRY(requested_threads(options->threads, &device->threads));
    vo_hold_forks(); // hwloc has a mutex for its components
    vo_read_allowance(&device->allowed);
    const visops_status status = read_topology(device);
    vo_allow_forks();
    return status;
}
