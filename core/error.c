#include "core/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char last_error[VO_MAX_MESSAGE];

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static visops_log_fn log_callback;
static void *log_user;

const char *visops_version(void) {
    return VISOPS_VERSION;
}

const char *visops_last_error(void) {
    return last_error;
}

const char *visops_status_name(visops_status status) {
    static const char *const names[] = {
        [VISOPS_OK] = "ok",
        [VISOPS_INVALID_ARGUMENT] = "invalid argument",
        [VISOPS_UNSUPPORTED] = "unsupported",
        [VISOPS_NO_DEVICE] = "no device",
        [VISOPS_OUT_OF_MEMORY] = "out of memory",
        [VISOPS_DEVICE_ERROR] = "device error",
        [VISOPS_DATABASE_ERROR] = "database error",
        [VISOPS_NOT_TUNED] = "not tuned",
        [VISOPS_PIN_UNAVAILABLE] = "pin unavailable",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

void vo_set_error(const char *format, ...) {
    char message[VO_MAX_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error, message, strlen(message) + 1);
}

void visops_set_log_callback(visops_log_fn callback, void *user) {
    pthread_mutex_lock(&log_lock);
    log_callback = callback;
    log_user = user;
    pthread_mutex_unlock(&log_lock);
}

void vo_log(visops_log_level level, const char *format, ...) {
    pthread_mutex_lock(&log_lock);
    const visops_log_fn callback = log_callback;
    void *const user = log_user;
    pthread_mutex_unlock(&log_lock);
    if (!callback && !getenv("VISOPS_LOG"))
        return;

    char message[2 * VO_MAX_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (callback)
        callback(user, level, message);
    else
        fprintf(stderr, "visops: %s%s\n", level == VISOPS_LOG_WARNING ? "warning: " : "", message);
}
