// Takes the place of cuda.c, cublaslt.c and stream.c in a build without nvcc.
#include "arch/stream.h"

void vo_cuda_find_driver(void) {}

int vo_cuda_device_count(void) {
    return 0;
}

visops_status vo_cuda_open(int ordinal, vo_device *device) {
    (void)ordinal, (void)device;
    return vo_fail(VISOPS_NO_DEVICE, "no CUDA device: visops was built without CUDA");
}

visops_status vo_device_enter(const vo_device *device, int *previous) {
    *previous = device->ordinal;
    return VISOPS_OK;
}

void vo_device_leave(const vo_device *device, int previous) {
    (void)device, (void)previous;
}

visops_status vo_device_check_memory(const vo_device *device, const char *name, const void *memory,
                                     void *stream) {
    (void)device, (void)name, (void)memory, (void)stream;
    return VISOPS_OK;
}

int vo_cublaslt_loaded_version(void) {
    return 0;
}

const vo_stream_ops *vo_streams_of(const vo_device *device) {
    (void)device;
    return NULL;
}
