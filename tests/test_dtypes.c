#include "tests/support.h"
int test_dtypes(void) {
    return 1;
}
