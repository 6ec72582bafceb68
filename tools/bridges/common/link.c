/* Options, start and end of a bridge, and its verdict on a result. */
#include "tools/bridges/common/link.h"

#include <poll.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "phasediv/clock.h"
#include "tools/cli/common/command.h"

#define NOTICE_NS 1000000000

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    (void)arg;
    struct link *link = state->input;
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    state->child_inputs[0] = &link->config_path;
    state->child_inputs[1] = &link->run_dir;
    return 0;
}

const struct argp link_argp = {
    .parser = parse_option,
    .children = (const struct argp_child[]){ { .argp = &command_config_argp }, { .argp = &run_dir_argp }, { 0 } },
};

enum pd_status link_open(struct link *link, struct pd_error *err)
{
    PD_TRY(pd_config_load(&link->config, link->config_path, err));
    command_defer_signals();
    return endpoints_resolve(&link->endpoints, &link->config.sockets, link->run_dir, ENDPOINTS_FOR_CLIENT, err);
}

int link_finish(struct link *link, enum pd_status status, const struct pd_error *err)
{
    pd_config_release(&link->config);
    const int exit_status = command_finish(status, err);
    return status == PD_ERR_CONFIG ? EX_CONFIG : exit_status;
}

enum pd_status link_subscribe(const struct link *link, struct pd_subscriber **results, int max_age_ms,
                              struct pd_error *err)
{
    PD_TRY(pd_subscriber_open(results, link->endpoints.of[ENDPOINT_COEFFICIENTS], err));
    if (max_age_ms >= 0)
        pd_subscriber_set_max_age(*results, max_age_ms);
    return PD_OK;
}

bool link_is_serving(const struct pd_subscriber *results)
{
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(results);
    return daemon && daemon->state != PD_STATE_PAUSED;
}

const char *link_objection(const struct pd_subscriber *results, const struct pd_coefficients_message *result)
{
    if (!link_is_serving(results))
        return pd_subscriber_daemon(results) ? "the sensor is paused" : "there is no daemon";
    if (!result)
        return pd_subscriber_daemon(results)->state == PD_STATE_NO_FRAMES
                   ? "the daemon has no frames"
                   : "no result is recent enough; a slow bench needs --max-age";
    const uint32_t flags = result->stamp.flags & (result->stamp.valid ? PD_FLAG_LATE | PD_FLAG_NOT_SOLVED : ~0u);
    const struct pd_flag_text *flag = flags ? pd_flag_text(__builtin_ctz(flags)) : NULL;
    return flag ? flag->meaning : result->stamp.valid ? NULL : "the result is invalid";
}

void notice_tell(struct notice *notice, const char *prefix, const char *text)
{
    if (strcmp(notice->text, text) == 0 || (notice->told_ns && pd_monotonic_ns() - notice->told_ns < NOTICE_NS))
        return;
    notice->told_ns = pd_monotonic_ns();
    /* A log that nobody reads must hold up neither the work nor a stop. */
    if (poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, 0) != 1)
        return;
    snprintf(notice->text, sizeof notice->text, "%s", text);
    fprintf(stderr, "phasediv: %s%s\n", prefix, text);
}
