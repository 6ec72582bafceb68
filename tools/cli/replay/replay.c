/* phasediv replay: plays the camera's part for a running daemon, from FITS files or recordings. */
#include <inttypes.h>
#include <math.h>
#include <sys/prctl.h>

#include "lib/pipeline/latency.h"
#include "phasediv/clock.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/instrument.h"
#include "tools/cli/common/mirror_log.h"
#include "tools/cli/common/pair_source.h"
#include "tools/cli/common/report.h"
#include "tools/cli/common/shown_modes.h"
#include "tools/cli/common/text.h"
#include "tools/cli/replay/daemon_link.h"
#include "tools/cli/replay/parts.h"

#define MAX_WAIT_MS 20
#define SHORT_SLEEP_NS 20000

enum {
    OPTION_JSON = 0x100,
    OPTION_QUIET,
    OPTION_RATE,
    OPTION_SPEED,
    OPTION_LOCKSTEP,
    OPTION_LOOP,
    OPTION_RESTORED,
    OPTION_MIRROR
};

struct arguments {
    const char *config_path, *run_dir, *restored_path;
    struct pair_files files;
    bool json, quiet, lockstep;
    double rate_hz, speed; /* 0: not given */
    int64_t loop_count;    /* 0: until interrupted */
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    if (key == ARGP_KEY_INIT) {
        void *const inputs[] = { &arguments->config_path, &arguments->run_dir, &arguments->files };
        for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
            state->child_inputs[i] = inputs[i];
    } else if (key == ARGP_KEY_END) {
        if ((arguments->rate_hz > 0) + (arguments->speed > 0) + arguments->lockstep > 1)
            argp_error(state, "--rate, --speed and --lockstep each set the pace; give one");
        recordings_require_config(state, arguments->config_path, &arguments->files);
    } else if (key == OPTION_JSON)
        arguments->json = true;
    else if (key == OPTION_QUIET)
        arguments->quiet = true;
    else if (key == OPTION_RATE)
        arguments->rate_hz = command_parse_real(state, "--rate", arg, 1e-3, 1e6);
    else if (key == OPTION_SPEED)
        arguments->speed = command_parse_real(state, "--speed", arg, 1e-3, 1e6);
    else if (key == OPTION_LOCKSTEP)
        arguments->lockstep = true;
    else if (key == OPTION_LOOP)
        arguments->loop_count = command_parse_integer(state, "--loop", arg, 0, 1000000000);
    else if (key == OPTION_MIRROR)
        arguments->files.mirror_path = arg;
    else if (key == OPTION_RESTORED)
        arguments->restored_path = arg;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

struct replay {
    const struct arguments *arguments;
    struct pd_config config;
    struct pair_source *source;
    struct pair_feed *feed; /* NULL for recordings */
    struct mirror_log mirror;
    struct recorded_feed recorded;
    struct daemon_link link;
    struct image_file images;
    struct report report;
    struct progress progress;
    struct latency in_daemon, round_trip;
    int64_t valid_count, late_count, first_sent_ns, last_sent_ns;
};

static enum pd_status take_result(struct replay *replay, const struct pd_coefficients_message *result, int64_t pair,
                                  struct pd_error *err)
{
    const int64_t round_trip_ns = pd_monotonic_ns() - daemon_link_sent_ns(&replay->link, pair);
    latency_add(&replay->in_daemon, report_latency_ns(result));
    latency_add(&replay->round_trip, round_trip_ns);
    replay->valid_count += result->stamp.valid != 0;
    replay->late_count += (result->stamp.flags & PD_FLAG_LATE) != 0;
    if (!replay->arguments->quiet) {
        progress_clear(&replay->progress);
        PD_TRY(report_print_message(&replay->report, result, pair, round_trip_ns, err));
    }
    progress_update(&replay->progress, pair + 1);
    return PD_OK;
}

/* Handles one message, or gives PD_OK with *idle set when none came in time. */
static enum pd_status listen_once(struct replay *replay, int timeout_ms, bool *idle, struct pd_error *err)
{
    struct pd_message message;
    int64_t pair = -1;
    const enum pd_status status = daemon_link_receive(&replay->link, timeout_ms, &message, &pair, err);
    *idle = status == PD_ERR_TIMEOUT;
    if (status != PD_OK || pair < 0)
        return *idle ? PD_OK : status;
    if (message.type == PD_MESSAGE_IMAGE)
        return image_file_add(&replay->images, &message.image, pair, err);
    return take_result(replay, &message.coefficients, pair, err);
}

/* Socket waits come in whole milliseconds, so the last one is passed in short sleeps. */
static enum pd_status listen_until(struct replay *replay, int64_t until_ns, struct pd_error *err)
{
    while (!command_interrupted()) {
        const int64_t left_ms = (until_ns - pd_monotonic_ns()) / 1000000;
        bool idle = false;
        PD_TRY(listen_once(replay, left_ms < 0 ? 0 : (int)fmin((double)left_ms, MAX_WAIT_MS), &idle, err));
        const int64_t left_ns = until_ns - pd_monotonic_ns();
        if (idle && left_ns <= 0)
            break;
        if (idle && left_ms <= 0)
            nanosleep(&(struct timespec){ .tv_nsec = left_ns < SHORT_SLEEP_NS ? left_ns : SHORT_SLEEP_NS }, NULL);
    }
    return PD_OK;
}

static enum pd_status await_result(struct replay *replay, struct pd_error *err)
{
    const struct daemon_link *link = &replay->link;
    bool idle = false;
    while (!command_interrupted() &&
           (link->answered_count < link->sent_count || (link->images && link->imaged_count < link->sent_count)))
        PD_TRY(listen_once(replay, MAX_WAIT_MS, &idle, err));
    return PD_OK;
}

static enum pd_status send_pair(struct replay *replay, const struct pd_pair *pair, const struct pd_frame_notes *notes,
                                struct pd_error *err)
{
    const int count = replay->feed ? pair_source_channel_count(replay->source)
                                   : pd_recording_head(replay->recorded.recordings.reader)->channel_count;
    enum pd_status status = PD_OK;
    while (!command_interrupted() &&
           (status = daemon_link_send(&replay->link, pair, count, notes, err)) == PD_ERR_TIMEOUT)
        PD_TRY(listen_until(replay, pd_monotonic_ns() + SHORT_SLEEP_NS, err));
    replay->last_sent_ns = pd_monotonic_ns();
    if (!replay->first_sent_ns)
        replay->first_sent_ns = replay->last_sent_ns;
    return status;
}

static enum pd_status read_pair(struct replay *replay, struct pd_pair *pair, struct pd_frame_notes *notes,
                                struct pd_error *err)
{
    if (!replay->feed)
        return recorded_feed_next(&replay->recorded, replay->arguments->config_path ? &replay->config : NULL, pair,
                                  notes, err);
    *notes = (struct pd_frame_notes){ .mirror_change = *mirror_log_change(&replay->mirror, replay->link.sent_count),
                                      .coadded = (uint32_t)replay->config.pairing.coadd };
    return pair_feed_next(replay->feed, pair, err);
}

/* For files that do not say when their frames were taken. */
static void expose_now(struct pd_frame_notes *notes, int channel_count, int64_t counter)
{
    notes->exposure_clock = PD_CLOCK_MONOTONIC;
    const struct pd_exposure now = { .counter = (uint64_t)counter, .start_ns = pd_monotonic_ns() };
    for (int c = 0; c < channel_count; c++)
        notes->exposures[c] = now;
}

/* Waits out the time from the last pair, which was due at *due_ns, to the one in hand. */
static enum pd_status keep_pace(struct replay *replay, int64_t *due_ns, struct pd_error *err)
{
    const struct arguments *arguments = replay->arguments;
    const double speed = arguments->speed > 0 ? arguments->speed : 1;
    const int64_t pause_ns =
        llround(1e9 * (arguments->rate_hz > 0 ? 1 / arguments->rate_hz : replay->recorded.pause_s / speed));
    *due_ns = replay->link.sent_count ? *due_ns + pause_ns : pd_monotonic_ns();
    PD_TRY(listen_until(replay, *due_ns, err));
    /* After a delay the pace resumes; a burst to catch up would only be skipped. */
    const int64_t now_ns = pd_monotonic_ns();
    *due_ns = now_ns - *due_ns > pause_ns ? now_ns : *due_ns;
    return PD_OK;
}

static enum pd_status play(struct replay *replay, struct pd_error *err)
{
    const struct arguments *arguments = replay->arguments;
    const int64_t count = replay->feed ? pair_source_count(replay->source) : replay->recorded.recordings.pair_count;
    const int64_t total = count * arguments->loop_count;
    const bool is_paced = arguments->rate_hz > 0 || !(replay->feed || arguments->lockstep);
    replay->progress = progress_start("pairs", total);
    prctl(PR_SET_TIMERSLACK, 1); /* the default of 50 us would be added to every short sleep */
    int64_t due_ns = 0;
    while ((total == 0 || replay->link.sent_count < total) && !command_interrupted()) {
        struct pd_pair pair;
        struct pd_frame_notes notes;
        PD_TRY(read_pair(replay, &pair, &notes, err));
        if (is_paced)
            PD_TRY(keep_pace(replay, &due_ns, err));
        if (replay->feed)
            expose_now(&notes, pair_source_channel_count(replay->source), replay->link.sent_count);
        PD_TRY(send_pair(replay, &pair, &notes, err));
        if (!is_paced)
            PD_TRY(await_result(replay, err));
    }
    return await_result(replay, err);
}

static void print_latency(FILE *out, const char *title, const struct latency *latency)
{
    fprintf(out, "%-24s median %s, 90%% %s, 99%% %s, longest %s\n", title,
            duration_text(latency_percentile_ns(latency, 0.5)).text,
            duration_text(latency_percentile_ns(latency, 0.9)).text,
            duration_text(latency_percentile_ns(latency, 0.99)).text, duration_text(latency->longest_ns).text);
}

static void print_summary(const struct replay *replay)
{
    FILE *out = replay->arguments->json ? stderr : stdout;
    const int64_t sent = replay->link.sent_count, answered = replay->in_daemon.count;
    if (answered == 0)
        return;
    fprintf(out, "%s%" PRId64 " pair%s sent", out == stdout && replay->report.printed_count ? "\n" : "", sent,
            sent == 1 ? "" : "s");
    if (sent > 1)
        fprintf(out, " at %.1f Hz", 1e9 * (double)(sent - 1) / (double)(replay->last_sent_ns - replay->first_sent_ns));
    fprintf(out, ": %" PRId64 " answered (%" PRId64 " valid, %" PRId64 " late), %" PRId64 " skipped\n", answered,
            replay->valid_count, replay->late_count, sent - answered);
    print_latency(out, "latency in the daemon:", &replay->in_daemon);
    print_latency(out, "round trip:", &replay->round_trip);
    if (replay->arguments->restored_path)
        fprintf(out, "%" PRId64 " image%s received\n", replay->images.count, replay->images.count == 1 ? "" : "s");
}

static enum pd_status open_files(struct replay *replay, struct pd_error *err)
{
    const struct arguments *arguments = replay->arguments;
    PD_TRY(recordings_open(&replay->recorded.recordings, &arguments->files, err));
    if (replay->recorded.recordings.pair_count)
        return PD_OK;
    if (arguments->speed > 0)
        return pd_fail(err, PD_ERR_INPUT, "--speed is for recordings; %s has no pace of its own, so give --rate",
                       arguments->files.paths[0]);
    PD_TRY(pair_source_open_configured(&replay->source, &arguments->files, &replay->config, err));
    PD_TRY(mirror_log_read(&replay->mirror, arguments->files.mirror_path, &replay->config,
                           pair_source_count(replay->source), err));
    return pair_feed_open(&replay->feed, replay->source, arguments->rate_hz > 0 || arguments->loop_count != 1, err);
}

static enum pd_status run(struct replay *replay, struct pd_error *err)
{
    const struct arguments *arguments = replay->arguments;
    const char *restored_path = arguments->restored_path;
    const struct pd_config *config = arguments->config_path ? &replay->config : NULL;
    if (config)
        PD_TRY(pd_config_load(&replay->config, arguments->config_path, err));
    PD_TRY(endpoints_resolve(&replay->link.endpoints, config ? &config->sockets : NULL, arguments->run_dir,
                             ENDPOINTS_FOR_CLIENT, err));
    PD_TRY(open_files(replay, err));
    command_defer_signals();
    if (restored_path) {
        PD_TRY(instrument_protect_files(restored_path, &replay->config, arguments->config_path, err));
        for (int f = 0; f < arguments->files.path_count; f++)
            PD_TRY(command_protect_input(restored_path, arguments->files.paths[f], err));
        PD_TRY(command_protect_input(restored_path, arguments->files.mirror_path, err));
        PD_TRY(image_file_create(&replay->images, restored_path, err));
    }
    PD_TRY(daemon_link_open(&replay->link, restored_path != NULL, err));
    pd_subscriber_set_wait(replay->link.results, pd_config_spins(&replay->config) ? PD_WAIT_SPIN : PD_WAIT_BLOCK);

