/* Each pixel's flaws are drawn apart from its neighbours'. */
#include "tools/bench/detector.h"

#include "kernels/math/random.h"

#define DARK_SPREAD_COUNTS 20
#define FLAT_SPREAD 0.1
#define BAD_FRACTION 0.001

void detector_fill(enum detector_map map, int channel, double bias_counts, float *values, size_t count)
{
    struct pd_random random = pd_random_seeded((uint64_t)channel * DETECTOR_MAPS + map, PD_STREAM_FLAWS);
    for (size_t i = 0; i < count; i++) {
        const double uniform = pd_random_uniform(&random);
        values[i] = (float)(map == DETECTOR_DARK   ? bias_counts + DARK_SPREAD_COUNTS * uniform
                            : map == DETECTOR_FLAT ? 1 + FLAT_SPREAD * (uniform - 0.5)
                                                   : uniform < BAD_FRACTION);
    }
}
