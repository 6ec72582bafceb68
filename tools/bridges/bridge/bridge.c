/* phasediv bridge: its options, and a thread for each direction. */
#include <pthread.h>
#include <string.h>

#include "tools/bridges/bridge/parts.h"
#include "tools/cli/commands.h"

enum { OPTION_OUT = 0x100, OPTION_EXPOSURE, OPTION_MAX_AGE, OPTION_WAIT };

static enum vigil_policy parse_wait(const char *text, const struct argp_state *state)
{
    static const char *const names[] = { [VIGIL_AUTO] = "auto", [VIGIL_SPIN] = "spin", [VIGIL_BLOCK] = "block" };
    for (enum vigil_policy policy = VIGIL_AUTO; policy <= VIGIL_BLOCK; policy++)
        if (strcmp(text, names[policy]) == 0)
            return policy;
    argp_error(state, "--wait is '%s'; expected auto, spin or block", text);
    return VIGIL_AUTO;
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct bridge *bridge = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &bridge->link;
        return 0;
    case OPTION_OUT:
        bridge->prefix = arg;
        return 0;
    case OPTION_EXPOSURE:
        bridge->exposure_ns = (int64_t)(1e6 * command_parse_real(state, "--exposure", arg, 1e-3, 3.6e6));
        return 0;
    case OPTION_MAX_AGE:
        bridge->max_age_ms = (int)command_parse_integer(state, "--max-age", arg, 1, 600000);
        return 0;
    case OPTION_WAIT:
        bridge->wait = parse_wait(arg, state);
        return 0;
    case ARGP_KEY_ARG:
        if (bridge->input_count == PD_MAX_CHANNELS)
            argp_error(state, "more than %d streams; name one for each channel", PD_MAX_CHANNELS);
        for (int i = 0; i < bridge->input_count; i++)
            if (strcmp(bridge->inputs[i], arg) == 0)
                argp_error(state, "'%s' is named twice; name a stream that has all the channels only once", arg);
        bridge->inputs[bridge->input_count++] = arg;
        return 0;
    case ARGP_KEY_END:
        if (!bridge->input_count && !bridge->prefix)
            argp_error(state, "nothing to do; name the cameras' streams, or give --out NAME, or both");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "out", OPTION_OUT, "NAME", 0, "Write results to NAME_modes, NAME_sigma, NAME_output and NAME_status", 0 },
            { "exposure", OPTION_EXPOSURE, "MS", 0,
              "How long before a frame's time its light begins (default: the frame period)", 0 },
            { "max-age", OPTION_MAX_AGE, "MS", 0,
              "Write no result of older light (default: 100, and the bench's own pace)", 0 },
            { "wait", OPTION_WAIT, "HOW", 0,
              "'spin' keeps a core busy for each direction, and 'block' none, but takes time to wake (default: auto)",
              0 },
            { 0 },
        },
    .parser = parse_option,
    .args_doc = "[STREAM...]",
    .doc =
        "Joins phasedivd to ImageStreamIO streams, as cacao and MagAO-X have them: frames in, and results out.\v"
        "Name one stream that has all the channels, or one for each. A stream is a path, or a name in "
        "$MILK_SHM_DIR, else /milk/shm, else /tmp. Only NAME_status is written for a result that is invalid or "
        "old.\n\n"
        "'auto' spins while frames flow at over 20 Hz, or else when one is due. It only sleeps if it may use under six "
        "cores, has a real-time priority, or finds that others need its core.\n\n"
        "Examples:\n"
        "  phasediv bridge -c sensor.cfg camsci1 camsci2 --out fpwfs\n"
        "  phasediv bridge -c split.cfg --run-dir /run/phasediv/bench camlowfs",
    .children = (const struct argp_child[]){ { .argp = &link_argp }, { .argp = &command_overwrite_argp }, { 0 } },
};

struct outward {
    struct bridge *bridge;
    struct pd_error err;
    enum pd_status status;
};

static void *run_outward(void *argument)
{
    struct outward *outward = argument;
    outward->status = results_run(outward->bridge, &outward->err);
    outward->bridge->has_ended = true;
    return NULL;
}

static enum pd_status run(struct bridge *bridge, struct pd_error *err)
{
    PD_TRY(link_open(&bridge->link, err));
    bridge->wait = vigil_settle(bridge->wait, bridge->link.config.realtime.cpu);
    if (!bridge->input_count || !bridge->prefix)
        return bridge->prefix ? results_run(bridge, err) : frames_run(bridge, err);
    struct outward outward = { .bridge = bridge };
    pthread_t thread;
    const int error = pthread_create(&thread, NULL, run_outward, &outward);
    if (error)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot start a thread: %s", strerror(error));
    const enum pd_status status = frames_run(bridge, err);
    bridge->has_ended = true;
    pthread_join(thread, NULL);
    if (status == PD_OK)
        *err = outward.err;
    return status == PD_OK ? outward.status : status;
}

int command_bridge(int argc, char **argv)
{
    struct bridge bridge = { .max_age_ms = -1 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &bridge) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_error err = { 0 };
    const enum pd_status status = run(&bridge, &err);
    return link_finish(&bridge.link, status, &err);
}
