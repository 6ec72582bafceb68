/* The cpu backend's Gram matrix of the columns of [e J]. */
#include "kernels/backends/cpu/cpu.h"

static size_t run_count(const struct pd_cpu *cpu)
{
    return (cpu->column_length + PD_GRAM_RUN - 1) / PD_GRAM_RUN;
}

PD_VECTORISED static void weigh_by_information(const struct pd_cpu *cpu, size_t run, int parameters)
{
    const size_t first = run * PD_GRAM_RUN, left = cpu->column_length - first;
    const float *residual = cpu->columns + first, *mask = cpu->column_mask + first;
    float information[PD_GRAM_RUN] = { 0 };
    for (size_t parameter = (size_t)cpu->shape.mode_index; parameter < (size_t)parameters; parameter++) {
        const float *column = residual + parameter * cpu->column_pitch;
        for (size_t i = 0; i < PD_GRAM_RUN; i++)
            information[i] += column[i] * column[i];
    }
    double cost = 0, weight = 0;
    for (size_t i = 0; i < (left < PD_GRAM_RUN ? left : PD_GRAM_RUN); i++) {
        cost += information[i] * residual[i] * residual[i];
        weight += information[i] * mask[i] * mask[i];
    }
    cpu->informed[run][0] = cost;
    cpu->informed[run][1] = weight;
}

/* The shares of the triangle have equal areas. */
static int first_row(int share, int shares, int parameters)
{
    const int row = (int)lround(parameters * sqrt((double)share / shares) / PD_GRAM_TILE_ROWS) * PD_GRAM_TILE_ROWS;
    return share < shares && row < parameters ? row : parameters;
}

static void sum_share(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameters, int share)
{
    (void)work;
    const int shares = pd_cpu_thread_count(cpu);
    const int first = first_row(share, shares, parameters), end = first_row(share + 1, shares, parameters);
    memset(cpu->gram + pd_triangle(first, 0), 0,
           (size_t)(pd_triangle(end, 0) - pd_triangle(first, 0)) * sizeof *cpu->gram);
    for (size_t run = 0; run < run_count(cpu); run++) {
        pd_add_rows_to_gram(cpu->columns + run * PD_GRAM_RUN, cpu->column_pitch, first, end, parameters, cpu->gram);
        if (run % (size_t)shares == (size_t)share)
            weigh_by_information(cpu, run, parameters);
    }
}

void pd_cpu_gram(struct pd_cpu *cpu, int parameters, struct pd_normal *normal)
{
    pd_cpu_share(cpu, sum_share, parameters, 0, pd_cpu_thread_count(cpu));
    for (int i = 0; i < pd_triangle(parameters, 0); i++)
        normal->gram[i] = (float)cpu->gram[i];
    double cost = 0, weight = 0;
    for (size_t run = 0; run < run_count(cpu); run++) {
        cost += cpu->informed[run][0];
        weight += cpu->informed[run][1];
    }
    normal->informed_cost = (float)cost;
    normal->informed_weight = (float)weight;
}
