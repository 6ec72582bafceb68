/* The command thread: carries out, one at a time, the commands that wait for a solve, a file or a new sensor. */
#ifndef PD_DAEMON_COMMAND_QUEUE_H
#define PD_DAEMON_COMMAND_QUEUE_H

#include "daemon/requests.h"

/* Whom a reply goes to: the parts of a request that come before its text. */
#define ENVELOPE_PARTS 4
struct envelope {
    int part_count;
    struct {
        size_t size;
        uint8_t bytes[256];
    } parts[ENVELOPE_PARTS];
};

/* It passes between the threads as one message. */
struct order {
    struct envelope from;
    struct control_request request;
    struct deadline deadline;
};

/* As deadline_check. A failure is logged, since its client may never hear of it. */
enum pd_status order_check(const struct order *order, struct pd_error *err);

/* Takes `members`. A client that has gone, or does not read, loses its reply. */
void reply_send(void *socket, const struct envelope *to, enum pd_status status, json_t *members,
                const struct pd_error *why);

struct command_queue {
    struct worker worker;
    void *socket;
    struct requests requests;
    struct envelope waiting; /* for the end of set-reference */
    struct envelope waiting_for_disk;
    atomic_bool owes_reload;
};

/* Also opens *other_end, the caller's socket, which takes orders and gives replies. `queue` starts as zeros, and
 * command_queue_close accepts it in any state. */
enum pd_status command_queue_open(struct command_queue *queue, void **other_end, void *context,
                                  struct components *components, struct pd_error *err);
void command_queue_close(struct command_queue *queue);

/* For the main thread. The outcome goes to the log. */
void command_queue_ask_reload(struct command_queue *queue);

#endif
