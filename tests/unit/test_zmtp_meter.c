/* The meter on streams that are written by hand from ZeroMQ's RFCs 15 and 37. */
#include "proto/control/zmtp_meter.h"
#include "tests/support/suite.h"

#define FEED(meter, text) feed(meter, text, sizeof(text) - 1, _i)
#define SIGNATURE "\xff\0\0\0\0\0\0\0\1\x7f"

/* At once, or byte by byte. */
static void feed(struct zmtp_meter *meter, const char *bytes, size_t count, bool singly)
{
    for (size_t at = 0; at < count; at += singly ? 1 : count)
        zmtp_meter_feed(meter, (const uint8_t *)bytes + at, singly ? 1 : count);
}

START_TEST(parts_add_up_until_the_last_and_heartbeats_count_for_nothing)
{
    static const char greeting[64] = SIGNATURE "\3\1NULL";
    struct zmtp_meter meter = { 0 };
    feed(&meter, greeting, sizeof greeting, _i);
    FEED(&meter, "\0\5\1\1\1\1\1\4\7\4PING\0\0");
    ck_assert(meter.multipart_bytes == 0 && meter.total_bytes == 5 + ZMTP_PART_OVERHEAD_BYTES);
    FEED(&meter, "\1\2ab\1\0\2\0\0\0\0\0\0\0\3xyz\1\1a\0\0");
    ck_assert_uint_eq(meter.multipart_bytes, 5 + 3 * ZMTP_PART_OVERHEAD_BYTES);
    ck_assert_uint_eq(meter.total_bytes, 11 + 6 * ZMTP_PART_OVERHEAD_BYTES);
    FEED(&meter, "\3\0\0\0\1\0\0\0\0"); /* counted as soon as it is announced */
    ck_assert(meter.multipart_bytes == (UINT64_C(1) << 32) + ZMTP_PART_OVERHEAD_BYTES && !meter.is_unreadable);
}

START_TEST(version_2_is_followed_and_version_1_is_not)
{
    struct zmtp_meter second = { 0 }, first = { 0 };
    FEED(&second, SIGNATURE "\1\x08\1\1a\0\1b");
    ck_assert(!second.is_unreadable && second.multipart_bytes == 2 + 2 * ZMTP_PART_OVERHEAD_BYTES);
    FEED(&first, "\1\0");
    ck_assert(first.is_unreadable);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("zmtp meter");
    TCase *tests = tcase_create("meter");
    tcase_add_loop_test(tests, parts_add_up_until_the_last_and_heartbeats_count_for_nothing, 0, 2);
    tcase_add_loop_test(tests, version_2_is_followed_and_version_1_is_not, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