    const enum pd_status status = play(replay, err);
    progress_clear(&replay->progress);
    print_summary(replay);
    const bool finished = command_interrupted() ? arguments->loop_count == 0 : status == PD_OK;
    return restored_path && finished ? image_file_commit(&replay->images, err) : status;
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "json", OPTION_JSON, NULL, 0, "Print one JSON line a result, and the summary on standard error", 0 },
            { "quiet", OPTION_QUIET, NULL, 0, "Print only the summary", 0 },
            { "rate", OPTION_RATE, "HZ", 0, "Send this many pairs a second, answered or not", 0 },
            { "speed", OPTION_SPEED, "X", 0, "Send a recording X times as fast as it was made (default: 1)", 0 },
            { "lockstep", OPTION_LOCKSTEP, NULL, 0, "Send a pair when the last has been answered", 0 },
            { "loop", OPTION_LOOP, "N", 0, "Go through the files N times; 0 is until interrupted", 0 },
            { "mirror", OPTION_MIRROR, "FILE", 0, MIRROR_LOG_HELP, 0 },
            { "restored", OPTION_RESTORED, "OUT.fits", 0, "Subscribe to the restored images, and save them", 0 },
            { 0 },
        },
    .parser = parse_option,
    .args_doc = "-c CFG FILE...\n[-c CFG] RECORDING...",
    .doc = "Sends the frame pairs of FITS files or TIFFs to a running phasedivd, and prints its results and their "
           "latency.\v"
           "A recording goes at its own pace, and other files in lock-step; with --restored, that waits for each image "
           "too. At any other pace, the daemon skips pairs that it has no time for.\n\n"
           "Examples:\n"
           "  phasediv replay -c sensor.cfg focused.fits defocused.fits --restored sharp.fits\n"
           "  phasediv replay -c sensor.cfg pairs.fits --rate 500 --loop 100 --quiet\n"
           "  phasediv replay -c sensor.cfg pairs.fits --run-dir /run/phasediv/bench --json\n"
           "  phasediv replay night/rec-*.fits --speed 0.5",
    .children = (const struct argp_child[]){ { .argp = &command_optional_config_argp },
                                             { .argp = &run_dir_argp },
                                             { .argp = &pair_files_argp },
                                             { .argp = &command_overwrite_argp },
                                             { .argp = &order_argp },
                                             { 0 } },
};

int command_replay(int argc, char **argv)
{
    struct arguments arguments = { .loop_count = 1 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &arguments) != 0)
        return COMMAND_EXIT_USAGE;
    struct replay replay = { .arguments = &arguments, .report.json = arguments.json };
    struct pd_error err = { 0 };
    const enum pd_status status = run(&replay, &err);
    daemon_link_close(&replay.link);
    image_file_discard(&replay.images);
    recordings_close(&replay.recorded.recordings);
    pair_feed_close(&replay.feed);
    mirror_log_free(&replay.mirror);
    pair_source_close(&replay.source);
    pd_config_release(&replay.config);
    return command_finish(status, &err);
}
