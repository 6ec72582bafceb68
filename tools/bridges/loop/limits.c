/* Clips each command to the stroke, then shortens the step as a whole to the slew, which keeps its shape. */
#include "tools/bridges/loop/limits.h"

#include <math.h>

static bool is_within_stroke(const struct limits *limits, double command)
{
    return command >= limits->low && command <= limits->high;
}

static double clipped(const struct limits *limits, double command)
{
    return command < limits->low ? limits->low : command > limits->high ? limits->high : command;
}

int limits_find_excess(const struct limits *limits, const float *commands, int count)
{
    for (int i = 0; i < count; i++)
        if (!is_within_stroke(limits, commands[i]))
            return i;
    return -1;
}

bool limits_step(const struct limits *limits, const float *now, const double *wanted, int count, float *next)
{
    double largest = limits->slew;
    for (int i = 0; i < count; i++) {
        if (!isfinite(wanted[i]))
            return false;
        const double step = fabs(clipped(limits, wanted[i]) - now[i]);
        largest = step > largest ? step : largest;
    }
    const double share = limits->slew / largest;
    for (int i = 0; i < count; i++) {
        next[i] = (float)(now[i] + share * (clipped(limits, wanted[i]) - now[i]));
        /* The nearest float may lie just past a limit. */
        while (next[i] != now[i] &&
               !(is_within_stroke(limits, next[i]) && fabs((double)next[i] - now[i]) <= limits->slew))
            next[i] = nextafterf(next[i], now[i]);
    }
    return true;
}
