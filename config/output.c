/* Checks and lays out the output's reference and matrix, for the pipeline to apply to each result. */
#include "config/stages.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/source.h"
#include "lib/optics/zernike.h"

/* Under these, no sum overflows a float. */
#define MAX_REFERENCE_NM 1e6
#define MAX_MATRIX_VALUE 1e20

/* The mode that a list of this length starts with, or 0 if it fits none. Lists end at last_mode. */
static int first_mode_of(const struct pd_config *config, int length)
{
    const int first = config->settings.last_mode + 1 - length, stated = config->output.first_mode;
    const bool is_usual = first == 1 || first == PD_FIRST_MODE || first == PD_FIRST_BASIS_MODE;
    return (stated ? first == stated : is_usual) ? first : 0;
}

static enum pd_status refuse_length(const struct pd_config *config, int length, const char *things,
                                    struct pd_error *err)
{
    const int last = config->settings.last_mode, stated = config->output.first_mode;
    if (stated)
        return pd_fail(err, PD_ERR_CONFIG, "it has %d %s, but output.first_mode makes that %d, for modes %d to %d",
                       length, things, last + 1 - stated, stated, last);
    return pd_fail(err, PD_ERR_CONFIG,
                   "it has %d %s; expected %d for modes 2 to %d, or %d without tip and tilt, or %d with piston", length,
                   things, last - 1, last, last - 3, last);
}

/* A list with an entry for each plane of the basis's file may fit by chance, with every entry at the wrong mode. */
static enum pd_status check_against_planes(const struct pd_config *config, int length, struct pd_error *err)
{
    const struct pd_config_file *basis = &config->files[PD_FILE_BASIS];
    if (config->output.first_mode || length != basis->stored_plane_count ||
        length == basis->first_plane + basis->plane_count)
        return PD_OK;
    return pd_fail(err, PD_ERR_CONFIG,
                   "it has as many entries as the basis's file has planes (%d), but only %d of those are fitted. Keep "
                   "just theirs, or set output.first_mode = %d if the entries are modes %d to %d",
                   length, basis->plane_count, first_mode_of(config, length), first_mode_of(config, length),
                   config->settings.last_mode);
}

enum pd_order pd_config_reference_order(const struct pd_config *config)
{
    enum pd_order order;
    return pd_order_from_name(config->output.reference_order, &order) ? order : PD_ORDER_NOLL;
}

/* A list that ends within a group of modes most likely lacks its first entries, so that all the others are misplaced.
 */
static enum pd_status check_ordered_length(enum pd_order order, int length, struct pd_error *err)
{
    const struct pd_order_facts *facts = &pd_orders[order];
    const int max_length = facts->last - facts->piston + 1, side = (int)sqrt(length);
    const bool is_whole = order == PD_ORDER_OSA ? length == pd_zernike_last_of_order(pd_zernike_order(length))
                                                : length == side * side || length == max_length;
    if (is_whole && length <= max_length)
        return PD_OK;
    return pd_fail(err, PD_ERR_CONFIG, "it has %d values; in %s order, start with piston and pad with zeros to %s",
                   length, facts->title,
                   order == PD_ORDER_OSA ? "a whole radial order: 6, 10, 15, 21, 28, 36, ... up to 496 values"
                                         : "4, 9, 16, 25, 36 or 37 values");
}

enum pd_status pd_output_fit_reference(struct pd_config *config, struct pd_error *err)
{
    const struct pd_config_file *file = &config->files[PD_FILE_REFERENCE];
    if (file->width_px > 1 && file->height_px > 1)
        return pd_fail(err, PD_ERR_CONFIG, "it is an image of %d x %d; expected a list of coefficients, one a mode",
                       file->width_px, file->height_px);
    const int length = file->width_px * file->height_px;
    if (pd_config_reference_order(config) != PD_ORDER_NOLL) {
        config->output.reference_first_mode = PD_FIRST_MODE;
        return check_ordered_length(pd_config_reference_order(config), length, err);
    }
    config->output.reference_first_mode = first_mode_of(config, length);
    if (!config->output.reference_first_mode)
        return refuse_length(config, length, "values", err);
    return check_against_planes(config, length, err);
}

enum pd_status pd_output_fit_matrix(struct pd_config *config, struct pd_error *err)
{
    const struct pd_config_file *file = &config->files[PD_FILE_MATRIX];
    const int columns = file->width_px, rows = file->height_px;
    const int by_columns = first_mode_of(config, columns), by_rows = first_mode_of(config, rows);
    if (!by_columns && by_rows)
        return pd_fail(
            err, PD_ERR_CONFIG,
            "it has %d rows and %d columns, and looks transposed: each column (along NAXIS1) must be a mode, "
            "and each row an output. A response matrix has this shape, and must be inverted first",
            rows, columns);
    if (!by_columns)
        return refuse_length(config, columns, "columns (NAXIS1)", err);
    if (by_rows && rows != columns)
        return pd_fail(
            err, PD_ERR_CONFIG,
            "either its %d rows or its %d columns could be the modes. The columns must be: if they are modes "
            "%d to %d, say so with output.first_mode = %d",
            rows, columns, by_columns, config->settings.last_mode, by_columns);
    if (rows > PD_MAX_OUTPUTS)
        return pd_fail(err, PD_ERR_CONFIG, "it has %d rows; the limit is %d outputs", rows, PD_MAX_OUTPUTS);
    if (config->output.takes_motion && by_columns > PD_FIRST_MODE)
        return pd_fail(err, PD_ERR_CONFIG,
                       "its columns start at mode %d, but output.motion needs those of tip and tilt, modes 2 and 3",
                       by_columns);
    config->output.matrix_first_mode = by_columns;
    return check_against_planes(config, columns, err);
}

