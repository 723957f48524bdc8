// What visops-model prints of a request's results.
#pragma once

#include "model.h"

// The shape and the first values of each.
void print_results(const request *r, const tensor_list *results);
// Fails unless all their values are finite. They were computed in `dtype`.
void require_finite(const request *r, const tensor_list *results, visops_dtype dtype);
// The likeliest classes by one row of logits, named and scored as the configuration says.
void print_classes(const request *r, const visops_tensor *logits, config c);
