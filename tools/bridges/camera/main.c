/* phasediv camera: a thread for each camera takes and sends its frames, and the first thread reports.
 *
 * Only that one writes to the log, so a log that is stuck holds up no frame. */
#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "phasediv/clock.h"
#include "phasediv/version.h"
#include "tools/bridges/camera/device.h"
#include "tools/bridges/camera/sender.h"
#include "tools/cli/common/command.h"

#define POLL_MS 100
#define RETRY_POLLS 5
#define COUNTS_NS INT64_C(10000000000)
#define STOP_WAIT_S                                                                                                    \
    2 /* a camera that is there answers in milliseconds, and Aravis waits far longer for one that is not */

const char *argp_program_version = "phasediv " PD_VERSION;

enum count { SENT, INCOMPLETE, MISSED, REPEATED, UNMATCHED, UNSENT, RECONNECTIONS, COUNTS };
static const char *const count_names[COUNTS] = { "sent",      "incomplete", "missed",       "repeated",
                                                 "unmatched", "unsent",     "reconnections" };

struct feed {
    struct bridge *bridge;
    int channel;
    struct device device;
    pthread_t thread;
    bool is_started;
    struct notice notice;
    uint64_t told_faults;
    /* Under the bridge's lock. */
    struct pd_error state;
    uint64_t counts[COUNTS];
};

struct bridge {
    struct link link;
    bool json;
    struct device common; /* holds the settings that came before any --device */
    int feed_count;
    struct feed feeds[PD_MAX_CHANNELS];
    atomic_bool stops;
    pthread_mutex_t lock;
    struct sender sender;
    struct pd_error failure; /* that no retry mends */
};

enum { OPTION_DEVICE = 0x100, OPTION_SET, OPTION_JSON };

