/* What one pair hands to the next: preparing it ahead, saving it, and loading it elsewhere. */
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/saved_state.h"
#include "lib/estimator/sensor.h"
#include "tests/support/bench.h"

static struct pd_sensor *other;
static unsigned char *state;
static size_t state_bytes;

static void tear_down(void)
{
    pd_sensor_destroy(&other);
    free(state);
    state = NULL;
}

static void save(struct pd_sensor *sensor)
{
    free(state);
    state_bytes = pd_sensor_state_bytes(sensor);
    state = malloc(state_bytes + 16); /* with room for a field that a test adds */
    ck_assert_ptr_nonnull(state);
    ck_assert_ok(pd_sensor_save_state(sensor, state, state_bytes, &err));
}

static void replace_other(const struct pd_settings *settings)
{
    pd_sensor_destroy(&other);
    ck_assert_ok(pd_sensor_create(&other, settings, bench_backend(), &err));
}

/* A run that leaves the sensor in each of its phases. */
static const struct event {
    double jump_rad;
    int max_iterations;
    bool announced, settling, dark;
    enum pd_lock lock;
} events[] = {
    { .max_iterations = 1, .lock = PD_LOCK_SEARCHING },
    { .jump_rad = 0.5, .max_iterations = 1, .lock = PD_LOCK_SEARCHING },
    { .lock = PD_LOCK_ACQUIRED },
    { .jump_rad = 0.05, .lock = PD_LOCK_TRACKING },
    { .jump_rad = 0.2, .lock = PD_LOCK_TRACKING },
    { .jump_rad = 0.5, .announced = true, .settling = true, .lock = PD_LOCK_TRACKING },
    { .lock = PD_LOCK_TRACKING },
    { .jump_rad = 0.7, .max_iterations = 1, .lock = PD_LOCK_SEARCHING },
    { .max_iterations = 1, .lock = PD_LOCK_SEARCHING },
    { .lock = PD_LOCK_ACQUIRED },
    { .dark = true, .lock = PD_LOCK_NONE },
    { .lock = PD_LOCK_ACQUIRED },
};

/* Gives one pair to the bench's sensor and to the other. */
static void assert_both_agree(const struct event *event)
{
    double jump_nm[PD_MAX_MODE + 1] = { 0 };
    float change_nm[PD_MAX_MODE];
    pd_add_random_aberration(jump_nm, bench.settings.last_mode, event->jump_rad * BENCH_NM_PER_RAD,
                             70 + bench.exposure.noise_seed);
    for (int noll = PD_FIRST_MODE; noll <= PD_MAX_MODE; noll++) {
        bench.exposure.coefficients_nm[noll] += jump_nm[noll];
        change_nm[noll - PD_FIRST_MODE] = (float)jump_nm[noll];
    }
    const struct pd_request request = { .refusal = event->settling ? PD_FLAG_SETTLING : 0,
                                        .max_iterations = event->max_iterations,
                                        .mirror_change_nm = event->announced ? change_nm : NULL,
                                        .mirror_change_count = bench.settings.last_mode - 1 };
    bench_expose();
    if (event->dark)
        memset(bench.pixels, 0, sizeof bench.pixels);

    struct pd_result result;
    ck_assert_ok(pd_sensor_estimate(other, &bench.pair, &request, &result, &err));
    assert_same(bench_estimate(&request), result);
    ck_assert_msg(result.lock == event->lock, "pair %d: lock %s", (int)bench.exposure.noise_seed,
                  pd_lock_name(result.lock));
    memset(bench.pixels, 0xFF, sizeof bench.pixels); /* which neither may read again */
}

START_TEST(preparing_ahead_changes_nothing)
{
    replace_other(&bench.settings);
    for (int i = 0; i < COUNT(events); i++) {
        for (int times = 0; times <= i % 2; times++)
            ck_assert_ok(pd_sensor_prepare(other, &err));
        assert_both_agree(&events[i]);
    }
}
END_TEST

START_TEST(a_new_sensor_goes_on_from_any_saved_state)
{
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    for (int i = 0; i < COUNT(events); i++) {
        save(bench.sensor);
        replace_other(&bench.settings);
        ck_assert_ok(pd_sensor_load_state(other, state, state_bytes, &err));
        assert_both_agree(&events[i]);
    }
}
END_TEST

