/* The modes that results are given in, at any point of the pupil. */
#ifndef PD_OPTICS_BASIS_H
#define PD_OPTICS_BASIS_H

#include "lib/optics/cube.h"
#include "lib/optics/segments.h"

/* mode = factor (plane - piston - tip x - tilt y), with x and y in pupil radii on the sensor's axes. So a coefficient
 * of 1 is `factor` nm times the plane. The factor is 0 for a plane that holds nothing else. */
struct pd_basis_plane {
    double factor, piston, tip, tilt;
};

/* Owns copies of the settings' images. */
struct pd_basis_table {
    int last_mode;
    struct pd_cube cube;
    bool is_commands; /* the cube's planes are influence functions, which keep their size, piston, tip and tilt */
    struct pd_basis_plane planes[PD_MAX_BASIS_PLANES];
    struct pd_segments segments;
};

/* Fails with PD_ERR_CONFIG, and the cause, if the settings' modes cannot be fitted. After a failure pd_basis_free is
 * still due. */
enum pd_status pd_basis_init(struct pd_basis_table *basis, const struct pd_pupil *pupil, struct pd_error *err);
void pd_basis_free(struct pd_basis_table *basis);

static inline bool pd_basis_is_zernike(const struct pd_basis_table *basis)
{
    return !basis->cube.side_px && !basis->segments.side_px;
}

/* Writes values[PD_FIRST_MODE..last_mode], in nm for a coefficient of 1, of the sample at (x, y) that is `width` wide.
 * Those are in pupil radii, and may lie a little past the rim. The first two are always Z2 and Z3. Returns whether the
 * basis reaches there. */
bool pd_basis_values(const struct pd_basis_table *basis, double x, double y, double width,
                     double values[PD_MAX_MODE + 1]);

#define PD_BASIS_MAP_PX 64

/* For a picture of a segmented mirror or of actuators. Writes, for each pixel of a square round the pupil on the
 * sensor's axes, the piston or actuator that moves it most, or 0 where there is no light. */
enum pd_status pd_basis_map(const struct pd_settings *settings, uint16_t modes[PD_BASIS_MAP_PX][PD_BASIS_MAP_PX],
                            struct pd_error *err);

/* Sums over the pupil run over a grid of this many samples to the radius, so that they are the same for any frame. */
#define PD_BASIS_GRID_RADIUS 64

/* Calls `add` for each lit sample of that grid, with its light and its place in pupil radii. */
enum pd_status pd_basis_integrate(const struct pd_pupil *pupil,
                                  void (*add)(void *sums, double light, double x, double y), void *sums,
                                  struct pd_error *err);

#endif
