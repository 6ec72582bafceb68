/* What a config's keys come to, and how wrong ones are refused. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/keys.h"
#include "lib/pipeline/renderer.h"
#include "tests/support/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define OPTICS(keys) "optics = { wavelength_nm = 630.0; " keys " };\n"
#define FRAME "frame = { size = 256; };\n"
#define CHANNEL_1(keys) "channels = ( { }, { " keys " } );\n"
#define SAMPLED OPTICS("sampling = 3.0;")
#define ONE_WAVE CHANNEL_1("defocus_waves_pv = 1.0;")
#define MINIMAL SAMPLED FRAME ONE_WAVE

/* Only its keys' values: it holds no files. */
static struct pd_config parsed(const char *text)
{
    struct pd_config config;
    ck_assert_ok(pd_config_parse(&config, "a.cfg", text, strlen(text), &err));
    struct pd_config owner = config;
    pd_config_release(&owner);
    return config;
}

START_TEST(unset_keys_take_their_defaults)
{
    const struct pd_config config = parsed(MINIMAL);
    ck_assert_int_eq(config.settings.last_mode, 21);
    ck_assert_double_eq(config.settings.refractive_index, 1);
    ck_assert_double_eq(config.settings.gates.max_misfit, PD_DEFAULT_MAX_MISFIT);
    ck_assert(!config.settings.channels[1].has_origin);
    ck_assert_str_eq(config.backend, "auto");
    ck_assert_double_eq(config.budget_us, 0);
    ck_assert_str_eq(config.sockets.frames_endpoint, "");
    ck_assert_int_eq(config.heartbeat_ms, 500);
    ck_assert(config.realtime.cpu == -1 && !config.realtime.priority && !config.realtime.lock_memory);
    ck_assert(!pd_config_spins(&config));
    ck_assert_int_eq(config.max_message_bytes, 67108864);
    ck_assert_double_eq(config.image_rate_hz, 10);
}
END_TEST

START_TEST(keys_reach_their_own_fields)
{
    const struct pd_config config =
        parsed(OPTICS("sampling = 3; obscuration = 0.25; refractive_index = 1.33;") FRAME
               "channels = ( { origin = [3, 4]; }, { defocus_nm_rms = 150; origin = (300, 0); } );"
               "detector = { bias = 90; saturation = 4095; electrons_per_count = 2; read_noise = 5; };"
               "validity = { min_correlation = 0.7; max_sigma_rad = 0.2; }; compute = { backend = \"cufft\"; };"
               "latency = { budget_us = 250; }; images = { rate_hz = 0; };"
               "realtime = { wait = \"spin\"; cpu = 0; priority = 80; lock_memory = true; };"
               "service = { heartbeat_ms = 50; max_message_bytes = 4096; };"
               "sockets = { frames = \"ipc://a\"; coefficients = \"ipc://b\"; images = \"ipc://c\";"
               "            run_dir = \"r\u00E9n #1, /* 007 */\"; };");
    const struct pd_settings *settings = &config.settings;
    ck_assert(settings->obscuration == 0.25 && settings->refractive_index == 1.33);
    ck_assert(settings->channels[0].has_origin && settings->channels[1].has_origin);
    ck_assert(settings->channels[0].origin_x_px == 3 && settings->channels[0].origin_y_px == 4);
    ck_assert(settings->channels[1].origin_x_px == 300 && settings->channels[1].origin_y_px == 0);
    ck_assert(settings->channels[0].zernike_nm[4] == 0 && settings->channels[1].zernike_nm[4] == 150);
    ck_assert(settings->bias_counts == 90 && settings->saturation_counts == 4095);
    ck_assert(settings->electrons_per_count == 2 && settings->read_noise_electrons == 5);
    ck_assert(settings->gates.min_correlation == 0.7 && settings->gates.max_sigma_rad == 0.2);
    ck_assert(config.budget_us == 250 && config.image_rate_hz == 0);
    ck_assert(config.heartbeat_ms == 50 && config.max_message_bytes == 4096);
    ck_assert(config.realtime.cpu == 0 && config.realtime.priority == 80 && config.realtime.lock_memory);
    ck_assert(pd_config_spins(&config));
    ck_assert_str_eq(config.backend, "cufft");
    ck_assert_str_eq(config.sockets.frames_endpoint, "ipc://a");
    ck_assert_str_eq(config.sockets.coefficients_endpoint, "ipc://b");
    ck_assert_str_eq(config.sockets.images_endpoint, "ipc://c");
    ck_assert_str_eq(config.sockets.run_dir, "r\u00E9n #1, /* 007 */");
}
END_TEST

