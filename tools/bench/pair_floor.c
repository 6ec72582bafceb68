/* The floor under a latency, for a workload's pairs on a backend. */
#include "tools/bench/floor.h"

#include <string.h>

#include "lib/pipeline/latency.h"
#include "phasediv/clock.h"
#include "tools/bench/workload.h"

#define SAMPLES 1000

static int64_t time_one_read_ns(const struct pd_pair *pair, int channel_count)
{
    const int64_t start_ns = pd_monotonic_ns();
    uint8_t all = 0;
    for (const struct pd_frame *frame = pair->frames; frame < pair->frames + channel_count; frame++) {
        const uint8_t *bytes = frame->pixels;
        for (size_t i = 0, count = workload_frame_bytes(frame); i < count; i++)
            all ^= bytes[i];
    }
    __asm__ volatile("" : : "r"(all) : "memory"); /* or the reading would be optimised away */
    return pd_monotonic_ns() - start_ns;
}

enum pd_status pair_floor_time(const struct workload *workload, const char *backend, bool is_resident,
                               struct latency *times, struct pd_error *err)
{
    const int channel_count = workload->settings.channel_count;
#if PD_HAVE_CUDA
    if (strcmp(backend, "cpu") != 0) {
        int64_t times_ns[SAMPLES];
        size_t bytes = 0;
        for (int channel = 0; channel < channel_count; channel++)
            bytes += workload_frame_bytes(&workload->samples[0].pair.frames[channel]);
        PD_TRY(pd_gpu_time_floor(bytes, is_resident, SAMPLES, times_ns, err));
        for (int i = 0; i < SAMPLES; i++)
            latency_add(times, times_ns[i]);
        return PD_OK;
    }
#else
    (void)backend, (void)is_resident, (void)err;
#endif
    for (int i = 0; i < SAMPLES; i++)
        latency_add(times, time_one_read_ns(&workload->samples[i % workload->count].pair, channel_count));
    return PD_OK;
}
