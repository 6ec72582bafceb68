/* The camera bridge against Aravis's fake camera. Nothing here looks for a camera on a network or a bus. */
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "phasediv/clock.h"
#include "tests/support/suite.h"

#if PD_HAVE_ARAVIS
#include "tools/bridges/camera/device.h"
#include "tools/bridges/testbed/loopback.h"

#define WIDTH_PX 64
#define HEIGHT_PX 48
#define MONO12P 0x010c0047

static ArvGvFakeCamera *fake;
static struct device device;
static char *genicam_path;
static int turn_fd;

/* Mono12p, in which each pixel is its index plus the frame's id. */
static void fill_frame(ArvBuffer *buffer, void *unused, guint32 exposure_us, guint32 gain, ArvPixelFormat format)
{
    (void)unused, (void)exposure_us, (void)gain, (void)format;
    uint8_t *bytes = (uint8_t *)arv_buffer_get_data(buffer, NULL);
    const uint32_t count = arv_buffer_get_image_width(buffer) * arv_buffer_get_image_height(buffer);
    const uint32_t id = (uint32_t)arv_buffer_get_frame_id(buffer);
    for (uint32_t at = 0; at < count && format == MONO12P; at += 2) {
        const uint32_t both = (at + id) % 4096 | (at + 1 + id) % 4096 << 12;
        memcpy(bytes + at / 2 * 3, &both, 3);
    }
}

/* As from the factory: 512 x 512 pixels of Mono8. */
static void plug_in(void)
{
    ck_assert_ok(loopback_camera_open(&fake, genicam_path, &err));
    arv_fake_camera_set_fill_pattern(arv_gv_fake_camera_get_fake_camera(fake), fill_frame, NULL);
}

static void set_register(guint32 address, guint32 value)
{
    arv_fake_camera_write_register(arv_gv_fake_camera_get_fake_camera(fake), address, value);
}

static void set_up(void)
{
    /* There is one port for all tests, here and in tests/e2e/camera_case.py. */
    const struct sockaddr_un turn = { .sun_family = AF_UNIX, .sun_path = "\0phasediv-test-camera" };
    turn_fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    while (bind(turn_fd, (const struct sockaddr *)&turn, sizeof turn) != 0)
        usleep(50000);
    arv_disable_interface("GigEVision");
    arv_disable_interface("USB3Vision");

    g_autoptr(ArvFakeCamera) plain = arv_fake_camera_new("plain");
    g_autoptr(GString) xml = g_string_new(arv_fake_camera_get_genicam_xml(plain, NULL));
    g_string_replace(xml, "<EnumEntry Name=\"Mono8\"",
                     "<EnumEntry Name=\"Mono12p\"><Value>0x010c0047</Value></EnumEntry><EnumEntry Name=\"Mono8\"", 1);
    close(g_file_open_tmp(NULL, &genicam_path, NULL));
    ck_assert(g_file_set_contents(genicam_path, xml->str, -1, NULL));
    device = (struct device){ .name = LOOPBACK_ADDRESS,
                              .settings = { "Width=64", "Height = 48", "PixelFormat=Mono12p", "ExposureTimeAbs=500",
                                            "AcquisitionFrameRate=500" },
                              .setting_count = 5 };
    plug_in();
}

static void tear_down(void)
{
    device_close(&device);
    g_clear_object(&fake);
    unlink(genicam_path);
    g_free(genicam_path);
    close(turn_fd);
}

static enum pd_status next(struct device_frame *frame, struct pd_error *err)
{
    enum pd_status status;
    while ((status = device_next(&device, 100, frame, err)) == PD_ERR_TIMEOUT)
        continue;
    return status;
}

static void check_whole(const struct device_frame *frame)
{
    static uint16_t pixels[WIDTH_PX * HEIGHT_PX];
    ck_assert(frame->raw.width_px == WIDTH_PX && frame->raw.height_px == HEIGHT_PX);
    raw_frame_unpack(&frame->raw, PD_PIXEL_U16, pixels);
    const uint64_t id = (frame->exposure.counter - 1) % 65535 + 1;
    int wrong = 0;
    for (int at = 0; at < WIDTH_PX * HEIGHT_PX; at++)
        wrong += pixels[at] != (at + id) % 4096;
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_eq(frame->exposure.duration_ns, 500000);
    ck_assert_int_le(frame->exposure.start_ns + frame->exposure.duration_ns, pd_monotonic_ns());
}

static void await_whole(struct device_frame *frame)
{
    do
        ck_assert_ok(next(frame, &err));
    while (frame->verdict != FRAME_WHOLE);
    check_whole(frame);
}

