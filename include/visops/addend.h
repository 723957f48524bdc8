/* Where an operator adds an addend. One with fewer rows repeats, if its count divides theirs. */
#ifndef VISOPS_ADDEND_H
#define VISOPS_ADDEND_H

#include <stdint.h>

typedef int32_t visops_add;
enum { VISOPS_ADD_NONE = 0, VISOPS_ADD_BEFORE = 1, VISOPS_ADD_AFTER = 2 };

#endif
