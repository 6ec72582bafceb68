/* Formats and parses 80-byte header cards, sums HDUs, and swaps values to and from big-endian. */
#include "proto/fits/cards.h"

#include <assert.h>
#include <endian.h>
#include <fitsio.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEY_BYTES 8
#define VALUE_AT 10
#define CARDS_IN_BLOCK (PD_FITS_BLOCK_BYTES / PD_CARD_BYTES)

struct pd_keyword pd_keyword_numbered(const char *stem, int number)
{
    struct pd_keyword keyword;
    snprintf(keyword.text, sizeof keyword.text, "%s%d", stem, number);
    return keyword;
}

static void add_card(struct pd_cards *header, const char *text)
{
    assert(header->count < PD_MAX_CARDS);
    char *card = header->cards[header->count++];
    memset(card, ' ', PD_CARD_BYTES);
    memcpy(card, text, strnlen(text, PD_CARD_BYTES));
}

void pd_cards_add_literal(struct pd_cards *header, const char *key, const char *value, const char *comment)
{
    char text[4 * PD_CARD_BYTES];
    snprintf(text, sizeof text, "%-8s= %*s%s%s", key, value[0] == '\'' ? -20 : 20, value, comment ? " / " : "",
             comment ? comment : "");
    add_card(header, text);
}

void pd_cards_add_integer(struct pd_cards *header, const char *key, int64_t value, const char *comment)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRId64, value);
    pd_cards_add_literal(header, key, text, comment);
}

void pd_cards_add_real(struct pd_cards *header, const char *key, double value, const char *comment)
{
    char text[32];
    snprintf(text, sizeof text, "%.16E", value);
    pd_cards_add_literal(header, key, text, comment);
}

void pd_cards_add_text(struct pd_cards *header, const char *key, const char *value, const char *comment)
{
    char plain[PD_CARD_BYTES - VALUE_AT - 1] = "", text[PD_CARD_BYTES];
    for (size_t i = 0; value[i] && i + 1 < sizeof plain; i++)
        plain[i] = (char)(value[i] >= ' ' && value[i] <= '~' && value[i] != '\'' ? value[i] : '?');
    snprintf(text, sizeof text, "'%-8s'", plain);
    pd_cards_add_literal(header, key, text, comment);
}

size_t pd_cards_finish(struct pd_cards *header)
{
    add_card(header, "END");
    while (header->count % CARDS_IN_BLOCK)
        add_card(header, "");
    return (size_t)header->count * PD_CARD_BYTES;
}

enum pd_cards_outcome pd_cards_read(struct pd_cards *header, int fd, int64_t *at_byte)
{
    for (header->count = 0; header->count < PD_MAX_CARDS; header->count++) {
        char *card = (char *)header->cards + (size_t)header->count * PD_CARD_BYTES;
        if (header->count % CARDS_IN_BLOCK == 0) {
            if (pread(fd, card, PD_FITS_BLOCK_BYTES, *at_byte) != PD_FITS_BLOCK_BYTES)
                return PD_CARDS_CUT_SHORT;
            *at_byte += PD_FITS_BLOCK_BYTES;
        }
        if (memcmp(card, "END     ", KEY_BYTES) == 0)
            return PD_CARDS_READ;
    }
    return PD_CARDS_TOO_LONG;
}

void pd_cards_text(const struct pd_cards *header, const char *key, char text[PD_CARD_TEXT_BYTES])
{
    char start[VALUE_AT + 1];
    snprintf(start, sizeof start, "%-8.8s= ", key);
    int index = 0;
    while (index < header->count && memcmp(header->cards[index], start, VALUE_AT) != 0)
        index++;
    size_t length = 0;
    if (index < header->count) {
        const char *at = header->cards[index] + VALUE_AT, *end = header->cards[index] + PD_CARD_BYTES;
        while (at < end && *at == ' ')
            at++;
        const bool is_quoted = at < end && *at == '\'';
        for (at += is_quoted; at < end && *at != (is_quoted ? '\'' : '/'); at++)
            text[length++] = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    }
    while (length > 0 && text[length - 1] == ' ')
        length--;
    text[length] = '\0';
}

bool pd_cards_has_text(const struct pd_cards *header, const char *key, const char *text)
{
    char found[PD_CARD_TEXT_BYTES];
    pd_cards_text(header, key, found);
    return strcmp(found, text) == 0;
}

double pd_cards_number(const struct pd_cards *header, const char *key, double absent)
{
    char text[PD_CARD_TEXT_BYTES], *end;
    pd_cards_text(header, key, text);
    const double value = strtod(text, &end);
    return !text[0] ? absent : *end ? NAN : value;
}

int64_t pd_cards_count(const struct pd_cards *header, const char *key, int64_t absent, int64_t max)
{
    const double value = pd_cards_number(header, key, (double)absent);
    return value >= 0 && value <= (double)max && value == floor(value) ? (int64_t)value : -1;
}

