#include "kernels/addend.h"

const char *const vo_add_names[VISOPS_ADD_AFTER + 1] = {"none", "before", "after"};
