// Safetensors files: the header's length in 8 bytes, a JSON header, and the tensors' bytes.
#pragma once

#include "tensors.h"

// Each adds tensors that point into the file. One of a type that visops lacks has no dtype.
void parse_safetensors(const char *path, const char *bytes, size_t size, tensor_list *list);
void read_safetensors(const char *path, tensor_list *list);
// From a folder's NAME.safetensors, or else from the shards that its index names.
// Returns the prefix of the tower that has the module `landmark`. Shards without it are not opened.
const char *read_checkpoint(const char *folder, const char *name, const char *landmark,
                            tensor_list *list);

// The tensors are f32.
void write_safetensors(const char *path, const tensor_list *list);
