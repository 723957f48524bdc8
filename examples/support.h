// What an engine has of its own: error handling and memory. Any failure ends the program.
#pragma once

#include <visops/visops.h>

#include <stddef.h>

void require(visops_status status);

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>

void require_cuda(cudaError_t error);
#endif

// Prints the message to stderr, and exits with status 1.
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);

// Zeroed.
void *host_allocate(size_t bytes);

// These work on the context's device. Freeing and copying, in either direction, wait for the work
// that is queued on the default stream.
void *device_allocate(const visops_context *context, size_t bytes);
void device_free(const visops_context *context, void *memory);
void device_copy(const visops_context *context, void *to, const void *from, size_t bytes);
