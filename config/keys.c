/* The table of config keys, from which the parser, the reload and the reference all work. */
#include "config/keys.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <string.h>

#include "phasediv/message.h"

#define FIELD(field) offsetof(struct pd_config, field)
#define REAL(field, low, high) FIELD(field), .type = PD_KEY_REAL, .min = (low), .max = (high)
#define INTEGER(field, low, high) FIELD(field), .type = PD_KEY_INTEGER, .min = (low), .max = (high)
#define TEXT(field) FIELD(field), .type = PD_KEY_TEXT
#define BOOLEAN(field) FIELD(field), .type = PD_KEY_BOOLEAN
#define FITS(role) FIELD(files[role]), .type = PD_KEY_FILE, .unset = "none"
#define PATH(field) FIELD(field), .type = PD_KEY_PATH, .unset = "none"
#define LIVE .change = PD_CHANGE_LIVE
#define RESTART .change = PD_CHANGE_RESTART
#define ENDPOINT(field) FIELD(sockets.field), .type = PD_KEY_ENDPOINT, RESTART, .unset = "in the run directory"
#define GATE(field, low, high) "validity", #field, REAL(settings.gates.field, low, high)
#define EACH(type) .channel_stride = sizeof(type)

static const char *const objects[] = { "extended", "point", NULL };
static const char *const metrics[] = { "masked", "fourier", NULL };
static const char *const backends[] = { "auto", "fused", "cufft", "cpu", NULL };
static const char *const flips[] = { "none", "x", "y", NULL };
static const char *const noise_estimates[] = { "auto", "spectrum", "wavelet", NULL };
static const char *const census_windows[] = { "symmetric", "dense", "sparse", NULL };
static const char *const pairing_modes[] = { "together", "counter", "time", "split", "alternate", NULL };
static const char *const parities[] = { "none", "even", "odd", NULL };
static const char *const orders[] = { "noll", "osa", "ansi", "fringe", NULL };
static const char *const waits[] = { "block", "spin", NULL };