/* With no misfit trusted a search takes several routes, and is saved after every iteration of them. */
START_TEST(a_long_search_goes_on_from_any_saved_state)
{
    const struct pd_request request = { .max_iterations = 1 };
    bench.settings.gates.trusted_misfit = 0.5;
    replace_other(&bench.settings);
    struct pd_result result = bench_step(&request);
    for (int pair = 0; !result.valid; pair++) {
        ck_assert_int_lt(pair, 200);
        save(bench.sensor);
        ck_assert_ok(pd_sensor_load_state(other, state, state_bytes, &err));
        ck_assert_ok(pd_sensor_estimate(other, &bench.pair, &request, &result, &err));
        assert_same(bench_estimate(&request), result);
    }
    assert_right(result);
}
END_TEST

/* The second time with a renewal pending. */
START_TEST(loading_goes_back_to_an_earlier_pair)
{
    bench_lock();
    save(bench.sensor);
    const struct pd_simulated_exposure then = bench.exposure;
    const struct pd_result expected = bench_step(NULL);
    bench_aberrate(0.4, 8);
    bench.exposure.scene_x_px = 20;
    assert_right(bench_step(NULL));
    if (_i)
        ck_assert_ok(pd_sensor_prepare(bench.sensor, &err));

    bench.exposure = then;
    ck_assert_ok(pd_sensor_load_state(bench.sensor, state, state_bytes, &err));
    assert_same(bench_step(NULL), expected);
}
END_TEST

static void assert_refused_without_harm(size_t bytes)
{
    ck_assert_int_eq(pd_sensor_load_state(bench.sensor, state, bytes, NULL), PD_ERR_INPUT);
    ck_assert_int_eq(bench_step(NULL).lock, PD_LOCK_TRACKING);
}

START_TEST(the_state_of_another_shape_is_refused)
{
    struct pd_settings settings = bench.settings;
    settings.last_mode += _i == 0;
    settings.sampling += _i == 1 ? 0.001 : 0;
    settings.frame_px -= _i == 2;
    replace_other(&settings);
    save(other);
    bench_lock();
    assert_refused_without_harm(state_bytes);
}
END_TEST

START_TEST(a_truncated_or_overwritten_state_is_refused)
{
    bench_lock();
    save(bench.sensor);
    ck_assert_int_eq(pd_sensor_save_state(bench.sensor, state, state_bytes - 1, NULL), PD_ERR_INPUT);
    assert_refused_without_harm(state_bytes - 1);
    assert_refused_without_harm(0);
    for (int kept_bytes = 64; kept_bytes >= 0; kept_bytes -= 32) {
        memset(state + kept_bytes, 0x7F, state_bytes - kept_bytes);
        assert_refused_without_harm(state_bytes);
    }
    memset(state, 0, state_bytes);
    assert_refused_without_harm(state_bytes);
}
END_TEST

START_TEST(a_state_with_any_bit_flipped_is_refused)
{
    bench_lock();
    save(bench.sensor);
    int accepted = 0, tried = 0;
    for (size_t i = 0; i < state_bytes; i += 97, tried++) {
        state[i] ^= 0x10;
        accepted += pd_sensor_load_state(bench.sensor, state, state_bytes, NULL) == PD_OK;
        state[i] ^= 0x10;
    }
    ck_assert_msg(accepted == 0, "%d of %d damaged states were loaded", accepted, tried);
}
END_TEST

START_TEST(the_state_of_other_optics_is_refused)
{
    struct pd_settings settings = bench.settings;
    settings.wavelength_nm += _i == 0 ? 100 : 0;
    settings.obscuration += _i == 1 ? 0.3 : 0;
    settings.channels[1].zernike_nm[4] *= _i == 2 ? -1 : 1;
    settings.channels[1].rotation_deg += _i == 3 ? 0.1 : 0;
    settings.channels[1].zernike_nm[5] += _i == 4 ? 1 : 0;
    replace_other(&settings);
    bench_lock();
    save(bench.sensor);
    ck_assert_int_eq(pd_sensor_load_state(other, state, state_bytes, NULL), PD_ERR_INPUT);
}
END_TEST

