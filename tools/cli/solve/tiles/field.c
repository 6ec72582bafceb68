/* Lays out the field that all channels show, and finds each tile's window in each channel's whole frame.
 *
 * The sensor undoes a channel's scale and rotation about the centre of what it is given. A window therefore lies at the
 * whole pixel nearest to where the channel shows the tile's centre. */
#include "tools/cli/solve/tiles/field.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

struct pd_settings field_tile_settings(const struct pd_settings *settings, int tile_px)
{
    struct pd_settings tiled = *settings;
    whole_frame_strip_settings(&tiled);
    tiled.frame_px = tile_px;
    tiled.frame_height_px = 0;
    tiled.metric = PD_METRIC_MASKED; /* a tile's edges cut through the object */
    return tiled;
}

/* Lets the field begin `before_px` ahead of the configured regions of interest. */
static void place_channels(struct field *field, const int before_px[AXES])
{
    const int axis_px[AXES] = { field->settings->frame_px / 2, pd_frame_height_px(field->settings) / 2 };
    for (int c = 0; c < field->settings->channel_count; c++) {
        const struct pd_channel *known = &field->settings->channels[c];
        const double scale = known->scale != 0 ? known->scale : 1, angle_rad = known->rotation_deg * M_PI / 180;
        const double along = scale * cos(angle_rad), across = scale * sin(angle_rad);
        struct field_channel *channel = &field->channels[c];
        const struct pd_pixel_map warp = channel->from_field =
            (struct pd_pixel_map){ .matrix = { { along, -across }, { across, along } } };
        for (int axis = 0; axis < AXES; axis++)
            channel->from_field.offset_px[axis] =
                channel->whole.roi_corner_px[axis] + axis_px[axis] -
                pixel_map_apply(&warp, axis, before_px[AXIS_X] + axis_px[AXIS_X], before_px[AXIS_Y] + axis_px[AXIS_Y]);
    }
}

/* Where a window would begin in the channel's whole frame, if it could do so between pixels. */
static double exact_corner_px(const struct field *field, const int tile_corner_px[AXES], int c, int axis)
{
    const int half_px = field->tile_px / 2;
    return pixel_map_apply(&field->channels[c].from_field, axis, tile_corner_px[AXIS_X] + half_px,
                           tile_corner_px[AXIS_Y] + half_px) -
           half_px;
}

static int last_corner_px(const struct field *field, int c, int axis)
{
    return field->channels[c].whole.size_px[axis] - field->tile_px;
}

/* A scale or rotation of channel 0 can put the windows of the corner tiles outside its frame. Takes a pixel off a side
 * on which one does, and says whether there was such a side. */
static bool trim(struct field *field, int before_px[AXES])
{
    bool trimmed = false;
    for (int corner = 0; corner < 4 && !trimmed; corner++) {
        const int tile_corner_px[AXES] = { corner % 2 * (field->size_px[AXIS_X] - field->tile_px),
                                           corner / 2 * (field->size_px[AXIS_Y] - field->tile_px) };
        for (int axis = 0; axis < AXES; axis++) {
            const long at_px = lround(exact_corner_px(field, tile_corner_px, 0, axis));
            const bool is_outside = at_px < 0 || at_px > last_corner_px(field, 0, axis);
            before_px[axis] -= at_px < 0;
            field->size_px[axis] -= is_outside;
            trimmed |= is_outside;
        }
    }
    return trimmed;
}

static bool holds_a_tile(const struct field *field)
{
    return MIN(field->size_px[AXIS_X], field->size_px[AXIS_Y]) >= field->tile_px;
}

static void lay_out(struct field *field)
{
    int before_px[AXES];
    for (int axis = 0; axis < AXES; axis++) {
        int after_px = before_px[axis] = INT_MAX;
        for (int c = 0; c < field->settings->channel_count; c++) {
            const struct whole_frame *whole = &field->channels[c].whole;
            before_px[axis] = MIN(before_px[axis], whole->roi_corner_px[axis]);
            after_px = MIN(after_px, whole->size_px[axis] - whole->roi_corner_px[axis]);
        }
        field->size_px[axis] = before_px[axis] + after_px;
    }
    do
        place_channels(field, before_px);
    while (holds_a_tile(field) && trim(field, before_px));
}

