/* The pool of the slow parameters.
 *
 * Each block has a narrow prior and a wide one, and every choice between them is weighed by its evidence. The fit uses
 * one choice, so a bench that is as its config says pays almost nothing. The error bars average over them all. */
#include "lib/estimator/pool.h"

#include <string.h>

#include "kernels/backends/backend.h"
#include "kernels/math/simd.h"

/* What the model lacks, such as the light from beyond a scene's edge, pulls each pair the same way by about a third of
 * its error bar. So any number of pairs is worth no more than this many. */
#define MAX_WORTH_PAIRS 8.0
#define FEW_PAIRS 4
/* The wavefront that a pair leaves unresolved scatters light, which the fitted one does not. The slow parameters mimic
 * that, by their blocks' `mimicked` at this variance. */
#define MIMICKED_RAD2 0.12
/* From this variance on, a tail pulls each of a scene's repeats the same way by about its error bar. */
#define PULLING_TAIL_RAD2 0.01
/* The slow parameters also take up more of an unexplained cost than a mode does. With this, a block must explain a
 * tenth of it. */
#define SLOW_MIMICRY 3
/* The chi-square of a pair against the pool that chance reaches once in a million pairs. */
#define CONFLICT_CHI2 50
/* The odds, as a logarithm, against the first block of a config being wrong. For each further one they are even: a
 * bench with one flaw was set up by hand. */
#define LOG_ODDS_NARROW 3.5
/* Those against the diversity alone, which is the value that is most often wrong. */
#define LOG_ODDS_DIVERSITY 2.5
/* The chance that a wavefront's focus is far larger than its other modes, and so than their prior allows. */
#define LONE_FOCUS_CHANCE 0.07
/* Of their own values, for the blocks that stand in for another outline. */
#define OUTLINE_DOUBT 0.5
/* The fit takes up a further block, or gives one up, only for this much more evidence, so that it does not flicker. */
#define HYSTERESIS 1
/* A choice that is less likely than this, beside the likeliest, adds nothing to the error bars. */
#define MIN_CHANCE 0.02

/* A likelihood comes from a matrix in single precision, and may be this far from positive. */
#define ROUNDING_SHARE 1e-6

struct posterior {
    double covariance[PD_MAX_SLOW][PD_MAX_SLOW], mean[PD_MAX_SLOW];
    double log_evidence; /* -infinity if there is none */
};

/* Under a prior with those inverse variances, by Gauss-Jordan elimination: at this size a factor's short rows take
 * several times as long. */
PD_VECTORISED static struct posterior posterior_under(const struct pd_likelihood *likelihood, int n,
                                                      const double *precisions, double rounding_share)
{
    struct posterior posterior;
    double(*matrix)[PD_MAX_SLOW] = posterior.covariance, *mean = posterior.mean, explained = 0, narrowing = 1;
    memcpy(matrix, likelihood->information, sizeof posterior.covariance);
    memcpy(mean, likelihood->vector, sizeof posterior.mean);
    for (int i = 0; i < n; i++)
        matrix[i][i] += precisions[i] + rounding_share * matrix[i][i];
    for (int k = 0; k < n; k++) {
        if (!(matrix[k][k] > 0))
            return (struct posterior){ .log_evidence = -INFINITY };
        const double inverse = 1 / matrix[k][k], solved = mean[k] * inverse;
        explained += solved * mean[k];
        narrowing *= precisions[k] * inverse;
        double row[PD_MAX_SLOW], kept[PD_MAX_SLOW];
#pragma omp simd
        for (int j = 0; j < PD_MAX_SLOW; j++) {
            kept[j] = j != k;
            row[j] = (matrix[k][j] * kept[j] + (1 - kept[j])) * inverse;
        }
        for (int i = 0; i < n; i++) {
            const double factor = matrix[i][k];
#pragma omp simd
            for (int j = 0; j < PD_MAX_SLOW; j++)
                matrix[i][j] = matrix[i][j] * kept[j] - factor * row[j];
            mean[i] -= factor * solved;
        }
        memcpy(matrix[k], row, sizeof row);
        mean[k] = solved;
    }
    posterior.log_evidence = (explained + log(narrowing)) / 2;
    return posterior;
}

