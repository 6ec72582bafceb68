/* What the instrument costs while tracking: a star in place of the scene, and each correction beside the plain scene.
 */
#ifndef PD_BENCH_INSTRUMENTS_H
#define PD_BENCH_INSTRUMENTS_H

#include "daemon/phasediv/bench/bench.h"

/* Adds a row for each instrument, on the first backend. */
enum pd_status instruments_measure(struct bench *bench, json_t *rows, struct pd_error *err);
void instruments_print(const json_t *rows);

#endif
