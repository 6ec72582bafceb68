/* Writes results to streams. A controller takes any write for a new command, so only those to steer by are written;
 * the status stream tells of the rest. */
#include "tools/bridges/bridge/parts.h"

#include <string.h>

#include "phasediv/clock.h"
#include "tools/bridges/common/stream.h"

#define WAIT_MS 20

/* In the order of writing, so that whoever wakes on one finds those before it written. */
enum product { SIGMA, OUTPUT, MODES, STATUS, PRODUCTS };
enum { VALID, FLAGS, TAG, MODES_COUNT, STATE, LOCK, MISFIT, STREHL, STATUS_VALUES };

struct writer {
    const struct bridge *bridge;
    struct pd_subscriber *results;
    struct stream streams[PRODUCTS];
    int counts[PRODUCTS]; /* 0: there is no such stream */
    double status[STATUS_VALUES];
    int64_t checked_ns, expiry_ns; /* the last result is too old from then on */
    struct vigil vigil;
    struct notice notice, rest_notice;
};

/* A stream that fits is kept, since its readers would go on waiting on the old one. */
static enum pd_status provide(struct writer *writer, enum product product, int count, struct pd_error *err)
{
    static const char *const endings[PRODUCTS] = { "sigma", "output", "modes", "status" };
    struct stream *stream = &writer->streams[product];
    const struct stream_shape shape = { product == STATUS ? STREAM_F64 : STREAM_F32, count, 1, 1, false };
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s_%s", writer->bridge->prefix, endings[product]);
    writer->counts[product] = count;
    const enum pd_status status = stream_open(stream, name, err);
    if (status == PD_OK) {
        PD_TRY(stream_lock(stream, err));
        if (stream->layout.shape.type == shape.type && stream_slice_values(stream) == count)
            return PD_OK;
        if (!stream_was_made_here(stream) && !command_may_overwrite())
            return pd_fail(err, PD_ERR_CONFIG,
                           "%s: it is another program's, and does not hold %d values of %s; give --overwrite, or "
                           "another --out",
                           stream->path, count, product == STATUS ? "float64" : "float32");
    } else if (status != PD_ERR_TIMEOUT && !(status == PD_ERR_INPUT && command_may_overwrite())) {
        return status;
    }
    return stream_create(stream, name, shape, err);
}

static enum pd_status check_streams(struct writer *writer, struct pd_error *err)
{
    writer->checked_ns = pd_monotonic_ns();
    for (enum product product = 0; product < PRODUCTS; product++)
        if (writer->counts[product] && !stream_is_current(&writer->streams[product]))
            PD_TRY(provide(writer, product, writer->counts[product], err));
    return PD_OK;
}

static void write_status(struct writer *writer, int64_t light_ns)
{
    struct stream *stream = &writer->streams[STATUS];
    writer->status[MODES_COUNT] = (double)writer->streams[MODES].header->cnt0;
    memcpy(stream_begin(stream), writer->status, sizeof writer->status);
    stream_end(stream, light_ns);
}

static int daemon_state(const struct writer *writer)
{
    const struct pd_heartbeat_message *daemon = pd_subscriber_daemon(writer->results);
    return daemon ? daemon->state : 0;
}

static enum pd_status write_result(struct writer *writer, const struct pd_coefficients_message *result,
                                   struct pd_error *err)
{
    const struct bridge *bridge = writer->bridge;
    const struct pd_stamp *stamp = &result->stamp;
    const bool shares_clock = pd_endpoint_shares_clock(bridge->link.endpoints.of[ENDPOINT_COEFFICIENTS]);
    const int64_t light_ns =
        (shares_clock ? stamp->publication_ns : pd_monotonic_ns()) - pd_age_at_publication_ns(result);
    const char *objection = link_objection(writer->results, result);
    const int counts[] = { result->coefficients.count, (int)result->output.count, result->coefficients.count };
    const float *const values[] = { result->sigma_nm, result->output.values, result->coefficients.nm };
    for (enum product product = 0; product < STATUS && !objection; product++) {
        if (counts[product] && counts[product] != writer->counts[product])
            PD_TRY(provide(writer, product, counts[product], err));
        if (counts[product])
            stream_write(&writer->streams[product], values[product], light_ns);
    }
    const double status[STATUS_VALUES] = {
        [VALID] = !objection,  [FLAGS] = stamp->flags,    [TAG] = (double)stamp->tag, [STATE] = daemon_state(writer),
        [LOCK] = result->lock, [MISFIT] = result->misfit, [STREHL] = result->strehl,
    };
    memcpy(writer->status, status, sizeof status);
    write_status(writer, light_ns);
    writer->expiry_ns = light_ns + (bridge->max_age_ms >= 0
                                        ? 1000000 * (int64_t)bridge->max_age_ms
                                        : 1000000 * (int64_t)PD_DEFAULT_MAX_AGE_MS + 1000 * (int64_t)result->grace_us);
    if (!(stamp->flags & PD_FLAG_SETTLING))
        notice_tell(&writer->notice, objection ? "no command: " : "", objection ? objection : "writing results");
    return PD_OK;
}

