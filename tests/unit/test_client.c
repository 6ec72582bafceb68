/* The client's camera and its connections, against bare ZeroMQ sockets. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "phasediv/client.h"
#include "phasediv/clock.h"
#include "tests/support/peer.h"

static const struct pd_frames_message *receive_frames(void)
{
    static uint8_t bytes[4096];
    static struct pd_message message;
    const int size = zmq_recv(daemon_socket, bytes, sizeof bytes, 0);
    ck_assert(size > 0 && size <= (int)sizeof bytes);
    ck_assert_ok(pd_message_decode(bytes, (size_t)size, &message, NULL, &err));
    return &message.frames;
}

static const struct pd_pair text_pair = { { { "abcdef", PD_PIXEL_U8, 3, 2 }, { "ghijklmno", PD_PIXEL_U8, 3, 3 } } };

START_TEST(a_pair_refused_for_want_of_a_daemon_is_never_delivered)
{
    struct pd_camera *camera;
    ck_assert_ok(pd_camera_open(&camera, endpoint, &err));
    for (int i = 0; i < 50; i++)
        ck_assert_int_eq(pd_camera_send(camera, &text_pair, NULL, 0, NULL), PD_ERR_TIMEOUT);
    listen_as(ZMQ_PULL);
    const int64_t before_ns = pd_monotonic_ns();
    ck_assert_ok(pd_camera_send(camera, &text_pair, &(struct pd_frame_notes){ .tag = 2 }, PATIENCE_MS, &err));
    pd_camera_close(&camera);
    ck_assert_ptr_null(camera);

    const struct pd_frames_message *frames = receive_frames();
    ck_assert_uint_eq(frames->notes.tag, 2);
    ck_assert(frames->sent_ns >= before_ns && frames->sent_ns <= pd_monotonic_ns());
    ck_assert_uint_ne(frames->sender_id, 0);
    ck_assert_mem_eq(frames->frames[0].pixels, "abcdef", 6);
    ck_assert_mem_eq(frames->frames[1].pixels, "ghijklmno", 9);
}

START_TEST(one_channel_goes_with_or_without_a_copy)
{
    struct pd_camera *camera;
    void *pixels;
    listen_as(ZMQ_PULL);
    ck_assert_ok(pd_camera_open(&camera, endpoint, &err));
    const struct pd_frame_notes notes = { .exposures[0].counter = 7 };
    ck_assert_int_eq(pd_camera_send_channel(camera, PD_MAX_CHANNELS, &text_pair.frames[0], &notes, 0, NULL),
                     PD_ERR_INPUT);
    ck_assert_int_eq(pd_camera_acquire_channel(camera, 256, &text_pair.frames[0], &pixels, NULL), PD_ERR_INPUT);
    const struct pd_frame_notes misplaced = { .exposures[1].counter = 7 };
    ck_assert_int_eq(pd_camera_send_channel(camera, 1, &text_pair.frames[0], &misplaced, 0, NULL), PD_ERR_INPUT);
    ck_assert_ok(pd_camera_send_channel(camera, 0, &text_pair.frames[1], &notes, PATIENCE_MS, &err));
    ck_assert_ok(pd_camera_acquire_channel(camera, 1, &text_pair.frames[1], &pixels, &err));
    memcpy(pixels, text_pair.frames[1].pixels, 9);
    ck_assert_ok(pd_camera_commit(camera, &notes, PATIENCE_MS, &err));
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const struct pd_frames_message *frames = receive_frames();
        ck_assert(frames->channel_count == 1 && frames->first_channel == channel);
        ck_assert_uint_eq(frames->notes.exposures[0].counter, 7);
        ck_assert_mem_eq(frames->frames[0].pixels, "ghijklmno", 9);
    }
    pd_camera_close(&camera);
}

START_TEST(pixels_written_in_place_are_not_overwritten_while_in_flight)
{
    enum { COUNT = 200 };
    struct pd_camera *camera;
    listen_as(ZMQ_PULL);
    ck_assert_ok(pd_camera_open(&camera, endpoint, &err));
    struct pd_frame_notes notes = { .mirror_change = { PD_BASIS_NOLL, 1, PD_MAX_MODE } };
    for (int i = 0; i < COUNT; i++) {
        void *pixels[PD_CHANNELS];
        ck_assert_ok(pd_camera_acquire(camera, &text_pair, pixels, &err));
        ck_assert_uint_eq(((uintptr_t)pixels[0] | (uintptr_t)pixels[1]) % PD_PIXEL_ALIGNMENT, 0);
        memset(pixels[0], i, 6);
        memset(pixels[1], i + 1, 9);
        notes.mirror_change.nm[PD_MAX_MODE - 1] = (float)i;
        ck_assert_ok(pd_camera_commit(camera, &notes, PATIENCE_MS, &err));
    }
    ck_assert_int_eq(pd_camera_commit(camera, NULL, 0, NULL), PD_ERR_INPUT);
    for (int i = 0; i < COUNT; i++) {
        const struct pd_frames_message *frames = receive_frames();
        ck_assert_int_eq(((const uint8_t *)frames->frames[0].pixels)[5], i);
        ck_assert_int_eq(((const uint8_t *)frames->frames[1].pixels)[8], i + 1);
        ck_assert_float_eq(frames->notes.mirror_change.nm[PD_MAX_MODE - 1], (float)i);
    }
    pd_camera_close(&camera);
}

/* A frame socket on a free port, whose handshakes wait for a decision from the socket that is returned. */
static void *listen_behind_a_judge(char address[64])
{
    void *judge;
    ck_assert_ok(pd_socket_open(&judge, context, ZMQ_REP, NULL, &err));
    ck_assert_int_eq(zmq_bind(judge, "inproc://zeromq.zap.01"), 0);
    ck_assert_ok(pd_socket_open(&daemon_socket, context, ZMQ_PULL, NULL, &err));
    ck_assert_int_eq(zmq_setsockopt(daemon_socket, ZMQ_ZAP_DOMAIN, "test", 4), 0);
    ck_assert_int_eq(zmq_bind(daemon_socket, "tcp://127.0.0.1:*"), 0);
    ck_assert_int_eq(zmq_getsockopt(daemon_socket, ZMQ_LAST_ENDPOINT, address, &(size_t){ 64 }), 0);
    return judge;
}

