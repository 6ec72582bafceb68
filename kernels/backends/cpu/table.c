/* A value is a float's sign, the low five bits of its exponent, and its leading ten of mantissa. That is as fine as
 * IEEE half precision, but shifts and masks unpack it, which every processor has in its vectors. A word holds one value
 * of each half of a block. */
#include "kernels/backends/cpu/table.h"

#include "kernels/math/complex.h"
#include "kernels/math/simd.h"

#define LANES (PD_TABLE_BLOCK / 2)
#define KEPT_BITS 0x8fffe000u
#define LEAST_BITS 0x30000000 /* 2^-31, and the exponent's bits that all values share */
#define MOST_BITS 0x3fffe000  /* just under 2 */
/* This many streams keep memory busier than one, and share the loads of the vector. */
#define ROWS_AT_ONCE 4
#define AHEAD_WORDS 128

typedef float octet __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
typedef uint32_t bit_octet __attribute__((vector_size(sizeof(octet)), aligned(sizeof(float))));
typedef int32_t signed_octet __attribute__((vector_size(sizeof(octet))));

static size_t row_words(size_t length)
{
    return (length + PD_TABLE_BLOCK - 1) / PD_TABLE_BLOCK * LANES;
}

/* The words are untouched, so that rows which are never needed take no memory. */
bool pd_table_open(struct pd_table *table, int max_rows, size_t length, float limit)
{
    const size_t line_bytes = 64, bytes = ((size_t)max_rows * row_words(length) + AHEAD_WORDS) * sizeof(uint32_t);
    *table = (struct pd_table){ .limit = limit, .length = length };
    table->labels = pd_aligned_zeros((size_t)max_rows, sizeof *table->labels);
    table->words = aligned_alloc(line_bytes, (bytes / line_bytes + 1) * line_bytes);
    return table->labels && table->words;
}

void pd_table_close(struct pd_table *table)
{
    free(table->labels);
    free(table->words);
}

size_t pd_table_bytes(const struct pd_table *table)
{
    return (size_t)table->count * row_words(table->length) * sizeof *table->words;
}

static void pad(const struct pd_table *table, float *vector)
{
    memset(vector + table->length, 0, (2 * row_words(table->length) - table->length) * sizeof *vector);
}

/* In the upper half of the word. */
PD_SHARED uint32_t pack(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t rounded = (bits & 0x7fffffffu) + 0x1000;
    const uint32_t held = rounded < LEAST_BITS ? LEAST_BITS : rounded > MOST_BITS ? MOST_BITS : rounded;
    return (bits & 0x80000000u) | (held << 3 & 0x7fff0000u);
}

PD_VECTORISED void pd_table_set_row(const struct pd_table *table, int row, int label, float *values)
{
    const size_t count = row_words(table->length);
    const float scale = 2 / table->limit;
    uint32_t *words = table->words + (size_t)row * count;
    pad(table, values);
    table->labels[row] = label;
    for (size_t first = 0; first < count; first += LANES) {
#pragma omp simd
        for (size_t i = 0; i < LANES; i++)
            words[first + i] = pack(scale * values[2 * first + i]) | pack(scale * values[2 * first + LANES + i]) >> 16;
    }
}

#define UNPACK(words) ((octet)(((bit_octet)((signed_octet)(words) >> 3) & KEPT_BITS) | LEAST_BITS))

PD_VECTORISED void pd_table_multiply(const struct pd_table *table, float *vector, int end_label, float *sums)
{
    const size_t count = row_words(table->length);
    int rows = table->count;
    while (rows > 0 && table->labels[rows - 1] >= end_label)
        rows--;
    pad(table, vector);
    /* Each stream runs on through its share of the rows, so that what is fetched ahead is never wasted. */
    const int share = (rows + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    for (int first = 0; first < share; first++) {
        const uint32_t *streams[ROWS_AT_ONCE];
        octet upper[ROWS_AT_ONCE] = { 0 }, lower[ROWS_AT_ONCE] = { 0 };
        for (int k = 0; k < ROWS_AT_ONCE; k++)
            streams[k] = table->words + (size_t)(first + k * share < rows ? first + k * share : first) * count;
        for (size_t i = 0; i < count; i += LANES) {
#pragma GCC unroll 4
            for (int k = 0; k < ROWS_AT_ONCE; k++) {
                __builtin_prefetch(streams[k] + i + AHEAD_WORDS);
                const bit_octet words = *(const bit_octet *)(streams[k] + i);
                upper[k] += UNPACK(words) * *(const octet *)(vector + 2 * i);
                lower[k] += UNPACK(words << 16) * *(const octet *)(vector + 2 * i + LANES);
            }
        }
#pragma GCC unroll 4
        for (int k = 0; k < ROWS_AT_ONCE; k++) {
            const octet v = upper[k] + lower[k];
            if (first + k * share < rows)
                sums[table->labels[first + k * share]] +=
                    (((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]))) * (table->limit / 2);
        }
    }
}
