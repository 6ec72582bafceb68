/* A GPU's sensor outlives a process that is held up in mid-launch, and a neighbour that finds no memory. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/bench.h"

static void *guarded;
static size_t guarded_bytes;
static unsigned hold_s = 1;
static volatile sig_atomic_t hold_count;

static void hold_up(int signal_number)
{
    (void)signal_number;
    sleep(hold_s);
    hold_count++;
    mprotect(guarded, guarded_bytes, PROT_READ | PROT_WRITE);
}

/* The kernel is already waiting for the second frame when the host first touches that. */
static struct pd_result estimate_held_up(void)
{
    struct pd_frame *frame = &bench.pair.frames[1];
    guarded_bytes = sizeof bench.pixels[1];
    guarded = mmap(NULL, guarded_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(guarded, MAP_FAILED);
    frame->pixels = memcpy(guarded, bench.pixels[1], guarded_bytes);
    struct sigaction before;
    sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = hold_up }, &before);
    mprotect(guarded, guarded_bytes, PROT_NONE);
    hold_count = 0;
    const struct pd_result result = bench_estimate(NULL);
    ck_assert_int_eq(hold_count, 1);
    sigaction(SIGSEGV, &before, NULL);
    frame->pixels = bench.pixels[1];
    munmap(guarded, guarded_bytes);
    return result;
}

/* From cold the pair is loaded by a kernel of its own, and in lock by the gradient's. */
START_TEST(a_hold_up_in_mid_launch_changes_no_bit)
{
    bench_expose();
    const struct pd_result cold = bench_estimate_as(&bench.settings);
    assert_same(estimate_held_up(), cold);
    assert_right(bench_step(NULL));

    const size_t bytes = pd_sensor_state_bytes(bench.sensor);
    void *state = malloc(bytes);
    ck_assert_ok(pd_sensor_save_state(bench.sensor, state, bytes, &err));
    bench_expose();
    ck_assert_ok(pd_sensor_load_state(bench.sensor, state, bytes, &err));
    const struct pd_result held_up = estimate_held_up();
    ck_assert_ok(pd_sensor_load_state(bench.sensor, state, bytes, &err));
    free(state);
    assert_right(held_up);
    assert_same(held_up, bench_estimate(NULL));
}

/* Takes the card's memory through the driver, so that this builds without the toolkit. It is the last test's. */
static void fill_card(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    ck_assert_ptr_nonnull(driver);
    int (*allocate)(void **, size_t) = (int (*)(void **, size_t))dlsym(driver, "cuMemAlloc_v2");
    void *memory;
    for (size_t bytes = (size_t)1 << 36; bytes >= 4096; bytes /= 2)
        while (allocate(&memory, bytes) == 0)
            continue;
}

START_TEST(a_sensor_that_finds_no_memory_leaves_the_running_one_unharmed)
{
    bench_lock();
    fill_card();
    struct pd_sensor *second = NULL;
    struct pd_error why;
    ck_assert_int_eq(pd_sensor_create(&second, &bench.settings, bench_backend(), &why), PD_ERR_DEVICE);
    ck_assert_msg(strstr(why.message, "memory") || strstr(why.message, "cuFFT"), "%s", why.message);
    assert_right(bench_step(NULL));
}

Suite *test_suite(void)
{
    struct pd_backend_choice choice;
    struct pd_error err;
    if (pd_backend_choose("fused", &choice, &err) != PD_OK)
        test_skip(err.message);
    if (strcmp(bench_backend(), "cpu") == 0)
        setenv("PHASEDIV_BACKEND", "fused", 1);
    const char *seconds = getenv("PHASEDIV_HOLD_S");
    hold_s = seconds ? (unsigned)strtoul(seconds, NULL, 10) : hold_s;
    Suite *suite;
    TCase *tests = bench_case(&suite, "gpu faults");
    tcase_add_test(tests, a_hold_up_in_mid_launch_changes_no_bit);
    if (getenv("PHASEDIV_FILL_CARD")) /* which would fail every other user of it */
        tcase_add_test(tests, a_sensor_that_finds_no_memory_leaves_the_running_one_unharmed);
    return suite;
}
