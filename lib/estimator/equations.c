/* Cholesky factorisation, its inverse, and substitution.
 *
 * Both of the first two solve L X = B for a panel of columns at a time. The panel stays in the nearest cache, the rows
 * of L stream past it, and three rows of X stay in vector registers. */
#include "lib/estimator/equations.h"

#include <string.h>

#include "kernels/math/simd.h"

/* The matrix comes in single precision, so a pivot that has shrunk this far is rounding. */
#define MIN_PIVOT_SHARE 1e-6

/* A panel is a run of doubles wide, or two of floats. */
#define RUN 16
#define ROWS 3
_Static_assert(PD_MAX_PARAMETERS % RUN == 0, "a vector is whole runs");

typedef float octet __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float))));

/* to[r] -= the sum over k < count of factors[r][k] panel[k], for ROWS rows r, in vectors of that many bytes. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_KERNEL(name, type, width, bytes)                                                                        \
    static void name(type(*to)[width], type(*panel)[width], const type *const *factors, int count)                     \
    {                                                                                                                  \
        typedef type vector __attribute__((vector_size(bytes)));                                                       \
        enum { PARTS = sizeof *panel / bytes };                                                                        \
        vector sums[ROWS * PARTS] = { 0 };                                                                             \
        for (int k = 0; k < count; k++)                                                                                \
            _Pragma("GCC unroll 12") for (int i = 0; i < ROWS * PARTS; i++) sums[i % ROWS * PARTS + i / ROWS] +=       \
                factors[i % ROWS][k] * ((const vector *)panel[k])[i / ROWS];                                           \
        _Pragma("GCC unroll 12") for (int i = 0; i < ROWS * PARTS; i++)((vector *)to)[i] -= sums[i];                   \
    }
#define DEFINE_ELIMINATION(name, type, width)                                                                          \
    PD_VECTORISED DEFINE_KERNEL(name##_narrow, type, width, 32) PD_WIDELY_VECTORISED DEFINE_KERNEL(                    \
        name##_wide, type, width, 64) PD_SHARED void                                                                   \
    name(type(*to)[width], type(*panel)[width], const type *const *factors, int count)                                 \
    {                                                                                                                  \
        (pd_has_wide_vectors() ? name##_wide : name##_narrow)(to, panel, factors, count);                              \
    }                                                                                                                  \
    /* Then solves for row r of those, from the ones before it. `factors` is that row's, from the first of them. */    \
    PD_SHARED void name##_row(type(*to)[width], int r, const type *factors, type inverse_diagonal)                     \
    {                                                                                                                  \
        typedef type vector __attribute__((vector_size(32)));                                                          \
        _Pragma("GCC unroll 4") for (int part = 0; part < 4; part++)                                                   \
        {                                                                                                              \
            vector sum = ((vector *)to[r])[part];                                                                      \
            for (int k = 0; k < r; k++)                                                                                \
                sum -= factors[k] * ((vector *)to[k])[part];                                                           \
            ((vector *)to[r])[part] = sum * inverse_diagonal;                                                          \
        }                                                                                                              \
    }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_ELIMINATION(eliminate, double, RUN)
DEFINE_ELIMINATION(eliminate_single, float, 2 * RUN)

PD_SHARED int least(int a, int b)
{
    return a < b ? a : b;
}

PD_SHARED double *row_of(const struct pd_factor *factor, int row)
{
    return pd_factor_entry(factor, 0, row);
}

/* Nearly all of the indices rise one by one, and are copied as a run. */
PD_WIDELY_VECTORISED void pd_factor_load(struct pd_factor *factor, const struct pd_normal *normal, const int *indices,
                                         int unknowns, double damping)
{
    factor->pitch = factor->unknowns = unknowns;
    int first = unknowns / 2, end = first; /* of that run */
    while (first > 0 && indices[first - 1] == indices[first] - 1)
        first--;
    while (end < unknowns && indices[end] == indices[first] + end - first)
        end++;
    for (int i = 0; i < unknowns; i++) {
        double *row = row_of(factor, i);
        const int copied = i >= first && i < end ? first : i + 1;
        for (int j = 0; j < copied; j++)
            row[j] = pd_gram_entry(normal, indices[i], indices[j]);
        const float *run = normal->gram + pd_triangle(indices[i], indices[first]);
        for (int j = copied; j <= i; j++)
            row[j] = run[j - first];
        row[i] *= 1 + damping;
    }
}

/* The panel's own square, from row `first` on, once the rows before are eliminated from it. */
PD_SHARED bool finish_panel(struct pd_factor *factor, int first, int width, double (*square)[RUN])
{
    for (int i = 0; i < width; i++) {
        double *row = row_of(factor, first + i) + first;
        const double diagonal = row[i];
        for (int k = 0; k < i; k++)
            row[k] = square[k][i];
        eliminate_row(square, i, row, 1);
        const double pivot = square[i][i];
        if (!(pivot > MIN_PIVOT_SHARE * diagonal && pivot < DBL_MAX))
            return false;
        const double inverse = factor->inverse_diagonal[first + i] = 1 / sqrt(pivot);
#pragma omp simd
        for (int j = 0; j < RUN; j++)
            square[i][j] *= j >= i ? inverse : 0;
        row[i] = square[i][i];
    }
    return true;
}

