/* Finding a plan's weights among a model's tensors, by the names that checkpoints give them. */
#ifndef VISOPS_CHECKPOINT_H
#define VISOPS_CHECKPOINT_H

#include "visops/plan.h"

/* Two arrays of `count` entries, in any order. A tensor counts only once its name is asked for, so
 * the others may be of any dtype and lie anywhere. */
typedef struct visops_checkpoint {
    uint64_t struct_size;
    const char *const *names;
    const visops_tensor *tensors;
    int64_t count;
} visops_checkpoint;

/* clang-format off */
#define VISOPS_CHECKPOINT_INIT {sizeof(visops_checkpoint), 0, 0, 0}
/* clang-format on */

/* Points the places of the weights, and of other stored operands such as bounds, into the
 * checkpoint; an optional weight that it lacks becomes NULL. `tensors` is in the order of
 * visops_plan_operand, and `prefix` is the module's name, or NULL. An operand that is missing or
 * that visops_run would refuse, as one that the plan switches off, is reported by its name in the
 * checkpoint, and `tensors` stays as it was. */
VISOPS_API visops_status visops_bind(const visops_plan *plan, const visops_checkpoint *checkpoint,
                                     const char *prefix, const visops_tensor **tensors,
                                     int64_t tensor_count);

#endif