static void add_feed(struct bridge *bridge, const char *name, const struct argp_state *state)
{
    if (!*name)
        argp_error(state, "--device is empty");
    for (int i = 0; i < bridge->feed_count; i++)
        if (strcmp(bridge->feeds[i].device.name, name) == 0)
            argp_error(state, "--device names '%s' twice; channels on one detector need pairing.mode = \"split\"",
                       name);
    if (bridge->feed_count == PD_MAX_CHANNELS)
        argp_error(state, "more than %d of --device", PD_MAX_CHANNELS);
    struct feed *feed = &bridge->feeds[bridge->feed_count];
    *feed = (struct feed){ .bridge = bridge, .channel = bridge->feed_count++, .device = bridge->common };
    feed->device.name = name;
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct bridge *bridge = state->input;
    struct device *device = bridge->feed_count ? &bridge->feeds[bridge->feed_count - 1].device : &bridge->common;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &bridge->link;
        return 0;
    case OPTION_DEVICE:
        add_feed(bridge, arg, state);
        return 0;
    case OPTION_SET:
        if (device->setting_count == DEVICE_MAX_SETTINGS)
            argp_error(state, "more than %d of --set for one camera; load a UserSet", DEVICE_MAX_SETTINGS);
        else
            device->settings[device->setting_count++] = arg;
        return 0;
    case OPTION_JSON:
        bridge->json = true;
        return 0;
    case ARGP_KEY_END:
        if (!bridge->feed_count)
            argp_error(state, "which camera? Give --device, with an address or a name that arv-tool-0.8 lists");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp argp = {
    .options =
        (const struct argp_option[]){
            { "device", OPTION_DEVICE, "CAMERA", 0,
              "An IPv4 address, or a name that arv-tool-0.8 lists. Give one for each channel, or one for a split "
              "detector",
              0 },
            { "set", OPTION_SET, "FEATURE[=VALUE]", 0,
              "Set a GenICam feature, or run a command, of the last --device; before the first, of them all", 0 },
            { "json", OPTION_JSON, NULL, 0, "At the end, print each camera's counts as a line of JSON", 0 },
            { 0 } },
    .parser = parse_option,
    .doc = "Sends the frames of GenICam cameras (GigE Vision, USB3 Vision) to the daemon.\v"
           "It runs until it is stopped, and waits for a camera or a daemon that is not there.\n\n"
           "Pixels are Mono8 to Mono16, packed or not, and keep their scale. A name is looked for by broadcast, and an "
           "address is not. An alternating focus needs pairing.parity.\n\n"
           "Under pairing.mode \"together\", several cameras' frames are matched here, so they can share a lane. Their "
           "midpoints must be within half the exposure, or else pairing.max_skew_us, and within half a period.\n\n"
           "Frames are counted as sent, incomplete, missed (nothing came), repeated, unmatched, or unsent (no daemon "
           "took them). Counters go on past 16 bits.\n\n"
           "A camera that comes back gets its format, region, binning, flips, exposure, gain and trigger again, and is "
           "refused while its geometry or serial number differs. Only --set outlasts a restart of this program too.\n\n"
           "Examples:\n"
           "  phasediv camera -c sensor.cfg --device 192.168.1.20 --set PixelFormat=Mono12p\n"
           "  phasediv camera -c sensor.cfg --set TriggerMode=On --device focused --device defocused",
    .children = (const struct argp_child[]){ { .argp = &link_argp }, { 0 } },
};

static bool goes_on(const struct bridge *bridge)
{
    return !atomic_load(&bridge->stops) && !command_interrupted();
}

static enum pd_status begin(struct feed *feed, struct pd_error *err)
{
    const struct raw_frame *shape = &feed->device.shape;
    pthread_mutex_lock(&feed->bridge->lock);
    feed->bridge->sender.cameras[feed->channel].varies_exposure = feed->device.has_auto_exposure;
    const enum pd_status status =
        sender_begin(&feed->bridge->sender, feed->channel, shape->width_px, shape->height_px, err);
    if (status == PD_OK)
        pd_fail(&feed->state, PD_OK, "running: %d x %d pixels of %d bits", shape->width_px, shape->height_px,
                shape->format->bits);
    pthread_mutex_unlock(&feed->bridge->lock);
    return status;
}

static enum pd_status pass_frames(struct feed *feed, struct pd_error *err)
{
    struct bridge *bridge = feed->bridge;
    while (goes_on(bridge)) {
        struct device_frame frame;
        const enum pd_status status = device_next(&feed->device, POLL_MS, &frame, err);
        if (status == PD_ERR_TIMEOUT)
            continue;
        PD_TRY(status);
        pthread_mutex_lock(&bridge->lock);
        feed->counts[INCOMPLETE] += frame.verdict == FRAME_INCOMPLETE;
        feed->counts[REPEATED] += frame.verdict == FRAME_REPEATED;
        feed->counts[MISSED] += frame.missed;
        if (frame.verdict == FRAME_WHOLE)
            sender_take(&bridge->sender, feed->channel, &frame.raw, &frame.exposure);
        pthread_mutex_unlock(&bridge->lock);
    }
    return PD_OK;
}

static void *run_feed(void *argument)
{
    struct feed *feed = argument;
    struct bridge *bridge = feed->bridge;
    for (uint64_t runs = 0; goes_on(bridge);) {
        const bool has_run = runs > 0; /* so the settings are sound, and a camera that refuses them may be starting */
        struct pd_error err = { 0 };
        enum pd_status status = device_open(&feed->device, &err);
        if (status == PD_OK)
            status = begin(feed, &err);
        if (status == PD_OK) {
            pthread_mutex_lock(&bridge->lock);
            feed->counts[RECONNECTIONS] = runs++;
            pthread_mutex_unlock(&bridge->lock);
            status = pass_frames(feed, &err);
        }
        pthread_mutex_lock(&bridge->lock);
        if (status == PD_ERR_CONFIG && !has_run)
            pd_fail(&bridge->failure, status, "%s: %s", feed->device.name, err.message);
        else if (status != PD_OK)
            pd_fail(&feed->state, status, "waiting: %s", err.message);
        pthread_mutex_unlock(&bridge->lock);
        device_close(&feed->device);
        for (int poll = 0; poll < RETRY_POLLS && goes_on(bridge); poll++)
            usleep(1000 * POLL_MS);
    }
    if (command_interrupted())
        alarm(2 * STOP_WAIT_S); /* ends the program, should the first thread be stuck in the log */
    return NULL;
}

static void read_counts(struct feed *feed, uint64_t counts[COUNTS])
{
    const struct sender_camera *camera = &feed->bridge->sender.cameras[feed->channel];
    pthread_mutex_lock(&feed->bridge->lock);
    memcpy(counts, feed->counts, sizeof feed->counts);
    counts[SENT] = camera->sent;
    counts[UNMATCHED] = camera->unmatched;
    counts[UNSENT] = camera->unsent;
    pthread_mutex_unlock(&feed->bridge->lock);
}

static void tell_counts(struct feed *feed, bool always)
{
    uint64_t counts[COUNTS], faults = 0;
    read_counts(feed, counts);
    g_autoptr(GString) line = g_string_new(NULL);
    for (int i = 0; i < COUNTS; i++) {
        g_string_append_printf(line, "%s%" PRIu64 " %s", i ? ", " : "", counts[i], count_names[i]);
        faults += i == SENT || i == UNSENT ? 0 : counts[i];
    }
    if (always || faults != feed->told_faults)
        command_note("%s: %s", feed->device.name, line->str);
    feed->told_faults = faults;
}

static void print_counts(struct feed *feed)
{
    uint64_t counts[COUNTS];
    read_counts(feed, counts);
    g_autofree char *name = g_utf8_make_valid(feed->device.name, -1);
    json_t *object = json_pack("{sssi}", "device", name, "channel", feed->channel);
    for (int i = 0; i < COUNTS; i++)
        json_object_set_new(object, count_names[i], json_integer((json_int_t)(counts[i] & INT64_MAX)));
    json_dumpf(object, stdout, 0);
    json_decref(object);
    putchar('\n');
}

/* Until a signal, or a failure. */
static enum pd_status report(struct bridge *bridge, struct pd_error *err)
{
    struct notice sending = { 0 };
    for (int64_t counted_ns = pd_monotonic_ns(); !command_interrupted(); usleep(1000 * POLL_MS)) {
        const bool counts_are_due = pd_monotonic_ns() - counted_ns > COUNTS_NS;
        counted_ns = counts_are_due ? pd_monotonic_ns() : counted_ns;
        for (struct feed *feed = bridge->feeds; feed < bridge->feeds + bridge->feed_count; feed++) {
            pthread_mutex_lock(&bridge->lock);
            const struct pd_error state = feed->state;
            pthread_mutex_unlock(&bridge->lock);
            g_autofree char *prefix = g_strconcat(feed->device.name, ": ", NULL);
            notice_tell(&feed->notice, prefix, state.message);
            if (counts_are_due)
                tell_counts(feed, false);
        }
        pthread_mutex_lock(&bridge->lock);
        const struct pd_error problem = bridge->sender.problem;
        const bool has_sent = bridge->sender.cameras[0].sent > 0;
        *err = bridge->failure;
        pthread_mutex_unlock(&bridge->lock);
        PD_TRY(err->status);
        if (problem.status || has_sent)
            notice_tell(&sending, "", problem.status ? problem.message : "sending frames");
    }
    return PD_OK;
}

/* Signals are left to the first thread, so that none cuts short a wait of Aravis's. */
static enum pd_status start_feeds(struct bridge *bridge, struct pd_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* if it is blocked, a log of moves that is cut short ends the program */
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int failure = 0;
    for (struct feed *feed = bridge->feeds; feed < bridge->feeds + bridge->feed_count && !failure; feed++) {
        failure = pthread_create(&feed->thread, NULL, run_feed, feed);
        feed->is_started = !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure ? pd_fail(err, PD_ERR_SYSTEM, "cannot start a thread: %s", g_strerror(failure)) : PD_OK;
}

/* False if a thread is still waiting for its camera. */
static bool stop_feeds(struct bridge *bridge)
{
    atomic_store(&bridge->stops, true);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_WAIT_S;
    bool have_ended = true;
    for (struct feed *feed = bridge->feeds; feed < bridge->feeds + bridge->feed_count; feed++)
        have_ended &= !feed->is_started || pthread_timedjoin_np(feed->thread, NULL, &deadline) == 0;
    return have_ended;
}

int main(int argc, char **argv)
{
    static struct bridge bridge = { .lock = PTHREAD_MUTEX_INITIALIZER };
    argp_err_exit_status = COMMAND_EXIT_USAGE;
    argp_parse(&argp, argc, argv, 0, NULL, &bridge);

    struct pd_error err = { 0 };
    enum pd_status status = link_open(&bridge.link, &err);
    if (status == PD_OK)
        status = sender_open(&bridge.sender, &bridge.link, bridge.feed_count, &err);
    if (status == PD_OK)
        status = start_feeds(&bridge, &err);
    if (status == PD_OK)
        status = report(&bridge, &err);
    const bool have_ended = stop_feeds(&bridge);
    for (struct feed *feed = bridge.feeds; feed < bridge.feeds + bridge.feed_count && status == PD_OK; feed++)
        if (bridge.json)
            print_counts(feed);
        else
            tell_counts(feed, true);
    if (!have_ended)
        _exit(link_finish(&bridge.link, status, &err));
    sender_close(&bridge.sender);
    return link_finish(&bridge.link, status, &err);
}
