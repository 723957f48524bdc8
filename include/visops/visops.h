/* The whole public API. Every struct starts with its own size and is set up by its _INIT macro, so
 * a program keeps working when a later release appends fields. */
#ifndef VISOPS_VISOPS_H
#define VISOPS_VISOPS_H

#include "visops/context.h"
#include "visops/plan.h"
#include "visops/status.h"
#include "visops/tensor.h"

#include "visops/linear.h"
#include "visops/roi_align.h"

#endif
