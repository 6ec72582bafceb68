/* Tags the pairs sent, matches results and images to them, and tells why the daemon has not answered. */
#include "tools/cli/replay/daemon_link.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

#include "phasediv/clock.h"
#include "proto/client/connection.h"
#include "tools/cli/common/command.h"

#define SECOND_NS 1000000000
#define DAEMON_WAIT_S 5
#define WARM_UP_WAIT_S 120
#define ANSWER_WAIT_S 5
#define ANSWER_WAIT_AFTER_DROP_S 1
#define IMAGE_WAIT_S 60
#define SILENCE_GRACE_MS 1000
#define POLL_MS 20
#define TIMED_PAIRS 65536

static enum pd_status fail_unreached(const struct daemon_link *link, struct pd_error *err)
{
    if (!pd_subscriber_daemon(link->results))
        return pd_fail(err, PD_ERR_SYSTEM,
                       "no daemon answered at %s within %d s; start phasedivd with the same config and --run-dir%s",
                       link->endpoints.of[ENDPOINT_COEFFICIENTS], DAEMON_WAIT_S, pd_subscriber_hint(link->results));
    const enum endpoint_role role = pd_camera_wait(link->camera, 0, NULL) == PD_OK ? ENDPOINT_IMAGES : ENDPOINT_FRAMES;
    return pd_fail(err, PD_ERR_SYSTEM, "a daemon is running, but has no socket for %s at %s; is its config the same?",
                   endpoint_name(role), link->endpoints.of[role]);
}

/* A heartbeat proves that the subscription has taken effect, so that no result will be lost. */
static enum pd_status await_daemon(struct daemon_link *link, struct pd_error *err)
{
    const int64_t start_ns = pd_monotonic_ns();
    int64_t since_ns = start_ns;
    while (pd_monotonic_ns() - since_ns < (int64_t)DAEMON_WAIT_S * SECOND_NS && !command_interrupted()) {
        struct pd_message message;
        const enum pd_status status = pd_subscriber_next(link->results, POLL_MS, &message, err);
        if (status != PD_OK && status != PD_ERR_TIMEOUT)
            return status;
        const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(link->results);
        if (daemon && link->images && daemon->image_rate_hz == 0)
            return pd_fail(err, PD_ERR_CONFIG, "the daemon publishes no images, as its images.rate_hz is 0");
        if (daemon && (!link->images || daemon->images_wanted)) {
            link->baseline = *daemon;
            const enum pd_status camera_status = pd_camera_wait(link->camera, POLL_MS, err);
            if (camera_status != PD_ERR_TIMEOUT)
                return camera_status;
        }
        if (endpoint_is_starting(link->endpoints.of[ENDPOINT_COEFFICIENTS]) &&
            pd_monotonic_ns() - start_ns < (int64_t)WARM_UP_WAIT_S * SECOND_NS)
            since_ns = pd_monotonic_ns();
    }
    return fail_unreached(link, err);
}

enum pd_status daemon_link_open(struct daemon_link *link, bool with_images, struct pd_error *err)
{
    if (getrandom(&link->first_tag, sizeof link->first_tag, 0) != sizeof link->first_tag)
        return pd_fail(err, PD_ERR_SYSTEM, "cannot draw a random tag");
    link->sent_ns = calloc(TIMED_PAIRS, sizeof *link->sent_ns);
    if (!link->sent_ns)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    if (with_images)
        PD_TRY(pd_subscriber_open(&link->images, link->endpoints.of[ENDPOINT_IMAGES], err));
    PD_TRY(pd_camera_open(&link->camera, link->endpoints.of[ENDPOINT_FRAMES], err));
    PD_TRY(pd_subscriber_open(&link->results, link->endpoints.of[ENDPOINT_COEFFICIENTS], err));
    return await_daemon(link, err);
}

void daemon_link_close(struct daemon_link *link)
{
    pd_camera_close(&link->camera);
    pd_subscriber_close(&link->results);
    pd_subscriber_close(&link->images);
    free(link->sent_ns);
    link->sent_ns = NULL;
}

static void start_waiting(struct daemon_link *link)
{
    link->waiting_since_ns = pd_monotonic_ns();
    link->foreign_results = 0;
}

int64_t daemon_link_sent_ns(const struct daemon_link *link, int64_t pair)
{
    return link->sent_ns[pair % TIMED_PAIRS];
}

enum pd_status daemon_link_send(struct daemon_link *link, const struct pd_pair *pair, int channel_count,
                                const struct pd_frame_notes *notes, struct pd_error *err)
{
    struct pd_frame_notes marked = *notes;
    marked.tag = link->first_tag + (uint64_t)link->sent_count;
    marked.replayed = 1;
    marked.motion_epoch = ((uint32_t)link->first_tag + 2 * notes->motion_epoch) | 1;
    link->sent_ns[link->sent_count % TIMED_PAIRS] = pd_monotonic_ns();
    PD_TRY(pd_camera_send_frames(link->camera, pair->frames, channel_count, &marked, 0, err));
    if (link->answered_count == link->sent_count)
        start_waiting(link);
    link->sent_count++;
    return PD_OK;
}

static int64_t own_pair(const struct daemon_link *link, const struct pd_stamp *stamp)
{
    const uint64_t pair = stamp->tag - link->first_tag;
    return pair < (uint64_t)link->sent_count ? (int64_t)pair : -1;
}

static bool has_risen(const struct daemon_link *link, const struct pd_heartbeat_message *daemon,
                      enum pd_counter counter)
{
    return daemon->counters[counter] > link->baseline.counters[counter];
}

