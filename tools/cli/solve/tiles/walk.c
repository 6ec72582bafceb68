/* Solves a field's tiles with one sensor, in an order that lets nearly every tile start from a solved neighbour.
 *
 * A central tile with good signal is solved from zero. Its solution then spreads, breadth first: each valid tile is the
 * start for the four beside it. A tile that this never reaches, or does not settle, is solved from zero in its turn,
 * and spreads likewise. */
#include "tools/cli/solve/tiles/parts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/command.h"

/* From a neighbour, most tiles take 5 to 20 iterations. One that takes more has another wavefront, or creeps along a
 * flat valley. The sensor, cut short, calls only the second valid, and widens its error bars. */
#define MAX_WARM_START_ITERATIONS 28
#define MAX_WARM_STARTS 2
/* A shift that is left between a tile's windows narrows the part that is restored. */
#define MAX_RESIDUAL_SHIFT_FRACTION 0.03
#define SIGNAL_PER_DIAGONAL 0.2

struct visit {
    void *state; /* the sensor's after this tile, until its neighbours have had their start */
    int warm_starts;
    bool is_solved;
};

struct seed {
    int tile;
    double merit;
};

struct walk {
    struct tile_grid *grid;
    struct field *field;
    struct pd_sensor *sensor;
    bool cold;
    struct visit *visits; /* by tile */
    struct seed *seeds;   /* the best first */
    int *queue, queued, spread;
    const struct tile *held;       /* whose state the sensor has, if any */
    const struct tile *last_valid; /* tells a seed the channels' shift */
    int solved_count;
    struct progress progress;
};

/* Of tiles with much the same signal, the central one is nearest to all the others. */
static double merit_as_seed(const struct walk *walk, const struct tile *tile)
{
    const int *field_px = walk->grid->field_px;
    const double off_centre_px = hypot(tile_centre_px(walk->grid, tile, AXIS_X) - field_px[AXIS_X] / 2.0,
                                       tile_centre_px(walk->grid, tile, AXIS_Y) - field_px[AXIS_Y] / 2.0);
    return field_signal(walk->field, tile) -
           SIGNAL_PER_DIAGONAL * off_centre_px / hypot(field_px[AXIS_X], field_px[AXIS_Y]);
}

static int by_falling_merit(const void *first, const void *second)
{
    const struct seed *a = first, *b = second;
    return a->merit != b->merit ? (a->merit < b->merit ? 1 : -1) : a->tile - b->tile;
}

/* Moves each later channel's window by the shift that `neighbour` found, and says whether one has moved. A small shift
 * is left, so that its flicker does not move the window from tile to tile. */
static bool update_preshift(const struct walk *walk, struct tile *tile, const struct tile *neighbour)
{
    const struct tile before = *tile;
    struct tile from = *neighbour;
    for (int c = 1; c < walk->field->settings->channel_count; c++) {
        const float residual_px[AXES] = { tile_registration(&from, c)->shift_x_px,
                                          tile_registration(&from, c)->shift_y_px };
        for (int axis = 0; axis < AXES; axis++) {
            const bool is_large = fabsf(residual_px[axis]) > MAX_RESIDUAL_SHIFT_FRACTION * walk->grid->tile_px;
            tile->preshift_px[c][axis] = from.preshift_px[c][axis] + (is_large ? (int)lroundf(residual_px[axis]) : 0);
        }
    }
    field_limit_preshift(walk->field, tile);
    return memcmp(before.preshift_px, tile->preshift_px, sizeof before.preshift_px) != 0;
}

/* Solves the tile in the windows of `trial`. That becomes the tile's result, unless it is worth less than the one
 * before. */
static enum pd_status attempt(struct walk *walk, int index, struct tile trial, bool is_warm, struct pd_error *err)
{
    struct tile *tile = &walk->grid->tiles[index];
    struct visit *visit = &walk->visits[index];
    const struct pd_request request = {
        .cold = !is_warm,
        .next_field = is_warm,
        .max_iterations = is_warm ? MAX_WARM_START_ITERATIONS : 0,
    };
    const struct pd_pair pair = field_extract(walk->field, &trial);
    PD_TRY(pd_sensor_estimate(walk->sensor, &pair, &request, &trial.result, err));
    const bool was_cut_short = is_warm && (trial.result.flags & PD_FLAG_UNCONVERGED);
    const int iterations = tile->result.iterations + trial.result.iterations;
    const bool counts = trial.result.valid || (!was_cut_short && !visit->is_solved);
    if (counts) {
        *tile = trial;
        walk->solved_count += !visit->is_solved;
        visit->is_solved = true;
    }
    tile->result.iterations = iterations;
    walk->held = trial.result.valid ? tile : NULL;
    progress_update(&walk->progress, walk->solved_count);
    return PD_OK;
}

