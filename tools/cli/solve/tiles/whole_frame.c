/* Applies a channel's dark, flat, bad-pixel map and orientation to its whole frame, and copies tiles out of it. */
#include "tools/cli/solve/tiles/whole_frame.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "kernels/math/numerics.h"
#include "lib/optics/detector.h"
#include "tools/cli/common/command.h"

static bool has_corrections(const struct pd_settings *settings)
{
    bool found = false;
    for (int c = 0; c < settings->channel_count; c++) {
        const struct pd_channel *known = &settings->channels[c];
        found |= known->dark.pixels || known->flat.pixels || known->bad_pixels.pixels;
    }
    return found;
}

void whole_frame_strip_settings(struct pd_settings *settings)
{
    if (has_corrections(settings))
        settings->bias_counts = settings->saturation_counts = 0;
    for (int c = 0; c < settings->channel_count; c++) {
        struct pd_channel *known = &settings->channels[c];
        known->dark = known->flat = known->bad_pixels = (struct pd_image){ 0 };
        known->has_origin = false;
        known->orientation = 0;
    }
}

/* On the camera's axes. The second corner lies just outside. */
struct area {
    int first_px[AXES], end_px[AXES];
};

static struct area roi_area(const struct whole_frame *whole, int channel)
{
    const struct pd_corner corner =
        pd_roi_corner(whole->settings, channel, whole->camera_px[AXIS_X], whole->camera_px[AXIS_Y]);
    return (struct area){ { corner.x_px, corner.y_px },
                          { corner.x_px + pd_cut_width_px(whole->settings, channel),
                            corner.y_px + pd_cut_height_px(whole->settings, channel) } };
}

/* Where a dark, a flat or a map lies: its region of interest is on the frame's. */
static struct area image_area(const struct whole_frame *whole, const struct pd_image *image)
{
    const struct area roi = roi_area(whole, whole->channel);
    if (image->width_px == roi.end_px[AXIS_X] - roi.first_px[AXIS_X] &&
        image->height_px == roi.end_px[AXIS_Y] - roi.first_px[AXIS_Y])
        return roi;
    const struct pd_corner corner = pd_roi_corner(whole->settings, whole->channel, image->width_px, image->height_px);
    const int x = roi.first_px[AXIS_X] - corner.x_px, y = roi.first_px[AXIS_Y] - corner.y_px;
    return (struct area){ { x, y }, { x + image->width_px, y + image->height_px } };
}

/* Channels that lie side by side on one camera meet midway between their regions of interest. */
static struct area own_area(const struct whole_frame *whole, const struct pd_pair *pair)
{
    struct area own = { .end_px = { whole->camera_px[AXIS_X], whole->camera_px[AXIS_Y] } };
    const struct pd_frame *frame = &pair->frames[whole->channel];
    const struct area roi = roi_area(whole, whole->channel);
    for (int c = 0; c < whole->settings->channel_count; c++) {
        if (c == whole->channel || pair->frames[c].width_px != frame->width_px ||
            pair->frames[c].height_px != frame->height_px ||
            memcmp(pair->frames[c].pixels, frame->pixels, sizeof(float) * frame->width_px * frame->height_px) != 0)
            continue;
        const struct area other = roi_area(whole, c);
        for (int axis = 0; axis < AXES; axis++) {
            if (roi.end_px[axis] <= other.first_px[axis])
                own.end_px[axis] = MIN(own.end_px[axis], (roi.end_px[axis] + other.first_px[axis]) / 2);
            if (other.end_px[axis] <= roi.first_px[axis])
                own.first_px[axis] = MAX(own.first_px[axis], (other.end_px[axis] + roi.first_px[axis]) / 2);
        }
    }
    return own;
}

static struct area covered_area(const struct whole_frame *whole, struct area own)
{
    const struct pd_channel *known = &whole->settings->channels[whole->channel];
    const struct pd_image *images[] = { &known->dark, &known->flat, &known->bad_pixels };
    struct area covered = own;
    for (size_t i = 0; i < sizeof images / sizeof images[0]; i++) {
        const struct area area = images[i]->pixels ? image_area(whole, images[i]) : covered;
        for (int axis = 0; axis < AXES; axis++) {
            covered.first_px[axis] = MAX(covered.first_px[axis], area.first_px[axis]);
            covered.end_px[axis] = MIN(covered.end_px[axis], area.end_px[axis]);
        }
    }
    if (memcmp(&covered, &own, sizeof own) != 0)
        command_note("channel %d: the dark, flat or bad-pixel map covers only %d x %d px, which limits the field",
                     whole->channel, covered.end_px[AXIS_X] - covered.first_px[AXIS_X],
                     covered.end_px[AXIS_Y] - covered.first_px[AXIS_Y]);
    return covered;
}

