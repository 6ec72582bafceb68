/* Cholesky factorisation, its inverse, and substitution.
 *
 * Both of the first two solve L X = B for a panel of columns at a time. The panel stays in the nearest cache, the
 * panels of L' stream past it, and a few rows of X stay in vector registers. The factor is in single precision, like
 * the matrix: it is the exact factor of one that differs by about as much as that one's rounding. */
#include "lib/estimator/equations.h"

#include <string.h>

#include "kernels/math/simd.h"

/* A pivot that has shrunk this far is rounding. */
#define MIN_PIVOT_SHARE 1e-6f

/* W is stored in squares of this side, row after row of them. */
#define TILE 8
_Static_assert(PD_MAX_PARAMETERS % PD_PANEL == 0 && PD_PANEL % TILE == 0, "a vector is whole panels and tiles");
_Static_assert(PD_MAX_SLOW <= PD_PANEL, "the slow parameters fit in a line");

typedef float quartet __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float))));
typedef float octet __attribute__((vector_size(TILE * sizeof(float)), aligned(sizeof(float))));

PD_SHARED int least(int a, int b)
{
    return a < b ? a : b;
}

PD_SHARED int round_up(int count, int step)
{
    return (count + step - 1) / step * step;
}

/* Solves for the rows of `panel` from `begin` up to `end`, given those from `first` on, in vectors of that many bytes.
 * Where it is the factor's own panel and reaches the diagonal, it finds the pivots too, and is false if one fails. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_ELIMINATION(name, bytes)                                                                                \
    static bool name(struct pd_factor *factor, pd_line *panel, int first, int begin, int end)                          \
    {                                                                                                                  \
        typedef float vector __attribute__((vector_size(bytes)));                                                      \
        enum { SUMS = 8, PARTS = sizeof(pd_line) / bytes, ROWS = SUMS / PARTS };                                       \
        for (int top = begin; top < end; top += ROWS) {                                                                \
            pd_line *const factors = pd_factor_panel(factor, top);                                                     \
            const int lane = top % PD_PANEL;                                                                           \
            vector sums[SUMS] = { 0 }, *rows = (vector *)panel[top];                                                   \
            for (ptrdiff_t k = first; k < top; k++)                                                                    \
                _Pragma("GCC unroll 8") for (int i = 0; i < SUMS; i++) sums[i] +=                                      \
                    (factors[k] + lane)[i / PARTS] * ((vector *)panel[k])[i % PARTS];                                  \
            _Pragma("GCC unroll 8") for (int r = 0; r < ROWS; r++)                                                     \
            {                                                                                                          \
                const float diagonal = panel[top + r][lane + r];                                                       \
                vector row[PARTS];                                                                                     \
                for (int i = 0; i < PARTS; i++)                                                                        \
                    row[i] = rows[r * PARTS + i] -= sums[r * PARTS + i];                                               \
                if (factors == panel && top + r < factor->unknowns) {                                                  \
                    const float pivot = panel[top + r][lane + r];                                                      \
                    if (!(pivot > MIN_PIVOT_SHARE * diagonal && pivot < FLT_MAX))                                      \
                        return false;                                                                                  \
                    factor->inverse_diagonal[top + r] = 1 / sqrtf(pivot);                                              \
                }                                                                                                      \
                for (int i = 0; i < PARTS; i++)                                                                        \
                    rows[r * PARTS + i] = row[i] *= factor->inverse_diagonal[top + r];                                 \
                _Pragma("GCC unroll 8") for (int i = (r + 1) * PARTS; i < SUMS; i++) sums[i] +=                        \
                    factors[top + r][lane + i / PARTS] * row[i % PARTS];                                               \
            }                                                                                                          \
        }                                                                                                              \
        return true;                                                                                                   \
    }
// NOLINTEND(bugprone-macro-parentheses)
PD_VECTORISED DEFINE_ELIMINATION(eliminate_narrow, 32) PD_WIDELY_VECTORISED DEFINE_ELIMINATION(eliminate_wide, 64)

    static bool eliminate(struct pd_factor *factor, pd_line *panel, int first, int begin, int end)
{
    return (pd_has_wide_vectors() ? eliminate_wide : eliminate_narrow)(factor, panel, first, begin, end);
}

/* Copies four values from each of four rows into as many lines, from that lane on. */
PD_SHARED void transpose(const float *const *rows, ptrdiff_t column, pd_line *lines, int lane)
{
    quartet mixed[4];
    for (int i = 0; i < 4; i += 2) {
        const quartet a = *(const quartet *)(rows[i] + column), b = *(const quartet *)(rows[i + 1] + column);
        mixed[i] = (quartet){ a[0], b[0], a[1], b[1] };
        mixed[i + 1] = (quartet){ a[2], b[2], a[3], b[3] };
    }
    for (int i = 0; i < 4; i += 2) {
        const quartet a = mixed[i / 2], b = mixed[i / 2 + 2];
        *(quartet *)&lines[i][lane] = (quartet){ a[0], a[1], b[0], b[1] };
        *(quartet *)&lines[i + 1][lane] = (quartet){ a[2], a[3], b[2], b[3] };
    }
}

