/* A camera on a clock and a subscriber, each on its own thread, talking to the private daemon through the C client. */
#ifndef PD_BENCH_SERVICE_TRAFFIC_H
#define PD_BENCH_SERVICE_TRAFFIC_H

#include "tools/bench/service/private_daemon.h"
#include "tools/bench/tally.h"

struct traffic_plan {
    const struct workload *workload;
    double rate_hz, seconds;
    bool waits_for_results; /* no pair is sent before the last is answered, whatever that does to the rate */
    bool with_images;       /* a second subscriber takes them */
    bool null_solver;       /* otherwise every result is checked against the workload */
};

/* Of the pairs that were sent after the warm-up. */
struct traffic_record {
    struct latency in_daemon;  /* receipt to publication, by the messages' own times */
    struct latency round_trip; /* from the commit of a filled buffer to the subscriber's receipt */
    struct tally tally;        /* empty for a null solver */
    int64_t sent, answered, images;
    double seconds;
};

struct traffic;

/* Waits until the daemon takes frames. Both arguments must outlive the traffic. */
enum pd_status traffic_open(struct traffic **traffic, struct private_daemon *daemon, const struct cores *cores,
                            struct pd_error *err);
void traffic_close(struct traffic **traffic);

/* A closed loop starts with its lead-in. The record lasts until the next run. */
enum pd_status traffic_run(struct traffic *traffic, const struct traffic_plan *plan,
                           const struct traffic_record **record, struct pd_error *err);

#endif
