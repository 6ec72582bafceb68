#include "tests/support/peer.h"

#include <stdlib.h>
#include <unistd.h>

static char folder[64];
char endpoint[128];
void *context, *daemon_socket;

void peer_set_up(void)
{
    snprintf(folder, sizeof folder, "/tmp/phasediv-test-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(endpoint, sizeof endpoint, "ipc://%s/socket", folder);
    ck_assert_ok(pd_context_open(&context, &err));
}

void peer_tear_down(void)
{
    pd_socket_close(&daemon_socket);
    pd_context_close(&context);
    unlink(pd_endpoint_path(endpoint));
    rmdir(folder);
}

void listen_as(int type)
{
    static const struct pd_socket_option options[] = { { ZMQ_RCVTIMEO, PATIENCE_MS }, { 0 } };
    ck_assert_ok(pd_socket_open(&daemon_socket, context, type, options, &err));
    ck_assert_ok(pd_socket_bind(daemon_socket, endpoint, &err));
}