/* If the last attempt was valid, keeps the sensor's state for the tile's neighbours. */
static enum pd_status queue_tile(struct walk *walk, int index, struct pd_error *err)
{
    struct visit *visit = &walk->visits[index];
    const size_t bytes = pd_sensor_state_bytes(walk->sensor);
    if (!walk->held || walk->cold)
        return PD_OK;
    if (!visit->state) {
        visit->state = malloc(bytes);
        if (!visit->state)
            return pd_fail(err, PD_ERR_NOMEM, "no memory for a tile's state");
        walk->queue[walk->queued++] = index;
    }
    return pd_sensor_save_state(walk->sensor, visit->state, bytes, err);
}

/* `neighbour` may be NULL, unless the tile is to start from its state. */
static enum pd_status solve_tile(struct walk *walk, int index, const struct tile *neighbour, bool is_warm,
                                 struct pd_error *err)
{
    struct tile *tile = &walk->grid->tiles[index], trial = *tile;
    if (neighbour)
        update_preshift(walk, &trial, neighbour);
    PD_TRY(attempt(walk, index, trial, is_warm, err));
    if (!tile->result.valid)
        return PD_OK;
    walk->last_valid = tile;
    PD_TRY(queue_tile(walk, index, err));
    if (!update_preshift(walk, &trial, tile) && !(tile->result.flags & PD_FLAG_UNCONVERGED))
        return PD_OK;
    /* Once more, from its own state. */
    PD_TRY(attempt(walk, index, trial, true, err));
    return queue_tile(walk, index, err);
}

static bool needs_warm_start(const struct walk *walk, int index)
{
    const uint32_t unfit = PD_FLAG_NO_LIGHT | PD_FLAG_NO_CONTRAST | PD_FLAG_SATURATED | PD_FLAG_BAD_PIXELS;
    const struct pd_result *result = &walk->grid->tiles[index].result;
    return !result->valid && !(result->flags & unfit) && walk->visits[index].warm_starts < MAX_WARM_STARTS;
}

static enum pd_status spread_from(struct walk *walk, int from, struct pd_error *err)
{
    const struct tile *neighbour = &walk->grid->tiles[from];
    const int *counts = walk->grid->counts;
    for (int side = 0; side < 2 * AXES && !command_interrupted(); side++) {
        const int axis = side / 2, step = side % 2 ? 1 : -1, place = neighbour->place[axis] + step;
        const int index = from + step * (axis == AXIS_X ? 1 : counts[AXIS_X]);
        if (place < 0 || place == counts[axis] || !needs_warm_start(walk, index))
            continue;
        if (walk->held != neighbour)
            PD_TRY(
                pd_sensor_load_state(walk->sensor, walk->visits[from].state, pd_sensor_state_bytes(walk->sensor), err));
        walk->visits[index].warm_starts++;
        PD_TRY(solve_tile(walk, index, neighbour, true, err));
    }
    free(walk->visits[from].state);
    walk->visits[from].state = NULL;
    return PD_OK;
}

static enum pd_status walk_from_seeds(struct walk *walk, struct pd_error *err)
{
    const int count = walk->grid->tile_count;
    for (int i = 0; i < count; i++) {
        struct tile *tile = &walk->grid->tiles[i];
        tile->result = (struct pd_result){ 0 };
        memset(tile->preshift_px, 0, sizeof tile->preshift_px);
        field_limit_preshift(walk->field, tile);
        walk->seeds[i] = (struct seed){ i, merit_as_seed(walk, tile) };
    }
    qsort(walk->seeds, (size_t)count, sizeof *walk->seeds, by_falling_merit);
    for (int i = 0; i < count && !command_interrupted(); i++) {
        if (!walk->visits[walk->seeds[i].tile].is_solved)
            PD_TRY(solve_tile(walk, walk->seeds[i].tile, walk->last_valid, false, err));
        while (walk->spread < walk->queued)
            PD_TRY(spread_from(walk, walk->queue[walk->spread++], err));
    }
    return PD_OK;
}

enum pd_status walk_tiles(struct tile_grid *grid, struct field *field, struct pd_sensor *sensor, bool cold,
                          struct pd_error *err)
{
    const size_t count = (size_t)grid->tile_count;
    struct walk walk = {
        .grid = grid,
        .field = field,
        .sensor = sensor,
        .cold = cold,
        .visits = calloc(count, sizeof *walk.visits),
        .seeds = calloc(count, sizeof *walk.seeds),
        .queue = calloc(count, sizeof *walk.queue),
        .progress = progress_start("tiles", grid->tile_count),
    };
    const enum pd_status status = walk.visits && walk.seeds && walk.queue
                                      ? walk_from_seeds(&walk, err)
                                      : pd_fail(err, PD_ERR_NOMEM, "no memory for %zu tiles", count);
    progress_clear(&walk.progress);
    for (size_t i = 0; walk.visits && i < count; i++)
        free(walk.visits[i].state);
    free(walk.visits);
    free(walk.seeds);
    free(walk.queue);
    return status;
}