START_TEST(every_member_of_the_memory_is_one_field)
{
    static struct pd_memory memory;
    unsigned char *bytes = memset(&memory, 1, sizeof memory);
#if __has_builtin(__builtin_clear_padding)
    /* By member, since gcc 12 clears the wrong bytes round a long array of structs. */
    for (int leg = 0; leg < PD_MAX_LEGS; leg++)
        __builtin_clear_padding(&memory.weighting.legs[leg]);
    __builtin_clear_padding(&memory.learning);
    __builtin_clear_padding(&memory.pooled);
    __builtin_clear_padding(&memory.search);
    __builtin_clear_padding(&memory.track);
    __builtin_clear_padding(&memory.lineage);
    __builtin_clear_padding(&memory.reference);
    __builtin_clear_padding(&memory.slew_limit);
#define CLEAR_AFTER(member, alignment)                                                                                 \
    for (size_t i = offsetof(struct pd_memory, member) + sizeof memory.member; i % (alignment); i++)                   \
    bytes[i] = 0
    CLEAR_AFTER(were_swapped, _Alignof(struct pd_track));
    CLEAR_AFTER(slew_limit, _Alignof(struct pd_search));
    CLEAR_AFTER(weighting.noise_is_floor, _Alignof(float));
    CLEAR_AFTER(weighting, _Alignof(struct pd_lineage));
    const size_t max_gap = 0;
#else
    const size_t max_gap = 7; /* which may be padding */
#endif
    for (const struct pd_state_field *f = pd_memory_fields; f < pd_memory_fields + pd_memory_field_count; f++) {
        for (size_t leg = 0; leg < (f->leg_step ? PD_MAX_LEGS : 1); leg++) {
            const size_t offset = f->offset + leg * f->leg_step;
            ck_assert_msg(!memchr(bytes + offset, 0, f->bytes), "%s holds padding or another field", f->name);
            memset(bytes + offset, 0, f->bytes);
        }
    }
    for (size_t i = 0, gap = 0; i < sizeof memory; i++) {
        gap = bytes[i] ? gap + 1 : 0;
        if (gap > max_gap)
            ck_abort_msg("byte %zu of struct pd_memory is in no row of pd_memory_fields", i);
    }
}
END_TEST

static void seal(void)
{
    const uint64_t checksum = pd_state_checksum(state, state_bytes);
    memcpy(state, &checksum, sizeof checksum);
}

static unsigned char *value_of(const char *name)
{
    unsigned char *at = state + sizeof(struct pd_state_header);
    for (uint32_t size;; at += size) {
        const bool is_it = strcmp((char *)at, name) == 0;
        at += strlen((char *)at) + 1 + sizeof size;
        if (is_it)
            return at;
        memcpy(&size, at - sizeof size, sizeof size);
    }
}

START_TEST(fields_go_by_name_and_are_checked)
{
    static const struct {
        const char *name;
        int offset; /* from the value */
        int32_t word;
        const char *message;
    } faults[] = {
        { "lineage.prior.tail_step", 0, PD_TAIL_STEPS, "tail_step is out of range" },
        { "learning.prior.tail_step", 0, -1, "tail_step is out of range" },
        { "anchor.parameters", 0, PD_MAX_PARAMETERS + 1, "parameters is out of range" },
        { "anchor.parameters", 0, PD_MAX_PARAMETERS, "out of range" },
        { "anchor.parameters", 0, 1, "out of range" },
        { "anchor_age", 0, INT32_MAX, "anchor_age is out of range" },
        { "track.repair", 0, PD_REPAIR_ALL + 1, "repair is out of range" },
        { "lock_state", 0, PD_LOCK_STATE_FITTED, "out of range" }, /* which needs a renewal that no state holds */
        { "leg.weights.reach_bins", 0, 1000, "out of range" },
        { "tabulated", 0, -1 /* a NaN */, "out of range" },
        { "lock_state", -4, 8, "has 8 bytes" },
        { "lock_state", -4, -1, "lacks lock_state" },
        { "root_filter", -10, 0x41414141, "lacks root_filter" },
    };
    bench_lock();
    for (int i = 0; i <= COUNT(faults); i++) {
        save(bench.sensor);
        if (i < COUNT(faults))
            memcpy(value_of(faults[i].name) + faults[i].offset, &faults[i].word, sizeof faults[i].word);
        else
            ((struct pd_state_header *)state)->version = 5;
        seal();
        struct pd_error err;
        ck_assert_int_eq(pd_sensor_load_state(bench.sensor, state, state_bytes, &err), PD_ERR_INPUT);
        ck_assert_msg(strstr(err.message, i < COUNT(faults) ? faults[i].message : "version 5"), "%s", err.message);
    }

    save(bench.sensor);
    const char unknown[8] = "new"; /* and empty */
    unsigned char *first = state + sizeof(struct pd_state_header);
    memmove(first + sizeof unknown, first, state_bytes - sizeof(struct pd_state_header));
    memcpy(first, unknown, sizeof unknown);
    state_bytes += sizeof unknown;
    seal();
    replace_other(&bench.settings);
    ck_assert_ok(pd_sensor_load_state(other, state, state_bytes, &err));
    assert_both_agree(&(struct event){ .lock = PD_LOCK_TRACKING });
}
END_TEST

