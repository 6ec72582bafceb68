/* Dates a pair by its exposure, and allows for a slow readout and for the cpu backend's arithmetic. */
#include "daemon/age.h"

#include "daemon/recorder/utc.h"
#include "lib/estimator/sensor.h"

#define SECOND_NS INT64_C(1000000000)
#define DEFAULT_MAX_AGE_NS SECOND_NS
#define MAX_TIME_NS (INT64_MAX / 2)
/* A wall time before 2001 is that of a camera whose clock was never set, and counts from its power-up. */
#define MIN_DATE_NS (1000000000 * SECOND_NS)
/* A thread that has under a quarter of a core is not working, but held up. */
#define MAX_WALL_PER_THREAD_TIME 4
/* A stretch this short is all taken for work, since the threads' clocks take microseconds to read. */
#define BRIEF_NS 2000000

static int64_t shorter(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t longer(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static bool is_time(int64_t ns)
{
    return ns > 0 && ns < MAX_TIME_NS;
}

int64_t age_readout_ns(const struct pd_frames_message *frames, bool shares_clock, int64_t sending_ns)
{
    const uint8_t clock = frames->notes.exposure_clock;
    int64_t end_ns = 0;
    for (const struct pd_exposure *one = frames->notes.exposures; one < frames->notes.exposures + frames->channel_count;
         one++)
        if (is_time(one->start_ns))
            end_ns = longer(end_ns, one->start_ns + (is_time(one->duration_ns) ? one->duration_ns : 0));
    if (!end_ns || frames->notes.replayed)
        return 0;
    int64_t sent_ns = 0; /* on the exposure's clock */
    if (clock == PD_CLOCK_MONOTONIC)
        sent_ns = shares_clock ? sending_ns : is_time(frames->sent_ns) ? frames->sent_ns : 0;
    else if ((clock == PD_CLOCK_REALTIME || clock == PD_CLOCK_TAI) && end_ns >= MIN_DATE_NS)
        sent_ns = wall_ns_at(clock == PD_CLOCK_TAI ? CLOCK_TAI : CLOCK_REALTIME, sending_ns);
    return sent_ns > end_ns ? sent_ns - end_ns : 0;
}

int64_t thread_time_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * SECOND_NS + used.tv_nsec;
}

static int64_t threads_time_ns(const struct pd_sensor *sensor)
{
    return thread_time_ns() + pd_sensor_work_ns(sensor);
}

struct work work_begin(const struct pd_sensor *sensor)
{
    return sensor ? (struct work){ .start_ns = pd_monotonic_ns(), .used_ns = threads_time_ns(sensor) }
                  : (struct work){ 0 };
}

struct work work_begin_after(const struct work *last, const struct pd_sensor *sensor)
{
    return sensor ? (struct work){ .start_ns = pd_monotonic_ns(), .used_ns = last->used_ns } : (struct work){ 0 };
}

void work_end(struct work *work, const struct pd_sensor *sensor)
{
    if (!sensor)
        return;
    work->end_ns = pd_monotonic_ns();
    work->thread_ns = work->end_ns - work->start_ns;
    if (work->thread_ns > BRIEF_NS) {
        const int64_t used_ns = threads_time_ns(sensor);
        work->thread_ns = used_ns - work->used_ns;
        work->used_ns = used_ns;
    }
}

void age_add_work(struct age *age, const struct work *work, int64_t since_ns)
{
    const int64_t overlap_ns = work->end_ns - longer(work->start_ns, since_ns);
    age->grace_ns += longer(shorter(overlap_ns, MAX_WALL_PER_THREAD_TIME * work->thread_ns), 0);
}

/* While the readout is within the camera's period, no newer light has been gathered. */
struct age age_of(const struct arrival *arrival, const struct work *preparing)
{
    struct age age = { arrival->waiting_since_ns - arrival->readout_ns,
                       shorter(arrival->readout_ns, arrival->period_ns) };
    age_add_work(&age, preparing, arrival->waiting_since_ns);
    return age;
}

bool age_is_stale(const struct age *age, const struct pd_config *config, int64_t now_ns)
{
    const int64_t max_ns = config->max_age_ms > 0
                               ? (int64_t)(1e6 * config->max_age_ms)
                               : longer(DEFAULT_MAX_AGE_NS, (int64_t)(1e3 * config->budget_us)) + age->grace_ns;
    return now_ns - age->light_ns > max_ns;
}

bool age_makes_search_late(const struct work *search, const struct pd_config *config)
{
    return config->max_age_ms == 0 && config->budget_us == 0 && search->end_ns - search->start_ns > DEFAULT_MAX_AGE_NS;
}
