/* What can be asked of a loaded config: sharing and release, quantities that follow from it, and its warnings. */
#include "config/config.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct pd_image image_of(const struct pd_config_file *file)
{
    return (struct pd_image){ file->values, file->width_px, file->height_px };
}

void pd_config_attach_files(struct pd_settings *settings, const struct pd_config_file files[PD_CONFIG_FILES])
{
    const struct pd_config_file *basis = &files[PD_FILE_BASIS];
    const struct pd_config_file *pupil = &files[PD_FILE_PUPIL], *segments = &files[PD_FILE_SEGMENTS];
    settings->pupil.amplitude = pupil->values ? pupil->values : segments->mask;
    settings->pupil.side_px = pupil->values ? pupil->width_px : segments->width_px;
    settings->segments.labels = segments->values;
    settings->segments.side_px = segments->width_px;
    settings->basis = (struct pd_basis_cube){ basis->values, basis->width_px, pd_config_file_planes_held(basis) };
    for (int c = 0; c < PD_MAX_CHANNELS; c++) {
        const int camera = settings->mirror_is_diversity ? 0 : c;
        settings->channels[c].dark = image_of(&files[PD_FILE_DARK + camera]);
        settings->channels[c].flat = image_of(&files[PD_FILE_FLAT + camera]);
        settings->channels[c].bad_pixels = image_of(&files[PD_FILE_BAD_PIXELS + camera]);
    }
}

void pd_config_share(struct pd_config *copy, const struct pd_config *config)
{
    atomic_fetch_add(&config->shared->holder_count, 1);
    *copy = *config;
}

void pd_config_release(struct pd_config *config)
{
    if (config->shared && atomic_fetch_sub(&config->shared->holder_count, 1) == 1) {
        for (struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++) {
            free(file->path);
            free(file->values);
            free(file->mask);
        }
        free(config->output.columns);
        free(config->shared->text);
        free(config->shared);
    }
    config->shared = NULL;
    memset(config->files, 0, sizeof config->files);
    pd_config_attach_files(&config->settings, config->files);
    config->output = (struct pd_config_output){ 0 };
}

double pd_config_nm_rms_per_wave_pv(const struct pd_config *config)
{
    /* Z4 = sqrt(3) (2 rho^2 - 1) spans 2 sqrt(3). */
    return config->settings.wavelength_nm / (2 * sqrt(3.0));
}

bool pd_config_spins(const struct pd_config *config)
{
    return strcmp(config->realtime.wait, "spin") == 0;
}

/* One count of a mean stands for a count in each exposure, and their read noises add in quadrature. */
void pd_config_set_coadd(struct pd_config *config, int coadd)
{
    config->pairing.coadd = coadd;
    config->settings.electrons_per_count = config->electrons_per_count * coadd;
    config->settings.read_noise_electrons = config->read_noise_electrons * sqrt(coadd);
}

/* Segment 0 of a mirror that is numbered from there is lost among the gaps, and leaves a hole opposite another. */
static bool lacks_a_segment(const struct pd_config *config)
{
    const struct pd_config_file *file = &config->files[PD_FILE_SEGMENTS];
    const int side_px = file->width_px, area = side_px * side_px, reach_px = 1 + side_px / 64; /* past any gap */
    int open_px = 0, unmatched_px = 0;
    for (int i = reach_px * side_px; i < area - reach_px * side_px && config->settings.pupil.amplitude == file->mask;
         i++) {
        const float *opposite = &file->mask[area - 1 - i];
        const ptrdiff_t rows = (ptrdiff_t)reach_px * side_px;
        const float near = opposite[0] + opposite[-reach_px] + opposite[reach_px] + opposite[-rows] + opposite[rows];
        open_px += file->mask[i] > 0;
        unmatched_px += file->mask[i] > 0 && near == 0;
    }
    return 3.0 * unmatched_px * config->settings.segments.count > open_px;
}

void pd_config_list_warnings(const struct pd_config *config, void (*report)(const char *warning, void *listener),
                             void *listener)
{
    const struct pd_geometry *geometry = &config->geometry;
    char warning[PATH_MAX + 256];
    if (config->settings.object == PD_OBJECT_EXTENDED && geometry->field_lambda_d < PD_GOOD_FIELD_LAMBDA_D) {
        snprintf(warning, sizeof warning,
                 "the frame is only %.1f lambda/D wide. Under %g (%.0f pixels), the errors can be much larger than the "
                 "error bars",
                 geometry->field_lambda_d, PD_GOOD_FIELD_LAMBDA_D,
                 ceil(PD_GOOD_FIELD_LAMBDA_D * config->settings.sampling));
        report(warning, listener);
    }
    const char *pupil_path = config->files[config->files[PD_FILE_PUPIL].path ? PD_FILE_PUPIL : PD_FILE_SEGMENTS].path;
    if (pupil_path && geometry->pupil_span_share < PD_GOOD_PUPIL_SPAN_SHARE) {
        snprintf(warning, sizeof warning,
                 "%s: the open part spans only %.0f%% of the image's width, but the sampling and the modes take the "
                 "whole width as the diameter. Crop the image to the aperture, or they are wrong",
                 pupil_path, 100 * geometry->pupil_span_share);
        report(warning, listener);
    }
    if (lacks_a_segment(config)) {
        snprintf(warning, sizeof warning,
                 "%s: a segment has none opposite it. If they are numbered from 0, that one counts as a gap: number "
                 "them from 1. If the mirror is lopsided, give its outline as optics.pupil_file",
                 pupil_path);
        report(warning, listener);
    }
    const struct pd_config_file *basis = &config->files[PD_FILE_BASIS];
    if (!config->basis_planes[0] && basis->plane_count < basis->stored_plane_count) {
        snprintf(warning, sizeof warning,
                 "%s: only %d of its %d planes are fitted, up to mode %d. To fit them all, remove estimator.last_mode; "
                 "if that is meant, name them with estimator.basis_planes",
                 basis->path, basis->plane_count, basis->stored_plane_count, config->settings.last_mode);
        report(warning, listener);
    }
    if (config->pairing.mode == PD_PAIRING_ALTERNATE && config->pairing.max_skew_us == 0)
        report("alternating frames see the wavefront at two times, and a change between them does not show in the "
               "misfit. Set pairing.max_skew_us to the time for which it holds still",
               listener);
    if (config->pairing.parity != PD_PARITY_NONE)
        report(
            "pairing.parity is right only if the focus follows the camera's counter, also after a restart. Otherwise "
            "the channels change places, and the coefficients are wrong",
            listener);
    for (const struct pd_config_file *file = config->files; file < config->files + PD_CONFIG_FILES; file++) {
        if (!file->other_hdu)
            continue;
        snprintf(warning, sizeof warning, "%s: only the first image is used, and not the one in HDU %d", file->path,
                 file->other_hdu);
        report(warning, listener);
    }
}
