// The tests of conv2d that aim at the CPU's blocks and its folded weights. conv.c lists them.
#pragma once

void conv2d_crosses_the_cpus_blocks(void **state);
void conv2d_takes_huge_windows(void **state);
void depthwise_crosses_the_cpus_blocks(void **state);
void the_count_of_threads_changes_no_bit_of_conv2d(void **state);
void weights_that_share_a_pixel_may_overflow_together(void **state);
void an_infinity_meets_each_weight_of_its_window(void **state);
void huge_inputs_of_conv2d_may_meet_tiny_weights(void **state);
