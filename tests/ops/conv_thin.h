// The tests of convolutions with few channels in a group, or few outputs. conv.c lists them.
#pragma once

void depthwise_strips_of_every_height(void **state);
void few_outputs_in_tiles_of_every_size(void **state);
void groups_of_every_width(void **state);
void a_nan_reaches_only_its_own_windows_and_group(void **state);
