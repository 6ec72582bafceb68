/* The lines of phasediv check's sheet that describe a config. */
#include "tools/cli/check/describe.h"

#include <math.h>

#include "config/keys.h"
#include "lib/optics/fitted_modes.h"
#include "lib/pipeline/renderer.h"
#include "proto/control/json.h"
#include "tools/cli/common/text.h"

static void print_pupil(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_geometry *geometry = &config->geometry;
    const struct pd_pupil_image *image = &config->settings.pupil;
    sheet_enter(sheet, "pupil");
    sheet_line(sheet, "pupil", "%.1f{diameter_px} pixels across, %d{inside_px} inside, ", geometry->pupil_diameter_px,
               geometry->pupil_px);
    if (!image->amplitude) {
        sheet_say(sheet, "obscuration %g{obscuration}\n", config->settings.obscuration);
        return;
    }
    sheet_say(sheet, "from %s{file}\n",
              config->files[config->files[PD_FILE_PUPIL].path ? PD_FILE_PUPIL : PD_FILE_SEGMENTS].path);
    sheet_line(
        sheet, "",
        "%d{side_px} x %d pixels, %.0f{open_percent}%% open, flip %s{flip}, then rotation %g{rotation_deg} degrees\n",
        image->side_px, image->side_px, 100 * geometry->pupil_open_share, config->pupil_flip, image->rotation_deg);
}

static void print_optics(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    const struct pd_geometry *geometry = &config->geometry;
    sheet_enter(sheet, "optics");
    sheet_line(sheet, "wavelength", "%g{wavelength_nm} nm", settings->wavelength_nm);
    if (settings->bandwidth_nm > 0)
        sheet_say(
            sheet,
            ", in a band of %g{bandwidth_nm} nm (%.3g{bandwidth_percent}%%), modelled at %d{wavelengths} wavelength%s",
            settings->bandwidth_nm, 100 * settings->bandwidth_nm / settings->wavelength_nm, geometry->wavelengths,
            geometry->wavelengths == 1 ? "" : "s");
    sheet_say(sheet, "\n");
    sheet_line(sheet, "sampling", "%.3f{sampling} pixels per lambda/D\n", settings->sampling);
    if (settings->numerical_aperture > 0)
        sheet_line(sheet, "aperture",
                   "NA %.4g{numerical_aperture} (f/%.4g{f_number}), refractive index %g{refractive_index}\n",
                   settings->numerical_aperture, 1 / (2 * settings->numerical_aperture), settings->refractive_index);
    sheet_enter(sheet, "frame");
    sheet_line(sheet, "frame", "%d{width_px} x %d{height_px} pixels, %.1f{field_lambda_d} lambda/D wide\n",
               settings->frame_px, pd_frame_height_px(settings), geometry->field_lambda_d);
    print_pupil(sheet, config);
    sheet_enter(sheet, "transforms");
    sheet_line(sheet, "transforms", "%d{frames_px} for the frames, %d{optics_px} for the optics\n", geometry->padded_px,
               geometry->grid_px);
}

static void print_basis_factors(struct sheet *sheet, const struct pd_basis_table *table)
{
    enum { PER_LINE = 6 };
    json_t *basis = sheet->object;
    sheet_line(sheet, "factors", "1 nm of a mode is this many nm times its plane, less piston, tip and tilt:");
    for (int plane = 0; plane < table->cube.plane_count; plane++) {
        sheet_enter_item(sheet, basis, "factors");
        sheet_say(sheet, "%sM%d{mode} %#.5g{factor}", plane % PER_LINE ? ", " : "\n              ",
                  PD_FIRST_BASIS_MODE + plane, table->planes[plane].factor);
    }
    sheet_say(sheet, "\n");
}

