/* The other numberings of Zernike modes. Everything inside the project is in Noll's, so these serve only where a user
 * gives or reads coefficients. All three share their axes and signs.
 *
 * OSA/ANSI: j = (n (n + 2) + m) / 2 from 0, with the sines at negative m, and unit RMS.
 * Fringe: 37 terms from 1, in rising n + |m| and then falling |m|, the cosine first, and each 1 at the rim. */
#ifndef PD_OPTICS_ORDERS_H
#define PD_OPTICS_ORDERS_H

#include <stdbool.h>

enum pd_order { PD_ORDER_NOLL, PD_ORDER_OSA, PD_ORDER_FRINGE, PD_ORDERS };

struct pd_order_facts {
    const char *name, *title; /* as users type it, and as they read it */
    int piston, last;         /* indices */
    bool is_rms;              /* false: a coefficient is the mode's peak */
};

extern const struct pd_order_facts pd_orders[PD_ORDERS];

/* Takes the names, and "ansi", in any case. */
bool pd_order_from_name(const char *name, enum pd_order *order);

/* `index` is from the order's piston to its last. */
int pd_order_to_noll(enum pd_order order, int index);

/* The order's coefficient for 1 nm RMS of a mode. */
double pd_order_scale(enum pd_order order, int noll);

#endif
