/* A bare ZeroMQ socket in a scratch folder, which stands for the daemon in the client's tests. */
#ifndef PD_TESTS_SUPPORT_PEER_H
#define PD_TESTS_SUPPORT_PEER_H

#include "proto/client/socket.h"
#include "tests/support/suite.h"

#define PATIENCE_MS 30000

extern char endpoint[128];
extern void *context, *daemon_socket;

/* A checked fixture. */
void peer_set_up(void);
void peer_tear_down(void);

/* Binds `daemon_socket`, of this ZeroMQ type, to `endpoint`. */
void listen_as(int type);

#endif
