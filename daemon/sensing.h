/* The sensing thread: frames in, coefficients out.
 *
 * It writes no log. On lanes it also allocates nothing and takes no lock; ZeroMQ does both for each message. */
#ifndef PD_DAEMON_SENSING_H
#define PD_DAEMON_SENSING_H

#include "daemon/age.h"
#include "daemon/deadline.h"
#include "daemon/geometry_file.h"
#include "daemon/imaging.h"
#include "daemon/publisher.h"
#include "daemon/recorder/recorder.h"
#include "daemon/reference.h"
#include "kernels/math/warmth.h"

/* The worker's state. It owns none of what it points to. */
struct sensing {
    struct worker worker;
    struct generation *generation;
    struct counters *counters;
    struct intake *intake;
    struct publisher *publisher;
    struct imaging *imaging;
    struct recorder *recorder;
    struct geometry_file *geometry_file;
    struct pending_call *_Atomic pending_call;
    _Atomic int64_t housekeeping_ns; /* when it was last done, which is the thread's sign of life */
    struct average average;
    struct pd_warmth warmth;
    uint64_t skipped;       /* the count at the last pair */
    struct work preparing;  /* of the anchor and the recording, before the last wait */
    struct work explaining; /* the last result, if it was refused, by its residual */
    atomic_bool yields_gpu; /* while another thread allocates or frees there, which a waiting kernel would hold up */
};

enum pd_status sensing_step(void *state, struct pd_error *err);

/* For one other thread: has the sensing thread call `run` between two pairs, and waits for that. After PD_ERR_TIMEOUT,
 * for a solve that goes on and on or a deadline that has passed, `run` is never called. */
enum pd_status sensing_call(struct sensing *sensing, const struct deadline *deadline,
                            void (*run)(struct sensing *, void *argument), void *argument, struct pd_error *err);

/* For sensing_call, with a struct generation. */
void sensing_adopt(struct sensing *sensing, void *generation);

#endif
