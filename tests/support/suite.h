/* Every Check program defines its suite here, and takes main() from suite.c. */
#ifndef PD_TESTS_SUITE_H
#define PD_TESTS_SUITE_H

#include <check.h>

#include "phasediv/error.h"

/* The exit status of a program whose tests cannot run on this machine. */
#define TEST_EXIT_SKIPPED 77

Suite *test_suite(void);

/* Prints the reason and ends the program with TEST_EXIT_SKIPPED. Call it from test_suite(). */
_Noreturn void test_skip(const char *reason);

/* `call` must pass &err as its error. */
#define ck_assert_ok(call)                                                                                             \
    do {                                                                                                               \
        struct pd_error err = { 0 };                                                                                   \
        ck_assert_msg((call) == PD_OK, "%s", err.message);                                                             \
    } while (0)

#endif
