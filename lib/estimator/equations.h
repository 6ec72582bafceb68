/* The normal equations. Vectors are by unknown, in the order in which the matrix was loaded. */
#ifndef PD_ESTIMATOR_EQUATIONS_H
#define PD_ESTIMATOR_EQUATIONS_H

#include "kernels/backends/backend.h"
#include "lib/estimator/parameters.h"

/* A panel is this many columns of L', with a cache line for each row down to their diagonal. */
#define PD_PANEL 16
typedef float pd_line[PD_PANEL];

/* The upper triangle of a matrix, and then L', with matrix = L L'. It must not move. */
struct pd_factor {
    int unknowns;
    float inverse_diagonal[PD_MAX_PARAMETERS];
    /* After pd_solve_variances: the end of W, the inverse of L, from its last row back. */
    float last_rows[PD_MAX_SLOW][PD_MAX_PARAMETERS];
    union {
        float panels[PD_MAX_PARAMETERS * (PD_MAX_PARAMETERS + PD_PANEL) / 2 + PD_PANEL];
        double scratch[PD_MAX_BASIS_PLANES * PD_MAX_BASIS_PLANES]; /* for a caller that needs no factor */
    };
};

/* The panel that holds that column. */
static inline pd_line *pd_factor_panel(const struct pd_factor *factor, int column)
{
    const size_t number = (size_t)column / PD_PANEL, gap_bytes = -(uintptr_t)factor->panels % sizeof(pd_line);
    return (pd_line *)((char *)factor->panels + gap_bytes) + PD_PANEL * number * (number + 1) / 2;
}

/* With row <= column. */
static inline float *pd_factor_entry(const struct pd_factor *factor, int row, int column)
{
    return &pd_factor_panel(factor, column)[row][(size_t)column % PD_PANEL];
}

static inline float pd_gram_entry(const struct pd_normal *normal, int i, int j)
{
    return normal->gram[i > j ? pd_triangle(i, j) : pd_triangle(j, i)];
}

/* Takes those parameters' rows and columns, with the diagonal raised by the share `damping`. */
void pd_factor_load(struct pd_factor *factor, const struct pd_normal *normal, const int *indices, int unknowns,
                    double damping);

/* False if some combination of the unknowns has no effect on the cost, or a value is not finite. */
bool pd_factorise(struct pd_factor *factor);

/* Eliminates the unknowns from `first` up to `end` from a right-hand side. Returns the sum of their squares in L \ v.
 */
double pd_solve_forward(const struct pd_factor *factor, int first, int end, double *v);

/* Then solves for the unknowns before `end`, given the values in v from there on. */
void pd_solve_backward(const struct pd_factor *factor, int end, double *v);

/* Writes the part of the matrix between the other unknowns that the first `count` explain. The Schur complement is the
 * rest, and may be a small one, so this is summed in double precision. */
void pd_solve_explained(const struct pd_factor *factor, int count, double explained[][PD_MAX_SLOW]);

/* Writes the inverse matrix's diagonal and, unless `inverse_root` is NULL, W. The inverse matrix is W'W, and the first
 * rows of W are the W of the first unknowns alone. */
void pd_solve_variances(struct pd_factor *factor, double *variances, float *inverse_root);

/* The size of that many rows of W, as they are stored. */
size_t pd_inverse_root_floats(int unknowns);

/* Writes W'W v for the first `count` unknowns, and returns v'W'W v. Both vectors have room for PD_MAX_PARAMETERS, and v
 * is overwritten past `count`. In single precision this is as exact as v is, and several times as quick as a
 * substitution. */
float pd_apply_inverse(const float *inverse_root, int count, float *v, float *solution);

/* After pd_solve_variances: the variances that the first `count` unknowns have from the others, if those have that
 * covariance. */
void pd_solve_spreads(const struct pd_factor *factor, int count, const float covariance[][PD_MAX_SLOW],
                      double *spreads);

#endif
