/* Reads the images that a config names, checks their shapes, and blames a bad setting on its file. */
#include "config/stages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/keys.h"
#include "lib/optics/optics.h"
#include "lib/optics/pupil_image.h"
#include "proto/image/reader.h"

static enum pd_status check_square(const struct pd_config_file *file, struct pd_error *err)
{
    if (file->width_px != file->height_px)
        return pd_fail(err, PD_ERR_CONFIG, "the image is %d x %d px; it must be square%s", file->width_px,
                       file->height_px,
                       file->stored_plane_count == file->height_px
                           ? ", with the modes along the last FITS axis, which is NumPy's first"
                       : file->stored_plane_count == 1 &&
                               (file->width_px > 4 * file->height_px || file->height_px > 4 * file->width_px)
                           ? "; if it is a matrix of flattened images, reshape it to (modes, rows, columns)"
                           : "");
    return PD_OK;
}

/* Takes as many planes as last_mode needs, or sets it by the planes that there are. A recording holds `recorded` of
 * them, which for an earlier version were all that it could fit; else that is 0. */
static enum pd_status choose_basis_planes(struct pd_config *config, struct pd_config_file *file, int recorded,
                                          struct pd_error *err)
{
    const int *range = config->basis_planes;
    int *last_mode = &config->settings.last_mode;
    if (range[1] > file->stored_plane_count)
        return pd_fail(err, PD_ERR_CONFIG, "estimator.basis_planes ends at %d, but the file's last plane is %d",
                       range[1], file->stored_plane_count);
    const int offered = range[0] ? range[1] - range[0] + 1 : file->stored_plane_count;
    if (*last_mode == 0 && !recorded && offered > PD_MAX_BASIS_PLANES)
        return pd_fail(err, PD_ERR_CONFIG,
                       "there are %d planes to take, and at most %d can be fitted; choose them with "
                       "estimator.basis_planes = [first, last]",
                       offered, PD_MAX_BASIS_PLANES);
    const int limit = recorded > 0 && recorded < PD_MAX_BASIS_PLANES ? recorded : PD_MAX_BASIS_PLANES;
    const int usable = offered < limit ? offered : limit;
    if (*last_mode == 0)
        *last_mode = PD_FIRST_BASIS_MODE - 1 + usable;
    file->first_plane = range[0] ? range[0] - 1 : 0;
    file->plane_count = *last_mode - PD_FIRST_BASIS_MODE + 1;
    if (file->plane_count > offered)
        return pd_fail(err, PD_ERR_CONFIG,
                       "estimator.last_mode is %d, but the basis ends at mode %d, its first plane being mode %d",
                       *last_mode, PD_FIRST_BASIS_MODE - 1 + offered, PD_FIRST_BASIS_MODE);
    if (file->plane_count < offered && config->settings.influence_nm != 0)
        return pd_fail(err, PD_ERR_CONFIG,
                       "estimator.last_mode = %d would leave out the last %d of its %d actuators, the first being mode "
                       "%d; remove last_mode",
                       *last_mode, offered - file->plane_count, offered, PD_FIRST_BASIS_MODE);
    file->spare_plane_count = usable > file->plane_count ? usable - file->plane_count : 0;
    return PD_OK;
}

static enum pd_status judge_shape(struct pd_config *config, struct pd_config_file *file, int recorded_planes,
                                  struct pd_error *err)
{
    const enum pd_config_file_role role = (enum pd_config_file_role)(file - config->files);
    file->plane_count = 1;
    if (role == PD_FILE_BASIS)
        PD_TRY(choose_basis_planes(config, file, recorded_planes, err));
    else if (role == PD_FILE_SEGMENTS && file->stored_plane_count > 1)
        return pd_fail(err, PD_ERR_CONFIG,
                       "a cube of %d planes; make one image of it, with k where plane k (from 1) is lit",
                       file->stored_plane_count);
    else if (file->stored_plane_count > 1)
        return pd_fail(err, PD_ERR_CONFIG, "a cube of %d planes; expected one image, such as their mean",
                       file->stored_plane_count);
    if (role == PD_FILE_PUPIL || role == PD_FILE_BASIS) {
        PD_TRY(check_square(file, err));
        PD_TRY(role == PD_FILE_PUPIL ? pd_pupil_image_check_side(file->width_px, err)
                                     : pd_cube_check_side(file->width_px, err));
    }
    if (role == PD_FILE_SEGMENTS)
        PD_TRY(check_square(file, err));
    if (role == PD_FILE_REFERENCE)
        PD_TRY(pd_output_fit_reference(config, err));
    if (role == PD_FILE_MATRIX)
        PD_TRY(pd_output_fit_matrix(config, err));
    if (pd_config_file_value_count(file) > PD_CONFIG_MAX_FILE_VALUES)
        return pd_fail(err, PD_ERR_CONFIG, "too large at %d x %d x %d values; the limit is %d in all", file->width_px,
                       file->height_px, file->plane_count, PD_CONFIG_MAX_FILE_VALUES);
    return PD_OK;
}

