/* Averages results into a reference, and reads and writes it as reference.fits. */
#include "daemon/reference.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "config/config.h"
#include "daemon/system.h"
#include "proto/fits/header.h"

#define FORMAT_VERSION 1
#define MAX_NM 1e6
#define ROUNDING_DEG 1e-9

/* Welford's update, which does not lose a small scatter beside a large mean. */
void average_add(struct average *average, const struct pd_result *result, bool is_replayed)
{
    const int count = atomic_load(&average->count) + 1;
    if (count > average->wanted_count || !result->valid || (is_replayed && !average->takes_replayed))
        return;
    for (int i = 0; i < result->mode_count; i++) {
        const double departure_nm = result->coefficients_nm[i] - average->mean_nm[i];
        average->mean_nm[i] += departure_nm / count;
        average->squares_nm2[i] += departure_nm * (result->coefficients_nm[i] - average->mean_nm[i]);
    }
    atomic_store(&average->count, count);
}

double average_error_nm(const struct average *average, int index)
{
    const double count = atomic_load(&average->count);
    return count > 1 ? sqrt(average->squares_nm2[index] / (count - 1) / count) : 0;
}

struct path {
    char text[PATH_MAX + sizeof "/reference.fits"];
};

static struct path path_of(const struct pd_config *config)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/reference.fits", config->recording.folder);
    return path;
}

static int mode_count(const struct pd_config *config)
{
    return config->settings.last_mode - PD_FIRST_MODE + 1;
}

static bool has_key(struct pd_fits_reader *reader, const char *key, int64_t wanted)
{
    char value[PD_FITS_VALUE_BYTES];
    return pd_fits_find_key(reader, key, value) && strtoll(value, NULL, 10) == wanted;
}

static bool has_text(struct pd_fits_reader *reader, const char *key, const char *if_missing, const char *wanted)
{
    char value[PD_FITS_VALUE_BYTES];
    return strcmp(pd_fits_find_key(reader, key, value) ? value : if_missing, wanted) == 0;
}

/* The config's key by which its modes differ from the file's, or NULL. A flip or a turn moves only those of a basis,
 * and the object decides what tip and tilt are counted from. */
static const char *find_other_key(struct pd_fits_reader *reader, const struct pd_config *config)
{
    if (!has_text(reader, "OBJTYPE", "extended", config->object))
        return "estimator.object";
    if (pd_config_basis(config) == PD_BASIS_NOLL)
        return NULL;
    if (!has_text(reader, "BASISFLP", "none", config->pupil_flip))
        return "optics.pupil_flip";
    char value[PD_FITS_VALUE_BYTES];
    const double rotation_deg = pd_fits_find_key(reader, "BASISROT", value) ? strtod(value, NULL) : 0;
    const double turn_deg = remainder(rotation_deg - config->settings.pupil.rotation_deg, 360);
    return fabs(turn_deg) <= ROUNDING_DEG ? NULL : "optics.pupil_rotation_deg";
}

static enum pd_status read_values(struct pd_fits_reader *reader, const struct pd_config *config, float *values_nm,
                                  struct pd_error *err)
{
    const struct path path = path_of(config);
    const struct pd_fits_image *image;
    PD_TRY(pd_fits_next_image(reader, &image, err));
    if (!image || image->height_px != 1 || !has_key(reader, "PDREFVER", FORMAT_VERSION))
        return pd_fail(err, PD_ERR_CONFIG, "%s is not a reference of format %d", path.text, FORMAT_VERSION);
    if (image->width_px != mode_count(config))
        return pd_fail(err, PD_ERR_CONFIG, "%s was measured up to mode %d, and the config has modes up to %d",
                       path.text, image->width_px + PD_FIRST_MODE - 1, config->settings.last_mode);
    if (!has_key(reader, "BASISSUM", config->basis_file.checksum))
        return pd_fail(err, PD_ERR_CONFIG, "%s was measured in another basis than the config's", path.text);
    const char *other_key = find_other_key(reader, config);
    if (other_key)
        return pd_fail(err, PD_ERR_CONFIG, "%s was measured with another %s", path.text, other_key);
    PD_TRY(pd_fits_read_plane(reader, 0, values_nm, err));
    for (int i = 0; i < image->width_px; i++)
        if (!(fabsf(values_nm[i]) <= MAX_NM))
            return pd_fail(err, PD_ERR_CONFIG, "%s has %g nm for mode %d", path.text, values_nm[i], PD_FIRST_MODE + i);
    return PD_OK;
}

