/* The attempts of a search: direct descents, then annealing in bandwidth and basin hopping.
 *
 * A weak aberration yields to the first schedule, all modes at once. The second frees them an order at a time. Stronger
 * ones leave many minima, and two kinds of attempt then take turns:
 * - An annealing starts near zero, on the lowest frequencies, where the cost has one valley. Those fix only a few
 *   combinations of the modes, so a prior holds the others; it is relaxed as the band widens.
 * - A hop starts a random kick away from the best minimum, since wrong ones often lie about a radian from the right
 * one. At 2 rad RMS one annealing in two ends at the truth, whichever of these settings it has. */
#include "lib/estimator/schedule.h"

#include "kernels/math/random.h"
#include "lib/estimator/fit.h"

#define MAX_STEPS 45
#define WIDENING 1.4f
#define RELAXING 0.5f
#define FIRST_REPEAT 12 /* of an annealing's settings */

struct schedule {
    int stages;
    struct pd_stage first;
    int final_steps;
    float start_defocus_rad;
    float kick_rad; /* RMS over all modes; only a hop has one */
};

static struct schedule schedule_of(int attempt)
{
    static const struct schedule plain = { .final_steps = 12 };
    static const struct schedule by_order = { 3, { .order = 3, .max_steps = 6 }, 30, 0, 0 };
    static const struct schedule annealings[] = {
        { 6, { .width = 0.15f, .mimicry = 0.08f, .max_steps = 7 }, 30, 0, 0 },
        { 7, { .order = 4, .width = 0.1f, .mimicry = 0.5f, .max_steps = 7 }, 30, 0.7f, 0 },
        { 5, { .width = 0.22f, .mimicry = 0.2f, .max_steps = 7 }, 30, -0.7f, 0 },
        { 7, { .width = 0.12f, .mimicry = 0.08f, .max_steps = 6 }, 30, 0.7f, 0 },
        { 6, { .order = 3, .width = 0.18f, .mimicry = 0.5f, .max_steps = 7 }, 30, 0, 0 },
    };
    static const struct schedule hops[] = {
        { 3, { .width = 0.35f, .mimicry = 0.05f, .max_steps = 5 }, 30, 0, 0.8f },
        { 4, { .width = 0.2f, .mimicry = 0.05f, .max_steps = 5 }, 30, 0, 1.2f },
        { 0, { 0 }, 30, 0, 0.8f },
    };
    if (attempt <= PD_ATTEMPT_FIRST_COLD)
        return plain;
    if (attempt == PD_ATTEMPT_FIRST_COLD + 1)
        return by_order;
    const size_t cycle = (size_t)attempt / 2 - 1;
    return attempt % 2 ? hops[cycle % (sizeof hops / sizeof *hops)]
                       : annealings[cycle % (sizeof annealings / sizeof *annealings)];
}

struct pd_stage pd_schedule_stage(int attempt, int stage)
{
    const struct schedule schedule = schedule_of(attempt);
    if (stage > schedule.stages || attempt < PD_ATTEMPT_WARM)
        return (struct pd_stage){ .kind = PD_STAGE_FULL, .mimicry = PD_MIMICRY, .max_steps = MAX_STEPS };
    if (stage == schedule.stages)
        return (struct pd_stage){ .kind = PD_STAGE_REPORTED, .mimicry = PD_MIMICRY, .max_steps = schedule.final_steps };
    struct pd_stage later = schedule.first;
    later.order += later.order ? stage : 0;
    later.width *= powf(WIDENING, (float)stage);
    later.mimicry *= powf(RELAXING, (float)stage);
    return later;
}

void pd_schedule_start(int attempt, const float *best, const struct pd_shape *shape, float *x)
{
    const struct schedule schedule = schedule_of(attempt);
    const bool from_best = attempt < PD_ATTEMPT_FIRST_COLD || schedule.kick_rad > 0;
    /* Once the annealings come round again, a kick keeps them from repeating themselves. */
    const float kick_rad = from_best || attempt < FIRST_REPEAT ? schedule.kick_rad : 1;
    struct pd_random random = pd_random_seeded((uint64_t)attempt, PD_STREAM_SEARCH);
    for (int parameter = shape->mode_index; parameter < shape->tail_index; parameter++) {
        const float kick =
            kick_rad > 0 ? (float)pd_random_normal(&random) / sqrtf((float)(shape->tail_index - shape->mode_index)) : 0;
        /* The attempt that frees the modes by order starts from zero, in case the guess is what misleads. */
        const float guess = attempt == PD_ATTEMPT_FIRST_COLD + 1 ? 0 : x[parameter];
        x[parameter] = (from_best ? best[parameter] : guess) + kick_rad * kick;
    }
    x[shape->mode_index] += schedule.start_defocus_rad;
    for (int i = shape->tail_index; i < shape->parameters && attempt == PD_ATTEMPT_VOUCHED; i++)
        x[i] = best[i];
}
