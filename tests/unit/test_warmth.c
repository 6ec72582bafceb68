/* Which lines are kept warm, by a prefetch that only notes them. */
#include <string.h>

#include "tests/support/suite.h"

#define LINES 2048

static _Alignas(64) char memory[LINES][64];
static int fetches[LINES], fetch_count;

static void note_fetch(const char *address)
{
    fetches[(address - memory[0]) / (ptrdiff_t)sizeof *memory]++;
    fetch_count++;
}

#define __builtin_prefetch(address, ...) note_fetch(address) // NOLINT: the compiler's name
#define pd_keep_warm keep_warm
#include "kernels/math/warmth.c" // NOLINT(bugprone-suspicious-include)

static const struct pd_region regions[] = { { memory[10], 900 * sizeof *memory },
                                            { NULL, 0 },
                                            { memory[1500], 300 * sizeof *memory } };

START_TEST(a_round_fetches_the_regions_and_nothing_else)
{
    static const int64_t periods_ns[] = { 1000, 10037, 5000000 };
    struct pd_warmth warmth = { 0 };
    memset(fetches, 0, sizeof fetches);
    do {
        fetch_count = 0;
        keep_warm(&warmth, regions, 3, warmth.last_ns + periods_ns[_i]);
        ck_assert_int_le(fetch_count, 2 + (periods_ns[_i] < MAX_SLICE_BYTES ? periods_ns[_i] : MAX_SLICE_BYTES) / 64);
    } while (warmth.next_byte > 0);
    for (int line = 0; line < LINES; line++)
        ck_assert_int_eq(fetches[line] > 0, (line >= 10 && line < 910) || (line >= 1500 && line < 1800));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("warmth");
    TCase *tests = tcase_create("warmth");
    tcase_add_loop_test(tests, a_round_fetches_the_regions_and_nothing_else, 0, 3);
    suite_add_tcase(suite, tests);
    return suite;
}
