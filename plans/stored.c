#include "plans/stored.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Once a row is stale, one that took over this many times the tuner's default is more likely to
// lose to today's default than to beat it.
#define TRUSTED_SLOWDOWN 1.1
// The tuner times launches that follow each other in full. With early ones, visops's own kernels
// hide this much of their start and of the next one's, which cuBLASLt's do not.
#define EARLY_LAUNCH_GAIN_US 3.0
enum { LENDERS = 4, ROWS_OF_A_LENDER = 4, REACH = 4 * VO_OCTAVE };

visops_status vo_check_stored_time(const char *variant, double median_us) {
    return isfinite(median_us) && median_us >= 0 ? VISOPS_OK
                                                 : vo_decline("%.64s has no valid time", variant);
}

visops_status vo_prepare_row(const vo_request *request, const vo_row *row, vo_kernel *kernel) {
    vo_candidate candidate;
    VO_TRY(vo_check_stored_time(row->variant, row->median_us));
    VO_TRY(vo_find_candidate(request, row->variant, row->revision, row->config, &candidate));
    return vo_prepare(request, &candidate, kernel);
}

// A tuning under a narrower preference never saw the kernels that only the wider one admits. It
// speaks for the request unless the request's default is such a kernel.
static bool covers(const vo_tuning *tuning, const vo_request *request) {
    const visops_preference *wanted = request->preference;
    if (tuning->math >= wanted->math && tuning->deterministic <= wanted->deterministic)
        return true;
    vo_kernel fallback;
    return vo_prepare_default(request, &fallback) == VISOPS_OK &&
           vo_needed_math(&fallback.guarantee) <= tuning->math &&
           fallback.guarantee.deterministic >= tuning->deterministic;
}

static bool is_own(const vo_tuning *tuning, const char *key) {
    return !tuning->origin->distance && !strcmp(tuning->key, key);
}

static void note_obstacle(vo_pick *pick, const char *what, const char *why) {
    if (!pick->obstacle[0]) {
        vo_text text = VO_TEXT(pick->obstacle);
        vo_append(&text, "%s%s", what, why);
    }
}

// The row itself, or one of visops's own that is faster where kernels start early.
static const vo_row *best_in_a_chain(const vo_tuning *tuning, const vo_row *row,
                                     const vo_request *request, vo_kernel *kernel) {
    if (!request->device->early_launch || request->device->compute_capability < 90 ||
        kernel->variant->backend != VISOPS_BACKEND_CUBLASLT)
        return row;
    for (const vo_row *later = row + 1; later < tuning->rows + tuning->row_count &&
                                        later->median_us < row->median_us + EARLY_LAUNCH_GAIN_US;
         later++) {
        vo_kernel own;
        if (vo_prepare_row(request, later, &own) == VISOPS_OK &&
            own.variant->backend != VISOPS_BACKEND_CUBLASLT &&
            vo_qualify(request, &own) == VISOPS_OK) {
            *kernel = own;
            return later;
        }
    }
    return row;
}

static const vo_row *best_usable_row(const vo_tuning *tuning, const vo_request *request,
                                     vo_kernel *kernel, vo_pick *pick) {
    double slowest_us = INFINITY;
    for (const vo_row *row = tuning->rows; row < tuning->rows + tuning->row_count; row++) {
        if (isfinite(row->median_us) && row->median_us > slowest_us)
            break;
        if (vo_prepare_row(request, row, kernel) != VISOPS_OK) {
            note_obstacle(pick, "a row is stale: ", visops_last_error());
            vo_log(VISOPS_LOG_WARNING, "skipping a row of '%s': %s", tuning->key,
                   visops_last_error());
            slowest_us = TRUSTED_SLOWDOWN * tuning->default_us;
        } else if (vo_qualify(request, kernel) != VISOPS_OK) {
            note_obstacle(pick, "the preference excludes a row: ", visops_last_error());
        } else {
            return best_in_a_chain(tuning, row, request, kernel);
        }
    }
    if (!tuning->row_count)
        note_obstacle(pick, "no candidate passed", "");
    return NULL;
}

// Earlier databases win; within one, the fastest of the tunings' choices.
static void consider_own(const vo_tuning *tuning, const vo_request *request, vo_pick *pick) {
    if (pick->row && tuning->origin->database > pick->tuning->origin->database)
        return;
    if (!pick->tuning)
        pick->tuning = tuning;
    if (!covers(tuning, request))
        return;
    vo_kernel kernel;
    const vo_row *row = best_usable_row(tuning, request, &kernel, pick);
    if (row && (!pick->row || row->median_us < pick->row->median_us)) {
        pick->tuning = tuning;
        pick->row = row;
        pick->kernel = kernel;
    }
}

