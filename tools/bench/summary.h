/* The headline figures of a run, which the sections set and the report ends with. */
#ifndef PD_BENCH_SUMMARY_H
#define PD_BENCH_SUMMARY_H

#include <jansson.h>
#include <stdbool.h>

enum summary_figure {
    SUMMARY_PAPER_GRADIENT,
    SUMMARY_GRADIENT,
    SUMMARY_NORMAL,
    SUMMARY_NORMAL_LONGEST_TAIL,
    /* Each loop at 1 kHz has these four, in this order. */
    SUMMARY_SHM_MEDIAN,
    SUMMARY_SHM_P99,
    SUMMARY_SHM_P999,
    SUMMARY_SHM_FLOOR,
    SUMMARY_STAR_MEDIAN,
    SUMMARY_STAR_P99,
    SUMMARY_STAR_P999,
    SUMMARY_STAR_FLOOR,
    SUMMARY_BARE_MEDIAN,
    SUMMARY_BARE_P99,
    SUMMARY_BARE_P999,
    SUMMARY_BARE_FLOOR,
    SUMMARY_BLOCKING_MEDIAN,
    SUMMARY_BLOCKING_P99,
    SUMMARY_BLOCKING_P999,
    SUMMARY_BLOCKING_FLOOR,
    SUMMARY_IPC_MEDIAN,
    SUMMARY_IPC_P99,
    SUMMARY_IPC_P999,
    SUMMARY_IPC_FLOOR,
    SUMMARY_IPC_IMAGES_P99,
    SUMMARY_SHM_IMAGES_P99,
    SUMMARY_DETECTOR_ADDS,
    SUMMARY_IPC_OVER_NULL,
    SUMMARY_SHM_OVER_NULL,
    SUMMARY_LONG_P999_OVER_MEDIAN,
    SUMMARY_SUSTAINED_RATE,
    SUMMARY_STAR_SUSTAINED_RATE,
    SUMMARY_BRIDGE_COPY,
    SUMMARY_BRIDGE_IN,
    SUMMARY_BRIDGE_OUT,
    SUMMARY_ANCHOR,
    SUMMARY_SCENE_ANCHOR,
    SUMMARY_STAR_ANCHOR,
    SUMMARY_COLD_START,
    SUMMARY_DEVICE_MEMORY,
    SUMMARY_ALLOCATIONS,
    SUMMARY_GROWTH_512,
    SUMMARY_GROWTH_1024,
    SUMMARY_STAR_ESTIMATE,
    SUMMARY_STAR_PREPARE,
    SUMMARY_SHARPNESS_ADDS,
    SUMMARY_MOTION_ADDS,
    SUMMARY_BOTH_ADD,
    SUMMARY_INVERT_SHARE,
    SUMMARY_GAMMA_SHARE,
    SUMMARY_SOBEL_SHARE,
    SUMMARY_WAVELET_SHARE,
    SUMMARY_CENSUS_SHARE,
    SUMMARY_INVERT_NPP,
    SUMMARY_GAMMA_NPP,
    SUMMARY_SOBEL_NPP,
    SUMMARY_COUNT
};

/* Starts as zeros. */
struct summary {
    bool is_set[SUMMARY_COUNT];
    double values[SUMMARY_COUNT];
};

/* NaN stands for a run that could not give the figure. */
void summary_set(struct summary *summary, enum summary_figure figure, double value);
/* NaN if it was not set. */
double summary_get(const struct summary *summary, enum summary_figure figure);

/* A row for each one that was set. */
json_t *summary_rows(const struct summary *summary);
void summary_print(const json_t *rows);

#endif
