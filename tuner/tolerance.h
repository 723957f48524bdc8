// How far an output may be from the reference: in each element, and over many.
#pragma once

#include "core/text.h"
#include "kernels/operator.h"

// One output's elements, so far. Errors are counted in what each element may typically have.
typedef struct vo_errors {
    visops_dtype dtype;
    double bound; // the guarantee's
    int64_t count;
    double error_squares, value_squares, products;
} vo_errors;

typedef struct vo_error {
    double size, allowed; // both in the units of the guarantee's bound
} vo_error;

// The guarantee charges the output's own rounding against the scale, which in a long 16-bit sum
// would hide whole terms. This charges it against the value, and only the rest against the scale.
vo_error vo_errors_add(vo_errors *errors, double value, const vo_expected *expected);

// These two describe a fault, if there is one, of the elements together. The second needs errors
// that are independent, as those of random inputs are.
void vo_errors_check_spread(const vo_errors *errors, vo_text *fault);
void vo_errors_check_gain(const vo_errors *errors, vo_text *fault);