static uint32_t folded(uint64_t sum)
{
    while (sum >> 32)
        sum = (sum & UINT32_MAX) + (sum >> 32);
    return (uint32_t)sum;
}

/* In this arithmetic, moving the bytes along rotates their sum. */
uint32_t pd_fits_sum(uint32_t sum, const void *bytes, size_t count, int64_t offset)
{
    const size_t whole = count - count % sizeof(uint32_t);
    uint32_t word = 0;
    memcpy(&word, (const char *)bytes + whole, count - whole);
    uint64_t own = be32toh(word);
    for (size_t i = 0; i < whole; i += sizeof word) {
        memcpy(&word, (const char *)bytes + i, sizeof word);
        own += be32toh(word);
    }
    return folded(sum + (uint64_t)folded((uint64_t)folded(own) << 8 * ((4 - offset % 4) % 4)));
}

void pd_cards_reserve_checksums(struct pd_cards *header)
{
    for (int i = 0; i < PD_CHECKSUM_CARDS; i++)
        add_card(header, "COMMENT this HDU is unfinished, and so has no checksum");
}

static uint32_t add_header_sum(uint32_t sum, const struct pd_cards *header, int end_index)
{
    return pd_fits_sum(sum, header->cards, (size_t)pd_fits_padded((int64_t)(end_index + 1) * PD_CARD_BYTES), 0);
}

int pd_cards_seal(struct pd_cards *header, uint32_t data_sum)
{
    int end_index = PD_CHECKSUM_CARDS;
    while (memcmp(header->cards[end_index], "END     ", KEY_BYTES) != 0)
        end_index++;
    const int count = header->count;
    char text[24];
    snprintf(text, sizeof text, "%" PRIu32, data_sum);
    header->count = end_index - PD_CHECKSUM_CARDS;
    pd_cards_add_text(header, "DATASUM", text, "of its data");
    pd_cards_add_text(header, "CHECKSUM", "0000000000000000", "of the HDU");
    fits_encode_chksum(add_header_sum(data_sum, header, end_index), true, text);
    header->count--;
    pd_cards_add_text(header, "CHECKSUM", text, "of the HDU");
    header->count = count;
    return end_index - PD_CHECKSUM_CARDS;
}

bool pd_cards_verify(const struct pd_cards *header, int fd, int64_t data_at, int64_t data_bytes)
{
    const bool has_data_sum = !pd_cards_has_text(header, "DATASUM", "");
    const bool has_hdu_sum = !pd_cards_has_text(header, "CHECKSUM", "");
    uint32_t sum = 0;
    char bytes[1 << 16];
    for (int64_t done = 0, total = pd_fits_padded(data_bytes); (has_data_sum || has_hdu_sum) && done < total;) {
        const int64_t wanted = total - done < (int64_t)sizeof bytes ? total - done : (int64_t)sizeof bytes;
        const ssize_t count = pread(fd, bytes, (size_t)wanted, data_at + done);
        if (count <= 0)
            break;
        sum = pd_fits_sum(sum, bytes, (size_t)count, done);
        done += count;
    }
    return (!has_data_sum || pd_cards_number(header, "DATASUM", 0) == sum) &&
           (!has_hdu_sum || add_header_sum(sum, header, header->count) == UINT32_MAX);
}

/* `flip` is applied after the change of byte order, so it is given in the order of the result. */
#define SWAP_EACH(bits, flip)                                                                                          \
    for (size_t i = 0; i < count; i++) {                                                                               \
        uint##bits##_t value;                                                                                          \
        memcpy(&value, (const char *)from + i * sizeof value, sizeof value);                                           \
        value = htobe##bits(value) ^ (uint##bits##_t)(flip);                                                           \
        memcpy((char *)to + i * sizeof value, &value, sizeof value);                                                   \
    }

static void swap(void *restrict to, const void *restrict from, size_t count, size_t bytes, uint64_t flip)
{
    if (bytes == sizeof(uint16_t))
        SWAP_EACH(16, flip)
    else if (bytes == sizeof(uint32_t))
        SWAP_EACH(32, flip)
    else if (bytes == sizeof(uint64_t))
        SWAP_EACH(64, flip)
    else
        memcpy(to, from, count);
}

static uint64_t top_bit(size_t bytes)
{
    return (uint64_t)1 << (8 * bytes - 1);
}

void pd_fits_pack(void *restrict stored, const void *restrict values, size_t count, size_t bytes, bool is_offset)
{
    const uint64_t first_bit = BYTE_ORDER == LITTLE_ENDIAN ? 0x80 : top_bit(bytes);
    swap(stored, values, count, bytes, is_offset ? first_bit : 0);
}

void pd_fits_unpack(void *restrict values, const void *restrict stored, size_t count, size_t bytes, bool is_offset)
{
    swap(values, stored, count, bytes, is_offset ? top_bit(bytes) : 0);
}
