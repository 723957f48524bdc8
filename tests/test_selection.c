#include "tests/support.h"
int test_selection(void) {
    return 1;
}
