/* The cpu backend's tracker: a pair's residual at the anchor, and its product with the stored derivatives. */
#include <stdlib.h>
#include <string.h>

#include "kernels/backends/cpu/cpu.h"
#include "kernels/math/simd.h"

bool pd_cpu_open_anchors(struct pd_cpu *cpu)
{
    const struct pd_shape *shape = &cpu->shape;
    const size_t band = (size_t)pd_band_size(shape), pixels = (size_t)pd_frame_pixels(shape);
    const size_t row_floats = 2 * (shape->is_point ? pixels : band);
    bool taken = true;
    for (struct pd_cpu_anchor *anchor = cpu->anchors; anchor < cpu->anchors + 2; anchor++) {
        anchor->root_filter = calloc(band, sizeof(float));
        anchor->model = calloc(PD_CHANNELS * row_floats, sizeof(float));
        anchor->derivatives = calloc((size_t)shape->parameters * row_floats, sizeof(float));
        taken &= anchor->root_filter && anchor->model && anchor->derivatives;
    }
    return taken;
}

void pd_cpu_keep_anchor(void *state, void *tracker)
{
    ((struct pd_cpu *)state)->kept = &((struct pd_cpu *)tracker)->anchors[1];
}

void pd_cpu_adopt_anchor(void *tracker, struct pd_detector detector)
{
    struct pd_cpu *cpu = tracker;
    const struct pd_cpu_anchor anchor = cpu->anchors[1];
    cpu->anchors[1] = cpu->anchors[0];
    cpu->anchors[0] = anchor;
    cpu->detector = detector;
    pd_cpu_set_weights(cpu, &anchor.weights, anchor.root_filter, NULL);
}

enum pd_status pd_cpu_hand_over(void *tracker, void *state, struct pd_error *err)
{
    (void)err;
    struct pd_cpu *from = tracker, *to = state;
    float *const spare = to->frames;
    to->frames = from->frames;
    from->frames = spare;
    memcpy(to->mean_counts, from->mean_counts, sizeof to->mean_counts);
    to->data_is_current = from->data_is_current = false;
    return PD_OK;
}

PD_VECTORISED static void multiply(const struct pd_cpu_anchor *anchor, int first, const float *weights, size_t length,
                                   struct pd_gradient *gradient)
{
    for (int parameter = first; parameter < anchor->parameters; parameter++) {
        const float *row = anchor->derivatives + (size_t)parameter * length;
        float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
        for (size_t i = 0; i < length; i++)
            sum += row[i] * weights[i];
        gradient->values[parameter] = sum;
    }
}

static void track_scene(struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, struct pd_gradient *gradient)
{
    const struct pd_shape *shape = &cpu->shape;
    const pd_complex *otfs = (const pd_complex *)anchor->model;
    pd_complex *by_cross = cpu->measured_spectra[0];
    pd_cpu_refresh_data(cpu);
    for (ptrdiff_t i = 0; i < pd_cpu_bins_in_reach(cpu); i++)
        cpu->bins[i] =
            pd_scene_bin_factored(anchor->balance, cpu->root_filter[i], i == shape->band_bins, cpu->data[0][i],
                                  cpu->data[1][i], otfs[2 * i], otfs[2 * i + 1], &by_cross[i]);
    double sums[PD_SCENE_PARAMETERS] = { pd_cpu_weigh_residual(cpu) };
    for (int kx = 0, i = 0; kx <= cpu->weights.reach_bins; kx++) {
        for (int ky = -shape->band_bins; ky <= shape->band_bins; ky++, i++) {
            const pd_complex adjoint =
                pd_scale(cpu->spectrum[kx * shape->grid_px + pd_wrap(ky, shape->grid_px)], pd_band_multiplicity(kx));
            for (int parameter = PD_PARAM_OFFSET; parameter < PD_SCENE_PARAMETERS; parameter++)
                sums[parameter] += pd_dot(adjoint, cpu->bins[i].columns[parameter]);
            by_cross[i] = pd_mul(pd_conj(by_cross[i]), adjoint);
        }
    }
    for (int parameter = 0; parameter < PD_SCENE_PARAMETERS; parameter++)
        gradient->values[parameter] = (float)sums[parameter];
    multiply(anchor, shape->tilt_index, &by_cross->re, 2 * (size_t)pd_cpu_bins_in_reach(cpu), gradient);
}

static void track_star(struct pd_cpu *cpu, const struct pd_cpu_anchor *anchor, struct pd_gradient *gradient)
{
    const int pixels = pd_frame_pixels(&cpu->shape);
    float *by_image = cpu->residual;
    double sums[PD_PARAM_BLUR] = { 0 };
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        for (int i = channel * pixels; i < (channel + 1) * pixels; i++) {
            const struct pd_star_pixel pixel =
                pd_star_pixel_at(&anchor->star, channel, anchor->model[i], cpu->frames[i]);
            for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
                sums[parameter] += pixel.residual * pd_star_entry(pixel, channel, parameter, anchor->model[i]);
            by_image[i] = pixel.residual * pixel.by_image;
        }
    }
    for (int parameter = 0; parameter < PD_PARAM_BLUR; parameter++)
        gradient->values[parameter] = (float)sums[parameter];
    multiply(anchor, PD_PARAM_BLUR, by_image, PD_CHANNELS * (size_t)pixels, gradient);
}

enum pd_status pd_cpu_track(void *tracker, const struct pd_roi *rois, struct pd_frame_stats *frame_stats,
                            struct pd_gradient *gradient, struct pd_error *err)
{
    struct pd_cpu *cpu = tracker;
    if (rois)
        PD_TRY(pd_cpu_load(cpu, rois, frame_stats, err));
    memset(gradient->values, 0, (size_t)cpu->anchors->parameters * sizeof *gradient->values);
    (cpu->shape.is_point ? track_star : track_scene)(cpu, cpu->anchors, gradient);
    memcpy(gradient->sharpness, cpu->sharpness, sizeof gradient->sharpness);
    return PD_OK;
}
