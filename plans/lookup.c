// The select entry points: from a caller's request to a cached plan, or to a new one.
#include "arch/float_mode.h"
#include "plans/deduce.h"
#include "plans/pins.h"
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
    bool is_whole; // a long ladder's pin does not fit, and its plans are not cached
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
    key->is_whole = pin_length <= MAX_PIN;
    if (!key->is_whole && vo_pins_one_kernel(preference))
        return vo_invalid("the pin is longer than any SKU's text");

    visops_preference by_value = *preference;
    by_value.pin = NULL;
    key->data[0] = (uintptr_t)op;
    key->words = 1;
    append_bytes(key, &by_value, sizeof by_value);
    key->data[key->words++] = preference->pin ? pin_length + 1 : 0;
    if (preference->pin && key->is_whole)
        append_bytes(key, preference->pin, pin_length);
    return VISOPS_OK;
}

static visops_plan *find_plan(visops_context *context, const cache_key *key) {
    return key->is_whole ? vo_cache_find(context->cache, key->data, key->words) : NULL;
}

static void keep_plan(visops_context *context, const cache_key *key, visops_plan *plan) {
    if (key->is_whole)
        vo_cache_insert(context->cache, key->data, key->words, plan);
}

static visops_status append_line(cache_key *key, const char *line) {
    if (!line)
        return vo_invalid("the problem line is NULL");
    // A longer line never parses, so its cut key is never in the cache.
    append_bytes(key, line, (size_t)vo_min((int64_t)strcspn(line, "#"), VO_MAX_LINE + 1));
    return VISOPS_OK;
}

// Fails if there are too many or one is malformed, which vo_gather_tensors then explains.
static bool append_tensors(cache_key *key, const visops_tensor *const *tensors, int64_t count) {
    if (count < 0 || count > VO_MAX_OPERANDS || (count && !tensors))
        return false;
    key->data[key->words++] = (uint64_t)count;
    for (int i = 0; i < count; i++) {
        const visops_tensor *tensor = tensors[i];
        if (!tensor)
            continue;
        if (!vo_is_well_formed(tensor))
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

static visops_status select_and_cache(visops_context *context, vo_line *line, const cache_key *key,
                                      visops_plan **plan) {
    visops_preference *preference = &line->preference;
    if (vo_fields_settle(vo_preference_fields, &vo_default_preference, preference) != VISOPS_OK ||
        vo_fields_settle(limit_fields, &vo_default_preference, preference) != VISOPS_OK)
        return vo_invalid("preference: %s", visops_last_error());
    VO_TRY(vo_select(context, line, plan));
    keep_plan(context, key, *plan);
    return VISOPS_OK;
}

static visops_status import_desc(const char *name, const vo_operator *op, const void *desc,
                                 vo_problem *problem, cache_key *key) {
    *problem = (vo_problem){.op = op};
    const size_t size = ((const vo_desc *)op->defaults)->struct_size;
    memcpy(&problem->desc, op->defaults, size);
    VO_TRY(vo_import_struct(name, desc, op->first_desc_size, &problem->desc, size));
    append_bytes(key, &problem->desc, size);
    return VISOPS_OK;
}

visops_status vo_select_typed(visops_context *context, const vo_operator *op, const void *desc,
                              const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    vo_problem problem;
    VO_TRY(start_key(context, op, given, plan, &preference, &key));
    VO_TRY(import_desc("the descriptor", op, desc, &problem, &key));
    if ((*plan = find_plan(context, &key)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    vo_line line = {.problem = problem, .preference = preference};
    if (vo_line_settle(&line, &(vo_keys){0}) != VISOPS_OK)
        return vo_invalid("%s: %s", op->name, visops_last_error());
    return select_and_cache(context, &line, &key, plan);
}

visops_status vo_select_typed_range(visops_context *context, const vo_operator *op,
                                    const void *least_desc, const void *most_desc,
                                    const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    vo_problem least, most;
    VO_TRY(start_key(context, op, given, plan, &preference, &key));
    VO_TRY(import_desc("the least descriptor", op, least_desc, &least, &key));
    VO_TRY(import_desc("the largest descriptor", op, most_desc, &most, &key));
    if ((*plan = find_plan(context, &key)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    // A count that both have alike is a maximum, as in a lone descriptor.
    for (const vo_field *field = op->fields; field->name; field++)
        if (field->flags & VO_LIVE &&
            vo_field_entry(field, &least.desc, 0) == vo_field_entry(field, &most.desc, 0))
            vo_field_set_entry(field, &least.desc, 0, 0);
    vo_line line = {.problem = most, .preference = preference};
    if (vo_range_settle(&least, &line.problem, &line.range) != VISOPS_OK)
        return vo_invalid("%s: %s", op->name, visops_last_error());
    return select_and_cache(context, &line, &key, plan);
}

visops_status visops_select(visops_context *context, const char *problem,
                            const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    VO_TRY(start_key(context, NULL, given, plan, &preference, &key));
    VO_TRY(append_line(&key, problem));
    if ((*plan = find_plan(context, &key)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    vo_line line;
    VO_TRY(vo_line_parse(problem, &preference, &line));
    if (!line.problem.op)
        return vo_invalid("the problem line is blank");
    return select_and_cache(context, &line, &key, plan);
}

// Tensors that differ may come to one line, so its plan is also cached under that. A count that
// they gave is the call's own, and no maximum that would be worth a ladder.
static visops_status select_deduced(visops_context *context, vo_line *line, const vo_keys *keys,
                                    visops_plan **plan) {
    const vo_operator *op = line->problem.op;
    visops_preference preference;
    cache_key key;
    VO_TRY(start_key(context, op, &line->preference, plan, &preference, &key));
    VO_TRY(vo_line_settle(line, keys));
    append_bytes(&key, &line->problem.desc, sizeof line->problem.desc);
    for (vo_live_size *size = line->range.sizes; size < line->range.sizes + line->range.count;
         size++) {
        const uint64_t field = (uint64_t)(size->field - op->fields);
        size->has_steps &= keys->given >> field & 1;
        key.data[key.words++] = field << 16 | (uint64_t)size->entry << 1 | size->has_steps;
        key.data[key.words++] = (uint64_t)size->least;
    }
    return (*plan = find_plan(context, &key)) ? VISOPS_OK
                                              : select_and_cache(context, line, &key, plan);
}

visops_status visops_select_for(visops_context *context, const char *problem,
                                const visops_tensor *const *tensors, int64_t tensor_count,
                                const visops_preference *given, visops_plan **plan) {
    visops_preference preference;
    cache_key key;
    VO_TRY(start_key(context, NULL, given, plan, &preference, &key));
    VO_TRY(append_line(&key, problem));
    if (append_tensors(&key, tensors, tensor_count) && (*plan = find_plan(context, &key)))
        return VISOPS_OK;

    VO_DEFAULT_FLOAT_MODE;
    vo_line line;
    vo_keys keys;
    VO_TRY(vo_line_parse_keys(problem, &preference, &line, &keys));
    if (!line.problem.op)
        return vo_invalid("the problem line is blank");
    const visops_tensor *operands[VO_MAX_OPERANDS] = {0};
    VO_TRY(vo_gather_tensors(line.problem.op, tensors, tensor_count, operands));
    VO_TRY(vo_deduce(&line.problem, keys.given, operands));
    VO_TRY(select_deduced(context, &line, &keys, plan));
    keep_plan(context, &key, *plan);
    return VISOPS_OK;
}