static void print_combinations(struct sheet *sheet, int fitted_count, const struct pd_fitted_modes *modes)
{
    enum { PER_LINE = 16 };
    sheet_enter(sheet, "modes");
    sheet_line(sheet, "fitted",
               "%d{fitted_combinations} independent combinations of %d modes; the prior holds any others at zero\n",
               fitted_count, modes->basis.last_mode - PD_FIRST_BASIS_MODE + 1);
    json_t *parent = sheet->object;
    int count = 0;
    for (int mode = PD_FIRST_BASIS_MODE; mode <= modes->basis.last_mode; mode++) {
        if (!modes->is_hidden[mode - PD_FIRST_MODE])
            continue;
        if (count == 0)
            sheet_line(sheet, "unseen", "these modes make next to no wavefront beyond piston, tip and tilt:");
        sheet_enter_item(sheet, parent, "unseen");
        sheet_say(sheet, "%sM%d{mode}", count++ % PER_LINE ? ", " : "\n              ", mode);
    }
    sheet_say(sheet, "%s", count ? "\n" : "");
}

static void print_object(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    const bool is_point = settings->object == PD_OBJECT_POINT,
               is_narrow = config->geometry.field_lambda_d < PD_MIN_HALO_FIELD_LAMBDA_D;
    sheet_enter(sheet, "object");
    sheet_flag(sheet, "has_tip_tilt", is_point);
    sheet_flag(sheet, "halo", is_point && !settings->omits_halo && !is_narrow);
    if (!is_point)
        sheet_line(sheet, "object", "an %s{kind} scene, which does not reveal tip and tilt\n", config->object);
    else if (!settings->omits_halo && is_narrow)
        sheet_line(sheet, "object",
                   "a %s{kind}, without a halo: in a frame under %g{min_halo_field_lambda_d} lambda/D it counts as "
                   "background\n",
                   config->object, PD_MIN_HALO_FIELD_LAMBDA_D);
    else
        sheet_line(sheet, "object", "a %s{kind}, %s a halo\n", config->object,
                   settings->omits_halo ? "without" : "with");
}

static void print_segments(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_segment_image *segments = &config->settings.segments;
    const int last_piston = PD_FIRST_BASIS_MODE - 1 + segments->count;
    sheet_enter(sheet, "segments");
    sheet_line(sheet, "segments", "%d{count} in %s{file}; sent as %s{label}\n", segments->count,
               config->files[PD_FILE_SEGMENTS].path, label_text(&config->basis_file).text);
    sheet_line(sheet, "", "pistons are modes %d{first_piston_mode} to %d", PD_FIRST_BASIS_MODE, last_piston);
    if (segments->has_tilts)
        sheet_say(sheet, ", tips follow from %d{first_tip_mode} and tilts from %d{first_tilt_mode}", last_piston + 1,
                  last_piston + segments->count + 1);
    if (config->last_zernike)
        sheet_say(sheet, ", Z4 to Z%d{last_zernike} follow from %d{first_zernike_mode}", config->last_zernike,
                  config->settings.last_mode - config->last_zernike + PD_FIRST_BASIS_MODE);
    sheet_say(sheet, "\n");
    if (sheet_flag(sheet, "wrapped", config->geometry.pistons_wrap))
        sheet_line(sheet, "", "pistons are known only within a wave, %g nm; %s\n", config->settings.wavelength_nm,
                   segments->is_within_wave ? "estimator.whole_waves is off" : "whole waves need a passband");
    else
        sheet_line(sheet, "", "whole waves of piston are searched for\n");
}

static void print_cube(struct sheet *sheet, const struct pd_config *config, const struct pd_basis_table *table)
{
    const struct pd_settings *settings = &config->settings;
    const struct pd_config_file *basis = &config->files[PD_FILE_BASIS];
    sheet_enter(sheet, "basis");
    sheet_line(sheet, "basis", "planes %d{first_plane} to %d{last_plane} of the %d{stored_planes} in %s{file}\n",
               basis->first_plane + 1, basis->first_plane + basis->plane_count, basis->stored_plane_count, basis->path);
    sheet_line(sheet, "",
               "%d{side_px} x %d pixels, flip %s{flip}, then rotation %g{rotation_deg} degrees; sent as %s{label}\n",
               basis->width_px, basis->height_px, config->pupil_flip, settings->pupil.rotation_deg,
               label_text(&config->basis_file).text);
    if (table->is_commands)
        sheet_line(sheet, "",
                   "modes are the mirror's commands, and a value of 1 in a plane is %g{influence_nm} nm of path\n",
                   settings->influence_nm);
    else
        print_basis_factors(sheet, table);
}

