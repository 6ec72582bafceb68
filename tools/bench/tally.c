/* Shares and means over a run's results. */
#include "tools/bench/tally.h"

#include <math.h>

#include "tools/bench/figures.h"

#define MAX_ERROR_OVER_SIGMA 4.0

void tally_add(struct tally *tally, const struct workload *workload, int index, const struct pd_result *result)
{
    tally->results++;
    tally->tracked += result->lock == PD_LOCK_TRACKING;
    tally->iterations += result->iterations;
    if (!result->valid)
        return;
    tally->valid++;
    tally->tail_nm += result->tail_rms_nm;
    if (!workload_is_closed_loop(workload))
        return;
    const double error_nm = workload_distance_nm(workload, result->coefficients_nm, workload->samples[index].truth_nm);
    tally->error_over_sigma2 += pow(error_nm / workload_distance_nm(workload, result->sigma_nm, NULL), 2);
    tally->with_truth++;
}

static double error_over_sigma(const struct tally *tally)
{
    return sqrt(tally->error_over_sigma2 / (double)tally->with_truth);
}

enum pd_status tally_check(const struct tally *tally, const char *who, struct pd_error *err)
{
    if (tally->with_truth == 0 || error_over_sigma(tally) <= MAX_ERROR_OVER_SIGMA)
        return PD_OK;
    return pd_fail(err, PD_ERR_INPUT,
                   "%s: the valid results are %.3g error bars RMS from the truth; expected at most %g", who,
                   error_over_sigma(tally), MAX_ERROR_OVER_SIGMA);
}

json_t *tally_figures(const struct tally *tally)
{
    const double results = (double)tally->results;
    return json_pack("{so so so so so}", "valid_percent", figure_number(100 * (double)tally->valid / results),
                     "tracked_percent", figure_number(100 * (double)tally->tracked / results), "iterations",
                     figure_number((double)tally->iterations / results), "error_over_sigma",
                     figure_number(error_over_sigma(tally)), "tail_rms_nm",
                     figure_number(tally->tail_nm / (double)tally->valid));
}
