#include "tests/support.h"
int test_references(void) {
    return 1;
}
