/* Tracking from an anchor that is several pairs old, and repeating a sensor whose thread renews it. */
#include <ctype.h>
#include <string.h>

#include "lib/estimator/sensor.h"
#include "phasediv/clock.h"
#include "tests/support/bench.h"

/* The pairs that a renewal is made to take, so that ages run from this to twice this, less one. */
#define RENEWAL_PAIRS 3

static struct pd_sensor *other;
static struct pd_result last;
static float change_nm[PD_MAX_MODE];

static void tear_down(void)
{
    pd_sensor_destroy(&other);
}

enum { STAR = 1, THREE_CHANNELS = 2, INSTRUMENTS = 4 };

static void use_instrument(int kind)
{
    if (kind & STAR) {
        bench_use_star();
        bench.simulation.scene.total_electrons = 1e5;
    }
    bench.settings.frame_px = kind & STAR ? 40 : 96;
    if (kind & THREE_CHANNELS) {
        bench.settings.channel_count = 3;
        bench.settings.channels[2].zernike_nm[4] = -bench.settings.channels[1].zernike_nm[4];
        bench.simulation.shift_y_px = -0.7;
    }
    last = (struct pd_result){ 0 };
}

static void disturb(double size_rad)
{
    pd_add_random_aberration(bench.exposure.coefficients_nm, bench.settings.last_mode, size_rad * BENCH_NM_PER_RAD,
                             100 + bench.exposure.noise_seed);
}

/* Takes that share of the last result out of the wavefront, and announces it. */
static void move_mirror(double gain, struct pd_request *request)
{
    for (int noll = 4; noll <= bench.settings.last_mode; noll++) {
        change_nm[noll - PD_FIRST_MODE] = (float)(-gain * last.coefficients_nm[noll - PD_FIRST_MODE]);
        bench.exposure.coefficients_nm[noll] += change_nm[noll - PD_FIRST_MODE];
    }
    request->mirror_change_nm = change_nm;
    request->mirror_change_count = bench.settings.last_mode - 1;
}

/* What a thread would leave for the next pair, if it took RENEWAL_PAIRS. */
static int64_t lagging_age(void)
{
    return bench.exposure.noise_seed % RENEWAL_PAIRS ? last.anchor_age + 1 : 1;
}

static struct pd_result step_with_lag(struct pd_request request)
{
    request.anchor_age = lagging_age();
    return last = bench_step(&request);
}

/* Leaves a renewal pending, and the oldest anchor for the next pair. */
static void lock_and_age(void)
{
    bench_lock();
    while (last.anchor_age < 2 * RENEWAL_PAIRS - 2) {
        ck_assert_uint_lt(bench.exposure.noise_seed, 20);
        assert_right(step_with_lag((struct pd_request){ 0 }));
    }
}

START_TEST(a_loop_is_followed_from_old_anchors)
{
    const int pairs = 24;
    int quick_from_old = 0, searches = 0;
    double errors_nm2 = 0, sigmas_nm2 = 0;
    use_instrument(_i);
    bench_aberrate(0.3, 1);
    bench_lock();
    for (int pair = 0; pair < pairs; pair++) {
        struct pd_request request = { 0 };
        disturb(0.02);
        move_mirror(0.05, &request);
        assert_right(step_with_lag(request));
        searches += last.lock != PD_LOCK_TRACKING;
        quick_from_old += last.anchor_age >= RENEWAL_PAIRS && last.iterations == 1;
        errors_nm2 += pow(bench_error_nm(&last), 2);
        sigmas_nm2 += pow(bench_sigma_nm(&last), 2);
    }
    ck_assert_int_le(searches, 1); /* what has been learnt of the instrument may call for one */
    ck_assert_int_ge(quick_from_old, pairs / 2);
    ck_assert_double_lt(sqrt(errors_nm2 / sigmas_nm2), 1.5);
}
END_TEST

