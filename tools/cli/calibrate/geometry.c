/* phasediv calibrate geometry: each channel's orientation, origin, scale and rotation against a reference channel. */
#include <math.h>
#include <string.h>

#include "lib/calibrate/geometry_fit.h"
#include "lib/optics/optics.h"
#include "tools/cli/calibrate/advice.h"
#include "tools/cli/calibrate/calibration.h"
#include "tools/cli/common/command.h"

/* Resampling costs time and a little of the frame, so it is advised only for what is both real and large enough to
 * matter: this far at the frame's edge. */
#define MIN_SIGMAS 3.0
#define MIN_DISPLACEMENT_LAMBDA_D 0.04

/* One channel against another, as a sensor of those two alone would have them. */
struct comparison {
    struct advice *advice;
    int reference, channel;
    struct pd_settings settings;
    struct pd_geometry_fit fit;
    json_t *figures;
};

static void report_no_match(const struct comparison *comparison)
{
    struct advice *advice = comparison->advice;
    advice->inconclusive = true;
    advice_add_finding(
        advice,
        "In none of the eight orientations do channels %d and %d show the same %s. Check that both have light, that "
        "the frames pair up as they should, and that each channel's origin is right to a third of the frame.",
        comparison->reference, comparison->channel,
        comparison->settings.object == PD_OBJECT_POINT ? "source" : "scene");
}

static void report_tie(const struct comparison *comparison)
{
    struct advice *advice = comparison->advice;
    const struct pd_geometry_fit *fit = &comparison->fit;
    const struct pd_settings *settings = &comparison->settings;
    char names[256] = "";
    for (int orientation = 0; orientation < PD_ORIENTATIONS; orientation++)
        if (fit->candidates >> orientation & 1)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", names[0] ? "; " : "",
                     channel_orientation_name(orientation));
    advice->inconclusive = true;
    advice_add_finding(advice, "These frames cannot tell channel %d's orientation. These fit about equally well: %s.",
                       comparison->channel, names);
    if (fit->misfits[fit->best] > 2 * settings->gates.trusted_misfit)
        advice_add_finding(advice, "Even the best has a misfit of %.3g, which hides their differences.",
                           fit->misfits[fit->best]);
    advice_add_finding(advice,
                       settings->object == PD_OBJECT_POINT
                           ? "The source is too nearly symmetric. Record it at three places or more that are far apart "
                             "and not in a line, or put coma on the mirror."
                           : "The scene is too nearly symmetric, or has too little structure. Record another, or move "
                             "it between pairs.");
}

static void advise_orientation(const struct comparison *comparison)
{
    struct advice *advice = comparison->advice;
    const struct pd_geometry_fit *fit = &comparison->fit;
    const int configured = comparison->settings.channels[1].orientation;
    const char *name = channel_orientation_name(fit->best), *same = fit->best == configured ? ", as in the config" : "";
    if (fit->misfits[fit->best] > 0)
        advice_add_finding(advice,
                           "Channel %d takes %s%s. That gives a misfit of %.3g, and the next best orientation %.3g.",
                           comparison->channel, name, same, fit->misfits[fit->best], fit->misfits[fit->runner_up]);
    else
        advice_add_finding(
            advice,
            "Channel %d takes %s%s. That leaves %.2g%% of the images' structure unexplained, and the next best "
            "orientation %.3g%%.",
            comparison->channel, name, same, 100 * fit->alignments[fit->best].unexplained_share,
            fit->runner_up < 0 ? 100 : 100 * fit->alignments[fit->runner_up].unexplained_share);
    if (fit->best != configured)
        channel_set_orientation(advice_channel(advice, comparison->channel), fit->best);
    json_object_set_new(comparison->figures, "orientation",
                        json_pack("{sb sb sb}", "transpose", fit->best & PD_ORIENT_TRANSPOSE, "flip_x",
                                  fit->best & PD_ORIENT_FLIP_X, "flip_y", fit->best & PD_ORIENT_FLIP_Y));
}

