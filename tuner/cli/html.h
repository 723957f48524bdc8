// Writing the report's page.
#pragma once

#include "db/db.h"

#include <stdio.h>

// As fprintf, but escapes each %s. Besides that, it knows %d, %% and a double's formats.
VO_PRINTF(2) void html(FILE *page, const char *format, ...);

// The start of the page up to its body, with all its styles.
void html_head(FILE *page, const char *title);
// Those that neither passed nor declined.
int count_disqualified(const vo_db_tuning *tuning);
// One problem: its candidates against the default and the floor.
void html_problem(FILE *page, const vo_db_tuning *tuning, int number);
