/* Checks an image of segments' numbers, and finds what each segment adds to a sample of the pupil.
 *
 * An edge falls between samples, and the step across it may be many waves. So a sample has each segment's share of its
 * area. A mode is averaged with those, which is right for a small step; for a large one the fields must be averaged. */
#include "lib/optics/segments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WHOLE_TOLERANCE 1e-3 /* for numbers that were scaled, or stored as floats */
/* A pixel is stray if none this near has its number on all four sides. The tip of a wedge has a few such. */
#define STRAY_REACH_PX 2
#define MAX_STRAY_SHARE 0.005
#define MIN_POINTS_ACROSS_SAMPLE 8
#define SHARP_EDGES                                                                                                    \
    "give each pixel the number of the segment at its middle, as nearest-neighbour resampling does, and any soft "     \
    "edges in optics.pupil_file"

static int number_at(const float *labels, int side_px, int column, int row)
{
    const bool within = column >= 0 && column < side_px && row >= 0 && row < side_px;
    return within && labels[row * side_px + column] > 0 ? (int)lrintf(labels[row * side_px + column]) : 0;
}

static bool is_stray(const float *labels, int side_px, int column, int row)
{
    const int number = number_at(labels, side_px, column, row);
    for (int j = row - STRAY_REACH_PX; j <= row + STRAY_REACH_PX; j++)
        for (int i = column - STRAY_REACH_PX; i <= column + STRAY_REACH_PX; i++)
            if (number_at(labels, side_px, i, j) == number && number_at(labels, side_px, i - 1, j) == number &&
                number_at(labels, side_px, i + 1, j) == number && number_at(labels, side_px, i, j - 1) == number &&
                number_at(labels, side_px, i, j + 1) == number)
                return false;
    return true;
}

/* Edges that were smoothed and then rounded have whole numbers too, but those of other segments. */
static enum pd_status check_strays(const float *labels, int side_px, struct pd_error *err)
{
    int drawn = 0, strays = 0, first = 0;
    for (int i = 0; i < side_px * side_px; i++) {
        if (!number_at(labels, side_px, i % side_px, i / side_px))
            continue;
        drawn++;
        if (is_stray(labels, side_px, i % side_px, i / side_px) && strays++ == 0)
            first = i;
    }
    if (strays > MAX_STRAY_SHARE * drawn)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%d pixels lie apart from their segments, as at column %d, row %d (from 0), so the edges were "
                       "smoothed or the image is too coarse; draw segments at least 8 pixels wide, and " SHARP_EDGES,
                       strays, first % side_px, first / side_px);
    return PD_OK;
}

enum pd_status pd_segments_count(const float *labels, int side_px, int *count, struct pd_error *err)
{
    if (side_px < PD_MIN_PUPIL_IMAGE_PX || side_px > PD_MAX_PUPIL_IMAGE_PX)
        return pd_fail(err, PD_ERR_CONFIG, "the segments' image is %d px a side; draw it with %d to %d", side_px,
                       PD_MIN_PUPIL_IMAGE_PX, PD_MAX_PUPIL_IMAGE_PX);
    float highest = 0, lowest = INFINITY;
    bool has_nan = false, has_zero = false;
    for (int i = 0; i < side_px * side_px; i++) {
        const float label = labels[i];
        has_nan |= isnan(label);
        has_zero |= label == 0;
        if (label < -WHOLE_TOLERANCE || isinf(label))
            return pd_fail(err, PD_ERR_CONFIG,
                           "the segments' image is %g at column %d, row %d (from 0); %s, so that gaps are 0 and the "
                           "segments count from 1",
                           label, i % side_px, i / side_px, label == -1 ? "add 1 to every pixel" : "renumber it");
        if (fabsf(label - rintf(label)) > WHOLE_TOLERANCE)
            return pd_fail(
                err, PD_ERR_CONFIG,
                "the segments' image is %g at column %d, row %d (from 0), which is no segment's number; " SHARP_EDGES,
                label, i % side_px, i / side_px);
        highest = fmaxf(highest, rintf(label));
        lowest = label > 0.5f ? fminf(lowest, rintf(label)) : lowest;
    }
    if (has_nan && has_zero)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the segments' image has both NaN and 0, so 0 may be a segment or a gap; number the segments "
                       "from 1, and set all else to 0");
    if (lowest == highest)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the segments' image is a mask, with %g on all of them; give each a number of its own, from 1",
                       highest);
    if (highest < 2 || highest > PD_MAX_SEGMENTS)
        return pd_fail(err, PD_ERR_CONFIG,
                       "the highest number in the segments' image is %g; give each of 2 to %d segments a number of its "
                       "own, from 1",
                       highest, PD_MAX_SEGMENTS);
    *count = (int)highest;
    return check_strays(labels, side_px, err);
}

