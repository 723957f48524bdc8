#include "runner.h"

#include "picture.h"

static visops_tensor allocate(const visops_context *context, visops_tensor tensor) {
    check(visops_memory_allocate(context, bytes_of(&tensor), &tensor.data));
    return tensor;
}

static visops_tensor upload(const visops_context *context, const visops_tensor *host) {
    const visops_tensor tensor = allocate(context, *host);
    check(visops_memory_copy(context, tensor.data, host->data, bytes_of(host), NULL));
    return tensor;
}

// Its line changes with each picture's shape, so it is a plan of its own before the program.
static visops_tensor pixel_values(visops_context *context, const request *r, visops_tensor values) {
    visops_plan *plan;
    if (visops_select(context, r->preprocess, NULL, &plan) != VISOPS_OK)
        fail("%s: %s", r->path, visops_last_error());
    const visops_tensor host =
        r->frame.data ? r->frame : decode_picture(r->path, r->bytes, r->size);
    const visops_tensor frame = upload(context, &host);
    values = allocate(context, values);
    visops_preprocess_args args = VISOPS_PREPROCESS_ARGS_INIT;
    args.input = &frame;
    args.output = &values;
    args.workspace_size = visops_plan_workspace_size(plan);
    check(visops_memory_allocate(context, args.workspace_size, &args.workspace));
    check(visops_preprocess_run(plan, &args));
    visops_memory_release(context, args.workspace);
    visops_memory_release(context, frame.data);
    visops_plan_release(plan);
    return values;
}

static void point_at_ports(run *started) {
    started->args.names = started->ports.names;
    started->args.tensors = started->ports.tensors;
    started->args.count = started->ports.count;
}

run start_run(visops_context *context, const tower *t, const request *r) {
    run started = {context, {0}, VISOPS_PROGRAM_ARGS_INIT};
    for (int i = 0; i < t->input_count; i++) {
        const visops_tensor *host = find_tensor(&r->inputs, t->inputs[i]);
        add_tensor(&started.ports, t->inputs[i],
                   host->data ? upload(context, host) : pixel_values(context, r, *host));
    }
    for (int i = 0; i < t->output_count; i++) {
        visops_tensor output = VISOPS_TENSOR_INIT;
        point_at_ports(&started);
        if (visops_program_describe_output(t->program, &started.args, t->outputs[i], &output))
            fail("%s: %s", r->path, visops_last_error());
        add_tensor(&started.ports, t->outputs[i], allocate(context, output));
    }
    point_at_ports(&started);
    return started;
}

tensor_list finish_run(const tower *t, const run *started) {
    check(visops_program_run(t->program, &started->args));
    tensor_list results = {0};
    for (int i = 0; i < t->output_count; i++) {
        const visops_tensor *output = &started->ports.tensors[t->input_count + i];
        void *host = add_table(&results, t->outputs[i], output->dtype, output->rank, output->shape);
        check(visops_memory_copy(started->context, host, output->data, bytes_of(output), NULL));
    }
    return results;
}

visops_tensor frames_of(const run *finished, const char *name) {
    const visops_tensor *planes = find_tensor(&finished->ports, name);
    const int64_t *shape = planes->shape;
    if (shape[1] != 3)
        fail("'%s' is %s, but a picture has 3 channels", name, shape_of(planes));
    visops_rgb_decode_desc desc = VISOPS_RGB_DECODE_DESC_INIT;
    desc.n = shape[0], desc.h = shape[2], desc.w = shape[3];
    desc.encoding = VISOPS_ENCODING_SYMMETRIC;
    desc.out = VISOPS_U8;
    visops_plan *plan;
    check(visops_rgb_decode_select(finished->context, &desc, NULL, &plan));
    visops_tensor host = visops_dense(NULL, VISOPS_U8, 4, (int64_t[]){desc.n, desc.h, desc.w, 3});
    const visops_tensor frames = allocate(finished->context, host);
    visops_rgb_decode_args args = VISOPS_RGB_DECODE_ARGS_INIT;
    args.input = planes;
    args.output = &frames;
    args.workspace_size = visops_plan_workspace_size(plan);
    check(visops_memory_allocate(finished->context, args.workspace_size, &args.workspace));
    check(visops_rgb_decode_run(plan, &args));
    host.data = take(elements_of(&host), 1);
    check(visops_memory_copy(finished->context, host.data, frames.data, bytes_of(&host), NULL));
    visops_memory_release(finished->context, args.workspace);
    visops_memory_release(finished->context, frames.data);
    visops_plan_release(plan);
    return host;
}

void release_run(const run *finished) {
    for (int64_t i = 0; i < finished->ports.count; i++)
        visops_memory_release(finished->context, finished->ports.tensors[i].data);
}
