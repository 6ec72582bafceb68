/* The census transform straight from its definition. */
#ifndef PD_TESTS_CENSUS_ORACLE_H
#define PD_TESTS_CENSUS_ORACLE_H

#include "kernels/operators/census/census.h"

uint64_t census_code_at(const struct pd_census *census, const void *codes, int index);

/* Transforms an image full of ties, NaNs, infinities, signed zeros and subnormals on the device. Counts the wrong
 * codes, and any written past the end, and prints the first. */
int census_mismatches(struct pd_device *device, const struct pd_census *census);

#endif
