/* The cpu backend's Gram matrix of the columns of [e J]. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

typedef float octet __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float))));

/* Copies a run of every column side by side, where they do not evict each other from the cache, and pads with zeros. */
static void gather_run(const struct pd_cpu *cpu, size_t first, size_t length, size_t count, int parameters)
{
    for (size_t parameter = 0; parameter < (size_t)parameters; parameter++) {
        float *run = cpu->runs[parameter];
        memcpy(run, cpu->columns + parameter * length + first, count * sizeof *run);
        memset(run + count, 0, (PD_CPU_RUN_PX - count) * sizeof *run);
    }
}

PD_SHARED float total(const octet *v)
{
    return (((*v)[0] + (*v)[4]) + ((*v)[2] + (*v)[6])) + (((*v)[1] + (*v)[5]) + ((*v)[3] + (*v)[7]));
}

/* A tile of three parameters by four fills the vector registers; what it computes past the triangle is dropped. The
 * sums over runs are kept in double. */
PD_VECTORISED static void add_to_gram(const struct pd_cpu *cpu, int parameters, double *gram)
{
    for (int row = 0; row < parameters; row += 3) {
        for (int column = 0; column < row + 3 && column < parameters; column += 4) {
            octet sums[3][4] = { 0 };
            for (int i = 0; i < PD_CPU_RUN_PX; i += 8) {
#pragma GCC unroll 4
                for (int c = 0; c < 4; c++)
#pragma GCC unroll 3
                    for (int r = 0; r < 3; r++)
                        sums[r][c] +=
                            *(const octet *)&cpu->runs[row + r][i] * *(const octet *)&cpu->runs[column + c][i];
            }
#pragma GCC unroll 12
            for (int i = 0; i < 12; i++)
                if (row + i / 4 < parameters && column + i % 4 <= row + i / 4)
                    gram[pd_triangle(row + i / 4, column + i % 4)] += total(&sums[i / 4][i % 4]);
        }
    }
}

/* Adds a run's share of the informed cost and weight. */
PD_VECTORISED static void weigh_by_information(const struct pd_cpu *cpu, size_t first, size_t count, int parameters,
                                               double *sums)
{
    const float *run = cpu->runs[PD_PARAM_RESIDUAL], *mask = cpu->column_mask + first;
    float information[PD_CPU_RUN_PX] = { 0 };
    for (size_t parameter = (size_t)cpu->shape.mode_index; parameter < (size_t)parameters; parameter++)
        for (size_t i = 0; i < count; i++)
            information[i] += cpu->runs[parameter][i] * cpu->runs[parameter][i];
    for (size_t i = 0; i < count; i++) {
        sums[0] += information[i] * run[i] * run[i];
        sums[1] += information[i] * mask[i] * mask[i];
    }
}

void pd_cpu_gram(const struct pd_cpu *cpu, size_t length, int parameters, struct pd_normal *normal)
{
    double *gram = cpu->gram, informed[2] = { 0 };
    memset(gram, 0, (size_t)pd_triangle(parameters, 0) * sizeof *gram);
    for (size_t first = 0; first < length; first += PD_CPU_RUN_PX) {
        const size_t count = length - first < PD_CPU_RUN_PX ? length - first : PD_CPU_RUN_PX;
        gather_run(cpu, first, length, count, parameters);
        add_to_gram(cpu, parameters, gram);
        weigh_by_information(cpu, first, count, parameters, informed);
    }
    for (int i = 0; i < pd_triangle(parameters, 0); i++)
        normal->gram[i] = (float)gram[i];
    normal->informed_cost = (float)informed[0];
    normal->informed_weight = (float)informed[1];
}
