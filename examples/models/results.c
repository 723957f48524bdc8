#include "results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_VALUES = 4, SHOWN_CLASSES = 5 };

void print_results(const request *r, const tensor_list *results) {
    for (int64_t i = 0; i < results->count; i++) {
        const visops_tensor *tensor = &results->tensors[i];
        printf("%s: %s %s", make_printable(text("%s", r->path)), results->names[i],
               shape_of(tensor));
        for (int k = 0; k < SHOWN_VALUES && k < elements_of(tensor); k++)
            printf(" %.4f", real_at(tensor, k));
        puts(" ...");
    }
}

void require_finite(const request *r, const tensor_list *results, visops_dtype dtype) {
    for (int64_t i = 0; i < results->count; i++)
        for (int64_t k = 0, count = elements_of(&results->tensors[i]); k < count; k++)
            if (!isfinite(real_at(&results->tensors[i], k)))
                fail("%s: '%s' is not finite%s", r->path, results->names[i],
                     dtype == VISOPS_F16 ? "; if the model overflows f16, give it bf16 or f32"
                                         : "");
}

typedef struct guess {
    double logit;
    int class;
} guess;

static int likelier_first(const void *a, const void *b) {
    const guess *x = a, *y = b;
    return x->logit != y->logit ? (x->logit < y->logit) - (x->logit > y->logit)
                                : x->class - y->class;
}

void print_classes(const request *r, const visops_tensor *logits, config c) {
    const int count = (int)elements_of(logits);
    guess *guesses = take(count, sizeof *guesses);
    for (int i = 0; i < count; i++)
        guesses[i] = (guess){real_at(logits, i), i};
    qsort(guesses, (size_t)count, sizeof *guesses, likelier_first);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += exp(guesses[i].logit - guesses->logit);
    const char *kind = config_text(c, "problem_type", "");
    const bool are_independent = count == 1 || !strcmp(kind, "multi_label_classification");
    for (const guess *g = guesses; g < guesses + count && g < guesses + SHOWN_CLASSES; g++) {
        const char *label = config_text(config_section(c, "id2label"), text("%d", g->class),
                                        text("LABEL_%d", g->class));
        const double share =
            are_independent ? 1 / (1 + exp(-g->logit)) : exp(g->logit - guesses->logit) / sum;
        const char *score =
            strcmp(kind, "regression") ? text("%5.1f%%", 100 * share) : text("%g", g->logit);
        puts(make_printable(text("%s: %s %s", r->path, score, label)));
    }
}
