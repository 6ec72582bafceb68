/* phasediv ctl: one command to a running daemon. */
#include <string.h>

#include "config/config.h"
#include "proto/control/endpoints.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/ctl/parts.h"

enum { OPTION_JSON = 0x100, OPTION_ENDPOINT, OPTION_AVERAGE, OPTION_TIMEOUT, OPTION_REPLAYED, OPTION_CLEAR };

struct arguments {
    const char *config_path, *run_dir, *endpoint;
    bool json, clears, has_averaging_option;
    char typed_command[64]; /* the command as typed */
    struct control_request request;
};

static void choose_command(struct arguments *arguments, const struct argp_state *state)
{
    static const char *const typed[CONTROL_COMMANDS] = {
        [CONTROL_STATUS] = "status",
        [CONTROL_RELOAD] = "reload",
        [CONTROL_PAUSE] = "pause",
        [CONTROL_RESUME] = "resume",
        [CONTROL_RESET] = "reset",
        [CONTROL_SET_REFERENCE] = "set-reference",
        [CONTROL_RECORD_START] = "record start",
        [CONTROL_RECORD_STOP] = "record stop",
        [CONTROL_RECORD_SAVE] = "record save",
    };
    enum control_command command = 0;
    while (command < CONTROL_COMMANDS && !(typed[command] && strcmp(typed[command], arguments->typed_command) == 0))
        command++;
    if (command == CONTROL_COMMANDS)
        argp_error(state,
                   "'%s' is no command; expected status, reload, pause, resume, reset, set-reference, or record "
                   "with start, stop or save",
                   arguments->typed_command);
    if ((arguments->clears || arguments->has_averaging_option) && command != CONTROL_SET_REFERENCE)
        argp_error(state, "--average, --timeout, --replayed and --clear are for set-reference");
    if (arguments->clears && arguments->has_averaging_option)
        argp_error(state, "--clear measures nothing, so it takes no --average, --timeout or --replayed");
    if (arguments->endpoint && (arguments->config_path || arguments->run_dir))
        argp_error(state, "--endpoint names the daemon by itself; leave out -c and --run-dir");
    arguments->request.command = arguments->clears ? CONTROL_CLEAR_REFERENCE : command;
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    struct control_request *request = &arguments->request;
    const size_t used = strlen(arguments->typed_command);
    arguments->has_averaging_option |= key == OPTION_AVERAGE || key == OPTION_TIMEOUT || key == OPTION_REPLAYED;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &arguments->config_path;
        state->child_inputs[1] = &arguments->run_dir;
        return 0;
    case OPTION_JSON:
        arguments->json = true;
        return 0;
    case OPTION_ENDPOINT:
        arguments->endpoint = arg;
        return 0;
    case OPTION_AVERAGE:
        request->average_count = (int)command_parse_integer(state, "--average", arg, 1, CONTROL_MAX_AVERAGE);
        return 0;
    case OPTION_TIMEOUT:
        request->timeout_s = command_parse_real(state, "--timeout", arg, CONTROL_MIN_TIMEOUT_S, CONTROL_MAX_TIMEOUT_S);
        return 0;
    case OPTION_REPLAYED:
        request->takes_replayed = true;
        return 0;
    case OPTION_CLEAR:
        arguments->clears = true;
        return 0;
    case ARGP_KEY_ARG:
        snprintf(arguments->typed_command + used, sizeof arguments->typed_command - used, "%s%s", used ? " " : "", arg);
        return 0;
    case ARGP_KEY_NO_ARGS:
        argp_usage(state);
        return 0;
    case ARGP_KEY_END:
        choose_command(arguments, state);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static enum pd_status find_daemon(const struct arguments *arguments, struct endpoints *endpoints, struct pd_error *err)
{
    if (arguments->endpoint) {
        snprintf(endpoints->of[ENDPOINT_CONTROL], ENDPOINT_BYTES, "%s", arguments->endpoint);
        return endpoint_add_client_keys(endpoints->of[ENDPOINT_CONTROL], err);
    }
    struct pd_config config;
    struct pd_error why;
    if (arguments->config_path && pd_config_load(&config, arguments->config_path, &why) != PD_OK)
        return pd_fail(err, why.status, "%s\nNothing was sent. Without -c, --run-dir or --endpoint finds the daemon.",
                       why.message);
    if (arguments->config_path)
        pd_config_release(&config); /* only the sockets matter */
    return endpoints_resolve(endpoints, arguments->config_path ? &config.sockets : NULL, arguments->run_dir,
                             ENDPOINTS_FOR_CLIENT, err);
}

static enum pd_status run(const struct arguments *arguments, json_t **reply, struct pd_error *err)
{
    struct endpoints endpoints;
    PD_TRY(find_daemon(arguments, &endpoints, err));
    PD_TRY(exchange_ask(endpoints.of[ENDPOINT_CONTROL], &arguments->request, reply, err));
    if (command_interrupted() && !json_object_get(*reply, "reference_nm")) /* or else Ctrl-C came too late */
        return PD_OK;
    if (arguments->json) {
        json_dumpf(*reply, stdout, JSON_REAL_PRECISION(9));
        putchar('\n');
    }
    const char *reason = json_string_value(json_object_get(*reply, "error"));
    if (!json_is_true(json_object_get(*reply, "ok")))
        return pd_fail(err, PD_ERR_INPUT, "%s", reason ? reason : "refused");
    if (!arguments->json)
        replies_print(arguments->request.command, *reply);
    return PD_OK;
}

int command_ctl(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "json", OPTION_JSON, NULL, 0, "Print the daemon's reply as one JSON line", 0 },
        { "endpoint", OPTION_ENDPOINT, "ENDPOINT", 0, "The control socket, as ipc://PATH or tcp://HOST:PORT", 0 },
        { .doc = "For set-reference:", .group = 1 },
        { "average", OPTION_AVERAGE, "N", 0, "Take the mean of this many valid results (default: 100)", 0 },
        { "timeout", OPTION_TIMEOUT, "SECONDS", 0, "Give up after this long (default: 60)", 0 },
        { "replayed", OPTION_REPLAYED, NULL, 0, "Count results from replayed frames too", 0 },
        { "clear", OPTION_CLEAR, NULL, 0, "Go back to the config's reference", 0 },
        { 0 },
    };
    static const struct argp_child children[] = { { .argp = &command_optional_config_argp },
                                                  { .argp = &run_dir_argp },
                                                  { 0 } };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "status|reload|pause|resume|reset\nset-reference [--average N | --clear]\nrecord start|stop|save",
        .doc = "Sees and changes what a running daemon does.\v"
               "status prints the state, rates, latency and counters. reload takes up the config file anew; a bad one "
               "is refused, and the old one runs on. pause drops every pair until resume, also after a restart. reset "
               "makes the next pair "
               "start from zero. set-reference measures the wavefront to subtract, and keeps it across restarts. "
               "record starts or stops a recording, or saves the last seconds from memory.\n\n"
               "Examples:\n"
               "  phasediv ctl status\n"
               "  phasediv ctl --run-dir /run/phasediv/bench reload\n"
               "  phasediv ctl set-reference --average 500",
        .children = children,
    };
    struct arguments arguments = { .request = control_request_of(CONTROL_STATUS) };
    if (argp_parse(&argp, argc, argv, 0, NULL, &arguments) != 0)
        return COMMAND_EXIT_USAGE;
    json_t *reply = NULL;
    struct pd_error err = { 0 };
    const enum pd_status status = run(&arguments, &reply, &err);
    json_decref(reply);
    return command_finish(status, &err);
}
