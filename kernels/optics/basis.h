/* The modes that are fitted, at any point of the pupil. */
#ifndef PD_OPTICS_BASIS_H
#define PD_OPTICS_BASIS_H

#include "kernels/optics/pupil.h"

/* Borrows the settings that the pupil was made from, and owns nothing. */
struct pd_basis_table {
    const struct pd_settings *settings;
};

/* Fails with PD_ERR_CONFIG, and the cause, if the settings' modes cannot be fitted. */
enum pd_status pd_basis_init(struct pd_basis_table *basis, const struct pd_pupil *pupil, struct pd_error *err);

/* Writes values[PD_FIRST_MODE..last_mode] at (x, y), in pupil radii, which may lie a little past the rim. The first two
 * are always Z2 and Z3. */
void pd_basis_values(const struct pd_basis_table *basis, double x, double y, double values[PD_MAX_MODE + 1]);

#endif
