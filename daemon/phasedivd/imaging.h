/* The image thread: restores the newest answered pair, at a limited rate, while someone subscribes. */
#ifndef PD_PHASEDIVD_IMAGING_H
#define PD_PHASEDIVD_IMAGING_H

#include "daemon/phasedivd/intake.h"
#include "daemon/phasedivd/worker.h"
#include "phasediv/sensor.h"

struct image_job {
    struct pixel_hold hold;
    struct pd_pair pair;
    struct pd_result result;
    struct pd_stamp stamp;
};

struct imaging {
    struct worker worker;
    struct tally *tally;
    void *socket;
    struct pd_restorer *restorer; /* NULL while images are turned off */
    int width_px, height_px;
    int topic_count; /* subscriptions that an image would match */
    int64_t interval_ns, next_image_ns;
    /* A triple buffer: each thread has a job of its own, and swaps it for the one in between. */
    struct image_job jobs[INTAKE_SPARE_HOLDS];
    int offering, restoring;
    atomic_int between;
    _Atomic int64_t offered_ns;
    atomic_bool wants_ring; /* at the next offer */
    uint8_t *message_bytes;
    size_t message_capacity;
};

/* `imaging` starts as zeros, and imaging_close accepts it in any state, once its worker has stopped. */
enum pd_status imaging_create(struct imaging *imaging, const struct pd_config *config, const char *backend,
                              struct tally *tally, struct pd_error *err);
enum pd_status imaging_bind(struct imaging *imaging, void *context, const char *endpoint, struct pd_error *err);
void imaging_close(struct imaging *imaging);

/* For the sensing thread. If an image is wanted it takes the arrival's pixels, without copying or waiting. */
void imaging_offer(struct imaging *imaging, struct arrival *arrival, const struct pd_result *result,
                   const struct pd_stamp *stamp);

#endif