const struct pd_key pd_keys[] = {
    { "optics", "wavelength_nm", REAL(settings.wavelength_nm, 10, 1e6), .required = true,
      .doc = "Centre of the passband, in vacuum." },
    { "optics", "bandwidth_nm", REAL(settings.bandwidth_nm, 0, 1e6),
      .doc = "Full width of the passband, up to 30% of the wavelength. 0 is one wavelength." },
    { "optics", "sampling", REAL(settings.sampling, PD_MIN_POINT_SAMPLING, 25), .unset = "derived",
      .doc = "Pixels per λ/D. A scene needs 1.9." },
    { "optics", "diameter_m", REAL(diameter_m, 1e-4, 1000), .unset = "none", .doc = "The aperture's diameter." },
    { "optics", "pixel_arcsec", REAL(pixel_arcsec, 1e-6, 3600), .unset = "none", .doc = "A pixel's width on the sky." },
    { "optics", "f_number", REAL(f_number, 0.25, 10000), .unset = "none", .doc = "Of the beam at the detector." },
    { "optics", "numerical_aperture", REAL(settings.numerical_aperture, 5e-5, 2), .unset = "1/(2 `f_number`)",
      .doc = "In the space where `pixel_um` and a defocus along the axis are measured." },
    { "optics", "pixel_um", REAL(pixel_um, 0.001, 10000), .unset = "none", .doc = "Pixel pitch, after any binning." },
    { "optics", "refractive_index", REAL(settings.refractive_index, 1, 5),
      .doc = "Of the medium in which a defocus along the axis is measured." },
    { "optics", "obscuration", REAL(settings.obscuration, 0, 0.9),
      .doc = "Diameter of the central obscuration, over the aperture's." },
    { "optics", "pupil_file", FITS(PD_FILE_PUPIL), .doc = "The pupil's amplitude, in place of `obscuration`." },
    { "optics", "pupil_flip", TEXT(pupil_flip), .choices = flips,
      .doc = "`\"x\"` reverses the columns of that image, a basis and segments, and `\"y\"` their rows." },
    { "optics", "pupil_rotation_deg", REAL(settings.pupil.rotation_deg, -360, 360),
      .doc = "Turns them from +x towards +y, after the flip." },

    { "frame", "size", FIELD(settings), .type = PD_KEY_SIZE, .min = 16, .max = PD_MAX_FRAME_PX, .required = true,
      .doc = "The pixels that are analysed, after any transposition." },

    { PD_CHANNELS_GROUP, "defocus_waves_pv", REAL(defocus[0].waves_pv, -100, 100), EACH(struct pd_config_defocus),
      .doc = "Defocus in waves, peak to valley. 1 is +π/√3 rad of Z4." },
    { PD_CHANNELS_GROUP, "defocus_nm_rms", REAL(defocus[0].nm_rms, -1e6, 1e6), EACH(struct pd_config_defocus),
      .doc = "Defocus as a Z4 coefficient." },
    { PD_CHANNELS_GROUP, "defocus_mm", REAL(settings.channels[0].defocus_mm, -1e4, 1e4), EACH(struct pd_channel),
      .doc = "Defocus along the axis. Positive gives negative Z4. Needs `f_number` or `numerical_aperture`." },
    { PD_CHANNELS_GROUP, "defocus_um", REAL(defocus[0].um, -1e7, 1e7), EACH(struct pd_config_defocus),
      .doc = "The same in micrometres." },
    { PD_CHANNELS_GROUP, "count", INTEGER(entries[0].count, 1, PD_MAX_CHANNELS), EACH(struct pd_config_entry),
      .initial = 1, .doc = "The entry is so many channels, from its defocus on." },
    { PD_CHANNELS_GROUP, "step_waves_pv", REAL(entries[0].step_waves_pv, -100, 100), EACH(struct pd_config_entry),
      .doc = "What each of those adds to the `defocus_waves_pv` of the one before." },
    { PD_CHANNELS_GROUP, "step_nm_rms", REAL(entries[0].step_nm_rms, -1e6, 1e6), EACH(struct pd_config_entry),
      .doc = "The same for `defocus_nm_rms`." },
    { PD_CHANNELS_GROUP, "step_mm", REAL(entries[0].step_mm, -1e4, 1e4), EACH(struct pd_config_entry),
      .doc = "The same for `defocus_mm`." },
    { PD_CHANNELS_GROUP, "step_um", REAL(entries[0].step_um, -1e7, 1e7), EACH(struct pd_config_entry),
      .doc = "The same for `defocus_um`." },
    { PD_CHANNELS_GROUP, "zernike_nm", FIELD(settings.channels[0].zernike_nm), EACH(struct pd_channel), PD_KEY_ZERNIKE,
      .min = -1e6, .max = 1e6, .unset = "none", .order_key = "zernike_order",
      .doc = "Any other known aberration: index and nm." },
    { PD_CHANNELS_GROUP, "zernike_order", TEXT(entries[0].zernike_order), EACH(struct pd_config_entry),
      .choices = orders, .doc = "How those terms are numbered." },
    { PD_CHANNELS_GROUP, "origin", FIELD(settings.channels), EACH(struct pd_channel), PD_KEY_ORIGIN, .max = 65535,
      .unset = "centred", .doc = "First column and row of the cut within a larger image, from 0." },
    { PD_CHANNELS_GROUP, "dark_file", FITS(PD_FILE_DARK), EACH(struct pd_config_file),
      .doc = "Counts without light, bias included. It takes the place of `detector.bias`." },
    { PD_CHANNELS_GROUP, "flat_file", FITS(PD_FILE_FLAT), EACH(struct pd_config_file),
      .doc = "Each pixel's response, free of the dark, on any scale." },
    { PD_CHANNELS_GROUP, "bad_pixel_file", FITS(PD_FILE_BAD_PIXELS), EACH(struct pd_config_file),
      .doc = "Not zero where a pixel is bad." },
    { PD_CHANNELS_GROUP, "transpose", BOOLEAN(orientation[0].transpose), EACH(struct pd_config_orientation),
      .doc = "Exchange the cut's rows and columns." },
    { PD_CHANNELS_GROUP, "flip_x", BOOLEAN(orientation[0].flip_x), EACH(struct pd_config_orientation),
      .doc = "Then reverse the order of its columns." },
    { PD_CHANNELS_GROUP, "flip_y", BOOLEAN(orientation[0].flip_y), EACH(struct pd_config_orientation),
      .doc = "Then reverse the order of its rows." },
    { PD_CHANNELS_GROUP, "scale", REAL(settings.channels[0].scale, 1 - PD_MAX_SCALE_ERROR, 1 + PD_MAX_SCALE_ERROR),
      EACH(struct pd_channel), .unset = "1", .doc = "The factor by which the image is then too large." },
    { PD_CHANNELS_GROUP, "rotation_deg",
      REAL(settings.channels[0].rotation_deg, -PD_MAX_ROTATION_DEG, PD_MAX_ROTATION_DEG), EACH(struct pd_channel),
      .doc = "The angle by which it is still turned, from +x towards +y." },

    { "detector", "bias", REAL(settings.bias_counts, -1e9, 1e9), .doc = "Counts in a pixel that has no light." },
    { "detector", "saturation", REAL(settings.saturation_counts, 0, 1e12),
      .doc = "Counts at which a pixel is saturated. At 0, a plateau at a frame's highest value is." },
    { "detector", "electrons_per_count", REAL(electrons_per_count, 1e-6, 1e6), .initial = 1,
      .doc = "The detector's gain. Required for a point; a scene's noise is measured from its frames." },
    { "detector", "read_noise", REAL(read_noise_electrons, 0, 1e6), .doc = "In electrons RMS. Required for a point." },
    { "detector", "cosmic_rays", BOOLEAN(fills_cosmic_rays), .initial = true,
      .doc = "Find and fill them. Turn it off for a camera whose single photons look like them." },

    { "estimator", "object", TEXT(object), .choices = objects,
      .doc = "What the frames show: any scene, or one star, fibre or bead." },
    { "estimator", "halo", BOOLEAN(fits_halo), .initial = true,
      .doc = "For a point, fit the halo that a long exposure behind adaptive optics has." },
    { "estimator", "last_mode", INTEGER(settings.last_mode, 4, PD_MAX_MODE), .initial = 21,
      .doc = "The highest mode that is reported. With a basis, its last by default." },
    { "estimator", "basis_file", FITS(PD_FILE_BASIS), .doc = "A cube of modes to fit in place of Z4 and up." },
    { "estimator", "basis_planes", FIELD(basis_planes), .type = PD_KEY_RANGE, .min = 1, .max = 1e6, .unset = "all",
      .doc = "The planes of that cube to take, counted from 1." },
    { "estimator", "influence_nm", REAL(settings.influence_nm, -1e12, 1e12), .unset = "none",
      .doc = "Makes that cube a mirror's influence functions: the optical path for a value of 1." },
    { "estimator", "segments_file", FITS(PD_FILE_SEGMENTS),
      .doc = "0 in gaps, and k on segment k. It is the pupil too, unless `pupil_file` is given." },
    { "estimator", "segment_tilts", BOOLEAN(settings.segments.has_tilts),
      .doc = "The segments' tips follow the pistons, and then their tilts." },
    { "estimator", "last_zernike", INTEGER(last_zernike, 4, PD_MAX_ZERNIKE), .unset = "none",
      .doc = "Z4 to this follow the segments' modes." },
    { "estimator", "whole_waves", BOOLEAN(searches_waves), .initial = true,
      .doc = "In a passband, search for whole waves of piston." },
    { "estimator", "mirror_frames", INTEGER(mirror_frames, 2, PD_MAX_CHANNELS), .unset = "none",
      .doc = "The mirror is the diversity, over so many frames of a point. 3 suits most loops." },
    { "estimator", "dither_rad", REAL(dither_rad, 0, 1), .initial = 0.2, LIVE,
      .doc = "The RMS of the move that a result then asks of a quiet mirror. 0 is none." },
    { "estimator", "metric", TEXT(metric), .choices = metrics,
      .doc = "`\"masked\"` suits any scene. `\"fourier\"` sums over frequencies with no mask: only for an object on a "
             "dark sky." },
    { "estimator", "psf_window_px", INTEGER(settings.psf_window_px, 16, PD_MAX_FRAME_PX), .unset = "the whole PSF",
      .doc = "Keep only this central square of the PSF, at some loss of accuracy." },
    { "estimator", "noise_estimate", TEXT(noise_estimate), .choices = noise_estimates,
      .doc = "A scene's noise is measured past the cutoff, or in the finest wavelets. `\"auto\"` takes those if too "
             "few frequencies lie past it." },
    { "estimator", "sharpness", BOOLEAN(settings.measures_sharpness),
      .doc = "Give each result the sharpness of channel 0." },

    { "motion", "track", BOOLEAN(settings.motion.is_tracked), .doc = "Give each result a scene's image motion." },
    { "motion", "window", TEXT(census_window), .choices = census_windows,
      .doc = "Which pixels the census transform compares: 31, 62 or 30 pairs." },
    { "motion", "range_px", INTEGER(settings.motion.range_px, 1, PD_MAX_MOTION_RANGE_PX),
      .doc = "The farthest that is searched along each axis." },

    { GATE(min_light, 0, 1e6), .doc = "Each channel's mean above the bias, over one pixel's noise (`no_light`)." },
    { GATE(min_contrast, 0, 1e9), .doc = "Each channel's power at low frequencies, over the noise's (`no_contrast`)." },
    { GATE(max_saturated, 0, 1), .doc = "Share of a channel's pixels that may be saturated (`saturated`)." },
    { GATE(min_correlation, -1, 1), .doc = "Of the two channels' low frequencies (`different_scenes`)." },
    { GATE(min_misfit, 0, 1e9), .doc = "A misfit of 1 leaves only noise; much less is suspect (`misfit_low`)." },
    { GATE(trusted_misfit, 0, 1e9),
      .doc = "Above this misfit, two starts must agree (`ambiguous`), and the sensor looks for a cause." },
    { GATE(max_misfit, 0, 1e9), .doc = "Above this misfit no result on a scene is valid (`misfit_high`)." },
    { GATE(max_unexplained, 0, 1e9),
      .doc = "The misfit above `trusted_misfit`, over the weaker channel's contrast (`different_scenes`)." },
    { GATE(max_sigma_rad, 1e-6, 1000),
      .doc = "Norm of the error bars (`uncertain`). Half the diversity's RMS is a limit too." },
    { GATE(max_tracking_step_rad, 1e-6, 1000),
      .doc = "A larger change between pairs, beyond their error bars, starts a new search. Each skipped pair allows as "
             "much again, up to 0.8 in all." },
    { GATE(max_bad, 0, 1), .doc = "Share of a channel's pixels that may be bad, NaN or cosmic rays (`bad_pixels`)." },
    { GATE(min_point_snr, 0, 1e9), .doc = "A point against its background, in each channel (`no_light`)." },
    { GATE(max_point_saturated, 0, 1), .doc = "`max_saturated` for a point (`saturated`)." },
    { GATE(max_point_unexplained, 0, 1e9),
      .doc = "A point's cost above that of `trusted_misfit`, over its electrons (`misfit_high`)." },
    { GATE(min_sharpness, 0, 1e9), .doc = "Of channel 0 (`blurred`). 0 is no gate. Needs `estimator.sharpness`." },
    { GATE(max_rms_nm, 1e-3, 1e9), .unset = "none", .doc = "A larger wavefront, over mode 4 and up, is invalid." },
    { GATE(max_step_nm, 1e-3, 1e9), .unset = "none",
      .doc = "So is a larger change that was not announced, until the next pair confirms it." },

    { "pairing", "mode", TEXT(pairing.mode_name), .choices = pairing_modes, .doc = "How a pair's frames come." },
    { "pairing", "counter_bits", INTEGER(pairing.counter_bits, 1, 64), .initial = 64, LIVE,
      .doc = "The width at which the cameras' counters wrap." },
    { "pairing", "counter_offset", INTEGER(pairing.counter_offset, -1e9, 1e9), LIVE,
      .doc = "Under `\"counter\"`, channel 1's counter less channel 0's, for one exposure." },
    { "pairing", "parity", TEXT(pairing.parity_name), .choices = parities,
      .doc = "Under `\"alternate\"`, the counters of channel 0, for a camera that cannot state the channel." },
    { "pairing", "window_us", REAL(pairing.window_us, 1e-3, 6e8), .unset = "from the frames", LIVE,
      .doc = "Two cameras' frames that are this far apart are not partners." },
    { "pairing", "max_skew_us", REAL(pairing.max_skew_us, 1e-3, 6e8), .unset = "from the exposures", LIVE,
      .doc = "Between the exposures' midpoints (`skewed`)." },
    { "pairing", "max_wait_ms", REAL(pairing.max_wait_ms, 1e-3, 6e5), .initial = 1000, LIVE,
      .doc = "How long a frame waits for its partner, and a sum for its next pair, beyond the exposure's duration." },
    { "pairing", "coadd", INTEGER(pairing.coadd, 1, 1000), .initial = 1,
      .doc = "Solve the mean of this many pairs, for faint light." },

    { "output", "reference_file", FITS(PD_FILE_REFERENCE), LIVE,
      .doc = "The wavefront to subtract: nm RMS for each mode." },
    { "output", "reference_nm", FIELD(output.terms_nm), .type = PD_KEY_ZERNIKE, .min = -1e6, .max = 1e6,
      .unset = "none", LIVE, .order_key = "reference_order", .doc = "The same as terms, which add to the file's." },
    { "output", "reference_order", TEXT(output.reference_order), .choices = orders, LIVE,
      .doc = "How those two are numbered." },
    { "output", "matrix_file", FITS(PD_FILE_MATRIX), LIVE,
      .doc = "Multiplies the difference: a column for each mode, and a row for each output." },
    { "output", "first_mode", INTEGER(output.first_mode, 1, PD_FIRST_BASIS_MODE), .unset = "by their length", LIVE,
      .doc = "The mode that those two files start with." },
    { "output", "motion", BOOLEAN(output.takes_motion), LIVE,
      .doc = "Take a scene's tip and tilt from its image motion. Needs `motion.track`." },

    { "compute", "backend", TEXT(backend), .choices = backends, RESTART,
      .doc = "`\"auto\"` is `\"fused\"` where there is a GPU, otherwise `\"cpu\"`." },

    { "latency", "budget_us", REAL(budget_us, 1, 6e8), .unset = "none", LIVE,
      .doc = "From a pair's sending to its result's publication." },
    { "latency", "max_age_ms", REAL(max_age_ms, 1e-3, 6e5), .unset = "1000 beyond the bench's own pace", LIVE,
      .doc = "Of a result's light at its publication (`stale`)." },

    { "sockets", "frames", ENDPOINT(frames_endpoint), .takes_lane = true, .doc = "Where the daemon takes frames." },
    { "sockets", "coefficients", ENDPOINT(coefficients_endpoint), .takes_lane = true,
      .doc = "Where it publishes coefficients and heartbeats." },
    { "sockets", "images", ENDPOINT(images_endpoint), .doc = "Where it publishes restored images." },
    { "sockets", "previews", ENDPOINT(previews_endpoint), .doc = "Where it publishes previews." },
    { "sockets", "pairs", ENDPOINT(pairs_endpoint), .doc = "Where it publishes frames as it was given them." },
    { "sockets", "control", ENDPOINT(control_endpoint), .doc = "Where it takes commands." },
    { "sockets", "key_file", PATH(sockets.key_path), RESTART,
      .doc = "The daemon's secret key, for CURVE on every TCP socket." },
    { "sockets", "allowed_keys", PATH(sockets.allowed_keys_path), RESTART,
      .doc = "A folder with the public key of each client that may connect over TCP." },
    { "sockets", "insecure", BOOLEAN(sockets.is_insecure), RESTART,
      .doc = "Allow TCP beyond loopback without keys. Anyone who reaches a port can then steer the mirror." },
    { "sockets", "run_dir", TEXT(sockets.run_dir), .unset = "`$XDG_RUNTIME_DIR/phasediv`", RESTART,
      .doc = "The folder of the ipc files." },
    { "sockets", "shm_frame_px", INTEGER(shm_frame_px, 16, PD_MAX_PLANE_PX),
      .unset = "what the cuts and the detector's files need", RESTART,
      .doc = "The longer side of the frames that a lane has room for." },

    { "realtime", "wait", TEXT(realtime.wait), .choices = waits, RESTART,
      .doc = "How the daemon waits for a pair, and `replay` for a result. Spinning keeps a core and the GPU busy." },
    { "realtime", "cpu", INTEGER(realtime.cpu, 0, CPU_SETSIZE - 1), .initial = -1, .unset = "any", RESTART,
      .doc = "The core of the thread that solves. The daemon's other threads keep off it." },
    { "realtime", "priority", INTEGER(realtime.priority, 0, 99), RESTART,
      .doc = "That thread's `SCHED_FIFO` priority. 0 leaves it to the ordinary scheduler." },
    { "realtime", "lock_memory", BOOLEAN(realtime.lock_memory), RESTART,
      .doc = "Keep all of the daemon's memory in RAM." },
    { "realtime", "share_gpu", BOOLEAN(realtime.shares_gpu), RESTART,
      .doc = "Other programs use the GPU, so keep no kernel spinning there." },

    { "service", "heartbeat_ms", INTEGER(heartbeat_ms, 10, 60000), .initial = 500, LIVE,
      .doc = "Time between heartbeats." },
    { "service", "max_message_bytes", INTEGER(max_message_bytes, 1024, 1 << 30), .initial = 64 << 20, RESTART,
      .doc = "A longer frame message is dropped." },
    { "service", "accept_replayed", BOOLEAN(accepts_replayed), LIVE, .initial = 1,
      .doc = "Solve frames that are marked as replayed, apart from the live ones." },

    { "recording", "folder", PATH(recording.folder), RESTART,
      .doc = "The only folder that commands write to: recordings, and the measured reference." },
    { "recording", "start", BOOLEAN(recording.starts_at_once), RESTART, .doc = "Record from the daemon's start." },
    { "recording", "file_mb", REAL(recording.file_mb, 0.1, 1e6), LIVE, .initial = 1000,
      .doc = "The size at which the next file begins." },
    { "recording", "history_s", REAL(recording.history_s, 0, 3600), LIVE,
      .doc = "Keep this many seconds in memory, for `ctl record save`, as far as `buffer_mb` holds them." },
    { "recording", "save_on_lost_lock", BOOLEAN(recording.saves_on_lost_lock), LIVE,
      .doc = "Save that history whenever the lock is lost." },
    { "recording", "buffer_mb", REAL(recording.buffer_mb, 1, 1e6), RESTART, .initial = 256,
      .doc = "Memory for the history, and for pairs that wait for the disk." },
    { "recording", "min_free_mb", REAL(recording.min_free_mb, 0, 1e12), LIVE, .initial = 100,
      .doc = "Recording stops when the disk has less than this left." },

    { "images", "rate_hz", REAL(image_rate_hz, 0, 10000), .initial = 10, LIVE,
      .doc = "The most restored images in a second. 0 is none." },
    { "images", "denoise_sigmas", REAL(settings.denoise_sigmas, 0, 10), LIVE,
      .doc = "The wavelet threshold on a restored image, over its noise. 0 is no denoising." },

    { "preview", "rate_hz", REAL(preview.rate_hz, 0, 10000), LIVE,
      .doc = "The most 8-bit previews in a second. 0 is none." },
    { "preview", "gamma", REAL(preview.gamma, 0.1, 10), LIVE,
      .doc = "Above 1 brightens the middle tones, and 1 is linear." },
    { "preview", "invert", BOOLEAN(preview.inverts), LIVE, .doc = "Show a negative." },
    { "preview", "flatten", BOOLEAN(preview.flattens), LIVE,
      .doc = "Even out limb darkening and vignetting, by the homomorphic filter." },
    { "preview", "flatten_sigma_px", REAL(preview.sigma_px, 0.5, PD_MAX_FRAME_PX),
      .unset = "a sixteenth of the shorter side", LIVE,
      .doc = "Of the Gaussian that parts the lighting from the detail." },
    { "preview", "flatten_low_gain", REAL(preview.low_gain, 0, 4.0), LIVE,
      .doc = "Scales the contrast of the lighting." },
    { "preview", "flatten_high_gain", REAL(preview.high_gain, 0, 4.0), LIVE,
      .doc = "Scales the contrast of the detail." },
};

