/* Says whether the sensor reads Zernike pokes with their own signs and axes, and gives the keys that make it. */
#include "tools/cli/calibrate/response_parts.h"

#include <math.h>

#include "lib/calibrate/pair_set.h"
#include "lib/optics/zernike.h"
#include "tools/cli/calibrate/advice.h"

#define NOTABLE_ANGLE_DEG 1.0
#define NOTABLE_GAIN_ERROR 0.15
#define MIN_SEEN_SHARE 0.5
#define MIN_DIAGONAL_FRACTION 0.7 /* of a poke's whole response */

/* A wrong sign reads every wavefront as its twin, the diversity included. */
static void change_diversity(config_setting_t *channel, bool negates_even, struct pd_isometry turn)
{
    double before_nm[PD_MAX_MODE + 1], after_nm[PD_MAX_MODE + 1] = { 0 };
    channel_get_terms(channel, before_nm);
    for (int noll = PD_FIRST_MODE; noll <= PD_MAX_ZERNIKE; noll++) {
        double same, other;
        const int partner = pd_isometry_apply_to_mode(turn, noll, &same, &other);
        const double nm = negates_even && pd_zernike_order(noll) % 2 == 0 ? -before_nm[noll] : before_nm[noll];
        after_nm[noll] += same * nm;
        after_nm[partner] += other * nm;
    }
    if (negates_even) {
        channel_scale_defocus_path(channel, -1, 0);
        channel_scale_defocus_distance(channel, -1, 0);
    }
    channel_set_terms(channel, after_nm);
}

static struct pd_pupil_image turned_image(struct pd_pupil_image image, struct pd_isometry turn)
{
    const struct pd_isometry flip = { image.flip != PD_FLIP_NONE, image.flip == PD_FLIP_X ? 180 : 0 };
    const struct pd_isometry now =
        pd_isometry_compose(pd_isometry_compose(flip, (struct pd_isometry){ false, image.rotation_deg }), turn);
    image.flip = now.mirrored ? PD_FLIP_Y : PD_FLIP_NONE;
    image.rotation_deg = now.angle_deg;
    return image;
}

/* The image was drawn either as the frames show the pupil, and must turn with the sensor's axes, or on the mirror's
 * axes, and must stay. On the axes as they still are, an image that stays is one that is turned back. */
static enum pd_status place_pupil_image(struct advice *advice, const struct pd_settings *settings,
                                        struct pd_isometry turn, const struct pd_pair_set *pair_set,
                                        struct pd_error *err)
{
    struct pd_settings turned_back = *settings;
    turned_back.pupil = turned_image(settings->pupil, pd_isometry_inverse(turn));
    struct pd_trial_solution carried, left;
    PD_TRY(pd_pair_set_solve(pair_set, 1, settings, PD_TRIAL_POOLED, 0, &carried, err));
    PD_TRY(pd_pair_set_solve(pair_set, 1, &turned_back, PD_TRIAL_POOLED, 0, &left, err));
    if (left.fitted_count && (!carried.fitted_count || left.misfit < carried.misfit)) {
        advice_add_finding(advice,
                           "The pupil's image stays as it is: that gives a misfit of %.3g, and turning it along %.3g.",
                           left.misfit, carried.misfit);
        return PD_OK;
    }
    const struct pd_pupil_image image = turned_image(settings->pupil, turn);
    config_setting_t *optics = advice_group(advice, "optics");
    advice_set_text(optics, "pupil_flip", image.flip == PD_FLIP_Y ? "y" : "none");
    advice_comment(advice_set_number(optics, "pupil_rotation_deg", image.rotation_deg),
                   "keeps the image where the frames show the pupil");
    return PD_OK;
}

static bool has_wrong_sign(const struct pd_pupil_match *match)
{
    return match->knows_sign && match->sign_is_wrong;
}

