// Making a stored value on the device: from the checkpoint, or by the step that precomputes it.
#pragma once

#include "programs/program.h"

static inline int64_t vo_room_for(const vo_value *root) {
    return vo_round_up(vo_tensor_bytes(&root->now.tensor), VO_ARENA_ALIGNMENT);
}

// Two values that have the same text hold the same bytes.
void vo_print_contents(const visops_weights *weights, const vo_value *value, vo_text *text);
// The bytes are there when it returns.
visops_status vo_materialise(const visops_program *program, const vo_value *root, char *to);
