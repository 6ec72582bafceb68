/* The pool of the slow parameters.
 *
 * Each block has a narrow prior and a wide one, and every choice between them is weighed by its evidence. The fit uses
 * one choice, so a bench that is as its config says pays almost nothing. The error bars average over them all. */
#include "lib/estimator/pool.h"

#include <string.h>

#include "kernels/math/numerics.h"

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
/* The fit leaves the config's diversity once the valley gives it this chance of being wrong. */
#define MOVING_CHANCE 0.7
/* Of their own values, for the blocks that stand in for another outline. */
#define OUTLINE_DOUBT 0.5
/* The fit takes up a further block, or gives one up, only for this much more evidence, so that it does not flicker. */
#define HYSTERESIS 1
/* A choice that is less likely than this, beside the likeliest, adds nothing to the error bars. */
#define MIN_CHANCE 0.02

/* A likelihood comes from a matrix in single precision, and may be this far from positive. */
#define ROUNDING_SHARE 1e-6

struct posterior {
    double factor[PD_MAX_SLOW * PD_MAX_SLOW], mean[PD_MAX_SLOW];
    double log_evidence; /* -infinity if there is none */
};

static struct posterior posterior_of(const struct pd_likelihood *likelihood, const struct pd_parameters *table,
                                     uint32_t wide_blocks)
{
    const int n = table->slow_count;
    struct posterior posterior = { .log_evidence = -INFINITY };
    double occam = 1;
    for (int i = 0; i < n; i++) {
        const double sigma = pd_slow_sigma(table, table->slow_blocks[i], wide_blocks);
        for (int j = 0; j <= i; j++)
            posterior.factor[i * n + j] =
                likelihood->information[i][j] +
                (i == j ? 1 / (sigma * sigma) + ROUNDING_SHARE * likelihood->information[i][i] : 0);
        occam *= sigma;
    }
    if (pd_cholesky(posterior.factor, n, 0) < n)
        return posterior;
    memcpy(posterior.mean, likelihood->vector, sizeof posterior.mean);
    pd_cholesky_solve(posterior.factor, n, posterior.mean);
    double explained = 0;
    for (int i = 0; i < n; i++) {
        explained += posterior.mean[i] * likelihood->vector[i];
        occam *= posterior.factor[i * n + i];
    }
    posterior.log_evidence = explained / 2 - log(occam);
    return posterior;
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
    double root[PD_MAX_SLOW * PD_MAX_SLOW], inverses[PD_MAX_SLOW];
    for (int i = 0; i < n; i++) {
        const double bias = pair->unresolved_rad2 / MIMICKED_RAD2 * pd_slow_block(table, i)->mimicked;
        inverses[i] = 1 / (worth * bias * bias);
        for (int j = 0; j <= i; j++)
            root[i * n + j] = left.information[i][j] + (i == j ? inverses[i] : 0);
    }
    const bool is_factored = pd_cholesky(root, n, 0) == n;
    for (int i = 0; i <= n; i++) {
        double *row = i < n ? left.information[i] : left.vector;
        if (is_factored)
            pd_cholesky_solve(root, n, row);
        for (int j = 0; j < n; j++)
            row[j] = is_factored ? row[j] * inverses[j] : 0;
    }
    return left;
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

struct choices {
    const struct pd_likelihood *likelihood;
    const struct pd_parameters *table;
    uint32_t required_blocks;                                      /* that are wide in every choice */
    double factor[PD_MAX_SLOW][PD_MAX_SLOW], reduced[PD_MAX_SLOW]; /* Cholesky's, with its diagonal inverted */
    int count;
    uint32_t wide_blocks[1 << PD_MAX_SLOW_BLOCKS];
    double log_chances[1 << PD_MAX_SLOW_BLOCKS];
};

/* Lists every choice for the slow parameters from `first` on. Those that agree before it share the factor's first rows.
 */
// NOLINTNEXTLINE(misc-no-recursion): a level for each slow block
static void weigh_choices(struct choices *choices, int first, uint32_t wide_blocks, double explained, double narrowing)
{
    const struct pd_parameters *table = choices->table;
    if (first == table->slow_count) {
        choices->wide_blocks[choices->count] = wide_blocks;
        choices->log_chances[choices->count++] = explained / 2 + log(narrowing) - (wide_blocks ? LOG_ODDS_NARROW : 0);
        return;
    }
    const int block = table->slow_blocks[first], end = first + table->blocks[block].count;
    for (uint32_t is_wide = choices->required_blocks >> block & 1; is_wide <= 1; is_wide++) {
        const double sigma = pd_slow_sigma(table, block, is_wide << block);
        double more = explained, narrower = narrowing;
        for (int i = first; i < end; i++) {
            const double *information = choices->likelihood->information[i];
            double *row = choices->factor[i], pivot = information[i], left = choices->likelihood->vector[i];
            for (int j = 0; j < i; j++) {
                if (!is_wide || j >= first || choices->required_blocks >> block & 1) { /* else as it was when narrow */
                    double entry = information[j];
                    for (int k = 0; k < j; k++)
                        entry -= row[k] * choices->factor[j][k];
                    row[j] = entry * choices->factor[j][j];
                }
                pivot -= row[j] * row[j];
                left -= row[j] * choices->reduced[j];
            }
            row[i] = 1 / sqrt(fmax(pivot, 0) + 1 / (sigma * sigma));
            choices->reduced[i] = left * row[i];
            more += choices->reduced[i] * choices->reduced[i];
            narrower *= row[i] / sigma;
        }
        weigh_choices(choices, end, wide_blocks | is_wide << block, more, narrower);
    }
}

/* Adds `weight` times the second moment of a posterior about `centre`. */
static void add_moment(double moment[PD_MAX_SLOW][PD_MAX_SLOW], const struct posterior *posterior, int n,
                       const double *centre, double weight)
{
    double covariance[PD_MAX_SLOW * PD_MAX_SLOW];
    pd_cholesky_invert(posterior->factor, n, covariance);
    weight = isfinite(posterior->log_evidence) ? weight : NAN; /* so that the pair is refused as uncertain */
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            moment[i][j] +=
                weight * (covariance[i * n + j] + (posterior->mean[i] - centre[i]) * (posterior->mean[j] - centre[j]));
}

/* The pairs that repeat a wavefront have their say too, as a Gaussian. */
double pd_pool_valley_chances(const struct pd_pool *pool, const struct pd_parameters *table, uint32_t wide_blocks,
                              double *chances)
{
    const int slow = pd_diversity_slow(table);
    const uint32_t block = 1u << table->slow_blocks[slow];
    const double wide_sigma = pd_slow_block(table, slow)->wide_sigma;
    const struct posterior repeats = posterior_of(&pool->repeats, table, wide_blocks | block);
    const double root = repeats.factor[slow * table->slow_count + slow], mean = repeats.mean[slow];
    const double spacing = pd_valley_scale(1) - pd_valley_scale(0), max_log_odds = 50;
    double sum = 0;
    for (int point = 0; point < PD_VALLEY_POINTS; point++) {
        const double scale = pd_valley_scale(point);
        const double chi2 = pool->valley.chi2[point] + root * root * scale * (scale - 2 * mean);
        sum += chances[point] = spacing / (sqrt(2 * M_PI) * wide_sigma) *
                                exp(fmin(-chi2 / 2, max_log_odds) - (wide_blocks & ~block ? 0 : LOG_ODDS_DIVERSITY));
    }
    for (int point = 0; point < PD_VALLEY_POINTS; point++)
        chances[point] /= 1 + sum;
    return sum / (1 + sum);
}

bool pd_pool_valley_has_moved(const struct pd_pool *pool, const struct pd_parameters *table, uint32_t wide_blocks)
{
    double chances[PD_VALLEY_POINTS];
    return pool->valley.pairs > 0 && pd_pool_valley_chances(pool, table, wide_blocks, chances) > MOVING_CHANCE;
}

/* The variance that the valley gives the diversity's scale, about a fit that has it at `scale`.
 *
 * If that block is wide, the prior on the modes has mostly found it, and a lone focus error deceives that. It then
 * stays in doubt until pairs without the prior bear it out. And a fit may slide away from where the valley has put it,
 * since it knows nothing of the determinant. */
static double valley_variance(const struct pd_pool *pool, const struct pd_parameters *table, uint32_t wide_blocks,
                              double scale)
{
    const uint32_t block = 1u << table->slow_blocks[pd_diversity_slow(table)];
    if (!table->frame_blocks || block & table->unknown_blocks)
        return 0;
    double chances[PD_VALLEY_POINTS] = { 0 }, variance = 0;
    const double chance = pool->valley.pairs > 0 ? pd_pool_valley_chances(pool, table, wide_blocks, chances) : 0;
    const double resolution = wide_blocks & block ? pd_valley_scale(PD_VALLEY_POINTS / 2) / 3 : 0;
    for (int point = 0; point < PD_VALLEY_POINTS; point++)
        if (chances[point] > MIN_CHANCE)
            variance += chances[point] * pow(fmax(fabs(pd_valley_scale(point) - scale) - resolution, 0), 2);
    if (!(wide_blocks & block))
        return variance;
    const double log_odds = posterior_of(&pool->repeats, table, wide_blocks).log_evidence - LOG_ODDS_NARROW -
                            posterior_of(&pool->repeats, table, wide_blocks & ~block).log_evidence;
    const double false_chance = fmax(LONE_FOCUS_CHANCE / (1 + exp(log_odds)), chance > MOVING_CHANCE ? 1 - chance : 0);
    return (chance > MOVING_CHANCE ? variance : 0) + false_chance * scale * scale;
}

struct pd_slow_estimate pd_pool_choose(const struct pd_pool *pool, const struct pd_parameters *table,
                                       uint32_t allowed_blocks, uint32_t *wide_blocks)
{
    const int n = table->slow_count;
    const uint32_t old_blocks = *wide_blocks;
    struct choices choices = { .likelihood = &pool->all, .table = table, .required_blocks = table->unknown_blocks };
    const int diversity = pd_diversity_slow(table);
    choices.required_blocks |= (uint32_t)pd_pool_valley_has_moved(pool, table, old_blocks)
                               << table->slow_blocks[diversity];
    weigh_choices(&choices, 0, 0, 0, 1);
    double best_merit = -INFINITY, likeliest = -INFINITY, total = 0;
    for (int i = 0; i < choices.count; i++) {
        const uint32_t blocks = choices.wide_blocks[i];
        const double merit = choices.log_chances[i] + HYSTERESIS * (__builtin_popcount(blocks & old_blocks) -
                                                                    __builtin_popcount(blocks & (blocks - 1)));
        if (merit > best_merit && !(blocks & ~(allowed_blocks | choices.required_blocks))) {
            *wide_blocks = blocks;
            best_merit = merit;
        }
        likeliest = fmax(likeliest, choices.log_chances[i]);
    }

    const struct posterior old = posterior_of(&pool->all, table, old_blocks);
    double moment[PD_MAX_SLOW][PD_MAX_SLOW] = { 0 }, shift[PD_MAX_SLOW] = { 0 }; /* about the old mean */
    for (int i = 0; i < choices.count; i++) {
        if (!(choices.log_chances[i] - likeliest > log(MIN_CHANCE)))
            continue;
        const double chance = exp(choices.log_chances[i] - likeliest);
        const struct posterior other = posterior_of(&pool->all, table, choices.wide_blocks[i]);
        add_moment(moment, &other, n, old.mean, chance);
        for (int j = 0; j < n; j++)
            shift[j] += chance * (other.mean[j] - old.mean[j]);
        total += chance;
    }

    const struct posterior chosen = *wide_blocks == old_blocks ? old : posterior_of(&pool->all, table, *wide_blocks);
    const double valley = total * valley_variance(pool, table, old_blocks, old.mean[diversity]);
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
