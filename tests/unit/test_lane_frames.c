/* The frame lane: the public camera against the daemon's side, in one process and across several. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "phasediv/clock.h"
#include "proto/client/socket.h"
#include "proto/shm/frames.h"
#include "tests/support/lane_bench.h"

#define SIDE_PX 64
#define PLANE_BYTES ((size_t)SIDE_PX * SIDE_PX)

static const struct pd_pair shape = { { { NULL, PD_PIXEL_U8, SIDE_PX, SIDE_PX },
                                        { NULL, PD_PIXEL_U8, SIDE_PX, SIDE_PX } } };
static struct pd_lane_receiver receiver;
static struct pd_lane_delivery delivery;
static struct pd_message taken;
static int own_slot;
static enum pd_basis daemon_basis = PD_BASIS_NOLL;
static int daemon_last_mode = 36;

static enum pd_status serve(struct pd_error *err)
{
    own_slot = PD_LANE_LENT_SLOTS;
    PD_TRY(pd_lane_claim(&daemon_lane, lane_endpoint, err));
    PD_TRY(pd_lane_receiver_open(&receiver, &daemon_lane, 1, pd_lane_pair_bytes(PD_CHANNELS, SIDE_PX), daemon_basis,
                                 daemon_last_mode, err));
    return pd_lane_serve(&daemon_lane, err);
}

static struct pd_camera *open_camera(void)
{
    struct pd_camera *camera;
    ck_assert_ok(pd_camera_open(&camera, lane_endpoint, &err));
    return camera;
}

static void paint(void *pixels[PD_CHANNELS], uint64_t tag)
{
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        memset(pixels[channel], (uint8_t)tag, PLANE_BYTES);
}

/* Every pixel is the tag's low byte, and the mirror moves by 1 nm of Z4. */
static enum pd_status send_tagged(struct pd_camera *camera, uint64_t tag, int timeout_ms)
{
    const struct pd_frame_notes notes = { .tag = tag, .mirror_change = { PD_BASIS_NOLL, 4, 1, { 1 } } };
    void *pixels[PD_CHANNELS];
    PD_TRY(pd_camera_acquire(camera, &shape, pixels, NULL));
    paint(pixels, tag);
    return pd_camera_commit(camera, &notes, timeout_ms, NULL);
}

static bool taken_is_whole(void)
{
    uint8_t wanted[PLANE_BYTES];
    memset(wanted, (uint8_t)taken.frames.notes.tag, sizeof wanted);
    return memcmp(taken.frames.frames[0].pixels, wanted, sizeof wanted) == 0 &&
           memcmp(taken.frames.frames[1].pixels, wanted, sizeof wanted) == 0;
}

static bool take(void)
{
    ck_assert_ok(pd_lane_receiver_take(&receiver, &own_slot, &delivery, &err));
    if (!delivery.bytes)
        return false;
    ck_assert_ok(pd_message_decode(delivery.bytes, delivery.size, &taken, NULL, &err));
    ck_assert(taken_is_whole());
    return true;
}

static void await_and_take(enum pd_wait wait)
{
    const int64_t deadline_ns = pd_deadline_ns(LANE_PATIENCE_MS);
    do
        pd_lane_wait(&daemon_lane, receiver.news, wait, deadline_ns);
    while (!take() && pd_monotonic_ns() < deadline_ns);
    ck_assert_msg(pd_monotonic_ns() < deadline_ns, "no pair came, or it woke nobody");
}

static float overtaken_z4_nm(void)
{
    const struct pd_modes *change = &delivery.overtaken_change;
    return change->count ? change->nm[4 - change->first_mode] : 0;
}

START_TEST(the_daemon_reads_the_very_bytes_that_the_camera_wrote)
{
    ck_assert_ok(serve(&err));
    struct pd_camera *camera = open_camera();
    void *pixels[PD_CHANNELS];
    ck_assert_ok(pd_camera_acquire(camera, &shape, pixels, &err));
    paint(pixels, 0);
    ck_assert(!take());
    ck_assert_ok(pd_camera_commit(camera, NULL, 0, &err));
    ck_assert(take());
    ((uint8_t *)pixels[1])[5] = 77;
    ck_assert_uint_eq(((const uint8_t *)taken.frames.frames[1].pixels)[5], 77);
    ck_assert_uint_eq((uintptr_t)taken.frames.frames[1].pixels % PD_PIXEL_ALIGNMENT, 0);
    ck_assert(!take());
    pd_camera_close(&camera);
}