static enum pd_status print_modes(struct sheet *sheet, const struct pd_config *config, struct pd_error *err)
{
    const struct pd_settings *settings = &config->settings;
    const bool is_point = settings->object == PD_OBJECT_POINT;
    sheet_enter(sheet, "modes");
    sheet_set(sheet, "first_mode", json_integer(is_point ? PD_FIRST_MODE : 4));
    if (pd_has_noll_modes(settings)) {
        sheet_line(sheet, "modes", "Z%d to Z%d{last_mode} (this pupil supports up to Z%d{max_mode})\n",
                   is_point ? PD_FIRST_MODE : 4, settings->last_mode, config->geometry.max_mode);
        return PD_OK;
    }
    sheet_line(sheet, "modes", "%s4 to %d{last_mode} (this pupil supports up to %d{max_mode})\n",
               is_point ? "Z2, Z3, and " : "", settings->last_mode, config->geometry.max_mode);
    struct pd_pupil pupil;
    struct pd_fitted_modes modes;
    PD_TRY(pd_pupil_init(&pupil, settings, err));
    const enum pd_status status = pd_fitted_modes_init(&modes, &pupil, err);
    if (status == PD_OK) {
        if (settings->segments.count > 0)
            print_segments(sheet, config);
        else
            print_cube(sheet, config, &modes.basis);
        print_combinations(sheet, config->geometry.fitted_modes, &modes);
    }
    pd_fitted_modes_free(&modes);
    return status;
}

static void print_detector(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    sheet_enter(sheet, "detector");
    sheet_line(sheet, "detector", "bias %g{bias_counts} counts, ", settings->bias_counts);
    if (settings->object == PD_OBJECT_POINT)
        sheet_say(sheet, "%g{electrons_per_count} electrons a count, read noise %g{read_noise_electrons} electrons, ",
                  config->electrons_per_count, config->read_noise_electrons);
    sheet_say(sheet, "cosmic rays %s{cosmic_rays}\n", settings->keeps_cosmic_rays ? "kept" : "filled");
}

/* The distance along the axis that gives 1 nm of Z4, or NaN without an aperture. The path goes as -dz NA^2 rho^2 / 2n
 * at low aperture only, so the library is asked for the Z4 of a distance that it is sure to accept: one wave's. */
static double mm_per_nm_rms(const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    if (settings->numerical_aperture == 0)
        return NAN;
    const double wave_mm =
        2e-6 * settings->wavelength_nm * settings->refractive_index / pow(settings->numerical_aperture, 2);
    struct pd_settings probe =
        pd_settings_default(); /* a pupil's image or a basis is slow to sample, and no part of the answer */
    probe.wavelength_nm = settings->wavelength_nm;
    probe.numerical_aperture = settings->numerical_aperture;
    probe.refractive_index = settings->refractive_index;
    probe.sampling = 2;
    probe.frame_px = 128;
    probe.last_mode = 4;
    probe.channels[0].defocus_mm = wave_mm;
    struct pd_geometry geometry;
    return pd_settings_check(&probe, &geometry, NULL) == PD_OK ? wave_mm / geometry.defocus_nm_rms[0] : NAN;
}

static void print_defocus(struct sheet *sheet, const struct pd_config *config, const char *label, double nm_rms,
                          double mm_per_nm)
{
    sheet_line(
        sheet, label,
        "defocus %+.3f{defocus_waves_pv} waves PV = %+.1f{defocus_nm_rms} nm RMS = %+.3f{defocus_rad_rms} rad RMS",
        nm_rms / pd_config_nm_rms_per_wave_pv(config), nm_rms, 2 * M_PI * nm_rms / config->settings.wavelength_nm);
    const double mm = nm_rms * mm_per_nm + 0.0; /* never -0 */
    if (!isnan(mm))
        sheet_say(sheet, " = %+.4g{defocus_mm} mm", mm);
    if (fabs(mm_per_nm * config->geometry.diversity_nm_rms) < 0.1)
        sheet_say(sheet, " = %+.4g{defocus_um} um", 1000 * mm);
    sheet_say(sheet, "\n");
}

