/* Key files, the credentials in an endpoint, and which endpoints count as local. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/client/key_file.h"
#include "proto/client/socket.h"
#include "tests/support/suite.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define ck_assert_refused(call, words)                                                                                 \
    do {                                                                                                               \
        struct pd_error err = { 0 };                                                                                   \
        ck_assert_int_eq(call, PD_ERR_CONFIG);                                                                         \
        ck_assert_msg(strstr(err.message, words), "%s", err.message);                                                  \
    } while (0)

/* Any 32 bytes are a public key. This one has the letters that might upset a parser. */
#define KEY "0#=?&0%:/*0+!^$0()[]0{}<>0@.-a0bcde0fghi"
#define OTHER_KEY "0000011111222223333344444555556666677777"

static char folder[64], path[128];

static void set_up(void)
{
    snprintf(folder, sizeof folder, "/tmp/phasediv-keys-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/a.key", folder);
}

static void tear_down(void)
{
    unlink(path);
    rmdir(folder);
}

static void save(const char *bytes, size_t size)
{
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(bytes, 1, size, file), size);
    ck_assert_int_eq(fclose(file), 0);
    ck_assert_int_eq(chmod(path, 0600), 0);
}

static void assert_reads_key(void)
{
    struct pd_curve_keys keys;
    ck_assert_ok(pd_key_file_read(&keys, path, PD_PUBLIC_KEY, &err));
    ck_assert_str_eq(keys.public_z85, KEY);
}

static const char *const as_saved[] = {
    "# public-key = \"" OTHER_KEY "\"\nmetadata\n    public-keys = 2\ncurve\n    public-key = \"" KEY "\"\n",
    "\xEF\xBB\xBFpublic-key = \"" KEY "\"\r\n",
    "curve\r\tpublic-key='" KEY "' \r",
    "public-key = " KEY,
    "\u00A0public-key = \u201C" KEY "\u201D\n",
};

START_TEST(a_key_is_read_however_it_was_saved)
{
    const size_t length = strlen(as_saved[_i]);
    save(as_saved[_i], length);
    assert_reads_key();
    char utf16[512] = "\xFF\xFE";
    for (size_t i = 0; i < length; i++)
        utf16[2 + 2 * i] = as_saved[_i][i];
    save(utf16, 2 + 2 * length);
    assert_reads_key();
}
END_TEST

static const struct {
    const char *text, *words;
} damaged[] = {
    { "", "no line public-key" },
    { "public-key = \"abc\"", "3 characters" },
    { "public-key = \"" KEY "0\"", "41 characters" },
    { "public-key = \"000001111122222333334444455555666667777~\"", "not Z85" },
    { "public-key = \"" KEY "\"\npublic-key = \"" OTHER_KEY "\"", "more than one" },
    { "public-key = \"" KEY "\"", "only a public key" },
    { "public-key = \"" KEY "\"\nsecret-key = \"" OTHER_KEY "\"", "not a pair" },
};

START_TEST(a_damaged_file_is_explained)
{
    save(damaged[_i].text, strlen(damaged[_i].text));
    ck_assert_refused(pd_key_file_read(&(struct pd_curve_keys){ 0 }, path, PD_SECRET_KEY, &err), damaged[_i].words);
}
END_TEST

START_TEST(a_file_may_reach_the_limit_but_not_pass_it)
{
    static char text[PD_MAX_KEY_FILE_BYTES + 2];
    snprintf(text, sizeof text, "%*s", PD_MAX_KEY_FILE_BYTES + 1, "public-key = " KEY);
    save(text + 1, PD_MAX_KEY_FILE_BYTES);
    assert_reads_key();
    save(text, PD_MAX_KEY_FILE_BYTES + 1);
    ck_assert_refused(pd_key_file_read(&(struct pd_curve_keys){ 0 }, path, PD_PUBLIC_KEY, &err), "the limit");
    ck_assert_refused(pd_key_file_read(&(struct pd_curve_keys){ 0 }, "/dev/zero", PD_PUBLIC_KEY, &err), "device");
}
END_TEST

