/* A Gram matrix in tiles that stay in vector registers. */
#include "kernels/math/gram.h"

#include <stdbool.h>

#include "kernels/math/complex.h"
#include "kernels/math/simd.h"

typedef float quartet __attribute__((vector_size(4 * sizeof(float))));
typedef float octet __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float))));
typedef float sixteen __attribute__((vector_size(16 * sizeof(float)), aligned(sizeof(float))));

#define TILE_COLUMNS 4

/* A tile of three runs by four fills the vector registers. */
#define MULTIPLY_TILE(vector, sums)                                                                                    \
    for (size_t i = 0; i < PD_GRAM_RUN; i += sizeof(vector) / sizeof(float))                                           \
        _Pragma("GCC unroll 12") for (size_t k = 0; k < (size_t)PD_GRAM_TILE_ROWS * TILE_COLUMNS; k++)(sums)[k] +=     \
            *(const vector *)&rows[k % PD_GRAM_TILE_ROWS * pitch + i] *                                                \
            *(const vector *)&columns[k / PD_GRAM_TILE_ROWS * pitch + i];

/* What a tile computes past the triangle is dropped. The sums over runs are kept in double. */
PD_SHARED void add_tile(const float *runs, size_t pitch, int row, int end, int column, bool is_wide, double *gram)
{
    const float *rows = runs + (size_t)row * pitch, *columns = runs + (size_t)column * pitch;
    octet sums[PD_GRAM_TILE_ROWS * TILE_COLUMNS] = { 0 };
    sixteen wide[PD_GRAM_TILE_ROWS * TILE_COLUMNS] = { 0 };
    if (is_wide) {
        MULTIPLY_TILE(sixteen, wide)
    } else {
        MULTIPLY_TILE(octet, sums)
    }
#pragma GCC unroll 12
    for (int k = 0; k < PD_GRAM_TILE_ROWS * TILE_COLUMNS; k++) {
        const int r = row + k % PD_GRAM_TILE_ROWS, c = column + k / PD_GRAM_TILE_ROWS;
        const sixteen w = wide[k];
        const octet v = is_wide ? (octet){ w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7] } +
                                      (octet){ w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15] }
                                : sums[k];
        const quartet u = (quartet){ v[0], v[1], v[2], v[3] } + (quartet){ v[4], v[5], v[6], v[7] };
        if (r < end && c <= r)
            gram[r * (r + 1) / 2 + c] += (u[0] + u[2]) + (u[1] + u[3]);
    }
}

/* A block of rows stays in the first-level cache while the columns pass. */
PD_SHARED void add_rows(const float *runs, size_t pitch, int first, int end, int columns, bool is_wide, double *gram)
{
    const int block_rows = 4 * PD_GRAM_TILE_ROWS;
    for (int top = first; top < end; top += block_rows) {
        const int bottom = top + block_rows < end ? top + block_rows : end;
        for (int column = 0; column < bottom && column < columns; column += TILE_COLUMNS)
            for (int row = top; row < bottom; row += PD_GRAM_TILE_ROWS)
                if (column < row + PD_GRAM_TILE_ROWS)
                    add_tile(runs, pitch, row, end, column, is_wide, gram);
    }
}

PD_WIDE static void add_wide_rows(const float *runs, size_t pitch, int first, int end, int columns, double *gram)
{
    add_rows(runs, pitch, first, end, columns, true, gram);
}

PD_VECTORISED void pd_add_rows_to_gram(const float *runs, size_t pitch, int first, int end, int columns, double *gram)
{
    if (pd_has_wide_vectors())
        add_wide_rows(runs, pitch, first, end, columns, gram);
    else
        add_rows(runs, pitch, first, end, columns, false, gram);
}
