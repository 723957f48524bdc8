// The public form of the operators' tables, made on first use.
#include "visops/catalogue.h"

#include "arch/float_mode.h"
#include "kernels/ops/list.h"
#include "plans/deduce.h"
#include "plans/line.h"

#include <pthread.h>
#include <string.h>

typedef struct key_entry {
    visops_key_info info;
    char allowed[160], default_value[96];
} key_entry;

typedef struct operator_entry {
    visops_operator_info info;
    int operand_count, key_count;
    visops_operand_info operands[VO_MAX_OPERANDS];
    key_entry keys[VO_MAX_KEYS];
} operator_entry;

#define POSITION(name, weights) POSITION_OF_##name,
enum { VO_FOR_EACH_OPERATOR(POSITION) OPERATOR_COUNT };

static operator_entry entries[OPERATOR_COUNT];

static void add_operand(operator_entry *entry, const vo_operand *operand) {
    entry->operands[entry->operand_count++] =
        (visops_operand_info){.struct_size = sizeof(visops_operand_info),
                              .name = operand->name,
                              .switched_by = operand->switched_by,
                              .switched_from = operand->switched_by ? operand->unused_up_to + 1 : 0,
                              .role = operand->role,
                              .optional = operand->optional,
                              .stored_as = {operand->stored_as[0], operand->stored_as[1]},
                              .joins = operand->joins};
}

static void add_key(operator_entry *entry, const vo_field *field, const void *defaults,
                    bool from_tensors) {
    key_entry *key = &entry->keys[entry->key_count++];
    vo_text text = VO_TEXT(key->allowed);
    vo_field_print_allowed(field, &text);
    key->info = (visops_key_info){.struct_size = sizeof key->info,
                                  .name = field->name,
                                  .help = field->help,
                                  .allowed = key->allowed,
                                  .follows = field->follows,
                                  .required = (field->flags & VO_REQUIRED) != 0,
                                  .from_tensors = from_tensors,
                                  .affects_speed = !(field->flags & VO_NOT_IN_KEY)};
    if (key->info.required || field->follows)
        return;
    text = VO_TEXT(key->default_value);
    vo_field_print(field, defaults, &text);
    key->info.default_value = key->default_value;
}

static void fill_entries(void) {
    VO_DEFAULT_FLOAT_MODE;
    for (int i = 0; i < OPERATOR_COUNT; i++) {
        const vo_operator *op = vo_operators[i];
        operator_entry *entry = &entries[i];
        entry->info =
            (visops_operator_info){sizeof entry->info, op->name, op->category, op->summary};
        for (int k = 0; k < vo_operand_count(op); k++)
            add_operand(entry, &op->operands[k]);
        for (const vo_field *field = op->fields; field->name; field++)
            add_key(entry, field, op->defaults, vo_is_deducible(op, field));
        for (const vo_field *field = vo_preference_fields; field->name; field++)
            add_key(entry, field, &vo_default_preference, false);
    }
}

static const operator_entry *entry_at(int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_entries);
    return index >= 0 && index < OPERATOR_COUNT ? &entries[index] : NULL;
}

static const operator_entry *entry_named(const char *name) {
    for (int i = 0; name && i < OPERATOR_COUNT; i++)
        if (!strcmp(vo_operators[i]->name, name))
            return entry_at(i);
    return NULL;
}

const visops_operator_info *visops_catalogue_operator(int32_t index) {
    const operator_entry *entry = entry_at(index);
    return entry ? &entry->info : NULL;
}

const visops_operand_info *visops_catalogue_operand(const char *op, int32_t index) {
    const operator_entry *entry = entry_named(op);
    return entry && index >= 0 && index < entry->operand_count ? &entry->operands[index] : NULL;
}

const visops_key_info *visops_catalogue_key(const char *op, int32_t index) {
    const operator_entry *entry = entry_named(op);
    return entry && index >= 0 && index < entry->key_count ? &entry->keys[index].info : NULL;
}
