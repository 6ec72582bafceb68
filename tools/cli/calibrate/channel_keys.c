/* Writes a channel's orientation, defocus and Zernike terms back as the config's keys. */
#include "tools/cli/calibrate/advice.h"

#include <math.h>
#include <string.h>

#include "lib/optics/orders.h"

void channel_set_orientation(config_setting_t *channel, int orientation)
{
    static const struct {
        const char *key;
        int bit;
    } keys[] = { { "transpose", PD_ORIENT_TRANSPOSE }, { "flip_x", PD_ORIENT_FLIP_X }, { "flip_y", PD_ORIENT_FLIP_Y } };
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (orientation & keys[i].bit)
            advice_set_flag(channel, keys[i].key, true);
        else
            advice_remove(channel, keys[i].key);
    }
}

const char *channel_orientation_name(int orientation)
{
    static const char *const names[PD_ORIENTATIONS] = {
        "no flip",
        "flip_x",
        "flip_y",
        "flip_x with flip_y",
        "transpose",
        "transpose with flip_x",
        "transpose with flip_y",
        "transpose with both flips",
    };
    return names[orientation];
}

void channel_get_terms(const config_setting_t *channel, double *terms_nm)
{
    memset(terms_nm, 0, (PD_MAX_MODE + 1) * sizeof *terms_nm);
    const config_setting_t *list = config_setting_get_member(channel, "zernike_nm");
    const char *order_name = "noll";
    enum pd_order order;
    config_setting_lookup_string(channel, "zernike_order", &order_name);
    pd_order_from_name(order_name, &order);
    for (int i = 0; list && i < config_setting_length(list); i++) {
        const config_setting_t *term = config_setting_get_elem(list, (unsigned)i);
        const double index = config_setting_get_float_elem(term, 0);
        const int noll = index >= 1 && index <= PD_MAX_MODE ? pd_order_to_noll(order, (int)index) : 0;
        if (noll >= PD_FIRST_MODE && noll <= PD_MAX_MODE)
            terms_nm[noll] += config_setting_get_float_elem(term, 1) / pd_order_scale(order, noll);
    }
}

void channel_set_terms(config_setting_t *channel, const double *terms_nm)
{
    config_setting_t *list = NULL;
    for (int noll = 0; noll <= PD_MAX_MODE; noll++) {
        if (terms_nm[noll] == 0)
            continue;
        list = list ? list : advice_set_list(channel, "zernike_nm");
        advice_append_pair(config_setting_add(list, NULL, CONFIG_TYPE_LIST), noll, terms_nm[noll]);
    }
    if (list)
        advice_remove(channel, "zernike_order");
}

void channel_scale_defocus_distance(config_setting_t *channel, double factor, double relative_sigma)
{
    advice_scale_number(channel, "defocus_mm", factor, relative_sigma);
    advice_scale_number(channel, "defocus_um", factor, relative_sigma);
    advice_scale_number(channel, "step_mm", factor, relative_sigma);
    advice_scale_number(channel, "step_um", factor, relative_sigma);
}

void channel_scale_defocus_path(config_setting_t *channel, double factor, double relative_sigma)
{
    advice_scale_number(channel, "defocus_waves_pv", factor, relative_sigma);
    advice_scale_number(channel, "defocus_nm_rms", factor, relative_sigma);
    advice_scale_number(channel, "step_waves_pv", factor, relative_sigma);
    advice_scale_number(channel, "step_nm_rms", factor, relative_sigma);
    double terms_nm[PD_MAX_MODE + 1];
    channel_get_terms(channel, terms_nm);
    if (terms_nm[4] == 0)
        return;
    const double sigma_nm = fabs(factor * terms_nm[4]) * relative_sigma;
    terms_nm[4] = advice_round(factor * terms_nm[4], sigma_nm);
    channel_set_terms(channel, terms_nm);
    if (sigma_nm > 0)
        advice_comment(config_setting_get_member(channel, "zernike_nm"), "Z4 +- %.2g", sigma_nm);
}
