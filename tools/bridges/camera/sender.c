/* One camera's frame is unpacked straight into the message. A lane takes one sender, so under "together" the frames of
 * several cameras are matched here, by the rule that docs/pairing.md gives for times. */
#include "tools/bridges/camera/sender.h"

#include <stdlib.h>
#include <string.h>

#include "proto/shm/pixels.h"

static enum pd_status check_pairing(const struct pd_config *config, int camera_count, struct pd_error *err)
{
    const struct pd_config_pairing *pairing = &config->pairing;
    const int channel_count = pd_camera_channels(&config->settings);
    if (pairing->mode == PD_PAIRING_ALTERNATE && pairing->parity == PD_PARITY_NONE)
        return pd_fail(
            err, PD_ERR_CONFIG,
            "under pairing.mode = \"alternate\" a camera cannot state a frame's channel; set pairing.parity");
    const bool is_one = pairing->mode == PD_PAIRING_SPLIT || pairing->mode == PD_PAIRING_ALTERNATE;
    if (is_one && camera_count != 1)
        return pd_fail(err, PD_ERR_CONFIG, "pairing.mode = \"%s\" is for one camera, but --device names %d",
                       pairing->mode_name, camera_count);
    if (!is_one && camera_count != channel_count)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the config has %d channel%s, but --device names %d; give it once for each%s", channel_count,
                       channel_count == 1 ? "" : "s", camera_count,
                       camera_count == 1 ? ", or set pairing.mode = \"split\" if they share a detector" : "");
    return PD_OK;
}

enum pd_status sender_open(struct sender *sender, const struct link *link, int camera_count, struct pd_error *err)
{
    const struct pd_config *config = &link->config;
    *sender = (struct sender){ .endpoint = link->endpoints.of[ENDPOINT_FRAMES],
                               .camera_count = camera_count,
                               .groups = camera_count > 1 && config->pairing.mode == PD_PAIRING_TOGETHER,
                               .max_skew_ns = (int64_t)(1e3 * config->pairing.max_skew_us) };
    PD_TRY(check_pairing(config, camera_count, err));
    PD_TRY(moves_init(&sender->moves, link, err));
    return pd_camera_open(&sender->cameras[0].client, sender->endpoint, err);
}

void sender_close(struct sender *sender)
{
    moves_close(&sender->moves);
    for (struct sender_camera *camera = sender->cameras; camera < sender->cameras + sender->camera_count; camera++) {
        pd_camera_close(&camera->client);
        free(camera->pixels);
        camera->pixels = NULL;
    }
}

static void give_up_waiting(struct sender_camera *camera)
{
    camera->unmatched += camera->waits;
    camera->waits = false;
}

enum pd_status sender_begin(struct sender *sender, int camera, int width_px, int height_px, struct pd_error *err)
{
    struct sender_camera *own = &sender->cameras[camera];
    if (sender->groups) {
        give_up_waiting(own);
        free(own->pixels);
        if (!(own->pixels = malloc((size_t)width_px * height_px * sizeof *own->pixels)))
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame of %d x %d pixels", width_px, height_px);
        own->frame = (struct pd_frame){ own->pixels, PD_PIXEL_U16, width_px, height_px };
    }
    own->exposure = (struct pd_exposure){ 0 };
    own->light = (struct light){ 0 };
    own->period_ns = 0;
    struct sender_camera *sending = sender->groups ? sender->cameras : own;
    if (sending->sent)
        pd_camera_close(&sending->client);
    return sending->client ? PD_OK : pd_camera_open(&sending->client, sender->endpoint, err);
}

static void count_outcome(struct sender *sender, struct sender_camera *camera, enum pd_status status)
{
    sender->problem.status = status;
    camera->sent += status == PD_OK;
    camera->unsent += status != PD_OK;
    camera->waits = false;
}

static void note_exposure(struct sender_camera *camera, const struct pd_exposure *exposure)
{
    const struct pd_exposure *last = &camera->exposure;
    if (last->start_ns && exposure->counter > last->counter)
        camera->period_ns = (exposure->start_ns - last->start_ns) / (int64_t)(exposure->counter - last->counter);
    /* An exposure of unknown length may have begun when the last one ended. */
    const bool is_sure = exposure->duration_ns > 0 && !camera->varies_exposure;
    const int64_t start_ns =
        is_sure || exposure->start_ns < camera->light.end_ns ? exposure->start_ns : camera->light.end_ns;
    camera->light = (struct light){ start_ns, exposure->start_ns + exposure->duration_ns };
    camera->exposure = *exposure;
}

static int64_t midpoint_ns(const struct sender_camera *camera)
{
    return camera->exposure.start_ns + camera->exposure.duration_ns / 2;
}

/* A camera's light, with that of any earlier frames that the daemon may pair it with: a move between two partners
 * spoils them too. */
