#include "kernels/cuda/thread_stream.h"

#include <bitset>
#include <unistd.h>

namespace {

// A thread_local's destructor runs before that of any pthread key, such as the driver's.
struct Drain {
    std::bitset<256> devices; // by ordinal

    ~Drain() {
        if (gettid() == getpid())
            return; // the process is ending
        // Waiting must not spoil another thread's capture.
        cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        (void)cudaThreadExchangeStreamCaptureMode(&mode);
        for (size_t ordinal = 0; ordinal < devices.size(); ordinal++)
            if (devices[ordinal] && cudaSetDevice(int(ordinal)) == cudaSuccess)
                (void)cudaStreamSynchronize(cudaStreamPerThread);
    }
};

} // namespace

visops_status vo_drain_at_thread_end(void *stream) {
    if (stream != cudaStreamPerThread)
        return VISOPS_OK;
    thread_local Drain drain;
    int ordinal;
    VO_TRY_CUDA(cudaGetDevice(&ordinal));
    drain.devices[size_t(ordinal)] = true;
    return VISOPS_OK;
}
