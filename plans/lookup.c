// The select entry points: from a caller's request to a cached plan, or to a new one.
#include "arch/float_mode.h"
#include "plans/deduce.h"
#include "plans/plan.h"
#include "visops/select_for.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_PIN = 2 * VO_MAX_SKU_TEXT,
    MAX_REQUEST =
        sizeof(visops_preference) + MAX_PIN + VO_MAX_LINE + VO_MAX_OPERANDS * sizeof(visops_tensor)
};

// The whole preference, the whole descriptor or line, and all that counts of any tensors, so that
// equal keys mean equal requests.
typedef struct cache_key {
    size_t words;
    uint64_t data[MAX_REQUEST / sizeof(uint64_t) + 8];
} cache_key;

static const vo_field limit_fields[] = {
    {VO_FIELD(visops_preference, backend, VO_FIELD_CHOICE), .names = vo_backend_names,
     .high = VISOPS_BACKEND_CUBLASLT},
    {VO_FIELD(visops_preference, strict, VO_FIELD_FLAG)},
    {0},
};

// Pads with at least one zero byte, which also ends a string.
static void append_bytes(cache_key *key, const void *bytes, size_t size) {
    key->data[key->words + size / sizeof(uint64_t)] = 0;
    memcpy(key->data + key->words, bytes, size);
    key->words += size / sizeof(uint64_t) + 1;
}

// `op` is NULL for a problem line.
static visops_status start_key(const visops_context *context, const vo_operator *op,
                               const visops_preference *given, visops_plan **plan,
                               visops_preference *preference, cache_key *key) {
    if (!plan)
        return vo_invalid("the address for the plan is NULL");
    *plan = NULL;
    if (!context)
        return vo_invalid("the context is NULL");
    *preference = vo_default_preference;
    if (given)
        VO_TRY(vo_import_struct("preference", given, VO_SIZE_THROUGH(visops_preference, pin),
                                preference, sizeof *preference));
    const size_t pin_length = preference->pin ? strlen(preference->pin) : 0;
    if (pin_length > MAX_PIN)
        return vo_invalid("the pin is longer than any SKU's text");

    visops_preference by_value = *preference;
    by_value.pin = NULL;
    key->data[0] = (uintptr_t)op;
    key->words = 1;
    append_bytes(key, &by_value, sizeof by_value);
    key->data[key->words++] = preference->pin ? pin_length + 1 : 0;
    if (preference->pin)
        append_bytes(key, preference->pin, pin_length);
    return VISOPS_OK;
}

static visops_status append_line(cache_key *key, const char *line) {
    if (!line)
        return vo_invalid("the problem line is NULL");
    // A longer line never parses, so its cut key is never in the cache.
    append_bytes(key, line, (size_t)vo_min((int64_t)strcspn(line, "#"), VO_MAX_LINE + 1));
    return VISOPS_OK;
}

static bool is_well_formed(const visops_tensor *tensor) {
    return tensor->struct_size == sizeof *tensor && tensor->rank >= 0 &&
           tensor->rank <= VISOPS_MAX_RANK;
}

// Fails if there are too many or one is malformed, which check_tensors then explains.
static bool append_tensors(cache_key *key, const visops_tensor *const *tensors, int64_t count) {
    if (count < 0 || count > VO_MAX_OPERANDS || (count && !tensors))
        return false;
    key->data[key->words++] = (uint64_t)count;
    for (int i = 0; i < count; i++) {
        const visops_tensor *tensor = tensors[i];
        if (!tensor)
            continue;
        if (!is_well_formed(tensor))
            return false;
        key->data[key->words++] =
            (uint64_t)(uint32_t)tensor->dtype << 32 |
            (uint64_t)(i << 16 | tensor->rank << 8 | vo_address_align(tensor));
        for (int axis = 0; axis < tensor->rank; axis++) {
            key->data[key->words++] = (uint64_t)tensor->shape[axis];
            key->data[key->words++] = (uint64_t)tensor->strides[axis];
        }
    }
    return true;
}

