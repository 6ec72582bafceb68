#include "daemon/phasedivd/access.h"

#include <string.h>

#include "daemon/phasedivd/log.h"

enum pd_status access_start(struct access *access, void *context, const struct pd_config *config,
                            const struct endpoints *endpoints, struct pd_error *err)
{
    (void)access, (void)context, (void)config, (void)err;
    for (int role = 0; role < ENDPOINT_ROLES; role++) {
        const char *endpoint = endpoints->of[role];
        if (strstr(endpoint, "tcp://") == endpoint && !strstr(endpoint, "//127.") && !strstr(endpoint, "//[::1]"))
            log_line(LOG_WARNING, "%s is open to the network, with no authentication", endpoint);
    }
    return PD_OK;
}

void access_stop(struct access *access)
{
    worker_release(&access->worker);
}
