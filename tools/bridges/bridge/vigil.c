/* Foresees the next arrival, and gives way on a machine that has no core to spare. */
#include "tools/bridges/bridge/vigil.h"

#include <sched.h>

#define MS INT64_C(1000000)
#define MIN_CORES 6  /* both directions, the daemon, a camera, a controller, and the rest of the system */
#define MARGIN_NS MS /* for the jitter of the camera, and of waking */
#define MAX_VIGIL_NS (50 * MS)
/* A sleep leaves the core's caches cold, which costs some 10 us. That is nothing only beside a long period. */
#define MIN_SLEEP_NS (50 * MS)

/* A thread that loses a tenth of its spinning to others, or to a container's quota, rests, and for longer each time. */
#define TRIAL_NS (200 * MS)
#define MAX_OUSTED_NS (TRIAL_NS / 10)
#define MIN_REST_NS (1000 * MS)
#define MAX_REST_NS (64 * MIN_REST_NS)

enum vigil_policy vigil_settle(enum vigil_policy wanted, int daemon_cpu)
{
    cpu_set_t cores;
    const int core_count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
    if (daemon_cpu >= 0 && core_count > 2) {
        CPU_CLR(daemon_cpu, &cores);
        sched_setaffinity(0, sizeof cores, &cores);
    }
    /* A real-time thread would starve the others on its core, and never learn of them. */
    const bool is_ordinary = (sched_getscheduler(0) & ~SCHED_RESET_ON_FORK) == SCHED_OTHER;
    return wanted == VIGIL_AUTO && !(core_count >= MIN_CORES && is_ordinary) ? VIGIL_BLOCK : wanted;
}

static void account_for_spin(struct vigil *vigil, int64_t now_ns)
{
    const int64_t gap_ns = vigil->asked_ns ? now_ns - vigil->asked_ns : 0;
    vigil->asked_ns = 0;
    vigil->spun_ns += gap_ns;
    vigil->ousted_ns += gap_ns > 2 * VIGIL_SPIN_MS * MS ? gap_ns : 0;
    if (vigil->ousted_ns > MAX_OUSTED_NS) {
        vigil->rest_ns = 2 * vigil->rest_ns < MIN_REST_NS   ? MIN_REST_NS
                         : 2 * vigil->rest_ns > MAX_REST_NS ? MAX_REST_NS
                                                            : 2 * vigil->rest_ns;
        vigil->rest_end_ns = now_ns + vigil->rest_ns;
    } else if (vigil->spun_ns >= TRIAL_NS) {
        vigil->rest_ns /= 2;
    } else {
        return;
    }
    vigil->spun_ns = vigil->ousted_ns = 0;
}

void vigil_note_arrival(struct vigil *vigil, int64_t now_ns)
{
    account_for_spin(vigil, now_ns);
    if (vigil->arrival_ns)
        vigil->intervals_ns[vigil->interval_count++ % VIGIL_INTERVALS] = now_ns - vigil->arrival_ns;
    vigil->arrival_ns = now_ns;
    int64_t shortest_ns = vigil->intervals_ns[0], longest_ns = 0;
    for (int i = 0; i < VIGIL_INTERVALS && vigil->intervals_ns[i]; i++) {
        shortest_ns = vigil->intervals_ns[i] < shortest_ns ? vigil->intervals_ns[i] : shortest_ns;
        longest_ns = vigil->intervals_ns[i] > longest_ns ? vigil->intervals_ns[i] : longest_ns;
    }
    const int64_t vigil_ns = longest_ns - shortest_ns + 2 * MARGIN_NS;
    vigil->due_ns = shortest_ns < MIN_SLEEP_NS ? now_ns : now_ns + shortest_ns - MARGIN_NS;
    vigil->overdue_ns = now_ns + shortest_ns - MARGIN_NS + (vigil_ns < MAX_VIGIL_NS ? vigil_ns : MAX_VIGIL_NS);
}

int64_t vigil_sleep_until_ns(struct vigil *vigil, int64_t now_ns)
{
    if (vigil->policy != VIGIL_AUTO)
        return vigil->policy == VIGIL_SPIN ? now_ns : INT64_MAX;
    account_for_spin(vigil, now_ns);
    if (now_ns >= vigil->overdue_ns || vigil_is_resting(vigil, now_ns))
        return INT64_MAX;
    if (vigil->due_ns - now_ns >= MS) /* a shorter sleep cannot be asked of a subscriber */
        return vigil->due_ns;
    vigil->asked_ns = now_ns;
    return now_ns;
}
