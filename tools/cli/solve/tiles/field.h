/* A pair's whole frames on the sensor's axes, and the tiles that are taken from them.
 *
 * The configured regions of interest say which pixel of one channel belongs to which of another. The field is what
 * they become when they grow together, on every side, until a channel's frame ends. */
#ifndef PD_CLI_SOLVE_TILES_FIELD_H
#define PD_CLI_SOLVE_TILES_FIELD_H

#include "tools/cli/solve/tiles/grid.h"
#include "tools/cli/solve/tiles/whole_frame.h"

struct field_channel {
    struct whole_frame whole;
    struct pd_pixel_map from_field; /* to the whole frame */
    float *tile;
};

/* Starts as zeros, and field_free accepts it in any state. */
struct field {
    const struct pd_settings *settings;
    int tile_px;
    int size_px[AXES];
    struct field_channel channels[PD_MAX_CHANNELS];
};

/* The settings for a sensor or restorer that is given tiles. */
struct pd_settings field_tile_settings(const struct pd_settings *settings, int tile_px);

/* For frames of the size of this pair's, which hold the settings' regions of interest. Fails if the field is smaller
 * than a tile. The settings must outlive the field. */
enum pd_status field_create(struct field *field, const struct pd_settings *settings, int tile_px,
                            const struct pd_pair *pair, struct pd_error *err);
void field_free(struct field *field);

/* Takes a pair of float32 frames. Fails if they have another size than the first. */
enum pd_status field_load(struct field *field, const struct pd_pair *pair, struct pd_error *err);

/* From the field's pixels to those of channel 0's camera. */
struct pd_pixel_map field_to_camera(const struct field *field);

/* Shortens the tile's preshift to what each channel's frame has room for. */
void field_limit_preshift(const struct field *field, struct tile *tile);

/* The pixels last until the next call. */
struct pd_pair field_extract(struct field *field, const struct tile *tile);

/* How far the sensor sees a channel's image from its place in the tile. For channel 0 that is under a pixel, and zero
 * unless it has a scale or rotation. */
double field_displacement_px(const struct field *field, const struct tile *tile, int channel, int axis);

/* Turns a solved tile's shift, which is between its windows, into that between the channels as the settings place
 * them. The result then no longer suits the restorer. */
void field_restate_shift(const struct field *field, struct tile *tile);

/* Ranks tiles by how much of them shows structure: about 0.5 for noise, and up to 1. */
double field_signal(const struct field *field, const struct tile *tile);

#endif
