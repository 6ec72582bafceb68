/* A leaky integrator, which steps only on light that came after its last move had settled.
 *
 * So the loop has no delay in its own steps, whatever the camera's and the sensor's, and is stable at any gain up to 1.
 */
#include "tools/bridges/loop/parts.h"

#include "phasediv/clock.h"
#include "tools/cli/common/command.h"

#define QUIET_NS 1000000000 /* results may stay away this long before that is worth a line */

struct integrator {
    struct loop *loop;
    int64_t light_end_ns, result_ns; /* of the last result */
    struct pd_modes dither;          /* the last that was added */
    uint64_t dither_sequence;
    uint64_t output_run_id, output_generation; /* of the last result that had an output */
    bool has_seen_output;
};

/* A sender that states no exposures may have begun one as soon as the one before had ended. */
static int64_t light_start_ns(struct integrator *integrator, const struct pd_coefficients_message *result)
{
    const struct pd_stamp *stamp = &result->stamp;
    const bool shares_clock = pd_endpoint_shares_clock(integrator->loop->link.endpoints.of[ENDPOINT_COEFFICIENTS]);
    const int64_t last_end_ns = integrator->light_end_ns;
    integrator->light_end_ns =
        (shares_clock ? stamp->publication_ns : pd_monotonic_ns()) - pd_age_at_publication_ns(result);
    int64_t start_ns = INT64_MAX, end_ns = 0;
    for (int c = 0; c < (result->channel_count ? result->channel_count : PD_CHANNELS); c++) {
        const struct pd_exposure *one = &stamp->exposures[c];
        if (!stamp->exposure_clock || one->start_ns <= 0 || one->duration_ns <= 0 ||
            one->duration_ns > INT64_MAX - one->start_ns)
            return last_end_ns;
        start_ns = one->start_ns < start_ns ? one->start_ns : start_ns;
        end_ns = one->start_ns + one->duration_ns > end_ns ? one->start_ns + one->duration_ns : end_ns;
    }
    return integrator->light_end_ns - (end_ns - start_ns);
}

static bool is_for_config(const struct drive *drive, const struct pd_coefficients_message *result)
{
    const struct pd_config *config = drive->config;
    const struct pd_modes *modes = &result->coefficients;
    const struct pd_output *output = &result->output;
    if (modes->basis != pd_config_basis(config) || modes->first_mode != PD_FIRST_MODE ||
        modes->count != drive->mode_count || result->basis_file.checksum != config->basis_file.checksum)
        return false;
    if (!output->count) /* as when image motion is lost */
        return !config->output.count || config->output.takes_motion;
    return output->matrix.checksum == config->output.matrix.checksum &&
           (int)output->count == (drive->response ? config->output.count : drive->mode_count);
}

/* A reload may have given the daemon an output that the loop's config lacks. */
static bool lacks_output(struct integrator *integrator, const struct pd_coefficients_message *result)
{
    const struct pd_stamp *stamp = &result->stamp;
    if (!result->output.count)
        return integrator->loop->link.config.output.count ||
               (integrator->has_seen_output && stamp->run_id == integrator->output_run_id &&
                stamp->config_generation == integrator->output_generation);
    integrator->has_seen_output = true;
    integrator->output_run_id = stamp->run_id;
    integrator->output_generation = stamp->config_generation;
    return false;
}

static void add_correction(const struct loop *loop, const struct pd_coefficients_message *result, double *wanted)
{
    const struct mirror *mirror = &loop->mirror;
    const struct limits *limits = &mirror->limits;
    const double rest = limits->low < 0 && limits->high > 0 ? 0 : (limits->low + limits->high) / 2;
    const float *values = result->output.count ? result->output.values : result->coefficients.nm;
    for (int k = 0; k < mirror->count; k++)
        wanted[k] -= loop->leak * (wanted[k] - rest) + (loop->drive.response ? loop->gain * values[k] : 0);
    if (!loop->drive.response)
        drive_add_modes(&loop->drive, values, -loop->gain, wanted, mirror->count);
}