/* The shape is judged before any memory is taken. */
static enum pd_status make_room(struct pd_config *config, struct pd_config_file *file, struct pd_error *err)
{
    PD_TRY(judge_shape(config, file, 0, err));
    file->values = calloc((size_t)file->width_px * (size_t)file->height_px * (size_t)pd_config_file_planes_held(file),
                          sizeof *file->values);
    return file->values ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", file->path);
}

static enum pd_status find_other_image(struct pd_config_file *file, struct pd_image_reader *reader,
                                       struct pd_error *err)
{
    const struct pd_fits_image *image;
    do
        PD_TRY(pd_image_next(reader, &image, err));
    while (image && pd_image_is_companion(image));
    file->other_hdu = image ? image->hdu : 0;
    return PD_OK;
}

/* A reference, or a matrix with one output, may have only one axis. It is taken as one row. */
static enum pd_status read_list(struct pd_config *config, struct pd_config_file *file, struct pd_error *err)
{
    float values[PD_MAX_MODE];
    int64_t length = 0;
    if (file == &config->files[PD_FILE_REFERENCE] || file == &config->files[PD_FILE_MATRIX])
        PD_TRY(pd_vector_read(file->path, values, PD_MAX_MODE, &length, err));
    if (length == 0)
        return pd_fail(err, PD_ERR_CONFIG, "the file holds no image; a table will not do");
    if (length > PD_MAX_MODE)
        return pd_fail(err, PD_ERR_CONFIG, "it is a list of %lld values, and there are at most %d modes",
                       (long long)length, PD_MAX_MODE);
    file->width_px = (int)length;
    file->height_px = file->stored_plane_count = 1;
    PD_TRY(make_room(config, file, err));
    memcpy(file->values, values, (size_t)length * sizeof *values);
    return PD_OK;
}

/* The reader's failures name the file, and are never PD_ERR_CONFIG. Those that are do not. */
static enum pd_status read_values(struct pd_config *config, struct pd_config_file *file, struct pd_image_reader *reader,
                                  struct pd_error *err)
{
    const struct pd_fits_image *image;
    PD_TRY(pd_image_next(reader, &image, err));
    if (!image)
        return read_list(config, file, err);
    file->width_px = image->width_px;
    file->height_px = image->height_px;
    file->stored_plane_count = (int)image->plane_count;
    PD_TRY(make_room(config, file, err));
    const size_t plane_px = (size_t)file->width_px * (size_t)file->height_px;
    for (int plane = 0; plane < pd_config_file_planes_held(file); plane++)
        PD_TRY(pd_image_read_plane(reader, file->first_plane + plane, file->values + plane * plane_px, err));
    return find_other_image(file, reader, err);
}

static enum pd_status read_stored(struct pd_config *config, struct pd_config_file *file,
                                  const struct pd_file_store *store, struct pd_error *err)
{
    const struct pd_key_text key = pd_key_label(file->key, file->channel);
    int index = 0;
    while (index < store->file_count && strcmp(store->files[index].key, key.text) != 0)
        index++;
    if (index == store->file_count)
        return pd_fail(err, PD_ERR_CONFIG, "the recording does not hold its values");
    const struct pd_stored_file *stored = &store->files[index];
    file->width_px = stored->width_px;
    file->height_px = stored->height_px;
    file->stored_plane_count = stored->stored_plane_count;
    PD_TRY(judge_shape(config, file, stored->plane_count, err));
    if (file->first_plane != stored->first_plane || pd_config_file_planes_held(file) != stored->plane_count)
        return pd_fail(err, PD_ERR_CONFIG, "the recording holds other planes of it than the config asks for");
    file->values = malloc((size_t)stored->width_px * (size_t)stored->height_px * (size_t)stored->plane_count *
                          sizeof *file->values);
    if (!file->values)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", file->path);
    return store->read(store->reader, index, file->values, err);
}

/* The segments decide the last mode, which later files are judged by. */
static enum pd_status take_segments(struct pd_config *config, struct pd_config_file *file, struct pd_error *err)
{
    struct pd_segment_image *segments = &config->settings.segments;
    PD_TRY(pd_segments_count(file->values, file->width_px, &segments->count, err));
    segments->is_within_wave = !config->searches_waves;
    const int modes = segments->count * (segments->has_tilts ? 3 : 1) +
                      (config->last_zernike ? config->last_zernike - PD_FIRST_BASIS_MODE + 1 : 0);
    if (modes > PD_MAX_BASIS_PLANES)
        return pd_fail(err, PD_ERR_CONFIG,
                       "with segments up to number %d there are %d modes, and at most %d can be fitted; number them "
                       "without gaps, or remove estimator.segment_tilts and last_zernike",
                       segments->count, modes, PD_MAX_BASIS_PLANES);
    config->settings.last_mode = PD_FIRST_BASIS_MODE - 1 + modes;
    file->mask = malloc(pd_config_file_value_count(file) * sizeof *file->mask);
    if (!file->mask)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", file->path);
    for (size_t i = 0; i < pd_config_file_value_count(file); i++)
        file->mask[i] = file->values[i] > 0.5f;
    return PD_OK;
}