// Copies them to `operands`.
static visops_status check_tensors(const vo_operator *op, const visops_tensor *const *tensors,
                                   int64_t count, const visops_tensor **operands) {
    if (count < 0 || count > vo_operand_count(op))
        return vo_invalid("tensor_count is %" PRId64 ", but %s has %d operands", count, op->name,
                          vo_operand_count(op));
    if (count && !tensors)
        return vo_invalid("tensors is NULL");
    for (int i = 0; i < count; i++) {
        const visops_tensor *tensor = operands[i] = tensors[i];
        if (!tensor || is_well_formed(tensor))
            continue;
        if (tensor->struct_size != sizeof *tensor)
            return vo_invalid("%s has struct_size %" PRIu64 ", expected %zu", op->operands[i].name,
                              tensor->struct_size, sizeof *tensor);
        return vo_invalid("%s has rank %" PRId32 ": must be from 0 to %d", op->operands[i].name,
                          tensor->rank, VISOPS_MAX_RANK);
    }
    return VISOPS_OK;
}

static visops_status select_and_cache(visops_context *context, const vo_problem *problem,
                                      visops_preference *preference, const cache_key *key,
                                      visops_plan **plan) {
    if (vo_fields_settle(vo_preference_fields, &vo_default_preference, preference) != VISOPS_OK ||
        vo_fields_settle(limit_fields, &vo_default_preference, preference) != VISOPS_OK)
        return vo_invalid("preference: %s", visops_last_error());
    VO_TRY(vo_select(context, problem, preference, plan));
    vo_cache_insert(context->cache, key->data, key->words, *plan);
    return VISOPS_OK;
}

visops_status vo_select_typed(visops_context *context, const vo_operator *op, const void *desc,
                              const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    VO_TRY(start_key(context, op, given, plan, &preference, &key));
    vo_problem problem = {.op = op};
    const size_t size = ((const vo_desc *)op->defaults)->struct_size;
    memcpy(&problem.desc, op->defaults, size);
    VO_TRY(vo_import_struct("the descriptor", desc, op->first_desc_size, &problem.desc, size));
    append_bytes(&key, &problem.desc, size);
    if ((*plan = vo_cache_find(context->cache, key.data, key.words)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    if (vo_problem_settle(&problem) != VISOPS_OK)
        return vo_invalid("%s: %s", op->name, visops_last_error());
    return select_and_cache(context, &problem, &preference, &key, plan);
}

visops_status visops_select(visops_context *context, const char *problem,
                            const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    VO_TRY(start_key(context, NULL, given, plan, &preference, &key));
    VO_TRY(append_line(&key, problem));
    if ((*plan = vo_cache_find(context->cache, key.data, key.words)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    vo_line line;
    VO_TRY(vo_line_parse(problem, &preference, &line));
    if (!line.problem.op)
        return vo_invalid("the problem line is blank");
    return select_and_cache(context, &line.problem, &line.preference, &key, plan);
}

// Tensors that differ may come to one problem, so its plan is also cached under its descriptor.
visops_status visops_select_for(visops_context *context, const char *problem,
                                const visops_tensor *const *tensors, int64_t tensor_count,
                                const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    VO_TRY(start_key(context, NULL, given, plan, &preference, &key));
    VO_TRY(append_line(&key, problem));
    if (append_tensors(&key, tensors, tensor_count) &&
        (*plan = vo_cache_find(context->cache, key.data, key.words)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    vo_line line;
    uint64_t keys = 0;
    VO_TRY(vo_line_parse_keys(problem, &preference, &line, &keys));
    if (!line.problem.op)
        return vo_invalid("the problem line is blank");
    const visops_tensor *operands[VO_MAX_OPERANDS] = {0};
    VO_TRY(check_tensors(line.problem.op, tensors, tensor_count, operands));
    VO_TRY(vo_deduce(&line.problem, keys, operands));
    VO_TRY(vo_select_typed(context, line.problem.op, &line.problem.desc, &line.preference, plan));
    vo_cache_insert(context->cache, key.data, key.words, *plan);
    return VISOPS_OK;
}
