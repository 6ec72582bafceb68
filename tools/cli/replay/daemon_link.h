/* replay's conversation with the daemon: numbered pairs out, and their results and images back.
 *
 * No call waits for an answer that cannot come: a daemon that dies, restarts or drops a pair is an error that says so.
 */
#ifndef PD_CLI_REPLAY_DAEMON_LINK_H
#define PD_CLI_REPLAY_DAEMON_LINK_H

#include "phasediv/client.h"
#include "proto/control/endpoints.h"

/* Starts as zeros, and daemon_link_close accepts it in any state. */
struct daemon_link {
    struct endpoints endpoints;
    struct pd_camera *camera;
    struct pd_subscriber *results, *images;
    uint64_t first_tag;
    struct pd_heartbeat_message baseline; /* from before the oldest pair that has no answer yet */
    int64_t sent_count;
    int64_t *sent_ns;                     /* of the latest pairs */
    int64_t answered_count, imaged_count; /* one more than the last pair that has a result, and an image */
    int64_t waiting_since_ns;
    int64_t foreign_results; /* for other senders, since then */
};

/* Waits a few seconds for a daemon at link->endpoints. */
enum pd_status daemon_link_open(struct daemon_link *link, bool with_images, struct pd_error *err);
void daemon_link_close(struct daemon_link *link);

/* Sends a pair, tagged and marked as replayed. Image motion counts from the link's first pair, and anew whenever
 * notes->motion_epoch changes. PD_ERR_TIMEOUT if the daemon takes none just now. */
enum pd_status daemon_link_send(struct daemon_link *link, const struct pd_pair *pair, int channel_count,
                                const struct pd_frame_notes *notes, struct pd_error *err);

/* When a pair was sent, or for one that very many have followed, when a later one was. */
int64_t daemon_link_sent_ns(const struct daemon_link *link, int64_t pair);

/* Waits up to `timeout_ms` for one message. If it is the result or the image of a pair of ours, *pair is its number,
 * and otherwise -1. PD_ERR_TIMEOUT if none came and all is well. */
enum pd_status daemon_link_receive(struct daemon_link *link, int timeout_ms, struct pd_message *message, int64_t *pair,
                                   struct pd_error *err);

#endif