/* Nearly all of the indices rise one by one, and are copied as a run. A GPU leaves the matrix in no cache. */
PD_VECTORISED void pd_factor_load(struct pd_factor *factor, const struct pd_normal *normal, const int *indices,
                                  int unknowns, double damping)
{
    factor->unknowns = unknowns;
    int first = unknowns / 2, end = first; /* of that run */
    while (first > 0 && indices[first - 1] == indices[first] - 1)
        first--;
    while (end < unknowns && indices[end] == indices[first] + end - first)
        end++;
    for (int left = 0; left < unknowns; left += 4) {
        pd_line *panel = pd_factor_panel(factor, left);
        const int lane = left % PD_PANEL, cleared = left + PD_PANEL > unknowns ? 0 : left;
        if (lane == 0)
            memset(panel + cleared, 0, (size_t)(left + PD_PANEL - cleared) * sizeof *panel);
        const int width = least(4, unknowns - left);
        const bool is_in_run = left >= first && left + 4 <= end;
        for (int j = 0; j < width; j++) {
            const int index = indices[left + j];
            for (int k = 0; k < (is_in_run ? first : left + j + 1); k++)
                panel[k][lane + j] = pd_gram_entry(normal, index, indices[k]);
        }
        if (is_in_run) { /* what this leaves under the diagonal is never used */
            const float *rows[4], *ahead = normal->gram + pd_triangle(indices[left + 12 < end ? left + 8 : left], 0);
            for (int j = 0; j < 4; j++)
                rows[j] = normal->gram + pd_triangle(indices[left + j], indices[first]);
            for (ptrdiff_t k = 0; k < left - first; k += 4) {
                __builtin_prefetch(ahead + 4 * k);
                transpose(rows, k, panel + first + k, lane);
            }
            transpose(rows, left - first, panel + left, lane);
        }
        for (int j = 0; j < width; j++)
            panel[left + j][lane + j] += (float)damping * panel[left + j][lane + j];
    }
}

bool pd_factorise(struct pd_factor *factor)
{
    const int n = factor->unknowns;
    memset(factor->inverse_diagonal + n, 0, (size_t)(round_up(n, PD_PANEL) - n) * sizeof *factor->inverse_diagonal);
    for (int left = 0; left < n; left += PD_PANEL)
        if (!eliminate(factor, pd_factor_panel(factor, left), 0, 0, least(left + PD_PANEL, n)))
            return false;
    return true;
}

PD_VECTORISED double pd_solve_forward(const struct pd_factor *factor, int first, int end, double *restrict v)
{
    double squares = 0;
    for (int left = first / PD_PANEL * PD_PANEL; left < factor->unknowns && first < end; left += PD_PANEL) {
        pd_line *panel = pd_factor_panel(factor, left);
        double sums[PD_PANEL] = { 0 };
        for (int k = first; k < least(left, end); k++)
#pragma omp simd
            for (int j = 0; j < PD_PANEL; j++)
                sums[j] += v[k] * panel[k][j];
        for (int k = left > first ? left : first; k < least(left + PD_PANEL, factor->unknowns); k++) {
            v[k] -= sums[k - left];
            if (k >= end)
                continue;
            const double solved = v[k] *= factor->inverse_diagonal[k];
            squares += solved * solved;
#pragma omp simd
            for (int j = 0; j < PD_PANEL; j++)
                sums[j] += solved * panel[k][j];
        }
    }
    return squares;
}

