/* Where the mirror is the diversity: the FITS image of --mirror, with a row for each frame. A row is the wavefront that
 * the mirror added to that frame, by mode, in nm. */
#ifndef PD_CLI_COMMON_MIRROR_LOG_H
#define PD_CLI_COMMON_MIRROR_LOG_H

#include "config/config.h"

#define MIRROR_LOG_HELP                                                                                                \
    "With estimator.mirror_frames: an image of the wavefront that the mirror added, in nm, with a row for each frame " \
    "and a column for each mode, from mode 2 or 4"

/* Starts as zeros, and mirror_log_free accepts it in any state. */
struct mirror_log {
    float *rows;
    int64_t row_count;
    struct pd_modes change; /* the last that was asked for */
};

/* Does nothing for a NULL path. */
enum pd_status mirror_log_read(struct mirror_log *log, const char *path, const struct pd_config *config,
                               int64_t frame_count, struct pd_error *err);
void mirror_log_free(struct mirror_log *log);

/* From the frame before to this one, which counts on through any loops. It has no modes where there is no log. */
const struct pd_modes *mirror_log_change(struct mirror_log *log, int64_t frame);

#endif
