/* Renumbers and rescales Zernike coefficients for a reader who is used to another order than Noll's. */
#include "tools/cli/common/shown_modes.h"

#include <math.h>

enum { OPTION_ORDER = 0x1200 };

static enum pd_order order; /* from the command line, of which a process has one */

static const struct argp_option options[] = {
    { "order", OPTION_ORDER, "NAME", 0,
      "Number the Zernike modes as 'noll' (the default), 'osa' or 'ansi', or 'fringe', whose coefficients are peak "
      "values and not RMS",
      0 },
    { 0 },
};

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    if (key != OPTION_ORDER)
        return ARGP_ERR_UNKNOWN;
    if (!pd_order_from_name(arg, &order))
        argp_error(state, "--order is '%s'; expected noll, osa, ansi or fringe", arg);
    return 0;
}

const struct argp order_argp = { .options = options, .parser = parse_option };

enum pd_order order_chosen(void)
{
    return order;
}

enum pd_status order_check_basis(int basis, struct pd_error *err)
{
    if (order == PD_ORDER_NOLL || basis == PD_BASIS_NOLL)
        return PD_OK;
    return pd_fail(err, PD_ERR_INPUT, "--order is for Zernike modes, and this sensor fits others; leave it out");
}

void shown_modes_list(struct shown_modes *shown, int basis, int first_mode, int count, bool with_tip_tilt)
{
    const int last = order == PD_ORDER_NOLL ? PD_MAX_MODE : pd_orders[order].last;
    shown->unit = basis == PD_BASIS_COMMANDS ? "command" : pd_orders[order].is_rms ? "nm RMS" : "nm peak";
    shown->count = 0;
    for (int index = pd_orders[order].piston; index <= last; index++) {
        const int mode = pd_order_to_noll(order, index), slot = mode - first_mode;
        if (slot < 0 || slot >= count || (mode < 4 && !with_tip_tilt))
            continue;
        struct shown_mode *row = &shown->modes[shown->count++];
        *row = (struct shown_mode){ index, slot, pd_order_scale(order, mode), mode_text(basis, mode) };
        if (order != PD_ORDER_NOLL)
            snprintf(row->text.index, sizeof row->text.index, "Z%d", index);
    }
}

double shown_modes_rest_nm(const struct shown_modes *shown, int first_mode, const float *nm, int count)
{
    bool is_shown[PD_MAX_MODE] = { false };
    for (int i = 0; i < shown->count; i++)
        is_shown[shown->modes[i].slot] = true;
    double rest_nm = 0;
    for (int slot = 0; slot < count; slot++)
        if (!is_shown[slot] && first_mode + slot >= 4)
            rest_nm = hypot(rest_nm, nm[slot]);
    return rest_nm;
}

static json_t *json_scaled(const struct shown_modes *shown, const float *values)
{
    json_t *list = values ? json_array() : json_null();
    for (const struct shown_mode *row = shown->modes; values && row < shown->modes + shown->count; row++)
        json_array_append_new(list,
                              isfinite(values[row->slot]) ? json_real(row->scale * values[row->slot]) : json_null());
    return list;
}

json_t *shown_modes_json(int first_mode, const float *nm, const float *sigma_nm, int count, bool with_tip_tilt)
{
    if (order == PD_ORDER_NOLL)
        return json_null();
    struct shown_modes shown;
    shown_modes_list(&shown, PD_BASIS_NOLL, first_mode, count, with_tip_tilt);
    json_t *indices = json_array();
    for (int i = 0; i < shown.count; i++)
        json_array_append_new(indices, json_integer(shown.modes[i].index));
    return json_pack("{ss ss so so so so?}", "order", pd_orders[order].name, "normalisation",
                     pd_orders[order].is_rms ? "rms" : "peak", "indices", indices, "coefficients_nm",
                     json_scaled(&shown, nm), "sigma_nm", json_scaled(&shown, sigma_nm), "rest_rms_nm",
                     json_real(shown_modes_rest_nm(&shown, first_mode, nm, count)));
}
