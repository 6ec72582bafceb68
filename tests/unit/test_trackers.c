/* A tracker's product with its anchor, against the adjoint gradient of the same backend on the same pair. */
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/setup.h"
#include "lib/estimator/trackers.h"
#include "tests/support/bench.h"
#include "tests/support/shapes.h"
#include "tests/support/suite.h"

#define TOLERANCE 2e-3

static struct setup setup;
static struct pd_problem problem;
static struct pd_trackers trackers;
static struct pd_normal normal;
static struct pd_roi rois[PD_CHANNELS];
static float *blank;

static void open_shape(int shape)
{
    set_up(&setup, shape);
    ck_assert_ok(pd_problem_init(&problem, &setup.settings, &setup.shape, bench_backend(), PD_PURPOSE_SENSING, &err));
    ck_assert_ok(pd_trackers_open(&trackers, &problem, &err));
    memcpy(problem.root_filters, setup.cpu.root_filters, (size_t)pd_band_size(&setup.shape) * sizeof(float));
    ck_assert_ok(pd_apply_weighting(&problem, &setup.weighting, &err));
    ck_assert_ok(pd_problem_find_rois(&problem, &setup.pair, rois, &err));
    for (int channel = 0; channel < PD_CHANNELS && !setup.shape.is_point && !setup.calibration; channel++)
        rois[channel].saturation_counts = INFINITY;
    blank = calloc((size_t)pd_frame_pixels(&setup.shape), sizeof *blank);
    ck_assert_ptr_nonnull(blank);
}

static void close_shape(void)
{
    pd_trackers_close(&trackers);
    pd_problem_free(&problem);
    tear_down(&setup);
    free(blank);
}

/* On a blank pair, since an anchor must hold nothing of its frames. */
static void make_anchor(enum length length)
{
    struct pd_roi blanks[PD_CHANNELS];
    pd_blank_rois(&problem, blank, blanks);
    ck_assert_ok(pd_problem_load(&problem, blanks, &err));
    pd_trackers_keep_anchor(&trackers);
    ck_assert_ok(pd_problem_linearise(&problem, setup.x[length], parameters_of(&setup.shape, length), &normal, &err));
}

static void count_errand(void *count)
{
    ++*(int *)count;
}

/* Another pair first, so that a load that is left out shows. */
static struct pd_gradient track(enum length length, enum pd_repair repair)
{
    struct pd_roi blanks[PD_CHANNELS];
    struct pd_gradient gradient = { 0 };
    const int parameters = parameters_of(&setup.shape, length);
    pd_blank_rois(&problem, blank, blanks);
    ck_assert_ok(pd_trackers_gradient(&trackers, blanks, PD_REPAIR_NONE, parameters, &gradient, &err));
    int errands = 0;
    trackers.meanwhile = (struct pd_errand){ count_errand, &errands };
    ck_assert_ok(pd_trackers_gradient(&trackers, rois, repair, parameters, &gradient, &err));
    trackers.meanwhile = (struct pd_errand){ 0 };
    ck_assert_int_eq(errands, strcmp(bench_backend(), "cpu") != 0); /* which never waits */
    return gradient;
}

static void assert_is_adjoint_gradient(const struct pd_gradient *got, enum length length)
{
    const int parameters = parameters_of(&setup.shape, length);
    struct pd_gradient want;
    ck_assert_ok(pd_trackers_stand_by(&trackers, false, &err));
    ck_assert_ok(pd_problem_gradient(&problem, setup.x[length], parameters, &want, &err));
    ck_assert_ok(pd_problem_linearise(&problem, setup.x[length], parameters, &normal, &err));
    ck_assert_double_le(array_error(got->sharpness, want.sharpness, PD_CHANNELS), TOLERANCE);
    for (int i = -1; i < parameters - 1 - problem.parameters.slow_count; i++) {
        const int p = i < 0 ? PD_PARAM_RESIDUAL : problem.parameters.fast_indices[i];
        if (!(entry_error(&normal, p, 0, got->values[p], want.values[p]) <= TOLERANCE))
            ck_abort_msg("parameter %d of %d is %g; expected %g", p, parameters, got->values[p], want.values[p]);
    }
}

static enum pd_repair least_repair(void)
{
    return problem.legs[0].detector.resamples           ? PD_REPAIR_ALL
           : setup.calibration && !setup.shape.is_point ? PD_REPAIR_MARKS
                                                        : PD_REPAIR_NONE;
}

