#include "safetensors.h"

#include "config.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH_BYTES = 8, MOST_HEADER_BYTES = 100000000 }; // the format's own limit

static const char *const dtype_names[] = {
    [VISOPS_F32] = "F32", [VISOPS_F16] = "F16", [VISOPS_BF16] = "BF16", [VISOPS_F64] = "F64",
    [VISOPS_U8] = "U8",   [VISOPS_I32] = "I32", [VISOPS_I64] = "I64"};

typedef struct stretch {
    int64_t ends[2]; // of a tensor's bytes, after the header
    const char *name;
} stretch;

// Returns how many there are, or -1 unless it is a list of up to `most` sizes.
static int read_sizes(const cJSON *list, int most, int64_t *sizes) {
    int count = 0;
    for (const cJSON *item = cJSON_IsArray(list) ? list->child : NULL; item; item = item->next) {
        const double value = cJSON_GetNumberValue(item);
        if (count == most || !(value >= 0 && value <= 0x1p48 && value == floor(value)))
            return -1;
        sizes[count++] = (int64_t)value;
    }
    return cJSON_IsArray(list) ? count : -1;
}

static visops_tensor read_entry(const char *path, const cJSON *entry, stretch *place) {
    const config c = {cJSON_IsObject(entry) ? entry : NULL, text("%s: '%s'", path, entry->string)};
    const char *type = config_text(c, "dtype", NULL);
    int64_t shape[VISOPS_MAX_RANK];
    const int rank = read_sizes(config_item(c, "shape"), VISOPS_MAX_RANK, shape);
    place->name = entry->string;
    if (!type)
        refuse_option(c, "dtype", "but must be a string");
    if (rank < 0)
        refuse_option(c, "shape", "but must be a list of up to 8 extents");
    if (read_sizes(config_item(c, "data_offsets"), 2, place->ends) != 2 ||
        place->ends[0] > place->ends[1])
        refuse_option(c, "data_offsets", "but must be a start and an end");

    visops_dtype dtype = COUNT(dtype_names) - 1;
    while (dtype && strcmp(dtype_names[dtype], type) != 0)
        dtype--;
    double room = 1;
    for (int axis = 0; axis < rank; axis++)
        room *= fmax((double)shape[axis], 1);
    if (room > 0x1p48)
        refuse_option(c, "shape", "which has too many elements");
    const visops_tensor tensor = visops_dense(NULL, dtype, rank, shape);
    if (dtype && bytes_of(&tensor) != (uint64_t)(place->ends[1] - place->ends[0]))
        fail("%s: %s %s takes %" PRIu64 " bytes, but its data_offsets hold %" PRId64, c.path, type,
             shape_of(&tensor), bytes_of(&tensor), place->ends[1] - place->ends[0]);
    return tensor;
}

static int by_place(const void *a, const void *b) {
    const int64_t *x = ((const stretch *)a)->ends, *y = ((const stretch *)b)->ends;
    const int end = x[0] == y[0];
    return (x[end] > y[end]) - (x[end] < y[end]);
}

// The format has no gaps and no shared bytes, so a header that moves a tensor shows here.
static void check_tiling(const char *path, stretch *places, int count, int64_t data_bytes) {
    qsort(places, (size_t)count, sizeof *places, by_place);
    int64_t end = 0;
    for (int i = 0; i < count; end = places[i++].ends[1])
        if (places[i].ends[0] != end)
            fail("%s: '%s' starts at byte %" PRId64 " of the data, but %s ends at %" PRId64, path,
                 places[i].name, places[i].ends[0],
                 i ? text("'%s'", places[i - 1].name) : "the header", end);
    if (end != data_bytes)
        fail("%s: its header accounts for %" PRId64 " of its %" PRId64 " bytes of data", path, end,
             data_bytes);
}

