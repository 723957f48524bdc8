// What the libFuzzer targets share.
#pragma once

#include "plans/plan.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition,                     \
                    visops_last_error());                                                          \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The same on any machine, and named as the CPU in tests/golden/format1.db is.
const vo_device *fuzz_device(void);
// Loads a database's bytes, and selects and audits all that it holds.
void exercise_database(const void *bytes, size_t size);
