#include "kernels/linear/linear.h"
#include "kernels/roi_align/roi_align.h"
#include "plans/line.h"

const vo_operator *const vo_operators[] = {&vo_linear, &vo_roi_align, NULL};