static void orient(struct whole_frame *whole, struct area covered)
{
    const int orientation = whole->settings->channels[whole->channel].orientation;
    const struct area roi = roi_area(whole, whole->channel);
    for (int axis = 0; axis < AXES; axis++) {
        const int source = orientation & PD_ORIENT_TRANSPOSE ? 1 - axis : axis;
        const bool flipped = orientation & (axis == AXIS_X ? PD_ORIENT_FLIP_X : PD_ORIENT_FLIP_Y);
        whole->size_px[axis] = covered.end_px[source] - covered.first_px[source];
        whole->to_camera.matrix[source][axis] = flipped ? -1 : 1;
        whole->to_camera.offset_px[source] = flipped ? covered.end_px[source] - 1 : covered.first_px[source];
        whole->roi_corner_px[axis] =
            flipped ? covered.end_px[source] - roi.end_px[source] : roi.first_px[source] - covered.first_px[source];
    }
}

static size_t pixel_count(const struct whole_frame *whole)
{
    return (size_t)whole->size_px[AXIS_X] * (size_t)whole->size_px[AXIS_Y];
}

/* Orients, into the pixels, an image that lies over `area`. */
static void gather(struct whole_frame *whole, const float *image, struct area area)
{
    const struct pd_pixel_map *map = &whole->to_camera;
    const ptrdiff_t row_px = area.end_px[AXIS_X] - area.first_px[AXIS_X];
    const ptrdiff_t step = (ptrdiff_t)map->matrix[AXIS_Y][AXIS_X] * row_px + (ptrdiff_t)map->matrix[AXIS_X][AXIS_X];
    float *pixel = whole->pixels;
    for (int y = 0; y < whole->size_px[AXIS_Y]; y++) {
        const ptrdiff_t first = ((ptrdiff_t)pixel_map_apply(map, AXIS_Y, 0, y) - area.first_px[AXIS_Y]) * row_px +
                                (ptrdiff_t)pixel_map_apply(map, AXIS_X, 0, y) - area.first_px[AXIS_X];
        for (int x = 0; x < whole->size_px[AXIS_X]; x++)
            *pixel++ = image[first + x * step];
    }
}

static void gather_image(struct whole_frame *whole, const struct pd_image *image, float otherwise)
{
    if (image->pixels)
        gather(whole, image->pixels, image_area(whole, image));
    for (size_t i = 0; !image->pixels && i < pixel_count(whole); i++)
        whole->pixels[i] = otherwise;
}

/* Over the configured region of interest, so that the mosaic has the counts of a frame that is solved without tiles.
 * Overwrites the pixels. */
static float typical_flat(struct whole_frame *whole)
{
    gather_image(whole, &whole->settings->channels[whole->channel].flat, 1);
    int count = 0;
    for (ptrdiff_t y = 0; y < pd_frame_height_px(whole->settings); y++) {
        const ptrdiff_t first =
            (whole->roi_corner_px[AXIS_Y] + y) * whole->size_px[AXIS_X] + whole->roi_corner_px[AXIS_X];
        for (int x = 0; x < whole->settings->frame_px; x++) {
            const float flat = whole->pixels[count] = whole->pixels[first + x];
            count += flat > 0 && pd_is_light(flat);
        }
    }
    return pd_median(whole->pixels, count);
}

static void fill_corrections(struct whole_frame *whole)
{
    const struct pd_channel *known = &whole->settings->channels[whole->channel];
    const float typical = typical_flat(whole);
    gather_image(whole, &known->flat, 1);
    for (size_t i = 0; i < pixel_count(whole); i++) {
        const float flat = whole->pixels[i] / typical;
        whole->corrections[i].gain = pd_flat_gain(flat);
    }
    gather_image(whole, &known->bad_pixels, 0);
    for (size_t i = 0; i < pixel_count(whole); i++)
        if (whole->pixels[i] != 0)
            whole->corrections[i].gain = PD_MARK_BAD;
    gather_image(whole, &known->dark, (float)whole->settings->bias_counts);
    for (size_t i = 0; i < pixel_count(whole); i++)
        whole->corrections[i].dark_counts = whole->pixels[i];
}

