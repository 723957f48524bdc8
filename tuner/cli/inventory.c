// visops-tune ops and visops-tune devices
#include "tuner/cli/cli.h"

#include "plans/line.h"
#include "visops/catalogue.h"

#include <stdio.h>

static void show_key(const visops_key_info *key, cJSON *object, bool as_text) {
    char usual[128];
    vo_text text = VO_TEXT(usual);
    if (key->follows)
        vo_append(&text, "as %s", key->follows);
    else if (key->default_value)
        vo_append(&text, "%s", key->default_value);

    cJSON_AddStringToObject(object, "name", key->name);
    cJSON_AddStringToObject(object, "help", key->help);
    cJSON_AddStringToObject(object, "allowed", key->allowed);
    cJSON_AddItemToObject(object, "default",
                          key->required ? cJSON_CreateNull() : cJSON_CreateString(usual));
    cJSON_AddBoolToObject(object, "affects_speed", key->affects_speed);
    cJSON_AddBoolToObject(object, "from_tensors", key->from_tensors);
    if (as_text)
        printf("  %-14s %s\n  %-14s %s; %s%s%s\n", key->name, key->help, "", key->allowed,
               key->required ? "required" : "default ", usual,
               key->affects_speed ? "" : "; not in the tuning key");
}

static void show_operator(const visops_operator_info *op, cJSON *object, bool as_text) {
    static const char *const roles[] = {"input", "weight", "output"};
    cJSON_AddStringToObject(object, "name", op->name);
    cJSON_AddStringToObject(object, "summary", op->summary);
    cJSON *operands = cJSON_AddArrayToObject(object, "operands");
    char names[VO_MAX_KEY];
    vo_text text = VO_TEXT(names);
    const visops_operand_info *operand;
    for (int i = 0; (operand = visops_catalogue_operand(op->name, i)); i++) {
        cJSON *item = append_object(operands);
        cJSON_AddStringToObject(item, "name", operand->name);
        cJSON_AddStringToObject(item, "role", roles[operand->role]);
        vo_append(&text, "%s%s", i ? ", " : "", operand->name);
    }
    if (as_text)
        printf("%s (%s): %s\n", op->name, names, op->summary);

    cJSON *keys = cJSON_AddArrayToObject(object, "keys");
    const visops_key_info *key;
    for (int i = 0; (key = visops_catalogue_key(op->name, i)); i++)
        show_key(key, append_object(keys), as_text);
}

int command_ops(const command_line *cli) {
    cJSON *array = cJSON_CreateArray();
    const visops_operator_info *op;
    for (int i = 0; (op = visops_catalogue_operator(i)); i++) {
        if (!cli->json && i)
            putchar('\n');
        show_operator(op, append_object(array), !cli->json);
    }
    finish_json(array, cli->json);
    return EXIT_DONE;
}

static void show_device(const vo_device *device, cJSON *object, bool as_text) {
    const vo_identity *identity = &device->identity;
    char name[32];
    vo_text text = VO_TEXT(name);
    if (identity->kind == VISOPS_DEVICE_CUDA)
        vo_append(&text, "cuda:%d", device->ordinal);
    else
        vo_append(&text, "cpu");
    cJSON_AddStringToObject(object, "device", name);
    cJSON_AddStringToObject(object, "identity", identity->text);
    cJSON_AddStringToObject(object, "model", identity->model);
    cJSON_AddStringToObject(object, "architecture", identity->architecture);
    cJSON_AddNumberToObject(object, "units", (double)identity->units);
    cJSON_AddNumberToObject(object, "last_level_cache_bytes", (double)vo_last_level_cache(device));
    cJSON_AddNumberToObject(object, "memory_bytes", (double)device->memory_bytes);
    if (as_text)
        vo_print_line(stdout, "%-8s %s", name, identity->text);
}

int command_devices(const command_line *cli) {
    vo_device device;
    const visops_status status = vo_cpu_open(&cli->context, &device);
    if (status != VISOPS_OK)
        return fail_with(status);
    cJSON *array = cJSON_CreateArray();
    show_device(&device, append_object(array), !cli->json);
    for (int ordinal = 0; ordinal < vo_max(vo_cuda_device_count(), 1); ordinal++) {
        if (vo_cuda_open(ordinal, &device) == VISOPS_OK)
            show_device(&device, append_object(array), !cli->json);
        else
            complain(EXIT_DONE, "%s", visops_last_error());
    }
    finish_json(array, cli->json);
    return EXIT_DONE;
}
