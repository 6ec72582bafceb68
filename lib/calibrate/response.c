/* Linear regression from running sums, and a pseudo-inverse by truncated singular values. */
#include "lib/calibrate/response.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/math/numerics.h"

/* A table's numbers are rounded, so a column that depends on the others is not exactly so. */
#define MIN_INDEPENDENT_SHARE 1e-6
#define MIN_SIGNAL_TO_NOISE 3.0

enum pd_status pd_response_init(struct pd_response *response, int mode_count, int command_count, struct pd_error *err)
{
    const size_t terms = (size_t)command_count + 1, modes = (size_t)mode_count;
    *response = (struct pd_response){
        .mode_count = mode_count,
        .command_count = command_count,
        .matrix_nm = calloc(modes * terms, sizeof(double)),
        .sigma_nm = calloc(modes * terms, sizeof(double)),
        .normal = calloc(terms * terms, sizeof(double)),
        .moments = calloc(modes * terms, sizeof(double)),
    };
    if (!response->matrix_nm || !response->sigma_nm || !response->normal || !response->moments)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for the response to %d commands", command_count);
    return PD_OK;
}

void pd_response_free(struct pd_response *response)
{
    free(response->matrix_nm);
    free(response->sigma_nm);
    free(response->normal);
    free(response->moments);
    *response = (struct pd_response){ 0 };
}

/* A 1 on the diagonal of an empty row keeps the equations solvable, and gives that term a zero. */
void pd_response_hold(struct pd_response *response, int command)
{
    const int terms = response->command_count + 1, term = command + 1;
    response->normal[term * terms + term] = 1;
    response->is_held[command] = true;
}

void pd_response_add(struct pd_response *response, const double *commands, const struct pd_result *result)
{
    const int terms = response->command_count + 1;
    for (int term = 0; term < terms; term++) {
        const double value = term ? commands[term - 1] : 1;
        if (value == 0)
            continue;
        response->normal[term * terms] += value;
        for (int other = 1; other <= term; other++)
            response->normal[term * terms + other] += value * commands[other - 1];
        for (int mode = 0; mode < response->mode_count; mode++)
            response->moments[mode * terms + term] += value * result->coefficients_nm[mode];
    }
    for (int mode = 0; mode < response->mode_count; mode++) {
        response->squares[mode] += (double)result->coefficients_nm[mode] * result->coefficients_nm[mode];
        response->variances[mode] += (double)result->sigma_nm[mode] * result->sigma_nm[mode];
    }
    response->pair_count++;
}

/* Returns the sum of squares that the fit leaves. */
static double solve_mode(struct pd_response *response, int mode)
{
    const int terms = response->command_count + 1;
    const double *moments = &response->moments[mode * terms];
    double solution[PD_MAX_COMMANDS + 1], left = response->squares[mode];
    memcpy(solution, moments, (size_t)terms * sizeof *solution);
    pd_cholesky_solve(response->normal, terms, solution);
    for (int term = 0; term < terms; term++)
        left -= solution[term] * moments[term];
    response->rest_nm[mode] = solution[0];
    memcpy(&response->matrix_nm[mode * (terms - 1)], solution + 1, (size_t)(terms - 1) * sizeof *solution);
    return fmax(left, 0);
}

/* A pair's error is taken as its error bars or the fit's scatter, whichever is more. */
int pd_response_solve(struct pd_response *response)
{
    const int terms = response->command_count + 1;
    const int independent = pd_cholesky(response->normal, terms, MIN_INDEPENDENT_SHARE);
    if (independent < terms)
        return independent ? independent - 1 : 0;

    const double pairs = (double)response->pair_count;
    double spare = pairs - terms;
    for (int k = 0; k < response->command_count; k++)
        spare += response->is_held[k];
    double pair_sigma_nm[PD_MAX_MODE];
    response->scatter_nm = spare > 0 ? 0 : NAN;
    for (int mode = 0; mode < response->mode_count; mode++) {
        const double noise_nm = sqrt(response->variances[mode] / pairs), left = solve_mode(response, mode);
        const double scatter_nm = spare > 0 ? sqrt(left / spare) : 0;
        pair_sigma_nm[mode] = fmax(noise_nm, scatter_nm);
        response->noise_nm = hypot(response->noise_nm, noise_nm);
        response->scatter_nm = hypot(response->scatter_nm, scatter_nm);
    }
    for (int term = 0; term < terms; term++) {
        double column[PD_MAX_COMMANDS + 1] = { 0 };
        column[term] = term == 0 || !response->is_held[term - 1];
        pd_cholesky_solve(response->normal, terms, column);
        for (int mode = 0; mode < response->mode_count; mode++) {
            double *sigma = term ? &response->sigma_nm[mode * (terms - 1) + term - 1] : &response->rest_sigma_nm[mode];
            *sigma = pair_sigma_nm[mode] * sqrt(column[term]);
        }
    }
    return -1;
}

