// The tests of the steps around linear's product: clips, bias, addend, gain and gate. linear.c
// lists them.
#pragma once

void an_addend_with_fewer_rows_repeats(void **state);
void an_addend_has_a_pitch_and_an_address_of_its_own(void **state);
void an_addend_comes_before_the_activation_or_last(void **state);
void a_gate_clips_each_half_and_activates_the_first(void **state);
void the_bias_comes_before_rounding(void **state);
void the_addend_comes_before_rounding(void **state);
void the_steps_come_in_their_order(void **state);
void clips_keep_nan_and_take_any_bounds(void **state);
void bounds_may_vary_by_column_and_be_f32(void **state);
void bounds_need_no_alignment(void **state);
