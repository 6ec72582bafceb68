/* The sensing thread: frames in, coefficients out. It writes no log. On lanes it also allocates nothing and takes no
 * lock; ZeroMQ does both for each message. */
#ifndef PD_PHASEDIVD_SENSING_H
#define PD_PHASEDIVD_SENSING_H

#include "daemon/phasedivd/imaging.h"
#include "daemon/phasedivd/publisher.h"

/* The worker's state. It owns none of what it points to. */
struct sensing {
    struct worker worker;
    const struct pd_config *config;
    struct pd_sensor *sensor; /* NULL under the null solver */
    struct tally *tally;
    struct intake *intake;
    struct publisher *publisher;
    struct imaging *imaging;
    uint32_t motion_epoch; /* of the last pair that was answered */
    int64_t chores_ns;     /* when they were last done */
    float output_values[PD_MAX_OUTPUTS];
};

enum pd_status sensing_step(void *state, struct pd_error *err);

#endif
