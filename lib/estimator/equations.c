/* Cholesky factorisation and substitution, in runs that stay in vector registers. */
#include "lib/estimator/equations.h"

#include <string.h>

#include "kernels/math/simd.h"

/* The matrix comes in single precision, so a pivot that has shrunk this far is rounding. */
#define MIN_PIVOT_SHARE 1e-6

/* Rows are worked on in runs of this many values, which stay in vector registers. */
#define RUN 16
_Static_assert(PD_MAX_SLOW <= RUN, "the slow parameters must fit one run");
_Static_assert(PD_MAX_PARAMETERS % RUN == 0, "a vector is whole runs");
/* This many rows' runs fill the registers, and then each load serves as many products. */
#define ROWS 3

typedef double quad __attribute__((vector_size(4 * sizeof(double)), aligned(sizeof(double))));
typedef float octet __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float))));

/* to[0..RUN) -= the sum over k < count of factors[k factor_step] * rows[k row_step + (0..RUN)] */
PD_SHARED void eliminate_run(double *to, const double *rows, ptrdiff_t row_step, const double *factors,
                             ptrdiff_t factor_step, int count)
{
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

/* The same for ROWS runs, row_step apart, whose factors lie side by side. */
PD_SHARED void eliminate_runs(double *to, const double *rows, ptrdiff_t row_step, const double *factors,
                              ptrdiff_t factor_step, int count)
{
    quad sums[ROWS][4] = { 0 };
    for (int k = 0; k < count; k++) {
#pragma GCC unroll 4
        for (int part = 0; part < 4; part++) {
            const quad value = ((const quad *)(rows + k * row_step))[part];
#pragma GCC unroll 3
            for (int row = 0; row < ROWS; row++)
                sums[row][part] += factors[k * factor_step + row] * value;
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < ROWS * 4; i++)
        ((quad *)(to + i / 4 * row_step))[i % 4] -= sums[i / 4][i % 4];
}

void pd_factor_load(struct pd_factor *factor, const struct pd_normal *normal, const int *indices, int unknowns,
                    double damping)
{
    factor->unknowns = unknowns;
    /* An odd number of cache lines spreads a column over the cache's sets. */
    factor->pitch = (ptrdiff_t)(unknowns + RUN - 1) / RUN * RUN + RUN / 2;
    for (int i = 0; i < unknowns; i++) {
        double *row = pd_factor_entry(factor, i, 0);
        const int first = i < ROWS ? 0 : (i - ROWS) / RUN * RUN;
        memset(row + first, 0, (size_t)(i - first) * sizeof *row);
        memset(row + unknowns, 0, (size_t)(factor->pitch - unknowns) * sizeof *row);
    }
    /* A strip of columns at a time, since the Gram matrix is the lower triangle. */
    for (int first = 0; first < unknowns; first += RUN / 2) {
        const int end = first + RUN / 2 < unknowns ? first + RUN / 2 : unknowns;
        for (int i = 0; i < end; i++)
            for (int j = i > first ? i : first; j < end; j++)
                *pd_factor_entry(factor, i, j) = pd_gram_entry(normal, indices[i], indices[j]);
    }
    for (int i = 0; i < unknowns; i++)
        *pd_factor_entry(factor, i, i) *= 1 + damping;
}

PD_VECTORISED bool pd_factorise(struct pd_factor *factor)
{
    const ptrdiff_t pitch = factor->pitch;
    const int n = factor->unknowns;
    double diagonals[ROWS] = { 0 };
    for (int i = 0, done = 0; i < n; i++) { /* the rows before `done` are already eliminated from row i */
        double *row = &factor->upper[i * pitch];
        const int first = i / RUN * RUN;
        if (i % ROWS == 0) {
            for (int k = 0; k < ROWS && i + k < n; k++)
                diagonals[k] = *pd_factor_entry(factor, i + k, i + k);
            done = i + ROWS <= n ? i : 0;
            for (int j = first; j < n && done > 0; j += RUN)
                eliminate_runs(row + j, factor->upper + j, pitch, factor->upper + i, pitch, done);
        }
        const double *rest = factor->upper + done * pitch;
        for (int j = first; j < n && done < i; j += RUN)
            eliminate_run(row + j, rest + j, pitch, rest + i, pitch, i - done);
        if (!(row[i] > MIN_PIVOT_SHARE * diagonals[i % ROWS] && row[i] < DBL_MAX))
            return false;
        const double inverse = factor->inverse_diagonal[i] = 1 / sqrt(row[i]);
        for (int j = first; j < i; j++)
            row[j] = 0;
        for (int j = i; j < n; j++)
            row[j] *= inverse;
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

/* A row of W is stored as whole runs. */
PD_SHARED size_t row_start(int row)
{
    const size_t runs = (size_t)row / RUN;
    return RUN * (runs + 1) * (RUN / 2 * runs + (size_t)row % RUN);
}

size_t pd_inverse_root_floats(int unknowns)
{
    return row_start(unknowns);
}

/* W is found a run of columns at a time. */
PD_VECTORISED void pd_solve_variances(const struct pd_factor *factor, double *variances, float *inverse_root)
{
    const int n = factor->unknowns;
    for (int first = 0; first < n; first += RUN) {
        double w[PD_MAX_PARAMETERS][RUN], squares[RUN] = { 0 };
        memset(w[first], 0, (size_t)(n - first) * sizeof *w);
        for (int j = 0; j < RUN && first + j < n; j++)
            w[first + j][j] = 1;
        for (int i = first, done = first; i < n; i++) {
            if ((i - first) % ROWS == 0 && i + ROWS <= n)
                eliminate_runs(w[i], w[first], RUN, pd_factor_entry(factor, first, i), factor->pitch, i - first);
            if ((i - first) % ROWS == 0)
                done = i + ROWS <= n ? i : first;
            eliminate_run(w[i], w[done], RUN, pd_factor_entry(factor, done, i), factor->pitch, i - done);
            for (int j = 0; j < RUN; j++) {
                w[i][j] *= factor->inverse_diagonal[i];
                squares[j] += w[i][j] * w[i][j];
            }
            for (int j = 0; j < RUN && inverse_root; j++)
                inverse_root[row_start(i) + (size_t)(first + j)] = (float)w[i][j];
        }
        for (int j = 0; j < RUN && first + j < n && variances; j++)
            variances[first + j] = squares[j];
    }
}

PD_SHARED float total(const octet *v)
{
    return (((*v)[0] + (*v)[4]) + ((*v)[2] + (*v)[6])) + (((*v)[1] + (*v)[5]) + ((*v)[3] + (*v)[7]));
}

/* Four rows at a time, each of which is still in the nearest cache for its second use. */
PD_VECTORISED float pd_apply_inverse(const float *inverse_root, int count, float *v, float *solution)
{
    const int padded = (count + RUN - 1) / RUN * RUN;
    memset(v + count, 0, (size_t)(padded - count) * sizeof *v);
    memset(solution, 0, (size_t)padded * sizeof *solution);
    float squares = 0;
    for (int first = 0; first < count; first += 4) {
        const int octets = first / 8 + 1;
        const octet *rows[4];
        octet sums[4] = { 0 };
        for (int k = 0; k < 4; k++)
            rows[k] = (const octet *)(inverse_root + row_start(first + k < count ? first + k : first));
        for (int i = 0; i < octets; i++)
#pragma GCC unroll 4
            for (int k = 0; k < 4; k++)
                sums[k] += rows[k][i] * ((const octet *)v)[i];
        float y[4];
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) {
            y[k] = first + k < count ? total(&sums[k]) : 0;
            squares += y[k] * y[k];
        }
        for (int i = 0; i < octets; i++)
            ((octet *)solution)[i] += (y[0] * rows[0][i] + y[1] * rows[1][i]) + (y[2] * rows[2][i] + y[3] * rows[3][i]);
    }
    return squares;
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