START_TEST(the_newest_pair_wins_and_inherits_the_mirror_changes_even_of_another_camera)
{
    ck_assert_ok(serve(&err));
    for (int tag = 1; tag <= 5; tag++) {
        struct pd_camera *camera = open_camera();
        ck_assert_int_eq(send_tagged(camera, tag, 0), PD_OK);
        pd_camera_close(&camera);
    }
    ck_assert(take());
    ck_assert_uint_eq(taken.frames.notes.tag, 5);
    ck_assert_uint_eq(delivery.overtaken_count, 4);
    ck_assert_float_eq(overtaken_z4_nm(), 4);
}

static int flood(void)
{
    struct pd_camera *camera;
    enum pd_status status = pd_camera_open(&camera, lane_endpoint, NULL);
    for (uint64_t tag = (uint64_t)pd_monotonic_ns(); status == PD_OK; tag++)
        status = send_tagged(camera, tag, 0);
    return 1;
}

/* The pair in hand is looked at again after a pause, in which the camera has gone on. */
START_TEST(cameras_killed_in_full_flow_tear_nothing_and_lose_no_mirror_change)
{
    ck_assert_ok(serve(&err));
    uint64_t last_tag = 0;
    for (int life = 0; life < 15; life++) {
        const pid_t camera = process_start(flood);
        for (int i = 0; i < 20 + life; i++) {
            await_and_take(_i ? PD_WAIT_SPIN : PD_WAIT_BLOCK);
            ck_assert_uint_gt(taken.frames.notes.tag, last_tag);
            ck_assert_float_eq(overtaken_z4_nm(), (float)delivery.overtaken_count);
            last_tag = taken.frames.notes.tag;
            if (i % 4 == 0)
                usleep(100);
            ck_assert(taken_is_whole());
        }
        process_kill(camera);
    }
}

static int send_one_late(void)
{
    struct pd_camera *camera;
    usleep(50000);
    if (pd_camera_open(&camera, lane_endpoint, NULL) != PD_OK || send_tagged(camera, 9, 0) != PD_OK)
        return 1;
    return pause();
}

START_TEST(a_pair_wakes_the_daemon_and_a_second_camera_is_refused_until_the_first_is_killed)
{
    ck_assert_ok(serve(&err));
    const pid_t first = process_start(send_one_late);
    await_and_take(PD_WAIT_BLOCK);
    struct pd_camera *second;
    struct pd_error why;
    ck_assert_int_eq(pd_camera_open(&second, lane_endpoint, &why), PD_ERR_SYSTEM);
    ck_assert_ptr_nonnull(strstr(why.message, "another camera"));
    process_kill(first);
    second = open_camera();
    ck_assert_int_eq(send_tagged(second, 10, 0), PD_OK);
    ck_assert(take() && taken.frames.notes.tag == 10);
    pd_camera_close(&second);
}

static int serve_idly(void)
{
    return serve(NULL) == PD_OK ? pause() : 1;
}

START_TEST(a_camera_outlives_its_daemon_and_the_next_finds_no_old_pair)
{
    struct pd_camera *camera = open_camera();
    ck_assert_int_eq(send_tagged(camera, 1, 0), PD_ERR_TIMEOUT);
    const pid_t daemon = process_start(serve_idly);
    ck_assert_int_eq(send_tagged(camera, 2, LANE_PATIENCE_MS), PD_OK);
    struct pd_error why;
    ck_assert_int_eq(serve(&why), PD_ERR_SYSTEM);
    ck_assert_ptr_nonnull(strstr(why.message, "another phasedivd"));

    void *pixels[PD_CHANNELS];
    ck_assert_ok(pd_camera_acquire(camera, &shape, pixels, &err));
    process_kill(daemon);
    ck_assert_int_eq(pd_camera_wait(camera, 0, NULL), PD_ERR_TIMEOUT);
    ck_assert_ok(serve(&err));
    ck_assert_ok(pd_camera_wait(camera, 0, &err));
    ck_assert(!take());
    paint(pixels, 3); /* in the dead daemon's segment */
    ck_assert_ok(pd_camera_commit(camera, &(struct pd_frame_notes){ .tag = 3 }, 0, &err));
    ck_assert(take() && taken.frames.notes.tag == 3 && delivery.overtaken_count == 0);

    pd_lane_pulse(&daemon_lane, pd_monotonic_ns());
    pd_lane_close(&daemon_lane);
    ck_assert_int_eq(send_tagged(camera, 4, 0), PD_ERR_TIMEOUT);
    pd_camera_close(&camera);
}

