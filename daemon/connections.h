/* The limits on what clients may take of the daemon: connections, and memory for what they send.
 * docs/operations.md#limits states them. */
#ifndef PD_DAEMON_CONNECTIONS_H
#define PD_DAEMON_CONNECTIONS_H

#include <sys/types.h>

#include "daemon/counters.h"
#include "proto/control/endpoints.h"

/* Call it before ZeroMQ starts. All that it is given must last until ZeroMQ has ended. *drained_ns changes whenever the
 * frame socket's queue has been read. */
void connections_limit(const struct endpoints *endpoints, int max_message_bytes, const _Atomic int64_t *drained_ns,
                       struct counters *counters);

/* For any thread. Each client then comes back by itself, and has its key judged anew. */
void connections_cut_keyed(void);

/* Tells one socket from another that later has its descriptor. 0 if it is none. */
ino_t socket_inode(int fd);

#endif
