// A CUDA device's identity, memory and clock.
#include "arch/cuda.h"

#include "arch/stream.h"
#include "core/text.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_CAPABILITY = 75 };
enum { NO_CONTEXT = -1 }; // as a thread's previous device

// What the runtime lacks: it can neither tell that a thread has no context, nor leave it without
// one, nor look at an address without starting, nor see a green context.
static __typeof__(cuCtxGetCurrent) *_Atomic get_context;
static __typeof__(cuCtxSetCurrent) *_Atomic set_context;
static __typeof__(cuPointerGetAttributes) *_Atomic get_pointer_attributes;
static __typeof__(cuStreamGetGreenCtx) *_Atomic get_green_context;
static __typeof__(cuGreenCtxGetDevResource) *_Atomic get_green_resource;

visops_status vo_cuda_status(cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return VISOPS_OK;
    (void)cudaGetLastError(); // reported here, so a later call must not find it again
    return vo_fail(error == cudaErrorMemoryAllocation ? VISOPS_OUT_OF_MEMORY : VISOPS_DEVICE_ERROR,
                   "%.*s: %s", (int)strcspn(call, "("), call, cudaGetErrorString(error));
}

#define FIND(variable, function)                                                                   \
    (variable) = __extension__(__typeof__(function) *) dlsym(driver, #function)

void vo_cuda_find_driver(void) {
    void *driver = get_context ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (driver) {
        FIND(get_pointer_attributes, cuPointerGetAttributes);
        FIND(get_green_resource, cuGreenCtxGetDevResource);
        FIND(get_green_context, cuStreamGetGreenCtx);
        FIND(set_context, cuCtxSetCurrent);
        FIND(get_context, cuCtxGetCurrent);
    }
}

int64_t vo_cuda_stream_units(int64_t units, void *stream) {
    CUgreenCtx green = NULL;
    CUdevResource resource = {0};
    const bool is_green =
        get_green_context && get_green_context(stream, &green) == CUDA_SUCCESS && green &&
        get_green_resource(green, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
    return is_green ? vo_min(units, resource.sm.smCount) : units;
}

static bool has_no_context(void) {
    CUcontext context;
    return get_context && get_context(&context) == CUDA_SUCCESS && !context;
}

static visops_status make_current(int ordinal, int *previous) {
    int current;
    VO_TRY_CUDA(cudaGetDevice(&current));
    // A thread without a context reports device 0, and going back to that would create one there.
    *previous = (current || ordinal) && has_no_context() ? NO_CONTEXT : current;
    if (current != ordinal)
        VO_TRY_CUDA(cudaSetDevice(ordinal));
    // A new thread has no current context, and cuBLASLt makes none. This query gives it the
    // primary one, and is legal during a capture.
    if (has_no_context())
        VO_TRY_CUDA(cudaStreamIsCapturing(cudaStreamPerThread, &(enum cudaStreamCaptureStatus){0}));
    return VISOPS_OK;
}

visops_status vo_device_enter(const vo_device *device, int *previous) {
    *previous = device->ordinal;
    if (device->identity.kind != VISOPS_DEVICE_CUDA)
        return VISOPS_OK;
    const visops_status status = make_current(device->ordinal, previous);
    if (status != VISOPS_OK)
        vo_device_leave(device, *previous);
    return status;
}

void vo_device_leave(const vo_device *device, int previous) {
    if (previous == NO_CONTEXT)
        (void)set_context(NULL);
    else if (previous != device->ordinal)
        (void)cudaSetDevice(previous);
}

// Where the driver has not started, all memory is the host's.
static bool is_device_memory(const void *memory) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    return get_pointer_attributes &&
           get_pointer_attributes(VO_COUNT(asked), asked, (void *[]){&type, &is_managed},
                                  (CUdeviceptr)memory) == CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_DEVICE && !is_managed;
}

// The memory that a graph allocates is unknown to the driver until the graph runs.
static bool may_be_a_graphs(void *stream) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(stream, &capture) != cudaSuccess)
        (void)cudaGetLastError(); // the run will report it
    return capture != cudaStreamCaptureStatusNone;
}

visops_status vo_device_check_memory(const vo_device *device, const char *name, const void *memory,
                                     void *stream) {
    if (!memory)
        return VISOPS_OK;
    if (device->identity.kind != VISOPS_DEVICE_CUDA)
        return is_device_memory(memory)
                   ? vo_invalid("%s is in a GPU's memory, but the plan is for the CPU", name)
                   : VISOPS_OK;

    struct cudaPointerAttributes place;
    VO_TRY_CUDA(cudaPointerGetAttributes(&place, memory));
    if (place.type == cudaMemoryTypeDevice && place.device != device->ordinal &&
        !place.devicePointer)
        return vo_invalid("%s is on cuda:%d, but the plan is for cuda:%d", name, place.device,
                          device->ordinal);
    // Pinned and managed memory is within reach, and on Grace all the host's.
    int shares_page_tables = 0;
    if (place.type == cudaMemoryTypeUnregistered)
        VO_TRY_CUDA(cudaDeviceGetAttribute(&shares_page_tables,
                                           cudaDevAttrPageableMemoryAccessUsesHostPageTables,
                                           device->ordinal));
    if (place.type == cudaMemoryTypeUnregistered && !shares_page_tables && !may_be_a_graphs(stream))
        return vo_invalid("%s is in the host's memory, but the plan is for cuda:%d", name,
                          device->ordinal);
    return VISOPS_OK;
}