static void withdraw(struct writer *writer, int state)
{
    writer->status[FLAGS] = writer->status[VALID] ? PD_FLAG_STALE : writer->status[FLAGS];
    writer->status[VALID] = 0;
    writer->status[STATE] = state;
    write_status(writer, 0);
}

static enum pd_status await_result(struct writer *writer, struct pd_message *message, struct pd_error *err)
{
    const int64_t now_ns = pd_monotonic_ns();
    const int64_t sleep_ms = (vigil_sleep_until_ns(&writer->vigil, now_ns) - now_ns) / 1000000;
    bridge_tell_of_rest(&writer->rest_notice, &writer->vigil, now_ns);
    pd_subscriber_set_wait(writer->results, sleep_ms ? PD_WAIT_BLOCK : PD_WAIT_SPIN);
    const int timeout_ms = !sleep_ms ? VIGIL_SPIN_MS : sleep_ms < WAIT_MS ? (int)sleep_ms : WAIT_MS;
    PD_TRY(pd_subscriber_newest(writer->results, PD_MESSAGE_COEFFICIENTS, timeout_ms, message, err));
    vigil_note_arrival(&writer->vigil, pd_monotonic_ns());
    return PD_OK;
}

static enum pd_status take_turn(struct writer *writer, struct pd_error *err)
{
    struct pd_message message;
    const enum pd_status status = await_result(writer, &message, err);
    if (status != PD_OK && status != PD_ERR_TIMEOUT && status != PD_ERR_INPUT)
        return status;
    if (status == PD_OK)
        PD_TRY(write_result(writer, &message.coefficients, err));
    const int64_t now_ns = pd_monotonic_ns();
    const bool is_over = now_ns > writer->expiry_ns || !link_is_serving(writer->results);
    if (is_over && (writer->status[VALID] || writer->status[STATE] != daemon_state(writer)))
        withdraw(writer, daemon_state(writer));
    if (status != PD_OK && now_ns > writer->expiry_ns + 1000000000)
        notice_tell(&writer->notice, "no command: ", link_objection(writer->results, NULL));
    return now_ns - writer->checked_ns >= STREAM_CHECK_NS ? check_streams(writer, err) : PD_OK;
}

static enum pd_status run(struct writer *writer, struct pd_error *err)
{
    const struct bridge *bridge = writer->bridge;
    const struct pd_config *config = &bridge->link.config;
    writer->counts[MODES] = writer->counts[SIGMA] = config->settings.last_mode - PD_FIRST_MODE + 1;
    writer->counts[OUTPUT] = config->output.count;
    writer->counts[STATUS] = STATUS_VALUES;
    PD_TRY(check_streams(writer, err));
    PD_TRY(link_subscribe(&bridge->link, &writer->results, bridge->max_age_ms, err));
    writer->expiry_ns = pd_monotonic_ns();
    withdraw(writer, 0); /* a bridge that was killed has left its last word */
    enum pd_status status = PD_OK;
    while (status == PD_OK && bridge_goes_on(bridge))
        status = take_turn(writer, err);
    if (writer->streams[STATUS].header && writer->streams[MODES].header &&
        writer->streams[STATUS].layout.slice_bytes == sizeof writer->status)
        withdraw(writer, 0);
    return status;
}

enum pd_status results_run(const struct bridge *bridge, struct pd_error *err)
{
    struct writer writer = { .bridge = bridge, .vigil.policy = bridge->wait };
    const enum pd_status status = run(&writer, err);
    pd_subscriber_close(&writer.results);
    for (enum product product = 0; product < PRODUCTS; product++)
        stream_close(&writer.streams[product]);
    return status;
}
