#include "tuner/stop.h"

#include <signal.h>
#include <unistd.h>

enum { GRACE_SECONDS = 5 };

static volatile sig_atomic_t received;

// The alarm ends a process that waits for a lock. Like any kill, that loses nothing.
static void receive(int number) {
    if (!received)
        alarm(GRACE_SECONDS);
    received = number;
}

static void end_now(int number) {
    (void)number;
    signal(received, SIG_DFL);
    raise(received);
}

void vo_stop_on_signals(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = end_now}, NULL);
    const struct sigaction action = {.sa_handler = receive, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

visops_status vo_check_stop(void) {
    return received ? vo_fail(VISOPS_DEVICE_ERROR, "interrupted") : VISOPS_OK;
}

void vo_pass_on_signal(void) {
    if (received)
        end_now(received);
}
