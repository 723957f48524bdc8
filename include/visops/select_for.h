/* Selecting a plan, or finding its problem line, from the tensors that it is to run on. */
#ifndef VISOPS_SELECT_FOR_H
#define VISOPS_SELECT_FOR_H

#include "visops/plan.h"

/* As visops_select, but keys that the line leaves out come from the tensors:
 *   - sizes from their shapes, and `dtype`, `weight_dtype` and the like from their types;
 *   - switches such as `bias` and `levels` from the operands that are there;
 *   - layouts and `pitched` from their strides, where the defaults would not take them;
 *   - a lower `align` where an address or a pitch needs one. A weight that is not dense can only be
 *     packed, so its address does not count.
 * The line's own keys win, so "rows=4096" still gives a plan for any call up to that size. It is a
 * run that checks the tensors against the plan and against each other.
 *
 * `tensors` are in the order of the operands, as in visops_args. Any may be NULL, outputs too, and
 * so may their data, which then counts as aligned. No data is read. */
VISOPS_API visops_status visops_select_for(visops_context *context, const char *problem,
                                           const visops_tensor *const *tensors,
                                           int64_t tensor_count,
                                           const visops_preference *preference, visops_plan **plan);

enum { VISOPS_MAX_PROBLEM = 512 }; /* bytes of a canonical line, with its end */

/* Writes the canonical line of a plan that takes several calls, and the sizes between them.
 * `tensors` has `tensor_count` for each call in turn, as visops_select_for takes them. A size in
 * which the calls differ gets a range, and the first call decides the layouts. An output that is
 * still as VISOPS_TENSOR_INIT left it is described, if the problem has it.
 *
 * It checks each tensor as a run would, and each weight as packing would, but not whether they
 * overlap. It needs no context, and reads no data. */
VISOPS_API visops_status visops_problem_for(const char *problem, visops_tensor *const *tensors,
                                            int64_t tensor_count, int64_t call_count,
                                            char line[VISOPS_MAX_PROBLEM]);

#endif
