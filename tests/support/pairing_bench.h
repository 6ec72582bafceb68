/* For the tests of pairing: hands it frames as a socket would, on a clock of the test's own. */
#ifndef PD_TESTS_PAIRING_BENCH_H
#define PD_TESTS_PAIRING_BENCH_H

#include "lib/pipeline/pairing/pairing.h"
#include "tests/support/suite.h"

#define PAIRING_SIDE_PX 32
#define PAIRING_AREA_PX (PAIRING_SIDE_PX * PAIRING_SIDE_PX)
#define MS 1000000LL

struct pairing_bench {
    struct pd_config config;
    struct pairing *pairing;
    struct pairing_context context;
    struct arrival arrival;
    uint64_t counts[PD_MAX_COUNTERS]; /* each pair is counted as published */
    char reason[256];                 /* the last */
};

/* A point source's config, with these keys in its pairing group. The channels lie side by side if the
 * keys ask for a split. */
void pairing_bench_config(struct pd_config *config, const char *pairing_keys, const char *other_lines);
void pairing_bench_open(struct pairing_bench *bench, const char *pairing_keys);
/* The same once the caller has set the config, and cleared the rest. */
void pairing_bench_start(struct pairing_bench *bench);
/* Asserts that every message has ended in one counter. */
void pairing_bench_close(struct pairing_bench *bench);

/* Planes that have no pixels are float32, of the bench's size, and all `fill`. True if a pair came of it. */
bool pairing_bench_send(struct pairing_bench *bench, const struct pd_frames_message *frames, float fill,
                        int64_t now_ns);

float first_pixel(const struct pd_pair *pair, int channel);

#endif
