// Writing the report's page.
#pragma once

#include "db/db.h"
#include "plans/line.h"

#include <stdio.h>

// As fprintf, but escapes each %s. Besides that, it knows %d, %% and a double's formats.
VO_PRINTF(2) void html(FILE *page, const char *format, ...);
void html_kernel(FILE *page, const char *variant, const char *config);

// The start of the page up to its body, with all its styles.
void html_head(FILE *page, const char *title);
// Those that neither passed nor declined.
int count_disqualified(const vo_db_tuning *tuning);
// One problem: its candidates against the default and the floor.
void html_problem(FILE *page, const vo_db_tuning *tuning, int number);
// A line that has several steps: their winners, for the device and preference of its largest.
visops_status html_steps(FILE *page, vo_db *db, const vo_line *line, const vo_db_tuning *largest);