START_TEST(the_metric_and_the_psf_window_reach_the_settings)
{
    static const char text[] = MINIMAL "estimator = { metric = \"fourier\"; psf_window_px = 64; };";
    struct pd_config config = parsed(MINIMAL);
    ck_assert(config.settings.metric == PD_METRIC_MASKED && config.settings.psf_window_px == 0);
    config = parsed(text);
    ck_assert(config.settings.metric == PD_METRIC_FOURIER && config.settings.psf_window_px == 64);
}
END_TEST

START_TEST(a_point_and_its_detector_reach_the_settings)
{
    const struct pd_settings plain = parsed(MINIMAL).settings;
    ck_assert(plain.object == PD_OBJECT_EXTENDED && !plain.omits_halo && !plain.keeps_cosmic_rays);
    ck_assert(pd_frame_height_px(&plain) == 256 && plain.channels[1].orientation == 0);
    const struct pd_settings given =
        parsed(OPTICS("sampling = 3; bandwidth_nm = 40;") "frame = { size = [160, 128]; };"
                                                          "channels = ( { flip_y = true; }, { defocus_waves_pv = 1; "
                                                          "transpose = true; flip_x = true;"
                                                          "                                   scale = 1.02; "
                                                          "rotation_deg = -1.5; } );"
                                                          "detector = { electrons_per_count = 2; read_noise = 0; "
                                                          "cosmic_rays = false; };"
                                                          "estimator = { object = \"point\"; halo = false; };")
            .settings;
    ck_assert(given.object == PD_OBJECT_POINT && given.omits_halo && given.keeps_cosmic_rays);
    ck_assert(given.bandwidth_nm == 40 && given.frame_px == 160 && given.frame_height_px == 128);
    ck_assert_int_eq(given.channels[0].orientation, PD_ORIENT_FLIP_Y);
    ck_assert_int_eq(given.channels[1].orientation, PD_ORIENT_TRANSPOSE | PD_ORIENT_FLIP_X);
    ck_assert(given.channels[0].scale == 0 && given.channels[1].scale == 1.02);
    ck_assert(given.channels[0].rotation_deg == 0 && given.channels[1].rotation_deg == -1.5);
}
END_TEST

START_TEST(the_image_operators_are_off_until_their_keys_are_set)
{
    const struct pd_config plain = parsed(MINIMAL);
    ck_assert(!plain.settings.measures_sharpness && !plain.settings.motion.is_tracked);
    ck_assert(plain.settings.denoise_sigmas == 0 && plain.settings.noise_estimate == PD_NOISE_AUTO);
    ck_assert(plain.preview.rate_hz == 0 && pd_config_preview_settings(&plain).gamma == 2.2F);
    const struct pd_config given = parsed(
        MINIMAL "estimator = { sharpness = true; noise_estimate = \"wavelet\"; }; validity = { min_sharpness = 0.5; };"
                "motion = { track = true; window = \"sparse\"; range_px = 12; }; images = { denoise_sigmas = 3; };"
                "preview = { rate_hz = 5; gamma = 0.5; invert = true; flatten = true; flatten_sigma_px = 9;"
                " flatten_low_gain = 0; flatten_high_gain = 2; };");
    const struct pd_settings *settings = &given.settings;
    ck_assert(settings->measures_sharpness && settings->gates.min_sharpness == 0.5);
    ck_assert(settings->noise_estimate == PD_NOISE_WAVELET && settings->denoise_sigmas == 3);
    ck_assert(settings->motion.is_tracked && settings->motion.range_px == 12);
    ck_assert_int_eq(settings->motion.window, PD_CENSUS_SPARSE);
    const struct pd_preview_settings preview = pd_config_preview_settings(&given);
    ck_assert(given.preview.rate_hz == 5 && preview.gamma == 0.5F && preview.inverts && preview.flattens);
    ck_assert(preview.flattening.sigma_px == 9 && preview.flattening.low_gain == 0 &&
              preview.flattening.high_gain == 2);
}
END_TEST

