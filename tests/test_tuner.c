#include "tests/support.h"
int test_tuner(void) {
    return 1;
}
