/* Aravis also listens for broadcasts, whatever interface it is given, and would answer anyone on the network. It goes
 * on without a port that it cannot bind, so that one is held while the camera starts. */
#include "tools/bridges/testbed/loopback.h"

#include <arpa/inet.h>
#include <errno.h>
#include <unistd.h>

#define GVCP_PORT 3956

static enum pd_status hold_port(int *fd, in_addr_t host, struct pd_error *err)
{
    const struct sockaddr_in address = { .sin_family = AF_INET,
                                         .sin_port = htons(GVCP_PORT),
                                         .sin_addr = { htonl(host) } };
    *fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (*fd >= 0 && bind(*fd, (const struct sockaddr *)&address, sizeof address) == 0)
        return PD_OK;
    const int cause = errno;
    if (*fd >= 0)
        close(*fd);
    return pd_fail(err, PD_ERR_SYSTEM, "cannot take UDP port %d: %s%s", GVCP_PORT, g_strerror(cause),
                   cause == EADDRINUSE ? "; stop the simulated camera that has it" : "");
}

enum pd_status loopback_camera_open(ArvGvFakeCamera **camera, const char *genicam_path, struct pd_error *err)
{
    *camera = NULL;
    int fd;
    PD_TRY(hold_port(&fd, INADDR_LOOPBACK, err));
    close(fd);
    PD_TRY(hold_port(&fd, INADDR_BROADCAST, err));
    *camera = arv_gv_fake_camera_new_full(LOOPBACK_ADDRESS, "testbed", genicam_path);
    close(fd);
    if (arv_gv_fake_camera_is_running(*camera))
        return PD_OK;
    g_clear_object(camera);
    return pd_fail(err, PD_ERR_SYSTEM, "no interface has the address " LOOPBACK_ADDRESS);
}