static uint8_t random_byte(unsigned *seed)
{
    return (uint8_t)(rand_r(seed) % 2 ? rand_r(seed) % 4 : rand_r(seed));
}

START_TEST(nonsense_in_the_segment_is_never_followed_and_the_lane_recovers)
{
    ck_assert_ok(serve(&err));
    struct pd_camera *camera = open_camera();
    unsigned seed = 1;
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
        send_tagged(camera, 1, 0);
        uint8_t *target = round % 2 ? (uint8_t *)&daemon_lane.header->news : pd_lane_slot(&daemon_lane, round / 2 % 3);
        for (int i = 0; i < 2; i++)
            target[rand_r(&seed) % (round % 2 ? 8 : 16)] = random_byte(&seed);
        if (round % 4 > 1)
            send_tagged(camera, 1, 0);
        refused += pd_lane_receiver_take(&receiver, &own_slot, &delivery, NULL) != PD_OK;
        ck_assert(own_slot >= 0 && own_slot < 3);
        ck_assert(!delivery.bytes || delivery.size <= pd_lane_capacity(&daemon_lane));

        for (int tag = 2; tag < 4; tag++) {
            ck_assert_int_eq(send_tagged(camera, tag, 0), PD_OK);
            ck_assert(take() && taken.frames.notes.tag == (uint64_t)tag);
        }
    }
    ck_assert_int_gt(refused, 500);
    pd_camera_close(&camera);
}

START_TEST(a_client_refuses_a_damaged_header)
{
    ck_assert_ok(serve(&err));
    struct pd_lane_layout *layout = &daemon_lane.header->layout;
    uint32_t *const fields[] = { &layout->header_bytes, &layout->slot_count, &layout->slot_bytes,
                                 &layout->message_offset };
    struct pd_camera *camera;
    for (int i = 0; i < 8; i++) {
        *fields[i / 2] = i % 2 ? 0 : 0xffffffc0;
        ck_assert_int_eq(pd_camera_open(&camera, lane_endpoint, NULL), PD_ERR_SYSTEM);
        *layout = daemon_lane.layout;
    }
    layout->version++;
    ck_assert_int_eq(pd_camera_open(&camera, lane_endpoint, NULL), PD_ERR_CONFIG);
    layout->version--;
    struct pd_subscriber *subscriber;
    ck_assert_int_eq(pd_subscriber_open(&subscriber, lane_endpoint, NULL), PD_ERR_CONFIG);
}

START_TEST(only_changes_in_the_daemons_basis_are_inherited)
{
    daemon_basis = PD_BASIS_FILE;
    ck_assert_ok(serve(&err));
    daemon_basis = PD_BASIS_NOLL;
    struct pd_camera *camera = open_camera();
    const struct pd_frame_notes notes = { .mirror_change = { PD_BASIS_FILE, 4, 1, { 10 } } };
    for (int i = 0; i < 2; i++) {
        void *pixels[PD_CHANNELS];
        ck_assert_ok(pd_camera_acquire(camera, &shape, pixels, &err));
        ck_assert_ok(pd_camera_commit(camera, &notes, 0, &err));
        ck_assert_int_eq(send_tagged(camera, 1, 0), PD_OK);
    }
    ck_assert(take());
    ck_assert_int_eq(delivery.overtaken_change.basis, PD_BASIS_FILE);
    ck_assert_float_eq(delivery.overtaken_change.nm[4 - delivery.overtaken_change.first_mode], 20);
    pd_camera_close(&camera);
}

