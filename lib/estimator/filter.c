/* The SNR is the blurred power spectrum over the noise's, and a flood fill keeps its connected part. */
#include "lib/estimator/filter.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/math/simd.h"

#define BLUR_SIGMA_BINS 3.0f
#define BLUR_REACH_BINS 8
#define MIN_SNR 1.5f
/* In pupil radii. Nearer the cutoff, at 2, the OTFs are too weak to tell a scene from detector pattern. */
#define WIDEST_BAND 1.8f

/* The power is blurred on the band with a margin all round. */
static int padded_width(const struct pd_shape *shape)
{
    return pd_band_width(shape) + 2 * BLUR_REACH_BINS;
}

size_t pd_filter_scratch_floats(const struct pd_shape *shape)
{
    return (size_t)(shape->band_bins + 1 + 2 * BLUR_REACH_BINS) * (size_t)padded_width(shape);
}

static int widest_bins(const struct pd_shape *shape)
{
    const int widest = (int)(WIDEST_BAND * shape->radius_px);
    return widest < shape->band_bins ? widest : shape->band_bins;
}

/* Both channels' power in units of their noise. The margin is the spectrum's mirror image at negative kx, and a
 * reflection at the band's other edges. */
PD_VECTORISED static void gather_power(const struct pd_shape *shape, const struct pd_spectra *spectra, float *power)
{
    const int band = shape->band_bins, width = padded_width(shape);
    const float scale0 = 1 / spectra->noise_power[0], scale1 = 1 / spectra->noise_power[1];
    float *origin = power + (ptrdiff_t)BLUR_REACH_BINS * width + width / 2;
    for (int kx = 0; kx <= band; kx++) {
        const pd_complex *d0 = &spectra->bins[0][pd_band_index(shape, kx, 0)];
        const pd_complex *d1 = &spectra->bins[1][pd_band_index(shape, kx, 0)];
        float *line = origin + (ptrdiff_t)kx * width;
#pragma omp simd
        for (int ky = -band; ky <= band; ky++)
            line[ky] = (d0[ky].re * d0[ky].re + d0[ky].im * d0[ky].im) * scale0 +
                       (d1[ky].re * d1[ky].re + d1[ky].im * d1[ky].im) * scale1;
        for (int past = 1; past <= BLUR_REACH_BINS; past++) {
            line[band + past] = line[band - past];
            line[-band - past] = line[past - band];
        }
    }
    for (int past = 1; past <= BLUR_REACH_BINS; past++) {
        for (int ky = -width / 2; ky <= width / 2; ky++) {
            origin[-past * width + ky] = origin[past * width - ky];
            origin[(band + past) * width + ky] = origin[(band - past) * width + ky];
        }
    }
}

/* out[i] = the Gaussian mean of in[i + k step] */
PD_VECTORISED static void blur(const float *restrict in, ptrdiff_t step, int count, const float *taps,
                               float *restrict out)
{
#pragma omp simd
    for (int i = 0; i < count; i++) {
        float sum = taps[0] * in[i];
#pragma GCC unroll 8
        for (int k = 1; k <= BLUR_REACH_BINS; k++)
            sum += taps[k] * (in[i - k * step] + in[i + k * step]);
        out[i] = sum;
    }
}

/* Over the band: the blurred power less that of two channels' noise, or zero outside the widest band. */
static void estimate_snr(const struct pd_shape *shape, const float *power, float *snr)
{
    float taps[BLUR_REACH_BINS + 1], sum = 0;
    for (int k = 0; k <= BLUR_REACH_BINS; k++) {
        taps[k] = expf(-(float)(k * k) / (2 * BLUR_SIGMA_BINS * BLUR_SIGMA_BINS));
        sum += k ? 2 * taps[k] : taps[k];
    }
    for (int k = 0; k <= BLUR_REACH_BINS; k++)
        taps[k] /= sum;

    const int width = padded_width(shape), widest = widest_bins(shape);
    const float radius = WIDEST_BAND * shape->radius_px;
    memset(snr, 0, (size_t)pd_band_size(shape) * sizeof *snr);
    for (int kx = 0; kx <= widest; kx++) {
        const int chord = (int)fminf(sqrtf(radius * radius - (float)(kx * kx)), (float)widest);
        float across[PD_MAX_FRAME_PX + 2 * BLUR_REACH_BINS], *line = &snr[pd_band_index(shape, kx, -chord)];
        blur(power + (ptrdiff_t)(BLUR_REACH_BINS + kx) * width + width / 2 - chord - BLUR_REACH_BINS, width,
             2 * (chord + BLUR_REACH_BINS) + 1, taps, across);
        blur(across + BLUR_REACH_BINS, 1, 2 * chord + 1, taps, line);
        for (int i = 0; i <= 2 * chord; i++)
            line[i] -= PD_CHANNELS;
    }
}

