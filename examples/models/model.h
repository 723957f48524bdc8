// What a model's file provides, and what it gets.
#pragma once

#include "config.h"
#include "tensors.h"

// One run of a model.
typedef struct request {
    const char *path;
    tensor_list inputs; // the Python model's arguments, and the tables that follow from them
    bool is_picture;
    // For a picture: its file, its pixels, and the `preprocess` line that makes `pixel_values`.
    const char *bytes;
    size_t size;
    visops_tensor frame;
    const char *preprocess;
} request;

enum { MOST_STAGES = 4, MOST_PORTS = 16 };

typedef struct tower {
    config config, processor;
    tensor_list checkpoint;
    const char *prefix; // of the tower's names in it
    visops_dtype dtype;
    request *requests;
    int request_count;
    int64_t most_patches; // in a request of whole images

    visops_program *program;
    const char *module; // the scope
    const char *inputs[MOST_PORTS], *outputs[MOST_PORTS];
    int input_count, output_count, stage_count;
    struct stage {
        const char *name;
        int32_t first_step;
    } stages[MOST_STAGES];
} tower;

typedef struct model {
    const char *types[4]; // its `model_type`, and those of models that have it as their tower
    const char *landmark; // a module of its own, by which to find its prefix
    const char *weights;  // its files' name before ".safetensors", if that is not "model"
    const char *picture;  // a result that holds pictures [n, 3, h, w] from -1 to 1, if any
    const char *classes;  // one that holds the logits of the configuration's `id2label`, if any
    // Optional: replaces tensors of the checkpoint, or adds some that follow from them.
    void (*load)(tower *t);
    // Does what its image processor would: sets a picture's `preprocess` line and its arguments.
    // Without it, the model takes no pictures.
    void (*process)(const tower *t, request *r);
    // Optional: adds the tables that follow from a request's arguments.
    void (*tabulate)(const tower *t, request *r);
    // Describes one program that takes all the requests.
    void (*describe)(tower *t);
} model;

extern const model dinov2, siglip, gemma4, qwen2_5_vl, resnet, autoencoder_kl;