/* The orientation that brings the sensor's axes nearest to the mirror's. */
static int needed_orientation(const struct pd_pupil_match *match)
{
    return match->knows_isometry ? pd_nearest_orientation(pd_isometry_inverse(match->isometry)) : 0;
}

/* Turns the sensor's axes, and with them all that the config gives on those axes. */
enum pd_status pupil_check_correct(struct advice *advice, const struct pd_settings *settings,
                                   const struct pd_pupil_match *match, const struct pd_pair_set *pair_set,
                                   struct pd_error *err)
{
    const bool sign_is_wrong = has_wrong_sign(match);
    const int orientation = needed_orientation(match);
    const struct pd_isometry turn = pd_isometry_of_orientation(orientation);
    for (int c = 0; c < pd_camera_channels(settings); c++) {
        config_setting_t *channel = advice_channel(advice, c);
        const struct pd_isometry camera = pd_isometry_of_orientation(settings->channels[c].orientation);
        change_diversity(channel, sign_is_wrong, turn);
        if (orientation)
            channel_set_orientation(channel, pd_nearest_orientation(pd_isometry_compose(camera, turn)));
        advice_scale_number(channel, "rotation_deg", turn.mirrored ? -1 : 1, 0);
    }
    if (orientation & PD_ORIENT_TRANSPOSE && pd_frame_height_px(settings) != settings->frame_px)
        advice_append_pair(advice_set_list(advice_group(advice, "frame"), "size"), pd_frame_height_px(settings),
                           settings->frame_px);
    /* The twin's pupil is turned by half. */
    const struct pd_isometry pupil_turn =
        pd_isometry_compose((struct pd_isometry){ false, sign_is_wrong ? 180 : 0 }, turn);
    return settings->pupil.amplitude ? place_pupil_image(advice, settings, pupil_turn, pair_set, err) : PD_OK;
}

static void report_sign(struct advice *advice, const struct pd_pupil_match *match)
{
    if (!match->knows_sign)
        advice_add_finding(advice, "These pokes cannot tell the sign of the defocus. Poke Z4 too.");
    else if (match->sign_is_wrong)
        advice_add_finding(
            advice, "WRONG: the sign of the defocus. The sensor reads a poke of Z4, and of every even mode, negated.");
    else
        advice_add_finding(advice, "The sign of the defocus is right.");
}

static void report_orientation(struct advice *advice, const struct pd_pupil_match *match)
{
    static const char *const looks[PD_ORIENTATIONS] = {
        NULL,
        "flipped in x",
        "flipped in y",
        "turned by half",
        "flipped about the diagonal, with x and y exchanged",
        "turned by a quarter, from +x towards -y",
        "turned by a quarter, from +x towards +y",
        "flipped about the other diagonal",
    };
    if (!match->knows_isometry) {
        advice_add_finding(advice,
                           "These pokes cannot tell whether the pupil is flipped or turned. Poke Z4, Z7 and Z8.");
        return;
    }
    const int orientation = needed_orientation(match);
    if (orientation)
        advice_add_finding(advice, "WRONG: the pupil's orientation. The sensor sees the mirror %s.",
                           looks[orientation]);
    else
        advice_add_finding(advice, "The pupil's orientation is right.");
    const double left_deg = pd_isometry_compose(match->isometry, pd_isometry_of_orientation(orientation)).angle_deg;
    if (fabs(left_deg) > fmax(NOTABLE_ANGLE_DEG, 3 * match->angle_sigma_deg))
        advice_add_finding(advice, "%s turned by %.1f +- %.1f degrees from +x towards +y, which the matrix takes up.",
                           orientation ? "With that put right, the mirror is still" : "But the mirror is", left_deg,
                           match->angle_sigma_deg);
    json_object_update_new(advice->figures,
                           json_pack("{sb so}", "pupil_is_mirrored", match->isometry.mirrored, "pupil_rotation_deg",
                                     advice_measurement(match->isometry.angle_deg, match->angle_sigma_deg)));
}