/* Moves a run of bins from the SNR into the filter, and returns the filter's sum there. */
PD_VECTORISED static float take_run(float *restrict snr, float *restrict root_filter, int count)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++) {
        const float filter = snr[i] / (1 + snr[i]);
        root_filter[i] = sqrtf(filter);
        sum += filter;
        snr[i] = 0;
    }
    return sum;
}

/* The first bin from `i` on that is not signal, or that is; `end` if there is none before. */
PD_SHARED int end_of_run(const float *snr, int i, int end, bool is_signal)
{
    enum { STRIDE = 16 };
    for (; i + STRIDE <= end; i += STRIDE) {
        int signals = 0;
#pragma omp simd reduction(+ : signals)
        for (int k = 0; k < STRIDE; k++)
            signals += (snr + i)[k] > MIN_SNR;
        if (signals != is_signal * STRIDE)
            break;
    }
    while (i < end && (snr[i] > MIN_SNR) == is_signal)
        i++;
    return i;
}

/* A flood fill from zero frequency, a run of ky at a time. Islands of power cut off from there are detector pattern,
 * which would be restored into stripes. */
PD_VECTORISED static struct pd_filter_size keep_connected(const struct pd_shape *shape, float *snr, int *pending,
                                                          float *root_filter)
{
    const int width = pd_band_width(shape);
    struct pd_filter_size size = { 0, 0 };
    memset(root_filter, 0, (size_t)pd_band_size(shape) * sizeof *root_filter);

    int waiting = 0;
    pending[waiting++] = pd_band_index(shape, 0, 0);
    while (waiting > 0) {
        int first = pending[--waiting];
        if (!(snr[first] > MIN_SNR))
            continue;
        const int kx = first / width;
        const int end = end_of_run(snr, first, (kx + 1) * width, true);
        while (first > kx * width && snr[first - 1] > MIN_SNR)
            first--;
        size.sum += pd_band_multiplicity(kx) * take_run(snr + first, root_filter + first, end - first);
        size.reach_bins = kx > size.reach_bins ? kx : size.reach_bins;

        for (int side = kx > 0 ? -width : width; side <= (kx < shape->band_bins ? width : -width); side += 2 * width) {
            for (int i = first + side; (i = end_of_run(snr, i, end + side, false)) < end + side;
                 i = end_of_run(snr, i, end + side, true))
                pending[waiting++] = i;
        }
    }

    /* The line kx = 0 is its own mirror image, and the packed transforms rely on that. */
    float *axis = &root_filter[pd_band_index(shape, 0, 0)];
    for (int ky = 1; ky <= shape->band_bins; ky++)
        axis[ky] = axis[-ky] = sqrtf((axis[ky] * axis[ky] + axis[-ky] * axis[-ky]) / 2);
    return size;
}

struct pd_filter_size pd_filter_build(struct pd_problem *problem, struct pd_leg *leg, const struct pd_spectra *spectra)
{
    const struct pd_shape *shape = &problem->optics.shape;
    gather_power(shape, spectra, problem->scratch[0]);
    estimate_snr(shape, problem->scratch[0], problem->scratch[1]);
    return keep_connected(shape, problem->scratch[1], problem->pending_bins, leg->root_filter);
}

PD_VECTORISED struct pd_filter_size pd_filter_narrow(const struct pd_leg *leg, float width, float *narrowed)
{
    const struct pd_shape *shape = &leg->optics.shape;
    const int band = shape->band_bins;
    const float width_bins = width * shape->radius_px;
    float bells[PD_MAX_FRAME_PX], *bell = bells + band;
    struct pd_filter_size size = { (int)fminf(2.5f * width_bins, (float)band), 0 };
    for (int k = 0; k <= band; k++)
        bell[k] = bell[-k] = k <= size.reach_bins ? expf(-(float)(k * k) / (width_bins * width_bins)) : 0;

    for (int kx = 0; kx <= band; kx++) {
        const int centre = pd_band_index(shape, kx, 0);
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int ky = -band; ky <= band; ky++) {
            narrowed[centre + ky] = leg->root_filter[centre + ky] * bell[kx] * bell[ky];
            sum += narrowed[centre + ky] * narrowed[centre + ky];
        }
        size.sum += pd_band_multiplicity(kx) * sum;
    }
    return size;
}