static struct light light_of_pair(const struct sender *sender, const struct sender_camera *own)
{
    struct light light = own->light;
    for (const struct sender_camera *one = sender->cameras; one < sender->cameras + sender->camera_count; one++)
        if (one->exposure.start_ns &&
            (!own->period_ns || llabs(midpoint_ns(one) - midpoint_ns(own)) < own->period_ns / 2))
            light = light_join(light, one->light);
    return light;
}

static enum pd_status send_alone(struct sender *sender, int camera, const struct raw_frame *frame,
                                 const struct pd_exposure *exposure)
{
    /* The frames of a pair must be of one type, whatever each camera's format. */
    const bool is_narrow = frame->format->bits == 8 && sender->camera_count == 1;
    const struct pd_frame shape = { NULL, is_narrow ? PD_PIXEL_U8 : PD_PIXEL_U16, frame->width_px, frame->height_px };
    struct pd_frame_notes notes = { .tag = exposure->counter,
                                    .exposure_clock = PD_CLOCK_MONOTONIC,
                                    .exposures = { *exposure } };
    struct pd_camera *client = sender->cameras[camera].client;
    void *pixels;
    PD_TRY(pd_camera_acquire_channel(client, camera, &shape, &pixels, &sender->problem));
    raw_frame_unpack(frame, shape.type, pixels);
    const struct light light = light_of_pair(sender, &sender->cameras[camera]);
    if (camera == 0)
        return moves_commit(&sender->moves, client, &notes, 1, light, &sender->problem);
    notes.settling = moves_overlap(&sender->moves, light);
    return pd_camera_commit(client, &notes, 0, &sender->problem);
}

static int64_t window_ns(const struct sender *sender)
{
    int64_t longest_ns = 0, period_ns = INT64_MAX;
    for (const struct sender_camera *one = sender->cameras; one < sender->cameras + sender->camera_count; one++) {
        longest_ns = one->exposure.duration_ns > longest_ns ? one->exposure.duration_ns : longest_ns;
        period_ns = one->period_ns > 0 && one->period_ns < period_ns ? one->period_ns : period_ns;
    }
    const int64_t wanted_ns = sender->max_skew_ns ? sender->max_skew_ns : longest_ns / 2;
    return wanted_ns < period_ns / 2 ? wanted_ns : period_ns / 2;
}

static enum pd_status send_group(struct sender *sender)
{
    const struct sender_camera *cameras = sender->cameras;
    const int count = sender->camera_count;
    struct pd_frame frames[PD_MAX_CHANNELS] = { 0 };
    struct pd_frame_notes notes = { .tag = cameras[0].exposure.counter, .exposure_clock = PD_CLOCK_MONOTONIC };
    struct light light = cameras[0].light;
    for (int c = 0; c < count; c++) {
        light = light_join(light, cameras[c].light);
        frames[c] = cameras[c].frame;
        notes.exposures[c] = cameras[c].exposure;
    }
    void *pixels[PD_MAX_CHANNELS];
    PD_TRY(pd_camera_acquire_frames(cameras[0].client, frames, count, pixels, &sender->problem));
    for (int c = 0; c < count; c++)
        pd_lane_copy_pixels(pixels[c], frames[c].pixels,
                            (size_t)frames[c].width_px * frames[c].height_px * sizeof(uint16_t));
    return moves_commit(&sender->moves, cameras[0].client, &notes, count, light, &sender->problem);
}

static void send_group_if_whole(struct sender *sender)
{
    struct sender_camera *const cameras = sender->cameras, *first = cameras, *last = cameras;
    for (struct sender_camera *one = cameras; one < cameras + sender->camera_count; one++) {
        if (!one->waits)
            return;
        first = midpoint_ns(one) < midpoint_ns(first) ? one : first;
        last = midpoint_ns(one) > midpoint_ns(last) ? one : last;
    }
    const int64_t apart_ns = midpoint_ns(last) - midpoint_ns(first);
    if (apart_ns >= window_ns(sender)) {
        pd_fail(&sender->problem, PD_ERR_INPUT,
                "the frames of channels %d and %d are %.0f us apart, and partners are within %.0f us; trigger the "
                "cameras together, or raise pairing.max_skew_us",
                (int)(first - cameras), (int)(last - cameras), 1e-3 * (double)apart_ns,
                1e-3 * (double)window_ns(sender));
        give_up_waiting(first);
        return;
    }
    const enum pd_status status = send_group(sender);
    for (int c = 0; c < sender->camera_count; c++)
        count_outcome(sender, &cameras[c], status);
}

void sender_take(struct sender *sender, int camera, const struct raw_frame *frame, const struct pd_exposure *exposure)
{
    struct sender_camera *own = &sender->cameras[camera];
    note_exposure(own, exposure);
    if (!sender->cameras[sender->groups ? 0 : camera].client) { /* another camera's sender_begin has failed */
        own->unsent++;
    } else if (!sender->groups) {
        count_outcome(sender, own, send_alone(sender, camera, frame, exposure));
    } else {
        give_up_waiting(own);
        raw_frame_unpack(frame, PD_PIXEL_U16, own->pixels);
        own->waits = true;
        send_group_if_whole(sender);
    }
}
