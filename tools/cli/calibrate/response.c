/* phasediv calibrate response: the mirror's response matrix, and its inverse for the config's output group. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/estimator/sensor.h"
#include "proto/control/json.h"
#include "tools/cli/calibrate/calibration.h"
#include "tools/cli/calibrate/response_parts.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/report.h"

#define DEFAULT_RELATIVE_CUTOFF 0.02
#define NOTABLE_SCATTER 3.0  /* times the error bars */
#define MOTION_SIGMA_PX 0.05 /* the tracker gives no error bar of its own */

enum { OPTION_POKES = 0x100, OPTION_ZERNIKE, OPTION_CUTOFF, OPTION_NO_TILT };
enum product { PRODUCT_RESPONSE, PRODUCT_MATRIX, PRODUCT_REST, PRODUCTS };

struct job {
    struct calibration calibration;
    int first_zernike; /* 0 unless given */
    double relative_cutoff;
    bool leaves_out_tilt;

    struct poke_table pokes;
    struct pd_sensor *sensor;
    int64_t refused_count, first_refused;
    uint32_t refused_flags;
    int64_t valid_count, swapped_count;
    bool lost_motion, takes_swapped;
    struct pd_response response;
    struct pd_response with_swapped; /* also has the pairs whose only fault is that they look swapped */
    struct pd_inversion inversion;
    double rest_rms_nm;
    double *inverse;
    float *pixels;
    struct calibration_file files[PRODUCTS];
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct job *job = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = state->child_inputs[1] = &job->calibration;
        return 0;
    case OPTION_POKES:
        job->calibration.pokes_path = arg;
        return 0;
    case OPTION_ZERNIKE:
        job->first_zernike = (int)command_parse_integer(state, "--zernike", arg, 1, PD_MAX_MODE);
        return 0;
    case OPTION_CUTOFF:
        job->relative_cutoff = command_parse_real(state, "--cutoff", arg, 1e-6, 0.99);
        return 0;
    case OPTION_NO_TILT:
        job->leaves_out_tilt = true;
        return 0;
    case ARGP_KEY_END:
        if (!job->calibration.pokes_path)
            argp_error(state, "no table of pokes; name one with --pokes FILE");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static enum pd_status read_pokes(struct job *job, struct pd_error *err)
{
    struct poke_table *pokes = &job->pokes;
    const char *path = job->calibration.pokes_path;
    PD_TRY(poke_table_read(pokes, path, err));
    for (int k = 0; k < pokes->column_count && job->first_zernike; k++) {
        if (pokes->are_zernikes && pokes->nolls[k] != job->first_zernike + k)
            return pd_fail(err, PD_ERR_INPUT,
                           "%s: column %d is named Z%d, but --zernike makes it Z%d; leave the option out", path, k + 1,
                           pokes->nolls[k], job->first_zernike + k);
        pokes->nolls[k] = job->first_zernike + k;
    }
    pokes->are_zernikes |= job->first_zernike > 0;

    const int64_t pair_count = pair_source_count(job->calibration.source);
    if (pokes->row_count != pair_count)
        return pd_fail(err, PD_ERR_INPUT, "%s has %d rows of %d commands, but there are %" PRId64 " pairs; %s", path,
                       pokes->row_count, pokes->column_count, pair_count,
                       pokes->column_count == pair_count ? "it looks transposed"
                                                         : "each needs a row, even if it is all zeros");
    PD_TRY(poke_table_centre(pokes, err));
    if (pokes->constant_count == pokes->column_count)
        return pd_fail(err, PD_ERR_INPUT, "%s: every row is the same, so nothing was poked", path);
    return PD_OK;
}

static enum pd_status begin_response(const struct job *job, struct pd_response *response, int mode_count,
                                     struct pd_error *err)
{
    PD_TRY(pd_response_init(response, mode_count, job->pokes.column_count, err));
    for (int k = 0; k < job->pokes.column_count; k++)
        if (job->pokes.is_constant[k])
            pd_response_hold(response, k);
    return PD_OK;
}

static struct flag_list refusal_reasons(const struct job *job)
{
    struct flag_list list = calibration_flag_list(job->refused_flags);
    const size_t length = strlen(list.text);
    if (job->lost_motion)
        snprintf(list.text + length, sizeof list.text - length,
                 "%soutput.motion needs the image's motion, which takes a still scene and pokes within "
                 "motion.range_px and 0.25 rad RMS",
                 length ? "; " : "");
    return list;
}

/* A large poke can cancel the diversity, and look swapped. The other pairs show the channels' order, so such a pair is
 * taken if the response cannot do without it. */
static enum pd_status fit_response(struct job *job, struct pd_error *err)
{
    const int unclear = pd_response_solve(&job->response);
    if (unclear < 0)
        return PD_OK;
    job->takes_swapped = job->swapped_count && pd_response_solve(&job->with_swapped) < 0;
    if (job->takes_swapped) {
        pd_response_free(&job->response);
        job->response = job->with_swapped;
        job->with_swapped = (struct pd_response){ 0 };
        return PD_OK;
    }
    if (job->refused_count)
        return pd_fail(err, PD_ERR_INPUT,
                       "%" PRId64 " of %d pairs are invalid, the first being pair %" PRId64
                       ": %s. The rest do not give the "
                       "response to column %d of %s",
                       job->refused_count, job->pokes.row_count, job->first_refused, refusal_reasons(job).text,
                       unclear + 1, job->calibration.pokes_path);
    return pd_fail(err, PD_ERR_INPUT,
                   "%s: column %d cannot be told from the other columns and the wavefront at rest. Poke each command "
                   "both ways, or add a pair with no poke",
                   job->calibration.pokes_path, unclear + 1);
}

/* Finds a table that cannot work before any time goes into the frames. */
static enum pd_status check_design(struct job *job, struct pd_error *err)
{
    const struct pd_result any = { .valid = true };
    PD_TRY(begin_response(job, &job->response, 1, err));
    for (int row = 0; row < job->pokes.row_count; row++)
        pd_response_add(&job->response, poke_table_row(&job->pokes, row), &any);
    PD_TRY(fit_response(job, err));
    pd_response_free(&job->response);
    return PD_OK;
}

/* Puts the image's motion in place of a scene's tip and tilt, as the output does. False if there is none against the
 * first reference, since a later one may have another origin. */
static bool take_motion(struct pd_result *result, const struct pd_settings *settings, uint32_t *first_reference)
{
    const double tilt_nm_per_px = settings->wavelength_nm / (4 * settings->sampling);
    result->coefficients_nm[0] = result->motion.z2_nm;
    result->coefficients_nm[1] = result->motion.z3_nm;
    result->sigma_nm[0] = result->sigma_nm[1] = (float)(MOTION_SIGMA_PX * tilt_nm_per_px);
    *first_reference = *first_reference ? *first_reference : result->motion.reference;
    return result->motion.status == PD_MOTION_VALID && result->motion.reference == *first_reference;
}

static enum pd_status measure(struct job *job, struct pd_error *err)
{
    struct calibration *calibration = &job->calibration;
    const struct pd_settings *settings = &calibration->instrument.config.settings;
    PD_TRY(begin_response(job, &job->response, settings->last_mode + 1 - PD_FIRST_MODE, err));
    PD_TRY(begin_response(job, &job->with_swapped, job->response.mode_count, err));
    PD_TRY(pd_sensor_create(&job->sensor, settings, calibration->instrument.backend.name, err));
    pd_sensor_set_unknown(job->sensor, PD_UNKNOWN_SIGN);
    calibration->progress = progress_start("pairs", job->pokes.row_count);
    calibration->pair_set.backend = calibration->instrument.backend.name;
    const bool takes_motion = calibration->instrument.config.output.takes_motion && !job->leaves_out_tilt;
    struct pd_result result = { .valid = false }, last_valid = result;
    uint32_t first_reference = 0;
    for (int row = 0; row < job->pokes.row_count; row++) {
        struct pd_pair pair;
        PD_TRY(pair_source_next(calibration->source, &pair, err));
        /* After a refusal the next poke is not held against the last, but what was learnt of the instrument stays. */
        const struct pd_request request = { .next_field = !result.valid };
        PD_TRY(pd_sensor_estimate(job->sensor, &pair, &request, &result, err));
        pd_result_in_fitted_modes(&job->sensor->problem, &job->sensor->memory.errors, &result);
        for (int axis = 0; axis < 2 && job->leaves_out_tilt; axis++)
            result.coefficients_nm[axis] = result.provisional_nm[axis] = result.sigma_nm[axis] = 0;
        job->valid_count += result.valid;
        job->swapped_count += !!(result.flags & PD_FLAG_CHANNELS_SWAPPED);
        if (result.flags == PD_FLAG_CHANNELS_SWAPPED && !takes_motion) { /* it has no error bars of its own */
            memcpy(last_valid.coefficients_nm, result.provisional_nm, sizeof result.provisional_nm);
            pd_response_add(&job->with_swapped, poke_table_row(&job->pokes, row), &last_valid);
        }
        if (result.valid && (!takes_motion || take_motion(&result, settings, &first_reference))) {
            last_valid = result;
            pd_response_add(&job->response, poke_table_row(&job->pokes, row), &result);
            pd_response_add(&job->with_swapped, poke_table_row(&job->pokes, row), &result);
            if (calibration->pair_set.pair_count == 0)
                PD_TRY(pd_pair_set_add(&calibration->pair_set, &pair, pair_source_channel_count(calibration->source),
                                       err));
        } else {
            job->first_refused = job->refused_count++ ? job->first_refused : row;
            job->refused_flags |= result.valid ? 0 : result.flags;
            job->lost_motion |= result.valid;
        }
        progress_update(&calibration->progress, row + 1);
        if (command_interrupted())
            return pd_fail(err, PD_ERR_SYSTEM, "interrupted");
    }
    return PD_OK;
}

static enum pd_status write_values(struct job *job, enum product product, const char *extension, const char *content,
                                   const double *values, int columns, int rows, struct pd_error *err)
{
    for (int i = 0; i < columns * rows; i++)
        job->pixels[i] = (float)values[i];
    const struct pd_frame image = { job->pixels, PD_PIXEL_F32, columns, rows };
    return calibration_write(&job->files[product], extension, content, &image, err);
}

static enum pd_status invert_and_write(struct job *job, struct pd_error *err)
{
    struct pd_response *response = &job->response;
    const int modes = response->mode_count, commands = response->command_count;
    job->inverse = malloc(sizeof *job->inverse * modes * commands);
    job->pixels = malloc(sizeof *job->pixels * modes * commands);
    if (!job->inverse || !job->pixels)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    PD_TRY(pd_response_invert(response, job->relative_cutoff, job->inverse, &job->inversion, err));
    for (int mode = PD_FIRST_BASIS_MODE; mode < PD_FIRST_MODE + modes; mode++)
        job->rest_rms_nm = hypot(job->rest_rms_nm, response->rest_nm[mode - PD_FIRST_MODE]);
    pd_response_to_basis(response, job->inverse, &job->sensor->problem.sampler.modes);
    PD_TRY(write_values(job, PRODUCT_RESPONSE, NULL, "nm RMS for a command of 1; rows are modes from 2",
                        response->matrix_nm, commands, modes, err));
    PD_TRY(write_values(job, PRODUCT_RESPONSE, "SIGMA", "the uncertainty of each entry", response->sigma_nm, commands,
                        modes, err));
    PD_TRY(write_values(job, PRODUCT_RESPONSE, "REST_COMMANDS", "the median of each column of the pokes",
                        job->pokes.rest, commands, 1, err));
    PD_TRY(write_values(job, PRODUCT_MATRIX, NULL, "commands for 1 nm RMS; columns are modes from 2", job->inverse,
                        modes, commands, err));
    return write_values(job, PRODUCT_REST, NULL, "nm RMS at the median commands; columns are modes from 2",
                        response->rest_nm, modes, 1, err);
}

static void describe_files(struct job *job)
{
    struct advice *advice = &job->calibration.advice;
    const struct pd_response *response = &job->response;
    const struct poke_table *pokes = &job->pokes;
    double min = INFINITY, max = -INFINITY;
    for (int k = 0; k < pokes->column_count; k++) {
        min = fmin(min, pokes->rest[k]);
        max = fmax(max, pokes->rest[k]);
    }
    advice_add_finding(
        advice,
        "%s has the response to %d commands, from %" PRId64
        " pairs. %s has the wavefront at rest, with each command at its median: %.1f nm RMS from mode 4 on.",
        job->files[PRODUCT_RESPONSE].path, response->command_count, response->pair_count, job->files[PRODUCT_REST].path,
        job->rest_rms_nm);
    if (job->leaves_out_tilt)
        advice_add_finding(advice,
                           "Tip and tilt were left out: the matrix neither corrects them nor avoids making them.");
    if (min != 0 || max != 0)
        advice_add_finding(advice, "Those medians are from %g to %g, and the matrix gives changes from them.", min,
                           max);
    if (pokes->constant_count)
        advice_add_finding(advice, "Columns that never change get rows of zeros in the matrix: %d of %d.",
                           pokes->constant_count, pokes->column_count);
    json_object_update_new(advice->figures,
                           json_pack("{so so so}", "response_file", json_text(job->files[PRODUCT_RESPONSE].path),
                                     "matrix_file", json_text(job->files[PRODUCT_MATRIX].path), "rest_file",
                                     json_text(job->files[PRODUCT_REST].path)));
}

static void describe_fit(struct job *job)
{
    struct advice *advice = &job->calibration.advice;
    const struct pd_response *response = &job->response;
    const struct pd_inversion *inversion = &job->inversion;
    const int64_t left_out = job->pokes.row_count - response->pair_count;
    if (job->refused_count)
        advice_add_finding(advice, "Invalid pairs%s: %" PRId64 ", the first being pair %" PRId64 ": %s.",
                           job->takes_swapped ? "" : " were left out", job->refused_count, job->first_refused,
                           refusal_reasons(job).text);
    if (job->swapped_count)
        advice_add_finding(
            advice,
            "Most pairs show the channels in the right order, so a poke cancels the diversity in those that look "
            "swapped. %s",
            job->takes_swapped
                ? "The response needs them, and takes them as they were fitted. Smaller pokes would confirm it."
                : "Smaller pokes would keep them.");
    if (isfinite(response->scatter_nm))
        advice_add_finding(
            advice, "The pairs lie %.2g nm RMS from that straight line, with error bars of %.2g nm.%s",
            response->scatter_nm, response->noise_nm,
            response->scatter_nm > NOTABLE_SCATTER * response->noise_nm
                ? " The bench drifts, the mirror is not linear or had not settled, or the table is out of step "
                  "with the frames."
                : "");
    advice_add_finding(advice, "The inverse keeps %d singular values, down to %.2g of the largest.%s", inversion->kept,
                       inversion->weakest_share,
                       inversion->lost_in_noise ? " The next are lost in the noise: poke harder to keep them." : "");
    json_object_update_new(advice->figures,
                           json_pack("{sI sI sf so? si}", "pairs", (json_int_t)response->pair_count, "invalid_pairs",
                                     (json_int_t)left_out, "noise_nm", response->noise_nm, "scatter_nm",
                                     json_real(response->scatter_nm), "singular_values", inversion->kept));
}

/* Sets *changes_readings if the advice changes how the sensor reads a wavefront. */
static enum pd_status check_pupil(struct job *job, bool *changes_readings, struct pd_error *err)
{
    struct advice *advice = &job->calibration.advice;
    const struct pd_config *config = &job->calibration.instrument.config;
    const struct pd_settings *settings = &config->settings;
    if (!job->pokes.are_zernikes || !pd_has_noll_modes(settings)) {
        advice_add_finding(
            advice, "No verdict on the sign or the pupil: that takes pokes of Zernike terms, named so in the table or "
                    "by --zernike, and a config without estimator.basis_file or segments_file.");
        if (!pd_has_noll_modes(settings))
            pupil_check_basis(advice, &job->response, &job->sensor->problem.sampler.modes,
                              job->pokes.are_zernikes ? job->pokes.nolls : NULL);
        return PD_OK;
    }
    const bool has_tilts =
        (settings->object == PD_OBJECT_POINT || config->output.takes_motion) && !job->leaves_out_tilt;
    const struct pd_pupil_match match = pd_match_pupil(&job->response, job->pokes.nolls, has_tilts ? PD_FIRST_MODE : 4);
    *changes_readings = pupil_check_report(advice, &match) && job->inversion.kept > 0;
    return *changes_readings ? pupil_check_correct(advice, settings, &match, &job->calibration.pair_set, err) : PD_OK;
}

static enum pd_status advise(struct job *job, struct pd_error *err)
{
    struct advice *advice = &job->calibration.advice;
    const struct pd_config *config = &job->calibration.instrument.config;
    bool changes_readings = false;
    PD_TRY(check_pupil(job, &changes_readings, err));
    describe_fit(job);
    if (job->inversion.kept == 0) {
        advice->inconclusive = true;
        advice_add_finding(advice,
                           "No response stands clear of the noise. Check that the mirror moved, or poke harder.");
    }
    if (advice->inconclusive) {
        advice_add_finding(advice, "No file was written.");
        return PD_OK;
    }
    describe_files(job);
    if (changes_readings) {
        advice_add_finding(
            advice, "These files suit only the config as it was, as does any earlier matrix or reference. Put the "
                    "lines below in, and run this again on the same frames.");
        return PD_OK;
    }

