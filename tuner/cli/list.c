// visops-tune list
#include "tuner/cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static visops_status list_as_json(void *array, const vo_db_row *row) {
    cJSON *object = append_object(array);
    cJSON_AddStringToObject(object, "label", row->problem.label);
    add_winner(object, row);
    return VISOPS_OK;
}

static visops_status list_as_text(void *user, const vo_db_row *row) {
    char **device = user;
    if (!*device || strcmp(*device, row->device) != 0) {
        printf("%s%s\n", *device ? "\n" : "", row->device);
        print_winner_heading();
        free(*device);
        *device = strdup(row->device);
    }
    print_winner(row);
    return VISOPS_OK;
}

int command_list(const command_line *cli) {
    vo_db *db;
    if (vo_db_open(cli->context.databases[0], &db) != VISOPS_OK)
        return complain(EXIT_FAILED, "%s", visops_last_error());
    const vo_db_query winners = {.candidates = VO_DB_WINNERS};
    cJSON *array = cJSON_CreateArray();
    char *device = NULL;
    const visops_status status = cli->json ? vo_db_visit(db, &winners, list_as_json, array)
                                           : vo_db_visit(db, &winners, list_as_text, &device);
    finish_json(array, cli->json && status == VISOPS_OK);
    free(device);
    vo_db_close(db);
    return status == VISOPS_OK ? EXIT_DONE : complain(EXIT_FAILED, "%s", visops_last_error());
}