enum pd_status reference_apply(struct pd_config *config, struct pd_error *err)
{
    const struct path path = path_of(config);
    if (!config->recording.folder[0] || (access(path.text, F_OK) != 0 && errno == ENOENT))
        return PD_OK;
    struct pd_fits_reader *reader = NULL;
    float values_nm[PD_MAX_MODE];
    struct pd_error why;
    enum pd_status status = pd_fits_open(&reader, path.text, &why);
    if (status == PD_OK)
        status = read_values(reader, config, values_nm, &why);
    pd_fits_close(&reader);
    if (status != PD_OK)
        return pd_fail(err, PD_ERR_CONFIG, "%s; move that file away, or run `phasediv ctl set-reference --clear` first",
                       why.message);
    pd_output_set_reference(config, values_nm);
    return PD_OK;
}

static enum pd_status write_values(struct pd_fits_writer *writer, const struct pd_config *config, struct pd_error *err)
{
    char date[32];
    strftime(date, sizeof date, "%FT%T", gmtime_r(&(time_t){ time(NULL) }, &(struct tm){ 0 }));
    PD_TRY(pd_fits_begin_image(writer, NULL, PD_PIXEL_F32, 2, (const int64_t[]){ mode_count(config), 1 }, err));
    PD_TRY(pd_fits_key_integer(writer, "PDREFVER", FORMAT_VERSION, "format of this measured reference", err));
    PD_TRY(pd_fits_key_text(writer, "DATE", date, "UTC", err));
    PD_TRY(pd_fits_key_text(writer, "BUNIT", "nm", "RMS of optical path", err));
    PD_TRY(pd_fits_key_integer(writer, "FIRSTMOD", PD_FIRST_MODE, "the mode of the first value", err));
    PD_TRY(
        pd_fits_key_integer(writer, "BASISSUM", config->basis_file.checksum, "CRC-32 of the basis; 0 for Noll's", err));
    PD_TRY(pd_fits_key_text(writer, "OBJTYPE", config->object, "extended or point", err));
    if (pd_config_basis(config) != PD_BASIS_NOLL) {
        PD_TRY(pd_fits_key_text(writer, "BASISFLP", config->pupil_flip, "the basis's flip", err));
        PD_TRY(pd_fits_key_real(writer, "BASISROT", config->settings.pupil.rotation_deg, "[deg] and its turn", err));
    }
    return pd_fits_write_plane(writer, config->output.reference_nm, err);
}

static enum pd_status replace_file(const struct pd_config *config, struct pd_error *err)
{
    const struct path path = path_of(config);
    if (!config->output.is_reference_measured)
        return unlink(path.text) == 0 || errno == ENOENT
                   ? PD_OK
                   : pd_fail(err, PD_ERR_SYSTEM, "cannot remove %s: %s", path.text, strerror(errno));
    struct pd_fits_writer *writer = NULL;
    enum pd_status status = pd_fits_create(&writer, path.text, true, err);
    if (status == PD_OK)
        status = write_values(writer, config, err);
    if (status == PD_OK)
        status = pd_fits_commit(&writer, err);
    pd_fits_discard(&writer);
    return status;
}

enum pd_status reference_store(const struct pd_config *config, struct pd_error *err)
{
    PD_TRY(replace_file(config, err));
    folder_sync(config->recording.folder);
    return PD_OK;
}