START_TEST(the_preview_keys_have_the_limits_and_defaults_of_the_operator)
{
    const struct pd_config plain = parsed(MINIMAL);
    const struct pd_preview_settings got = pd_config_preview_settings(&plain), wanted = PD_PREVIEW_DEFAULTS;
    ck_assert(got.gamma == wanted.gamma && got.inverts == wanted.inverts && got.flattens == wanted.flattens);
    ck_assert(got.flattening.sigma_px == wanted.flattening.sigma_px);
    ck_assert(got.flattening.low_gain == wanted.flattening.low_gain);
    ck_assert(got.flattening.high_gain == wanted.flattening.high_gain);
    const struct pd_key *gamma = pd_key_find("preview", "gamma");
    ck_assert(gamma->min == PD_MIN_GAMMA && gamma->max == PD_MAX_GAMMA);
    ck_assert(pd_key_find("preview", "flatten_sigma_px")->min == PD_HOMOMORPHIC_MIN_SIGMA_PX);
    ck_assert(pd_key_find("preview", "flatten_low_gain")->max == PD_HOMOMORPHIC_MAX_GAIN);
    ck_assert(pd_key_find("preview", "flatten_high_gain")->max == PD_HOMOMORPHIC_MAX_GAIN);
}
END_TEST

START_TEST(every_gate_has_a_key)
{
    const size_t first = offsetof(struct pd_config, settings.gates);
    for (size_t at = 0; at < offsetof(struct pd_gates, reserved); at += sizeof(double)) {
        int matches = 0;
        for (size_t k = 0; k < pd_key_count; k++)
            matches += pd_keys[k].offset == first + at;
        ck_assert_int_eq(matches, 1);
    }
}
END_TEST

static const struct {
    const char *text;
    double sampling, numerical_aperture;
} samplings[] = {
    { OPTICS("diameter_m = 2; pixel_arcsec = 0.025;") FRAME ONE_WAVE, 2.59894, 0 }, /* lambda/D is 0.0649734 arcsec */
    { OPTICS("f_number = 20; pixel_um = 4.2;") FRAME ONE_WAVE, 3, 0.025 },
    { OPTICS("numerical_aperture = 0.9; pixel_um = 0.1;") FRAME ONE_WAVE, 3.5, 0.9 },
    { OPTICS("sampling = 2; f_number = 10;") FRAME ONE_WAVE, 2, 0.05 },
    { OPTICS("sampling = 3.01; f_number = 20; pixel_um = 4.2;") FRAME ONE_WAVE, 3.01, 0.025 },
};

START_TEST(sampling_can_be_given_four_ways)
{
    const struct pd_config config = parsed(samplings[_i].text);
    ck_assert_double_eq_tol(config.settings.sampling, samplings[_i].sampling, 1e-5);
    ck_assert_double_eq_tol(config.settings.numerical_aperture, samplings[_i].numerical_aperture, 1e-12);
}
END_TEST

static const struct {
    const char *stepped, *listed;
} series[] = {
    { "{ count = 3; defocus_waves_pv = -1; step_waves_pv = 1; }",
      "({ defocus_waves_pv = -1; }, { }, { defocus_waves_pv = 1; })" },
    { "({ count = 3; step_nm_rms = -90; })", "({ }, { defocus_nm_rms = -90; }, { defocus_nm_rms = -180; })" },
    { "{ count = 3; defocus_um = -500; step_um = 500; }", "({ defocus_mm = -0.5; }, { }, { defocus_mm = 0.5; })" },
    { "({ }, { count = 2; defocus_um = 250; step_mm = 0.5; flip_y = true; })",
      "({ }, { defocus_mm = 0.25; flip_y = true; }, { defocus_um = 750; flip_y = true; })" },
};

static struct pd_config with_channels(const char *channels)
{
    char text[512];
    snprintf(text, sizeof text, OPTICS("sampling = 3; f_number = 10;") FRAME "channels = %s;", channels);
    return parsed(text);
}

START_TEST(a_start_and_a_step_are_the_channels_written_out)
{
    const struct pd_config stepped = with_channels(series[_i].stepped), listed = with_channels(series[_i].listed);
    ck_assert_int_eq(stepped.settings.channel_count, 3);
    for (int c = 0; c < 3; c++) {
        ck_assert_double_eq_tol(stepped.geometry.defocus_nm_rms[c], listed.geometry.defocus_nm_rms[c], 1e-9);
        ck_assert_int_eq(stepped.settings.channels[c].orientation, listed.settings.channels[c].orientation);
    }
}
END_TEST

