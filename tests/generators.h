// Random problems, small enough for the reference and large enough to cross the edges of tiles.
#pragma once

#include "tests/cases.h"

typedef struct generator {
    const char *operator_name;
    // Appends the keys that are numbers. The others come from the operator's field table.
    void (*draw_numbers)(vo_random *random, vo_text *line);
    int swept;         // lines in the `variants` suite
    bool swept_wholly; // in all configurations on CUDA too
} generator;

// The test fails if the operator has none.
const generator *generator_of(const vo_operator *op);
// The text lasts as that of `format` does.
const char *random_line(const vo_operator *op, vo_random *random);
