/* A point's channels are independent, so any sharing out gives the same cost.
 *
 * A scene's K channels hold K - 1 independent comparisons. The legs lie along a path through them all, so that no
 * channel's noise counts more than twice. It zigzags through the order of focus, so that each leg spans half the stack.
 */
#include "lib/optics/legs.h"

/* Where the mirror is the diversity each frame has a wavefront of its own, and a leg has only one. */
static int point_channels_per_leg(const struct pd_settings *settings)
{
    return settings->mirror_is_diversity ? 1 : PD_CHANNELS;
}

int pd_later_parameters(const struct pd_settings *settings)
{
    const int later = settings->channel_count - point_channels_per_leg(settings);
    return later > 0 ? PD_CHANNEL_PARAMETERS * later : 0;
}

static void zigzag(const float *shares, int count, int *path)
{
    int by_focus[PD_MAX_CHANNELS] = { 0 };
    for (int channel = 0; channel < count; channel++) {
        int rank = 0;
        for (int other = 0; other < count; other++)
            rank += shares[other] < shares[channel] || (shares[other] == shares[channel] && other < channel);
        by_focus[rank] = channel;
    }
    for (int i = 0; i < count; i++)
        path[i] = by_focus[count % 2 ? i * (count / 2) % count : i / 2 + (i % 2 ? 0 : count / 2)];
}

int pd_choose_legs(const struct pd_settings *settings, const struct pd_diversity *diversity,
                   int channels[PD_MAX_LEGS][PD_CHANNELS])
{
    const int count = settings->channel_count;
    int legs = 0;
    if (settings->object == PD_OBJECT_POINT) {
        for (int first = 0, step = point_channels_per_leg(settings); first < count; first += step, legs++) {
            channels[legs][0] = first;
            channels[legs][1] = first + step <= count ? first + step - 1 : first;
        }
        return legs;
    }
    int path[PD_MAX_CHANNELS] = { 0 }, root = 0;
    zigzag(diversity->shares, count, path);
    while (path[root] != 0)
        root++;
    for (int step = 1; step >= -1; step -= 2) {
        for (int i = root; i + step >= 0 && i + step < count; i += step, legs++) {
            channels[legs][0] = path[i];
            channels[legs][1] = path[i + step];
        }
    }
    return legs;
}
