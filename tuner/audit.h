// Whether a stored tuning is still what this build would store.
#pragma once

#include "tuner/board.h"

typedef enum vo_standing {
    VO_CURRENT,
    VO_AGED,      // it serves, but was timed under another driver
    VO_UNCHECKED, // this build has no kernels for its device
    VO_STALE,
    VO_FRUITLESS, // no candidate passed
    VO_DAMAGED
} vo_standing;

extern const char *const vo_standing_names[VO_DAMAGED + 1];

// Enough of a device to tell which variants serve it, and in which order.
vo_device vo_stand_in_for(const vo_db_device *stored);
// A hash of the board's candidates, in any order.
int64_t vo_lineup(const vo_board *board);
// Whether it lacks some of the candidates that competed, as in an export.
bool vo_is_trimmed(const vo_db_tuning *tuning);

// `today` is listed for the tuning's line on its device. Where that device is not at hand it is
// NULL, and what a vendor library lists goes unchecked. The reason is in visops_last_error().
vo_standing vo_audit(const vo_db_tuning *tuning, const vo_board *today);
