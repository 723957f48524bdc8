// Named tensors in the host's memory: a checkpoint, a model's arguments, or its results.
#pragma once

#include "process.h"

typedef struct tensor_list {
    const char **names;
    visops_tensor *tensors; // dense, but at any address
    int64_t count;
} tensor_list;

void add_tensor(tensor_list *list, const char *name, visops_tensor tensor);
// Adds one that is full of zeros, and returns its data.
void *add_table(tensor_list *list, const char *name, visops_dtype dtype, int32_t rank,
                const int64_t *shape);
// NULL if there is none. Adding to the list moves its tensors.
visops_tensor *find_tensor(const tensor_list *list, const char *name);

int64_t elements_of(const visops_tensor *tensor);
uint64_t bytes_of(const visops_tensor *tensor);
// Of an i32 or i64 tensor.
int64_t integer_at(const visops_tensor *tensor, int64_t index);
// Of an f32, f16, bf16 or f64 tensor.
double real_at(const visops_tensor *tensor, int64_t index);
bool holds_reals(const visops_tensor *tensor);
// Such as "[1, 257, 384]".
const char *shape_of(const visops_tensor *tensor);
