/* The normal equations, in double precision. Vectors are by unknown, in the order in which the matrix was loaded. */
#ifndef PD_ESTIMATOR_EQUATIONS_H
#define PD_ESTIMATOR_EQUATIONS_H

#include "kernels/backends/backend.h"
#include "lib/estimator/parameters.h"

/* The lower triangle of a matrix, and then its Cholesky factor L, with matrix = L L'. */
struct pd_factor {
    int unknowns;
    ptrdiff_t pitch;
    double inverse_diagonal[PD_MAX_PARAMETERS];
    double lower[PD_MAX_PARAMETERS * PD_MAX_PARAMETERS];
    /* After pd_solve_variances: W, the inverse of L, so that the inverse matrix is W'W. Its first rows are the W of the
     * first unknowns alone. */
    float inverse_root[PD_MAX_PARAMETERS * (PD_MAX_PARAMETERS + 16) / 2];
};

/* Of L', with row <= column. */
static inline double *pd_factor_entry(const struct pd_factor *factor, int row, int column)
{
    return (double *)&factor->lower[column * factor->pitch + row];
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

/* Writes the inverse matrix's diagonal, and gives the factor its inverse. */
void pd_solve_variances(struct pd_factor *factor, double *variances);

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
