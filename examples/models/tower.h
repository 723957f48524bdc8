// A tower's ties to its requests and its configuration.
#pragma once

#include "model.h"

// Declares a size with the range that the requests have along an axis of one of their tensors.
void live_size(const tower *t, const char *size, const char *tensor, int axis);
// An input that the requests have, in the type of the first one's.
VISOPS_FORMAT(3) visops_value input(tower *t, const char *name, const char *shape, ...);
// Attention's `starts`, as its keys in a step's line. Requests with fewer segments get empty ones,
// and where all have one, there are no keys.
const char *segment_keys(tower *t, const char *name);
// A value in f32 as an output; and a copy of any other in f32.
void output(tower *t, const char *name, visops_value value);
void result(tower *t, const char *name, visops_value value);
// The steps from here on are timed under this name.
void stage(tower *t, const char *name);
// A module within the tower's prefix.
VISOPS_FORMAT(2) void scope(tower *t, const char *format, ...);
// Whether the checkpoint has this tensor within the scope.
bool is_stored(const tower *t, const char *name);
// Whether two tensors within the scope are there, and hold the same bytes.
bool are_equal(const tower *t, const char *a, const char *b);

// A request's argument, which must have that rank.
visops_tensor argument(const request *r, const char *name, int32_t rank);
// The same for one of i32 or i64, with that many along its last axis.
visops_tensor integer_argument(const request *r, const char *name, int32_t rank, int64_t last);

// The value of `act` for a configuration's name of an activation.
const char *activation(config c, const char *key, const char *otherwise);
// A count that must divide `whole`.
int config_divisor(config c, const char *key, int otherwise, int whole);
// The base of a rotary embedding's frequencies. Other kinds than the plain one are refused.
double rope_theta(config c, double otherwise);
