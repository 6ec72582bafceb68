/* Copies frames from their streams into messages for the daemon, once, and only if they are whole and of one moment. */
#include "tools/bridges/bridge/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/clock.h"
#include "proto/shm/pixels.h"
#include "tools/bridges/bridge/source.h"
#include "tools/bridges/common/moves.h"

struct sender {
    const struct pd_config_pairing *rules;
    int channel_count, source_count;
    struct source sources[PD_MAX_CHANNELS];
    struct pd_camera *camera;
    struct moves moves;
    struct pd_frame_notes notes;
    struct vigil vigil;
    struct notice notice, rest_notice;
    uint64_t sent_count, torn_count, unmatched_count;
    int unmatched_run; /* in a row */
};

#define NOTABLE_RUN 16

static enum pd_pixel_type pixel_type_of(enum stream_type type)
{
    return type == STREAM_U8 ? PD_PIXEL_U8 : type == STREAM_U16 ? PD_PIXEL_U16 : PD_PIXEL_F32;
}

/* A source whose frame has no partner in the others' newest, or NULL. Two frames are of one moment if they ended within
 * pairing.window_us, or else within half of the shortest period. */
static struct source *find_laggard(struct sender *sender)
{
    struct source *first = sender->sources, *last = first;
    int64_t window_ns = INT64_MAX;
    bool counters_agree = true;
    for (struct source *one = sender->sources; one < sender->sources + sender->source_count; one++) {
        first = one->end_ns < first->end_ns ? one : first;
        last = one->end_ns > last->end_ns ? one : last;
        window_ns = one->period_ns / 2 < window_ns ? one->period_ns / 2 : window_ns;
        const uint64_t offset = one == sender->sources + 1 ? (uint64_t)(int64_t)sender->rules->counter_offset : 0;
        counters_agree &= one->mark.count == sender->sources[0].mark.count + offset;
    }
    const int64_t stated_ns = (int64_t)(1e3 * sender->rules->window_us);
    window_ns = stated_ns && (stated_ns < window_ns || !window_ns) ? stated_ns : window_ns;
    const bool match =
        last->end_ns - first->end_ns <= window_ns && (counters_agree || sender->rules->mode != PD_PAIRING_COUNTER);
    return match ? NULL : first;
}

/* One camera's frames in turn: the counter's parity tells the channel, or else the slice of a ring. */
static enum pd_status find_turn(const struct sender *sender, int *channel, struct pd_error *err)
{
    const struct source *source = sender->sources;
    if (sender->rules->parity != PD_PARITY_NONE)
        *channel = (int)(source->mark.count % 2) ^ (sender->rules->parity == PD_PARITY_ODD);
    else if (source->stream.layout.shape.slice_count == sender->channel_count)
        *channel = source->mark.slice;
    else
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: nothing tells which channel a frame is of; set pairing.parity, or give the stream a slice "
                       "for each channel",
                       source->stream.path);
    return PD_OK;
}

static enum pd_status send_frames(struct sender *sender, struct pd_error *err)
{
    const struct stream_shape *first = &sender->sources[0].stream.layout.shape;
    const enum pd_pairing_mode mode = sender->rules->mode;
    const bool is_lone = sender->source_count < sender->channel_count;
    const bool is_stack = is_lone && mode != PD_PAIRING_SPLIT && mode != PD_PAIRING_ALTERNATE;
    if (is_stack && (first->is_ring || first->slice_count != sender->channel_count))
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: it has one frame at a time, and the config %d channels; name a stream for each, or set "
                       "pairing.mode to \"split\" or \"alternate\"",
                       sender->sources[0].stream.path, sender->channel_count);
    const int count = is_stack ? sender->channel_count : sender->source_count;
    enum pd_pixel_type type = pixel_type_of(first->type);
    for (int i = 1; i < sender->source_count; i++)
        type = sender->sources[i].stream.layout.shape.type == first->type ? type : PD_PIXEL_F32;
    struct pd_frame shapes[PD_MAX_CHANNELS];
    struct light light = sender->sources[0].light;
    for (int c = 0; c < count; c++) {
        const struct source *source = &sender->sources[is_stack ? 0 : c];
        shapes[c] =
            (struct pd_frame){ NULL, type, source->stream.layout.shape.width, source->stream.layout.shape.height };
        sender->notes.exposures[c] = source->exposure;
        light = light_join(light, source->light);
    }

    void *pixels[PD_MAX_CHANNELS];
    int channel = 0;
    if (is_lone && mode == PD_PAIRING_ALTERNATE)
        PD_TRY(find_turn(sender, &channel, err));
    PD_TRY(count == 1 ? pd_camera_acquire_channel(sender->camera, channel, shapes, pixels, err)
                      : pd_camera_acquire_frames(sender->camera, shapes, count, pixels, err));
    for (int c = 0; c < count; c++) {
        const struct source *source = &sender->sources[is_stack ? 0 : c];
        const struct stream *stream = &source->stream;
        const int slice = is_stack ? c : source->mark.slice;
        if (type != PD_PIXEL_F32 || stream->layout.shape.type == STREAM_F32)
            pd_lane_copy_pixels(pixels[c], stream_slice(stream, slice), stream->layout.slice_bytes);
        else
            stream_convert(stream, slice, pixels[c]);
        if (!stream_is_intact(stream, &source->mark)) {
            sender->torn_count++;
            return PD_OK;
        }
    }
    sender->notes.tag = sender->sources[0].mark.count;
    PD_TRY(moves_commit(&sender->moves, sender->camera, &sender->notes, count, light, err));
    sender->sent_count++;
    notice_tell(&sender->notice, "", "sending frames");
    return PD_OK;
}

