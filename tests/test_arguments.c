#include "tests/support.h"
int test_arguments(void) {
    return 1;
}
