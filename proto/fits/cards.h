/* FITS headers, checksums and big-endian values by hand, for recordings.
 *
 * cfitsio will not do for those: a file that must be valid whenever its writer is killed needs control of the order of
 * the writes, which cfitsio's buffers take away. */
#ifndef PD_PROTO_FITS_CARDS_H
#define PD_PROTO_FITS_CARDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/fits/file.h"

#define PD_CARD_BYTES 80
#define PD_CARD_TEXT_BYTES 72
#define PD_MAX_CARDS 1440 /* 40 blocks */

/* A header, without its END card. */
struct pd_cards {
    int count;
    char cards[PD_MAX_CARDS][PD_CARD_BYTES];
};

struct pd_keyword {
    char text[16];
};

/* Such as TFORM12. */
struct pd_keyword pd_keyword_numbered(const char *stem, int number);

static inline int64_t pd_fits_padded(int64_t bytes)
{
    return (bytes + PD_FITS_BLOCK_BYTES - 1) / PD_FITS_BLOCK_BYTES * PD_FITS_BLOCK_BYTES;
}

/* `comment` may be NULL. In a text, what FITS does not allow or cannot hold becomes '?' or is cut off. */
void pd_cards_add_literal(struct pd_cards *header, const char *key, const char *value, const char *comment);
void pd_cards_add_integer(struct pd_cards *header, const char *key, int64_t value, const char *comment);
void pd_cards_add_real(struct pd_cards *header, const char *key, double value, const char *comment);
void pd_cards_add_text(struct pd_cards *header, const char *key, const char *value, const char *comment);
/* Adds END and the padding, and gives the length in bytes. */
size_t pd_cards_finish(struct pd_cards *header);

/* Adds bytes, which lie at `offset` within their HDU, to the ones' complement sum of the FITS standard's appendix J. */
uint32_t pd_fits_sum(uint32_t sum, const void *bytes, size_t count, int64_t offset);

#define PD_CHECKSUM_CARDS 2
/* Keeps the header's last cards for DATASUM and CHECKSUM. Until the seal they are comments. */
void pd_cards_reserve_checksums(struct pd_cards *header);
/* For such a header, once it is finished or as it was read. Gives the index of the first of those cards. */
int pd_cards_seal(struct pd_cards *header, uint32_t data_sum);
/* For a header as it was read: false if its DATASUM or CHECKSUM is wrong. The data is read only if it has one. */
bool pd_cards_verify(const struct pd_cards *header, int fd, int64_t data_at, int64_t data_bytes);

enum pd_cards_outcome { PD_CARDS_READ, PD_CARDS_CUT_SHORT, PD_CARDS_TOO_LONG };

/* Reads the header that starts at *at_byte, and moves that to its data. */
enum pd_cards_outcome pd_cards_read(struct pd_cards *header, int fd, int64_t *at_byte);

/* A value of any type, without its quotes and the spaces around it. Empty if there is none. */
void pd_cards_text(const struct pd_cards *header, const char *key, char text[PD_CARD_TEXT_BYTES]);
bool pd_cards_has_text(const struct pd_cards *header, const char *key, const char *text);
/* `absent` if there is no such card, and NaN if its value is not a number. */
double pd_cards_number(const struct pd_cards *header, const char *key, double absent);
/* A whole number from 0 to `max`, which is under 2^53; otherwise -1. */
int64_t pd_cards_count(const struct pd_cards *header, const char *key, int64_t absent, int64_t max);

/* Copies values of 1, 2, 4 or 8 bytes between this machine's form and that of FITS, at any alignment. FITS keeps an
 * unsigned integer of 2 bytes or more less half its range, which flips the top bit. */
void pd_fits_pack(void *restrict stored, const void *restrict values, size_t count, size_t bytes, bool is_offset);
void pd_fits_unpack(void *restrict values, const void *restrict stored, size_t count, size_t bytes, bool is_offset);

#endif