static void print_map(struct sheet *sheet, const struct pd_config *config, enum pd_config_file_role role, int c,
                      const char *what)
{
    const struct pd_config_file *file = &config->files[role + c];
    if (!file->path)
        return;
    json_t *channel = sheet->object;
    sheet_enter_item(sheet, channel, "files");
    sheet_set(sheet, "key", json_string(file->key->name));
    const bool is_cut = sheet_flag(sheet, "is_cut",
                                   file->width_px == pd_cut_width_px(&config->settings, c) &&
                                       file->height_px == pd_cut_height_px(&config->settings, c));
    sheet_line(sheet, "", "%s from %s{file}, %d{width_px} x %d{height_px} pixels: %s\n", what, file->path,
               file->width_px, file->height_px, is_cut ? "the cut" : "the camera's frames must have that size");
    sheet->object = channel;
}

/* In the order in which it happens. */
static void print_pixel_handling(struct sheet *sheet, const struct pd_config *config, int c)
{
    const struct pd_settings *settings = &config->settings;
    const struct pd_channel *channel = &settings->channels[c];
    const int width_px = pd_cut_width_px(settings, c), height_px = pd_cut_height_px(settings, c);
    if (channel->has_origin)
        sheet_line(sheet, "",
                   "%d{cut_width_px} x %d{cut_height_px} pixels cut from column %d{origin_x_px}, row %d{origin_y_px}\n",
                   width_px, height_px, channel->origin_x_px, channel->origin_y_px);
    else if (width_px != settings->frame_px)
        sheet_line(sheet, "", "%d{cut_width_px} x %d{cut_height_px} pixels cut at the centre\n", width_px, height_px);
    print_map(sheet, config, PD_FILE_DARK, c, "dark, in place of the bias,");
    print_map(sheet, config, PD_FILE_FLAT, c, "flat");
    print_map(sheet, config, PD_FILE_BAD_PIXELS, c, "bad pixels");
    static const char *const flips[] = { "not flipped", "flipped in x", "flipped in y", "flipped in x and y" };
    const bool is_transposed = sheet_flag(sheet, "transpose", channel->orientation & PD_ORIENT_TRANSPOSE);
    sheet_flag(sheet, "flip_x", channel->orientation & PD_ORIENT_FLIP_X);
    sheet_flag(sheet, "flip_y", channel->orientation & PD_ORIENT_FLIP_Y);
    if (channel->orientation)
        sheet_line(sheet, "", "%s%s\n", is_transposed ? "transposed, then " : "",
                   flips[channel->orientation & (PD_ORIENT_FLIP_X | PD_ORIENT_FLIP_Y)]);
    if (channel->scale != 0 || channel->rotation_deg != 0)
        sheet_line(sheet, "", "freed of a scale of %g{scale} and a rotation of %g{rotation_deg} degrees\n",
                   channel->scale != 0 ? channel->scale : 1, channel->rotation_deg);
}