/* A panel is the transpose of a run of rows. */
PD_WIDELY_VECTORISED bool pd_factorise(struct pd_factor *factor)
{
    const int n = factor->unknowns;
    _Alignas(64) double panel[PD_MAX_PARAMETERS + ROWS][RUN];
    for (int first = 0; first < n; first += RUN) {
        const int width = least(RUN, n - first);
        memset(panel[width < RUN ? 0 : first], 0, (size_t)((width < RUN ? first : 0) + RUN + ROWS) * sizeof *panel);
        for (int j = 0; j < width; j++) {
            const double *row = row_of(factor, first + j);
            for (int k = 0; k <= first + j; k++)
                panel[k][j] = row[k];
        }
        const int odd = first % ROWS;
        for (int i = 0; i < odd; i++)
            eliminate_row(panel, i, row_of(factor, i), factor->inverse_diagonal[i]);
        for (int i = odd; i < first; i += ROWS) {
            const double *rows[ROWS] = { row_of(factor, i), row_of(factor, i + 1), row_of(factor, i + 2) };
            eliminate(panel + i, panel, rows, i);
#pragma GCC unroll 3
            for (int r = 0; r < ROWS; r++)
                eliminate_row(panel + i, r, rows[r] + i, factor->inverse_diagonal[i + r]);
        }
        for (int j = 0; j < width; j++) {
            double *row = row_of(factor, first + j);
            for (int k = 0; k < first; k++)
                row[k] = panel[k][j];
        }
        for (int i = first; i < first + width; i += ROWS) {
            const int last = first + width - 1;
            const double *rows[ROWS] = { row_of(factor, i), row_of(factor, least(i + 1, last)),
                                         row_of(factor, least(i + 2, last)) };
            eliminate(panel + i, panel, rows, first);
        }
        if (!finish_panel(factor, first, width, panel + first))
            return false;
    }
    return true;
}

PD_VECTORISED double pd_solve_forward(const struct pd_factor *factor, int first, int end, double *restrict v)
{
    double squares = 0;
    for (int i = first; i < factor->unknowns && first < end; i++) {
        const double *row = row_of(factor, i);
        const int last = least(i, end);
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int k = first; k < last; k++)
            sum += row[k] * v[k];
        v[i] = (v[i] - sum) * (i < end ? factor->inverse_diagonal[i] : 1);
        squares += i < end ? v[i] * v[i] : 0;
    }
    return squares;
}

PD_VECTORISED void pd_solve_backward(const struct pd_factor *factor, int end, double *restrict v)
{
    for (int i = factor->unknowns - 1; i >= 0; i--) {
        const double solved = v[i] *= i < end ? factor->inverse_diagonal[i] : 1, *row = row_of(factor, i);
        const int last = least(i, end);
        for (int k = 0; k < last; k++)
            v[k] -= solved * row[k];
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

/* In place, from a copy of L: a panel needs none of the columns before its own. L's condition is at most the root of
 * what its pivots allow, so single precision leaves W four digits. */
PD_WIDELY_VECTORISED void pd_solve_variances(struct pd_factor *factor, double *variances)
{
    const int n = factor->unknowns;
    float *root = factor->inverse_root;
    for (int i = 0; i < n; i++) {
        const double *row = row_of(factor, i);
        float *copy = root + row_start(i);
        for (int k = 0; k < i; k++)
            copy[k] = (float)row[k];
    }
    _Alignas(64) float panel[PD_MAX_PARAMETERS + ROWS][2 * RUN];
    for (int first = 0; first < n; first += 2 * RUN) {
        const int count = n - first;
        memset(panel, 0, (size_t)(count + ROWS) * sizeof *panel);
        for (int j = 0; j < least(2 * RUN, count); j++)
            panel[j][j] = 1;
        for (int i = 0; i < count; i += ROWS) {
            const float *rows[ROWS];
            for (int r = 0; r < ROWS; r++)
                rows[r] = root + row_start(least(first + i + r, n - 1)) + first;
            eliminate_single(panel + i, panel, rows, i);
            for (int r = 0; r < least(ROWS, count - i); r++)
                eliminate_single_row(panel + i, r, rows[r] + i, (float)factor->inverse_diagonal[first + i + r]);
        }
        double squares[2 * RUN] = { 0 };
        for (int i = 0; i < count; i++) {
            float *row = root + row_start(first + i) + first;
            memcpy(row, panel[i], RUN * sizeof(float));
            if (i >= RUN)
                memcpy(row + RUN, panel[i] + RUN, RUN * sizeof(float));
#pragma omp simd
            for (int j = 0; j < 2 * RUN; j++)
                squares[j] += (double)panel[i][j] * panel[i][j];
        }
        memcpy(variances + first, squares, (size_t)least(2 * RUN, count) * sizeof *squares);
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

/* A response is how the first unknowns move with one of the others. Those are the last block of L times W's last rows.
 */
PD_VECTORISED void pd_solve_spreads(const struct pd_factor *factor, int count, const float covariance[][PD_MAX_SLOW],
                                    double *restrict spreads)
{
    const int others = factor->unknowns - count;
    double responses[PD_MAX_SLOW][PD_MAX_PARAMETERS];
    memset(spreads, 0, (size_t)count * sizeof *spreads);
    for (int j = 0; j < others; j++) {
        memset(responses[j], 0, (size_t)count * sizeof **responses);
        for (int k = 0; k <= j; k++) {
            const float *row = factor->inverse_root + row_start(count + k);
            const double entry = row_of(factor, count + j)[count + k];
            for (int i = 0; i < count; i++)
                responses[j][i] += entry * row[i];
        }
        for (int k = 0; k <= j; k++) {
            const double weight = k < j ? (double)covariance[j][k] + covariance[k][j] : covariance[j][j];
            for (int i = 0; i < count; i++)
                spreads[i] += weight * responses[j][i] * responses[k][i];
        }
    }
}
