/* What only the cpu backend has: threads that change no bit, its transforms, tables of 16 bits, and short cuts through
 * the repair. */
#include <stdlib.h>
#include <string.h>

#include "kernels/models/repair.h"
#include "lib/estimator/setup.h"
#include "lib/estimator/trackers.h"
#include "tests/support/bench.h"
#include "tests/support/shapes.h"
#include "tests/support/suite.h"

#if PD_HAVE_FFTW
#include "kernels/backends/cpu/table.h"
#include "kernels/backends/cpu/transform.h"
#include "kernels/math/lengths.h"

static struct setup setup;

struct outcome {
    struct pd_normal normal;
    struct pd_gradient tracked;
};

static void linearise_and_track(struct pd_trackers *trackers, enum length length, struct outcome *outcome)
{
    struct pd_roi rois[PD_CHANNELS];
    const int parameters = parameters_of(&setup.shape, length);
    memset(outcome, 0, sizeof *outcome);
    ck_assert_ok(pd_problem_find_rois(&setup.cpu, &setup.pair, rois, &err));
    ck_assert_ok(pd_problem_load(&setup.cpu, rois, &err));
    pd_trackers_keep_anchor(trackers);
    ck_assert_ok(pd_problem_linearise(&setup.cpu, setup.x[length], parameters, &outcome->normal, &err));
    pd_trackers_adopt_anchor(trackers);
    ck_assert_ok(pd_trackers_gradient(trackers, rois, PD_REPAIR_ALL, parameters, &outcome->tracked, &err));
    ck_assert_float_gt(outcome->normal.gram[pd_triangle(parameters - 1, parameters - 1)], 0);
    ck_assert_float_gt(fabsf(outcome->tracked.values[parameters - 1]), 0);
}

START_TEST(threads_change_no_bit)
{
    /* Scenes and points, with one wavelength and with several. The shortest has fewer rows than the threads share. */
    const struct {
        int shape, threads;
    } cases[] = { { 1, 7 }, { 5, 2 }, { 8, 1 }, { 9, 4 } };
    static struct outcome alone[LENGTHS], shared;
    struct pd_trackers trackers = { 0 };
    set_up(&setup, cases[_i].shape);
    ck_assert_ok(pd_trackers_open(&trackers, &setup.cpu, &err));
    for (enum length length = 0; length < LENGTHS; length++)
        linearise_and_track(&trackers, length, &alone[length]);
    ck_assert_ok(setup.cpu.backend->start_threads(&setup.cpu.legs[0].state, 1, cases[_i].threads, &err));
    for (int length = LENGTHS - 1; length >= 0; length--) {
        linearise_and_track(&trackers, length, &shared);
        ck_assert_mem_eq(&shared, &alone[length], sizeof shared);
    }
    pd_trackers_close(&trackers);
    tear_down(&setup);
}
END_TEST

/* The filter is 1 on a rectangle. Outside it, any value but zero makes the backend transform every line. */
static void evaluate_on_rectangle(int kx_bins, int ky_bins, float outside, struct outcome *outcome)
{
    const struct pd_shape *shape = &setup.shape;
    const int band = shape->band_bins, parameters = parameters_of(shape, FIRST_MODES);
    float *root_filter = setup.cpu.scratch[0];
    for (int kx = 0; kx <= band; kx++)
        for (int ky = -band; ky <= band; ky++)
            root_filter[pd_band_index(shape, kx, ky)] = kx <= kx_bins && abs(ky) <= ky_bins ? 1 : outside;
    struct pd_weights weights = setup.weighting.legs[0].weights;
    weights.reach_bins = outside > 0 ? band : kx_bins;
    ck_assert_ok(setup.cpu.backend->set_weights(setup.cpu.legs[0].state, &weights, root_filter, &err));
    ck_assert_ok(pd_problem_gradient(&setup.cpu, setup.x[FIRST_MODES], parameters, &outcome->tracked, &err));
    ck_assert_ok(pd_problem_linearise(&setup.cpu, setup.x[FIRST_MODES], parameters, &outcome->normal, &err));
}

START_TEST(leaving_out_blank_lines_changes_nothing_under_an_oblong_filter)
{
    static struct outcome pruned, whole;
    set_up(&setup, 1);
    const int band = setup.shape.band_bins, kx_bins = _i ? 3 : band * 3 / 4, ky_bins = _i ? band * 3 / 4 : 3;
    ck_assert(!setup.shape.is_point && band * 3 / 4 > PD_STRIP);
    evaluate_on_rectangle(kx_bins, ky_bins, 0, &pruned);
    evaluate_on_rectangle(kx_bins, ky_bins, 1e-12f, &whole);
    double error = 0;
    for (int row = setup.shape.tilt_index; row < parameters_of(&setup.shape, FIRST_MODES); row++) {
        error = worse(error, entry_error(&whole.normal, row, 0, pruned.tracked.values[row], whole.tracked.values[row]));
        /* The slow columns take neighbouring bins, as far as the reach. */
        for (int column = 0; column <= row; column = column ? column + 1 : setup.shape.tilt_index) {
            const int i = pd_triangle(row, column);
            error = worse(error, entry_error(&whole.normal, row, column, pruned.normal.gram[i], whole.normal.gram[i]));
        }
    }
    ck_assert_double_lt(error, 1e-5);
    tear_down(&setup);
}
END_TEST

