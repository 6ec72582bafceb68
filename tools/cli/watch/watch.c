/* phasediv watch: shows what a running daemon publishes. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/config.h"
#include "phasediv/client.h"
#include "phasediv/clock.h"
#include "proto/client/connection.h"
#include "proto/control/endpoints.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/report.h"
#include "tools/cli/common/shown_modes.h"
#include "tools/cli/watch/parts.h"

#define REDRAW_MS 100
#define CONNECTING_NS 1000000000 /* silence for this long after the start is not yet "no daemon" */

enum { OPTION_JSON = 0x100, OPTION_COUNT, OPTION_TIMEOUT, OPTION_PREVIEW };

struct watch {
    const char *config_path, *run_dir, *preview_path;
    int64_t wanted_count; /* 0: no end */
    double timeout_s;     /* 0: none */

    const char *endpoint;
    struct pd_subscriber *subscriber, *previews;
    int64_t preview_ns; /* when the last was saved; 0 before the first */
    struct report report;
    bool live;
    struct pd_coefficients_message result;
    float output_values[PD_MAX_OUTPUTS]; /* the result's, which is shown until the next one comes */
    int64_t result_count, start_ns, result_ns, drawn_ns;
    bool result_is_latest; /* no heartbeat has come since */
    char status[ENDPOINT_BYTES + 128];
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct watch *watch = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &watch->config_path;
        state->child_inputs[1] = &watch->run_dir;
        return 0;
    case OPTION_COUNT:
        watch->wanted_count = command_parse_integer(state, "--count", arg, 1, INT64_MAX);
        return 0;
    case OPTION_TIMEOUT:
        watch->timeout_s = command_parse_real(state, "--timeout", arg, 1e-3, 1e9);
        return 0;
    case OPTION_PREVIEW:
        watch->preview_path = arg;
        return 0;
    case OPTION_JSON:
        watch->report.json = true;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* Returns whether results are arriving. Away from a terminal, each change is told on standard error. */
static bool update_status(struct watch *watch)
{
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(watch->subscriber);
    const bool recent = watch->result_is_latest && pd_monotonic_ns() - watch->result_ns < CONNECTING_NS;
    const bool running = recent || (daemon && (daemon->state != PD_STATE_NO_FRAMES || watch->result_is_latest));
    const bool connecting = !daemon && !running && pd_monotonic_ns() - watch->start_ns < CONNECTING_NS;
    const char *prefix = running      ? "running:"
                         : daemon     ? "no frames: the daemon is idle at"
                         : connecting ? "connecting to"
                                      : "no daemon at";
    char status[sizeof watch->status];
    snprintf(status, sizeof status, "%s %s%s", prefix, watch->endpoint, pd_subscriber_hint(watch->subscriber));
    if (!watch->live && !connecting && strcmp(status, watch->status) != 0)
        command_note("%s", status);
    memcpy(watch->status, status, sizeof status);
    return running;
}

static bool has_all_results(const struct watch *watch)
{
    return watch->wanted_count && watch->result_count == watch->wanted_count;
}

static enum pd_status receive(struct watch *watch, struct pd_error *err)
{
    struct pd_message message;
    const enum pd_status status = pd_subscriber_next(watch->subscriber, REDRAW_MS, &message, err);
    if (status != PD_OK)
        return status == PD_ERR_TIMEOUT ? PD_OK : status;
    watch->result_is_latest = message.type == PD_MESSAGE_COEFFICIENTS;
    if (!watch->result_is_latest || has_all_results(watch))
        return PD_OK;
    watch->result = message.coefficients;
    struct pd_output *output = &watch->result.output;
    if (output->count)
        output->values = memcpy(watch->output_values, output->values, output->count * sizeof(float));
    watch->result_ns = pd_monotonic_ns();
    watch->result_count++;
    if (watch->live)
        return order_check_basis(watch->result.coefficients.basis, err);
    return report_print_message(&watch->report, &watch->result, (int64_t)(watch->result.stamp.sequence - 1), 0, err);
}

/* No more often than the table is drawn, so that encoding does not make the results fall behind. */
static enum pd_status save_preview(struct watch *watch, struct pd_error *err)
{
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(watch->subscriber);
    if (daemon && daemon->preview_rate_hz == 0)
        return pd_fail(err, PD_ERR_CONFIG, "the daemon publishes no previews, as its preview.rate_hz is 0");
    if (pd_monotonic_ns() - watch->preview_ns < (int64_t)REDRAW_MS * 1000000)
        return PD_OK;
    struct pd_message message;
    const enum pd_status status = pd_subscriber_newest(watch->previews, PD_MESSAGE_IMAGE, 0, &message, err);
    if (status != PD_OK || message.image.kind != PD_IMAGE_PREVIEW)
        return status == PD_ERR_TIMEOUT ? PD_OK : status;
    PD_TRY(preview_file_save(watch->preview_path, &message.image.image, watch->preview_ns || command_may_overwrite(),
                             err));
    watch->preview_ns = pd_monotonic_ns();
    return PD_OK;
}

static enum pd_status follow(struct watch *watch, struct pd_error *err)
{
    watch->start_ns = watch->result_ns = pd_monotonic_ns();
    for (bool done = false; !done && !command_interrupted();) {
        PD_TRY(receive(watch, err));
        if (watch->previews)
            PD_TRY(save_preview(watch, err));
        done = has_all_results(watch) && (!watch->previews || watch->preview_ns);
        const bool running = update_status(watch);
        const int64_t now_ns = pd_monotonic_ns(), age_ns = now_ns - watch->result_ns;
        if (watch->live && (done || now_ns - watch->drawn_ns >= (int64_t)REDRAW_MS * 1000000)) {
            watch->drawn_ns = now_ns;
            live_table_draw(&(struct live_view){ watch->status, pd_subscriber_daemon(watch->subscriber),
                                                 watch->result_count ? &watch->result : NULL, age_ns, !running });
        }
        if (!done && watch->timeout_s > 0 && (double)age_ns > watch->timeout_s * 1e9)
            return pd_fail(err, PD_ERR_TIMEOUT, "no %s for %g s (%s)", has_all_results(watch) ? "preview" : "result",
                           watch->timeout_s, watch->status);
    }
    return PD_OK;
}

static enum pd_status open_previews(struct watch *watch, const char *endpoint, struct pd_error *err)
{
    PD_TRY(command_protect_input(watch->preview_path, watch->config_path, err));
    PD_TRY(preview_file_check(watch->preview_path, command_may_overwrite(), err));
    command_defer_signals();
    PD_TRY(pd_subscriber_open(&watch->previews, endpoint, err));
    pd_subscriber_set_max_age(watch->previews, -1);
    return PD_OK;
}

static enum pd_status run(struct watch *watch, struct endpoints *endpoints, struct pd_error *err)
{
    struct pd_config config;
    if (watch->config_path) {
        PD_TRY(pd_config_load(&config, watch->config_path, err));
        pd_config_release(&config); /* only the sockets matter */
    }
    PD_TRY(endpoints_resolve(endpoints, watch->config_path ? &config.sockets : NULL, watch->run_dir,
                             ENDPOINTS_FOR_CLIENT, err));
    watch->endpoint = endpoints->of[ENDPOINT_COEFFICIENTS];
    const char *terminal = getenv("TERM");
    watch->live = !watch->report.json && isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    if (watch->preview_path && watch->config_path && config.preview.rate_hz == 0)
        return pd_fail(err, PD_ERR_CONFIG, "%s: there are no previews, as preview.rate_hz is 0", watch->config_path);
    if (watch->preview_path)
        PD_TRY(open_previews(watch, endpoints->of[ENDPOINT_PREVIEWS], err));
    PD_TRY(pd_subscriber_open(&watch->subscriber, watch->endpoint, err));
    return follow(watch, err);
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "json", OPTION_JSON, NULL, 0, "Print one JSON line a result, and nothing else", 0 },
            { "count", OPTION_COUNT, "N", 0, "Stop after N results", 0 },
            { "timeout", OPTION_TIMEOUT, "SECONDS", 0, "Fail when no result has come for this long", 0 },
            { "preview", OPTION_PREVIEW, "OUT.png", 0, "Subscribe to the previews, and keep the newest in this file",
              0 },
            { 0 },
        },
    .parser = parse_option,
    .doc = "Shows the results of a running phasedivd: a live table at a terminal, and otherwise each in turn.\v"
           "It says \"no frames\" while the daemon is idle and \"no daemon\" while there is none, and keeps waiting. "
           "The config is needed only if it names the sockets.\n\n"
           "Examples:\n"
           "  phasediv watch\n"
           "  phasediv watch --run-dir /run/phasediv/bench\n"
           "  phasediv watch -c sensor.cfg --key loop.key_secret --server-key sensor.key\n"
           "  phasediv watch --count 1 --preview now.png\n"
           "  phasediv watch -c sensor.cfg --json --count 100 --timeout 5 > results.jsonl",
    .children = (const struct argp_child[]){ { .argp = &command_optional_config_argp },
                                             { .argp = &run_dir_argp },
                                             { .argp = &command_overwrite_argp },
                                             { .argp = &order_argp },
                                             { 0 } },
};

int command_watch(int argc, char **argv)
{
    struct watch watch = { 0 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &watch) != 0)
        return COMMAND_EXIT_USAGE;
    struct endpoints endpoints;
    struct pd_error err = { 0 };
    const enum pd_status status = run(&watch, &endpoints, &err);
    pd_subscriber_close(&watch.subscriber);
    pd_subscriber_close(&watch.previews);
    return command_finish(status, &err);
}