START_TEST(another_number_of_channels_is_another_sensor)
{
    const struct pd_config two = with_channels("({ }, { defocus_waves_pv = 1; })");
    const struct pd_config three = with_channels("({ }, { defocus_waves_pv = 1; }, { })");
    ck_assert(pd_config_has_same_sensor(&three, &three));
    ck_assert(!pd_config_has_same_sensor(&two, &three) && !pd_config_has_same_sensor(&three, &two));
}
END_TEST

START_TEST(terms_in_other_orders_become_nolls)
{
    const struct pd_config config =
        with_channels("({ zernike_nm = ((0, 9), (5, 10), (12, -20)); zernike_order = \"ansi\"; },"
                      " { zernike_order = \"fringe\"; zernike_nm = ((4, 300), (7, 40)); })");
    const double *osa_nm = config.settings.channels[0].zernike_nm, *fringe_nm = config.settings.channels[1].zernike_nm;
    ck_assert(osa_nm[1] == 0 && osa_nm[5] == 0 && osa_nm[6] == 10 && osa_nm[11] == -20);
    ck_assert_double_eq_tol(fringe_nm[4], 300 / sqrt(3), 1e-12);
    ck_assert_double_eq_tol(fringe_nm[8], 40 / sqrt(8), 1e-12);
}
END_TEST

START_TEST(diversity_keys_add_up)
{
    const struct pd_config config = parsed(OPTICS("sampling = 3; f_number = 50;") FRAME CHANNEL_1(
        "defocus_waves_pv = 1; defocus_nm_rms = 20; defocus_mm = 2; zernike_nm = ((4, 5), (6, -30), [6, 10.5]);"));
    const double wave_nm = 181.8653;     /* pi / sqrt(3) rad at 630 nm */
    const double distance_nm = -28.8675; /* -dz / (16 sqrt(3) F^2) */
    ck_assert_double_eq_tol(config.geometry.defocus_nm_rms[1], wave_nm + 20 + 5 + distance_nm, 0.01);
    ck_assert_double_eq(config.geometry.defocus_nm_rms[0], 0);
    ck_assert_double_eq(config.settings.channels[1].zernike_nm[6], -19.5);
}
END_TEST

static const char *const spellings[] = {
    "\xEF\xBB\xBFoptics = { wavelength_nm = 630.0; sampling = 3.0; };\r\nframe = { size = 256; };\r\n" ONE_WAVE "# end",
    "# old Mac line ends\r" MINIMAL,
    "optics : { wavelength_nm = 630, sampling = 3 }\n" FRAME CHANNEL_1("defocus_waves_pv = +1"),
    "optics = { wavelength_nm = 6.3E2; sampling = 3.; };" FRAME ONE_WAVE,
    "optics = { wavelength_nm = 0630; sampling = 3L; }; frame = { size = 0256; };" ONE_WAVE,
    SAMPLED "frame = { size = 256.0; };" ONE_WAVE,
    SAMPLED "frame = { size = 0x100; };" ONE_WAVE,
    SAMPLED FRAME "channels = ( { }, { defocus_waves_pv = 1.0; zernike_nm = (); }, /* no third */ );",
    "# \u201Cquotes\u201D, 0,5 \xB5m, it's \"open ( @include\n// {\n/* \u00A0\n@include \"x\" */" MINIMAL,
};

static void assert_is_minimal(const struct pd_config *config)
{
    ck_assert(config->settings.wavelength_nm == 630 && config->settings.sampling == 3);
    ck_assert_int_eq(config->settings.frame_px, 256);
    ck_assert_double_eq_tol(config->geometry.defocus_nm_rms[1], 181.8653, 1e-3);
}

START_TEST(spelling_does_not_change_the_values)
{
    const struct pd_config config = parsed(spellings[_i]);
    assert_is_minimal(&config);
}
END_TEST

START_TEST(utf16_is_read_in_either_byte_order)
{
    char bytes[2 * sizeof MINIMAL] = { 0 };
    bytes[_i] = '\xFF';
    bytes[1 - _i] = '\xFE';
    for (size_t i = 0; i < strlen(MINIMAL); i++)
        bytes[2 + 2 * i + _i] = MINIMAL[i];
    struct pd_config config;
    ck_assert_ok(pd_config_parse(&config, "a.cfg", bytes, sizeof bytes, &err));
    assert_is_minimal(&config);
    pd_config_release(&config);

    struct pd_error err;
    ck_assert_int_eq(pd_config_parse(&config, "a.cfg", bytes + 2, sizeof bytes - 2, &err), PD_ERR_CONFIG);
    ck_assert_ptr_nonnull(strstr(err.message, "UTF-16"));
}
END_TEST