START_TEST(a_listed_key_that_anyone_can_change_does_not_count)
{
    struct pd_key_search search;
    save(as_saved[0], strlen(as_saved[0]));
    ck_assert_ok(pd_key_folder_search(&search, folder, KEY, &err));
    ck_assert_int_eq(search.match_count, 1);
    ck_assert_int_eq(chmod(path, 0646), 0);
    ck_assert_ok(pd_key_folder_search(&search, folder, KEY, &err));
    ck_assert_int_eq(search.match_count, 0);
    ck_assert_ptr_nonnull(strstr(search.flaw.message, "any user"));
}
END_TEST

START_TEST(every_byte_of_a_path_survives_an_endpoint)
{
    char every_byte[256] = "", endpoint[1024] = "";
    for (int byte = 1; byte < 256; byte++)
        every_byte[byte - 1] = (char)byte;
    struct pd_credentials credentials;
    ck_assert_ok(pd_credentials_append(endpoint, sizeof endpoint, every_byte, "%26&key=", &err));
    ck_assert_ok(pd_credentials_parse(&credentials, endpoint + 1, &err));
    ck_assert_str_eq(credentials.key_path, every_byte);
    ck_assert_str_eq(credentials.server_key_path, "%26&key=");
    const size_t length = strlen(endpoint);
    for (size_t capacity = 1; capacity <= length; capacity++) {
        endpoint[0] = '\0';
        ck_assert_refused(pd_credentials_append(endpoint, capacity, every_byte, "%26&key=", &err), "shorter");
    }
}
END_TEST

static const struct {
    const char *query, *words;
} mistyped[] = {
    { "", "expected key=FILE" },
    { "key=a", "&server_key=FILE" },
    { "server_key=a", "&server_key=FILE" },
    { "key=a&key=b", "once each" },
    { "key=a&serverkey=b", "serverkey=b" },
    { "key=&server_key=b", "no file" },
    { "key=a%", "%25" },
    { "key=a%4", "%25" },
    { "key=a%00", "%25" },
    { "server_key=missing&key=a", "missing: cannot open" },
};

START_TEST(mistyped_credentials_never_connect_in_the_clear)
{
    char endpoint[128];
    snprintf(endpoint, sizeof endpoint, "tcp://127.0.0.1:1?%s", mistyped[_i].query);
    struct pd_subscriber *subscriber;
    ck_assert_refused(pd_subscriber_open(&subscriber, endpoint, &err), mistyped[_i].words);
}
END_TEST

START_TEST(only_plain_loopback_is_local)
{
    static const char *const local[] = { "tcp://127.0.0.1:5",         "tcp://127.9.8.7:5", "tcp://[::1]:5",
                                         "tcp://127.0.0.1:5?key=a:b", "ipc://a",           "shm://a" };
    static const char *const others[] = {
        "tcp://*:5",          "tcp://0.0.0.0:5",
        "tcp://[::]:5",       "tcp://eth0:5",
        "tcp://127.1:5",      "tcp://127.0.0.1.example:5",
        "tcp://[::1]x:5",     "tcp://[::10]:5",
        "tcp://128.0.0.1:5",  "tcp://127.0.0.1:4;*:5",
        "tcp://0127.0.0.1:5", "tcp://*:5?key=//127.0.0.1:5",
        "tcp://:5",           "tcp://[:5",
        "udp://127.0.0.1:5",
    };
    for (int i = 0; i < COUNT(local); i++)
        ck_assert_msg(pd_endpoint_is_local(local[i]), "%s", local[i]);
    for (int i = 0; i < COUNT(others); i++)
        ck_assert_msg(!pd_endpoint_is_local(others[i]), "%s", others[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("keys");
    TCase *tests = tcase_create("keys");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, a_key_is_read_however_it_was_saved, 0, COUNT(as_saved));
    tcase_add_loop_test(tests, a_damaged_file_is_explained, 0, COUNT(damaged));
    tcase_add_test(tests, a_file_may_reach_the_limit_but_not_pass_it);
    tcase_add_test(tests, a_listed_key_that_anyone_can_change_does_not_count);
    tcase_add_test(tests, every_byte_of_a_path_survives_an_endpoint);
    tcase_add_loop_test(tests, mistyped_credentials_never_connect_in_the_clear, 0, COUNT(mistyped));
    tcase_add_test(tests, only_plain_loopback_is_local);
    suite_add_tcase(suite, tests);
    return suite;
}