/* Writes the sum of each of TILE octets, by folding pairs of them into one. */
PD_SHARED void add_lanes(const octet *v, octet *totals)
{
    octet folded[TILE - 2];
#pragma GCC unroll 6
    for (int i = 0; i < TILE - 2; i++) {
        const octet *pair = i < 4 ? v + 2 * i : folded + 2 * (i - 4), a = pair[0], b = pair[1];
        folded[i] = (octet){ a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6] } +
                    (octet){ a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7] };
    }
    const octet a = folded[4], b = folded[5];
    *totals = (octet){ a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3] } +
              (octet){ a[4], a[5], a[6], a[7], b[4], b[5], b[6], b[7] };
}

/* A row's products stay apart, by lane, until its turn comes. */
PD_VECTORISED void pd_solve_backward(const struct pd_factor *factor, int end, double *restrict v)
{
    const int n = factor->unknowns;
    _Alignas(64) octet sums[PD_MAX_PARAMETERS];
    memset(sums, 0, (size_t)round_up(n, PD_PANEL) * sizeof *sums);
    for (int left = round_up(n, PD_PANEL) - PD_PANEL; left >= 0; left -= PD_PANEL) {
        pd_line *panel = pd_factor_panel(factor, left);
        const int right = least(left + PD_PANEL, n);
        octet totals[PD_PANEL / TILE];
        add_lanes(sums + left, totals);
        add_lanes(sums + left + TILE, totals + 1);
        for (int k = left; k < least(right, end); k++)
            v[k] -= ((float *)totals)[k - left];
        pd_line solved = { 0 };
        for (int j = right - 1; j >= left; j--) {
            const double value = v[j] *= j < end ? factor->inverse_diagonal[j] : 1;
            solved[j - left] = (float)value;
            for (int k = least(j, end) - 1; k >= left; k--)
                v[k] -= value * panel[k][j - left];
        }
        const octet low = *(octet *)solved, high = *(octet *)(solved + TILE);
        for (int k = 0; k < least(left, end); k++)
            sums[k] += low * *(octet *)panel[k] + high * *(octet *)(panel[k] + TILE);
    }
}

PD_VECTORISED void pd_solve_explained(const struct pd_factor *factor, int count, double explained[][PD_MAX_SLOW])
{
    enum { ROWS = 32 };
    const int others = factor->unknowns - count;
    memset(explained, 0, (size_t)others * sizeof *explained);
    for (int top = 0; top < count; top += ROWS) {
        double columns[PD_MAX_SLOW][ROWS];
        for (int i = 0; i < others; i++) {
            const float *column = pd_factor_entry(factor, top, count + i);
            for (ptrdiff_t k = 0; k < ROWS; k++)
                columns[i][k] = top + k < count ? column[k * PD_PANEL] : 0;
        }
        for (int i = 0; i < others; i++) {
            for (int j = 0; j <= i; j++) {
                double sum = 0;
#pragma omp simd reduction(+ : sum)
                for (int k = 0; k < ROWS; k++)
                    sum += columns[i][k] * columns[j][k];
                explained[j][i] = explained[i][j] += sum;
            }
        }
    }
}

size_t pd_inverse_root_floats(int unknowns)
{
    const size_t side = (size_t)round_up(unknowns, TILE);
    return side * (side + TILE) / 2;
}