START_TEST(a_wide_slot_carries_overtaken_changes_of_every_mode)
{
    daemon_last_mode = _i ? PD_MAX_MODE : 120;
    ck_assert_ok(serve(&err));
    ck_assert_uint_eq(daemon_lane.layout.message_offset, _i ? 2048 : 512);
    struct pd_camera *camera = open_camera();
    const struct pd_frame_notes notes = { .mirror_change = {
                                              PD_BASIS_NOLL, 4, PD_MAX_MODE - 3, { [0] = 1, [PD_MAX_MODE - 4] = 2 } } };
    for (int i = 0; i < 4; i++) {
        void *pixels[PD_CHANNELS];
        ck_assert_ok(pd_camera_acquire(camera, &shape, pixels, &err));
        ck_assert_ok(pd_camera_commit(camera, &notes, 0, &err));
    }
    ck_assert_ok(pd_lane_receiver_take(&receiver, &own_slot, &delivery, &err));
    ck_assert_int_eq(delivery.overtaken_change.count, daemon_last_mode);
    ck_assert_float_eq(delivery.overtaken_change.nm[3], 3);
    ck_assert_float_eq(delivery.overtaken_change.nm[daemon_last_mode - 1], _i ? 6 : 0);
    ck_assert_int_eq(delivery.was_steady, _i);
    ck_assert_ok(pd_message_decode(delivery.bytes, delivery.size, &taken, NULL, &err));
    pd_camera_close(&camera);
    daemon_last_mode = 36;
}

START_TEST(a_pair_too_large_for_a_slot_names_the_key)
{
    ck_assert_ok(serve(&err));
    struct pd_camera *camera = open_camera();
    struct pd_frame plane = { NULL, PD_PIXEL_F32, SIDE_PX, SIDE_PX };
    const struct pd_frame_notes longest = { .mirror_change = { PD_BASIS_NOLL, 1, PD_MAX_MODE } };
    void *pixels[PD_CHANNELS];
    ck_assert_ok(pd_camera_acquire(camera, &(struct pd_pair){ { plane, plane } }, pixels, &err));
    ck_assert_ok(pd_camera_commit(camera, &longest, 0, &err));
    plane.width_px += 8;
    struct pd_error why;
    ck_assert_int_eq(pd_camera_acquire(camera, &(struct pd_pair){ { plane, plane } }, pixels, &why), PD_ERR_INPUT);
    ck_assert_ptr_nonnull(strstr(why.message, "sockets.shm_frame_px"));
    pd_camera_close(&camera);
}

START_TEST(a_segment_is_for_owner_and_group_and_another_programs_file_is_left_alone)
{
    struct stat file;
    const int fd = shm_open(pd_endpoint_lane(lane_endpoint), O_RDWR | O_CREAT, 0600);
    ck_assert_int_eq(write(fd, "precious", 8), 8);
    ck_assert_int_eq(serve(NULL), PD_ERR_CONFIG);
    ck_assert(fstat(fd, &file) == 0 && file.st_size == 8);
    ck_assert_int_eq(shm_unlink(pd_endpoint_lane(lane_endpoint)), 0);
    close(fd);

    umask(_i ? 0 : 077);
    ck_assert_ok(serve(&err));
    ck_assert(fstat(daemon_lane.fd, &file) == 0 && (file.st_mode & 0777) == 0660);
    fchmod(daemon_lane.fd, 0666);
    struct pd_camera *camera;
    ck_assert_int_eq(pd_camera_open(&camera, lane_endpoint, NULL), PD_ERR_SYSTEM);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("lane_frames");
    TCase *tests = lane_case("frames");
    tcase_add_test(tests, the_daemon_reads_the_very_bytes_that_the_camera_wrote);
    tcase_add_test(tests, the_newest_pair_wins_and_inherits_the_mirror_changes_even_of_another_camera);
    tcase_add_loop_test(tests, cameras_killed_in_full_flow_tear_nothing_and_lose_no_mirror_change, 0, 2);
    tcase_add_test(tests, a_pair_wakes_the_daemon_and_a_second_camera_is_refused_until_the_first_is_killed);
    tcase_add_test(tests, a_camera_outlives_its_daemon_and_the_next_finds_no_old_pair);
    tcase_add_test(tests, nonsense_in_the_segment_is_never_followed_and_the_lane_recovers);
    tcase_add_test(tests, a_client_refuses_a_damaged_header);
    tcase_add_test(tests, only_changes_in_the_daemons_basis_are_inherited);
    tcase_add_loop_test(tests, a_wide_slot_carries_overtaken_changes_of_every_mode, 0, 2);
    tcase_add_test(tests, a_pair_too_large_for_a_slot_names_the_key);
    tcase_add_loop_test(tests, a_segment_is_for_owner_and_group_and_another_programs_file_is_left_alone, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