enum pd_status field_create(struct field *field, const struct pd_settings *settings, int tile_px,
                            const struct pd_pair *pair, struct pd_error *err)
{
    *field = (struct field){ .settings = settings, .tile_px = tile_px };
    for (int c = 0; c < field->settings->channel_count; c++) {
        PD_TRY(whole_frame_create(&field->channels[c].whole, settings, c, pair, err));
        field->channels[c].tile = malloc(sizeof(float) * tile_px * tile_px);
        if (!field->channels[c].tile)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a tile");
    }
    lay_out(field);
    if (!holds_a_tile(field))
        return pd_fail(err, PD_ERR_INPUT, "--tile %d is larger than the field that all channels show, %d x %d px",
                       tile_px, field->size_px[AXIS_X], field->size_px[AXIS_Y]);
    return PD_OK;
}

void field_free(struct field *field)
{
    for (int c = 0; c < PD_MAX_CHANNELS; c++) {
        whole_frame_free(&field->channels[c].whole);
        free(field->channels[c].tile);
    }
    *field = (struct field){ 0 };
}

enum pd_status field_load(struct field *field, const struct pd_pair *pair, struct pd_error *err)
{
    for (int c = 0; c < field->settings->channel_count; c++)
        PD_TRY(whole_frame_load(&field->channels[c].whole, &pair->frames[c], err));
    return PD_OK;
}

struct pd_pixel_map field_to_camera(const struct field *field)
{
    return pixel_map_chain(&field->channels[0].from_field, &field->channels[0].whole.to_camera);
}

static int window_corner_px(const struct field *field, const struct tile *tile, int c, int axis)
{
    return (int)lround(exact_corner_px(field, tile->corner_px, c, axis)) + tile->preshift_px[c][axis];
}

void field_limit_preshift(const struct field *field, struct tile *tile)
{
    for (int c = 1; c < field->settings->channel_count; c++) {
        for (int axis = 0; axis < AXES; axis++) {
            const int corner_px = window_corner_px(field, tile, c, axis);
            tile->preshift_px[c][axis] += MAX(0, MIN(last_corner_px(field, c, axis), corner_px)) - corner_px;
        }
    }
}

static struct pd_frame extract_channel(struct field *field, const struct tile *tile, int c)
{
    const int corner_px[AXES] = { window_corner_px(field, tile, c, AXIS_X), window_corner_px(field, tile, c, AXIS_Y) };
    whole_frame_extract(&field->channels[c].whole, corner_px, field->tile_px, field->channels[c].tile);
    return (struct pd_frame){ field->channels[c].tile, PD_PIXEL_F32, field->tile_px, field->tile_px };
}

struct pd_pair field_extract(struct field *field, const struct tile *tile)
{
    struct pd_pair pair = { 0 };
    for (int c = 0; c < field->settings->channel_count; c++)
        pair.frames[c] = extract_channel(field, tile, c);
    return pair;
}

double field_displacement_px(const struct field *field, const struct tile *tile, int channel, int axis)
{
    double missed_px[AXES];
    for (int i = 0; i < AXES; i++)
        missed_px[i] = exact_corner_px(field, tile->corner_px, channel, i) - window_corner_px(field, tile, channel, i);
    return pixel_map_undo_step(&field->channels[channel].from_field, axis, missed_px);
}

void field_restate_shift(const struct field *field, struct tile *tile)
{
    for (int c = 1; c < field->settings->channel_count && tile->result.valid; c++) {
        float *shift_px[AXES] = { &tile_registration(tile, c)->shift_x_px, &tile_registration(tile, c)->shift_y_px };
        for (int axis = 0; axis < AXES; axis++)
            *shift_px[axis] +=
                (float)(field_displacement_px(field, tile, 0, axis) - field_displacement_px(field, tile, c, axis));
    }
}

/* The fraction of places at which two adjacent rows of channel 0 slope the same way. Unlike a variance, it is not led
 * astray by a field stop's edge, a hot pixel or a NaN. */
double field_signal(const struct field *field, const struct tile *tile)
{
    const int spacing_px = MAX(2, field->tile_px / 48), reach_px = (int)field->settings->sampling + 1;
    const struct whole_frame *whole = &field->channels[0].whole;
    const ptrdiff_t row_px = whole->size_px[AXIS_X];
    const float *first =
        whole->pixels + window_corner_px(field, tile, 0, AXIS_Y) * row_px + window_corner_px(field, tile, 0, AXIS_X);
    int places = 0, agreeing = 0;
    for (int y = 0; y + 1 < field->tile_px; y += spacing_px) {
        for (int x = 0; x + reach_px < field->tile_px; x += spacing_px, places++) {
            const float *at = first + y * row_px + x;
            agreeing += (at[reach_px] - at[0]) * (at[row_px + reach_px] - at[row_px]) > 0;
        }
    }
    return (double)agreeing / MAX(places, 1);
}