static void print_channels(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_geometry *geometry = &config->geometry;
    const int count = pd_camera_channels(&config->settings);
    const double mm_per_nm = mm_per_nm_rms(config);
    for (int c = 0; c < count; c++) {
        const struct pd_channel *channel = &config->settings.channels[c];
        char label[24];
        snprintf(label, sizeof label, "channel %d", c);
        sheet_enter_item(sheet, sheet->root, "channels");
        json_t *members = sheet->object;
        print_defocus(sheet, config, label, geometry->defocus_nm_rms[c], mm_per_nm);
        for (int noll = PD_FIRST_MODE; noll <= PD_MAX_MODE; noll++) {
            if (noll == 4 || channel->zernike_nm[noll] == 0)
                continue;
            sheet_enter_item(sheet, members, "zernike");
            sheet_line(sheet, "", "Z%d{mode} %+.1f{nm_rms} nm RMS\n", noll, channel->zernike_nm[noll]);
        }
        sheet->object = members;
        print_pixel_handling(sheet, config, c);
    }
    sheet_enter(sheet, "diversity");
    if (config->mirror_frames) {
        sheet_line(sheet, "diversity",
                   "the mirror's moves over %d{mirror_frames} frames, with a dither of %.1f{dither_nm_rms} nm RMS\n",
                   config->mirror_frames, config->dither_rad * config->settings.wavelength_nm / (2 * M_PI));
        return;
    }
    if (count > 1)
        print_defocus(sheet, config, "diversity", pd_defocus_span_nm(geometry, count), mm_per_nm);
    sheet_line(sheet, count > 1 ? "" : "diversity", "%.1f{nm_rms} nm RMS over all modes\n", geometry->diversity_nm_rms);
}

static void print_pairing(struct sheet *sheet, const struct pd_config *config)
{
    static const char *const modes[] = {
        [PD_PAIRING_TOGETHER] = "all frames in one message",
        [PD_PAIRING_COUNTER] = "a camera for each channel, matched by counter and checked by time",
        [PD_PAIRING_TIME] = "a camera for each channel, matched by exposure time",
        [PD_PAIRING_SPLIT] = "one detector, split by the channels' origins",
        [PD_PAIRING_ALTERNATE] = "one camera, the channels in turn from channel 0",
    };
    const struct pd_config_pairing *pairing = &config->pairing;
    sheet_enter(sheet, "pairing");
    sheet_set(sheet, "mode", json_string(pairing->mode_name));
    sheet_line(sheet, "pairing", "%s", modes[pairing->mode]);
    if (pairing->parity != PD_PARITY_NONE)
        sheet_say(sheet, "; %s{parity} counters are channel 0", pairing->parity_name);
    if (pairing->counter_offset != 0)
        sheet_say(sheet, "; channel 1 counts %+d{counter_offset} from channel 0", pairing->counter_offset);
    if (pairing->max_skew_us > 0)
        sheet_say(sheet, "; invalid past a skew of %g{max_skew_us} us", pairing->max_skew_us);
    sheet_say(sheet, "\n");
    if (pairing->coadd == 1)
        return;
    sheet_line(sheet, "", "the mean of %d{coadd} pairs is solved", pairing->coadd);
    if (config->settings.object == PD_OBJECT_POINT)
        sheet_say(
            sheet,
            ", with %g{electrons_per_count} electrons a count and read noise %.4g{read_noise_electrons} electrons",
            config->settings.electrons_per_count, config->settings.read_noise_electrons);
    sheet_say(sheet, "\n");
}

static void print_output(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_config_output *output = &config->output;
    const char *reference_path = config->files[PD_FILE_REFERENCE].path;
    const int last_mode = config->settings.last_mode;
    if (output->reference.name[0]) {
        double variance_nm2 = 0;
        for (int mode = 4; mode <= last_mode; mode++)
            variance_nm2 += pow(output->reference_nm[mode - PD_FIRST_MODE], 2);
        sheet_enter(sheet, "reference");
        sheet_line(sheet, "reference", "%.1f{nm_rms} nm RMS from mode 4 on; sent as %s{label}\n", sqrt(variance_nm2),
                   label_text(&output->reference).text);
        if (reference_path)
            sheet_line(sheet, "", "modes %d{first_mode} to %d{last_mode} from %s{file}\n", output->reference_first_mode,
                       last_mode, reference_path);
        if (pd_config_reference_order(config) != PD_ORDER_NOLL)
            sheet_line(sheet, "", "given in %s{order} order\n", pd_orders[pd_config_reference_order(config)].name);
    }
    sheet_enter(sheet, "output");
    if (sheet_flag(sheet, "takes_motion", output->takes_motion))
        sheet_line(sheet, "output", "takes tip and tilt from image motion, and is left out while that is not valid\n");
    if (output->columns) {
        sheet_enter(sheet, "matrix");
        sheet_line(sheet, "matrix", "%d{outputs} outputs; sent as %s{label}\n", output->count,
                   label_text(&output->matrix).text);
        sheet_line(sheet, "", "columns for modes %d{first_mode} to %d{last_mode} from %s{file}\n",
                   output->matrix_first_mode, last_mode, config->files[PD_FILE_MATRIX].path);
    }
}

