/* Turns a camera's frame ids and time stamps into exposures on our CLOCK_MONOTONIC. */
#ifndef PD_BRIDGES_CAMERA_STAMPS_H
#define PD_BRIDGES_CAMERA_STAMPS_H

#include <stdbool.h>

#include "proto/client/connection.h"

/* What comes with a frame. */
struct stamp {
    uint64_t id;
    int64_t camera_ns;  /* on the camera's own clock; 0 if it has none */
    int64_t arrival_ns; /* of the frame's first bytes, on ours */
    int64_t duration_ns;
};

/* Of one acquisition. Starts as zeros. */
struct stamps {
    bool has_last;
    bool has_id_zero; /* the camera's ids wrap to 0, and not to 1 as GigE Vision has it */
    struct stamp last;
    uint64_t counter;
    int64_t start_ns;
    uint64_t clock_id;
    struct pd_remote_clocks clocks;
};

/* False for a frame that is not new. Otherwise *skipped is the number of ids since the last one that was. */
bool stamps_date(struct stamps *stamps, const struct stamp *stamp, struct pd_exposure *exposure, uint64_t *skipped);

#endif