static void clear(vo_pick *pick) {
    pick->tuning = NULL;
    pick->row = NULL;
    pick->sibling = NULL;
    pick->obstacle[0] = '\0';
}

void vo_pick_tuned(const vo_tunings *tunings, const vo_request *request, const char *key,
                   vo_pick *pick) {
    clear(pick);
    const vo_position position = vo_position_of(request->problem);
    for (size_t i = vo_tunings_seek(tunings, &position); i < tunings->count; i++) {
        const vo_entry *entry = &tunings->entries[i];
        if (entry->position.family != position.family || entry->position.total != position.total)
            break;
        if (vo_distance(&entry->position, &position) || strcmp(entry->tuning->key, key) != 0)
            continue;
        if (entry->tuning->origin->distance)
            pick->sibling = entry->tuning->origin;
        else
            consider_own(entry->tuning, request, pick);
    }
    if (pick->tuning && !pick->row)
        note_obstacle(pick, "it was tuned under a narrower preference", "");
}

// The nearest first; of equals, that of the earlier database.
typedef struct neighbours {
    struct neighbour {
        const vo_entry *entry;
        int distance;
    } nearest[LENDERS + 1];
    int count;
    int bound; // no farther one can join
} neighbours;

static void admit_neighbour(neighbours *found, const vo_entry *entry, int distance) {
    int at = found->count;
    for (; at > 0; at--) {
        const struct neighbour *other = &found->nearest[at - 1];
        if (other->distance < distance ||
            (other->distance == distance && other->entry->sequence < entry->sequence))
            break;
        found->nearest[at] = *other;
    }
    found->nearest[at] = (struct neighbour){entry, distance};
    found->count += found->count < LENDERS;
    if (found->count == LENDERS)
        found->bound = found->nearest[LENDERS - 1].distance;
}

// Whether entries farther out on the same side could still be near enough.
static bool visit_neighbour(neighbours *found, const vo_entry *entry, const vo_position *position,
                            const char *key) {
    if (entry->position.family != position->family ||
        abs(entry->position.total - position->total) > found->bound)
        return false;
    int distance = vo_distance(&entry->position, position);
    if (distance <= found->bound && (distance += entry->tuning->origin->distance) <= found->bound &&
        !is_own(entry->tuning, key))
        admit_neighbour(found, entry, distance);
    return true;
}

// Walks outward from the problem's total, on both sides in turn.
static void find_neighbours(const vo_tunings *tunings, const vo_problem *problem, const char *key,
                            neighbours *found) {
    const vo_position position = vo_position_of(problem);
    const vo_entry *entries = tunings->entries;
    size_t above = vo_tunings_seek(tunings, &position), below = above;
    for (bool up = true, down = true; up || down;) {
        up = up && above < tunings->count &&
             visit_neighbour(found, &entries[above++], &position, key);
        down = down && below > 0 && visit_neighbour(found, &entries[--below], &position, key);
    }
}

// Only a row that did as well as the lender's own default is worth more than ours.
static const vo_row *lend(const vo_tuning *lender, const vo_request *request, vo_kernel *kernel) {
    for (int i = 0; i < vo_min(lender->row_count, ROWS_OF_A_LENDER); i++) {
        const vo_row *row = &lender->rows[i];
        if (row->median_us > lender->default_us)
            break;
        if (vo_prepare_row(request, row, kernel) == VISOPS_OK &&
            vo_qualify(request, kernel) == VISOPS_OK)
            return row;
    }
    return NULL;
}

void vo_pick_borrowed(const vo_tunings *tunings, const vo_request *request, const char *key,
                      const vo_candidate *usual, vo_pick *pick) {
    clear(pick);
    neighbours found = {.bound = REACH};
    find_neighbours(tunings, request->problem, key, &found);
    char config[VO_MAX_CONFIG_TEXT];
    vo_print_config(usual, config);
    for (int i = 0; i < found.count && !pick->row; i++) {
        const vo_tuning *lender = pick->tuning = found.nearest[i].entry->tuning;
        if (!strcmp(lender->default_variant, usual->variant->name) &&
            !strcmp(lender->default_config, config))
            pick->row = lend(lender, request, &pick->kernel);
    }
}
