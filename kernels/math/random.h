/* Seeded random numbers that do not depend on the C library's generator. */
#ifndef PD_MATH_RANDOM_H
#define PD_MATH_RANDOM_H

#include <stdint.h>

/* Each use of a seed draws from its own stream, so that one number can seed them all. */
enum pd_stream {
    PD_STREAM_SCENE = 1,
    PD_STREAM_NOISE,
    PD_STREAM_ABERRATION,
    PD_STREAM_DRIFT,
    PD_STREAM_EXPOSURE,
    PD_STREAM_SEARCH,
    PD_STREAM_HOT_PIXELS,
    PD_STREAM_FLAWS,
};

struct pd_random {
    uint64_t state;
};

/* The finaliser of SplitMix64: a bijection in which every input bit moves every output bit. */
static inline uint64_t pd_scramble(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

static inline struct pd_random pd_random_seeded(uint64_t seed, enum pd_stream stream)
{
    return (struct pd_random){ pd_scramble(pd_scramble(seed) + stream) };
}

static inline uint64_t pd_random_bits(struct pd_random *random)
{
    random->state += 0x9e3779b97f4a7c15;
    return pd_scramble(random->state);
}

/* Strictly between 0 and 1. */
static inline double pd_random_uniform(struct pd_random *random)
{
    return ((double)(pd_random_bits(random) >> 12) + 0.5) * 0x1p-52;
}

double pd_random_normal(struct pd_random *random);
double pd_random_poisson(struct pd_random *random, double mean);

#endif