/* Each count and index at either end of its range, in a state that is locked and in one that is searching. A sanitizer
 * sees more of this than the assertions do. */
START_TEST(a_crafted_state_is_refused_or_harmless)
{
    const struct pd_request request = { .max_iterations = 2 };
    if (_i % 2)
        bench_use_star();
    bench.settings.frame_px = _i % 2 ? 32 : 84;
    bench_aberrate(0.3, 1);
    const struct pd_result first = bench_step(_i < 2 ? NULL : &request);
    ck_assert_int_eq(first.lock, _i < 2 ? PD_LOCK_ACQUIRED : PD_LOCK_SEARCHING);
    save(bench.sensor);
    int loaded = 0;
    for (const struct pd_state_field *f = pd_memory_fields; f < pd_memory_fields + pd_memory_field_count; f++) {
        for (int end = 0; end < 2 && f->kind == PD_FIELD_INT; end++) {
            int was;
            memcpy(&was, value_of(f->name), sizeof was);
            memcpy(value_of(f->name), end ? &f->max : &f->min, sizeof was);
            seal();
            const enum pd_status status = pd_sensor_load_state(bench.sensor, state, state_bytes, NULL);
            ck_assert_msg(status == PD_OK || status == PD_ERR_INPUT, "%s", f->name);
            if (status == PD_OK && was != (end ? f->max : f->min)) {
                bench_estimate(&request);
                ck_assert_ok(pd_sensor_prepare(bench.sensor, &err));
                loaded++;
            }
            memcpy(value_of(f->name), &was, sizeof was);
        }
    }
    ck_assert_int_gt(loaded, 30);
}
END_TEST

/* The frames are rendered through other optics than the sensor is told of, and with many more modes. */
START_TEST(new_tables_and_a_long_tail_are_handed_on)
{
    if (_i)
        bench_use_star();
    struct pd_settings truth = bench.settings;
    truth.sampling *= 1.01;
    truth.channels[1].zernike_nm[4] *= 1.1;
    truth.channels[1].rotation_deg = _i ? 0 : 0.3;
    truth.last_mode = 66;
    ck_assert_ok(pd_simulator_create(&bench.simulator, &truth, &bench.simulation, &err));
    for (int noll = 16; noll <= truth.last_mode; noll++)
        bench.exposure.coefficients_nm[noll] = 50 * cos(noll * noll) / noll;
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    for (int pair = 0, locked = 0; locked < 4; pair++) {
        const struct pd_request request = { .max_iterations = pair < 8 ? 2 : 12 };
        struct pd_result result;
        ck_assert_int_lt(pair, 20);
        save(bench.sensor);
        replace_other(&bench.settings);
        ck_assert_ok(pd_sensor_load_state(other, state, state_bytes, &err));
        bench_expose();
        ck_assert_ok(pd_sensor_estimate(other, &bench.pair, &request, &result, &err));
        assert_same(bench_estimate(&request), result);
        locked += result.valid;
    }
    const struct pd_problem *problem = &other->problem;
    ck_assert_float_ne(pd_tabulated(problem, problem->optics.shape.pupil_index + PD_PUPIL_DIVERSITY), 0);
    ck_assert_int_gt(other->memory.learning.prior.tail_step, 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "sensor_state");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, preparing_ahead_changes_nothing);
    tcase_add_test(tests, a_new_sensor_goes_on_from_any_saved_state);
    tcase_add_test(tests, a_long_search_goes_on_from_any_saved_state);
    tcase_add_loop_test(tests, loading_goes_back_to_an_earlier_pair, 0, 2);
    tcase_add_loop_test(tests, the_state_of_another_shape_is_refused, 0, 3);
    tcase_add_test(tests, a_truncated_or_overwritten_state_is_refused);
    tcase_add_test(tests, a_state_with_any_bit_flipped_is_refused);
    tcase_add_loop_test(tests, the_state_of_other_optics_is_refused, 0, 5);
    tcase_add_test(tests, every_member_of_the_memory_is_one_field);
    tcase_add_test(tests, fields_go_by_name_and_are_checked);
    tcase_add_loop_test(tests, a_crafted_state_is_refused_or_harmless, 0, 4);
    tcase_add_loop_test(tests, new_tables_and_a_long_tail_are_handed_on, 0, 2);
    return suite;
}