static const struct {
    const char *text, *start, *cause;
} mistakes[] = {
    { MINIMAL "estimator = {\n last_mod = 36; };", "a.cfg:5: ", "'estimator.last_mode'" },
    { MINIMAL "detector = { last_mode = 36; };", "a.cfg:4: ", "'estimator.last_mode'" },
    { MINIMAL "last_mode = 36;", "a.cfg:4: ", "'estimator.last_mode'" },
    { MINIMAL "detecter = { };", "a.cfg:4: ", "key is 'detector'" },
    { MINIMAL "detector = { Bias = 1; };", "a.cfg:4: ", "'detector.bias'" },
    { MINIMAL "latency = { budget = 1; };", "a.cfg:4: ", "'latency.budget_us'" },
    { OPTICS("frame = { size = 256; };"), "a.cfg:1: ", "'frame', at the top level" },
    { "optics = { wavelength = 630; };", "a.cfg:1: ", "'optics.wavelength_nm'" },
    { SAMPLED FRAME CHANNEL_1("defocus_wave_pv = 1;"), "a.cfg:3: ", "'channels.defocus_waves_pv'" },
    { "optics = { wavelength_nm = 0.63; };", "a.cfg:1: ", "optics.wavelength_nm is 0.63; expected a number from" },
    { "optics = { wavelength_nm = \"630\"; };", "a.cfg:1: ", "the text \"630\"" },
    { "optics = { wavelength_nm = 630nm; };", "a.cfg:1: ", "without a unit" },
    { "optics = { wavelength_nm = 1 650; };", "a.cfg:1: ", "thousands separator" },
    { "optics = { wavelength_nm = 1e999; };", "a.cfg:1: ", "not a finite number" },
    { "optics = { wavelength_nm = -nan; };", "a.cfg:1: ", "not a finite number" },
    { "optics = { wavelength_nm = true; };", "a.cfg:1: ", "is true" },
    { "optics = { wavelength_nm =\n sampling = 3; };", "a.cfg:1: ", "no value" },
    { "optics = { sampling = 2,5; };", "a.cfg:1: ", "decimal point" },
    { "optics.sampling = 3;", "a.cfg:1: ", "inside its group" },
    { "optics = 3;", "a.cfg:1: ", "expected a group" },
    { "frame = { size = 256.5; };", "a.cfg:1: ", "whole number" },
    { "frame = { size = 4294967552; };", "a.cfg:1: ", "is 4294967552" },
    { "frame = { size = 0x100000100; };", "a.cfg:1: ", "is 4294967552" },
    { "frame = { size = 256;\n size = 128; };", "a.cfg:2: ", "duplicate" },
    { "frame = { size 256; };", "a.cfg:1: ", "syntax error in: frame = { size 256; };" },
    { "frame = { size \"256\"; };", "a.cfg:1: ", "out of place" },
    { "compute = { backend = \"cpu\";; };", "a.cfg:1: ", "syntax error" },
    { "compute = { backend = [1, \"cpu\"]; };", "a.cfg:1: ", "mismatched" },
    { "\nframe = {\n size = 256;\n", "a.cfg:2: ", "never closed" },
    { "\r\n\r\nframe = { size = 256; );", "a.cfg:3: ", "does not match" },
    { MINIMAL "/* detector = { bias = 1; };", "a.cfg:4: ", "never closed" },
    { "a = (((((((((((((1)))))))))))));", "a.cfg:1: ", "nested" },
    { "@include \".\"", "a.cfg:1: ", "@include is not supported" },
    { "compute = { backend = \u201Ccpu\u201D; };", "a.cfg:1: ", "curly" },
    { "compute = { backend = 'cpu'; };", "a.cfg:1: ", "double quotes" },
    { "compute = { backend = cpu; };", "a.cfg:1: ", "double quotes" },
    { "compute = { backend = \"cpu; };\\", "a.cfg:1: ", "no closing" },
    { "compute = { backend = \"gpu\"; };", "a.cfg:1: ", "\"auto\", \"fused\", \"cufft\" or \"cpu\"" },
    { "frame =\u00A0{ };", "a.cfg:1: ", "no-break space" },
    { "detector = { bias = \u22121; };", "a.cfg:1: ", "minus sign" },
    { "sockets = { frames = \"tcp://127.0.0.1:108563\"; };", "a.cfg:1: ", "1 to 65535" },
    { "sockets = { frames = \"ipc://a\";\n images = \"ipc://a\"; };", "a.cfg:2: ", "same as sockets.frames" },
    { "sockets = { images = \"shm://a\"; };", "a.cfg:1: ", "cannot be a shared-memory lane" },
    { "sockets = { frames = \"shm:///dev/shm/a\"; };", "a.cfg:1: ", "expected shm://NAME" },
    { "sockets = { frames = \"shm://\"; };", "a.cfg:1: ", "expected shm://NAME" },
    { "realtime = { lock_memory = 1; };", "a.cfg:1: ", "true or false" },
    { "realtime = { wait = \"poll\"; };", "a.cfg:1: ", "\"block\" or \"spin\"" },
    { "channels = ( );", "a.cfg:1: ", "list of 1 to 32 groups" },
    { "channels = ( { count = 30; },\n{ count = 3; } );", "a.cfg:2: ", "more than 32 channels" },
    { "channels = { step_um = 1; };", "a.cfg:1: ", "count = 7" },
    { SAMPLED FRAME "channels = { count = 3; step_um = 1; };", "a.cfg:3: ", "needs optics.numerical_aperture" },
    { CHANNEL_1("zernike_nm = ((38, 1)); zernike_order = \"fringe\";"), "a.cfg:1: ", "Fringe's j from 1 to 37" },
    { CHANNEL_1("zernike_nm = ((0, 1)); zernike_order = \"zemax\";"), "a.cfg:1: ", "\"ansi\" or \"fringe\"" },
    { MINIMAL "output = { reference_order = \"fringe\"; reference_nm = ((16, 1)); };",
      "a.cfg:4: ", "term 16, which is Noll's Z22" },
    { "channels = ( 0, 1 );", "a.cfg:1: ", "channels[0] is 0" },
    { CHANNEL_1("origin = [-1, 0];"), "a.cfg:1: ", "channels[1].origin is (-1, 0)" },
    { CHANNEL_1("zernike_nm = ((5, 1),\n(504, 1));"), "a.cfg:2: ", "has (504, 1)" },
    { CHANNEL_1("zernike_nm = ((5, 1,5));"), "a.cfg:1: ", "decimal comma" },
    { CHANNEL_1("zernike_nm = (5, 10);"), "a.cfg:1: ", "((j, nm), ...)" },
    { "# nothing", "a.cfg: ", "empty" },
    { SAMPLED ONE_WAVE, "a.cfg: ", "frame.size is missing" },
    { SAMPLED FRAME, "a.cfg: ", "channels is missing" },
    { OPTICS("diameter_m = 1;") FRAME ONE_WAVE, "a.cfg: ", "diameter_m with pixel_arcsec" },
    { OPTICS("sampling = 2; f_number = 20; pixel_um = 4.2;") FRAME ONE_WAVE, "a.cfg: ", "with pixel_um gives 3;" },
    { OPTICS("sampling = 3; f_number = 20; numerical_aperture = 0.1;") FRAME ONE_WAVE, "a.cfg: ", "contradicts" },
    { OPTICS("f_number = 5; pixel_um = 6.3;") FRAME ONE_WAVE, "a.cfg: ", "sampling of 0.5 " },
    { SAMPLED FRAME CHANNEL_1("defocus_mm = 1;"), "a.cfg: ", "needs optics.f_number" },
    { SAMPLED FRAME CHANNEL_1(""), "a.cfg: ", "zero diversity" },
    { MINIMAL "estimator = { object = \"point\"; };", "a.cfg:4: ", "electrons_per_count and detector.read_noise" },
    { MINIMAL "detector = { electrons_per_count = 1; };\nestimator = { object = \"point\"; };",
      "a.cfg:5: ", "needs detector.read_noise" },
    { MINIMAL "estimator = { basis_planes = [1, 5]; };", "a.cfg:4: ", "needs estimator.basis_file" },
    { "estimator = { basis_planes = [0, 5]; };", "a.cfg:1: ", "whole numbers from 1" },
    { "estimator = { basis_planes = [6, 5]; };", "a.cfg:1: ", "in order" },
    { "frame = { size = [256, 2048]; };", "a.cfg:1: ", "is (256, 2048); expected a side or [width, height]" },
    { CHANNEL_1("scale = 101;"), "a.cfg:1: ", "channels[1].scale is 101; expected a number from 0.9 to 1.1" },
    { CHANNEL_1("dark_file = 0;"), "a.cfg:1: ", "channels[1].dark_file is 0; expected an image's path" },
    { OPTICS("sampling = 3; pupil_flip = \"x\";") FRAME ONE_WAVE, "a.cfg:1: ", "needs optics.pupil_file" },
    { OPTICS("sampling = 3; obscuration = 0.2; pupil_file = \"p\";") FRAME ONE_WAVE, "a.cfg:1: ", "keep one" },
    { OPTICS("sampling = 3; pupil_file = \"p.fits\";") FRAME ONE_WAVE, "a.cfg:1: ", "optics.pupil_file: p.fits" },
};

