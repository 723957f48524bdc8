// cuBLASLt, loaded on first use because the library is over 500 MB.
#pragma once

#include "arch/device.h"

#include <cublasLt.h>

// The _internal functions fill descriptors in the caller's memory; the header's Init wraps them.
#define VO_CUBLASLT_FUNCTIONS(X)                                                                   \
    X(Create)                                                                                      \
    X(GetVersion)                                                                                  \
    X(GetStatusString)                                                                             \
    X(Matmul)                                                                                      \
    X(MatmulAlgoCapGetAttribute)                                                                   \
    X(MatmulAlgoCheck)                                                                             \
    X(MatmulAlgoConfigGetAttribute)                                                                \
    X(MatmulAlgoConfigSetAttribute)                                                                \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulAlgoInit)                                                                              \
    X(MatmulDescInit_internal)                                                                     \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceInit_internal)                                                               \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatrixLayoutInit_internal)                                                                   \
    X(MatrixLayoutSetAttribute)

typedef struct vo_cublaslt {
#define VO_POINTER_TO(name) __typeof__(cublasLt##name) *(name);
    VO_CUBLASLT_FUNCTIONS(VO_POINTER_TO)
#undef VO_POINTER_TO
    cublasLtHandle_t handle;
    int version;
} vo_cublaslt;

#define VO_TRY_CUBLASLT(lt, name, ...)                                                             \
    VO_TRY(vo_cublaslt_status(lt, (lt)->name(__VA_ARGS__), "cublasLt" #name))

// The library with a handle for `device`, which must be current. Both stay until the process ends,
// since destroying a handle synchronises the device.
visops_status vo_cublaslt_get(const vo_device *device, const vo_cublaslt **lt);
visops_status vo_cublaslt_status(const vo_cublaslt *lt, cublasStatus_t status, const char *call);