#define AS_LENGTH(A, B) (A) * (B),
static const int lengths[] = { PD_FOR_EACH_LENGTH(AS_LENGTH) };

static pd_complex noise_at(int i)
{
    return pd_cx((float)sin(1e-3 * i * i), (float)cos(7e-4 * i * i));
}

/* Adds value exp(2 pi i turns / length). */
static void add_turned(double *sum, pd_complex value, int turns, int length)
{
    const double angle = 2 * M_PI * (turns % length) / length;
    sum[0] += value.re * cos(angle) - value.im * sin(angle);
    sum[1] += value.re * sin(angle) + value.im * cos(angle);
}

START_TEST(each_width_of_vector_gives_the_fourier_sums)
{
    static pd_complex in[PD_MAX_LENGTH * PD_STRIP], out[PD_MAX_LENGTH * PD_STRIP];
    const int length = lengths[_i];
    struct pd_fft *fft = pd_fft_create(length);
    for (int run = 0; run < (pd_has_wide_vectors() ? 6 : pd_has_fma() ? 4 : 2); run++) {
        const int sign = run % 2 ? 1 : -1;
        for (int i = 0; i < length * PD_STRIP; i++)
            in[i] = noise_at(i);
        (run < 2 ? pd_fft_run_in_2 : run < 4 ? pd_fft_run_in_4 : pd_fft_run_in_8)(fft, sign, in, out);
        double worst = 0;
        for (int k = 0; k < length; k++) {
            const int lane = k * 5 / 3 % PD_STRIP;
            double sum[2] = { 0 };
            for (int j = 0; j < length; j++)
                add_turned(sum, noise_at(j * PD_STRIP + lane), sign * j * k, length);
            const pd_complex got = out[k * PD_STRIP + lane];
            worst = worse(worst, hypot(got.re - sum[0], got.im - sum[1]));
        }
        ck_assert_double_lt(worst, 1e-6 * sqrt(length));
    }
    free(fft);
}
END_TEST

START_TEST(a_plane_is_transposed_and_its_other_rows_are_not_read)
{
    enum { LENGTH = 48, REACH = 10 };
    static pd_complex in[LENGTH][LENGTH], out[LENGTH][LENGTH];
    const struct pd_lines all = { LENGTH, 0 };
    struct pd_transform *transform = pd_transform_create(LENGTH);
    for (int x = -LENGTH / 2; x < LENGTH / 2; x++)
        for (int y = -LENGTH / 2; y < LENGTH / 2; y++)
            in[pd_wrap(x, LENGTH)][pd_wrap(y, LENGTH)] = abs(x) > REACH   ? pd_cx(NAN, NAN)
                                                         : abs(y) > REACH ? pd_cx(0, 0)
                                                                          : noise_at(x * LENGTH + y + 999);
    pd_transform_take_plane(transform, +1, *in, all, all); /* leaves NaN everywhere */
    pd_transform_take_plane(transform, +1, *in, pd_lines_within(REACH), pd_lines_within(REACH));
    pd_transform_finish(transform, +1, *out, all);
    for (int i = 0; i < LENGTH * LENGTH; i += 5) {
        const int row = i / LENGTH, column = i % LENGTH;
        double sum[2] = { 0 };
        for (int x = -REACH; x <= REACH; x++)
            for (int y = -REACH; y <= REACH; y++)
                add_turned(sum, noise_at(x * LENGTH + y + 999), x * column + y * row, LENGTH);
        ck_assert_double_lt(hypot(out[row][column].re - sum[0], out[row][column].im - sum[1]), 1e-4);
    }
    pd_transform_destroy(transform);
}
END_TEST

START_TEST(a_table_keeps_eleven_bits_over_its_range)
{
    enum { ROWS = 7, LENGTH = 37, END_LABEL = 2 * (ROWS - 1) };
    const float limit = 64;
    float values[ROWS][LENGTH + PD_TABLE_BLOCK], vector[LENGTH + PD_TABLE_BLOCK];
    struct pd_table table;
    ck_assert(pd_table_open(&table, ROWS, LENGTH, limit));
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < LENGTH + PD_TABLE_BLOCK; i++)
            values[row][i] = i < LENGTH ? ldexpf(sinf((float)(row * LENGTH + i)), 7 - i) : NAN;
        pd_table_set_row(&table, table.count++, 2 * row, values[row]);
    }
    for (int i = 0; i < LENGTH; i++) {
        float sums[2 * ROWS] = { 0 };
        for (int j = 0; j < LENGTH + PD_TABLE_BLOCK; j++)
            vector[j] = j < LENGTH ? (float)(j == i) : NAN;
        pd_table_multiply(&table, vector, END_LABEL, sums);
        for (int label = 0; label < 2 * ROWS; label++) {
            const float want = label % 2 || label >= END_LABEL ? 0 : fminf(fmaxf(values[label / 2][i], -limit), limit);
            ck_assert_float_le(fabsf(sums[label] - want), fmaxf(ldexpf(fabsf(want), -11), ldexpf(limit, -32)));
        }
    }
    pd_table_close(&table);
}
END_TEST