static double precision_of(const struct pd_parameters *table, int slow, uint32_t wide_blocks)
{
    const double sigma = pd_slow_sigma(table, table->slow_blocks[slow], wide_blocks);
    return 1 / (sigma * sigma);
}

static struct posterior posterior_of(const struct pd_likelihood *likelihood, const struct pd_parameters *table,
                                     uint32_t wide_blocks)
{
    double precisions[PD_MAX_SLOW];
    for (int i = 0; i < table->slow_count; i++)
        precisions[i] = precision_of(table, i, wide_blocks);
    return posterior_under(likelihood, table->slow_count, precisions, ROUNDING_SHARE);
}

static struct pd_likelihood combine(double factor, const struct pd_likelihood *first, double other_factor,
                                    const struct pd_likelihood *other)
{
    struct pd_likelihood sum;
    for (int i = 0; i < PD_MAX_SLOW; i++) {
        sum.vector[i] = factor * first->vector[i] + other_factor * other->vector[i];
        for (int j = 0; j < PD_MAX_SLOW; j++)
            sum.information[i][j] = factor * first->information[i][j] + other_factor * other->information[i][j];
    }
    return sum;
}

static double worth_of(int pairs)
{
    return pairs / (1 + (pairs - 1) / MAX_WORTH_PAIRS);
}

/* Each part of the pool is the mean of its pairs, times what they are worth. A further pair joins in these shares. */
struct shares {
    double kept, added;
};

static struct shares count_pair(int *count)
{
    const int before = *count, pairs = *count += before < PD_POOLED_PAIRS;
    const double worth = worth_of(pairs);
    return (struct shares){ before ? (1 - 1.0 / pairs) * worth / worth_of(before) : 0, worth / pairs };
}

/* What a pair says as one of several that are together worth that many, and share its bias. With D the inverse
 * variances of that, the information I becomes D (I + D)^-1 I. */
static struct pd_likelihood discounted(const struct pd_pair_evidence *pair, const struct pd_parameters *table,
                                       double worth)
{
    const int n = table->slow_count;
    const double bias_sigmas2 = SLOW_MIMICRY * pair->mimicked_share + fmin(pair->tail_rad2 / PULLING_TAIL_RAD2, 1);
    struct pd_likelihood left = combine(1 / (1 + bias_sigmas2 * worth), &pair->likelihood, 0, &pair->likelihood);
    if (!(pair->unresolved_rad2 > 0))
        return left;
    double inverses[PD_MAX_SLOW] = { 0 };
    for (int i = 0; i < n; i++) {
        const double bias = pair->unresolved_rad2 / MIMICKED_RAD2 * pd_slow_block(table, i)->mimicked;
        inverses[i] = 1 / (worth * bias * bias);
    }
    const struct posterior biased = posterior_under(&left, n, inverses, 0);
    struct pd_likelihood result = { 0 };
    for (int i = 0; i < n && biased.log_evidence != -INFINITY; i++) {
        result.vector[i] = inverses[i] * biased.mean[i];
        for (int k = 0; k < n; k++)
            for (int j = 0; j < PD_MAX_SLOW; j++)
                result.information[i][j] += inverses[i] * biased.covariance[i][k] * left.information[k][j];
    }
    return result;
}

bool pd_pool_add(struct pd_pool *pool, const struct pd_parameters *table, const struct pd_pair_evidence *pair)
{
    const struct pd_likelihood alone = discounted(pair, table, 1), joint = combine(1, &alone, 1, &pool->all);
    /* One instrument for both, against one for each. */
    const bool agrees = 2 * (posterior_of(&pool->all, table, UINT32_MAX).log_evidence +
                             posterior_of(&alone, table, UINT32_MAX).log_evidence -
                             posterior_of(&joint, table, UINT32_MAX).log_evidence) <
                        CONFLICT_CHI2;
    if (!agrees)
        *pool = (struct pd_pool){ 0 };

    struct pd_likelihood others = combine(1, &pool->all, -1, &pool->repeats);
    struct pd_likelihood *part = pair->pooling == PD_POOLING_REPEAT ? &pool->repeats : &others;
    int *count = pair->pooling == PD_POOLING_REPEAT ? &pool->repeat_pairs : &pool->new_pairs;
    const struct shares shares = count_pair(count);
    const struct pd_likelihood added = *count > 1 ? discounted(pair, table, worth_of(*count)) : alone;
    *part = combine(shares.kept, part, shares.added, &added);
    pool->all = combine(1, &others, 1, &pool->repeats);
    return agrees;
}