static enum pd_status check_values(const struct pd_config_file *file, double limit, const char *config_path,
                                   struct pd_error *err)
{
    for (int i = 0; i < (int)pd_config_file_value_count(file); i++)
        if (!(fabsf(file->values[i]) <= limit))
            return pd_config_file_fail(file, config_path, err,
                                       "row %d, column %d (from 0) is %g; expected a number from %g to %g",
                                       i / file->width_px, i % file->width_px, file->values[i], -limit, limit);
    return PD_OK;
}

/* The terms and the file together, by mode and in nm RMS. */
static void sum_reference(const struct pd_config *config, double stated_nm[PD_MAX_MODE + 1])
{
    const struct pd_config_file *file = &config->files[PD_FILE_REFERENCE];
    const enum pd_order order = pd_config_reference_order(config);
    const int first = order == PD_ORDER_NOLL ? config->output.reference_first_mode : pd_orders[order].piston;
    memcpy(stated_nm, config->output.terms_nm, sizeof config->output.terms_nm);
    for (int i = 0; i < (int)pd_config_file_value_count(file); i++) {
        const int mode = pd_order_to_noll(order, first + i);
        stated_nm[mode] += file->values[i] / pd_order_scale(order, mode);
    }
}

static enum pd_status check_reference(const struct pd_config *config, const char *config_path, int terms_line,
                                      struct pd_error *err)
{
    const enum pd_order order = pd_config_reference_order(config);
    const int last_mode = config->settings.last_mode;
    if (order != PD_ORDER_NOLL && pd_config_basis(config) != PD_BASIS_NOLL)
        return pd_source_fail(err, config_path, terms_line,
                              "output.reference_order is for Zernike modes, and this config fits others; leave it out, "
                              "and number the reference as the results are");
    PD_TRY(check_values(&config->files[PD_FILE_REFERENCE], MAX_REFERENCE_NM, config_path, err));
    double stated_nm[PD_MAX_MODE + 1];
    sum_reference(config, stated_nm);
    for (int mode = PD_MAX_MODE; mode > last_mode; mode--) {
        if (stated_nm[mode] == 0)
            continue;
        if (order == PD_ORDER_NOLL)
            return pd_source_fail(err, config_path, terms_line,
                                  "output.reference_nm has mode %d, but the last mode that is fitted is %d", mode,
                                  last_mode);
        int index = pd_orders[order].piston;
        while (pd_order_to_noll(order, index) != mode)
            index++;
        return pd_source_fail(err, config_path, terms_line,
                              "the reference has %s's term %d, which is Noll's Z%d, but estimator.last_mode is %d; "
                              "make the terms beyond that zero",
                              pd_orders[order].title, index, mode, last_mode);
    }
    return PD_OK;
}

void pd_output_set_reference(struct pd_config *config, const float *measured_nm)
{
    const struct pd_config_file *file = &config->files[PD_FILE_REFERENCE];
    struct pd_config_output *output = &config->output;
    const int mode_count = config->settings.last_mode - PD_FIRST_MODE + 1;
    double stated_nm[PD_MAX_MODE + 1];
    sum_reference(config, stated_nm);
    for (int i = 0; i < mode_count; i++)
        output->reference_nm[i] = measured_nm ? measured_nm[i] : (float)stated_nm[PD_FIRST_MODE + i];
    const char *name = measured_nm ? "measured" : file->path ? file->path : output->has_terms ? "reference_nm" : NULL;
    output->reference = name ? pd_config_label(name, output->reference_nm, (size_t)mode_count) : (struct pd_label){ 0 };
    output->is_reference_measured = measured_nm;
    if (!output->columns)
        output->count = name || output->takes_motion ? mode_count : 0;
}

static enum pd_status prepare_matrix(struct pd_config *config, const char *config_path, struct pd_error *err)
{
    const struct pd_config_file *file = &config->files[PD_FILE_MATRIX];
    struct pd_config_output *output = &config->output;
    PD_TRY(check_values(file, MAX_MATRIX_VALUE, config_path, err));
    output->count = file->height_px;
    output->matrix = pd_config_label(file->path, file->values, pd_config_file_value_count(file));
    const int mode_count = config->settings.last_mode - PD_FIRST_MODE + 1;
    output->columns = calloc((size_t)mode_count * (size_t)output->count, sizeof *output->columns);
    if (!output->columns)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", file->path);
    for (int i = 0; i < mode_count; i++) {
        const int column = PD_FIRST_MODE + i - output->matrix_first_mode;
        for (int row = 0; row < output->count && column >= 0; row++)
            output->columns[i * output->count + row] = file->values[row * file->width_px + column];
    }
    return PD_OK;
}

enum pd_status pd_output_prepare(struct pd_config *config, const char *config_path, int terms_line,
                                 struct pd_error *err)
{
    PD_TRY(check_reference(config, config_path, terms_line, err));
    config->output.has_terms = terms_line != 0;
    pd_output_set_reference(config, NULL);
    return config->files[PD_FILE_MATRIX].path ? prepare_matrix(config, config_path, err) : PD_OK;
}