bool pupil_check_report(struct advice *advice, const struct pd_pupil_match *match)
{
    if (match->poke_count == 0) {
        advice_add_finding(
            advice, "No verdict on the sign or the pupil: the sensor measures none of the modes that were poked.");
        return false;
    }
    if (!match->explains) {
        advice->inconclusive = true;
        advice_add_finding(
            advice,
            "No sign, flip or rotation turns the pokes into what was measured: the best has a correlation of "
            "%.2f. Check that the modes are numbered as Noll's, that the table's rows are in the pairs' order, "
            "and that the pokes stand well above the noise.",
            match->correlation);
        return false;
    }
    report_sign(advice, match);
    report_orientation(advice, match);
    const bool sign_is_wrong = has_wrong_sign(match);
    if (match->knows_sign)
        json_object_set_new(advice->figures, "sign_is_wrong", json_boolean(sign_is_wrong));
    json_object_set_new(advice->figures, "gain", advice_measurement(match->gain, match->gain_sigma));
    advice_add_finding(
        advice, "A poke of 1 reads as %.7g +- %.2g nm RMS.%s", advice_round(match->gain, match->gain_sigma),
        match->gain_sigma,
        fabs(match->gain / 2 - 1) < NOTABLE_GAIN_ERROR ? " That suits pokes given as surface, which reflection doubles."
        : fabs(match->gain - 1) > NOTABLE_GAIN_ERROR   ? " If the pokes are in nm RMS of path, check the mirror's "
                                                         "calibration, and how much of it the pupil covers."
                                                       : "");
    if (sign_is_wrong)
        advice_add_finding(
            advice,
            "This takes the mirror's own sign on trust. If its commands are negated instead, the defocus is "
            "right and the pupil is turned by half from what is said above. No poke can tell the two apart, and "
            "the lines below make the sensor agree with the mirror either way.");
    return sign_is_wrong || needed_orientation(match);
}

void pupil_check_basis(struct advice *advice, const struct pd_response *response, const struct pd_fitted_modes *fitted,
                       const int *modes)
{
    const int commands = response->command_count, end_mode = PD_FIRST_MODE + response->mode_count;
    if (!modes && commands != end_mode - PD_FIRST_BASIS_MODE)
        return;
    int mismatch_count = 0, first_mismatch = 0;
    for (int k = 0; k < commands; k++) {
        const int own = modes ? modes[k] : PD_FIRST_BASIS_MODE + k;
        if (response->is_held[k] || own < PD_FIRST_BASIS_MODE || own >= end_mode)
            continue;
        double seen_share = 0, norm_nm = 0; /* a poke of a dependent mode is shared with the others */
        for (int i = PD_FIRST_BASIS_MODE - PD_FIRST_MODE; i <= fitted->last_mode - PD_FIRST_MODE; i++) {
            const int entry = i * response->mode_count + own - PD_FIRST_MODE;
            seen_share += (double)fitted->to_basis[entry] * fitted->to_fitted[entry];
        }
        if (seen_share < MIN_SEEN_SHARE)
            continue;
        for (int mode = PD_FIRST_BASIS_MODE; mode < end_mode; mode++)
            norm_nm = hypot(norm_nm, response->matrix_nm[(mode - PD_FIRST_MODE) * commands + k]);
        if (response->matrix_nm[(own - PD_FIRST_MODE) * commands + k] <
            MIN_DIAGONAL_FRACTION * sqrt(seen_share) * norm_nm)
            first_mismatch = mismatch_count++ ? first_mismatch : k;
    }
    if (mismatch_count)
        advice_add_finding(
            advice,
            "WARNING: if the columns are the basis's own modes, %d of them read negated or as other modes, the "
            "first being column %d. The sign of the defocus or the pupil's orientation is then wrong: find out "
            "which with Zernike pokes, and a config without estimator.basis_file or segments_file.",
            mismatch_count, first_mismatch + 1);
}