void pd_pool_add_valley(struct pd_pool *pool, const float *chi2)
{
    struct pd_valley *valley = &pool->valley;
    const struct shares shares = count_pair(&valley->pairs);
    for (int point = 0; point < PD_VALLEY_POINTS; point++)
        valley->chi2[point] = (float)(shares.kept * valley->chi2[point] + shares.added * chi2[point]);
}

static double keep_few(int *pairs)
{
    const int before = *pairs;
    *pairs = before < FEW_PAIRS ? before : FEW_PAIRS;
    return before ? worth_of(*pairs) / worth_of(before) : 0;
}

void pd_pool_discount(struct pd_pool *pool)
{
    const double new_share = keep_few(&pool->new_pairs), repeat_share = keep_few(&pool->repeat_pairs);
    pool->all = combine(new_share, &pool->all, repeat_share - new_share, &pool->repeats);
    pool->repeats = combine(repeat_share, &pool->repeats, 0, &pool->repeats);
}

static uint64_t fingerprint_of(const struct pd_frame_stats *stats)
{
    uint32_t sum, peak;
    memcpy(&sum, &stats->sum_counts, sizeof sum);
    memcpy(&peak, &stats->peak_counts, sizeof peak);
    return (uint64_t)sum << 32 | peak;
}

bool pd_pooled_note(struct pd_pooled *pooled, const struct pd_frame_stats *frame_stats, int frame_count)
{
    for (int frame = 0; frame < frame_count; frame++) {
        const uint64_t fingerprint = fingerprint_of(&frame_stats[frame]);
        for (int i = 0; i < PD_POOLED_PAIRS; i++)
            if (pooled->fingerprints[i] == fingerprint)
                return false;
    }
    for (int frame = 0; frame < frame_count; frame++) {
        pooled->fingerprints[pooled->next] = fingerprint_of(&frame_stats[frame]);
        pooled->next = (pooled->next + 1) % PD_POOLED_PAIRS;
    }
    return true;
}

#define MAX_CHOICES (1 << PD_MAX_SLOW_BLOCKS)

struct choices {
    int count;
    uint32_t wide_blocks[MAX_CHOICES];
    double log_chances[MAX_CHOICES];
};

/* Integrates the slow parameters out one by one, for all choices side by side. Each block that is not required to be
 * wide doubles their number, so the early steps, which are the long ones, are shared. */
PD_VECTORISED static void weigh_choices(const struct pd_likelihood *likelihood, const struct pd_parameters *table,
                                        uint32_t required_blocks, struct choices *choices)
{
    const int n = table->slow_count;
    /* The information's lower triangle, bordered by the vector and by minus what is explained. The spare values keep
     * the entries in different sets of the cache. */
    _Alignas(64) double left[(PD_MAX_SLOW + 1) * (PD_MAX_SLOW + 2) / 2][MAX_CHOICES + 8];
    double narrowing[MAX_CHOICES], inverses[MAX_CHOICES];
    for (int i = 0; i <= n; i++)
        for (int j = 0; j <= i; j++)
            left[pd_triangle(i, j)][0] = i < n ? likelihood->information[i][j] : j < n ? likelihood->vector[j] : 0;
    narrowing[0] = 1;
    choices->wide_blocks[0] = required_blocks;
    int count = 1, narrow_count = 0;
    for (int k = 0; k < n; k++) {
        const uint32_t block = 1u << table->slow_blocks[k];
        if (k == 0 || table->slow_blocks[k] != table->slow_blocks[k - 1]) {
            narrow_count = block & required_blocks ? 0 : count;
            for (int c = 0; c < narrow_count; c++) {
                choices->wide_blocks[count + c] = choices->wide_blocks[c] | block;
                narrowing[count + c] = narrowing[c];
            }
            for (int i = k; i <= n; i++)
                for (int j = k; j <= i; j++)
                    memcpy(&left[pd_triangle(i, j)][count], left[pd_triangle(i, j)],
                           (size_t)narrow_count * sizeof(double));
            count += narrow_count;
        }
        const double narrow = precision_of(table, k, 0), wide = precision_of(table, k, block),
                     *pivots = left[pd_triangle(k, k)];
        for (int c = 0; c < count; c++) {
            const double precision = c < narrow_count ? narrow : wide;
            inverses[c] = 1 / ((pivots[c] + fabs(pivots[c])) / 2 + precision);
            narrowing[c] *= precision * inverses[c];
        }
        for (int i = k + 1; i <= n; i++) {
            for (int j = k + 1; j <= i; j++) {
                double *entries = left[pd_triangle(i, j)];
                const double *of_row = left[pd_triangle(i, k)], *of_column = left[pd_triangle(j, k)];
#pragma omp simd
                for (int c = 0; c < count; c++)
                    entries[c] -= of_row[c] * inverses[c] * of_column[c];
            }
        }
    }
    choices->count = count;
    for (int c = 0; c < count; c++)
        choices->log_chances[c] =
            (log(narrowing[c]) - left[pd_triangle(n, n)][c]) / 2 - (choices->wide_blocks[c] ? LOG_ODDS_NARROW : 0);
}

