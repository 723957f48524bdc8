// A JSON object of settings. A key that is missing or null has its default, and a value of the
// wrong kind fails with the key's name.
#pragma once

#include "process.h"

#include <cJSON.h>

enum { MOST_COUNT = 1 << 28, MOST_SIDE = 1 << 12, MOST_LISTED = 8 };

typedef struct counts {
    int length, at[MOST_LISTED];
} counts;

typedef struct config {
    const cJSON *json; // NULL has no keys
    const char *path;
} config;

// Its memory lasts until release_since. NULL if it is not JSON.
const cJSON *parse_json(const char *bytes, size_t size);
// A file that is not there has no keys, unless it is required.
config read_config(const char *folder, const char *name, bool is_required);

// NULL for a key that is missing or null.
const cJSON *config_item(config c, const char *key);
config config_section(config c, const char *key);
// From 1 to MOST_COUNT. A pair of equal numbers counts as one.
int config_count(config c, const char *key, int otherwise);
// The same up to MOST_SIDE, for one that is multiplied by another.
int config_side(config c, const char *key, int otherwise);
// A list of 1 to MOST_LISTED such counts.
counts config_counts(config c, const char *key, counts otherwise);
// Finite, and not negative.
double config_real(config c, const char *key, double otherwise);
bool config_flag(config c, const char *key, bool otherwise);
const char *config_text(config c, const char *key, const char *otherwise);

// Fails with the key, its value, and `why` it will not do.
_Noreturn void refuse_option(config c, const char *key, const char *why);
