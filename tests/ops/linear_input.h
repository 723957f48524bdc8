// The tests of what linear does to its input first: a norm, or no clip. linear.c lists them.
#pragma once

void linear_with_a_norm(void **state);
void linear_clips_only_its_output(void **state);
void a_norm_comes_before_the_product(void **state);
void a_fused_norm_is_as_right_as_a_plain_one(void **state);