/* Adds `weight` times the second moment of a posterior about `centre`. */
PD_SHARED void add_moment(double moment[restrict PD_MAX_SLOW][PD_MAX_SLOW], const struct posterior *posterior, int n,
                          const double *centre, double weight)
{
    weight = isfinite(posterior->log_evidence) ? weight : NAN; /* so that the pair is refused as uncertain */
    for (int i = 0; i < n; i++)
        for (int j = 0; j < PD_MAX_SLOW; j++)
            moment[i][j] += weight * (posterior->covariance[i][j] +
                                      (posterior->mean[i] - centre[i]) * (posterior->mean[j] - centre[j]));
}

/* The pairs that repeat a wavefront have their say too, as a Gaussian. */
double pd_pool_valley_chances(const struct pd_pool *pool, const struct pd_parameters *table, uint32_t wide_blocks,
                              double *chances)
{
    const int slow = pd_diversity_slow(table);
    const uint32_t block = 1u << table->slow_blocks[slow];
    const double wide_sigma = pd_slow_block(table, slow)->wide_sigma;
    const struct posterior repeats = posterior_of(&pool->repeats, table, wide_blocks | block);
    const double information = 1 / repeats.covariance[slow][slow], mean = repeats.mean[slow];
    const double spacing = pd_valley_scale(1) - pd_valley_scale(0), max_log_odds = 50;
    double sum = 0;
    for (int point = 0; point < PD_VALLEY_POINTS; point++) {
        const double scale = pd_valley_scale(point);
        const double chi2 = pool->valley.chi2[point] + information * scale * (scale - 2 * mean);
        sum += chances[point] = spacing / (sqrt(2 * M_PI) * wide_sigma) *
                                exp(fmin(-chi2 / 2, max_log_odds) - (wide_blocks & ~block ? 0 : LOG_ODDS_DIVERSITY));
    }
    for (int point = 0; point < PD_VALLEY_POINTS; point++)
        chances[point] /= 1 + sum;
    return sum / (1 + sum);
}

/* The variance that the valley gives the diversity's scale, about a fit that has it at `scale`.
 *
 * If that block is wide, the prior on the modes has mostly found it, and a lone focus error deceives that. It then
 * stays in doubt until pairs without the prior bear it out. And a fit may slide away from where the valley has put it,
 * since it knows nothing of the determinant. */
static double valley_variance(const struct pd_pool *pool, const struct pd_parameters *table, uint32_t wide_blocks,
                              const double *chances, double chance, double scale)
{
    const uint32_t block = 1u << table->slow_blocks[pd_diversity_slow(table)];
    if (!table->frame_blocks || block & table->unknown_blocks)
        return 0;
    double variance = 0;
    const double resolution = wide_blocks & block ? pd_valley_scale(PD_VALLEY_POINTS / 2) / 3 : 0;
    for (int point = 0; point < PD_VALLEY_POINTS; point++)
        if (chances[point] > MIN_CHANCE)
            variance += chances[point] * pow(fmax(fabs(pd_valley_scale(point) - scale) - resolution, 0), 2);
    if (!(wide_blocks & block))
        return variance;
    const double log_odds = posterior_of(&pool->repeats, table, wide_blocks).log_evidence - LOG_ODDS_NARROW -
                            posterior_of(&pool->repeats, table, wide_blocks & ~block).log_evidence;
    const double false_chance =
        fmax(LONE_FOCUS_CHANCE / (1 + exp(log_odds)), chance > PD_MOVING_CHANCE ? 1 - chance : 0);
    return (chance > PD_MOVING_CHANCE ? variance : 0) + false_chance * scale * scale;
}

