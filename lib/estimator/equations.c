/* Cholesky factorisation and substitution, in runs that stay in vector registers. */
#include "lib/estimator/equations.h"

#include "kernels/math/simd.h"

/* The matrix comes in single precision, so a pivot that has shrunk this far is rounding. */
#define MIN_PIVOT_SHARE 1e-6

/* Rows are worked on in runs of this many values, which stay in vector registers. */
#define RUN 16
_Static_assert(PD_MAX_SLOW <= RUN, "the slow parameters must fit one run");

/* to[0..RUN) -= the sum over k < count of factors[k factor_step] * rows[k row_step + (0..RUN)] */
PD_SHARED void eliminate_run(double *to, const double *rows, ptrdiff_t row_step, const double *factors,
                             ptrdiff_t factor_step, int count)
{
    typedef double quad __attribute__((vector_size(4 * sizeof(double)), aligned(sizeof(double))));
    quad *out = (quad *)to, a = out[0], b = out[1], c = out[2], d = out[3];
    for (int k = 0; k < count; k++) {
        const quad *row = (const quad *)(rows + k * row_step);
        const double factor = factors[k * factor_step];
        a -= factor * row[0];
        b -= factor * row[1];
        c -= factor * row[2];
        d -= factor * row[3];
    }
    out[0] = a, out[1] = b, out[2] = c, out[3] = d;
}

void pd_factor_load(struct pd_factor *factor, const struct pd_normal *normal, const int *indices, int unknowns,
                    double damping)
{
    factor->unknowns = unknowns;
    factor->pitch = (ptrdiff_t)(unknowns + RUN - 1) / RUN * RUN;
    for (int i = 0; i < unknowns; i++) {
        double *row = pd_factor_entry(factor, i, 0);
        for (int j = i / RUN * RUN; j < factor->pitch; j++)
            row[j] = j >= i && j < unknowns ? pd_gram_entry(normal, indices[i], indices[j]) : 0;
        row[i] *= 1 + damping;
    }
}

PD_VECTORISED bool pd_factorise(struct pd_factor *factor)
{
    const ptrdiff_t pitch = factor->pitch;
    for (int i = 0; i < factor->unknowns; i++) {
        double *row = &factor->upper[i * pitch];
        const int first = i / RUN * RUN;
        const double diagonal = row[i];
        for (int j = first; j < pitch; j += RUN)
            eliminate_run(row + j, factor->upper + j, pitch, factor->upper + i, pitch, i);
        if (!(row[i] > MIN_PIVOT_SHARE * diagonal && row[i] < DBL_MAX))
            return false;
        const double inverse = factor->inverse_diagonal[i] = 1 / sqrt(row[i]);
        for (int j = first; j < pitch; j++)
            row[j] *= j >= i ? inverse : 0;
    }
    return true;
}

PD_VECTORISED double pd_solve_forward(const struct pd_factor *factor, int first, int end, double *restrict v)
{
    double squares = 0;
    for (int i = first; i < end; i++) {
        const double solved = v[i] *= factor->inverse_diagonal[i], *row = pd_factor_entry(factor, i, 0);
        squares += solved * solved;
        for (int j = i + 1; j < factor->unknowns; j++)
            v[j] -= solved * row[j];
    }
    return squares;
}

PD_VECTORISED void pd_solve_backward(const struct pd_factor *factor, int end, double *v)
{
    for (int i = end - 1; i >= 0; i--) {
        const double *row = pd_factor_entry(factor, i, 0);
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int j = i + 1; j < factor->unknowns; j++)
            sum += row[j] * v[j];
        v[i] = (v[i] - sum) * factor->inverse_diagonal[i];
    }
}

/* The inverse matrix is W'W, where U'W = 1. W is found a run of columns at a time. */
PD_VECTORISED void pd_solve_variances(const struct pd_factor *factor, double *variances)
{
    const int n = factor->unknowns;
    for (int first = 0; first < n; first += RUN) {
        double w[PD_MAX_PARAMETERS][RUN], squares[RUN] = { 0 };
        for (int i = first; i < n; i++) {
            for (int j = 0; j < RUN; j++)
                w[i][j] = first + j == i;
            eliminate_run(w[i], w[first], RUN, pd_factor_entry(factor, first, i), factor->pitch, i - first);
            for (int j = 0; j < RUN; j++) {
                w[i][j] *= factor->inverse_diagonal[i];
                squares[j] += w[i][j] * w[i][j];
            }
        }
        for (int j = 0; j < RUN && first + j < n; j++)
            variances[first + j] = squares[j];
    }
}

/* A response is how the first unknowns move with one of the others. All of those are found in one run. */
PD_VECTORISED void pd_solve_spreads(const struct pd_factor *factor, int count, const float covariance[][PD_MAX_SLOW],
                                    double *spreads)
{
    const int others = factor->unknowns - count;
    double responses[PD_MAX_PARAMETERS][RUN], rows[RUN][RUN] = { 0 };
    for (int j = 0; j < others; j++)
        for (int k = 0; k < others; k++)
            rows[j][k] = covariance[j][k];
    for (int i = count - 1; i >= 0; i--) {
        double *response = responses[i], product[RUN] = { 0 };
        for (int j = 0; j < RUN; j++)
            response[j] = j < others ? -*pd_factor_entry(factor, i, count + j) : 0;
        eliminate_run(response, responses[i + 1], RUN, pd_factor_entry(factor, i, i + 1), 1, count - 1 - i);
        for (int j = 0; j < RUN; j++)
            response[j] *= factor->inverse_diagonal[i];
        eliminate_run(product, rows[0], RUN, response, 1, others);
        spreads[i] = 0;
        for (int j = 0; j < others; j++)
            spreads[i] -= product[j] * response[j];
    }
}
