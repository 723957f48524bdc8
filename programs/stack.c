#include "programs/stack.h"

#include "core/dtype.h"
#include "core/view.h"
#include "visops/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static visops_status check_entry(const vo_named *entry) {
    const visops_tensor *tensor = entry->tensor;
    if (tensor->struct_size != sizeof *tensor || tensor->rank < 0 || tensor->rank > VISOPS_MAX_RANK)
        return vo_invalid("'%s' is not set up as a visops_tensor", entry->name);
    if (!visops_dtype_name(tensor->dtype))
        return vo_invalid("'%s' has a type that visops does not read", entry->name);
    const visops_tensor dense = visops_dense(NULL, tensor->dtype, tensor->rank, tensor->shape);
    if (!vo_tensor_fits(tensor) || vo_folded_extent(tensor, 1, 0) < 0)
        return vo_invalid("'%s' has a negative extent or too many elements", entry->name);
    if (vo_tensor_elements(tensor) && (!tensor->data || !vo_same_strides(tensor, &dense)))
        return vo_invalid("'%s' %s", entry->name, tensor->data ? "is not dense" : "has no data");
    return VISOPS_OK;
}

visops_status vo_find_stack(const visops_weights *weights, const char *pattern, vo_stack *stack) {
    const char *open = pattern + strcspn(pattern, "{"), *close = open + strcspn(open, "}");
    visops_status status = VISOPS_OK;
    *stack = (vo_stack){0};
    if (*open && !*close)
        return vo_invalid("'%s' does not close its brace", pattern);
    for (const char *choice = open + !!*open;; choice++) {
        if (stack->count == VO_MAX_PARTS)
            return vo_invalid("'%s' joins more than %d tensors", pattern, VO_MAX_PARTS);
        const int length = (int)strcspn(choice, ",}");
        char name[VO_MAX_NAME];
        snprintf(name, sizeof name, "%.*s%.*s%s", (int)(open - pattern), pattern, length, choice,
                 close + !!*close);
        const vo_named *entry = vo_find_named(weights, name);
        stack->parts[stack->count++] = (struct vo_part){entry, 1};
        if (entry)
            VO_TRY(check_entry(entry));
        else if (status == VISOPS_OK)
            status = vo_invalid("the checkpoint has no '%s'", name);
        choice += length;
        if (*choice != ',')
            return status;
    }
}

bool vo_has_any_part(const vo_stack *stack) {
    for (int i = 0; i < stack->count; i++)
        if (stack->parts[i].entry)
            return true;
    return false;
}

static const visops_tensor *part_of(const vo_stack *stack, int index) {
    return stack->parts[index].entry->tensor;
}

static int64_t rows_of(const visops_tensor *tensor) {
    return tensor->rank ? tensor->shape[0] : 1;
}

// The first part that is not a copy of part 0, or 0.
static int first_unequal(const vo_stack *stack) {
    const visops_tensor *first = part_of(stack, 0);
    const int64_t bytes = vo_tensor_bytes(first);
    for (int i = 1; i < stack->count; i++) {
        const visops_tensor *part = part_of(stack, i);
        if (part->dtype != first->dtype || vo_tensor_bytes(part) != bytes ||
            (bytes && memcmp(part->data, first->data, (size_t)bytes) != 0))
            return i;
    }
    return 0;
}

