/* Converts an index through its radial order n and azimuthal frequency m. */
#include "lib/optics/orders.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "lib/optics/zernike.h"
#include "phasediv/types.h"

#define LAST_FRINGE 37

const struct pd_order_facts pd_orders[PD_ORDERS] = {
    [PD_ORDER_NOLL] = { "noll", "Noll", 1, PD_MAX_ZERNIKE, true },
    [PD_ORDER_OSA] = { "osa", "OSA/ANSI", 0, PD_MAX_ZERNIKE - 1, true },
    [PD_ORDER_FRINGE] = { "fringe", "Fringe", 1, LAST_FRINGE, false },
};

bool pd_order_from_name(const char *name, enum pd_order *order)
{
    for (*order = 0; *order < PD_ORDERS; ++*order)
        if (strcasecmp(name, pd_orders[*order].name) == 0)
            return true;
    *order = PD_ORDER_OSA;
    return strcasecmp(name, "ansi") == 0;
}

/* A negative m is a sine, which has the odd index of its pair. */
static int noll_of(int n, int m)
{
    const int first = n * (n + 1) / 2 + (m ? abs(m) : 1);
    return m == 0 || (first % 2 == 0) == (m > 0) ? first : first + 1;
}

int pd_order_to_noll(enum pd_order order, int index)
{
    if (order == PD_ORDER_NOLL)
        return index;
    if (order == PD_ORDER_OSA) {
        const int n = pd_zernike_order(index + 1);
        return noll_of(n, 2 * index - n * (n + 2));
    }
    if (index == LAST_FRINGE) /* the set ends with the next spherical term, out of turn */
        return noll_of(12, 0);
    const int group = (int)sqrt(index - 1), to_its_end = (group + 1) * (group + 1) - index, m = (to_its_end + 1) / 2;
    return noll_of(2 * group - m, to_its_end % 2 ? -m : m);
}

double pd_order_scale(enum pd_order order, int noll)
{
    const int n = pd_zernike_order(noll);
    const bool is_round = n % 2 == 0 && noll == noll_of(n, 0);
    return pd_orders[order].is_rms ? 1 : sqrt((is_round ? 1 : 2) * (n + 1));
}