static void advise_origin(const struct comparison *comparison)
{
    struct advice *advice = comparison->advice;
    const struct pd_geometry_fit *fit = &comparison->fit;
    const struct pd_settings *settings = &comparison->settings;
    const struct pd_alignment *alignment = &fit->alignments[fit->best];
    advice_add_finding(advice, "Once oriented, its image lies (%+.1f, %+.1f) px from channel %d's.",
                       alignment->shift_x_px, alignment->shift_y_px, comparison->reference);
    if (fit->has_moved) {
        config_setting_t *origin = advice_set_list(advice_channel(advice, comparison->channel), "origin");
        advice_append_pair(origin, fit->channel.origin_x_px, fit->channel.origin_y_px);
        advice_comment(origin, "leaves (%+.1f, %+.1f) px, which the sensor fits", fit->shift_x_px, fit->shift_y_px);
    }
    const double left_px = fmax(fabs(fit->shift_x_px), fabs(fit->shift_y_px));
    if (left_px > fmin(settings->frame_px, pd_frame_height_px(settings)) / 4)
        advice_add_finding(
            advice,
            "There is no room to move its cut that far, and the sensor fits only a quarter of the frame. "
            "Move channel %d's origin the other way, or the camera.",
            comparison->reference);
    else if (!fit->has_moved)
        advice_add_finding(advice, "The sensor fits that shift itself.");
    json_object_set_new(comparison->figures, "shift_px",
                        json_pack("[ff]", alignment->shift_x_px, alignment->shift_y_px));
    json_object_set_new(comparison->figures, "origin",
                        json_pack("[ii]", fit->channel.origin_x_px, fit->channel.origin_y_px));
}

static bool agrees_with(const struct pd_alignment *found, double scale, double rotation_deg)
{
    return hypot((found->scale - scale) / found->scale_sigma,
                 (found->rotation_deg - rotation_deg) / found->rotation_sigma_deg) < MIN_SIGMAS;
}

static bool is_negligible(const struct pd_settings *settings, double scale_error, double rotation_deg)
{
    const double edge_lambda_d = fmax(settings->frame_px, pd_frame_height_px(settings)) / 2 / settings->sampling;
    return hypot(scale_error, rotation_deg * M_PI / 180) * edge_lambda_d < MIN_DISPLACEMENT_LAMBDA_D;
}

static void advise_warp(const struct comparison *comparison)
{
    struct advice *advice = comparison->advice;
    const struct pd_geometry_fit *fit = &comparison->fit;
    const struct pd_settings *settings = &comparison->settings;
    const struct pd_alignment *found = &fit->alignments[fit->best];
    config_setting_t *channel = advice_channel(advice, comparison->channel);
    if (!found->spans_field) {
        advice_add_finding(advice,
                           "Its scale and rotation cannot be told from light in one spot. To measure them, record the "
                           "source at several places that are far apart.");
        return;
    }
    json_object_set_new(comparison->figures, "scale", advice_measurement(found->scale, found->scale_sigma));
    json_object_set_new(comparison->figures, "rotation_deg",
                        advice_measurement(found->rotation_deg, found->rotation_sigma_deg));
    const double scale = advice_round(found->scale, found->scale_sigma);
    const double rotation_deg = advice_round(found->rotation_deg, found->rotation_sigma_deg);
    advice_add_finding(advice, "Its scale is %.7g +- %.2g, and it is turned by %g +- %.2g degrees.", scale,
                       found->scale_sigma, rotation_deg + 0.0, found->rotation_sigma_deg);

    const struct pd_channel *given = &settings->channels[1];
    const double given_scale = given->scale != 0 ? given->scale : 1;
    if (fabs(scale - 1) > PD_MAX_SCALE_ERROR || fabs(rotation_deg) > PD_MAX_ROTATION_DEG) {
        advice->inconclusive = true;
        advice_add_finding(advice, "The sensor corrects at most %g%% and %g degrees: adjust the camera.",
                           100 * PD_MAX_SCALE_ERROR, PD_MAX_ROTATION_DEG);
    } else if ((given_scale != 1 || given->rotation_deg != 0) && agrees_with(found, given_scale, given->rotation_deg)) {
        advice_add_finding(advice, "That agrees with the config's scale and rotation, which stay.");
    } else if (agrees_with(found, 1, 0) || is_negligible(settings, scale - 1, rotation_deg)) {
        advice_add_finding(
            advice, is_negligible(settings, found->scale_sigma, found->rotation_sigma_deg)
                        ? "That needs no correction."
                        : "That is too uncertain to tell whether a correction would help. Record more light, more "
                          "pairs, or finer structure.");
        advice_remove(channel, "scale");
        advice_remove(channel, "rotation_deg");
    } else if (pd_subsamples_of(settings) > 1) {
        advice_add_finding(advice, "The sensor cannot resample pixels this coarse. Keep the source near the frame's "
                                   "centre, and adjust the camera if that is over 1%% or 1 degree.");
    } else {
        advice_comment(advice_set_number(channel, "scale", scale), "+- %.2g", found->scale_sigma);
        advice_comment(advice_set_number(channel, "rotation_deg", rotation_deg), "+- %.2g", found->rotation_sigma_deg);
    }
}