/* For a path that leads nowhere: the mistakes that do not show in an editor. */
static const char *advice_on_path(const char *path)
{
    if (strpbrk(path, "\\\f\n\r\t")) /* in a config's text, \f, \n, \r and \t have each become one character */
        return "; separate folders with /, not with a backslash";
    for (const unsigned char *byte = (const unsigned char *)path; *byte; byte++)
        if (byte[0] >= 0xC0 && (byte[1] & 0xC0) != 0x80)
            return "; the name is not UTF-8, so save the config as UTF-8";
    return "";
}

static enum pd_status read_file(struct pd_config *config, struct pd_config_file *file, const char *config_path,
                                const struct pd_file_store *store, struct pd_error *err)
{
    if (!store && access(file->path, F_OK) != 0) {
        const char *why = strerror(errno);
        return pd_config_file_fail(file, config_path, err, "cannot open it: %s%s", why, advice_on_path(file->path));
    }
    struct pd_image_reader *reader = NULL;
    struct pd_error cause;
    enum pd_status status =
        store ? read_stored(config, file, store, &cause) : pd_image_open(&reader, file->path, &cause);
    if (reader)
        status = read_values(config, file, reader, &cause);
    pd_image_close(&reader);
    if (status == PD_OK && file == &config->files[PD_FILE_SEGMENTS])
        status = take_segments(config, file, &cause);
    if (status == PD_ERR_NOMEM)
        return pd_fail(err, status, "%s", cause.message);
    if (status == PD_ERR_CONFIG)
        return pd_config_file_fail(file, config_path, err, "%s", cause.message);
    return status == PD_OK ? PD_OK : pd_config_key_fail(file, config_path, cause.message, err);
}

/* The estimator knows nothing of files. They are given to it one by one, until it makes the same complaint. NULL if it
 * does so without any. */
static const struct pd_config_file *find_culprit(const struct pd_config *config, const char *complaint)
{
    struct pd_config_file given[PD_CONFIG_FILES] = { 0 };
    for (int role = -1; role < PD_CONFIG_FILES; role++) {
        if (role >= 0 && !config->files[role].path)
            continue;
        if (role >= 0)
            given[role] = config->files[role];
        struct pd_settings probe = config->settings;
        pd_config_attach_files(&probe, given);
        if (!pd_has_noll_modes(&config->settings) && pd_has_noll_modes(&probe))
            probe.last_mode = PD_FIRST_BASIS_MODE;
        struct pd_error cause;
        if (pd_settings_check(&probe, NULL, &cause) != PD_OK && strcmp(cause.message, complaint) == 0)
            return role < 0 ? NULL : &config->files[role];
    }
    return NULL;
}

/* The checksum also covers the keys that give the file's modes another meaning. */
static void label_basis(struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    const struct pd_config_file *file = &config->files[settings->segments.side_px ? PD_FILE_SEGMENTS : PD_FILE_BASIS];
    const float meaning[] = { (float)settings->influence_nm, settings->segments.has_tilts };
    if (!file->path)
        return;
    config->basis_file = pd_config_label(file->path, file->values, pd_config_file_value_count(file));
    if (pd_config_basis(config) != PD_BASIS_FILE)
        config->basis_file.checksum ^= pd_config_label(file->path, meaning, sizeof meaning / sizeof *meaning).checksum;
}

enum pd_status pd_config_files_load(struct pd_config *config, const char *config_path,
                                    const struct pd_file_store *store, struct pd_error *err)
{
    for (struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++)
        if (file->path)
            PD_TRY(read_file(config, file, config_path, store, err));
    pd_config_attach_files(&config->settings, config->files);
    label_basis(config);
    struct pd_error cause;
    if (pd_settings_check(&config->settings, &config->geometry, &cause) == PD_OK)
        return pd_has_local_modes(&config->settings) ? pd_basis_map(&config->settings, config->shared->basis_map, err)
                                                     : PD_OK;
    const struct pd_config_file *culprit = cause.status == PD_ERR_CONFIG ? find_culprit(config, cause.message) : NULL;
    return culprit ? pd_config_file_fail(culprit, config_path, err, "%s", cause.message)
                   : pd_fail(err, cause.status, "%s: %s", config_path, cause.message);
}
