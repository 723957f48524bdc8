#include "arch/stream.h"

#include "arch/cuda.h"

static visops_status create(void **stream) {
    VO_TRY_CUDA(cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking));
    return VISOPS_OK;
}

// Destroying a stream that still holds an early launch can hang the driver.
static void release(void *stream) {
    (void)cudaStreamSynchronize(stream);
    (void)cudaStreamDestroy(stream);
}

static visops_status wait_for(void *stream) {
    return vo_cuda_status(cudaStreamSynchronize(stream), "the stream's work");
}

static visops_status is_capturing(void *stream, bool *answer) {
    enum cudaStreamCaptureStatus status;
    VO_TRY_CUDA(cudaStreamIsCapturing(stream, &status));
    *answer = status != cudaStreamCaptureStatusNone;
    return VISOPS_OK;
}

static void release_graph(void *graph) {
    if (graph)
        (void)cudaGraphExecDestroy(graph);
}

// Thread-local, so that the host's other threads may go on allocating.
static visops_status capture(vo_work work, void *argument, void *stream, void **graph) {
    cudaGraph_t recorded = NULL;
    VO_TRY_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    visops_status status = work(argument, stream);
    const cudaError_t ended = cudaStreamEndCapture(stream, &recorded);
    if (status == VISOPS_OK)
        status = vo_cuda_status(ended, "cudaStreamEndCapture");
    if (status == VISOPS_OK)
        status = vo_cuda_status(cudaGraphInstantiate((cudaGraphExec_t *)graph, recorded, 0),
                                "cudaGraphInstantiate");
    if (status == VISOPS_OK)
        status = vo_cuda_status(cudaGraphUpload(*graph, stream), "cudaGraphUpload");
    if (recorded)
        (void)cudaGraphDestroy(recorded);
    return status;
}

static visops_status launch(void *graph, void *stream) {
    VO_TRY_CUDA(cudaGraphLaunch(graph, stream));
    return VISOPS_OK;
}

static visops_status time_between(cudaEvent_t *events, void *graph, void *stream, double *seconds) {
    float milliseconds;
    VO_TRY_CUDA(cudaEventCreate(&events[0]));
    VO_TRY_CUDA(cudaEventCreate(&events[1]));
    VO_TRY_CUDA(cudaEventRecord(events[0], stream));
    VO_TRY(launch(graph, stream));
    VO_TRY_CUDA(cudaEventRecord(events[1], stream));
    VO_TRY_CUDA(cudaEventSynchronize(events[1]));
    VO_TRY_CUDA(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    *seconds = 1e-3 * milliseconds;
    return VISOPS_OK;
}

static visops_status time_graph(void *graph, void *stream, double *seconds) {
    cudaEvent_t events[2] = {0};
    const visops_status status = time_between(events, graph, stream, seconds);
    for (int i = 0; i < VO_COUNT(events); i++)
        if (events[i])
            (void)cudaEventDestroy(events[i]);
    return status;
}

const vo_stream_ops vo_cuda_streams = {create,  release, wait_for,   is_capturing,
                                       capture, launch,  time_graph, release_graph};

const vo_stream_ops *vo_streams_of(const vo_device *device) {
    return device->identity.kind == VISOPS_DEVICE_CUDA ? &vo_cuda_streams : NULL;
}