enum pd_status whole_frame_create(struct whole_frame *whole, const struct pd_settings *settings, int channel,
                                  const struct pd_pair *pair, struct pd_error *err)
{
    const struct pd_frame *frame = &pair->frames[channel];
    *whole = (struct whole_frame){
        .settings = settings,
        .channel = channel,
        .camera_px = { frame->width_px, frame->height_px },
        .clipped_counts = NAN,
    };
    orient(whole, covered_area(whole, own_area(whole, pair)));
    const bool corrects = has_corrections(settings);
    whole->pixels = calloc(pixel_count(whole), sizeof *whole->pixels);
    whole->corrections = corrects ? calloc(pixel_count(whole), sizeof *whole->corrections) : NULL;
    if (!whole->pixels || (corrects && !whole->corrections))
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a frame of %d x %d px", frame->width_px, frame->height_px);
    if (corrects)
        fill_corrections(whole);
    return PD_OK;
}

void whole_frame_free(struct whole_frame *whole)
{
    free(whole->pixels);
    free(whole->corrections);
    *whole = (struct whole_frame){ 0 };
}

/* Where the level is not known, a plateau at the highest counts shows it, but only until they are corrected. */
static float saturation_counts(const struct whole_frame *whole)
{
    if (whole->settings->saturation_counts > 0)
        return (float)whole->settings->saturation_counts;
    struct pd_frame_stats stats = pd_frame_stats_empty();
    for (size_t i = 0; i < pixel_count(whole); i++)
        stats = pd_frame_stats_merge(stats, pd_load_pixel(whole->pixels[i], whole->corrections[i], INFINITY).stats);
    return stats.at_peak_px >= PD_MIN_PLATEAU_PX ? stats.peak_counts : INFINITY;
}

static void correct(struct whole_frame *whole)
{
    const float level_counts = saturation_counts(whole);
    whole->clipped_counts = NAN;
    for (size_t i = 0; i < pixel_count(whole); i++) {
        const struct pd_loaded_pixel loaded = pd_load_pixel(whole->pixels[i], whole->corrections[i], level_counts);
        whole->pixels[i] = loaded.value;
        if (loaded.stats.saturated_px)
            whole->clipped_counts = fminf(whole->clipped_counts, loaded.stats.sum_counts);
    }
}

enum pd_status whole_frame_load(struct whole_frame *whole, const struct pd_frame *frame, struct pd_error *err)
{
    if (frame->width_px != whole->camera_px[AXIS_X] || frame->height_px != whole->camera_px[AXIS_Y])
        return pd_fail(err, PD_ERR_INPUT,
                       "channel %d is %d x %d px, but %d x %d in the first pair; --tile needs one size", whole->channel,
                       frame->width_px, frame->height_px, whole->camera_px[AXIS_X], whole->camera_px[AXIS_Y]);
    gather(whole, frame->pixels, (struct area){ .end_px = { frame->width_px, frame->height_px } });
    if (whole->corrections)
        correct(whole);
    return PD_OK;
}

/* A dark and a flat give each pixel its own saturation level, which the sensor cannot be told. It does know saturated
 * pixels by their plateau, so they are made one, just above all the rest. */
static void level_saturated_pixels(float *square, int count, float min_counts)
{
    float level_counts = min_counts;
    for (int i = 0; i < count; i++)
        if (pd_is_light(square[i]) && square[i] >= level_counts)
            level_counts = nextafterf(square[i], INFINITY);
    for (int i = 0; i < count; i++)
        if (square[i] == PD_MARK_SATURATED)
            square[i] = level_counts;
}

void whole_frame_extract(const struct whole_frame *whole, const int corner_px[AXES], int side_px, float *square)
{
    for (ptrdiff_t y = 0; y < side_px; y++)
        memcpy(square + y * side_px,
               whole->pixels + (corner_px[AXIS_Y] + y) * whole->size_px[AXIS_X] + corner_px[AXIS_X],
               sizeof *square * side_px);
    if (!isnan(whole->clipped_counts))
        level_saturated_pixels(square, side_px * side_px, whole->clipped_counts);
}
