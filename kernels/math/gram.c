/* A Gram matrix in tiles that stay in vector registers. */
#include "kernels/math/gram.h"

#include "kernels/math/complex.h"
#include "kernels/math/simd.h"

typedef float octet __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float))));

PD_SHARED float total(const octet *v)
{
    return (((*v)[0] + (*v)[4]) + ((*v)[2] + (*v)[6])) + (((*v)[1] + (*v)[5]) + ((*v)[3] + (*v)[7]));
}

/* A tile of three runs by four fills the vector registers; what it computes past the triangle is dropped. The
 * sums over runs are kept in double. */
PD_SHARED void add_tile(const float *runs, size_t pitch, int row, int end, int column, double *gram)
{
    const float *rows = runs + (size_t)row * pitch, *columns = runs + (size_t)column * pitch;
    octet sums[PD_GRAM_TILE_ROWS][4] = { 0 };
    for (size_t i = 0; i < PD_GRAM_RUN; i += 8) {
#pragma GCC unroll 4
        for (size_t c = 0; c < 4; c++)
#pragma GCC unroll 3
            for (size_t r = 0; r < PD_GRAM_TILE_ROWS; r++)
                sums[r][c] += *(const octet *)&rows[r * pitch + i] * *(const octet *)&columns[c * pitch + i];
    }
#pragma GCC unroll 12
    for (int i = 0; i < 4 * PD_GRAM_TILE_ROWS; i++)
        if (row + i / 4 < end && column + i % 4 <= row + i / 4)
            gram[(row + i / 4) * (row + i / 4 + 1) / 2 + column + i % 4] += total(&sums[i / 4][i % 4]);
}

/* A block of rows stays in the first-level cache while the columns pass. */
PD_VECTORISED void pd_add_rows_to_gram(const float *runs, size_t pitch, int first, int end, int columns, double *gram)
{
    const int block_rows = 4 * PD_GRAM_TILE_ROWS;
    for (int top = first; top < end; top += block_rows) {
        const int bottom = top + block_rows < end ? top + block_rows : end;
        for (int column = 0; column < bottom && column < columns; column += 4)
            for (int row = top; row < bottom; row += PD_GRAM_TILE_ROWS)
                if (column < row + PD_GRAM_TILE_ROWS)
                    add_tile(runs, pitch, row, end, column, gram);
    }
}
