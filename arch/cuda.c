// A CUDA device's identity, memory and clock.
#include "arch/cuda.h"

#include "core/text.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum { OLDEST_CAPABILITY = 75 };
enum { NO_CONTEXT = -1 }; // as a thread's previous device

// The runtime can neither tell that a thread has no context, nor leave it without one.
static __typeof__(cuCtxGetCurrent) *get_context;
static __typeof__(cuCtxSetCurrent) *set_context;

visops_status vo_cuda_status(cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return VISOPS_OK;
    (void)cudaGetLastError(); // reported here, so a later call must not find it again
    return vo_fail(error == cudaErrorMemoryAllocation ? VISOPS_OUT_OF_MEMORY : VISOPS_DEVICE_ERROR,
                   "%.*s: %s", (int)strcspn(call, "("), call, cudaGetErrorString(error));
}

static void find_context_functions(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (driver) {
        *(void **)&get_context = dlsym(driver, "cuCtxGetCurrent");
        *(void **)&set_context = dlsym(driver, "cuCtxSetCurrent");
    }
}

static bool has_no_context(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_context_functions);
    CUcontext context;
    return get_context && set_context && get_context(&context) == CUDA_SUCCESS && !context;
}

static visops_status make_current(int ordinal, int *previous) {
    int current;
    VO_TRY_CUDA(cudaGetDevice(&current));
    // A thread without a context reports device 0, and going back to that would create one there.
    *previous = (current || ordinal) && has_no_context() ? NO_CONTEXT : current;
    if (current != ordinal)
        VO_TRY_CUDA(cudaSetDevice(ordinal));
    // A new thread has no current context, and cuBLASLt makes none. Unlike cudaSetDevice, this
    // query gives it the primary one and leaves a caller's own context in place.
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

static visops_status allocate(int64_t bytes, void **memory) {
    return vo_cuda_status(cudaMalloc(memory, (size_t)vo_max(bytes, 1)), "cudaMalloc");
}

static void release(void *memory) {
    (void)cudaFree(memory);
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

static visops_status capture(vo_timer *timer, cudaStream_t stream) {
    cudaGraph_t graph = NULL;
    VO_TRY_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    visops_status status = timer->work(timer->argument, stream);
    const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    if (status == VISOPS_OK)
        status = vo_cuda_status(ended, "cudaStreamEndCapture");
    if (status == VISOPS_OK)
        status = vo_cuda_status(cudaGraphInstantiate((cudaGraphExec_t *)&timer->graph, graph, 0),
                                "cudaGraphInstantiate");
    if (status == VISOPS_OK)
        status = vo_cuda_status(cudaGraphUpload(timer->graph, stream), "cudaGraphUpload");
    if (graph)
        (void)cudaGraphDestroy(graph);
    return status;
}

static visops_status time_graph(vo_timer *timer, double *seconds) {
    // Only the tuner times, on one device and from one thread.
    static cudaEvent_t start, stop;
    // Not cudaStreamPerThread, on which kernels would not start early as they do for an engine.
    static cudaStream_t stream;
    if (!stop) {
        VO_TRY_CUDA(cudaStreamCreate(&stream));
        VO_TRY_CUDA(cudaEventCreate(&start));
        VO_TRY_CUDA(cudaEventCreate(&stop));
    }
    if (!timer->graph)
        VO_TRY(capture(timer, stream));
    float milliseconds;
    VO_TRY_CUDA(cudaEventRecord(start, stream));
    VO_TRY_CUDA(cudaGraphLaunch(timer->graph, stream));
    VO_TRY_CUDA(cudaEventRecord(stop, stream));
    VO_TRY_CUDA(cudaEventSynchronize(stop));
    VO_TRY_CUDA(cudaEventElapsedTime(&milliseconds, start, stop));
    *seconds = 1e-3 * milliseconds;
    return VISOPS_OK;
}

static void release_timer(vo_timer *timer) {
    if (timer->graph)
        (void)cudaGraphExecDestroy(timer->graph);
    timer->graph = NULL;
}

static const vo_device_ops cuda_ops = {allocate, release,    copy,         fill,
                                       finish,   time_graph, release_timer};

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
    VO_TRY_CUDA(cudaGetDeviceProperties(&properties, ordinal));
    const int capability = 10 * properties.major + properties.minor;
    if (capability < OLDEST_CAPABILITY)
        return vo_fail(VISOPS_NO_DEVICE, "CUDA device %d is sm_%d; visops needs sm_%d or later",
                       ordinal, capability, OLDEST_CAPABILITY);

    // The last step that can fail: until here the caller may go on with `device` as its CPU.
    VO_TRY(find_cycles_per_byte(ordinal, &device->cycles_per_byte));

    vo_text text = VO_TEXT(identity.model);
    vo_append(&text, "%s", properties.name);
    text = VO_TEXT(identity.architecture);
    vo_append(&text, "sm_%d", capability);
    identity.units = properties.multiProcessorCount;
    identity.cache_bytes[1] = properties.l2CacheSize;
    vo_identity_name(&identity);

    device->identity = identity;
    device->ops = &cuda_ops;
    device->memory_bytes = (int64_t)properties.totalGlobalMem;
    device->ordinal = ordinal;
    device->compute_capability = capability;
    device->shared_bytes = (int)properties.sharedMemPerBlockOptin;
    return VISOPS_OK;
}