static bool can_compare(const struct pd_settings *settings, int first, int second)
{
    const struct pd_settings two = pd_settings_of_two(settings, first, second);
    return pd_settings_check(&two, NULL, NULL) == PD_OK;
}

/* Puts what it finds into `settings`, so that the channel can then be another's reference. */
static enum pd_status compare(struct calibration *calibration, struct pd_settings *settings, int reference, int channel,
                              json_t *figures, struct pd_error *err)
{
    struct comparison comparison = { .advice = &calibration->advice,
                                     .reference = reference,
                                     .channel = channel,
                                     .settings = pd_settings_of_two(settings, reference, channel),
                                     .figures = figures };
    const struct pd_geometry_fit *fit = &comparison.fit;
    const struct pd_pair_set pairs = pd_pair_set_of_two(&calibration->pair_set, reference, channel);
    PD_TRY(pd_fit_geometry(&pairs, &comparison.settings, &comparison.fit, err));
    json_object_set_new(figures, "reference_channel", json_integer(reference));
    /* In a stack, the plane that the config takes for the sharpest often is not. */
    if (fit->looks_swapped && settings->channel_count == 2) {
        calibration_report_swap(comparison.advice);
    } else if (!fit->candidates) {
        report_no_match(&comparison);
    } else if (fit->candidates != 1u << fit->best) {
        report_tie(&comparison);
    } else {
        advise_orientation(&comparison);
        advise_origin(&comparison);
        advise_warp(&comparison);
        settings->channels[channel] = fit->channel;
    }
    return PD_OK;
}

static enum pd_status compare_all(struct calibration *calibration, struct pd_error *err)
{
    struct pd_settings settings = calibration->instrument.config.settings;
    const struct pd_diversity diversity = pd_diversity_of(&settings);
    const int count = settings.channel_count;
    json_t *list = json_array();
    json_object_set_new(calibration->advice.figures, "channels", list);
    int reference = 0;
    for (int c = 0; c < count; c++) {
        json_array_append_new(list, json_object());
        reference = count > 2 && diversity.rms_nm[c] < diversity.rms_nm[reference] ? c : reference;
    }
    /* A channel with nearly the reference's diversity makes no sensor with it. It waits, and takes the channel that
     * differs most from it. */
    bool is_near[PD_MAX_CHANNELS] = { false };
    for (int c = 0; c < count; c++) {
        is_near[c] = c != reference && !can_compare(&settings, reference, c);
        if (c != reference && !is_near[c])
            PD_TRY(compare(calibration, &settings, reference, c, json_array_get(list, (size_t)c), err));
    }
    const int farthest = diversity.ends[diversity.rms_nm[diversity.ends[1]] > diversity.rms_nm[diversity.ends[0]]];
    for (int c = 0; c < count; c++)
        if (is_near[c])
            PD_TRY(compare(calibration, &settings, c == farthest ? reference : farthest, c,
                           json_array_get(list, (size_t)c), err));
    if (count == 2)
        json_object_update(calibration->advice.figures, json_array_get(list, 1));
    return PD_OK;
}

static enum pd_status run(struct calibration *calibration, struct pd_settings *any_frames, struct pd_error *err)
{
    PD_TRY(calibration_begin(calibration, err));
    if (pd_camera_channels(&calibration->instrument.config.settings) == 1) {
        advice_add_finding(&calibration->advice, "There is one channel, so there is nothing to align.");
        return PD_OK;
    }
    *any_frames = calibration_any_frames(calibration);
    PD_TRY(calibration_record(calibration, any_frames, err));
    return compare_all(calibration, err);
}

int calibrate_geometry(int argc, char **argv)
{
    static const struct argp_child children[] = { { .argp = &calibration_argp }, { 0 } };
    static const struct argp argp = {
        .args_doc = "-c CFG FILE...",
        .doc = "Finds how each channel lies against a reference: its orientation, origin, scale and rotation.\v"
               "The reference is channel 0 of two, or the least defocused of more. The planes of one camera need none "
               "of this. "
               "One pair of a scene is enough. Record a point source at three places or more, far apart and not in a "
               "line. At one place it gives no scale or rotation, and the orientation only if it has coma. At most 16 "
               "pairs are used, from all over the files.\n\n"
               "Examples:\n"
               "  phasediv calibrate geometry -c solar.cfg focused.fits defocused.fits\n"
               "  phasediv calibrate geometry -c bench.cfg left.fits right.fits top.fits",
        .children = children,
    };
    struct calibration calibration = { 0 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &calibration) != 0)
        return COMMAND_EXIT_USAGE;
    struct pd_settings any_frames;
    struct pd_error err = { 0 };
    return calibration_finish(&calibration, run(&calibration, &any_frames, &err), &err);
}
