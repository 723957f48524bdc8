// The host's memory and clock.
#include "arch/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double vo_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static visops_status allocate(int64_t bytes, void **memory) {
    if (posix_memalign(memory, 256, (size_t)vo_max(bytes, 1)))
        return vo_fail(VISOPS_OUT_OF_MEMORY, "the host cannot allocate %" PRId64 " bytes", bytes);
    return VISOPS_OK;
}

static void release_after(void *memory, void *stream) {
    (void)stream;
    free(memory);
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

const vo_device_ops vo_host_ops = {allocate, free,   release_after, copy,
                                   fill,     finish, time_work,     release_timer};
