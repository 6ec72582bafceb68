/* The camera bridge without a camera: pixel formats, counters and times, and the matching of several cameras. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "phasediv/clock.h"
#include "tests/support/suite.h"
#include "tools/bridges/camera/sender.h"
#include "tools/bridges/camera/stamps.h"

#define MS INT64_C(1000000)

/* Packed by hand from the layouts of the Pixel Format Naming Convention. */
static const struct {
    uint32_t code;
    uint16_t pixels[4];
    size_t size;
    uint8_t bytes[8];
} packings[] = {
    { 0x01080001, { 1, 0x80, 0xff, 7 }, 4, { 1, 0x80, 0xff, 7 } },                               /* Mono8 */
    { 0x01100005, { 0xabc, 0x123, 0xfff, 1 }, 8, { 0xbc, 0x0a, 0x23, 0x01, 0xff, 0x0f, 1, 0 } }, /* Mono12 */
    { 0x010c0047, { 0xabc, 0x123, 0xfff, 1 }, 6, { 0xbc, 0x3a, 0x12, 0xff, 0x1f, 0x00 } },       /* Mono12p */
    { 0x010c0006, { 0xabc, 0x123, 0xfff, 1 }, 6, { 0xab, 0x3c, 0x12, 0xff, 0x1f, 0x00 } },       /* Mono12Packed */
    { 0x010a0046, { 0x3ff, 0x001, 0x200, 0x155 }, 5, { 0xff, 0x07, 0x00, 0x60, 0x55 } },         /* Mono10p */
    { 0x010c0004, { 0x3ff, 0x001, 0x200, 0x156 }, 6, { 0xff, 0x13, 0x00, 0x80, 0x20, 0x55 } },   /* Mono10Packed */
    { 0x010e0104, { 0x3fff, 0x0001, 0x2000, 0x1555 }, 7, { 0xff, 0x7f, 0x00, 0x00, 0x00, 0x56, 0x55 } }, /* Mono14p */
};

START_TEST(unpacks_each_format_also_across_rows_and_around_padding)
{
    const size_t size = packings[_i].size;
    uint8_t *bytes = malloc(2 * size + 3); /* no more, so that a sanitizer sees any read past it */
    memset(bytes, 0xee, 2 * size + 3);
    memcpy(bytes, packings[_i].bytes, size);
    memcpy(bytes + size + 3, packings[_i].bytes, size);
    const struct pixel_format *format = pixel_format_find(packings[_i].code);
    uint16_t pixels[8] = { 0 };

    const struct raw_frame column = { format, bytes, 1, 4, 0 };
    ck_assert_uint_eq(raw_frame_bytes(&column), size);
    raw_frame_unpack(&column, PD_PIXEL_U16, pixels);
    ck_assert_mem_eq(pixels, packings[_i].pixels, sizeof packings[_i].pixels);

    const struct raw_frame padded = { format, bytes, 4, 2, 3 };
    ck_assert_uint_eq(raw_frame_bytes(&padded), 2 * size + 3);
    raw_frame_unpack(&padded, PD_PIXEL_U16, pixels);
    ck_assert_mem_eq(pixels + 4, packings[_i].pixels, sizeof packings[_i].pixels);
    free(bytes);
}
END_TEST

START_TEST(a_frame_of_any_shape_takes_just_its_bytes)
{
    const struct pixel_format *format = pixel_format_find(packings[_i].code);
    for (int shape = 0; shape < 9 * 4 * 3; shape++) {
        struct raw_frame frame = { format, NULL, 1 + shape % 9, 1 + shape / 9 % 4, shape / 36 };
        const size_t size = raw_frame_bytes(&frame), count = (size_t)frame.width_px * frame.height_px;
        uint8_t *bytes = malloc(size);
        uint16_t *pixels = calloc(count, sizeof *pixels);
        frame.bytes = memset(bytes, 0xff, size);
        raw_frame_unpack(&frame, PD_PIXEL_U16, pixels);
        const uint16_t full = (1 << format->bits) - 1;
        ck_assert_uint_eq(pixels[0] & pixels[count - 1] & full, full);
        free(bytes);
        free(pixels);
    }
}
END_TEST