const size_t pd_key_count = sizeof pd_keys / sizeof *pd_keys;

struct pd_config pd_keys_defaults(void)
{
    struct pd_config config = {
        .settings = pd_settings_default(),
        .preview = { .gamma = 2.2F, .low_gain = 0.25, .high_gain = 1 },
    };
    for (const struct pd_key *key = pd_keys; key < pd_keys + pd_key_count; key++) {
        for (int channel = 0; channel < (key->channel_stride ? PD_MAX_CHANNELS : 1); channel++) {
            void *field = pd_key_field(key, &config, channel);
            if (key->choices)
                snprintf(field, PD_CONFIG_TEXT_BYTES, "%s", key->choices[0]);
            else if (key->initial != 0 && key->type == PD_KEY_INTEGER)
                *(int *)field = (int)key->initial;
            else if (key->initial != 0 && key->type == PD_KEY_BOOLEAN)
                *(bool *)field = true;
            else if (key->initial != 0)
                *(double *)field = key->initial;
        }
    }
    return config;
}

const struct pd_key *pd_key_find(const char *group, const char *name)
{
    for (const struct pd_key *key = pd_keys; key < pd_keys + pd_key_count; key++)
        if (strcmp(key->group, group) == 0 && (!name || strcmp(key->name, name) == 0))
            return key;
    return NULL;
}

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

