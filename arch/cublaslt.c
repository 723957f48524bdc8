#include "arch/cublaslt.h"

#include "core/text.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

enum { MAX_DEVICES = 128 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static vo_cublaslt per_device[MAX_DEVICES];
static atomic_int loaded_version;

int vo_cublaslt_loaded_version(void) {
    return loaded_version;
}

visops_status vo_cublaslt_status(const vo_cublaslt *lt, cublasStatus_t status, const char *call) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return VISOPS_OK;
    return vo_fail(status == CUBLAS_STATUS_NOT_SUPPORTED  ? VISOPS_UNSUPPORTED
                   : status == CUBLAS_STATUS_ALLOC_FAILED ? VISOPS_OUT_OF_MEMORY
                                                          : VISOPS_DEVICE_ERROR,
                   "%s: %s", call, lt->GetStatusString(status));
}

static visops_status load(vo_cublaslt *lt) {
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define ENTRY(name) {"cublasLt" #name, offsetof(vo_cublaslt, name)},
        VO_CUBLASLT_FUNCTIONS(ENTRY)
#undef ENTRY
    };
    char name[32];
    vo_text text = VO_TEXT(name);
    vo_append(&text, "libcublasLt.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return vo_decline("cuBLASLt cannot be loaded: %s", dlerror());
    for (int i = 0; i < VO_COUNT(functions); i++)
        if (!(*(void **)((char *)lt + functions[i].offset) = dlsym(library, functions[i].name)))
            return vo_decline("%s lacks %s", name, functions[i].name);

    cublasLtHandle_t handle;
    VO_TRY_CUBLASLT(lt, Create, &handle);
    lt->handle = handle;
    loaded_version = lt->version = (int)lt->GetVersion();
    return VISOPS_OK;
}

visops_status vo_cublaslt_get(const vo_device *device, const vo_cublaslt **lt) {
    if (device->ordinal >= MAX_DEVICES)
        return vo_decline("cuBLASLt serves only the first %d devices", MAX_DEVICES);
    vo_cublaslt *entry = &per_device[device->ordinal];
    pthread_mutex_lock(&lock);
    const visops_status status = entry->handle ? VISOPS_OK : load(entry);
    pthread_mutex_unlock(&lock);
    if (status != VISOPS_OK)
        vo_log(VISOPS_LOG_WARNING, "%s", visops_last_error());
    *lt = entry;
    return status;
}