enum upset { NUDGE, JUMP, POKE, FALSE_POKE, TWIN, CLOUD, RAYS, OTHER_SCENE, UPSETS };

static struct pd_request upset(enum upset kind)
{
    struct pd_request request = { 0 };
    if (kind == NUDGE || kind == JUMP || kind == OTHER_SCENE)
        disturb(kind == JUMP ? 0.7 : 0.2);
    if (kind == POKE || kind == FALSE_POKE) {
        const struct pd_simulated_exposure before = bench.exposure;
        move_mirror(0.8, &request);
        bench.exposure = kind == POKE ? bench.exposure : before;
    }
    for (int noll = 4; kind == TWIN && noll <= bench.settings.last_mode; noll++)
        bench.exposure.coefficients_nm[noll] *= noll >= 7 && noll <= 10 ? 1 : -1;
    if (kind == CLOUD) {
        bench.simulation.scene.peak_electrons /= 3;
        bench.simulation.scene.total_electrons /= 3;
    }
    bench.simulation.flaws.cosmic_rays = kind == RAYS ? 3 : 0;
    if (kind == OTHER_SCENE && bench.settings.object == PD_OBJECT_POINT)
        bench.exposure.scene_x_px = 3;
    else if (kind == OTHER_SCENE)
        bench_change_scene(PD_SCENE_SUNSPOT, 31);
    if (kind == CLOUD || kind == RAYS)
        pd_simulator_destroy(&bench.simulator);
    return request;
}

static void assert_recovers(int instrument, enum upset kind)
{
    use_instrument(instrument);
    lock_and_age();
    assert_right(step_with_lag(upset(kind)));
    ck_assert_int_eq(last.anchor_age, 2 * RENEWAL_PAIRS - 1);
    for (int pair = 0; pair < RENEWAL_PAIRS; pair++) {
        assert_right(step_with_lag((struct pd_request){ 0 }));
        ck_assert_int_eq(last.lock, PD_LOCK_TRACKING);
    }
}

START_TEST(a_sudden_change_is_solved_whatever_the_anchors_age)
{
    assert_recovers(_i % 2, _i / 2);
}
END_TEST

START_TEST(the_drift_over_skipped_pairs_is_followed_with_no_search)
{
    const bool has_skipped = _i / 2;
    use_instrument(_i % 2);
    lock_and_age();
    disturb(0.5);
    assert_right(step_with_lag((struct pd_request){ .just_skipped = has_skipped ? 20 : 0 }));
    ck_assert_int_eq(last.lock, has_skipped ? PD_LOCK_TRACKING : PD_LOCK_ACQUIRED);
}
END_TEST

START_TEST(a_sudden_change_is_solved_after_skipped_pairs)
{
    use_instrument(_i % 2);
    lock_and_age();
    struct pd_request request = upset(_i / 2);
    request.just_skipped = 1000;
    assert_right(step_with_lag(request));
}
END_TEST

START_TEST(a_stack_recovers_from_a_jump)
{
    assert_recovers(_i, JUMP);
}
END_TEST

START_TEST(on_a_budget_an_old_anchor_gives_nothing_valid_and_wrong)
{
    use_instrument(_i % 2);
    lock_and_age();
    struct pd_request request = upset(_i / 2);
    for (int pair = 0, valid = 0; valid <= RENEWAL_PAIRS; pair++, request = (struct pd_request){ 0 }) {
        ck_assert_int_lt(pair, 60);
        request.max_iterations = 1;
        if (step_with_lag(request).valid)
            assert_right(last);
        valid += last.valid;
    }
}
END_TEST

/* The sensor is to track with one evaluation a pair, so these count the backend's. */
static const struct pd_backend *counted;
static int evaluations;

static enum pd_status count_track(void *tracker, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                                  struct pd_gradient *gradient, struct pd_errand meanwhile, struct pd_error *err)
{
    evaluations++;
    return counted->track(tracker, rois, frame_stats, gradient, meanwhile, err);
}

