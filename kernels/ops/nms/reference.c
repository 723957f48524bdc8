// NMS box by box, sharing no code with the kernels; and the boxes to test and tune on.
#include "kernels/ops/nms/nms.h"

#include "core/dtype.h"

#include <math.h>
#include <stdlib.h>

typedef struct candidate {
    float score;
    int32_t index;
    float corners[NMS_BOX_VALUES];
    int64_t class_id;
} candidate;

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->index - b->index;
}

static float shared_length(const float *a, const float *b, int axis) {
    const float low = a[axis] > b[axis] ? a[axis] : b[axis];
    const float high = a[axis + 2] < b[axis + 2] ? a[axis + 2] : b[axis + 2];
    return high > low ? high - low : 0;
}

static float iou_of(const float *a, const float *b) {
    const float shared = shared_length(a, b, 0) * shared_length(a, b, 1);
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

static bool suppresses(const visops_nms_desc *desc, const candidate *a, const candidate *b) {
    return a->class_id == b->class_id && iou_of(a->corners, b->corners) > (float)desc->iou;
}

static candidate read_candidate(const visops_nms_desc *desc, const visops_tensor *tensors,
                                int32_t index) {
    const visops_tensor *boxes = &tensors[NMS_BOXES], *scores = &tensors[NMS_SCORES],
                        *classes = &tensors[NMS_CLASSES];
    candidate c = {.score = (float)vo_load(scores->dtype, scores->data, index), .index = index};
    for (int k = 0; k < NMS_BOX_VALUES; k++)
        c.corners[k] =
            (float)vo_load(boxes->dtype, boxes->data, (int64_t)index * NMS_BOX_VALUES + k);
    if (desc->classes)
        c.class_id = classes->dtype == VISOPS_I64 ? ((const int64_t *)classes->data)[index]
                                                  : ((const int32_t *)classes->data)[index];
    return c;
}

// Leaves those that are kept at the start of the list, and gives their number.
static int64_t keep_boxes(const visops_nms_desc *desc, const visops_tensor *tensors,
                          candidate *list) {
    int64_t count = 0, kept = 0;
    for (int32_t i = 0; i < desc->boxes; i++) {
        list[count] = read_candidate(desc, tensors, i);
        count += list[count].score >= (float)desc->min_score;
    }
    qsort(list, (size_t)count, sizeof *list, compare_candidates);
    for (int64_t i = 0; i < count && kept < desc->max_keep; i++) {
        int64_t k = 0;
        while (k < kept && !suppresses(desc, &list[k], &list[i]))
            k++;
        if (k == kept)
            list[kept++] = list[i];
    }
    return kept;
}

void vo_nms_reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    const visops_nms_desc *desc = untyped;
    candidate *list = calloc((size_t)desc->boxes + 1, sizeof *list);
    if (!list) {
        elements->scale = VO_SCALE_OUT_OF_MEMORY;
        return;
    }
    const int64_t kept = keep_boxes(desc, tensors, list);
    for (vo_expected *e = elements; e < elements + count; e++) {
        e->value = operand == NMS_COUNT ? (double)kept
                   : e->offset < kept   ? list[e->offset].index
                                        : -1;
        e->scale = 1;
    }
    free(list);
}

// Clusters of 8 in an image of 1344x800. A cluster's side is log-uniform from 16 to 400 pixels and
// its aspect from 1/2 to 2; each corner of each box is moved by a normal 4 pixels.
void vo_nms_generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    enum { CLUSTER = 8, JITTER = 4, CLASSES = 3 };
    const visops_nms_desc *desc = untyped;
    void *boxes = tensors[NMS_BOXES].data, *scores = tensors[NMS_SCORES].data;
    int32_t *classes = tensors[NMS_CLASSES].data;
    double centre[2] = {0}, halves[2] = {0};
    for (int64_t i = 0; i < desc->boxes; i++) {
        if (i % CLUSTER == 0) {
            const double side = 16 * pow(400.0 / 16, vo_random_uniform(random));
            const double stretch = exp2(vo_random_uniform(random) - 0.5);
            centre[0] = 1344 * vo_random_uniform(random);
            centre[1] = 800 * vo_random_uniform(random);
            halves[0] = side * stretch / 2;
            halves[1] = side / stretch / 2;
        }
        for (int k = 0; k < NMS_BOX_VALUES; k++)
            vo_store(desc->dtype, boxes, i * NMS_BOX_VALUES + k,
                     centre[k % 2] + (k < 2 ? -1 : 1) * halves[k % 2] +
                         JITTER * vo_random_normal(random));
        vo_store(desc->dtype, scores, i, vo_random_uniform(random));
        if (desc->classes)
            classes[i] = (int32_t)vo_random_below(random, CLASSES);
    }
}