/* L's condition is at most the root of what its pivots allow, so single precision leaves W four digits. */
PD_WIDELY_VECTORISED void pd_solve_variances(struct pd_factor *factor, double *variances, float *inverse_root)
{
    const int n = factor->unknowns, padded = round_up(n, TILE);
    _Alignas(64) pd_line panel[PD_MAX_PARAMETERS];
    for (int left = 0; left < n; left += PD_PANEL) {
        memset(panel + left, 0, (size_t)(round_up(n, PD_PANEL) - left) * sizeof *panel);
        for (int j = 0; j < PD_PANEL; j++)
            panel[left + j][j] = 1;
        pd_line squares = { 0 };
        for (int top = left; top < padded; top += TILE) {
            eliminate(factor, panel, left, top, top + TILE);
            for (int i = top; i < top + TILE; i++)
#pragma omp simd
                for (int j = 0; j < PD_PANEL; j++)
                    squares[j] += panel[i][j] * panel[i][j];
            for (int column = left; inverse_root && column <= least(top, left + PD_PANEL - TILE); column += TILE)
                for (int i = 0; i < TILE; i++)
                    ((octet *)(inverse_root + pd_inverse_root_floats(top)))[column + i] =
                        *(octet *)&panel[top + i][column - left];
        }
        for (int j = 0; j < least(PD_PANEL, n - left); j++)
            variances[left + j] = squares[j];
        for (int back = 0; back < least(PD_MAX_SLOW, n - left); back++)
            memcpy(factor->last_rows[back] + left, panel[n - 1 - back], sizeof *panel);
    }
}

/* A row of tiles is still in the nearest cache for its second use, during which the next is fetched. */
PD_VECTORISED float pd_apply_inverse(const float *inverse_root, int count, float *v, float *solution)
{
    const int padded = round_up(count, TILE);
    memset(v + count, 0, (size_t)(padded - count) * sizeof *v);
    memset(solution, 0, (size_t)padded * sizeof *solution);
    static const float counted[2 * TILE] = { 1, 1, 1, 1, 1, 1, 1, 1 };
    const octet *tiles = (const octet *)inverse_root;
    octet squares = { 0 };
    for (ptrdiff_t top = 0; top < count; top += TILE, tiles += top) {
        octet sums[TILE] = { 0 };
        for (ptrdiff_t left = 0; left <= top; left += TILE)
#pragma GCC unroll 8
            for (int i = 0; i < TILE; i++)
                sums[i] += tiles[left + i] * *(const octet *)(v + left);
        octet y;
        add_lanes(sums, &y);
        y *= *(const octet *)(counted + TILE - least(TILE, count - (int)top));
        squares += y * y;
        const octet *next = top + TILE < count ? tiles + top + TILE : tiles;
        for (ptrdiff_t left = 0; left <= top; left += TILE) {
            octet halves[2] = { *(octet *)(solution + left) };
#pragma GCC unroll 8
            for (int i = 0; i < TILE; i++) {
                if (i % 2 == 0)
                    __builtin_prefetch(next + left + i);
                halves[i % 2] += y[i] * tiles[left + i];
            }
            *(octet *)(solution + left) = halves[0] + halves[1];
        }
    }
    float sum = 0;
    for (int i = 0; i < TILE; i++)
        sum += squares[i];
    return sum;
}

/* A response is how the first unknowns move with one of the others. Those are the last block of L times W's last rows.
 */
PD_VECTORISED void pd_solve_spreads(const struct pd_factor *factor, int count, const float covariance[][PD_MAX_SLOW],
                                    double *restrict spreads)
{
    const int others = factor->unknowns - count;
    for (int left = 0; left < count; left += TILE) {
        octet responses[PD_MAX_SLOW], sum = { 0 };
        for (int j = 0; j < others; j++) {
            const float *column = pd_factor_entry(factor, count, count + j);
            octet response = { 0 }, weighted = { 0 };
            for (ptrdiff_t k = 0; k <= j; k++)
                response += column[k * PD_PANEL] * *(const octet *)&factor->last_rows[others - 1 - k][left];
            for (int k = 0; k < j; k++)
                weighted += (covariance[j][k] + covariance[k][j]) * responses[k];
            sum += response * (weighted + covariance[j][j] * response);
            responses[j] = response;
        }
        for (int i = 0; i < least(TILE, count - left); i++)
            spreads[left + i] = sum[i];
    }
}
