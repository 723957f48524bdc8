// Stopping between two steps when SIGINT or SIGTERM comes.
#pragma once

#include "core/error.h"

void vo_stop_on_signals(void);
// Fails once one of them has come.
visops_status vo_check_stop(void);
// Ends the process by that signal, if there was one, which tells a shell to stop its loop too.
void vo_pass_on_signal(void);
