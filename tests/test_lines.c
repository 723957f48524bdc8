#include "tests/support.h"
int test_lines(void) {
    return 1;
}
