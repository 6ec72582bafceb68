/* What phasediv watch shows results with: the live table, and the preview's file. */
#ifndef PD_CLI_WATCH_PARTS_H
#define PD_CLI_WATCH_PARTS_H

#include <stdbool.h>

#include "phasediv/message.h"

/* ---- live_table.c ---- */

struct live_view {
    const char *status;                           /* the first line */
    const struct pd_heartbeat_message *daemon;    /* NULL if there is none */
    const struct pd_coefficients_message *result; /* NULL before the first */
    int64_t result_age_ns;
    bool stale;
};

void live_table_draw(const struct live_view *view);

/* ---- preview_file.c ---- */

/* Refuses a path that is not a PNG file's, that cannot be written, or that exists unless it `replaces`. */
enum pd_status preview_file_check(const char *path, bool replaces, struct pd_error *err);

/* Row 0 is at the top. The file takes its name only once it is whole, so a viewer may read it at any time. */
enum pd_status preview_file_save(const char *path, const struct pd_frame *picture, bool replaces, struct pd_error *err);

#endif
