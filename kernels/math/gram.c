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
PD_VECTORISED void pd_add_to_gram(float (*runs)[PD_GRAM_RUN], int count, int columns, double *gram)
{
    for (int row = 0; row < count; row += 3) {
        for (int column = 0; column < row + 3 && column < columns; column += 4) {
            octet sums[3][4] = { 0 };
            for (int i = 0; i < PD_GRAM_RUN; i += 8) {
#pragma GCC unroll 4
                for (int c = 0; c < 4; c++)
#pragma GCC unroll 3
                    for (int r = 0; r < 3; r++)
                        sums[r][c] += *(const octet *)&runs[row + r][i] * *(const octet *)&runs[column + c][i];
            }
#pragma GCC unroll 12
            for (int i = 0; i < 12; i++)
                if (row + i / 4 < count && column + i % 4 <= row + i / 4)
                    gram[(row + i / 4) * (row + i / 4 + 1) / 2 + column + i % 4] += total(&sums[i / 4][i % 4]);
        }
    }
}