static enum pd_status count_load(void *state, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                                 struct pd_error *err)
{
    evaluations++;
    return counted->load(state, rois, frame_stats, err);
}

START_TEST(known_bad_pixels_need_one_evaluation_and_no_search_for_spikes)
{
    static float marks[BENCH_FRAME_PX * BENCH_FRAME_PX];
    static struct pd_backend counting;
    use_instrument(_i);
    const int side_px = bench.settings.frame_px, bad_px = 6;
    memset(marks, 0, sizeof marks);
    for (int i = 0; i < bad_px; i++)
        marks[(side_px / 2 - 8 + 3 * i) * side_px + side_px / 2 + 7 - 2 * i] = 1;
    for (int channel = 0; channel < PD_CHANNELS; channel++)
        bench.settings.channels[channel].bad_pixels = (struct pd_image){ marks, side_px, side_px };
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_create(&other, &bench.settings, bench_backend(), &err));
    counting = *(counted = bench.sensor->problem.backend);
    counting.track = count_track;
    counting.load = count_load;
    bench.sensor->problem.backend = &counting;

    for (int pair = 0; pair < 6; pair++) {
        disturb(0.01);
        evaluations = 0;
        const struct pd_result result = bench_step(NULL);
        assert_right(result);
        ck_assert(pair == 0 || evaluations == 1);
        ck_assert_int_lt(bench.sensor->memory.track.repair, PD_REPAIR_ALL);
        ck_assert_uint_eq(result.bad_px[1], bad_px);

        struct pd_result repaired;
        other->memory.track.repair = PD_REPAIR_ALL;
        ck_assert_ok(pd_sensor_estimate(other, &bench.pair, NULL, &repaired, &err));
        for (int i = 4 - PD_FIRST_MODE; i < result.mode_count; i++)
            ck_assert_float_eq_tol(result.coefficients_nm[i], repaired.coefficients_nm[i], 0.01f * result.sigma_nm[i]);
    }
}
END_TEST

#define assert_near(got, want, share) ck_assert_float_eq_tol(got, want, (share)*fabsf(want))

/* With a tail, a prior that is not about zero, and a diversity that is not quite as tabulated. */
START_TEST(the_anchors_step_is_that_of_its_linearisation)
{
    use_instrument(_i);
    struct pd_settings truth = bench.settings;
    truth.channels[1].zernike_nm[4] *= 1.05;
    truth.last_mode = 36;
    ck_assert_ok(pd_simulator_create(&bench.simulator, &truth, &bench.simulation, &err));
    for (int noll = 16; noll <= truth.last_mode; noll++)
        bench.exposure.coefficients_nm[noll] = 100 * cos(noll * noll) / noll;
    for (int pair = 0; pair < 5; pair++) {
        struct pd_request request = { 0 };
        move_mirror(0.1, &request);
        last = bench_step(&request);
    }
    struct pd_sensor *sensor = bench.sensor;
    ck_assert_ok(pd_sensor_prepare(sensor, &err));
    ck_assert_ok(pd_renewal_finish(sensor, &err));
    ck_assert_int_eq(sensor->memory.lock_state, PD_LOCK_STATE_READY);

    const struct pd_anchor *anchor = &sensor->memory.anchor;
    const struct pd_linearisation *at = &sensor->work[0];
    struct pd_roi rois[PD_MAX_CHANNELS];
    struct pd_gradient gradient;
    struct pd_fit got, want;
    disturb(0.05);
    for (int noll = 16; noll <= truth.last_mode; noll++)
        bench.exposure.coefficients_nm[noll] *= 1.3;
    bench_expose();
    ck_assert_ok(pd_problem_find_rois(&sensor->problem, &bench.pair, rois, &err));
    ck_assert_ok(pd_trackers_gradient(&sensor->trackers, rois, PD_REPAIR_ALL, anchor->parameters, &gradient, &err));
    pd_anchor_step(anchor, sensor->inverse_root, &sensor->problem,
                   &(struct pd_footing){ &gradient, at->prior_mean, &sensor->anchor_weighting }, &got);
    pd_fit_step(at, &sensor->problem, &gradient, true, &want);

    ck_assert_int_eq(got.parameters, want.parameters);
    for (int i = 1; i < want.parameters; i++) {
        ck_assert_float_le(fabsf(got.x[i] - want.x[i]), 0.01f * want.sigma[i]);
        ck_assert_float_le(fabsf(got.sigma[i] - want.sigma[i]), 1e-3f * want.sigma[i]);
    }
    assert_near(got.misfit, want.misfit, 1e-3f);
    assert_near(got.step_rad, want.step_rad, 1e-3f);
    assert_near(got.gain_per_mode, want.gain_per_mode, 1e-3f);
    assert_near(got.spread_rad, want.spread_rad, 1e-3f);

    /* The tail's variance leaves out only the overlaps within the step itself. */
    float step[PD_MAX_PARAMETERS], squares = 0;
    for (int i = sensor->problem.optics.shape.tail_index; i < want.parameters; i++) {
        step[i] = want.x[i] - anchor->x[i];
        squares += step[i] * step[i];
    }
    const float left_out = powf(pd_tail_rms_rad(&sensor->problem, step, want.parameters), 2) - squares;
    ck_assert_float_gt(squares, 1e-4f);
    assert_near(sqrtf(got.tail_rad * got.tail_rad + left_out), want.tail_rad, 1e-3f);
    assert_near(got.tail_rad, want.tail_rad, 0.03f);
}
END_TEST

