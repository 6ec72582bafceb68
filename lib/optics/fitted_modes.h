/* The modes that are fitted: orthonormal combinations of the basis's, and the way to and from its coefficients. */
#ifndef PD_OPTICS_FITTED_MODES_H
#define PD_OPTICS_FITTED_MODES_H

#include "lib/optics/basis.h"

/* Vectors start at PD_FIRST_MODE. Z2 and Z3 are modes of both sets, but the fitted ones from 4 on hold no tilt, and the
 * basis's may. Zernike modes are fitted as they are, and have no matrices. */
struct pd_fitted_modes {
    struct pd_basis_table basis;
    int last_mode;               /* of the fitted ones; never above the basis's */
    float *to_basis, *to_fitted; /* each [fitted mode][basis's mode] */
    double pistons[PD_MAX_MODE]; /* of the basis's modes */
    /* The variance of each of its coefficients in combinations that are not fitted, under a prior of 1 nm RMS. */
    float unseen[PD_MAX_MODE];
    bool is_hidden[PD_MAX_MODE]; /* most of the coefficient is in those */
};

/* After a failure pd_fitted_modes_free is still due. */
enum pd_status pd_fitted_modes_init(struct pd_fitted_modes *modes, const struct pd_pupil *pupil, struct pd_error *err);
void pd_fitted_modes_free(struct pd_fitted_modes *modes);

/* As pd_basis_values. */
void pd_fitted_modes_values(const struct pd_fitted_modes *modes, double x, double y, double width,
                            double values[PD_MAX_MODE + 1]);

/* A step moves no light, so the slopes of segments' modes cannot be had from their samples. If there are segments, this
 * writes the Z2 and Z3 that move an image's centroid as far as each fitted mode from 4 on does. */
void pd_fitted_modes_segment_slopes(const struct pd_fitted_modes *modes, float slopes[][2]);

/* The smallest coefficients of the basis that make that wavefront. */
void pd_modes_to_basis(const struct pd_fitted_modes *modes, const float *fitted_nm, float *coefficients);

/* The wavefront that the first `count` coefficients of the basis make. */
void pd_modes_to_fitted(const struct pd_fitted_modes *modes, const float *coefficients, int count, float *fitted_nm);

#endif
