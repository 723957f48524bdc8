// Sleeping on a word of this process's memory. Unlike a condition variable, a word needs no repair
// after a fork, and no wait on it is a cancellation point.
#pragma once

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define VO_ANY_SLEEPER FUTEX_BITSET_MATCH_ANY

// Sleeps if the word still holds `value`. It may return for no reason.
static inline void vo_futex_wait(atomic_uint *word, unsigned value, unsigned sleeper_bits) {
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, NULL, NULL, sleeper_bits);
}

// The same, until a time of CLOCK_MONOTONIC. Gives whether that time has come.
static inline bool vo_futex_wait_until(atomic_uint *word, unsigned value, unsigned sleeper_bits,
                                       double seconds) {
    const time_t whole = (time_t)seconds;
    const struct timespec deadline = {whole, (long)(1e9 * (seconds - (double)whole))};
    return syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, &deadline, NULL,
                   sleeper_bits) &&
           errno == ETIMEDOUT;
}

// Wakes up to `count` of the sleepers that have one of these bits.
static inline void vo_futex_wake(atomic_uint *word, int count, unsigned sleeper_bits) {
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET_PRIVATE, count, NULL, NULL, sleeper_bits);
}