/* One letter a pair. Upper case keeps the last anchor where it can, and lower case leaves that to the timing.
 *   t  a small drift       j  a jump               p  an announced poke   s  a settling pair     d  no light
 *   b  a jump on a budget  n  a nudge              h  the same, hurried   c  cold                f  blurred
 *   r  then a residual     v  then a saved state   l  the same, which a new sensor loads */
static const char script[] = "ttTTtRTtTFTttSTtsstVTTtTPttTLTtTHTttJttTDttTTBbbtttTrtTCtTtlttTNt";

static struct pd_request enact(char event)
{
    struct pd_request request = { .cold = event == 'c', .refusal = event == 's' ? PD_FLAG_SETTLING : 0 };
    disturb(event == 'j' || event == 'b' ? 0.4 : event == 'h' || event == 'n' ? 0.2 : 0.02);
    move_mirror(event == 'p' || event == 'c' ? 0.6 : 0.05, &request);
    const double astigmatism_nm = bench.exposure.coefficients_nm[5];
    bench.exposure.coefficients_nm[5] += event == 'f' ? 4 * BENCH_NM_PER_RAD : 0;
    bench_expose();
    bench.exposure.coefficients_nm[5] = astigmatism_nm;
    if (event == 'd')
        memset(bench.pixels, 0, sizeof bench.pixels);
    request.deadline_ns = event == 'b' ? pd_monotonic_ns() + 1000000 : event == 'h';
    return request;
}

static void follow_up(char event)
{
    static float residual[3 * BENCH_FRAME_PX * BENCH_FRAME_PX];
    static char state[1 << 20];
    const size_t bytes = pd_sensor_state_bytes(bench.sensor);
    ck_assert_uint_le(bytes, sizeof state);
    if (event == 'r')
        ck_assert_ok(pd_sensor_residual(bench.sensor, residual, &err));
    if (event == 'v' || event == 'l')
        ck_assert_ok(pd_sensor_save_state(bench.sensor, state, bytes, &err));
    if (event == 'l') {
        pd_sensor_destroy(&other);
        ck_assert_ok(pd_sensor_create(&other, &bench.settings, bench_backend(), &err));
        ck_assert_ok(pd_sensor_load_state(other, state, bytes, &err));
    }
}

