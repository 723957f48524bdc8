#include "tuner/audit.h"

#include "core/hash.h"
#include "core/random.h"

#include <inttypes.h>
#include <string.h>

const char *const vo_standing_names[VO_DAMAGED + 1] = {"current", "aged",   "unchecked",
                                                       "stale",   "failed", "damaged"};

static uint64_t hash_kernel(const char *variant, const char *config, int64_t revision) {
    const uint64_t hash = vo_hash_text(vo_hash_text(VO_HASH_START, variant), config);
    return vo_mix(vo_hash_integer(hash, revision));
}

static uint64_t hash_candidate(const vo_candidate *candidate) {
    char config[VO_MAX_CONFIG_TEXT];
    vo_print_config(candidate, config);
    return hash_kernel(candidate->variant->name, config, candidate->variant->revision);
}

bool vo_is_trimmed(const vo_db_tuning *tuning) {
    uint64_t sum = 0;
    for (const vo_db_candidate *c = tuning->candidates; c < tuning->candidates + tuning->count; c++)
        sum += hash_kernel(c->variant, c->config, c->revision);
    return (int64_t)sum != tuning->problem.lineup && vo_db_is_intact(tuning);
}

int64_t vo_lineup(const vo_board *board) {
    uint64_t sum = 0;
    for (int i = 0; i < board->trial_count; i++)
        sum += hash_candidate(&board->trials[i].candidate);
    return (int64_t)sum;
}

static int64_t lineup_of_knobs(const vo_request *request) {
    vo_candidate candidates[VO_MAX_CANDIDATES];
    uint64_t sum = 0;
    for (int i = vo_list_candidates(request, candidates); i-- > 0;)
        sum += hash_candidate(&candidates[i]);
    return (int64_t)sum;
}

vo_device vo_stand_in_for(const vo_db_device *stored) {
    vo_device device = {.identity = {.kind = VISOPS_DEVICE_CPU, .units = stored->units},
                        .threads = (int)vo_clamp(stored->units, 1, INT32_MAX)};
    memcpy(device.identity.cache_bytes, stored->cache_bytes, sizeof stored->cache_bytes);
    vo_text text = VO_TEXT(device.identity.architecture);
    vo_append(&text, "%s", stored->architecture);
    int64_t capability;
    if (!strncmp(text.data, "sm_", 3) && vo_parse_integer(text.data + 3, &capability)) {
        device.identity.kind = VISOPS_DEVICE_CUDA;
        device.compute_capability = (int)vo_clamp(capability, 0, INT32_MAX);
    }
    while (device.isa < VO_ISA_COUNT && strcmp(vo_isa_names[device.isa], text.data) != 0)
        device.isa++;
    return device;
}

static visops_status check_on_board(const vo_db_tuning *tuning, const vo_candidate *candidate,
                                    const vo_board *today) {
    const vo_trial *trial = vo_board_find(today, candidate);
    if (trial && trial->verdict == VO_DECLINED)
        return vo_decline("%s declines it now: %s", candidate->variant->name, trial->reason);
    if (trial)
        return VISOPS_OK;
    if (candidate->variant->backend == VISOPS_BACKEND_CUBLASLT &&
        tuning->run.cublaslt_version != today->cublaslt_version)
        return vo_decline("it was tuned with cuBLASLt %" PRId64 ", and %d is loaded",
                          tuning->run.cublaslt_version, today->cublaslt_version);
    return vo_decline("%s no longer offers a stored configuration", candidate->variant->name);
}

static visops_status check_rows(const vo_db_tuning *tuning, const vo_request *request,
                                const vo_board *today) {
    for (const vo_db_candidate *c = tuning->candidates; c < tuning->candidates + tuning->count;
         c++) {
        vo_candidate candidate;
        if (!vo_db_passed(c))
            continue;
        VO_TRY(vo_find_candidate(request, c->variant, c->revision, c->config, &candidate));
        if (today)
            VO_TRY(check_on_board(tuning, &candidate, today));
    }
    return VISOPS_OK;
}

static vo_standing judge(vo_standing standing, const char *reason) {
    vo_set_error("%s", reason);
    return standing;
}

vo_standing vo_audit(const vo_db_tuning *tuning, const vo_board *today) {
    if (!vo_db_is_intact(tuning))
        return judge(VO_DAMAGED, "its values are not those that the tuner stored");
    vo_line line;
    if (vo_line_of_stored(&tuning->problem, &line) != VISOPS_OK)
        return VO_STALE;
    if (!vo_db_passed(&tuning->candidates[0]))
        return judge(VO_FRUITLESS, "no candidate passed");

    const vo_device device = vo_stand_in_for(&tuning->device);
    const vo_request request = {&line.problem, &device, &line.preference, NULL};
    bool is_served = false;
    for (const vo_variant *const *variant = line.problem.op->variants; *variant; variant++)
        is_served |= vo_variant_serves(*variant, &device);
    if (!is_served)
        return judge(VO_UNCHECKED, "this build has no kernels for its device");
    if (check_rows(tuning, &request, today) != VISOPS_OK)
        return VO_STALE;
    if ((today || !vo_needs_search(line.problem.op, &device)) &&
        tuning->problem.lineup != (today ? vo_lineup(today) : lineup_of_knobs(&request)))
        return judge(VO_STALE, "today's candidates are not those that competed");
    if (today && tuning->run.driver_version != today->identity.driver_version)
        return judge(VO_AGED, "it was timed under another driver");
    return VO_CURRENT;
}
