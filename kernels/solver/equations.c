#include "kernels/solver/equations.h"

#include <string.h>

#include "kernels/math/simd.h"

/* The matrix comes in single precision, so a pivot that has shrunk this far is rounding. */
#define LEAST_PIVOT_SHARE 1e-6

/* to[first..count) -= factor * from[first..count) */
PD_SHARED void subtract_multiple(double *restrict to, const double *restrict from, double factor, int first, int count)
{
    for (int i = first; i < count; i++)
        to[i] -= factor * from[i];
}

PD_VECTORISED bool pd_factor_normal(struct pd_factor *factor, const struct pd_normal *normal, int slots, double damping)
{
    const int n = factor->unknowns = slots - 1;
    for (int i = 0; i < n; i++) {
        double *row = &factor->upper[(ptrdiff_t)i * n];
        for (int j = i; j < n; j++)
            row[j] = normal->gram[pd_triangle(j + 1, i + 1)];
        const double diagonal = row[i] *= 1 + damping;
        for (int k = 0; k < i; k++)
            subtract_multiple(row, &factor->upper[(ptrdiff_t)k * n], factor->upper[k * n + i], i, n);
        if (!(row[i] > LEAST_PIVOT_SHARE * diagonal && row[i] < DBL_MAX))
            return false;
        const double inverse = factor->inverse_diagonal[i] = 1 / sqrt(row[i]);
        for (int j = i; j < n; j++)
            row[j] *= inverse;
    }
    return true;
}

struct pd_slope pd_slope_of(const struct pd_normal *normal, int slots)
{
    struct pd_slope slope = { .sharpness = { normal->sharpness[0], normal->sharpness[1] } };
    for (int slot = 0; slot < slots; slot++)
        slope.slots[slot] = normal->gram[pd_triangle(slot, PD_SLOT_RESIDUAL)];
    return slope;
}

/* Solves U'y = x in place, where x is zero before `first`, and returns y'y. */
PD_SHARED double substitute_forward(const struct pd_factor *factor, double *x, int first)
{
    const int n = factor->unknowns;
    double norm = 0;
    for (int i = first; i < n; i++) {
        x[i] *= factor->inverse_diagonal[i];
        norm += x[i] * x[i];
        subtract_multiple(x, &factor->upper[(ptrdiff_t)i * n], x[i], i + 1, n);
    }
    return norm;
}

PD_VECTORISED double pd_solve_step(const struct pd_factor *factor, const struct pd_slope *slope, float *step)
{
    const int n = factor->unknowns;
    double x[PD_MAX_SLOTS] = { 0 };
    for (int i = 0; i < n; i++)
        x[i] = -slope->slots[i + 1];
    const double drop = substitute_forward(factor, x, 0);

    memset(step, 0, PD_MAX_SLOTS * sizeof *step);
    for (int i = n - 1; i >= 0; i--) {
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int j = i + 1; j < n; j++)
            sum += factor->upper[i * n + j] * x[j];
        x[i] = (x[i] - sum) * factor->inverse_diagonal[i];
        step[i + 1] = (float)x[i];
    }
    return slope->slots[PD_SLOT_RESIDUAL] - drop;
}

PD_VECTORISED void pd_solve_sigma(const struct pd_factor *factor, float *sigma)
{
    const int n = factor->unknowns;
    memset(sigma, 0, PD_MAX_SLOTS * sizeof *sigma);
    for (int i = 0; i < n; i++) {
        double x[PD_MAX_SLOTS];
        memset(x + i, 0, (size_t)(n - i) * sizeof *x);
        x[i] = 1;
        sigma[i + 1] = (float)sqrt(substitute_forward(factor, x, i));
    }
}