static void assert_is_repeated(struct pd_request request)
{
    struct pd_result again;
    request.deadline_ns = 0;
    request.cut = last.cut;
    request.anchor_age = last.anchor_age;
    ck_assert_ok(pd_sensor_estimate(other, &bench.pair, &request, &again, &err));
    assert_same(again, last);
    ck_assert(again.anchor_age == last.anchor_age && again.cut == last.cut);
    ck_assert(again.tail_rms_nm == last.tail_rms_nm && again.sharpness == last.sharpness);
    ck_assert(again.motion.status == last.motion.status && again.motion.x_px == last.motion.x_px);
    ck_assert_mem_eq(&again.calibration, &last.calibration, sizeof last.calibration);
}

/* A renewal begins only once the next pair is rendered, so that pair comes while it is under way. With a stand-by,
 * every second one waits for the anchor instead. */
START_TEST(a_sensor_with_a_thread_is_repeated_by_one_without)
{
    const bool stands_by = _i >= INSTRUMENTS;
    int old_anchors = 0, searches = 0, cuts = 0;
    use_instrument(_i % INSTRUMENTS);
    bench.settings.measures_sharpness = true;
    bench.settings.motion.is_tracked = !(_i & STAR);
    bench_aberrate(0.3, 1);
    bench_expose();
    bench.settings.gates.min_sharpness = bench_estimate_as(&bench.settings).sharpness / 3;
    ck_assert_ok(pd_sensor_create(&other, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_create(&bench.sensor, &bench.settings, bench_backend(), &err));
    ck_assert_ok(pd_sensor_start_thread(bench.sensor, &err));
    for (const char *letter = script; *letter; letter++) {
        const char event = (char)tolower(*letter);
        const bool keeps_anchor = event != *letter;
        struct pd_request request = enact(event);
        request.anchor_age = keeps_anchor ? last.anchor_age + 1 : 0;
        for (bool is_renewing = stands_by && !keeps_anchor; is_renewing; is_renewing &= (letter - script) % 2)
            ck_assert_ok(pd_sensor_stand_by(bench.sensor, true, &is_renewing, &err));
        last = bench_estimate(&request);
        if (last.valid)
            assert_right(last);
        ck_assert(event != 'f' || (last.flags == PD_FLAG_BLURRED && last.lock == PD_LOCK_TRACKING));
        assert_is_repeated(request);
        follow_up(event);
        old_anchors += last.anchor_age > 1;
        searches += last.lock == PD_LOCK_ACQUIRED;
        cuts += last.cut > 0;
    }
    ck_assert_msg(old_anchors >= 10 && searches >= 4 && cuts >= 1, "%d, %d, %d", old_anchors, searches, cuts);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = bench_case(&suite, "sensor_anchor");
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, a_loop_is_followed_from_old_anchors, 0, INSTRUMENTS);
    tcase_add_loop_test(tests, a_sudden_change_is_solved_whatever_the_anchors_age, 0, 2 * UPSETS);
    tcase_add_loop_test(tests, the_drift_over_skipped_pairs_is_followed_with_no_search, 0, 4);
    tcase_add_loop_test(tests, a_sudden_change_is_solved_after_skipped_pairs, 0, 2 * UPSETS);
    tcase_add_loop_test(tests, a_stack_recovers_from_a_jump, THREE_CHANNELS, INSTRUMENTS);
    tcase_add_loop_test(tests, on_a_budget_an_old_anchor_gives_nothing_valid_and_wrong, 0, 2 * UPSETS);
    tcase_add_loop_test(tests, known_bad_pixels_need_one_evaluation_and_no_search_for_spikes, 0, 2);
    tcase_add_loop_test(tests, the_anchors_step_is_that_of_its_linearisation, 0, INSTRUMENTS);
    tcase_add_loop_test(tests, a_sensor_with_a_thread_is_repeated_by_one_without, 0, INSTRUMENTS + 2);
    return suite;
}