static visops_status allocate(int64_t bytes, void **memory) {
    return vo_cuda_status(cudaMalloc(memory, (size_t)vo_max(bytes, 1)), "cudaMalloc");
}

static void release(void *memory) {
    (void)cudaFree(memory);
}

// Not by cudaMallocAsync: once that has served, driver 580 can hang threads that end with work on
// their cudaStreamPerThread.
static void release_after(void *memory, void *stream) {
    (void)cudaStreamSynchronize(stream);
    release(memory);
}

static visops_status copy(void *to, const void *from, int64_t bytes, void *stream) {
    VO_TRY_CUDA(cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, stream));
    return VISOPS_OK;
}

static visops_status fill(void *memory, int byte, int64_t bytes) {
    return vo_cuda_status(cudaMemset(memory, byte, (size_t)bytes), "cudaMemset");
}

static visops_status finish(void) {
    return vo_cuda_status(cudaDeviceSynchronize(), "the device's work");
}

static visops_status time_graph(vo_timer *timer, double *seconds) {
    // Only the tuner times, on one device and from one thread.
    static void *stream;
    if (!stream)
        VO_TRY_CUDA(cudaStreamCreate((cudaStream_t *)&stream));
    if (!timer->graph)
        VO_TRY(vo_cuda_streams.capture(timer->work, timer->argument, stream, &timer->graph));
    return vo_cuda_streams.time(timer->graph, stream, seconds);
}

static void release_timer(vo_timer *timer) {
    vo_cuda_streams.release_graph(timer->graph);
    timer->graph = NULL;
}

static const vo_device_ops cuda_ops = {allocate, release, release_after, copy,
                                       fill,     finish,  time_graph,    release_timer};

int vo_cuda_device_count(void) {
    int count;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

static visops_status find_device(int ordinal, int *driver_version) {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    VO_TRY_CUDA(cudaDriverGetVersion(driver_version));
    if (!*driver_version)
        return vo_fail(VISOPS_NO_DEVICE, "no CUDA device: no NVIDIA driver is installed");
    if (error != cudaSuccess)
        return vo_fail(VISOPS_NO_DEVICE, "no CUDA device: %s", cudaGetErrorString(error));
    if (ordinal >= count)
        return vo_fail(VISOPS_NO_DEVICE, "no CUDA device %d: this machine has %d", ordinal, count);
    return VISOPS_OK;
}

static visops_status find_cycles_per_byte(int ordinal, double *cycles) {
    int core_khz, memory_khz, bus_bits;
    VO_TRY_CUDA(cudaDeviceGetAttribute(&core_khz, cudaDevAttrClockRate, ordinal));
    VO_TRY_CUDA(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, ordinal));
    VO_TRY_CUDA(cudaDeviceGetAttribute(&bus_bits, cudaDevAttrGlobalMemoryBusWidth, ordinal));
    const double bytes_per_ms = 2.0 * memory_khz * bus_bits / 8; // on both edges of the clock
    *cycles = bytes_per_ms > 0 ? core_khz / bytes_per_ms : 0;
    return VISOPS_OK;
}

visops_status vo_cuda_open(int ordinal, vo_device *device) {
    vo_identity identity = {.kind = VISOPS_DEVICE_CUDA};
    struct cudaDeviceProp properties;
    VO_TRY(find_device(ordinal, &identity.driver_version));
    vo_cuda_find_driver();
    VO_TRY_CUDA(cudaGetDeviceProperties(&properties, ordinal));
    const int capability = 10 * properties.major + properties.minor;
    if (capability < OLDEST_CAPABILITY)
        return vo_fail(VISOPS_NO_DEVICE, "CUDA device %d is sm_%d; visops needs sm_%d or later",
                       ordinal, capability, OLDEST_CAPABILITY);

    int current, uses_mps = 0;
    VO_TRY_CUDA(cudaGetDevice(&current));
    if (cudaDeviceGetAttribute(&uses_mps, cudaDevAttrMpsEnabled, ordinal) != cudaSuccess)
        (void)cudaGetLastError(); // a driver before 12.3

    // The last step that can fail: until here the caller may go on with `device` as its CPU.
    VO_TRY(find_cycles_per_byte(ordinal, &device->cycles_per_byte));

    vo_text text = VO_TEXT(identity.model);
    vo_append(&text, "%s", properties.name);
    text = VO_TEXT(identity.architecture);
    vo_append(&text, "sm_%d", capability);
    identity.units = properties.multiProcessorCount;
    if (current == ordinal)
        identity.units = vo_cuda_stream_units(identity.units, NULL);
    identity.cache_bytes[1] = properties.l2CacheSize;
    vo_identity_name(&identity);

    device->identity = identity;
    device->ops = &cuda_ops;
    device->memory_bytes = (int64_t)properties.totalGlobalMem;
    device->ordinal = ordinal;
    device->compute_capability = capability;
    device->uses_mps = uses_mps || getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    device->shared_bytes = (int)properties.sharedMemPerBlockOptin;
    return VISOPS_OK;
}