static void give_decision(void *judge, const char *status)
{
    char part[64];
    while (zmq_recv(judge, part, sizeof part, ZMQ_DONTWAIT) >= 0)
        continue;
    const char *const reply[] = { "1.0", "1", status, "", "", "" };
    for (int i = 0; i < 6; i++)
        ck_assert_int_ge(zmq_send(judge, reply[i], strlen(reply[i]), i < 5 ? ZMQ_SNDMORE : 0), 0);
}

/* Returns the tag of the first pair that the camera takes. Every handshake is let through, since ZeroMQ sometimes tries
 * again on the refused socket, which the camera then replaces. */
static uint64_t admit(void *judge, struct pd_camera *camera)
{
    const int64_t deadline_ns = pd_deadline_ns(PATIENCE_MS / 2);
    struct pd_frame_notes notes = { .tag = 1 };
    for (; pd_camera_send(camera, &text_pair, &notes, 0, NULL) != PD_OK; notes.tag++) {
        ck_assert_msg(pd_monotonic_ns() < deadline_ns, "the camera does not try again");
        if (pd_socket_await(judge, PD_WAIT_BLOCK, pd_deadline_ns(5), NULL) == PD_OK)
            give_decision(judge, "200");
    }
    return notes.tag;
}

START_TEST(a_refused_camera_is_told_at_once_and_gets_in_later)
{
    char address[64];
    void *judge = listen_behind_a_judge(address);
    struct pd_camera *camera;
    ck_assert_ok(pd_camera_open(&camera, address, &err));
    ck_assert_ok(pd_socket_await(judge, PD_WAIT_BLOCK, pd_deadline_ns(PATIENCE_MS), &err));
    ck_assert_int_eq(pd_camera_send(camera, &text_pair, NULL, 0, NULL), PD_ERR_TIMEOUT);
    give_decision(judge, "400");
    ck_assert_int_eq(pd_camera_wait(camera, -1, NULL), PD_ERR_CONFIG);
    const uint64_t tag = admit(judge, camera);
    ck_assert_uint_eq(receive_frames()->notes.tag, tag);
    pd_camera_close(&camera);
    pd_socket_close(&judge);
}

/* A subscriber sends nothing, so without probes it would wait for ever on a machine that has lost its power. */
START_TEST(a_silent_tcp_connection_is_probed)
{
    char address[64];
    void *judge = listen_behind_a_judge(address), *client;
    ck_assert_ok(pd_socket_open(&client, context, ZMQ_PUSH, NULL, &err));
    ck_assert_ok(pd_socket_connect(client, address, &err));
    ck_assert_ok(pd_socket_await(judge, PD_WAIT_BLOCK, pd_deadline_ns(PATIENCE_MS), &err));
    int probed_count = 0;
    for (int fd = 0; fd < 256; fd++) {
        int is_on = 0;
        probed_count += getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &is_on, &(socklen_t){ sizeof is_on }) == 0 && is_on;
    }
    ck_assert_int_ge(probed_count, 1);
    pd_socket_close(&client);
    pd_socket_close(&judge);
}

START_TEST(endpoints_are_read_strictly)
{
    static const char *const good[] = { "ipc://relative", "tcp://*:1", "tcp://[::1]:65535" };
    static const char *const bad[] = { "",          "/a/path",    "ipc://",       "ipc://*",     "ipc://@name",
                                       "tcp://h",   "tcp://h:",   "tcp://:1",     "tcp://h:0",   "tcp://h:65536",
                                       "tcp://h:*", "tcp://h:+1", "tcp://h:1abc", "udp://h:5555" };
    for (size_t i = 0; i < sizeof good / sizeof *good; i++)
        ck_assert_ok(pd_endpoint_check(good[i], &err));
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        ck_assert_msg(pd_endpoint_check(bad[i], NULL) == PD_ERR_CONFIG, "'%s' was accepted", bad[i]);
    struct pd_camera *camera;
    ck_assert_int_eq(pd_camera_open(&camera, "frames", NULL), PD_ERR_CONFIG);
    ck_assert_ptr_null(camera);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("client");
    TCase *tests = tcase_create("client");
    tcase_add_checked_fixture(tests, peer_set_up, peer_tear_down);
    tcase_add_test(tests, a_pair_refused_for_want_of_a_daemon_is_never_delivered);
    tcase_add_test(tests, one_channel_goes_with_or_without_a_copy);
    tcase_add_test(tests, pixels_written_in_place_are_not_overwritten_while_in_flight);
    tcase_add_test(tests, a_refused_camera_is_told_at_once_and_gets_in_later);
    tcase_add_test(tests, a_silent_tcp_connection_is_probed);
    tcase_add_test(tests, endpoints_are_read_strictly);
    tcase_set_timeout(tests, 60);
    suite_add_tcase(suite, tests);
    return suite;
}