static struct stamps stamps;
static struct pd_exposure exposure;
static uint64_t skipped;

static bool date(uint64_t id, int64_t camera_ms, int64_t arrival_ms)
{
    return stamps_date(&stamps, &(struct stamp){ id, camera_ms * MS, arrival_ms * MS, 2 * MS }, &exposure, &skipped);
}

static const struct {
    uint64_t ids[3], last_counter, last_skipped;
} id_runs[] = {
    { { 65534, 65535, 1 }, 65536, 0 },     /* GigE Vision leaves out 0 */
    { { 65535, 0, 1 }, 65537, 0 },         /* and some cameras do not */
    { { 65533, 65534, 3 }, 65538, 3 },     /* frames lost across the wrap */
    { { 65535, 65536, 65537 }, 65537, 0 }, /* ids of 64 bits */
    { { 900, 901, 1 }, 903, 1 },           /* a count that starts again leaves a gap */
};

START_TEST(the_counter_rises_by_one_a_frame)
{
    stamps = (struct stamps){ 0 };
    for (int i = 0; i < 3; i++)
        ck_assert(date(id_runs[_i].ids[i], 10 + 10 * i, 1000 + 10 * i));
    ck_assert_uint_eq(exposure.counter, id_runs[_i].last_counter);
    ck_assert_uint_eq(skipped, id_runs[_i].last_skipped);
}
END_TEST

START_TEST(a_frame_that_was_held_up_shows_its_age_and_an_old_one_is_dropped)
{
    stamps = (struct stamps){ 0 };
    ck_assert(date(1, 50, 1000));
    ck_assert_int_eq(exposure.start_ns, 998 * MS);
    ck_assert(date(2, 60, 4010)); /* three seconds late, of which drift may explain 3 ms */
    ck_assert_double_eq_tol(exposure.start_ns, 1011 * MS, 0.1 * MS);
    ck_assert(!date(2, 60, 4020));
    ck_assert(!date(1, 50, 4030));
    /* The camera's clock was set back, then far on. */
    ck_assert(date(2, 60, 4040));
    ck_assert_int_eq(exposure.start_ns, 4038 * MS);
    ck_assert(date(3, INT64_C(1800000000000), 4050));
    ck_assert_int_eq(exposure.start_ns, 4048 * MS);
}
END_TEST

START_TEST(starts_rise_even_when_the_first_arrival_was_noted_late)
{
    stamps = (struct stamps){ 0 };
    ck_assert(date(1, 50, 1025));
    ck_assert(date(2, 60, 1010));
    ck_assert_int_gt(exposure.start_ns, 1023 * MS);
    ck_assert(date(4, 80, 1030));
    ck_assert_int_eq(exposure.start_ns, 1028 * MS);
}
END_TEST

START_TEST(a_clock_that_drifts_is_followed)
{
    stamps = (struct stamps){ 0 };
    for (int64_t s = 1; s <= 10000; s++) /* the camera loses 100 ppm, so a second in all */
        ck_assert(stamps_date(&stamps, &(struct stamp){ s, s * 999900000, s * 1000 * MS, MS }, &exposure, &skipped));
    ck_assert_int_eq(exposure.start_ns, (10000 * 1000 - 1) * MS);
}
END_TEST

static char folder[sizeof "/tmp/pd-camera-XXXXXX"];
static struct link two_cameras;
static struct sender sender;
static struct moves loop;
static int64_t duration_ms;
static void *context, *daemon_socket;