/* The first drop counter that has risen since the baseline, or 0. */
static enum pd_counter risen_counter(const struct daemon_link *link, const struct pd_heartbeat_message *daemon)
{
    for (int cause = PD_COUNT_DROPPED_SHORT; cause <= PD_COUNT_DROPPED_FRAME_SIZE; cause++)
        if (has_risen(link, daemon, cause))
            return cause;
    return 0;
}

static enum pd_status check_progress(const struct daemon_link *link, struct pd_error *err)
{
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(link->results);
    if (!daemon || daemon->run_id != link->baseline.run_id)
        return pd_fail(err, PD_ERR_SYSTEM, "the daemon %s (pairs sent: %" PRId64 ")",
                       daemon ? "has restarted" : "has stopped", link->sent_count);
    const double waited_s = (double)(pd_monotonic_ns() - link->waiting_since_ns) / SECOND_NS;
    if (link->answered_count == link->sent_count) {
        const bool awaits_image = link->images && link->imaged_count < link->answered_count;
        if (awaits_image &&
            waited_s > (link->foreign_results ? ANSWER_WAIT_S : IMAGE_WAIT_S) + 1 / daemon->image_rate_hz)
            return pd_fail(err, PD_ERR_SYSTEM, "the daemon sent no image for pair %" PRId64 "%s", link->sent_count - 1,
                           link->foreign_results ? "; it is serving another sender" : "");
        return PD_OK;
    }
    if (has_risen(link, daemon, PD_COUNT_DROPPED_REPLAYED))
        return pd_fail(err, PD_ERR_INPUT,
                       "the daemon refuses replayed frames, as its service.accept_replayed is false. If no mirror "
                       "listens to it, set that key, or start it with --accept-replayed");
    if (daemon->state == PD_STATE_PAUSED || has_risen(link, daemon, PD_COUNT_DROPPED_PAUSED))
        return pd_fail(err, PD_ERR_INPUT, "the daemon %s, and drops every pair until `phasediv ctl resume`",
                       daemon->state == PD_STATE_PAUSED ? "is paused" : "was paused");
    /* Two heartbeats' time, so that a long solve has shown itself as one. */
    const enum pd_counter cause = risen_counter(link, daemon);
    if (waited_s < fmax(cause ? ANSWER_WAIT_AFTER_DROP_S : ANSWER_WAIT_S, 2e-3 * daemon->interval_ms))
        return PD_OK;
    if (cause)
        return pd_fail(err, PD_ERR_INPUT, "the daemon refused pair %" PRId64 " (%s); its log has the details",
                       link->answered_count, pd_counter_name(cause));
    return pd_fail(err, PD_ERR_SYSTEM, "the daemon did not answer pair %" PRId64 "; %s", link->answered_count,
                   link->foreign_results ? "it is serving another sender, and the newest pair wins" : "see its log");
}

static int64_t note_message(struct daemon_link *link, const struct pd_message *message)
{
    /* The pair in hand may be ours, or be the last one before ours. */
    if (message->type == PD_MESSAGE_HEARTBEAT && message->heartbeat.state == PD_STATE_BUSY && link->foreign_results < 2)
        link->waiting_since_ns = pd_monotonic_ns();
    if (message->type != PD_MESSAGE_COEFFICIENTS)
        return -1;
    const int64_t pair = own_pair(link, &message->coefficients.stamp);
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(link->results);
    if (pair < 0) {
        link->foreign_results++;
        return -1;
    }
    if (daemon && daemon->run_id == link->baseline.run_id)
        link->baseline = *daemon;
    link->answered_count = pair + 1;
    start_waiting(link);
    return pair;
}

static enum pd_status receive_result(struct daemon_link *link, int timeout_ms, struct pd_message *message,
                                     int64_t *pair, struct pd_error *err)
{
    PD_TRY(pd_subscriber_next(link->results, timeout_ms, message, err));
    *pair = note_message(link, message);
    return PD_OK;
}

static enum pd_status receive(struct daemon_link *link, int timeout_ms, struct pd_message *message, int64_t *pair,
                              struct pd_error *err)
{
    /* The wait is spent on the socket that is next to have something of ours. */
    const bool awaits_image =
        link->images && link->answered_count == link->sent_count && link->imaged_count < link->answered_count;
    const enum pd_status status = receive_result(link, awaits_image ? 0 : timeout_ms, message, pair, err);
    if (status != PD_ERR_TIMEOUT || !link->images)
        return status;
    PD_TRY(pd_subscriber_next(link->images, awaits_image ? timeout_ms : 0, message, err));
    const bool restored = message->type == PD_MESSAGE_IMAGE && message->image.kind == PD_IMAGE_RESTORED;
    *pair = restored ? own_pair(link, &message->image.stamp) : -1;
    if (*pair >= 0)
        link->imaged_count = *pair + 1;
    return PD_OK;
}

/* Progress is judged only once all that the daemon has said is read, so that a delay on this side is not laid on it.
 * If this process was suspended, ZeroMQ's thread has yet to pass that on, so a silent daemon is given a moment more. */
enum pd_status daemon_link_receive(struct daemon_link *link, int timeout_ms, struct pd_message *message, int64_t *pair,
                                   struct pd_error *err)
{
    enum pd_status status = receive(link, 0, message, pair, err);
    if (status == PD_ERR_TIMEOUT && !pd_subscriber_daemon(link->results))
        status = receive_result(link, SILENCE_GRACE_MS, message, pair, err);
    if (status != PD_ERR_TIMEOUT)
        return status;
    PD_TRY(check_progress(link, err));
    return timeout_ms ? receive(link, timeout_ms, message, pair, err) : PD_ERR_TIMEOUT;
}
