/* --order, and a result's modes as it has them shown. */
#ifndef PD_CLI_COMMON_SHOWN_MODES_H
#define PD_CLI_COMMON_SHOWN_MODES_H

#include <argp.h>
#include <jansson.h>

#include "lib/optics/orders.h"
#include "tools/cli/common/text.h"

/* An argp child for --order. It takes no input. */
extern const struct argp order_argp;
enum pd_order order_chosen(void);

/* Fails if --order asks for another numbering of modes that are not Zernike's. */
enum pd_status order_check_basis(int basis, struct pd_error *err);

struct shown_modes {
    const char *unit;
    int count;
    struct shown_mode {
        int index;    /* in the order */
        int slot;     /* in the result's arrays */
        double scale; /* on their values */
        struct mode_text text;
    } modes[PD_MAX_MODE];
};

/* Of `count` modes from `first_mode` on: those that the order has, as it lists them. */
void shown_modes_list(struct shown_modes *shown, int basis, int first_mode, int count, bool with_tip_tilt);

/* The RMS of the modes from 4 on that the list lacks, which only Fringe's can. */
double shown_modes_rest_nm(const struct shown_modes *shown, int first_mode, const float *nm, int count);

/* The member `zernike` of a JSON line; null in Noll's order. `sigma_nm` may be NULL. */
json_t *shown_modes_json(int first_mode, const float *nm, const float *sigma_nm, int count, bool with_tip_tilt);

#endif
