// Timing the candidates that passed, in interleaved rounds, and ranking them.
#pragma once

#include "tuner/board.h"
#include "tuner/fixture.h"

// `plans` has one for each trial that passed, and the fixture is placed for timing.
visops_status vo_race(vo_board *board, const vo_fixture *fixture, visops_plan *const *plans);
