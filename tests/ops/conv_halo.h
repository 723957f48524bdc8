// The tests of conv2d that aim at the CUDA kernels with resident weights. conv.c lists them.
#pragma once

void patches_of_packs_take_any_window(void **state);
void patches_of_cells_take_any_window(void **state);
void teams_take_one_tile_after_another(void **state);
void an_infinity_stays_within_its_windows(void **state);
