#include "tests/support.h"
int test_contexts(void) {
    return 1;
}
