/* A simulated detector's dark, flat and bad pixels. */
#ifndef PD_BENCH_DETECTOR_H
#define PD_BENCH_DETECTOR_H

#include <stddef.h>

enum detector_map { DETECTOR_DARK, DETECTOR_FLAT, DETECTOR_BAD, DETECTOR_MAPS };

/* The same arguments give the same values. */
void detector_fill(enum detector_map map, int channel, double bias_counts, float *values, size_t count);

#endif
