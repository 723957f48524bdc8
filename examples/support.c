#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

void require(visops_status status) {
    if (status != VISOPS_OK)
        fail("%s: %s", visops_status_name(status), visops_last_error());
}

void *host_allocate(size_t bytes) {
    enum { ALIGNMENT = 256 }; // the most that a problem can promise
    const size_t rounded = (bytes / ALIGNMENT + 1) * ALIGNMENT;
    void *memory = aligned_alloc(ALIGNMENT, rounded);
    if (!memory)
        fail("cannot allocate %zu bytes", bytes);
    return memset(memory, 0, rounded);
}

#ifdef WITH_CUDA
void require_cuda(cudaError_t error) {
    if (error != cudaSuccess)
        fail("CUDA: %s", cudaGetErrorString(error));
}

// Returns whether the context has a CUDA device, and makes that the current one.
static int enter_cuda(const visops_context *context) {
    const visops_device_info *device = visops_context_device(context);
    if (device->kind == VISOPS_DEVICE_CUDA)
        require_cuda(cudaSetDevice(device->ordinal));
    return device->kind == VISOPS_DEVICE_CUDA;
}
#endif

void *device_allocate(const visops_context *context, size_t bytes) {
#ifdef WITH_CUDA
    if (enter_cuda(context)) {
        void *memory = NULL;
        require_cuda(cudaMalloc(&memory, bytes ? bytes : 1));
        return memory;
    }
#endif
    (void)context;
    return host_allocate(bytes);
}

void device_free(const visops_context *context, void *memory) {
#ifdef WITH_CUDA
    if (enter_cuda(context)) {
        require_cuda(cudaFree(memory));
        return;
    }
#endif
    (void)context;
    free(memory);
}

void device_copy(const visops_context *context, void *to, const void *from, size_t bytes) {
#ifdef WITH_CUDA
    if (enter_cuda(context)) {
        require_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
        return;
    }
#endif
    (void)context;
    memcpy(to, from, bytes);
}