static visops_status refuse_parts(const vo_stack *stack, const char *why) {
    char parts[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(parts);
    vo_print_stack(stack, &text);
    return vo_invalid("%s: %s", why, parts);
}

visops_status vo_merge_parts(vo_stack *stack) {
    if (first_unequal(stack))
        return refuse_parts(stack, "modules can be joined only where these are equal");
    stack->count = 1;
    return VISOPS_OK;
}

visops_status vo_match_parts(vo_stack *stack, const vo_stack *leader) {
    if (stack->count == 1)
        return VISOPS_OK;
    if (!part_of(stack, 0)->rank && !first_unequal(stack))
        return vo_merge_parts(stack);
    for (int i = 0; i < stack->count; i++) {
        const int64_t rows = rows_of(part_of(stack, i)), wanted = rows_of(part_of(leader, i));
        if (!part_of(stack, i)->rank)
            stack->parts[i].repeats = wanted;
        else if (rows != wanted)
            return vo_invalid("'%s' has %" PRId64 " rows, but '%s' has %" PRId64,
                              stack->parts[i].entry->name, rows, leader->parts[i].entry->name,
                              wanted);
    }
    return VISOPS_OK;
}

static bool is_float(visops_dtype dtype) {
    return vo_dtypes[dtype].roundoff > 0;
}

visops_status vo_describe_stack(const vo_stack *stack, visops_dtype dtype, visops_tensor *whole) {
    const visops_tensor *first = part_of(stack, 0);
    visops_tensor stacked = *first;
    if (stack->count > 1) {
        stacked.rank = (int32_t)vo_max(first->rank, 1);
        stacked.shape[0] = 0;
    }
    for (int i = 0; stack->count > 1 && i < stack->count; i++) {
        const visops_tensor *part = part_of(stack, i);
        if (vo_max(part->rank, 1) != stacked.rank ||
            memcmp(part->shape + 1, first->shape + 1,
                   (size_t)(stacked.rank - 1) * sizeof *part->shape) != 0 ||
            (part->dtype != first->dtype && !(is_float(part->dtype) && is_float(first->dtype))))
            return refuse_parts(stack, "these cannot be stacked");
        stacked.shape[0] += rows_of(part) * stack->parts[i].repeats;
    }
    *whole = visops_dense(NULL, is_float(first->dtype) ? dtype : first->dtype, stacked.rank,
                          stacked.shape);
    return vo_tensor_fits(whole) ? VISOPS_OK : refuse_parts(stack, "these are too large");
}

void vo_print_stack(const vo_stack *stack, vo_text *text) {
    for (int i = 0; i < stack->count; i++) {
        vo_append(text, "%s'%s' ", i ? ", " : "", stack->parts[i].entry->name);
        vo_append_list(text, part_of(stack, i)->shape, part_of(stack, i)->rank);
    }
}

enum { CHUNK = 1 << 17 }; // elements, which stay in L2 from their conversion to their copy

typedef struct chunk {
    union {
        uint16_t halves[CHUNK];
        float floats[CHUNK];
        double doubles[CHUNK];
    } from, to;
} chunk;

#define CONVERT(from_type, to_type, statement)                                                     \
    if (from == (from_type) && to == (to_type)) {                                                  \
        for (int64_t i = 0; i < count; i++)                                                        \
            (statement);                                                                           \
        return;                                                                                    \
    }

static void convert(chunk *c, visops_dtype from, visops_dtype to, int64_t count) {
    CONVERT(VISOPS_F32, VISOPS_BF16, c->to.halves[i] = vo_float_to_bf16(c->from.floats[i]))
    CONVERT(VISOPS_F32, VISOPS_F16, c->to.halves[i] = vo_float_to_f16(c->from.floats[i]))
    CONVERT(VISOPS_BF16, VISOPS_F32, c->to.floats[i] = vo_bf16_to_float(c->from.halves[i]))
    CONVERT(VISOPS_F16, VISOPS_F32, c->to.floats[i] = vo_f16_to_float(c->from.halves[i]))
    CONVERT(VISOPS_BF16, VISOPS_F16,
            c->to.halves[i] = vo_float_to_f16(vo_bf16_to_float(c->from.halves[i])))
    CONVERT(VISOPS_F16, VISOPS_BF16,
            c->to.halves[i] = vo_float_to_bf16(vo_f16_to_float(c->from.halves[i])))
    for (int64_t i = 0; i < count; i++)
        vo_store(to, &c->to, i, vo_load(from, &c->from, i));
}

// A file's tensors may lie at any address, so each chunk starts as a copy.
static visops_status upload_part(const struct vo_part *part, visops_dtype dtype,
                                 const visops_context *context, chunk *c, char *to, void *stream) {
    const visops_tensor *tensor = part->entry->tensor;
    const int64_t size = vo_dtypes[dtype].size, from_size = vo_dtypes[tensor->dtype].size;
    const int64_t elements = vo_tensor_elements(tensor) * part->repeats;
    if (tensor->dtype == dtype && part->repeats == 1)
        return visops_memory_copy(context, to, tensor->data, (uint64_t)(elements * size), stream);
    for (int64_t done = 0; done < elements; done += CHUNK) {
        const int64_t count = vo_min(CHUNK, elements - done);
        if (part->repeats == 1)
            memcpy(&c->from, (char *)tensor->data + done * from_size, (size_t)(count * from_size));
        else
            for (int64_t i = 0; i < count; i++)
                memcpy((char *)&c->from + i * from_size, tensor->data, (size_t)from_size);
        convert(c, tensor->dtype, dtype, count);
        VO_TRY(visops_memory_copy(context, to + done * size, &c->to, (uint64_t)(count * size),
                                  stream));
    }
    return VISOPS_OK;
}

visops_status vo_upload_stack(const vo_stack *stack, visops_dtype dtype,
                              const visops_context *context, char *to, void *stream) {
    chunk *c = malloc(sizeof *c);
    visops_status status = c ? VISOPS_OK : vo_out_of_memory();
    for (int i = 0; status == VISOPS_OK && i < stack->count; i++) {
        status = upload_part(&stack->parts[i], dtype, context, c, to, stream);
        to +=
            vo_tensor_elements(part_of(stack, i)) * stack->parts[i].repeats * vo_dtypes[dtype].size;
    }
    free(c);
    return status;
}
