/* Keeps the last frames in a ring, and gives them to the sensor as its channels, the newest first.
 *
 * Method: sequential phase diversity (Gonsalves 2002; Fast & Furious, Keller et al. 2012). The wavefront is taken to
 * hold still over the history, but for the changes that were announced. */
#include "lib/pipeline/mirror/history.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/optics/detector.h"
#include "lib/pipeline/mirror/dither.h"
#include "proto/wire/wire.h"

#define MAPS 3 /* the dark, the flat and the bad pixels */
/* In dithers. Frames that differ by the first need none. A dither's own steps, with a loop's answer to them, stay under
 * the second. */
#define ENOUGH_DITHERS 0.7f
#define OWN_DITHERS 2.5f
#define HOLDING_RESULTS 16 /* after so many invalid ones, a loop of any delay has made its last correction */

/* It has no pointer and no padding, and is saved as it stands. */
struct state {
    int32_t count, newest; /* of frames, and the place of that one in the ring */
    int32_t pixel_type;
    int32_t was_refused;   /* the newest frame, for a reason of its sender's */
    int32_t invalid_count; /* of results in a row, up to HOLDING_RESULTS */
    float step_nm;         /* the amount of the dither's pattern in the last change */
    float drift_nm;        /* the sum of those while the loop has held */
    float asked_sign;
    /* [frame][mode], the newest first: each frame's wavefront less the newest's. Then the ring, with room for floats.
     */
    float values[];
};

struct frame_history {
    struct pd_settings settings;
    float *maps;
    struct dither dither;
    size_t mode_count, cut_px, state_bytes;
    struct state *state;
};

static void copy_cut(void *cut, const struct pd_settings *settings, const struct pd_frame *frame)
{
    const int width_px = pd_cut_width_px(settings, 0), height_px = pd_cut_height_px(settings, 0);
    const struct pd_corner corner = pd_roi_corner(settings, 0, frame->width_px, frame->height_px);
    const size_t pixel_bytes = pd_pixel_bytes(frame->type), row_bytes = (size_t)width_px * pixel_bytes;
    for (size_t y = 0; y < (size_t)height_px; y++)
        memcpy((char *)cut + y * row_bytes,
               (const char *)frame->pixels + ((corner.y_px + y) * frame->width_px + corner.x_px) * pixel_bytes,
               row_bytes);
}

/* Cuts the camera's maps as its frames will be. */
static void crop_settings(struct frame_history *history, const struct pd_settings *settings)
{
    struct pd_channel *channel = history->settings.channels;
    struct pd_image *const maps[MAPS] = { &channel->dark, &channel->flat, &channel->bad_pixels };
    const int width_px = pd_cut_width_px(settings, 0), height_px = pd_cut_height_px(settings, 0);
    for (size_t i = 0; i < MAPS; i++) {
        const struct pd_image map = *maps[i];
        if (!map.pixels || (map.width_px == width_px && map.height_px == height_px))
            continue;
        float *cut = history->maps + i * history->cut_px;
        copy_cut(cut, settings, &(struct pd_frame){ map.pixels, PD_PIXEL_F32, map.width_px, map.height_px });
        *maps[i] = (struct pd_image){ cut, width_px, height_px };
    }
    channel->has_origin = false;
    channel->origin_x_px = channel->origin_y_px = 0;
    for (int c = 1; c < settings->channel_count; c++)
        channel[c] = channel[0];
}

enum pd_status frame_history_create(struct frame_history **history, const struct pd_settings *settings,
                                    struct pd_error *err)
{
    struct frame_history *made = *history = calloc(1, sizeof *made);
    if (made) {
        made->settings = *settings;
        made->mode_count = (size_t)settings->last_mode - PD_FIRST_MODE + 1;
        made->cut_px = (size_t)settings->frame_px * (size_t)pd_frame_height_px(settings);
        made->state_bytes =
            sizeof *made->state + (size_t)settings->channel_count * (made->mode_count + made->cut_px) * sizeof(float);
        made->state = calloc(1, made->state_bytes);
        made->maps = calloc(MAPS * made->cut_px, sizeof *made->maps);
    }
    if (!made || !made->state || !made->maps)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the last %d frames", settings->channel_count);
    crop_settings(made, settings);
    return dither_init(&made->dither, settings, err);
}

void frame_history_destroy(struct frame_history **history)
{
    if (!*history)
        return;
    dither_free(&(*history)->dither);
    free((*history)->maps);
    free((*history)->state);
    free(*history);
    *history = NULL;
}

const struct pd_settings *frame_history_settings(const struct frame_history *history)
{
    return &history->settings;
}

void frame_history_forget(struct frame_history *history)
{
    history->state->count = 0;
}

static float *diversity_of(const struct frame_history *history, int age)
{
    return history->state->values + (size_t)age * history->mode_count;
}

static float *pixels_of(const struct frame_history *history, int age)
{
    const int length = history->settings.channel_count;
    return diversity_of(history, length) + (size_t)((history->state->newest + age) % length) * history->cut_px;
}

