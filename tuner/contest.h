// The worker's part in tuning a problem: verify, then time.
#pragma once

#include "tuner/board.h"
#include "tuner/floor.h"

// Takes the board's listed trials to their verdicts and ranks them. It goes on from where a worker
// that died left off. If it fails while a trial is running, that trial is to blame.
visops_status vo_contest(vo_board *board, visops_context *context, vo_rates *rates);