PD_VECTORISED struct pd_slow_estimate pd_pool_choose(const struct pd_pool *pool, const struct pd_parameters *table,
                                                     uint32_t allowed_blocks, uint32_t *wide_blocks)
{
    const int n = table->slow_count;
    const uint32_t old_blocks = *wide_blocks;
    const int diversity = pd_diversity_slow(table);
    double valley_chances[PD_VALLEY_POINTS] = { 0 };
    const double valley_chance =
        pool->valley.pairs > 0 ? pd_pool_valley_chances(pool, table, old_blocks, valley_chances) : 0;
    const uint32_t required_blocks = table->unknown_blocks | (uint32_t)(valley_chance > PD_MOVING_CHANCE)
                                                                 << table->slow_blocks[diversity];
    struct choices choices;
    weigh_choices(&pool->all, table, required_blocks, &choices);
    double best_merit = -INFINITY, likeliest = -INFINITY, total = 0;
    for (int i = 0; i < choices.count; i++) {
        const uint32_t blocks = choices.wide_blocks[i];
        const double merit = choices.log_chances[i] + HYSTERESIS * (__builtin_popcount(blocks & old_blocks) -
                                                                    __builtin_popcount(blocks & (blocks - 1)));
        if (merit > best_merit && !(blocks & ~(allowed_blocks | required_blocks))) {
            *wide_blocks = blocks;
            best_merit = merit;
        }
        likeliest = choices.log_chances[i] > likeliest ? choices.log_chances[i] : likeliest;
    }

    const struct posterior old = posterior_of(&pool->all, table, old_blocks);
    double moment[PD_MAX_SLOW][PD_MAX_SLOW] = { 0 }, shift[PD_MAX_SLOW] = { 0 }; /* about the old mean */
    for (int i = 0; i < choices.count; i++) {
        if (!(choices.log_chances[i] - likeliest > log(MIN_CHANCE)))
            continue;
        const double chance = exp(choices.log_chances[i] - likeliest);
        const struct posterior other =
            choices.wide_blocks[i] == old_blocks ? old : posterior_of(&pool->all, table, choices.wide_blocks[i]);
        add_moment(moment, &other, n, old.mean, chance);
        for (int j = 0; j < n; j++)
            shift[j] += chance * (other.mean[j] - old.mean[j]);
        total += chance;
    }

    const struct posterior chosen = *wide_blocks == old_blocks ? old : posterior_of(&pool->all, table, *wide_blocks);
    const double valley =
        total * valley_variance(pool, table, old_blocks, valley_chances, valley_chance, old.mean[diversity]);
    double *variance = &moment[diversity][diversity];
    if (old_blocks >> table->slow_blocks[diversity] & 1)
        *variance += valley;
    else if (*variance < valley) /* the choices have the same doubt, as far as a Gaussian sees it */
        *variance = valley;
    /* No beam has much of a shape. A clipped stop has, and a weak scene shows only a part of what that does. */
    if (table->frame_blocks &&
        (old_blocks & table->outline_blocks & ~table->unknown_blocks) >> table->slow_blocks[diversity - 1] & 1)
        for (int i = 0; i < n; i++)
            if (table->outline_blocks >> table->slow_blocks[i] & 1)
                moment[i][i] += total * pow(OUTLINE_DOUBT * old.mean[i], 2);
    struct pd_slow_estimate estimate = { 0 };
    for (int i = 0; i < n; i++) {
        const double moved = chosen.mean[i] - old.mean[i];
        estimate.mean[i] = (float)chosen.mean[i];
        estimate.sigma[i] = (float)sqrt(fabs((moment[i][i] - 2 * moved * shift[i]) / total + moved * moved));
    }
    add_moment(moment, &old, n, old.mean, -total);
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            estimate.doubt[i][j] = (float)(moment[i][j] / total);
    return estimate;
}