/* Levenshtein's distance, ignoring case. A name that lacks only a unit or a prefix counts as a near miss. */
static int spelling_distance(const char *typed, const char *known)
{
    enum { LONGEST = 63, NEAR_MISS = 2 };
    const int typed_length = (int)strnlen(typed, LONGEST), known_length = (int)strnlen(known, LONGEST);
    int row[LONGEST + 1] = { 0 };
    for (int k = 0; k <= known_length; k++)
        row[k] = k;
    for (int t = 1; t <= typed_length; t++) {
        int diagonal = row[0];
        row[0] = t;
        for (int k = 1; k <= known_length; k++) {
            const int replaced = diagonal + (tolower((unsigned char)typed[t - 1]) != known[k - 1]);
            diagonal = row[k];
            row[k] = smaller(replaced, smaller(row[k], row[k - 1]) + 1);
        }
    }
    const bool is_part = typed_length >= 4 && (strcasestr(known, typed) || strcasestr(typed, known));
    return is_part ? smaller(row[known_length], NEAR_MISS) : row[known_length];
}

const struct pd_key *pd_key_nearest(const char *group, const char *name, bool *is_group)
{
    const struct pd_key *nearest = pd_keys;
    int lowest_cost = INT_MAX;
    for (const struct pd_key *key = pd_keys; key < pd_keys + pd_key_count; key++) {
        /* A misspelling counts for half as much again when the key would also be in the wrong place. */
        const bool in_place = group && strcmp(key->group, group) == 0;
        const int as_key = spelling_distance(name, key->name) * (in_place ? 2 : 3);
        const int as_group = spelling_distance(name, key->group) * (group ? 3 : 2);
        if (smaller(as_key, as_group) < lowest_cost) {
            lowest_cost = smaller(as_key, as_group);
            nearest = key;
            *is_group = as_group < as_key;
        }
    }
    return nearest;
}

