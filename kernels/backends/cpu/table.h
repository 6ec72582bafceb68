/* Rows of values in 16 bits each, and their products with a vector, which take as long as memory needs to bring them.
 */
#ifndef PD_CPU_TABLE_H
#define PD_CPU_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A value keeps 11 significant bits from 2^-31 of `limit` up to `limit`, and is held within those. */
struct pd_table {
    float limit;   /* a power of two */
    size_t length; /* of a row, in values */
    int count;     /* of the rows in use */
    int *labels;   /* where each row's product goes; rising */
    uint32_t *words;
};

/* Rows are stored in blocks of this many values. A vector needs room to the end of its last, which is overwritten. */
#define PD_TABLE_BLOCK 16

/* `length` may later be lowered. False if memory ran out. */
bool pd_table_open(struct pd_table *table, int max_rows, size_t length, float limit);
void pd_table_close(struct pd_table *table);
/* Of the rows in use. */
size_t pd_table_bytes(const struct pd_table *table);

/* Several threads may each set other rows. */
void pd_table_set_row(const struct pd_table *table, int row, int label, float *values);
/* Adds to sums[label] each row's product with the vector, for the labels under `end_label`. */
void pd_table_multiply(const struct pd_table *table, float *vector, int end_label, float *sums);

#endif
