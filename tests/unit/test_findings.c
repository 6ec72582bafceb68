/* The slow parameters in the config's keys and units, and their way through a message. */
#include <string.h>

#include "lib/pipeline/findings.h"
#include "lib/pipeline/formats.h"
#include "tests/support/suite.h"

static struct pd_config config;
static struct pd_calibration calibration;
static struct pd_findings findings;

static void set_up(void)
{
    static const char text[] =
        "optics = { wavelength_nm = 630; sampling = 2; f_number = 20; }; frame = { size = 128; };"
        "channels = ( { defocus_mm = 0.5; }, { defocus_waves_pv = 1; rotation_deg = 1;"
        "zernike_nm = ( (6, 50) ); } );";
    ck_assert_ok(pd_config_parse(&config, "a.cfg", text, strlen(text), &err));
    calibration = (struct pd_calibration){ .values = { [PD_SLOW_DIVERSITY_SCALE] = 1,
                                                       [PD_SLOW_SAMPLING] = 2,
                                                       [PD_SLOW_SCALE] = 1,
                                                       [PD_SLOW_ROTATION_DEG] = 1 } };
    for (int slow = 0; slow < PD_SLOW_BLUR_PX2; slow++)
        calibration.sigmas[slow] = 0.004F;
}

static void tear_down(void)
{
    pd_config_release(&config);
}

static void assert_line(bool is_valid, const char *words)
{
    pd_findings_of(&findings, &calibration, &config);
    const struct pd_findings_line line = pd_findings_line(&findings, is_valid);
    ck_assert_msg(strstr(line.text, words), "%s", line.text);
}

START_TEST(the_diversity_scales_every_key_that_states_it)
{
    calibration.values[PD_SLOW_DIVERSITY_SCALE] = 1.14F;
    calibration.differing = 1 << PD_SLOW_DIVERSITY_SCALE;
    assert_line(true, "far from the config: channels[0].defocus_mm = 0.570 +/- 0.002 (config 0.5); "
                      "channels[1].defocus_waves_pv = 1.140 +/- 0.004 (config 1); "
                      "channels[1].zernike_nm Z6 = 57.0 +/- 0.2 (config 50)");
    ck_assert_uint_eq(findings.far, 7);
    assert_line(false, "likely cause");
}
END_TEST

static const struct {
    float rotation_deg, sigma;
    bool differs, is_far;
} rotations[] = { { 1.5F, 0.01F, true, true },
                  { 1.5F, 0.01F, false, false },
                  { 1.5F, 0.2F, true, false },
                  { 1.1F, 0.01F, true, false } };

START_TEST(far_needs_the_frames_word_three_error_bars_and_a_size)
{
    calibration.values[PD_SLOW_ROTATION_DEG] = rotations[_i].rotation_deg;
    calibration.sigmas[PD_SLOW_ROTATION_DEG] = rotations[_i].sigma;
    calibration.differing = (uint32_t)rotations[_i].differs << PD_SLOW_ROTATION_DEG;
    assert_line(true, rotations[_i].is_far ? "far from the config: channels[1].rotation_deg = 1.5" : "agree");
}
END_TEST

START_TEST(a_beam_and_a_flat_are_in_plain_words)
{
    /* An amplitude of exp(-rho^2 / 2) has -1 / (4 sqrt(3)) of Z4, and 1/e of the light at the rim. */
    calibration.values[PD_SLOW_AMPLITUDE + 2] = -0.144338F;
    calibration.values[PD_SLOW_FLAT_GRADIENT + 1] = 0.05F;
    calibration.differing = UINT32_MAX;
    assert_line(true, "config: pupil light, rim over centre = 0.368 +/- 0.010 (config 1); "
                      "channel 1's gain, rise along y = 5.0 +/- 0.4% (config 0)");
    pd_findings_of(&findings, &(struct pd_calibration){ 0 }, &config);
    ck_assert_int_eq(findings.count, 0);
}
END_TEST

START_TEST(a_refused_fit_survives_its_message)
{
    calibration.differing = 1 << PD_SLOW_SAMPLING;
    const struct pd_result sent = { .flags = PD_FLAG_MISFIT_HIGH,
                                    .first_mode = 2,
                                    .mode_count = 5,
                                    .provisional_nm = { [2] = 40 },
                                    .tail_rms_nm = 7,
                                    .calibration = calibration };
    struct pd_message message = { .type = PD_MESSAGE_COEFFICIENTS };
    uint8_t bytes[1024];
    size_t size = 0;
    pd_result_to_message(&sent, &config, NULL, &message.coefficients);
    ck_assert_ok(pd_message_encode(&message, bytes, sizeof bytes, &size, &err));
    ck_assert_ok(pd_message_decode(bytes, size, &message, NULL, &err));
    const struct pd_result got = pd_result_from_message(&message.coefficients);
    ck_assert(pd_result_is_refused_fit(&got) && got.provisional_nm[2] == 40 && got.tail_rms_nm == 7);
    ck_assert_mem_eq(&got.calibration, &calibration, sizeof calibration);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("findings");
    TCase *tests = tcase_create("findings");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_diversity_scales_every_key_that_states_it);
    tcase_add_loop_test(tests, far_needs_the_frames_word_three_error_bars_and_a_size, 0,
                        sizeof rotations / sizeof *rotations);
    tcase_add_test(tests, a_beam_and_a_flat_are_in_plain_words);
    tcase_add_test(tests, a_refused_fit_survives_its_message);
    suite_add_tcase(suite, tests);
    return suite;
}
