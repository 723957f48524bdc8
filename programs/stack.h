// A checkpoint's tensor, or several stacked along their first axis, as a program reads it.
#pragma once

#include "core/text.h"
#include "programs/weights.h"

enum { VO_MAX_PARTS = 8, VO_MAX_NAME = 1024 };

typedef struct vo_stack {
    int count;
    struct vo_part {
        const vo_named *entry; // NULL if the checkpoint lacks it
        int64_t repeats;       // a lone number may stand for many rows
    } parts[VO_MAX_PARTS];
} vo_stack;

// Finds each name that one such as "attn.{q,k,v}.weight" stands for. It fails with the first that
// is missing, and `stack` then has those that are not.
visops_status vo_find_stack(const visops_weights *weights, const char *pattern, vo_stack *stack);
bool vo_has_any_part(const vo_stack *stack);
// For an operand that does not join: keeps one part, which the others must equal.
visops_status vo_merge_parts(vo_stack *stack);
// Makes each part as long as that of `leader`, unless all are the same lone number.
visops_status vo_match_parts(vo_stack *stack, const vo_stack *leader);
// The whole, with floats as `dtype`.
visops_status vo_describe_stack(const vo_stack *stack, visops_dtype dtype, visops_tensor *whole);
// Each part's name and shape.
void vo_print_stack(const vo_stack *stack, vo_text *text);
// Converts it on its way to the device.
visops_status vo_upload_stack(const vo_stack *stack, visops_dtype dtype,
                              const visops_context *context, char *to, void *stream);
