// Failing with a message, and logging.
#pragma once

#include "visops/status.h"

#ifdef __cplusplus
#define VO_BEGIN_C extern "C" {
#define VO_END_C }
#else
#define VO_BEGIN_C
#define VO_END_C
#endif

#define VO_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

// Returns from the calling function unless `call` succeeds.
#define VO_TRY(call)                                                                               \
    do {                                                                                           \
        const visops_status status_ = (call);                                                      \
        if (status_ != VISOPS_OK)                                                                  \
            return status_;                                                                        \
    } while (0)

// Each sets this thread's message and gives a status. The arguments may include the old message.
#define vo_fail(status, ...) (vo_set_error(__VA_ARGS__), (visops_status)(status))
#define vo_invalid(...) vo_fail(VISOPS_INVALID_ARGUMENT, __VA_ARGS__)
#define vo_decline(...) vo_fail(VISOPS_UNSUPPORTED, __VA_ARGS__)
#define vo_out_of_memory() vo_fail(VISOPS_OUT_OF_MEMORY, "out of host memory")

enum { VO_MAX_MESSAGE = 1024 };

VO_BEGIN_C
VO_PRINTF(1) void vo_set_error(const char *format, ...);
VO_PRINTF(2) void vo_log(visops_log_level level, const char *format, ...);
VO_END_C
