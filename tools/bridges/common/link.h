/* What the bridges share: the sensor's config and sockets, the rule for a result to steer by, and the log. */
#ifndef PD_BRIDGES_LINK_H
#define PD_BRIDGES_LINK_H

#include "config/config.h"
#include "phasediv/client.h"
#include "proto/control/endpoints.h"

struct link {
    const char *config_path, *run_dir;
    struct pd_config config;
    struct endpoints endpoints;
};

/* An argp child for -c, --run-dir and the keys. Its input is a zeroed `struct link *`. */
extern const struct argp link_argp;

/* Loads the config, and defers signals. link_finish is due whatever the outcome. */
enum pd_status link_open(struct link *link, struct pd_error *err);

/* As command_finish, but a config that cannot work gives the status that a unit does not restart. */
int link_finish(struct link *link, enum pd_status status, const struct pd_error *err);

/* A negative `max_age_ms` leaves the client's own rule. */
enum pd_status link_subscribe(const struct link *link, struct pd_subscriber **results, int max_age_ms,
                              struct pd_error *err);

/* Why nothing may be steered by this subscriber's newest result, or NULL. Without a `result`, none has come. */
const char *link_objection(const struct pd_subscriber *results, const struct pd_coefficients_message *result);

/* Whether there is a daemon, and it is not paused. */
bool link_is_serving(const struct pd_subscriber *results);

/* A state that is told on standard error when it changes, but at most once a second. It starts as zeros. */
struct notice {
    char text[sizeof((struct pd_error *)0)->message];
    int64_t told_ns;
};
void notice_tell(struct notice *notice, const char *prefix, const char *text);

#endif
