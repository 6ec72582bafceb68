/* The coefficient socket or lane, which also carries the heartbeat.
 *
 * It belongs to the sensing thread, which sends heartbeats between pairs. While it computes it lends the socket out,
 * and once a solve has lasted long the main thread sends those that fall due. A short solve is never disturbed; a long
 * one may have to wait for one non-blocking send. */
#ifndef PD_DAEMON_PUBLISHER_H
#define PD_DAEMON_PUBLISHER_H

#include "config/config.h"
#include "daemon/counters.h"
#include "proto/shm/results.h"

struct publisher {
    void *socket;
    struct pd_lane_writer writer; /* used if there is no socket */
    int output_room;              /* of that lane */
    struct counters *counters;
    struct pd_message heartbeat; /* its constant fields are the daemon's identity */
    atomic_int interval_ms;
    _Atomic int64_t heartbeat_due_ns;
    _Atomic int64_t lent_ns; /* when the socket was lent, or one of publisher.c's two markers */
};

/* `publisher` starts as zeros, and publisher_close accepts it in any state. */
enum pd_status publisher_init(struct publisher *publisher, const char *backend, struct counters *counters,
                              struct pd_error *err);
/* One of these follows. The lane has been claimed, and stays the caller's. */
enum pd_status publisher_bind(struct publisher *publisher, void *context, const char *endpoint, struct pd_error *err);
enum pd_status publisher_open_lane(struct publisher *publisher, struct pd_lane *lane, int output_count,
                                   struct pd_error *err);
void publisher_close(struct publisher *publisher);

/* For the sensing thread, while it holds the socket. A subscriber that is not keeping up loses the message. */
enum pd_status publisher_send(struct publisher *publisher, const struct pd_message *message, struct pd_error *err);
/* Sets what the heartbeat says of the config, and makes one due. */
void publisher_adopt(struct publisher *publisher, const struct pd_config *config, uint32_t generation);
/* Makes a heartbeat due. For any thread. */
void publisher_request_heartbeat(struct publisher *publisher);
/* Sends a heartbeat if one is due, if someone has just subscribed, or if images or previews have come to be wanted or
 * ceased to. */
enum pd_status publisher_send_due_heartbeat(struct publisher *publisher, int64_t now_ns, struct pd_error *err);

void publisher_lend(struct publisher *publisher, int64_t now_ns);
void publisher_reclaim(struct publisher *publisher);

/* For any thread: whether the daemon is in the middle of a long solve. */
bool publisher_is_long_lent(const struct publisher *publisher);

/* For the main thread. */
enum pd_status publisher_cover_heartbeat(struct publisher *publisher, struct pd_error *err);
/* Says that the daemon is stopping, once the sensing thread has ended or is past waiting for. */
void publisher_announce_stop(struct publisher *publisher, bool sensing_ended);

#endif