static void print_image_metrics(struct sheet *sheet, const struct pd_config *config)
{
    static const char *const noise_sources[] = {
        [PD_NOISE_AUTO] = "past the cutoff, or by wavelets if too few frequencies lie there",
        [PD_NOISE_SPECTRUM] = "past the cutoff",
        [PD_NOISE_WAVELET] = "by wavelets",
    };
    const struct pd_settings *settings = &config->settings;
    if (settings->object != PD_OBJECT_POINT) {
        sheet_enter(sheet, "noise");
        sheet_set(sheet, "estimate", json_string(config->noise_estimate));
        sheet_line(sheet, "noise", "measured %s\n", noise_sources[settings->noise_estimate]);
    }
    sheet_enter(sheet, "sharpness");
    sheet_flag(sheet, "measured", settings->measures_sharpness);
    if (settings->gates.min_sharpness > 0)
        sheet_line(sheet, "sharpness", "measured; a pair under %g{min_sharpness} is refused\n",
                   settings->gates.min_sharpness);
    else
        sheet_line(sheet, "sharpness", "%s\n", settings->measures_sharpness ? "measured, with no gate" : "off");
    sheet_enter(sheet, "motion");
    if (sheet_flag(sheet, "tracked", settings->motion.is_tracked))
        sheet_line(sheet, "motion", "tracked over %d{range_px} pixels each way, by the %s{window} census window\n",
                   settings->motion.range_px, config->census_window);
    else
        sheet_line(sheet, "motion", "off\n");
}

static void print_rate(struct sheet *sheet, const char *label, double rate_hz)
{
    sheet_enter(sheet, label);
    if (sheet_flag(sheet, "published", rate_hz > 0))
        sheet_line(sheet, label, "up to %g{rate_hz} a second", rate_hz);
    else
        sheet_line(sheet, label, "not published");
}

static void print_images(struct sheet *sheet, const struct pd_config *config)
{
    const struct pd_settings *settings = &config->settings;
    const struct pd_preview_settings preview = pd_config_preview_settings(config);
    print_rate(sheet, "images", config->image_rate_hz);
    if (settings->denoise_sigmas > 0)
        sheet_say(sheet, ", denoised at %g{denoise_sigmas} sigmas", settings->denoise_sigmas);
    sheet_say(sheet, "\n");
    print_rate(sheet, "previews", config->preview.rate_hz);
    if (config->preview.rate_hz > 0)
        sheet_say(sheet, ", gamma %g{gamma}%s", preview.gamma,
                  sheet_flag(sheet, "invert", preview.inverts) ? ", inverted" : "");
    if (config->preview.rate_hz > 0 && sheet_flag(sheet, "flatten", preview.flattens))
        sheet_say(sheet,
                  ", flattened at a sigma of %g{flatten_sigma_px} pixels with gains of %g{flatten_low_gain} and "
                  "%g{flatten_high_gain}",
                  pd_homomorphic_sigma_px(&preview.flattening, settings->frame_px, pd_frame_height_px(settings)),
                  preview.flattening.low_gain, preview.flattening.high_gain);
    sheet_say(sheet, "\n");
}

enum pd_status describe_config(struct sheet *sheet, const struct pd_config *config, struct pd_error *err)
{
    print_optics(sheet, config);
    print_object(sheet, config);
    PD_TRY(print_modes(sheet, config, err));
    print_detector(sheet, config);
    print_channels(sheet, config);
    print_pairing(sheet, config);
    print_image_metrics(sheet, config);
    print_output(sheet, config);
    print_images(sheet, config);
    sheet_enter(sheet, NULL);
    if (config->budget_us > 0)
        sheet_line(sheet, "budget", "%g{budget_us} us\n", config->budget_us);
    return PD_OK;
}
