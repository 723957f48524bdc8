// What visops-model prints of a request's results.
#pragma once

#include "model.h"

// The shape and the first values of each.
void print_results(const request *r, const tensor_list *results);
// Fails unless all its values are finite, as a picture or a ranking would hide the others.
void require_finite(const request *r, const tensor_list *results, const char *name);
// The likeliest classes by the softmax of one row of logits, named by the configuration.
void print_classes(const request *r, const visops_tensor *logits, config c);