void parse_safetensors(const char *path, const char *bytes, size_t size, tensor_list *list) {
    static const char pointer[] = "version https://git-lfs";
    if (size >= strlen(pointer) && !memcmp(bytes, pointer, strlen(pointer)))
        fail("%s: it is a Git LFS pointer, not the file itself", path);
    if (size < LENGTH_BYTES)
        fail("%s: it is truncated, before the length of its header", path);
    uint64_t length;
    memcpy(&length, bytes, LENGTH_BYTES);
    if (length > size - LENGTH_BYTES || length > MOST_HEADER_BYTES)
        fail("%s: it is truncated or no safetensors file: it has %zu bytes, and claims a header of "
             "%" PRIu64,
             path, size, length);
    const cJSON *header = parse_json(bytes + LENGTH_BYTES, length);
    if (!header || !cJSON_IsObject(header))
        fail("%s: its header is not a JSON object", path);

    const int64_t data_bytes = (int64_t)(size - LENGTH_BYTES - length);
    stretch *places = take(cJSON_GetArraySize(header), sizeof *places);
    int count = 0;
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (!strcmp(entry->string, "__metadata__"))
            continue;
        stretch *place = &places[count++];
        visops_tensor tensor = read_entry(path, entry, place);
        if (place->ends[1] > data_bytes)
            fail("%s: it is truncated: '%s' ends at byte %" PRId64
                 " of the data, which has %" PRId64,
                 path, place->name, place->ends[1], data_bytes);
        tensor.data = (char *)bytes + LENGTH_BYTES + length + place->ends[0];
        add_tensor(list, place->name, tensor);
    }
    check_tiling(path, places, count, data_bytes);
}

void read_safetensors(const char *path, tensor_list *list) {
    size_t size;
    const char *bytes = map_file(path, &size);
    parse_safetensors(path, bytes, size, list);
}

// What stands before the landmark, in the first name that has it.
static const char *prefix_among(const tensor_list *list, const char *landmark) {
    for (int64_t i = 0; i < list->count; i++) {
        const char *name = list->names[i], *found = strstr(name, landmark);
        if (found)
            return text("%.*s", (int)(found - name), name);
    }
    return "";
}

const char *read_checkpoint(const char *folder, const char *name, const char *landmark,
                            tensor_list *list) {
    const char *whole = text("%s/%s.safetensors", folder, name);
    const config index = access(whole, F_OK)
                             ? read_config(folder, text("%s.safetensors.index.json", name), false)
                             : (config){0};
    if (!index.json) {
        read_safetensors(whole, list);
        return prefix_among(list, landmark);
    }
    const config map = config_section(index, "weight_map");
    if (!map.json)
        refuse_option(index, "weight_map", "but must name the shards");
    tensor_list listed = {0}, shards = {0};
    for (const cJSON *item = map.json->child; item; item = item->next)
        add_tensor(&listed, item->string, (visops_tensor)VISOPS_TENSOR_INIT);
    const char *prefix = prefix_among(&listed, landmark);
    for (const cJSON *item = map.json->child; item; item = item->next) {
        const char *shard = cJSON_GetStringValue(item);
        if (!shard || strchr(shard, '/'))
            refuse_option(map, item->string, "but must name a file in this folder");
        if (strncmp(item->string, prefix, strlen(prefix)) != 0 || find_tensor(&shards, shard))
            continue;
        add_tensor(&shards, shard, (visops_tensor)VISOPS_TENSOR_INIT);
        read_safetensors(text("%s/%s", folder, shard), list);
    }
    return prefix;
}

static const char *header_of(const tensor_list *list) {
    const char *entries = "";
    uint64_t start = 0;
    for (int64_t i = 0; i < list->count; start += bytes_of(&list->tensors[i++]))
        entries = text("%s%s\"%s\":{\"dtype\":\"F32\",\"shape\":%s,\"data_offsets\":[%" PRIu64
                       ",%" PRIu64 "]}",
                       entries, i ? "," : "", list->names[i], shape_of(&list->tensors[i]), start,
                       start + bytes_of(&list->tensors[i]));
    return text("{%s}%*s", entries, (int)(-(strlen(entries) + 2) % 8), "");
}

void write_safetensors(const char *path, const tensor_list *list) {
    const char *header = header_of(list);
    const uint64_t length = strlen(header);
    const draft d = start_file(path);
    fwrite(&length, LENGTH_BYTES, 1, d.file);
    fputs(header, d.file);
    for (int64_t i = 0; i < list->count; i++)
        fwrite(list->tensors[i].data, 1, bytes_of(&list->tensors[i]), d.file);
    finish_file(&d);
}