static void measure(struct pd_segments *segments)
{
    double sums[PD_MAX_SEGMENTS + 1][2][3] = { 0 }; /* along each axis, of 1, the place and its square */
    for (int row = 0; row < segments->side_px; row++) {
        for (int column = 0; column < segments->side_px; column++) {
            double place[2];
            pd_pupil_axes_point(&segments->axes, column, row, &place[0], &place[1]);
            for (int axis = 0; axis < 2; axis++) {
                double *sum = sums[segments->numbers[row * segments->side_px + column]][axis];
                sum[0]++;
                sum[1] += place[axis];
                sum[2] += place[axis] * place[axis];
            }
        }
    }
    const double pixel_variance = pow(2.0 / segments->side_px, 2) / 12;
    for (int k = 0; k < segments->count; k++) {
        struct pd_segment *segment = &segments->segments[k];
        segment->is_drawn = sums[k + 1][0][0] > 0;
        for (int axis = 0; axis < 2 && segment->is_drawn; axis++) {
            const double *sum = sums[k + 1][axis], centre = segment->centre[axis] = sum[1] / sum[0];
            segment->inverse_rms[axis] = 1 / sqrt(sum[2] / sum[0] - centre * centre + pixel_variance);
        }
    }
}

enum pd_status pd_segments_init(struct pd_segments *segments, const struct pd_settings *settings, struct pd_error *err)
{
    const struct pd_segment_image *image = &settings->segments;
    *segments = (struct pd_segments){ 0 };
    if (!image->labels)
        return pd_fail(err, PD_ERR_CONFIG, "the segments' image has no pixels");
    int count = 0;
    PD_TRY(pd_segments_count(image->labels, image->side_px, &count, err));
    if (count < 1 || count != image->count)
        return pd_fail(err, PD_ERR_CONFIG, "the segments' count is %d; set it to their image's highest number, %d",
                       image->count, count);
    const int side_px = image->side_px;
    *segments = (struct pd_segments){ side_px,
                                      count,
                                      image->has_tilts,
                                      pd_pupil_axes_of(&settings->pupil, side_px),
                                      calloc((size_t)side_px * (size_t)side_px, sizeof *segments->numbers),
                                      calloc((size_t)count, sizeof *segments->segments) };
    if (!segments->numbers || !segments->segments)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the segments' image");
    for (int i = 0; i < side_px * side_px; i++)
        segments->numbers[i] = (int16_t)number_at(image->labels, side_px, i % side_px, i / side_px);
    measure(segments);
    return PD_OK;
}

void pd_segments_free(struct pd_segments *segments)
{
    free(segments->numbers);
    free(segments->segments);
    *segments = (struct pd_segments){ 0 };
}

static void add_pixel(const struct pd_segments *segments, int column, int row, double share, struct pd_cover *cover)
{
    if (column < 0 || column >= segments->side_px || row < 0 || row >= segments->side_px || !(share > 0))
        return;
    const int segment = segments->numbers[row * segments->side_px + column] - 1;
    int i = 0;
    while (i < cover->count && cover->segments[i] != segment)
        i++;
    if (segment < 0 || i == PD_MAX_SEGMENTS_IN_SAMPLE)
        return;
    cover->count += i == cover->count;
    cover->segments[i] = (int16_t)segment;
    cover->shares[i] += (float)share;
}

