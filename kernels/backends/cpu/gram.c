/* The cpu backend's Gram matrix of the columns of [e J]. */
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

/* Copies a run of every column side by side, where they do not evict each other from the cache, and pads with zeros. */
static void gather_run(const struct pd_cpu *cpu, size_t first, size_t length, size_t count, int parameters)
{
    for (size_t parameter = 0; parameter < (size_t)parameters; parameter++) {
        float *run = cpu->runs[parameter];
        memcpy(run, cpu->columns + parameter * length + first, count * sizeof *run);
        memset(run + count, 0, (PD_GRAM_RUN - count) * sizeof *run);
    }
}

/* Adds a run's share of the informed cost and weight. */
PD_VECTORISED static void weigh_by_information(const struct pd_cpu *cpu, size_t first, size_t count, int parameters,
                                               double *sums)
{
    const float *run = cpu->runs[PD_PARAM_RESIDUAL], *mask = cpu->column_mask + first;
    float information[PD_GRAM_RUN] = { 0 };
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
    for (size_t first = 0; first < length; first += PD_GRAM_RUN) {
        const size_t count = length - first < PD_GRAM_RUN ? length - first : PD_GRAM_RUN;
        gather_run(cpu, first, length, count, parameters);
        pd_add_to_gram(cpu->runs, parameters, parameters, gram);
        weigh_by_information(cpu, first, count, parameters, informed);
    }
    for (int i = 0; i < pd_triangle(parameters, 0); i++)
        normal->gram[i] = (float)gram[i];
    normal->informed_cost = (float)informed[0];
    normal->informed_weight = (float)informed[1];
}
