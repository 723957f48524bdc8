// Any bytes as a database.
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    exercise_database(size ? data : (const uint8_t *)"", size);
    return 0;
}