struct pd_key_text pd_key_label(const struct pd_key *key, int channel)
{
    struct pd_key_text label;
    if (key->channel_stride)
        snprintf(label.text, sizeof label.text, "%s[%d].%s", key->group, channel, key->name);
    else
        snprintf(label.text, sizeof label.text, "%s.%s", key->group, key->name);
    return label;
}

struct pd_key_text pd_key_expectation(const struct pd_key *key)
{
    struct pd_key_text words = { "a text in double quotes" };
    char *text = words.text;
    const size_t size = sizeof words.text;
    switch (key->type) {
    case PD_KEY_REAL:
        snprintf(text, size, "a number from %g to %g", key->min, key->max);
        break;
    case PD_KEY_INTEGER:
        snprintf(text, size, "a whole number from %.0f to %.0f", key->min, key->max);
        break;
    case PD_KEY_FILE:
        snprintf(text, size, "an image's path in double quotes");
        break;
    case PD_KEY_PATH:
        snprintf(text, size, "a path in double quotes");
        break;
    case PD_KEY_SIZE:
        snprintf(text, size, "a side or [width, height], whole numbers from %.0f to %.0f", key->min, key->max);
        break;
    case PD_KEY_RANGE:
        snprintf(text, size, "[first, last], whole numbers from %.0f to %.0f, in order", key->min, key->max);
        break;
    case PD_KEY_ORIGIN:
        snprintf(text, size, "[x, y], whole numbers from %.0f to %.0f", key->min, key->max);
        break;
    case PD_KEY_ZERNIKE:
        snprintf(text, size, "((j, nm), ...) with j from %d to %d and nm from %g to %g", PD_FIRST_MODE, PD_MAX_MODE,
                 key->min, key->max);
        break;
    case PD_KEY_ENDPOINT:
        snprintf(text, size, "%s\"ipc://PATH\" or \"tcp://HOST:PORT\"", key->takes_lane ? "\"shm://NAME\", " : "");
        break;
    case PD_KEY_BOOLEAN:
        snprintf(text, size, "true or false");
        break;
    case PD_KEY_TEXT:
        for (size_t i = 0, used = 0; key->choices && key->choices[i] && used < size; i++) {
            const char *separator = i == 0 ? "" : key->choices[i + 1] ? ", " : " or ";
            used += (size_t)snprintf(text + used, size - used, "%s\"%s\"", separator, key->choices[i]);
        }
        break;
    }
    return words;
}

struct pd_key_text pd_key_default(const struct pd_key *key)
{
    struct pd_config defaults = pd_keys_defaults();
    const void *field = pd_key_field(key, &defaults, 0);
    struct pd_key_text words;
    char *text = words.text;
    const size_t size = sizeof words.text;
    if (key->required || key->unset)
        snprintf(text, size, "%s", key->required ? "required" : key->unset);
    else if (key->type == PD_KEY_BOOLEAN)
        snprintf(text, size, "%s", *(const bool *)field ? "true" : "false");
    else if (key->type == PD_KEY_TEXT)
        snprintf(text, size, "\"%.100s\"", (const char *)field);
    else if (key->type == PD_KEY_INTEGER)
        snprintf(text, size, "%d", *(const int *)field);
    else
        snprintf(text, size, "%g", *(const double *)field);
    return words;
}
