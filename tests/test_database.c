#include "tests/support.h"
int test_database(void) {
    return 1;
}
