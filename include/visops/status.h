/* Statuses, error text, logging and the version. */
#ifndef VISOPS_STATUS_H
#define VISOPS_STATUS_H

#include <stdint.h>

#define VISOPS_VERSION "0.1.0"

#ifdef __cplusplus
#define VISOPS_API extern "C" __attribute__((visibility("default")))
#else
#define VISOPS_API __attribute__((visibility("default")))
#endif

typedef int32_t visops_status;
enum {
    VISOPS_OK = 0,
    VISOPS_INVALID_ARGUMENT = 1, /* a bad descriptor, problem line, tensor or option */
    VISOPS_UNSUPPORTED = 2,      /* valid, but no kernel here meets it and the preference */
    VISOPS_NO_DEVICE = 3, /* no such GPU, driver or instruction set, or a build without CUDA */
    VISOPS_OUT_OF_MEMORY = 4,
    VISOPS_DEVICE_ERROR = 5,   /* CUDA, cuBLASLt or the system failed */
    VISOPS_DATABASE_ERROR = 6, /* a missing, damaged, foreign or too new file */
    VISOPS_NOT_TUNED = 7,      /* a strict preference found no usable row */
    VISOPS_PIN_UNAVAILABLE = 8 /* the pinned SKU cannot be had here: select afresh */
};

/* Why this thread's last failed call failed. Valid until its next visops call. */
VISOPS_API const char *visops_last_error(void);
/* "not tuned" and so on. */
VISOPS_API const char *visops_status_name(visops_status status);
/* The VISOPS_VERSION of the library that is loaded. */
VISOPS_API const char *visops_version(void);

typedef int32_t visops_log_level;
enum { VISOPS_LOG_WARNING = 1, VISOPS_LOG_INFO = 2 };

typedef void (*visops_log_fn)(void *user, visops_log_level level, const char *message);

/* Sends the process's log to `callback`, which any thread may enter. With NULL, the log goes to
 * stderr if VISOPS_LOG is set, and nowhere otherwise. A visops call that is under way on another
 * thread may still enter the previous callback. */
VISOPS_API void visops_set_log_callback(visops_log_fn callback, void *user);

#endif
