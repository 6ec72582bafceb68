/* Relates a mirror's commands to the sensor's modes: through the output matrix, or one to one. */
#include "tools/bridges/loop/parts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"
#include "proto/fits/reader.h"

#define MIN_EIGENVALUE_SHARE 1e-11 /* what is weaker is the rounding of a matrix of floats */

/* The pseudo-inverse of M is (M'M)^+ M'. `work` has room for three square matrices of the modes. */
static void invert_matrix(struct drive *drive, double *work)
{
    const size_t n = (size_t)drive->mode_count, count = (size_t)drive->config->output.count;
    const float *columns = drive->config->output.columns;
    double *gram = work, *vectors = gram + n * n, *inverse = vectors + n * n, largest = 0;
    for (size_t a = 0; a < n; a++)
        for (size_t b = 0; b <= a; b++) {
            double sum = 0;
            for (size_t k = 0; k < count; k++)
                sum += (double)columns[a * count + k] * columns[b * count + k];
            gram[a * n + b] = gram[b * n + a] = sum;
        }
    pd_diagonalise(gram, (int)n, vectors);
    for (size_t e = 0; e < n; e++)
        largest = fmax(largest, gram[e * n + e]);
    for (size_t e = 0; e < n; e++)
        for (size_t a = 0; a < n && gram[e * n + e] > MIN_EIGENVALUE_SHARE * largest; a++)
            for (size_t b = 0; b < n; b++)
                inverse[a * n + b] += vectors[e * n + a] / gram[e * n + e] * vectors[e * n + b];
    for (size_t k = 0; k < count; k++) {
        double sums[PD_MAX_MODE] = { 0 };
        for (size_t a = 0; a < n; a++)
            for (size_t b = 0; b < n; b++)
                sums[b] += inverse[a * n + b] * columns[a * count + k];
        for (size_t b = 0; b < n; b++)
            drive->response[k * n + b] = (float)sums[b];
    }
}

static enum pd_status read_response(struct drive *drive, struct pd_fits_reader *reader, const char *path, float *plane,
                                    struct pd_error *err)
{
    const struct pd_config_output *output = &drive->config->output;
    const struct pd_fits_image *image;
    PD_TRY(pd_fits_next_image(reader, &image, err));
    if (!image || image->width_px != output->count || image->height_px != drive->mode_count)
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s: expected %d rows of modes from Z2 on and %d columns of commands, as `phasediv calibrate "
                       "response` writes with this matrix",
                       path, drive->mode_count, output->count);
    PD_TRY(pd_fits_read_plane(reader, 0, plane, err));
    double trace = 0; /* of matrix x response: the number of modes that the loop corrects */
    for (int m = 0; m < drive->mode_count; m++)
        for (int k = 0; k < output->count; k++) {
            drive->response[k * drive->mode_count + m] = plane[m * output->count + k];
            trace += (double)plane[m * output->count + k] * output->columns[m * output->count + k];
        }
    if (!(trace > 0 && isfinite(trace)))
        return pd_fail(err, PD_ERR_CONFIG,
                       "%s: the config's matrix is not its inverse (their product's trace is %g), so the loop would "
                       "run away; use the two files of one `phasediv calibrate response`",
                       path, trace);
    return PD_OK;
}

enum pd_status drive_init(struct drive *drive, const struct pd_config *config, const char *response_path,
                          struct pd_error *err)
{
    *drive = (struct drive){ config, config->settings.last_mode - PD_FIRST_MODE + 1, NULL };
    if (!config->output.columns && response_path)
        return pd_fail(err, PD_ERR_CONFIG, "--response needs its inverse as the config's output.matrix_file");
    if (!config->output.columns)
        return PD_OK;
    const size_t n = (size_t)drive->mode_count, values = n * (size_t)config->output.count;
    drive->response = calloc(values, sizeof *drive->response);
    void *work = response_path ? calloc(values, sizeof(float)) : calloc(3 * n * n, sizeof(double));
    struct pd_fits_reader *reader = NULL;
    enum pd_status status = PD_OK;
    if (!drive->response || !work)
        status = pd_fail(err, PD_ERR_NOMEM, "no memory for the mirror's response");
    else if (!response_path)
        invert_matrix(drive, work);
    else if ((status = pd_fits_open(&reader, response_path, err)) == PD_OK)
        status = read_response(drive, reader, response_path, work, err);
    pd_fits_close(&reader);
    free(work);
    return status;
}

void drive_free(struct drive *drive)
{
    free(drive->response);
    drive->response = NULL;
}

int drive_command_count(const struct drive *drive)
{
    if (drive->response)
        return drive->config->output.count;
    const bool are_actuators = pd_config_basis(drive->config) == PD_BASIS_COMMANDS;
    return drive->mode_count - (are_actuators ? PD_FIRST_BASIS_MODE - PD_FIRST_MODE : 0);
}

/* The mode of a mirror's first command. Like the config's lists, its commands end at the last mode. */
static int first_mode(const struct drive *drive, int count)
{
    return PD_FIRST_MODE + drive->mode_count - count;
}

enum pd_status drive_check_mirror(const struct drive *drive, int command_count, struct pd_error *err)
{
    const int first = first_mode(drive, command_count), last = drive->config->settings.last_mode;
    if (command_count == drive_command_count(drive))
        return PD_OK;
    if (drive->response || pd_config_basis(drive->config) == PD_BASIS_COMMANDS)
        return pd_fail(err, PD_ERR_CONFIG, "it has %d commands, but the config's %s is for %d", command_count,
                       drive->response ? "output.matrix_file" : "basis_file", drive_command_count(drive));
    if (first == 1 || first == PD_FIRST_BASIS_MODE)
        return PD_OK;
    return pd_fail(err, PD_ERR_CONFIG,
                   "it has %d commands; without output.matrix_file they are the modes, so expected %d for modes 2 to "
                   "%d, or %d without tip and tilt. For a matrix, start with `phasediv loop --poke`",
                   command_count, last - 1, last, last - 3);
}

void drive_add_modes(const struct drive *drive, const float *modes_nm, double weight, double *commands, int count)
{
    for (int m = 0; m < drive->mode_count; m++) {
        const int own = PD_FIRST_MODE + m - first_mode(drive, count);
        if (!drive->response && own >= 0)
            commands[own] += weight * modes_nm[m];
        for (int k = 0; drive->response && k < count; k++)
            commands[k] += weight * modes_nm[m] * drive->config->output.columns[m * count + k];
    }
}

void drive_find_wavefront(const struct drive *drive, const float *from, const float *to, int count, double *change_nm)
{
    memset(change_nm, 0, (size_t)drive->mode_count * sizeof *change_nm);
    for (int k = 0; k < count; k++) {
        const double step = (double)to[k] - from[k];
        const int own = first_mode(drive, count) + k - PD_FIRST_MODE;
        if (!drive->response && own >= 0)
            change_nm[own] = step;
        for (int m = 0; drive->response && m < drive->mode_count; m++)
            change_nm[m] += step * drive->response[k * drive->mode_count + m];
    }
}