    config_setting_t *output = advice_group(advice, "output");
    if (config->files[PD_FILE_REFERENCE].path && config->output.reference_first_mode != PD_FIRST_MODE)
        advice_add_finding(
            advice, "The matrix starts at mode %d, and output.reference_file at mode %d: make that start at %d too.",
            PD_FIRST_MODE, config->output.reference_first_mode, PD_FIRST_MODE);
    advice_set_number(output, "first_mode", PD_FIRST_MODE);
    PD_TRY(advice_set_path(advice, output, "matrix_file", job->files[PRODUCT_MATRIX].path, err));
    advice_comment(config_setting_get_member(output, "matrix_file"),
                   "gives the commands that would make the wavefront: subtract them");
    return PD_OK;
}

static enum pd_status run(struct job *job, struct pd_error *err)
{
    static const char *const names[PRODUCTS] = { "response", "matrix", "rest" };
    struct calibration *calibration = &job->calibration;
    PD_TRY(calibration_begin(calibration, err));
    PD_TRY(pair_source_open(&calibration->source, &calibration->files, &calibration->instrument.config.settings, err));
    PD_TRY(read_pokes(job, err));
    PD_TRY(check_design(job, err));
    for (int product = 0; product < PRODUCTS; product++)
        PD_TRY(calibration_create(calibration, names[product], &job->files[product], err));
    PD_TRY(measure(job, err));
    if (pd_looks_swapped(job->swapped_count, job->valid_count)) {
        calibration_report_swap(&calibration->advice);
        return PD_OK;
    }
    PD_TRY(fit_response(job, err));
    /* Motion counts from a frame of this recording, which a later sensor does not have. */
    if (calibration->instrument.config.output.takes_motion)
        job->response.rest_nm[0] = job->response.rest_nm[1] = 0;
    PD_TRY(invert_and_write(job, err));
    PD_TRY(advise(job, err));
    for (int product = 0; product < PRODUCTS && !calibration->advice.inconclusive; product++)
        PD_TRY(pd_fits_commit(&job->files[product].writer, err));
    return PD_OK;
}

int calibrate_response(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "pokes", OPTION_POKES, "TABLE", 0,
          "What was on the mirror, as text or a FITS image: a row for each pair, and a column for each actuator or "
          "mode",
          0 },
        { "zernike", OPTION_ZERNIKE, "J", 0,
          "The columns are Zernike terms, from Noll index J on. A heading such as 'Z4 Z7 Z8' says the same", 0 },
        { "cutoff", OPTION_CUTOFF, "SHARE", 0,
          "The inverse leaves out singular values under this share of the largest (default: 0.02)", 0 },
        { "no-tilt", OPTION_NO_TILT, 0, 0,
          "Leave out tip and tilt, as when the source wanders or another mirror corrects them", 0 },
        { 0 },
    };
    static const struct argp_child children[] = { { .argp = &calibration_argp },
                                                  { .argp = &calibration_prefix_argp },
                                                  { 0 } };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "-c CFG --pokes TABLE FILE...",
        .doc = "Measures how the modes respond to a mirror's commands, and inverts that for a loop. Pokes of Zernike "
               "terms also show a wrong sign of defocus, and a flipped or turned pupil.\v"
               "Any pattern of pokes will do: each command both ways, each once after a pair with none, or all at once "
               "in a Hadamard pattern. The files written are PREFIX-response.fits, its inverse PREFIX-matrix.fits, and "
               "the wavefront with each command at its median, PREFIX-rest.fits.\n\n"
               "Examples:\n"
               "  phasediv calibrate response -c sensor.cfg --pokes pokes.txt poked.fits\n"
               "  phasediv calibrate response -c sensor.cfg --pokes z.fits --zernike 4 p*.fits",
        .children = children,
    };
    struct job job = { .relative_cutoff = DEFAULT_RELATIVE_CUTOFF };
    if (argp_parse(&argp, argc, argv, 0, NULL, &job) != 0)
        return COMMAND_EXIT_USAGE;

    struct pd_error err = { 0 };
    const enum pd_status status = run(&job, &err);
    for (int product = 0; product < PRODUCTS; product++)
        pd_fits_discard(&job.files[product].writer);
    free(job.pixels);
    free(job.inverse);
    pd_response_free(&job.response);
    pd_response_free(&job.with_swapped);
    pd_sensor_destroy(&job.sensor);
    poke_table_free(&job.pokes);
    return calibration_finish(&job.calibration, status, &err);
}
