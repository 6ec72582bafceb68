#include "kernels/optics/basis.h"

#include "kernels/optics/zernike.h"

enum pd_status pd_basis_init(struct pd_basis_table *basis, const struct pd_pupil *pupil, struct pd_error *err)
{
    if (pupil->settings->basis.planes)
        return pd_fail(err, PD_ERR_CONFIG, "only Zernike modes can be fitted");
    *basis = (struct pd_basis_table){ pupil->settings };
    return PD_OK;
}

void pd_basis_values(const struct pd_basis_table *basis, double x, double y, double values[PD_MAX_MODE + 1])
{
    pd_zernike_values(basis->settings->last_mode, x, y, values);
}
