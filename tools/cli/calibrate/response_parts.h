/* The parts of phasediv calibrate response: the table of pokes, and the check of the pupil's sign and axes. */
#ifndef PD_CLI_CALIBRATE_RESPONSE_PARTS_H
#define PD_CLI_CALIBRATE_RESPONSE_PARTS_H

#include "config/config.h"
#include "lib/calibrate/pair_set.h"
#include "lib/calibrate/pupil_match.h"
#include "lib/calibrate/response.h"
#include "tools/cli/calibrate/advice.h"

/* ---- poke_table.c ---- */

/* The commands that were on the mirror: a row for each pair, and a column for each actuator or mode. The file is a FITS
 * image, or text whose first row may name the columns. */
struct poke_table {
    int row_count, column_count;
    double *values; /* [row][column] */
    bool are_zernikes;
    int nolls[PD_MAX_COMMANDS];

    /* Set by poke_table_centre. */
    double rest[PD_MAX_COMMANDS];
    bool is_constant[PD_MAX_COMMANDS];
    int constant_count;
};

/* After a failure poke_table_free is still due. */
enum pd_status poke_table_read(struct poke_table *table, const char *path, struct pd_error *err);
void poke_table_free(struct poke_table *table);

/* Takes each column's median as its command at rest, and subtracts it, so that a bias drops out. */
enum pd_status poke_table_centre(struct poke_table *table, struct pd_error *err);

static inline const double *poke_table_row(const struct poke_table *table, int row)
{
    return &table->values[(size_t)row * (size_t)table->column_count];
}

/* ---- pupil_check.c ---- */

/* True if the sensor must change how it reads a wavefront. */
bool pupil_check_report(struct advice *advice, const struct pd_pupil_match *match);

/* Gives the lines for that change. The set has a valid pair, which shows where a pupil's image belongs. */
enum pd_status pupil_check_correct(struct advice *advice, const struct pd_settings *settings,
                                   const struct pd_pupil_match *match, const struct pd_pair_set *pair_set,
                                   struct pd_error *err);

/* Warns if pokes that may be of a basis's own modes do not read as themselves. `modes` has each command's number, or is
 * NULL if the table names none. */
void pupil_check_basis(struct advice *advice, const struct pd_response *response, const struct pd_fitted_modes *fitted,
                       const int *modes);

#endif