/* The fake's ids start at 65401. */
START_TEST(lost_packets_cost_their_frames_and_no_more_while_the_ids_wrap)
{
    ck_assert_ok(device_open(&device, &err));
    struct device_frame frame;
    await_whole(&frame);
    g_object_set(fake, "gvsp-lost-ratio", 0.05, NULL);
    uint64_t expected = frame.exposure.counter + 1, incomplete = 0;
    for (int64_t last_ns = frame.exposure.start_ns; expected < 65600 || !incomplete; expected += 1 + frame.missed) {
        ck_assert_ok(next(&frame, &err));
        ck_assert_int_ne(frame.verdict, FRAME_REPEATED);
        incomplete += frame.verdict == FRAME_INCOMPLETE;
        if (frame.verdict == FRAME_WHOLE) {
            check_whole(&frame);
            ck_assert_uint_eq(frame.exposure.counter, expected + frame.missed);
            ck_assert_int_gt(frame.exposure.start_ns, last_ns);
            last_ns = frame.exposure.start_ns;
        }
    }
}
END_TEST

static void await_failure(const char *words)
{
    struct device_frame frame;
    struct pd_error err = { 0 };
    while (next(&frame, &err) == PD_OK)
        if (frame.verdict == FRAME_WHOLE)
            check_whole(&frame);
    ck_assert_msg(strstr(err.message, words), "%s", err.message);
}

START_TEST(a_camera_that_lost_power_gets_its_geometry_back)
{
    set_register(ARV_FAKE_CAMERA_REGISTER_BINNING_HORIZONTAL, 2); /* by another program, before ours */
    set_register(ARV_FAKE_CAMERA_REGISTER_X_OFFSET, 8);
    ck_assert_ok(device_open(&device, &err));
    struct device_frame frame;
    await_whole(&frame);
    g_clear_object(&fake);
    plug_in();
    await_failure("");
    device_close(&device);
    ck_assert_ok(device_open(&device, &err));
    await_whole(&frame);
    ck_assert_int_eq(arv_camera_get_integer(device.camera, "BinningHorizontal", NULL), 2);
    ck_assert_int_eq(device.x_px, 8);
}
END_TEST

START_TEST(a_window_that_moves_and_another_camera_are_refused_by_name)
{
    ck_assert_ok(device_open(&device, &err));
    struct device_frame frame;
    await_whole(&frame);
    set_register(ARV_FAKE_CAMERA_REGISTER_Y_OFFSET, 4);
    await_failure("to 64 x 48 at (0, 4)");
    device_close(&device);
    const guint32 serial_number_at = 0xd8;
    arv_fake_camera_write_memory(arv_gv_fake_camera_get_fake_camera(fake), serial_number_at, 6, "other");
    struct pd_error err;
    ck_assert_int_eq(device_open(&device, &err), PD_ERR_INPUT);
    ck_assert_msg(strstr(err.message, "is now 'other', and was 'testbed'"), "%s", err.message);
}
END_TEST

static const char *const bad_settings[][2] = {
    { "Exposure=5", "no feature 'Exposure'" },
    { "", "no feature ''" },
    { "Width", "needs =VALUE" },
    { "Width=64px", "64px" },
    { "Width=99999", "maximum" },
    { "AcquisitionStop=1", "takes no value" },
    { "PixelFormat=BayerRG8", "BayerRG8; with --set" },
};

START_TEST(a_bad_setting_is_named)
{
    device.settings[device.setting_count++] = bad_settings[_i][0];
    struct pd_error err;
    ck_assert_int_eq(device_open(&device, &err), PD_ERR_CONFIG);
    ck_assert_msg(strstr(err.message, bad_settings[_i][1]), "%s", err.message);
}
END_TEST

START_TEST(a_camera_is_found_by_its_name)
{
    arv_enable_interface("Fake"); /* in this process, and the only one that is enabled */
    device = (struct device){ .name = "Fake_1" };
    ck_assert_ok(device_open(&device, &err));
    struct device_frame frame;
    ck_assert_ok(next(&frame, &err));
    ck_assert(frame.verdict == FRAME_WHOLE && frame.raw.width_px == 512 && frame.raw.format->bits == 8);
}
END_TEST

START_TEST(the_fake_does_not_listen_for_broadcasts)
{
    g_autofree char *sockets = NULL;
    ck_assert(g_file_get_contents("/proc/self/net/udp", &sockets, NULL, NULL));
    ck_assert_ptr_nonnull(strstr(sockets, ": 0100007F:0F74"));
    ck_assert_ptr_null(strstr(sockets, ": FFFFFFFF:0F74"));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("camera device");
    TCase *tests = tcase_create("fake");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_fake_does_not_listen_for_broadcasts);
    tcase_add_test(tests, lost_packets_cost_their_frames_and_no_more_while_the_ids_wrap);
    tcase_add_test(tests, a_camera_that_lost_power_gets_its_geometry_back);
    tcase_add_test(tests, a_window_that_moves_and_another_camera_are_refused_by_name);
    tcase_add_loop_test(tests, a_bad_setting_is_named, 0, sizeof bad_settings / sizeof *bad_settings);
    tcase_add_test(tests, a_camera_is_found_by_its_name);
    tcase_set_timeout(tests, 600); /* with the wait for the port */
    suite_add_tcase(suite, tests);
    return suite;
}
#else
Suite *test_suite(void)
{
    test_skip("built without Aravis");
}
#endif