static void await_frame(struct sender *sender, struct source *source)
{
    const int64_t now_ns = pd_monotonic_ns();
    const int64_t until_ns = source->stream.header ? vigil_sleep_until_ns(&sender->vigil, now_ns) : INT64_MAX;
    bridge_tell_of_rest(&sender->rest_notice, &sender->vigil, now_ns);
    if (until_ns > now_ns)
        source_wait(source, until_ns);
}

static enum pd_status take_turn(struct sender *sender, struct pd_error *err)
{
    struct source *awaited = NULL;
    for (struct source *one = sender->sources; one < sender->sources + sender->source_count; one++) {
        PD_TRY(source_poll(one, err));
        awaited = awaited || one->has_frame ? awaited : one;
    }
    if (awaited) {
        await_frame(sender, awaited);
        return PD_OK;
    }
    struct source *laggard = find_laggard(sender);
    if (laggard) {
        laggard->has_frame = false;
        sender->unmatched_count++;
        if (sender->unmatched_run < NOTABLE_RUN * sender->source_count)
            sender->unmatched_run++;
        else
            notice_tell(&sender->notice, "dropping frames: ",
                        "the streams' times, or their counters, do not match; trigger the cameras together");
        return PD_OK;
    }
    sender->unmatched_run = 0;
    vigil_note_arrival(&sender->vigil, pd_monotonic_ns());
    const enum pd_status status = send_frames(sender, err);
    for (int i = 0; i < sender->source_count; i++)
        sender->sources[i].has_frame = false;
    if (status != PD_ERR_TIMEOUT && status != PD_ERR_INPUT) /* the daemon may come back, or the window */
        return status;
    notice_tell(&sender->notice, "dropping frames: ", err->message);
    return PD_OK;
}

static enum pd_status run(struct sender *sender, const struct bridge *bridge, struct pd_error *err)
{
    const struct pd_config *config = &bridge->link.config;
    sender->vigil.policy = bridge->wait;
    sender->rules = &config->pairing;
    sender->channel_count = pd_camera_channels(&config->settings);
    sender->source_count = bridge->input_count;
    sender->notes.exposure_clock = PD_CLOCK_MONOTONIC;
    if (bridge->input_count != 1 && bridge->input_count != sender->channel_count)
        return pd_fail(err, PD_ERR_CONFIG, "%d streams, and %s has %d channels; name one stream, or one for each",
                       bridge->input_count, bridge->link.config_path, sender->channel_count);
    for (int i = 0; i < bridge->input_count; i++) {
        sender->sources[i].name = bridge->inputs[i];
        sender->sources[i].exposure_ns = bridge->exposure_ns;
    }
    PD_TRY(moves_init(&sender->moves, &bridge->link, err));
    PD_TRY(pd_camera_open(&sender->camera, bridge->link.endpoints.of[ENDPOINT_FRAMES], err));
    while (bridge_goes_on(bridge))
        PD_TRY(take_turn(sender, err));
    char totals[160];
    snprintf(totals, sizeof totals,
             "sent %" PRIu64 " messages; dropped %" PRIu64 " torn frames, and %" PRIu64 " without a partner",
             sender->sent_count, sender->torn_count, sender->unmatched_count);
    notice_tell(&(struct notice){ 0 }, "", totals);
    return PD_OK;
}

enum pd_status frames_run(const struct bridge *bridge, struct pd_error *err)
{
    struct sender *sender = calloc(1, sizeof *sender);
    if (!sender)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the streams");
    const enum pd_status status = run(sender, bridge, err);
    pd_camera_close(&sender->camera);
    moves_close(&sender->moves);
    for (int i = 0; i < PD_MAX_CHANNELS; i++)
        stream_close(&sender->sources[i].stream);
    free(sender);
    return status;
}