/* Noise with wide tails puts many pixels near the test's threshold, and marks lie among them. */
START_TEST(repair_gives_what_the_arithmetic_on_each_pixel_does)
{
    set_up(&setup, _i ? 5 : 2);
    const struct pd_leg *leg = setup.cpu.legs;
    const struct pd_detector *detector = &leg->detector;
    const int width_px = setup.shape.width_px, height_px = setup.shape.height_px, pixels = width_px * height_px;
    float *raw = calloc(4 * (size_t)pixels, sizeof *raw);
    ck_assert_ptr_nonnull(raw);
    float *loaded = raw + pixels, *marked = loaded + pixels, *filled = marked + pixels;
    for (int i = 0; i < pixels; i++)
        raw[i] = i % 389 < 3 ? NAN : roundf(100 + 9 * tanf((float)i * (float)i));
    struct pd_roi rois[PD_CHANNELS];
    pd_blank_rois(&setup.cpu, raw, rois);
    rois[0].saturation_counts = rois[1].saturation_counts = 900;

    for (int i = 0; i < 2 * PD_CHANNELS; i++) {
        const int channel = i / 2;
        const float *frames = NULL, ceiling_counts = 900 - detector->bias_counts[channel];
        struct pd_frame_stats stats[PD_CHANNELS], want = pd_frame_stats_empty();
        for (int pass = 0; pass < 2; pass++) {
            rois[0].repair = rois[1].repair = !pass ? PD_REPAIR_NONE : i % 2 ? PD_REPAIR_ALL : PD_REPAIR_MARKS;
            ck_assert_ok(setup.cpu.backend->load(leg->state, rois, stats, &err));
            ck_assert_ok(setup.cpu.backend->read_frames(leg->state, &frames, &err));
            if (!pass)
                memcpy(loaded, frames + (ptrdiff_t)channel * pixels, (size_t)pixels * sizeof *loaded);
        }
        const struct pd_plane planes[] = { { loaded, width_px, height_px },
                                           { marked, width_px, height_px },
                                           { filled, width_px, height_px } };
        for (int j = 0; j < pixels; j++)
            marked[j] =
                i % 2 ? pd_mark_pixel(detector, planes[0], ceiling_counts, j % width_px, j / width_px) : loaded[j];
        for (int j = 0; j < pixels; j++)
            filled[j] = pd_fill_pixel(detector, planes[1], ceiling_counts, j % width_px, j / width_px);
        for (int j = 0; j < pixels; j++) {
            const struct pd_loaded_pixel pixel =
                pd_finish_pixel(detector, marked[j],
                                pd_resample_pixel(detector, channel, planes[1], planes[2], j % width_px, j / width_px));
            const float got = frames[channel * pixels + j];
            if (!(fabsf(got - pixel.value) <= 0.02f + 1e-3f * fabsf(pixel.value)))
                ck_abort_msg("pixel %d of channel %d is %g; expected %g", j, channel, got, pixel.value);
            want = pd_frame_stats_merge(want, pixel.stats);
        }
        ck_assert(i % 2 == 0 || want.spike_px > 20);
        ck_assert_int_eq(stats[channel].spike_px, want.spike_px);
        ck_assert_int_eq(stats[channel].saturated_px, want.saturated_px);
        ck_assert_int_eq(stats[channel].unfilled_px, want.unfilled_px);
        ck_assert_float_eq_tol(stats[channel].sum_counts / want.sum_counts, 1, 1e-4);
    }
    free(raw);
    tear_down(&setup);
}
END_TEST
#endif

Suite *test_suite(void)
{
    struct pd_backend_choice choice;
    struct pd_error err;
    if (pd_backend_choose("cpu", &choice, &err) != PD_OK)
        test_skip(err.message);
    Suite *suite = suite_create("cpu backend");
    TCase *all = tcase_create("all");
#if PD_HAVE_FFTW
    tcase_add_loop_test(all, threads_change_no_bit, 0, 4);
    tcase_add_loop_test(all, leaving_out_blank_lines_changes_nothing_under_an_oblong_filter, 0, 2);
    tcase_add_loop_test(all, each_width_of_vector_gives_the_fourier_sums, 0, sizeof lengths / sizeof *lengths);
    tcase_add_test(all, a_plane_is_transposed_and_its_other_rows_are_not_read);
    tcase_add_test(all, a_table_keeps_eleven_bits_over_its_range);
    tcase_add_loop_test(all, repair_gives_what_the_arithmetic_on_each_pixel_does, 0, 2);
#endif
    tcase_set_timeout(all, 600);
    suite_add_tcase(suite, all);
    return suite;
}
