/* phasediv loop: its options, and its start. */
#include <string.h>

#include "tools/bridges/loop/parts.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"

#define MAX_COMMAND 1e15

enum {
    OPTION_MIRROR = 0x100,
    OPTION_CREATE,
    OPTION_STROKE,
    OPTION_SLEW,
    OPTION_SETTLE,
    OPTION_GAIN,
    OPTION_LEAK,
    OPTION_RESPONSE,
    OPTION_MAX_AGE,
    OPTION_POKE,
    OPTION_SAVE,
};

struct job {
    struct loop loop;
    const char *response_path;
    int max_age_ms;
};

static void parse_stroke(struct limits *limits, char *text, const struct argp_state *state)
{
    char low[64] = "";
    const char *colon = strchr(text, ':');
    if (colon)
        snprintf(low, sizeof low, "%.*s", (int)(colon - text), text);
    limits->high = command_parse_real(state, "--stroke", colon ? colon + 1 : text, -MAX_COMMAND, MAX_COMMAND);
    limits->low = colon ? command_parse_real(state, "--stroke", low, -MAX_COMMAND, MAX_COMMAND) : -limits->high;
    if (!(limits->low < limits->high))
        argp_error(state, "--stroke is '%s'; expected a positive number, or LOW:HIGH such as 0:1", text);
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct job *job = state->input;
    struct loop *loop = &job->loop;
    struct mirror *mirror = &loop->mirror;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &loop->link;
        return 0;
    case OPTION_MIRROR:
        mirror->name = arg;
        return 0;
    case OPTION_CREATE:
        mirror->may_create = true;
        return 0;
    case OPTION_STROKE:
        parse_stroke(&mirror->limits, arg, state);
        return 0;
    case OPTION_SLEW:
        mirror->limits.slew = command_parse_real(state, "--slew", arg, 1 / MAX_COMMAND, MAX_COMMAND);
        return 0;
    case OPTION_SETTLE:
        mirror->moves.settle_ns = (int64_t)(1e6 * command_parse_real(state, "--settle", arg, 0, MOVES_MAX_SETTLE_MS));
        return 0;
    case OPTION_GAIN:
        loop->gain = command_parse_real(state, "--gain", arg, 0, 1);
        return 0;
    case OPTION_LEAK:
        loop->leak = command_parse_real(state, "--leak", arg, 0, 1);
        return 0;
    case OPTION_RESPONSE:
        job->response_path = arg;
        return 0;
    case OPTION_MAX_AGE:
        job->max_age_ms = (int)command_parse_integer(state, "--max-age", arg, 1, 600000);
        return 0;
    case OPTION_POKE:
        loop->poke = command_parse_real(state, "--poke", arg, 1 / MAX_COMMAND, MAX_COMMAND);
        mirror->takes_any_size = true;
        return 0;
    case OPTION_SAVE:
        loop->poke_prefix = arg;
        return 0;
    case ARGP_KEY_END:
        if (!mirror->name)
            argp_error(state, "no mirror; name its stream with --mirror STREAM");
        if (mirror->limits.low == mirror->limits.high || mirror->limits.slew == 0)
            argp_error(state, "only you know what the mirror can bear; give --stroke and --slew, in its own unit");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "mirror", OPTION_MIRROR, "STREAM", 0, "The ImageStreamIO stream of the mirror's commands", 0 },
            { "create", OPTION_CREATE, NULL, 0, "Make that stream if there is none, instead of waiting for it", 0 },
            { "stroke", OPTION_STROKE, "MAX", 0, "Keep every command within -MAX to MAX, or LOW:HIGH", 0 },
            { "slew", OPTION_SLEW, "MAX", 0, "Change no command by more than this in one step", 0 },
            { "settle", OPTION_SETTLE, "MS", 0, "How long after a write the mirror is still (default: 2)", 0 },
            { "gain", OPTION_GAIN, "G", 0, "The share of the error that a step takes off (default: 0.5)", 0 },
            { "leak", OPTION_LEAK, "L", 0, "The share of a command that a step forgets (default: 0.001)", 0 },
            { "response", OPTION_RESPONSE, "FILE", 0,
              "The wavefront that each command makes (default: the matrix's pseudo-inverse)", 0 },
            { "max-age", OPTION_MAX_AGE, "MS", 0, "Hold on older light (default: 100, and the bench's own pace)", 0 },
            { "poke", OPTION_POKE, "SIZE", 0, "Leave the loop open, and poke each command by this much both ways", 0 },
            { "save", OPTION_SAVE, "NAME", 0,
              "Save the pokes as NAME-frames.fits and NAME-commands.fits (default: pokes)", 0 },
            { 0 },
        },
    .parser = parse_option,
    .doc = "Steers a mirror by a running phasedivd, with a leaky integrator.\v"
           "It subtracts the config's output matrix times the wavefront, or without a matrix the modes themselves. It "
           "holds the mirror while results are invalid or old, and while the daemon is paused.\n\n"
           "Examples:\n"
           "  phasediv loop -c sensor.cfg --mirror dm00disp03 --stroke 0.8 --slew 0.1 --poke 0.05\n"
           "  phasediv loop -c sensor.cfg --mirror dm00disp03 --stroke 0.8 --slew 0.1",
    .children = (const struct argp_child[]){ { .argp = &link_argp }, { .argp = &command_overwrite_argp }, { 0 } },
};

static enum pd_status run(struct job *job, struct pd_error *err)
{
    struct loop *loop = &job->loop;
    PD_TRY(link_open(&loop->link, err));
    PD_TRY(drive_init(&loop->drive, &loop->link.config, job->response_path, err));
    loop->mirror.drive = &loop->drive;
    PD_TRY(moves_init(&loop->mirror.moves, &loop->link, err));
    const enum pd_status found = mirror_find(&loop->mirror, err);
    if (found != PD_OK && found != PD_ERR_TIMEOUT)
        return found;
    PD_TRY(link_subscribe(&loop->link, &loop->results, job->max_age_ms, err));
    return loop->poke > 0 ? pokes_run(loop, err) : integrator_run(loop, err);
}

int command_loop(int argc, char **argv)
{
    struct job job = {
        .loop = { .mirror.moves.settle_ns = 2000000, .gain = 0.5, .leak = 0.001, .poke_prefix = "pokes" },
        .max_age_ms = -1,
    };
    if (argp_parse(&argp, argc, argv, 0, NULL, &job) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_error err = { 0 };
    const enum pd_status status = run(&job, &err);
    pd_subscriber_close(&job.loop.results);
    mirror_close(&job.loop.mirror);
    drive_free(&job.loop.drive);
    return link_finish(&job.loop.link, status, &err);
}
