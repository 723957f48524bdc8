// What visops-model prints of a request's results.
#pragma once

#include "model.h"

// The shape and the first values of each.
void print_results(const request *r, const tensor_list *results);
// The likeliest classes by the softmax of one row of logits, named by the configuration.
void print_classes(const request *r, const visops_tensor *logits, config c);