static void open_sender(const char *pairing)
{
    char text[512];
    snprintf(
        text, sizeof text,
        "optics = { wavelength_nm = 630; sampling = 2; }; frame = { size = 128; }; estimator = { last_mode = 11; };"
        "channels = ( { defocus_waves_pv = 0; }, { defocus_waves_pv = 1; } ); pairing = { %s };\n",
        pairing);
    ck_assert_ok(pd_config_parse(&two_cameras.config, "test.cfg", text, strlen(text), &err));
    two_cameras.run_dir = mkdtemp(strcpy(folder, "/tmp/pd-camera-XXXXXX"));
    ck_assert_ok(endpoints_resolve(&two_cameras.endpoints, NULL, folder, ENDPOINTS_FOR_CLIENT, &err));
    daemon_socket = zmq_socket(context = zmq_ctx_new(), ZMQ_PULL);
    ck_assert_int_eq(zmq_bind(daemon_socket, two_cameras.endpoints.of[ENDPOINT_FRAMES]), 0);
    duration_ms = 4;
    ck_assert_ok(sender_open(&sender, &two_cameras, 2, &err));
    for (int camera = 0; camera < 2; camera++)
        ck_assert_ok(sender_begin(&sender, camera, 2, 1, &err));
    for (int camera = 0; camera < (sender.groups ? 1 : 2); camera++)
        ck_assert_ok(pd_camera_wait(sender.cameras[camera].client, -1, &err));
}

static void close_sender(void)
{
    sender_close(&sender);
    if (loop.log.header)
        unlink(loop.log.path);
    moves_close(&loop);
    zmq_close(daemon_socket);
    zmq_ctx_term(context);
    pd_config_release(&two_cameras.config);
    unlink(two_cameras.endpoints.of[ENDPOINT_FRAMES] + strlen("ipc://"));
    rmdir(folder);
}

static void take(int camera, uint8_t counter, int64_t start_ms)
{
    const struct raw_frame frame = { pixel_format_find(0x01080001), (uint8_t[]){ counter, (uint8_t)camera }, 2, 1, 0 };
    sender_take(&sender, camera, &frame, &(struct pd_exposure){ counter, start_ms * MS, duration_ms * MS });
}

/* The next message has a frame with each of these counters. Returns whether it is settling. */
static bool expect(int first_channel, int count, const int *counters)
{
    static _Alignas(PD_PIXEL_ALIGNMENT) uint8_t bytes[1024];
    static struct pd_message message;
    const int size = zmq_recv(daemon_socket, bytes, sizeof bytes, 0);
    ck_assert_ok(pd_message_decode(bytes, (size_t)size, &message, &(enum pd_counter){ 0 }, &err));
    const struct pd_frames_message *frames = &message.frames;
    ck_assert(frames->first_channel == first_channel && frames->channel_count == count);
    ck_assert_int_eq(frames->notes.exposure_clock, PD_CLOCK_MONOTONIC);
    for (int i = 0; i < count; i++) {
        const uint16_t pixels[] = { counters[i], first_channel + i };
        ck_assert_uint_eq(frames->notes.exposures[i].counter, counters[i]);
        ck_assert_int_eq(memcmp(frames->frames[i].pixels, pixels, sizeof pixels), 0);
    }
    return frames->notes.settling;
}

START_TEST(only_frames_of_one_moment_go_together)
{
    open_sender("");
    take(0, 1, 100);
    take(1, 51, 101);
    expect(0, 2, (int[]){ 1, 51 });
    take(0, 2, 110); /* whose partner is lost */
    take(1, 53, 120);
    ck_assert_ptr_nonnull(strstr(sender.problem.message, "10000 us apart"));
    take(0, 3, 120);
    expect(0, 2, (int[]){ 3, 53 });
    ck_assert(sender.cameras[0].sent == 2 && sender.cameras[0].unmatched == 1 && sender.cameras[1].unmatched == 0);
}
END_TEST

START_TEST(a_wide_skew_is_still_under_half_a_period)
{
    open_sender("max_skew_us = 1000000;");
    take(0, 1, 100);
    take(1, 51, 104);
    expect(0, 2, (int[]){ 1, 51 });
    take(0, 2, 110);
    take(1, 53, 124);
    take(0, 3, 120);
    expect(0, 2, (int[]){ 3, 53 });
}
END_TEST

