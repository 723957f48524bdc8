#include "config.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static void *take_bytes(size_t size) {
    return take(1, size);
}

static void leave(void *memory) {
    (void)memory;
}

const cJSON *parse_json(const char *bytes, size_t size) {
    cJSON_InitHooks(&(cJSON_Hooks){take_bytes, leave});
    // Terminated, as older releases of cJSON read a byte past a truncated object.
    char *copy = memcpy(take((int64_t)size + 1, 1), bytes, size);
    return cJSON_ParseWithOpts(copy, NULL, true);
}

config read_config(const char *folder, const char *name, bool is_required) {
    config c = {NULL, text("%s/%s", folder, name)};
    if (!is_required && access(c.path, F_OK) && errno == ENOENT)
        return c;
    size_t size;
    const char *bytes = map_file(c.path, &size);
    c.json = parse_json(bytes, size);
    if (!cJSON_IsObject(c.json))
        fail("%s: it is not a JSON object", c.path);
    return c;
}

const cJSON *config_item(config c, const char *key) {
    const cJSON *item = cJSON_GetObjectItemCaseSensitive(c.json, key);
    return cJSON_IsNull(item) ? NULL : item;
}

void refuse_option(config c, const char *key, const char *why) {
    const cJSON *item = config_item(c, key);
    fail("%s: %s is %.200s, %s", c.path, key, item ? cJSON_PrintUnformatted(item) : "missing", why);
}

config config_section(config c, const char *key) {
    const cJSON *item = config_item(c, key);
    if (item && !cJSON_IsObject(item))
        refuse_option(c, key, "but must be an object");
    return (config){item, c.path};
}

static bool is_count(double value, int most) {
    return value >= 1 && value <= most && value == floor(value);
}

static int whole_number(config c, const char *key, int otherwise, int most) {
    const cJSON *item = config_item(c, key);
    if (!item)
        return otherwise;
    if (cJSON_IsArray(item) && cJSON_GetArraySize(item) == 2 &&
        cJSON_Compare(item->child, item->child->next, true))
        item = item->child;
    const double value = cJSON_GetNumberValue(item);
    if (!is_count(value, most))
        refuse_option(c, key, text("but must be one whole number from 1 to %d", most));
    return (int)value;
}

int config_count(config c, const char *key, int otherwise) {
    return whole_number(c, key, otherwise, MOST_COUNT);
}

int config_side(config c, const char *key, int otherwise) {
    return whole_number(c, key, otherwise, MOST_SIDE);
}

counts config_counts(config c, const char *key, counts otherwise) {
    const cJSON *list = config_item(c, key);
    if (!list)
        return otherwise;
    counts read = {0};
    const cJSON *item = cJSON_IsArray(list) ? list->child : NULL;
    for (; item && read.length < MOST_LISTED && is_count(cJSON_GetNumberValue(item), MOST_COUNT);
         item = item->next)
        read.at[read.length++] = (int)item->valuedouble;
    if (item || !read.length)
        refuse_option(
            c, key,
            text("but must list 1 to %d whole numbers from 1 to %d", MOST_LISTED, MOST_COUNT));
    return read;
}

double config_real(config c, const char *key, double otherwise) {
    const cJSON *item = config_item(c, key);
    const double value = item ? cJSON_GetNumberValue(item) : otherwise;
    if (!(value >= 0 && isfinite(value)))
        refuse_option(c, key, "but must be a number from 0");
    return value;
}

bool config_flag(config c, const char *key, bool otherwise) {
    const cJSON *item = config_item(c, key);
    if (item && !cJSON_IsBool(item))
        refuse_option(c, key, "but must be true or false");
    return item ? cJSON_IsTrue(item) : otherwise;
}

const char *config_text(config c, const char *key, const char *otherwise) {
    const cJSON *item = config_item(c, key);
    if (item && !cJSON_IsString(item))
        refuse_option(c, key, "but must be a string");
    return item ? item->valuestring : otherwise;
}