/* With R R' = U S^2 U', the inverse is the sum of R'u u' / s^2 over the vectors u that are kept. */
enum pd_status pd_response_invert(const struct pd_response *response, double cutoff_share, double *inverse,
                                  struct pd_inversion *inversion, struct pd_error *err)
{
    const int modes = response->mode_count, commands = response->command_count;
    const double *matrix = response->matrix_nm;
    double *gram = calloc(2 * (size_t)modes * (size_t)modes, sizeof *gram), noise[PD_MAX_MODE] = { 0 };
    if (!gram)
        return pd_fail(err, PD_ERR_NOMEM, "no memory to invert the response");
    for (int i = 0; i < modes; i++) {
        for (int k = 0; k < commands; k++) {
            noise[i] += response->sigma_nm[i * commands + k] * response->sigma_nm[i * commands + k];
            for (int j = 0; j < modes; j++)
                gram[i * modes + j] += matrix[i * commands + k] * matrix[j * commands + k];
        }
    }
    double *vectors = gram + modes * modes, largest = 0;
    pd_diagonalise(gram, modes, vectors);
    for (int v = 0; v < modes; v++)
        largest = fmax(largest, gram[v * modes + v]);

    *inversion = (struct pd_inversion){ .weakest_share = 1 };
    memset(inverse, 0, (size_t)commands * (size_t)modes * sizeof *inverse);
    for (int v = 0; v < modes; v++) {
        const double *u = &vectors[v * modes], power = gram[v * modes + v];
        if (!(power > cutoff_share * cutoff_share * largest))
            continue;
        double noise_power = 0;
        for (int i = 0; i < modes; i++)
            noise_power += u[i] * u[i] * noise[i];
        if (power < MIN_SIGNAL_TO_NOISE * MIN_SIGNAL_TO_NOISE * noise_power) {
            inversion->lost_in_noise++;
            continue;
        }
        inversion->kept++;
        inversion->weakest_share = fmin(inversion->weakest_share, sqrt(power / largest));
        for (int k = 0; k < commands; k++) {
            double along = 0;
            for (int i = 0; i < modes; i++)
                along += matrix[i * commands + k] * u[i];
            for (int i = 0; i < modes; i++)
                inverse[k * modes + i] += along * u[i] / power;
        }
    }
    free(gram);
    return PD_OK;
}

/* Of values, and of their independent errors, that lie `stride` apart. */
static void column_to_basis(const struct pd_fitted_modes *modes, ptrdiff_t count, ptrdiff_t stride, double *values,
                            double *sigmas)
{
    double sums[PD_MAX_MODE] = { 0 }, variances[PD_MAX_MODE] = { 0 };
    for (ptrdiff_t i = 0; i <= modes->last_mode - PD_FIRST_MODE; i++) {
        for (ptrdiff_t j = 0; j < count; j++) {
            const double weight = modes->to_basis[i * count + j], sigma = weight * sigmas[i * stride];
            sums[j] += weight * values[i * stride];
            variances[j] += sigma * sigma;
        }
    }
    for (ptrdiff_t j = 0; j < count; j++) {
        values[j * stride] = sums[j];
        sigmas[j * stride] = sqrt(variances[j]);
    }
}

void pd_response_to_basis(struct pd_response *response, double *inverse, const struct pd_fitted_modes *modes)
{
    const ptrdiff_t count = response->mode_count, commands = response->command_count;
    if (!modes->to_basis)
        return;
    column_to_basis(modes, count, 1, response->rest_nm, response->rest_sigma_nm);
    for (ptrdiff_t k = 0; k < commands; k++) {
        column_to_basis(modes, count, commands, response->matrix_nm + k, response->sigma_nm + k);
        double row[PD_MAX_MODE] = { 0 };
        for (ptrdiff_t i = 0; i <= modes->last_mode - PD_FIRST_MODE; i++)
            for (ptrdiff_t j = 0; j < count; j++)
                row[j] += inverse[k * count + i] * modes->to_fitted[i * count + j];
        memcpy(inverse + k * count, row, (size_t)count * sizeof *row);
    }
}
