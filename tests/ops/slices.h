// What the resizes' records share: checks of channel slices, from one input to one output.
#pragma once

#include "tests/cases.h"

// Runs the line, which has no dtype, with gaps in the input, in the output and in both.
void check_with_gaps(const char *line);

// A record's test. Its state is a pitched line in f16, with up to 128 channels, and with 4 pixels
// or more in each operand.
void offsets_past_2_to_the_31_change_no_bit(void **state);

// The tensor as a slice of pixels that lie `pitch` elements apart.
static inline visops_tensor with_pixel_pitch(visops_tensor tensor, int64_t pitch) {
    vo_set_pitch(&tensor, VO_PIXELS, pitch);
    return tensor;
}
