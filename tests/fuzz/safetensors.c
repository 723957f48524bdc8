// Any bytes as a safetensors file of visops-model's. Whatever it accepts lies within the file.
#include "tests/fuzz/fuzz.h"

#include "examples/models/safetensors.h"

#include <setjmp.h>
#include <string.h>

static jmp_buf refusal;

static void leave_reader(const char *message) {
    REQUIRE(!strncmp(message, "file: ", strlen("file: ")));
    longjmp(refusal, 1);
}

static void check_tensors(const char *bytes, size_t size) {
    if (setjmp(refusal))
        return;
    tensor_list list = {0};
    parse_safetensors("file", bytes, size, &list);
    for (const visops_tensor *tensor = list.tensors; list.count--; tensor++) {
        const char *data = tensor->data;
        REQUIRE(data >= bytes && data <= bytes + size);
        REQUIRE(bytes_of(tensor) <= (uint64_t)(bytes + size - data));
    }
}

// Most changes to a header would spoil its length, so it is also tried as all up to a zero byte.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    on_failure = leave_reader;
    check_tensors((const char *)data, size);
    const uint64_t length = size ? strnlen((const char *)data, size) : 0;
    char *file = take((int64_t)(sizeof length + size), 1);
    memcpy(file, &length, sizeof length);
    if (size)
        memcpy(file + sizeof length, data, size);
    check_tensors(file, sizeof length + size);
    release_since(NULL);
    return 0;
}
