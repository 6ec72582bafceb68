/* Each headline figure's name, description and unit, as JSON rows and as a table. */
#include "tools/bench/summary.h"

#include <math.h>

#include "tools/bench/figures.h"

static const struct label {
    const char *name, *description, *unit;
} labels[SUMMARY_COUNT] = {
    [SUMMARY_PAPER_GRADIENT] = { "paper_gradient", "Published metric: fused over method 1", "x" },
    [SUMMARY_GRADIENT] = { "gradient", "Cost and gradient: fused over best cufft", "x" },
    [SUMMARY_NORMAL] = { "normal", "Normal matrix: fused over best cufft", "x" },
    [SUMMARY_NORMAL_LONGEST_TAIL] = { "normal_longest_tail", "The same with the longest tail", "x" },
    [SUMMARY_SHM_MEDIAN] = { "shm_median", "Scene: receipt to publication, median", "us" },
    [SUMMARY_SHM_P99] = { "shm_p99", "Scene: 99%", "us" },
    [SUMMARY_SHM_P999] = { "shm_p999", "Scene: 99.9%", "us" },
    [SUMMARY_SHM_FLOOR] = { "shm_floor", "Scene: the floor, median", "us" },
    [SUMMARY_STAR_MEDIAN] = { "star_median", "Star: receipt to publication, median", "us" },
    [SUMMARY_STAR_P99] = { "star_p99", "Star: 99%", "us" },
    [SUMMARY_STAR_P999] = { "star_p999", "Star: 99.9%", "us" },
    [SUMMARY_STAR_FLOOR] = { "star_floor", "Star: the floor, median", "us" },
    [SUMMARY_BARE_MEDIAN] = { "bare_median", "Bare scene: receipt to publication, median", "us" },
    [SUMMARY_BARE_P99] = { "bare_p99", "Bare scene: 99%", "us" },
    [SUMMARY_BARE_P999] = { "bare_p999", "Bare scene: 99.9%", "us" },
    [SUMMARY_BARE_FLOOR] = { "bare_floor", "Bare scene: the floor, median", "us" },
    [SUMMARY_BLOCKING_MEDIAN] = { "blocking_median", "Scene, blocking: receipt to publication, median", "us" },
    [SUMMARY_BLOCKING_P99] = { "blocking_p99", "Scene, blocking: 99%", "us" },
    [SUMMARY_BLOCKING_P999] = { "blocking_p999", "Scene, blocking: 99.9%", "us" },
    [SUMMARY_BLOCKING_FLOOR] = { "blocking_floor", "Scene, blocking: the floor, median", "us" },
    [SUMMARY_IPC_MEDIAN] = { "ipc_median", "Scene, ipc: receipt to publication, median", "us" },
    [SUMMARY_IPC_P99] = { "ipc_p99", "Scene, ipc: 99%", "us" },
    [SUMMARY_IPC_P999] = { "ipc_p999", "Scene, ipc: 99.9%", "us" },
    [SUMMARY_IPC_FLOOR] = { "ipc_floor", "Scene, ipc: the floor, median", "us" },
    [SUMMARY_IPC_IMAGES_P99] = { "ipc_images_p99", "Scene, ipc: with images, 99%", "us" },
    [SUMMARY_SHM_IMAGES_P99] = { "shm_images_p99", "Scene: with bad pixels and images, 99%", "us" },
    [SUMMARY_DETECTOR_ADDS] = { "detector_adds", "Scene: that, above the bare scene", "us" },
    [SUMMARY_IPC_OVER_NULL] = { "ipc_over_null", "ipc: send to receipt, above null solver", "us" },
    [SUMMARY_SHM_OVER_NULL] = { "shm_over_null", "shm: send to receipt, above null solver", "us" },
    [SUMMARY_LONG_P999_OVER_MEDIAN] = { "long_p999_over_median", "Scene: the long run, 99.9% over median", "x" },
    [SUMMARY_SUSTAINED_RATE] = { "sustained_rate", "Scene: rate with under 0.1% skipped", "kHz" },
    [SUMMARY_STAR_SUSTAINED_RATE] = { "star_sustained_rate", "Star: rate with under 0.1% skipped", "kHz" },
    [SUMMARY_BRIDGE_COPY] = { "bridge_copy", "Streams: one copy of the frames, median", "us" },
    [SUMMARY_BRIDGE_IN] = { "bridge_in", "Streams: the bridge's way in, above that", "us" },
    [SUMMARY_BRIDGE_OUT] = { "bridge_out", "Streams: its way out, above a subscriber", "us" },
    [SUMMARY_ANCHOR] = { "anchor", "A new anchor, median", "us" },
    [SUMMARY_SCENE_ANCHOR] = { "scene_anchor", "The same for the scene under turbulence", "us" },
    [SUMMARY_STAR_ANCHOR] = { "star_anchor", "The same for the star under turbulence", "us" },
    [SUMMARY_COLD_START] = { "cold_start", "Cold start, median", "ms" },
    [SUMMARY_DEVICE_MEMORY] = { "device_memory", "A sensor's device buffers", "MiB" },
    [SUMMARY_ALLOCATIONS] = { "allocations", "A sensor's heap allocations a pair", "" },
    [SUMMARY_GROWTH_512] = { "growth_512", "Time over N^2 log N: 512 px over 256", "x" },
    [SUMMARY_GROWTH_1024] = { "growth_1024", "Time over N^2 log N: 1024 px over 256", "x" },
    [SUMMARY_STAR_ESTIMATE] = { "star_estimate", "Estimate: 128 px star over 256 px scene", "x" },
    [SUMMARY_STAR_PREPARE] = { "star_prepare", "Prepare: 128 px star over 256 px scene", "x" },
    [SUMMARY_SHARPNESS_ADDS] = { "sharpness_adds", "Estimate: what sharpness adds", "us" },
    [SUMMARY_MOTION_ADDS] = { "motion_adds", "Estimate: what image motion adds", "us" },
    [SUMMARY_BOTH_ADD] = { "both_add", "Estimate: what the two add together", "us" },
    [SUMMARY_INVERT_SHARE] = { "invert_share", "Inversion: of a copy's bandwidth", "%" },
    [SUMMARY_GAMMA_SHARE] = { "gamma_share", "Gamma: of a copy's bandwidth", "%" },
    [SUMMARY_SOBEL_SHARE] = { "sobel_share", "Sobel: of a copy's bandwidth", "%" },
    [SUMMARY_WAVELET_SHARE] = { "wavelet_share", "Slowest wavelet: of a copy's bandwidth", "%" },
    [SUMMARY_CENSUS_SHARE] = { "census_share", "Slowest census: of a copy's bandwidth", "%" },
    [SUMMARY_INVERT_NPP] = { "invert_npp", "Inversion: NPP's time over ours", "x" },
    [SUMMARY_GAMMA_NPP] = { "gamma_npp", "Gamma: NPP's time over ours", "x" },
    [SUMMARY_SOBEL_NPP] = { "sobel_npp", "Sobel: NPP's time over ours", "x" },
};

void summary_set(struct summary *summary, enum summary_figure figure, double value)
{
    summary->is_set[figure] = true;
    summary->values[figure] = value;
}

double summary_get(const struct summary *summary, enum summary_figure figure)
{
    return summary->is_set[figure] ? summary->values[figure] : NAN;
}

json_t *summary_rows(const struct summary *summary)
{
    json_t *rows = json_array();
    for (int figure = 0; figure < SUMMARY_COUNT; figure++) {
        const struct label *label = &labels[figure];
        const double value = summary->values[figure];
        if (summary->is_set[figure])
            json_array_append_new(rows,
                                  json_pack("{ss ss ss so}", "name", label->name, "description", label->description,
                                            "unit", label->unit, "measured", figure_number(value)));
    }
    return rows;
}

void summary_print(const json_t *rows)
{
    static const struct column columns[] = {
        { "", "description" },
        { "measured", "measured" },
        { "", "unit" },
        { 0 },
    };
    figure_print_table("Summary", columns, rows);
}