START_TEST(frames_that_the_daemon_pairs_go_as_their_channel)
{
    open_sender("mode = \"time\";");
    take(1, 51, 100);
    expect(1, 1, (int[]){ 51 });
    take(0, 1, 100);
    expect(0, 1, (int[]){ 1 });
}
END_TEST

/* Two cameras with a period of 20 ms, of which `lagging` is `lag_ms` behind. A move of 1 ms begins in their third. */
static const struct {
    int lagging;
    int64_t lag_ms, duration_ms, move_ms;
    bool is_settling;
} moves[] = {
    { 1, 3, 4, 5, true },   /* in the light of channel 1 alone */
    { 0, 3, 4, 1, true },   /* likewise */
    { 1, 8, 4, 5, true },   /* between the partners */
    { 0, 8, 4, 5, true },   /* likewise */
    { 1, 3, 0, -10, true }, /* cameras that state no exposure time */
    { 1, 8, 4, -5, false }, /* between two pairs */
};

START_TEST(a_move_in_either_cameras_light_marks_the_pair)
{
    open_sender("mode = \"counter\";");
    duration_ms = moves[_i].duration_ms;
    loop = (struct moves){ 0 };
    ck_assert_ok(moves_init(&loop, &two_cameras, &err));
    ck_assert_int_eq(moves_keep_log(&loop, PD_BASIS_NOLL, 1, NULL), PD_ERR_TIMEOUT);
    const int64_t first_ms = pd_monotonic_ns() / MS + 1000, begun_ns = (first_ms + 40 + moves[_i].move_ms) * MS;
    moves_begin(&loop);
    moves_end(&loop, (double[]){ 10 }, begun_ns, begun_ns + MS);
    for (int counter = 1; counter <= 4; counter++) {
        bool is_settling = false;
        for (int late = 0; late < 2; late++) {
            const int camera = late ? moves[_i].lagging : !moves[_i].lagging;
            take(camera, (uint8_t)counter, first_ms + 20 * (counter - 1) + late * moves[_i].lag_ms);
            is_settling |= expect(camera, 1, &counter);
        }
        if (counter > 2) /* the first whose light is known tells the sensor that a loop has begun */
            ck_assert_int_eq(is_settling, counter == 3 && moves[_i].is_settling);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("camera frames");
    TCase *frames = tcase_create("frames"), *sending = tcase_create("sending");
    tcase_add_loop_test(frames, unpacks_each_format_also_across_rows_and_around_padding, 0,
                        sizeof packings / sizeof *packings);
    tcase_add_loop_test(frames, a_frame_of_any_shape_takes_just_its_bytes, 0, sizeof packings / sizeof *packings);
    tcase_add_loop_test(frames, the_counter_rises_by_one_a_frame, 0, sizeof id_runs / sizeof *id_runs);
    tcase_add_test(frames, a_frame_that_was_held_up_shows_its_age_and_an_old_one_is_dropped);
    tcase_add_test(frames, starts_rise_even_when_the_first_arrival_was_noted_late);
    tcase_add_test(frames, a_clock_that_drifts_is_followed);
    tcase_add_checked_fixture(sending, NULL, close_sender);
    tcase_add_test(sending, only_frames_of_one_moment_go_together);
    tcase_add_test(sending, a_wide_skew_is_still_under_half_a_period);
    tcase_add_test(sending, frames_that_the_daemon_pairs_go_as_their_channel);
    tcase_add_loop_test(sending, a_move_in_either_cameras_light_marks_the_pair, 0, sizeof moves / sizeof *moves);
    tcase_set_timeout(frames, 60);
    tcase_set_timeout(sending, 60);
    suite_add_tcase(suite, frames);
    suite_add_tcase(suite, sending);
    return suite;
}
