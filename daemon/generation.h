/* A config with all that is built from it. The daemon runs one, and builds the next beside it. */
#ifndef PD_DAEMON_GENERATION_H
#define PD_DAEMON_GENERATION_H

#include "daemon/intake.h"
#include "lib/pipeline/renderer.h"
#include "proto/shm/lane.h"

/* One sensor serves live and replayed pairs. This is all that it remembers of the kind that it is not serving. */
struct standby {
    bool serves_replayed;
    bool is_reset;
    uint32_t motion_epoch;
    size_t state_bytes;
    char *state, *spare; /* both in `memory` */
    char memory[];
};

/* A generation's config, for the recorder, which may need it for longer. It is too large to copy with each state. */
struct held_config {
    atomic_int holder_count;
    struct pd_config config;
};

/* Any thread may call these. The last release frees it. */
struct held_config *held_config_share(struct held_config *held);
void held_config_release(struct held_config *held);

struct generation {
    uint32_t number; /* from 1 */
    struct pd_pipeline pipeline;
    struct held_config *held_config;
    struct renderer *renderer;                /* NULL without images */
    struct standby *standby;                  /* goes with the sensor */
    struct pairing *pairings[INTAKE_SOURCES]; /* for the intake, which swaps them for those that it had */
};

/* Shares `config`. The sensor, restorer and renderer of `former`, which may be NULL, serve again if they would come out
 * the same, so that the lock is kept and the GPU is not disturbed. A NULL `backend` is the null solver. On failure
 * nothing is left. */
enum pd_status generation_create(struct generation **generation, const struct pd_config *config, const char *backend,
                                 const struct generation *former, struct pd_error *err);

/* For the sensing thread, when a pair is of the other kind than the last. It allocates nothing. */
enum pd_status generation_change_source(struct generation *generation, struct pd_error *err);

/* Lets the GPU read the frames of an open lane in place. A failure only costs time, and is logged. */
void generation_map_lane(struct generation *generation, const struct pd_lane *lane);

/* Spares what it has in common with `survivor`, which may be NULL. */
void generation_destroy(struct generation **generation, const struct generation *survivor);

#endif
