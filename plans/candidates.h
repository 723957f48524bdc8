// Candidates: the variants and configurations that could serve a problem on a device.
#pragma once

#include "kernels/operator.h"

enum { VO_MAX_CANDIDATES = 512, VO_MAX_CONFIG_TEXT = 256 };

typedef struct vo_candidate {
    const vo_variant *variant;
    vo_config config;
} vo_candidate;

// What a kernel must have in common with the others of its plan. Either may be NULL.
typedef struct vo_limits {
    const vo_kernel *packs_like;
    const visops_guarantee *weakest;
} vo_limits;

// What is being chosen for.
typedef struct vo_request {
    const vo_problem *problem;
    const vo_device *device;
    const visops_preference *preference;
    const vo_limits *limits; // may be NULL
} vo_request;

extern const char *const vo_backend_names[VISOPS_BACKEND_CUBLASLT + 1];

// Whether a variant that serves the device has a vendor library list its configurations.
bool vo_needs_search(const vo_operator *op, const vo_device *device);
bool vo_same_candidate(const vo_candidate *a, const vo_candidate *b);

// Such as "threads:256,channels:32"; "-" for a variant without knobs.
void vo_print_config(const vo_candidate *candidate, char config[VO_MAX_CONFIG_TEXT]);
// Finds a candidate by the names that databases and pins hold, or says why it is gone.
visops_status vo_find_candidate(const vo_request *request, const char *variant, int64_t revision,
                                const char *config, vo_candidate *candidate);

// Writes up to VO_MAX_CANDIDATES distinct candidates, of which some may still decline.
int vo_list_candidates(const vo_request *request, vo_candidate *candidates);

// Fails with the reason if the candidate declines the problem.
visops_status vo_prepare(const vo_request *request, const vo_candidate *candidate,
                         vo_kernel *kernel);
// Fails with the reason if the preference excludes the kernel.
visops_status vo_admit(const visops_preference *preference, const vo_kernel *kernel);
// As vo_admit, and for the request's limits too.
visops_status vo_qualify(const vo_request *request, const vo_kernel *kernel);
// Makes `guarantee` promise no more than `other` does.
void vo_weaken(visops_guarantee *guarantee, const visops_guarantee *other);
// Writes up to VO_MAX_VARIANTS that serve the device, in the default order, and gives their count.
int vo_default_variants(const vo_request *request, const vo_variant **variants);
// The first variant in the default order whose proposal qualifies.
visops_status vo_prepare_default(const vo_request *request, vo_kernel *kernel);

// What a caller provides for a buffer of `bytes`, since it may lie at any alignment.
static inline uint64_t vo_with_slack(int64_t bytes) {
    return bytes ? (uint64_t)bytes + VO_BUFFER_ALIGNMENT : 0;
}