/* The cpu backend loads the pair as the reference. */
static void assert_pair_is_handed_over(enum pd_repair repair)
{
    struct pd_roi own[PD_CHANNELS];
    struct pd_frame_stats stats[PD_CHANNELS];
    const float *got = NULL, *want = NULL;
    pd_leg_rois(setup.cpu.legs, rois, repair, own);
    ck_assert_ok(setup.cpu.backend->load(setup.cpu.legs[0].state, own, stats, &err));
    ck_assert_ok(setup.cpu.backend->read_frames(setup.cpu.legs[0].state, &want, &err));
    ck_assert_ok(pd_trackers_hand_over(&trackers, &problem, &err));
    ck_assert_ok(problem.backend->read_frames(problem.legs[0].state, &got, &err));
    ck_assert_double_le(stats_error(problem.frame_stats, stats), TOLERANCE);
    for (int i = 0; i < PD_CHANNELS * pd_frame_pixels(&setup.shape); i++)
        if (pd_is_light(want[i]) ? !(fabsf(got[i] - want[i]) < 0.05f) : pd_is_light(got[i]))
            ck_abort_msg("pixel %d is %g; expected %g", i, got[i], want[i]);
}

START_TEST(a_tracked_gradient_is_the_adjoint_one)
{
    open_shape(_i);
    const enum length lengths[] = { LONGEST_TAIL, FIRST_MODES }; /* so that what the longest leaves behind shows */
    for (int i = 0; i < 2; i++) {
        const enum pd_repair repair = i ? PD_REPAIR_ALL : least_repair();
        make_anchor(lengths[i]);
        pd_trackers_adopt_anchor(&trackers);
        const struct pd_gradient gradient = track(lengths[i], repair);
        assert_pair_is_handed_over(repair);
        assert_is_adjoint_gradient(&gradient, lengths[i]);
    }
    close_shape();
}
END_TEST

/* A replay launches each kernel, where the daemon had one waiting. */
START_TEST(neither_a_waiting_kernel_nor_the_next_anchor_changes_a_bit)
{
    open_shape(_i);
    make_anchor(SHORT_TAIL);
    pd_trackers_adopt_anchor(&trackers);
    const struct pd_gradient launched = track(SHORT_TAIL, least_repair());
    ck_assert_ok(pd_trackers_stand_by(&trackers, true, &err));
    make_anchor(FIRST_MODES);
    for (int round = 0; round < 3; round++) {
        struct pd_gradient again = track(SHORT_TAIL, least_repair());
        if (round == 1)
            ck_assert_ok(pd_trackers_gradient(&trackers, NULL, PD_REPAIR_NONE, parameters_of(&setup.shape, SHORT_TAIL),
                                              &again, &err));
        ck_assert_mem_eq(&again, &launched, sizeof again);
        assert_pair_is_handed_over(least_repair());
    }
    pd_trackers_adopt_anchor(&trackers);
    const struct pd_gradient adopted = track(FIRST_MODES, least_repair());
    assert_pair_is_handed_over(least_repair());
    assert_is_adjoint_gradient(&adopted, FIRST_MODES);
    close_shape();
}
END_TEST

Suite *test_suite(void)
{
    struct pd_backend_choice choice;
    struct pd_error err;
    if (pd_backend_choose("cpu", &choice, &err) != PD_OK)
        test_skip(err.message);
    Suite *suite = suite_create("trackers");
    TCase *quick = tcase_create("quick"), *lengths = tcase_create("lengths");
    const bool is_gpu = strcmp(bench_backend(), "cpu") != 0; /* the cpu has no code for a length */
    tcase_add_loop_test(quick, a_tracked_gradient_is_the_adjoint_one, 0, QUICK_SHAPES);
    tcase_add_loop_test(quick, neither_a_waiting_kernel_nor_the_next_anchor_changes_a_bit, is_gpu ? 0 : 1,
                        is_gpu ? QUICK_SHAPES : 3);
    tcase_add_loop_test(lengths, a_tracked_gradient_is_the_adjoint_one, QUICK_SHAPES, is_gpu ? SHAPES : QUICK_SHAPES);
    tcase_set_timeout(quick, 600);
    tcase_set_timeout(lengths, 600);
    suite_add_tcase(suite, quick);
    suite_add_tcase(suite, lengths);
    return suite;
}
