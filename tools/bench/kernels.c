/* The two operations that a solve is made of, on each backend. */
#include <string.h>

#include "kernels/math/lengths.h"
#include "tools/bench/comparison.h"

#define SECONDS_EACH 0.1

static const struct operation {
    const char *name, *title;
    enum pd_evaluation evaluation;
    bool has_longest_tail;
    enum summary_figure figure;
} operations[] = {
    { "gradient", "Cost and gradient", PD_EVALUATION_GRADIENT, false, SUMMARY_GRADIENT },
    { "normal", "Normal matrix", PD_EVALUATION_NORMAL, false, SUMMARY_NORMAL },
    { "normal_longest_tail", "Normal matrix with the longest tail", PD_EVALUATION_NORMAL, true,
      SUMMARY_NORMAL_LONGEST_TAIL },
};

static const struct candidate *best_baseline(const struct bench *bench, const struct comparison *comparison,
                                             enum pd_evaluation evaluation)
{
    const struct candidate *best = NULL;
    for (int i = 0; i < comparison->count; i++) {
        const struct candidate *candidate = comparison->candidates[i];
        if (strcmp(candidate->problem.backend->name, bench->baseline) == 0 &&
            (!best || candidate_device_us(candidate, evaluation) < candidate_device_us(best, evaluation)))
            best = candidate;
    }
    return best;
}

static enum pd_status run(struct bench *bench, struct comparison *comparison, json_t *figures, struct pd_error *err)
{
    const struct workload *workload = &bench->workload;
    const struct test_case test_case = { &workload->settings, pd_shape_of(&workload->settings),
                                         &workload->samples[0].pair };
    /* cpu is slow over the longest tail, so it gets one grid, and none beside both GPU backends. */
    const bool spares_cpu = comparison->has_longest_tail;
    const int backend_count = spares_cpu && bench->compares_fused_with_cufft ? 2 : bench->backend_count;
    const int last_grid_px = spares_cpu && strcmp(bench->baseline, "cpu") == 0 ? 0 : test_case.shape.padded_px;
    PD_TRY(comparison_add(comparison, bench, &test_case, bench->backends, backend_count, err));
    /* A library's FFT can be faster on a longer grid, and the baseline is given the best. */
    for (int grid_px = test_case.shape.grid_px; grid_px < last_grid_px;) {
        grid_px = pd_next_length(grid_px + 1);
        const struct test_case longer = test_case_on_grid(test_case, grid_px);
        PD_TRY(comparison_add(comparison, bench, &longer, &bench->baseline, 1, err));
    }

    for (const struct operation *operation = operations; operation < operations + COUNT(operations); operation++) {
        if (operation->has_longest_tail != comparison->has_longest_tail)
            continue;
        const enum pd_evaluation evaluation = operation->evaluation;
        for (int method = 0; method < TIMING_METHODS; method++)
            PD_TRY(comparison_run(comparison, evaluation, method, SECONDS_EACH * bench->seconds, err));
        const struct candidate *baseline = best_baseline(bench, comparison, evaluation);
        json_t *rows = figure_rows(figures, operation->name);
        for (int i = 0; i < comparison->count; i++) {
            json_t *row = candidate_figures(comparison->candidates[i], evaluation, baseline);
            json_object_set_new(row, "baseline", json_boolean(comparison->candidates[i] == baseline));
            json_array_append_new(rows, row);
        }
        if (bench->compares_fused_with_cufft)
            summary_set(&bench->summary, operation->figure, figure_at(json_array_get(rows, 0), "speedup"));
    }
    return PD_OK;
}

static enum pd_status measure(struct bench *bench, json_t *figures, struct pd_error *err)
{
    enum pd_status status = PD_OK;
    for (int has_longest_tail = 0; has_longest_tail <= 1 && status == PD_OK; has_longest_tail++) {
        struct comparison comparison = { .has_longest_tail = has_longest_tail };
        status = run(bench, &comparison, figures, err);
        comparison_free(&comparison);
    }
    return status;
}

static void print(const json_t *figures)
{
    static const struct column columns[] = {
        { "backend", "backend" },   { "grid", "grid_px" }, { "device", "device.median_us" }, { "speedup", "speedup" },
        { "baseline", "baseline" }, TIMES_COLUMNS("call"), { "error", "relative_error" },    { 0 },
    };
    for (int i = 0; i < COUNT(operations); i++) {
        char title[128];
        snprintf(title, sizeof title, "%s, in us: device time, then one call's round trip", operations[i].title);
        figure_print_table(title, columns, json_object_get(figures, operations[i].name));
    }
}

const struct section section_kernels = { "kernels", measure, print, true };
