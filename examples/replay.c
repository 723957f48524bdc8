// Any operator through the generic entry: selects a tuned plan for each line of a workload file and
// runs it on zeros. It fails if a line is not tuned, or if a run leaves an element unwritten.
#include "support.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPERANDS = 16, UNWRITTEN = 0xa5 };

static size_t bytes_of(const visops_tensor *tensor) {
    size_t bytes = visops_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

static visops_tensor make_operand(const visops_context *context, const visops_operand *operand) {
    visops_tensor tensor = *operand->tensor;
    const size_t bytes = bytes_of(&tensor);
    void *values = host_allocate(bytes);
    if (operand->role == VISOPS_OUTPUT)
        memset(values, UNWRITTEN, bytes);
    tensor.data = device_allocate(context, bytes);
    device_copy(context, tensor.data, values, bytes);
    free(values);
    return tensor;
}

static void check_written(const visops_context *context, const char *name,
                          const visops_tensor *tensor) {
    const size_t bytes = bytes_of(tensor), size = visops_dtype_size(tensor->dtype);
    unsigned char *values = host_allocate(bytes);
    device_copy(context, values, tensor->data, bytes);
    for (size_t at = 0; at < bytes; at += size)
        if (values[at] == UNWRITTEN && !memcmp(values + at, values + at + 1, size - 1))
            fail("element %zu of %s was not written", at / size, name);
    free(values);
}

static void run(const visops_context *context, const visops_plan *plan) {
    visops_tensor tensors[MAX_OPERANDS];
    const visops_tensor *pointers[MAX_OPERANDS];
    int count = 0;
    for (; count < MAX_OPERANDS && visops_plan_operand(plan, count); count++) {
        const visops_operand *operand = visops_plan_operand(plan, count);
        tensors[count] = make_operand(context, operand);
        pointers[count] = operand->role == VISOPS_UNUSED ? NULL : &tensors[count];
    }
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = pointers;
    args.tensor_count = count;
    args.workspace_size = visops_plan_workspace_size(plan);
    args.workspace = device_allocate(context, args.workspace_size);
    require(visops_run(plan, &args));

    for (int i = 0; i < count; i++) {
        const visops_operand *operand = visops_plan_operand(plan, i);
        if (operand->role == VISOPS_OUTPUT)
            check_written(context, operand->name, &tensors[i]);
    }
    for (int i = 0; i < count; i++)
        device_free(context, tensors[i].data);
    device_free(context, args.workspace);
}

static visops_status replay(visops_context *context, const char *line) {
    visops_preference only_tuned = VISOPS_PREFERENCE_INIT;
    only_tuned.strict = 1;
    visops_plan *plan;
    const visops_status status = visops_select(context, line, &only_tuned, &plan);
    if (status != VISOPS_OK)
        return status;
    run(context, plan);
    const visops_choice *choice = visops_plan_choice(plan);
    printf("%s\n  %s, %.2fx over the default, ran: %s\n", choice->problem, choice->source_name,
           choice->default_time_us / choice->time_us, visops_plan_sku(plan)->text);
    visops_plan_release(plan);
    return VISOPS_OK;
}

// Whether there is more than spaces, a byte-order mark and a comment.
static int holds_problem(const char *line) {
    return strspn(line, "\xef\xbb\xbf \t\r\n") < strcspn(line, "#");
}

int main(int count, char **words) {
    if (count < 3 || count > 4)
        fail("usage: visops-replay DATABASE WORKLOAD [cpu|cuda[:N]]");
    FILE *workload = fopen(words[2], "r");
    if (!workload)
        fail("%s: %s", words[2], strerror(errno));
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.databases = (const char *[]){words[1]};
    options.database_count = 1;
    options.device = count > 3 ? words[3] : NULL;
    visops_context *context;
    require(visops_context_create(&options, &context));
    printf("%s\n", visops_context_device(context)->identity);

    int problems = 0, failures = 0;
    char *line = NULL;
    size_t capacity = 0;
    for (int number = 1; getline(&line, &capacity, workload) > 0; number++) {
        if (!holds_problem(line))
            continue;
        problems++;
        if (replay(context, line) != VISOPS_OK) {
            fprintf(stderr, "%s:%d: %s\n", words[2], number, visops_last_error());
            failures++;
        }
    }
    if (ferror(workload) || !problems)
        fail("%s: %s", words[2], ferror(workload) ? strerror(errno) : "there is no problem line");
    printf("%d of %d lines were tuned and ran\n", problems - failures, problems);
    free(line);
    fclose(workload);
    visops_context_release(context);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
