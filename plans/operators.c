#include "kernels/ops/list.h"
#include "plans/line.h"

#define ADDRESS(name, weights) &vo_##name,

const vo_operator *const vo_operators[] = {VO_FOR_EACH_OPERATOR(ADDRESS) NULL};
