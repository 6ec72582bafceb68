/* A thresholded centroid on a binned frame, over the median of its cells. */
#include "lib/estimator/centroid.h"

#include "kernels/math/numerics.h"

/* The frame is binned to cells about this wide, most of which hold only background. */
#define CELL_LAMBDA_D 1.5
/* A cell belongs to the source above both of these. */
#define MIN_CELL_SNR 3.0
#define MIN_PEAK_SHARE 0.02

struct cells {
    int side_px, across, down;
    float *means; /* NaN where every pixel is marked */
};

static struct cells cells_of(const struct pd_problem *problem)
{
    const int side_px = (int)lround(CELL_LAMBDA_D * problem->settings.sampling);
    return (struct cells){ side_px, problem->optics.shape.width_px / side_px, problem->optics.shape.height_px / side_px,
                           problem->scratch[0] };
}

size_t pd_centroid_scratch_floats(const struct pd_problem *problem)
{
    const struct cells cells = cells_of(problem);
    return (size_t)cells.across * (size_t)cells.down;
}

static const float *cell_corner(const struct cells *cells, const float *frame, ptrdiff_t width_px, int cell)
{
    return frame + (cell / cells->across * width_px + cell % cells->across) * cells->side_px;
}

/* Fills the cells, and returns their median. */
static float bin_frame(struct pd_problem *problem, const struct cells *cells, const float *frame)
{
    const int width_px = problem->optics.shape.width_px;
    int known = 0;
    for (int cell = 0; cell < cells->across * cells->down; cell++) {
        const float *corner = cell_corner(cells, frame, width_px, cell);
        float sum = 0, count = 0;
        for (int y = 0; y < cells->side_px; y++) {
            for (int x = 0; x < cells->side_px; x++) {
                const bool is_light = pd_is_light(corner[y * width_px + x]);
                sum += is_light ? corner[y * width_px + x] : 0;
                count += is_light ? 1.0f : 0;
            }
        }
        cells->means[cell] = count > 0 ? sum / count : NAN;
        if (count > 0)
            problem->scratch[1][known++] = cells->means[cell];
    }
    return known ? pd_median(problem->scratch[1], known) : 0;
}

/* From second differences along both axes, which the source's wings hardly pass, in the fainter half of the cells. */
static double background_variance(const struct pd_problem *problem, int channel, const struct cells *cells,
                                  const float *frame, float level)
{
    const ptrdiff_t width_px = problem->optics.shape.width_px, pixels = pd_frame_pixels(&problem->optics.shape);
    const int starts =
        cells->side_px < 3 ? cells->side_px : cells->side_px - 2; /* a coarse cell borrows the next's pixels */
    double squares = 0, count = 0;
    for (int cell = 0; cell < cells->across * cells->down; cell++) {
        const float *corner = cell_corner(cells, frame, width_px, cell);
        for (int y = 0; cells->means[cell] <= level && y < starts; y++) {
            for (int x = 0; x < starts; x++) {
                const ptrdiff_t first = corner - frame + y * width_px + x;
                if (first % width_px + 2 >= width_px || first + 2 * width_px >= pixels)
                    continue;
                float difference = 0;
                for (int row = 0; row < 3; row++) {
                    const float *taps = corner + (y + row) * width_px + x;
                    difference += (row == 1 ? -2.0f : 1.0f) * (taps[0] - 2 * taps[1] + taps[2]);
                }
                squares += pd_is_light(difference) ? (double)difference * difference : 0;
                count += pd_is_light(difference);
            }
        }
    }
    return count > 0 ? squares / (36 * count * problem->noise_shares[channel]) : 0;
}

/* Of the fainter half of the cells, under the level. */
static double mean_depth(const struct cells *cells, float level)
{
    double sum = 0, count = 0;
    for (int cell = 0; cell < cells->across * cells->down; cell++) {
        sum += cells->means[cell] <= level ? level - cells->means[cell] : 0;
        count += cells->means[cell] <= level;
    }
    return sum / fmax(count, 1);
}

struct pd_spot pd_find_spot(struct pd_problem *problem, int channel, const float *frame)
{
    const struct cells cells = cells_of(problem);
    const int cell_count = cells.across * cells.down, cell_px = cells.side_px * cells.side_px;
    const float level = bin_frame(problem, &cells, frame);
    struct pd_spot spot = { .background_counts = level,
                            .background_variance = background_variance(problem, channel, &cells, frame, level) };
    for (int i = 0; i < pd_frame_pixels(&problem->optics.shape); i++)
        spot.good_px += pd_is_light(frame[i]);

    const double gain = problem->settings.electrons_per_count, read_noise = problem->settings.read_noise_electrons;
    const double cell_variance =
        fmax(spot.background_variance, fmax(read_noise * read_noise, 1.0 / cell_px) / (gain * gain)) / cell_px;
    float peak = 0, trough = 0; /* as doubles they crash the vectoriser of gcc 12 for aarch64 */
    for (int cell = 0; cell < cell_count; cell++) {
        peak = fmaxf(peak, cells.means[cell] - level);
        trough = fmaxf(trough, level - cells.means[cell]);
    }
    spot.wing_counts = fmax(0, trough - MIN_CELL_SNR * sqrt(cell_variance));
    /* The noise was measured under the median, where coarse pixels gather enough of the wings to have less. */
    if (problem->optics.shape.subsamples > 1)
        spot.background_variance += fmin(mean_depth(&cells, level), spot.wing_counts) / gain;
    const double threshold = fmax(MIN_CELL_SNR * sqrt(cell_variance), MIN_PEAK_SHARE * peak);

    double light = 0, bright_cells = 0;
    for (int cell = 0; cell < cell_count; cell++) {
        const double above = cells.means[cell] - level;
        if (!(above > threshold))
            continue;
        const int column = cell % cells.across, row = cell / cells.across;
        light += above;
        bright_cells++;
        spot.x_px += above * ((column + 0.5) * cells.side_px - 0.5);
        spot.y_px += above * ((row + 0.5) * cells.side_px - 0.5);
    }
    if (light > 0) {
        spot.x_px /= light;
        spot.y_px /= light;
        spot.flux_counts = light * cell_px;
        /* Cells that noise lifts over the threshold add nothing to this. */
        spot.snr = (light - bright_cells * MIN_CELL_SNR * sqrt(cell_variance)) / sqrt(bright_cells * cell_variance);
    }
    return spot;
}
