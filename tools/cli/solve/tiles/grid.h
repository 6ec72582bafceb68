/* Where the tiles lie in a field, and the weight that each has in the mosaic. */
#ifndef PD_CLI_SOLVE_TILES_GRID_H
#define PD_CLI_SOLVE_TILES_GRID_H

#include "phasediv/sensor.h"
#include "tools/cli/solve/tiles/pixel_map.h"

struct tile {
    int place[AXES];                        /* column and row in the grid */
    int corner_px[AXES];                    /* its first pixel in the field */
    int preshift_px[PD_MAX_CHANNELS][AXES]; /* a channel's window lies this much further on, to meet its shift */
    struct pd_result result;
};

/* Of a channel from 1 on, against channel 0. */
static inline struct pd_registration *tile_registration(struct tile *tile, int channel)
{
    return channel == 1 ? &tile->result.registration : &tile->result.later_registrations[channel - 2];
}

struct tile_grid {
    int tile_px;
    int field_px[AXES], counts[AXES];
    int tile_count;
    struct tile *tiles; /* row after row; the caller frees them */
};

/* Spaces the tiles evenly from edge to edge, at most half a tile apart. The field is no smaller than a tile. */
enum pd_status tile_grid_create(struct tile_grid *grid, int tile_px, const int field_px[AXES], struct pd_error *err);

/* In the field's pixels, of which the first is centred on 0. */
static inline double tile_centre_px(const struct tile_grid *grid, const struct tile *tile, int axis)
{
    return tile->corner_px[axis] + (grid->tile_px - 1) / 2.0;
}

/* A tile's weight at each of its tile_px pixels along one axis. At every pixel of the field, the products of the two
 * axes' weights add up to 1. */
void tile_grid_weights(const struct tile_grid *grid, const struct tile *tile, int axis, float *weights);

#endif