static void add_frame(struct frame_history *history, const struct pd_settings *settings, const struct pd_frame *frame,
                      const struct pd_request *request)
{
    struct state *state = history->state;
    const int length = settings->channel_count;
    float change_nm[PD_MAX_MODE];
    for (size_t m = 0; m < history->mode_count; m++)
        change_nm[m] =
            request->mirror_change_nm && m < (size_t)request->mirror_change_count ? request->mirror_change_nm[m] : 0;
    state->step_nm = dither_amount_nm(&history->dither, change_nm);
    if (state->was_refused || request->refusal || state->pixel_type != (int32_t)frame->type)
        state->count = 0;
    state->was_refused = request->refusal != 0;
    state->pixel_type = (int32_t)frame->type;
    state->count += state->count < length;
    state->newest = (state->newest + length - 1) % length;
    copy_cut(pixels_of(history, 0), settings, frame);
    for (int age = state->count - 1; age > 0; age--)
        for (size_t m = 0; m < history->mode_count; m++)
            diversity_of(history, age)[m] = diversity_of(history, age - 1)[m] - change_nm[m];
}

static enum pd_status estimate(const struct frame_history *history, struct pd_sensor *sensor, struct pd_request request,
                               struct pd_result *result, struct pd_error *err)
{
    const struct pd_settings *settings = &history->settings;
    struct pd_pair pair;
    for (int age = 0; age < settings->channel_count; age++)
        pair.frames[age] = (struct pd_frame){ pixels_of(history, age), history->state->pixel_type,
                                              pd_cut_width_px(settings, 0), pd_cut_height_px(settings, 0) };
    if (history->state->count == settings->channel_count)
        request.diversity_nm = diversity_of(history, 0);
    else if (!request.refusal)
        request.refusal = PD_FLAG_NO_DIVERSITY;
    return pd_sensor_estimate(sensor, &pair, &request, result, err);
}

enum pd_status frame_history_estimate(struct frame_history *history, struct pd_sensor *sensor,
                                      const struct pd_settings *settings, const struct pd_frame *frame,
                                      const struct pd_request *request, struct pd_result *result, struct pd_error *err)
{
    add_frame(history, settings, frame, request);
    enum pd_status status = estimate(history, sensor, *request, result, err);
    if (status == PD_ERR_INPUT) { /* the mirror has moved too far for the earlier frames to be of use */
        history->state->count = 1;
        status = estimate(history, sensor, *request, result, err);
    }
    int32_t *invalid_count = &history->state->invalid_count;
    *invalid_count = status == PD_OK && result->valid ? 0 : *invalid_count + (*invalid_count < HOLDING_RESULTS);
    return status;
}

/* Of the frames that the next fit will have, leaving the dither's own steps aside. */
static bool is_quiet(const struct frame_history *history, float rms_nm)
{
    const struct dither *dither = &history->dither;
    for (int age = 1; age < history->state->count && (age == 1 || age < history->settings.channel_count - 1); age++) {
        const float *diversity_nm = diversity_of(history, age);
        const float amount_nm = dither_amount_nm(dither, diversity_nm);
        float rest_nm[PD_MAX_MODE];
        for (size_t m = 0; m < history->mode_count; m++)
            rest_nm[m] = diversity_nm[m] - amount_nm * dither->pattern[m];
        if (fabsf(amount_nm) > OWN_DITHERS * rms_nm || dither_even_rms_nm(dither, rest_nm) > ENOUGH_DITHERS * rms_nm)
            return false;
    }
    return true;
}

/* The steps go to and fro at half the frame rate, which an integrator of any delay hardly follows, but centres: the
 * wavefront is then half a step from flat. A step that is lost is taken off as any aberration is. While the loop holds,
 * as with no light, lost steps would add up, so those that were announced are walked back. */
int frame_history_dither(struct frame_history *history, float rms_nm, float *change_nm)
{
    struct state *state = history->state;
    const bool holds = state->invalid_count == HOLDING_RESULTS && fabsf(state->step_nm) < OWN_DITHERS * rms_nm;
    state->drift_nm = holds ? state->drift_nm + state->step_nm : 0;
    if (rms_nm == 0 || state->was_refused || !is_quiet(history, rms_nm))
        return 0;
    const bool has_drifted = fabsf(state->drift_nm) > OWN_DITHERS * rms_nm;
    state->asked_sign = (has_drifted ? state->drift_nm : state->asked_sign) > 0 ? -1 : 1;
    for (size_t m = 0; m < history->mode_count; m++)
        change_nm[m] = state->asked_sign * rms_nm * history->dither.pattern[m];
    return (int)history->mode_count;
}

size_t frame_history_state_bytes(const struct frame_history *history)
{
    return history->state_bytes;
}

void frame_history_save(const struct frame_history *history, void *state)
{
    memcpy(state, history->state, history->state_bytes);
}

enum pd_status frame_history_load(struct frame_history *history, const void *state, struct pd_error *err)
{
    const struct state *own = memcpy(history->state, state, history->state_bytes);
    const int length = history->settings.channel_count;
    if (own->count >= 0 && own->count <= length && own->newest >= 0 && own->newest < length &&
        isfinite(own->step_nm + own->drift_nm + own->asked_sign) &&
        pd_wire_check_finite(own->values, (size_t)length * history->mode_count, "", NULL) == PD_OK)
        return PD_OK;
    memset(history->state, 0, history->state_bytes);
    return pd_fail(err, PD_ERR_INPUT, "the state's history of frames is damaged");
}