/* Every pixel within that reach, the nearest counting most. */
static void add_neighbourhood(const struct pd_segments *segments, double reach_px, struct pd_cover *cover)
{
    double column, row;
    pd_pupil_axes_place(&segments->axes, cover->x, cover->y, &column, &row);
    for (int j = (int)floor(row - reach_px); j <= (int)ceil(row + reach_px); j++)
        for (int i = (int)floor(column - reach_px); i <= (int)ceil(column + reach_px); i++)
            add_pixel(segments, i, j, reach_px * reach_px - (i - column) * (i - column) - (j - row) * (j - row), cover);
}

/* With the points and the interpolation of pd_pupil_image_mean, so that the shares are of the same open area. */
static void add_sample(const struct pd_segments *segments, double width, struct pd_cover *cover)
{
    const int points = (int)fmax(ceil(width * segments->side_px / 2), MIN_POINTS_ACROSS_SAMPLE);
    for (int j = 0; j < points; j++) {
        for (int i = 0; i < points; i++) {
            double column, row;
            pd_pupil_axes_place(&segments->axes, cover->x + width * ((i + 0.5) / points - 0.5),
                                cover->y + width * ((j + 0.5) / points - 0.5), &column, &row);
            const int left = (int)floor(column), top = (int)floor(row);
            const double u = column - left, v = row - top;
            for (int corner = 0; corner < 4; corner++)
                add_pixel(segments, left + corner % 2, top + corner / 2,
                          (corner % 2 ? u : 1 - u) * (corner / 2 ? v : 1 - v), cover);
        }
    }
}

struct pd_cover pd_segments_cover(const struct pd_segments *segments, double x, double y, double width)
{
    const struct pd_cover empty = { .x = (float)x, .y = (float)y };
    const double reach_px = M_SQRT1_2 * width * segments->side_px / 2 + 1.5; /* of all that the sample touches */
    struct pd_cover cover = empty;
    add_neighbourhood(segments, reach_px, &cover);
    if (cover.count == 0) {
        add_neighbourhood(segments, reach_px + pd_rim_margin_px(segments->side_px), &cover);
    } else if (cover.count > 1) {
        struct pd_cover exact = empty;
        add_sample(segments, width, &exact);
        cover = exact.count ? exact : cover;
    }
    float sum = 0;
    for (int i = 0; i < cover.count; i++)
        sum += cover.shares[i];
    for (int i = 0; i < cover.count; i++)
        cover.shares[i] /= sum;
    return cover;
}

static double tilt_at(const struct pd_segments *segments, const struct pd_cover *cover, int k, int axis)
{
    const struct pd_segment *segment = &segments->segments[k];
    return ((axis ? cover->y : cover->x) - segment->centre[axis]) * segment->inverse_rms[axis];
}

void pd_segments_values(const struct pd_segments *segments, const struct pd_cover *cover, double *values)
{
    memset(values, 0, (size_t)pd_segments_mode_count(segments) * sizeof *values);
    for (int i = 0; i < cover->count; i++) {
        const int k = cover->segments[i];
        values[k] = cover->shares[i];
        for (int axis = 0; axis < 2 && segments->has_tilts; axis++)
            values[(axis + 1) * segments->count + k] = cover->shares[i] * tilt_at(segments, cover, k, axis);
    }
}

pd_complex pd_segments_edge_factor(const struct pd_segments *segments, const struct pd_cover *cover,
                                   const float *modes_nm, float rad_per_nm)
{
    if (cover->count < 2)
        return pd_cx(1, 0);
    float phases_rad[PD_MAX_SEGMENTS_IN_SAMPLE], mean_rad = 0;
    for (int i = 0; i < cover->count; i++) {
        const int k = cover->segments[i];
        float path_nm = modes_nm[k];
        for (int axis = 0; axis < 2 && segments->has_tilts; axis++)
            path_nm += modes_nm[(axis + 1) * segments->count + k] * (float)tilt_at(segments, cover, k, axis);
        phases_rad[i] = path_nm * rad_per_nm;
        mean_rad += cover->shares[i] * phases_rad[i];
    }
    pd_complex factor = pd_cx(0, 0);
    for (int i = 0; i < cover->count; i++) {
        factor.re += cover->shares[i] * cosf(phases_rad[i] - mean_rad);
        factor.im += cover->shares[i] * sinf(phases_rad[i] - mean_rad);
    }
    return factor;
}
