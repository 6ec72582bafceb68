/* The stages of denoising on the host, a band at a time. */
#include "kernels/operators/wavelet/shrink.h"

#include "kernels/math/simd.h"

/* Returns whether all are finite. */
PD_VECTORISED static bool copy_row(float *restrict to, const float *restrict from, int count)
{
    int others = 0;
    for (int x = 0; x < count; x++) {
        to[x] = from[x];
        others += !isfinite(from[x]);
    }
    return !others;
}

static void spin(struct pd_shrinkage job)
{
    for (int y = 0; y < job.canvas_height_px; y++) {
        const ptrdiff_t from_y = pd_mirrored(y - pd_spin_y_px(job.spin), job.height_px);
        const bool copied = copy_row(job.canvas + (ptrdiff_t)y * job.canvas_width_px + job.spin,
                                     job.source + from_y * job.width_px, job.width_px);
        for (int x = 0; x < job.spin; x++)
            pd_shrink_spin(&job, x, y);
        for (int x = job.spin + (copied ? job.width_px : 0); x < job.canvas_width_px; x++)
            pd_shrink_spin(&job, x, y);
    }
}

static void count(struct pd_shrinkage job, struct pd_band band)
{
    for (int y = band.top; y < band.bottom; y++)
        for (int x = band.left; x < band.right; x++)
            pd_shrink_count(&job, band, x, y);
}

PD_VECTORISED static void split(struct pd_shrinkage job, struct pd_band band)
{
    const float inverse_threshold = pd_inverse_threshold(&job, band);
    for (int y = band.top; y < band.bottom && band.left < band.right; y++) {
        const float *above = pd_band_row(&job, band, y - 1), *row = pd_band_row(&job, band, y);
        const float *below = pd_band_row(&job, band, y + 1);
        float *removed = job.removed + (ptrdiff_t)y * job.canvas_width_px;
#pragma omp simd
        for (int x = band.left + 1; x < band.right - 1; x++)
            removed[x] = pd_noise_part(above, row, below, x - 1, x, x + 1, inverse_threshold);
        pd_shrink_split(&job, band, band.left, y);
        pd_shrink_split(&job, band, band.right - 1, y);
    }
}

PD_VECTORISED static void take_away(struct pd_shrinkage job)
{
    for (int y = 0; y < job.height_px; y++)
#pragma omp simd
        for (int x = 0; x < job.width_px; x++)
            pd_shrink_take_away(&job, x, y);
}

void pd_shrink_on_host(const struct pd_shrinkage *job, enum pd_shrink_stage stage)
{
    if (stage == PD_SHRINK_SPIN)
        spin(*job);
    if (stage == PD_SHRINK_TAKE_AWAY)
        take_away(*job);
    for (int index = 0; index <= job->levels * PD_DETAIL_PHASES; index++) {
        const struct pd_band band = pd_band_of(job, index);
        if (stage == PD_SHRINK_COUNT && pd_band_is_measured(job, band))
            count(*job, band);
        if (stage == PD_SHRINK_MEASURE && pd_band_is_measured(job, band))
            pd_shrink_measure(job, index);
        if (stage == PD_SHRINK_SPLIT)
            split(*job, band);
    }
}