START_TEST(a_mistake_is_placed_and_named)
{
    struct pd_config config = { .heartbeat_ms = 77 };
    struct pd_error err = { 0 };
    const char *text = mistakes[_i].text;
    ck_assert_int_eq(pd_config_parse(&config, "a.cfg", text, strlen(text), &err), PD_ERR_CONFIG);
    ck_assert_msg(strstr(err.message, mistakes[_i].start) == err.message && strstr(err.message, mistakes[_i].cause),
                  "%s", err.message);
    ck_assert_int_eq(config.heartbeat_ms, 77);
}
END_TEST

START_TEST(damaged_text_is_refused_by_name_or_gives_usable_settings)
{
    static const char original[] = MINIMAL "compute = { backend = \"cpu\"; }; /* c */ # d";
    static const char alphabet[] = "{}[]()\"\\,;=#/*\n\r .-09ex@\xFF";
    unsigned seed = 1;
    int refused = 0;
    for (int trial = 0; trial < 3000; trial++) {
        char text[sizeof original];
        memcpy(text, original, sizeof text);
        for (int edit = 0; edit < 1 + trial % 3; edit++)
            text[rand_r(&seed) % sizeof text] = alphabet[rand_r(&seed) % (sizeof alphabet - 1)];
        struct pd_config config;
        struct pd_error err = { 0 };
        if (pd_config_parse(&config, "a.cfg", text, sizeof text - 1 - trial % 7, &err) == PD_OK) {
            ck_assert_int_eq(pd_settings_check(&config.settings, NULL, NULL), PD_OK);
            pd_config_release(&config);
        } else {
            ck_assert_msg(strstr(err.message, "a.cfg:") == err.message, "%s", err.message);
            refused++;
        }
    }
    ck_assert(refused > 0 && refused < 3000);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("config");
    TCase *tests = tcase_create("config");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, unset_keys_take_their_defaults);
    tcase_add_test(tests, keys_reach_their_own_fields);
    tcase_add_test(tests, the_metric_and_the_psf_window_reach_the_settings);
    tcase_add_test(tests, a_point_and_its_detector_reach_the_settings);
    tcase_add_test(tests, the_image_operators_are_off_until_their_keys_are_set);
    tcase_add_test(tests, the_preview_keys_have_the_limits_and_defaults_of_the_operator);
    tcase_add_test(tests, every_gate_has_a_key);
    tcase_add_loop_test(tests, sampling_can_be_given_four_ways, 0, COUNT(samplings));
    tcase_add_test(tests, diversity_keys_add_up);
    tcase_add_loop_test(tests, a_start_and_a_step_are_the_channels_written_out, 0, COUNT(series));
    tcase_add_test(tests, another_number_of_channels_is_another_sensor);
    tcase_add_test(tests, terms_in_other_orders_become_nolls);
    tcase_add_loop_test(tests, spelling_does_not_change_the_values, 0, COUNT(spellings));
    tcase_add_loop_test(tests, utf16_is_read_in_either_byte_order, 0, 2);
    tcase_add_loop_test(tests, a_mistake_is_placed_and_named, 0, COUNT(mistakes));
    tcase_add_test(tests, damaged_text_is_refused_by_name_or_gives_usable_settings);
    suite_add_tcase(suite, tests);
    return suite;
}