/* The sensor turns its dither round with every result, also with those that were passed over. */
static bool add_dither(struct integrator *integrator, const struct pd_coefficients_message *result, double *wanted)
{
    const struct loop *loop = integrator->loop;
    const struct pd_modes *dither = &result->dither;
    if (dither->count != loop->drive.mode_count || dither->first_mode != PD_FIRST_MODE ||
        (result->stamp.flags & (PD_FLAG_STALE | PD_FLAG_SETTLING)))
        return false;
    double likeness = 0;
    for (int m = 0; m < dither->count; m++)
        likeness += (double)dither->nm[m] * integrator->dither.nm[m];
    const float sign = likeness > 0 && result->stamp.sequence != integrator->dither_sequence + 1 ? -1 : 1;
    for (int m = 0; m < dither->count; m++)
        integrator->dither.nm[m] = sign * dither->nm[m];
    integrator->dither_sequence = result->stamp.sequence;
    drive_add_modes(&loop->drive, integrator->dither.nm, 1, wanted, loop->mirror.count);
    return true;
}

/* Returns why the result corrects nothing, or NULL. */
static const char *step(struct integrator *integrator, const struct pd_coefficients_message *result)
{
    struct loop *loop = integrator->loop;
    struct mirror *mirror = &loop->mirror;
    const bool is_motion_lost = lacks_output(integrator, result);
    if (!is_for_config(&loop->drive, result))
        return "the daemon's modes or matrix are not those of the loop's config; restart the loop with the daemon's";
    const char *objection = link_objection(loop->results, result);
    if (!objection && is_motion_lost)
        objection = "the image's motion is lost";
    double wanted[PD_MAX_OUTPUTS];
    for (int k = 0; k < mirror->count; k++)
        wanted[k] = mirror->commands[k];
    if (!objection)
        add_correction(loop, result, wanted);
    const bool dithers = add_dither(integrator, result, wanted);
    if ((!objection || dithers) && !mirror_step(mirror, wanted))
        return "the step is not finite";
    return objection;
}

static enum pd_status take_turn(struct integrator *integrator, struct pd_error *err)
{
    struct loop *loop = integrator->loop;
    struct pd_message message;
    const enum pd_status received =
        pd_subscriber_newest(loop->results, PD_MESSAGE_COEFFICIENTS, LOOP_WAIT_MS, &message, err);
    if (received != PD_OK && received != PD_ERR_TIMEOUT && received != PD_ERR_INPUT)
        return received;
    const int64_t now_ns = pd_monotonic_ns();
    const struct pd_coefficients_message *result = received == PD_OK ? &message.coefficients : NULL;
    const int64_t start_ns = result ? light_start_ns(integrator, result) : 0;
    integrator->result_ns = result ? now_ns : integrator->result_ns;
    const bool is_quiet = now_ns - integrator->result_ns > QUIET_NS;

    if (!link_is_serving(loop->results)) {
        const bool is_paused = pd_subscriber_daemon(loop->results);
        if (is_paused || is_quiet)
            notice_tell(&loop->notice, is_paused ? "open: " : "holding: ", link_objection(loop->results, NULL));
        return PD_OK;
    }
    const enum pd_status followed = mirror_follow(&loop->mirror, err);
    if (followed != PD_OK && followed != PD_ERR_TIMEOUT)
        return followed;
    if (followed != PD_OK) {
        if (now_ns > loop->mirror.moves.usable_ns)
            notice_tell(&loop->notice, "holding: ", err->message);
    } else if (result && start_ns >= loop->mirror.settled_ns) {
        const char *objection = step(integrator, result);
        if (!(result->stamp.flags & PD_FLAG_SETTLING))
            notice_tell(&loop->notice, objection ? "holding: " : "", objection ? objection : "closed");
    } else if (is_quiet) {
        notice_tell(&loop->notice, "holding: ", link_objection(loop->results, NULL));
    }
    return PD_OK;
}

enum pd_status integrator_run(struct loop *loop, struct pd_error *err)
{
    struct integrator integrator = { .loop = loop, .result_ns = pd_monotonic_ns() };
    while (!command_interrupted())
        PD_TRY(take_turn(&integrator, err));
    return PD_OK;
}
