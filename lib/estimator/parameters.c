/* A row for each block. A new block is a row here and its derivative in kernels/models. */
#include "lib/estimator/parameters.h"

#include "kernels/models/scene.h"
#include "kernels/models/star.h"
#include "lib/optics/legs.h"
#include "lib/optics/zernike.h"

static void add(struct pd_parameters *parameters, const struct pd_block *blocks, size_t count)
{
    for (const struct pd_block *block = blocks; block < blocks + count; block++)
        parameters->blocks[parameters->block_count++] = *block;
}

#define FAST(name, first, count, prior, is_nonlinear, sigma)                                                           \
    {                                                                                                                  \
        name, first, count, prior, is_nonlinear, sigma, 0, 0, 0, 0                                                     \
    }
#define SLOW(name, first, count, sigma, wide_sigma, linear_range, mimicked, published)                                 \
    {                                                                                                                  \
        name, first, count, PD_PRIOR_SLOW, false, sigma, wide_sigma, linear_range, mimicked, published                 \
    }

/* Air and optics alike put most of their variance in the low orders, and a closed loop spreads it evenly. So the prior
 * is a mixture of Kolmogorov's law for Zernike modes (Noll, 1976) and a flat one. */
static void share_modes(struct pd_parameters *parameters, const struct pd_settings *settings)
{
    const float law_share = 0.25f;
    const int count = settings->last_mode - 3;
    float *shares = parameters->mode_shares, sum = 0;
    for (int i = 0; i < count; i++)
        sum += shares[i] = !pd_has_noll_modes(settings) ? 1 : powf((float)pd_zernike_order(4 + i) + 1, -11.0f / 3);
    for (int i = 0; i < count; i++)
        shares[i] = 1 - law_share + law_share * shares[i] * (float)count / sum;
}

/* A slow block's `sigma` is an error too small to matter to a bright star, or as large as the light from beyond a
 * scene's edge mimics, and its `wide_sigma` one that a bench has when it is set up by hand. Over its linear range, what
 * is not linear is as small. */
void pd_parameters_init(struct pd_parameters *parameters, const struct pd_shape *shape,
                        const struct pd_settings *settings, int leg_count)
{
    const int pupil = shape->pupil_index, amplitude = pupil + PD_PUPIL_LOG_AMPLITUDE;
    const int later = pupil - pd_later_parameters(settings);
    const float lambda_d2 = (float)(settings->sampling * settings->sampling); /* in px^2 */
    const struct pd_block scene[] = {
        FAST("offset", PD_PARAM_OFFSET, 1, PD_PRIOR_FLAT, false, 0),
        FAST("gain", PD_PARAM_LOG_GAIN, 1, PD_PRIOR_FLAT, true, 0),
        SLOW("warp", PD_PARAM_STRETCH_PX, 2, 0.03f, 1.5f, 0.05f, 0.1f, PD_SLOW_SCALE),
        SLOW("flat", PD_PARAM_FLAT_GRADIENT, 2, 0.0007f, 0.03f, 0.001f, 0.002f, PD_SLOW_FLAT_GRADIENT),
    };
    const struct pd_block point[] = {
        FAST("flux", PD_PARAM_LOG_FLUX, PD_CHANNELS, PD_PRIOR_FLAT, true, 0),
        FAST("background", PD_PARAM_BACKGROUND, PD_CHANNELS, PD_PRIOR_FLAT, false, 0),
        FAST("blur", PD_PARAM_BLUR, 1, PD_PRIOR_FLAT, false, 0),
        SLOW("blur axes", PD_PARAM_BLUR_AXES, 2, 0.0003f * lambda_d2, 0.1f * lambda_d2, 0, 0.1f * lambda_d2,
             PD_SLOW_BLUR_PX2),
        /* A faint point cannot tell a wide halo from the background, and would let both run far. */
        FAST("halo", PD_PARAM_HALO, later - PD_PARAM_HALO, PD_PRIOR_FIXED, false, 0.15f),
    };
    const struct pd_block channels = FAST("later channels", later, pupil - later, PD_PRIOR_FLAT, true, 0);
    const struct pd_block optics[] = {
        SLOW("radius", pupil + PD_PUPIL_LOG_RADIUS, 1, 0.0002f, 0.03f, 0.001f, 0.03f, PD_SLOW_SAMPLING),
        SLOW("beam's slope", amplitude, 2, 0.001f, 0.15f, 0.01f, 0.15f, PD_SLOW_AMPLITUDE),
        SLOW("beam's fall", amplitude + 2, 1, 0.001f, 0.2f, 0.01f, 0.2f, PD_SLOW_AMPLITUDE + 2),
        SLOW("beam's shape", amplitude + 3, PD_AMPLITUDE_TERMS - 3, 0.001f, 0.1f, 0.01f, 0.1f, PD_SLOW_AMPLITUDE + 3),
        SLOW("diversity", pupil + PD_PUPIL_DIVERSITY, 1, 0.0005f, 0.15f, 0.005f, 0.15f, PD_SLOW_DIVERSITY_SCALE),
        FAST("tilt", shape->tilt_index, shape->mode_index - shape->tilt_index, PD_PRIOR_FLAT, true, 0),
        FAST("modes", shape->mode_index, shape->tail_index - shape->mode_index, PD_PRIOR_MODES, true, 0),
        FAST("tail", shape->tail_index, shape->parameters - shape->tail_index, PD_PRIOR_TAIL, true, 0),
    };

    *parameters = (struct pd_parameters){ 0 };
    share_modes(parameters, settings);
    if (shape->is_point)
        add(parameters, point, sizeof point / sizeof *point);
    else
        add(parameters, scene, sizeof scene / sizeof *scene);
    add(parameters, &channels, later < pupil);
    add(parameters, optics, sizeof optics / sizeof *optics);
    for (int b = 0, fast = 0; b < parameters->block_count; b++) {
        const struct pd_block *block = &parameters->blocks[b];
        const uint32_t slow_bit = block->prior == PD_PRIOR_SLOW ? 1u << b : 0;
        parameters->quick_blocks |= block->first >= amplitude ? slow_bit : 0;
        parameters->outline_blocks |= block->first == pupil || block->first == amplitude + 3 ? slow_bit : 0;
        parameters->frame_blocks |= block->first < pupil && !shape->is_point ? slow_bit : 0;
        for (int index = block->first; index < block->first + block->count; index++) {
            const bool is_level =
                index >= later && index < pupil && (index - later) % PD_CHANNEL_PARAMETERS == PD_CHANNEL_LEVEL;
            /* A change of light or a jolt moves every leg's own parameters at once, and is still one step. */
            if (block->is_nonlinear && !is_level)
                parameters->step_weights[index] = index < shape->mode_index ? 1 / (float)leg_count : 1;
            if (block->prior != PD_PRIOR_SLOW) {
                parameters->fast_indices[fast++] = index;
                continue;
            }
            parameters->slow_blocks[parameters->slow_count] = b;
            parameters->slow_indices[parameters->slow_count++] = index;
        }
    }
}
