/* Cholesky's factorisation, and Jacobi's method for eigenvectors. */
#include "kernels/math/numerics.h"

#include <math.h>
#include <stdbool.h>

static double dot(const double *a, const double *b, int n)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

int pd_cholesky(double *matrix, int n, double min_share)
{
    for (int i = 0; i < n; i++) {
        double *row = &matrix[i * n];
        for (int j = 0; j < i; j++)
            row[j] = (row[j] - dot(row, &matrix[j * n], j)) / matrix[j * n + j];
        const double pivot = row[i] - dot(row, row, i);
        if (!(pivot > min_share * row[i]))
            return i;
        row[i] = sqrt(pivot);
    }
    return n;
}

void pd_cholesky_solve(const double *factor, int n, double *vector)
{
    for (int i = 0; i < n; i++)
        vector[i] = (vector[i] - dot(&factor[i * n], vector, i)) / factor[i * n + i];
    for (int i = n - 1; i >= 0; i--) {
        vector[i] /= factor[i * n + i];
        for (int j = 0; j < i; j++)
            vector[j] -= factor[i * n + j] * vector[i];
    }
}

static void rotate(double *a, double *b, int n, int step, double cosine, double sine)
{
    for (int i = 0; i < n * step; i += step) {
        const double rotated = cosine * a[i] - sine * b[i];
        b[i] = sine * a[i] + cosine * b[i];
        a[i] = rotated;
    }
}

/* Jacobi's method: each rotation clears one pair of entries, and the sweeps converge quadratically. */
void pd_diagonalise(double *matrix, int n, double *vectors)
{
    const double negligible = 1e-14 * sqrt(dot(matrix, matrix, n * n));
    for (int i = 0; i < n * n; i++)
        vectors[i] = i % (n + 1) == 0;
    bool rotated = true;
    for (int sweep = 0; sweep < 50 && rotated; sweep++) {
        rotated = false;
        for (int p = 0; p < n; p++) {
            for (int q = p + 1; q < n; q++) {
                if (!(fabs(matrix[p * n + q]) > negligible))
                    continue;
                const double angle = atan(2 * matrix[p * n + q] / (matrix[q * n + q] - matrix[p * n + p])) / 2;
                const double cosine = cos(angle), sine = sin(angle);
                rotate(&matrix[p * n], &matrix[q * n], n, 1, cosine, sine);
                rotate(&matrix[p], &matrix[q], n, n, cosine, sine);
                rotate(&vectors[p * n], &vectors[q * n], n, 1, cosine, sine);
                rotated = true;
            }
        }
    }
}
