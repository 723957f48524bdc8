// Tests of conv2d's implicit GEMM, for the record in conv.c.
#pragma once

void conv2d_in_every_tiling(void **state);
void conv2d_of_patches(void **state);
void conv2d_of_enlargements(void **state);
void conv2d_of_channel_slices(void **state);
void summed_weights_do_not_overflow(void **state);
void an_infinity_meets_each_weight_of_an_enlargement(void **state);
void a_nan_reaches_only_the_windows_that_hold_it(void **state);
void sizes_within_a_range_keep_their_kernels(void **state);
